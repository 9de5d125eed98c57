"""Lets the engine read torch's `TensorDataset`, `Subset` and `ConcatDataset`."""

from __future__ import annotations

import sys
from typing import Any

from batchtree import _core
from batchtree._loader.registry import Native, Recognise, recognisers
from batchtree._loader.sources import overriding


def _tensors(dataset: Any, recognise: Recognise) -> Native | str:
    if not all(map(_core.is_array, dataset.tensors)):
        return "a field of the TensorDataset is not an array"
    return Native(_core.DataView(_core.dict_of_fields(dataset.tensors, None)), list)


def _subset(dataset: Any, recognise: Recognise) -> Native | str:
    inner, indices = recognise(dataset.dataset), dataset.indices
    if isinstance(inner, str):
        return inner
    try:
        if type(indices) not in (range, list, tuple) and not _core.is_array(indices):
            # torch looks each one up, and iterating a mapping or a Series gives something else.
            indices = [indices[row] for row in range(len(indices))]
        return inner._replace(view=inner.view.subset(indices))
    except (_core.DTypeError, KeyError):
        return "the Subset's indices are not integers by position"


def _joined(dataset: Any, recognise: Recognise) -> Native | str:
    parts = []
    for part in map(recognise, dataset.datasets):
        if isinstance(part, str):
            return part
        parts.append(part)
    if len({part.structure for part in parts}) != 1:
        return "the parts of the ConcatDataset give different kinds of batch"
    translations = [part.translation for part in parts if part.translation is not None]
    if len(translations) not in (0, len(parts)):
        return "only some parts of the ConcatDataset have a transform"
    if len({each.dtype for each in translations}) > 1:
        return "the transforms of the ConcatDataset's parts give different dtypes"
    try:
        view = _core.DataView.concat([part.view for part in parts])
    except _core.Error as error:
        # Collation may still join them, by promoting dtypes or through their framework.
        return f"the parts of the ConcatDataset differ ({error})"
    # torch counted the rows once, and keeps to that count if a part has grown since.
    if _core.Source(view).length != len(dataset):
        return "a part of the ConcatDataset has changed its length"
    by_part = tuple(steps for each in translations for steps in each.by_part)
    return Native(view, parts[0].structure, translations[0]._replace(by_part=by_part) if by_part else None)


def _recognise(dataset: Any, recognise: Recognise) -> Native | str | None:
    torch_data = sys.modules.get("torch.utils.data")
    for name, read in (("TensorDataset", _tensors), ("Subset", _subset), ("ConcatDataset", _joined)):
        if torch_data is not None and isinstance(dataset, base := getattr(torch_data, name)):
            return overriding(dataset, base) or read(dataset, recognise)
    return None


recognisers.append(_recognise)
