"""Finds the ops that collate a dataset's samples as the loader's `collate_fn` would."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._base import records
from batchtree._base.libraries import is_torchs
from batchtree._datasets.windows import Windows
from batchtree._loader.registry import Collator, Native, collators
from batchtree._loader.sources import recognise
from batchtree._loader.translation import Collation, Column, FieldSteps, Output, Samples
from batchtree._transforms.native import Step
from batchtree._trees.collation import unchanged

_PLAIN_DTYPES = ("bool", "uint8", "uint16", "int8", "int16", "int32", "int64", "float32", "float64")


def find_collator(collate: Callable[[Any], Any]) -> Collator | None:
    return next(filter(None, (find(collate) for find in collators)), None)


def batches_of(
    dataset: Any,
    collate: Callable[[Any], Any] | None,
    steps: FieldSteps,
    dict_type: type[_core.TensorDict],
    framework: str | None,
) -> Native | str:
    """Gives the dataset with the ops that make its batches, or the reason why Python must make them.

    A `collate` of None stands for the default.
    """
    collator = None if collate is None else find_collator(collate)
    if collate is not None and collator is None:
        return "the loader has a collate_fn"
    found = recognise(dataset, dict_type)
    if isinstance(found, str):
        return found
    samples = found.translation
    if not isinstance(samples, Samples):
        if collator is None:
            return found
        if (samples := _stored_samples(dataset, found)) is None:
            return "the loader has a collate_fn, and the samples are not mappings of arrays of fixed shapes"
    collation = _stacked(samples, steps, framework) if collator is None else collator(samples)
    if isinstance(collation, str):
        return collation
    return collation.refusal(steps) or Native(found.view, list, collation)


def _stored_samples(dataset: Any, found: Native) -> Samples | None:
    """Describes the samples of a dataset whose items are its stored rows unchanged."""
    while is_torchs(dataset, "Subset", "ConcatDataset") or isinstance(dataset, Windows):
        dataset = dataset.datasets[0] if is_torchs(dataset, "ConcatDataset") else dataset.dataset
    is_mapping = issubclass(found.structure, dict | _core.TensorDict) and records.as_dict(dataset) is None
    if found.translation is not None or not is_mapping:
        return None
    columns: dict[str, Column] = {}
    for field in _core.Source(found.view).dense_fields():
        if field is None or not isinstance(field[0], str) or field[1] not in _PLAIN_DTYPES or 0 in field[2]:
            return None
        name, dtype, shape = field[0], field[1], tuple(field[2])
        lengths = next((key for key, other in columns.items() if other.shape == shape), name)
        columns[name] = Column("array", dtype, dtype, shape, shape[0] if shape else 0, lengths)
    return Samples(columns, are_dicts=found.structure is dict)


def _stacked(samples: Samples, steps: FieldSteps, framework: str | None) -> Collation | str:
    """Gives the ops that do what default collation does, or the reason why there are none."""
    names = list(samples.columns)
    padded = {
        names[_core.find_field(names, field)]
        for field, own in steps
        if own and getattr(own[0], "name", None) == "PadSequence"
    }
    fields: dict[str, list[Step]] = {}
    outputs = {}
    for name, column in samples.columns.items():
        is_list = column.form == "python" and column.shape != ()
        if name in padded and (column.dtype == "int64" or not is_list):
            pass
        elif column.shape is None:
            return f"the rows of column {name!r} differ in length, and nothing pads them"
        elif is_list:
            return f'column {name!r} gives lists, which collation transposes; use with_format("torch")'
        fields[name] = column.cast_to(column.dtype)
        outputs[name] = Output(name, _TEXTS.get(column.form) if column.stored == "text" else None)
    has_torch = any(column.form == "torch" and column.stored != "text" for column in samples.columns.values())
    return Collation(fields, outputs, unchanged, framework or ("torch" if has_torch else "numpy"))


# A format passes text through NumPy's strings, which lose the null characters at their ends.
_TEXTS: dict[str, Callable[[Any], Any]] = {
    "python": unchanged,
    "torch": lambda rows: [row.rstrip("\0") for row in rows],
    "numpy": lambda rows: [np.str_(row.rstrip("\0")) for row in rows],
}
