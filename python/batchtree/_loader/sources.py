"""Finds out which datasets the engine can read without calling Python."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.array_likes import is_only_numbers
from batchtree._arrays.samples import sample_type
from batchtree._base import records
from batchtree._base.libraries import is_ours, is_torchs
from batchtree._datasets.array_dict import ArrayDict
from batchtree._datasets.mixture import Mixture
from batchtree._datasets.sharded import ShardedDataset
from batchtree._datasets.tensor_dataset import TensorDataset
from batchtree._datasets.windows import Windows, windows_in
from batchtree._dict import TensorDict
from batchtree._loader.registry import Native, recognisers
from batchtree._loader.translation import joined_translation


def is_iterable(dataset: Any) -> bool:
    """Whether the dataset can only be read in sequence."""
    cls = type(dataset)
    return is_torchs(dataset, "IterableDataset") or (
        hasattr(cls, "__iter__") and not hasattr(cls, "__getitem__")
    )


def overriding(dataset: Any, base: type) -> str | None:
    """Says which method of item access the dataset's class overrides in `base`, if any."""
    for method in ("__getitem__", "__getitems__", "__len__"):
        if getattr(type(dataset), method, None) is not getattr(base, method, None):
            return f"{type(dataset).__name__} overrides {method}"
    return None


def recognise(dataset: Any, dict_type: type[_core.TensorDict]) -> Native | str:
    """Gives the dataset's arrays as they are now, or the reason why its items must come from its own code."""
    if (record := records.as_dict(dataset)) is not None:
        if not is_ours(type(dataset).__getitem__):
            return f"{type(dataset).__name__} overrides __getitem__"
        return Native(_core.DataView(record), dict_type)
    if isinstance(dataset, TensorDict):
        cls: type[Any] = dict_type if type(dataset) is TensorDict else type(dataset)
        return overriding(dataset, TensorDict) or Native(_core.DataView(dataset), cls)
    if isinstance(dataset, TensorDataset):
        if cause := overriding(dataset, TensorDataset):
            return cause
        names = dataset._names
        return Native(_core.DataView(dataset._as_dict()), list if names is None else sample_type(names))
    if isinstance(dataset, ShardedDataset):
        cls = dict_type if dataset._dict_type is TensorDict else dataset._dict_type
        return overriding(dataset, ShardedDataset) or Native(dataset._native.view(), cls)
    if isinstance(dataset, ArrayDict):
        return Native(_core.DataView(dataset._as_dict()), dict)
    if _is_numeric_array(dataset) or type(dataset) is _core.Ragged:
        return Native(_core.DataView(_core.dict_of_fields([dataset], None)), object)
    if isinstance(dataset, Windows):
        return overriding(dataset, Windows) or _windows(dataset, dict_type)
    inner = functools.partial(recognise, dict_type=dict_type)
    answers = (recogniser(dataset, inner) for recogniser in recognisers)
    return next(filter(None, answers), f"the engine does not know {type(dataset).__name__}")


def _is_numeric_array(dataset: Any) -> bool:
    if isinstance(dataset, np.ndarray):
        return is_only_numbers(dataset)
    if _core.is_torch_tensor(dataset):
        return overriding(dataset, sys.modules["torch"].Tensor) is None
    return _core.is_array(dataset)


def _windows(dataset: Windows, dict_type: type[_core.TensorDict]) -> Native | str:
    inner = (
        "the windows are of windows" if windows_in(dataset.dataset) else recognise(dataset.dataset, dict_type)
    )
    if isinstance(inner, str):
        return inner
    if inner.translation is not None:
        return "each row of a window goes through the dataset's own transform or format"
    return inner._replace(view=dataset._view_over(inner.view))


def joined(
    name: str, found: Iterable[Native | str], join: Callable[[list[_core.DataView]], _core.DataView]
) -> Native | str:
    """Joins the parts of a dataset of class `name` with `join`, or says why the engine cannot read them."""
    parts = []
    for part in found:
        if isinstance(part, str):
            return part
        parts.append(part)
    if len({part.structure for part in parts}) != 1:
        return f"the parts of the {name} give different kinds of batch"
    if isinstance(translation := joined_translation(name, [part.translation for part in parts]), str):
        return translation
    try:
        view = join([part.view for part in parts])
    except _core.Error as error:
        # Collation may still join them, by promoting dtypes or through their framework.
        return f"the parts of the {name} differ ({error})"
    return Native(view, parts[0].structure, translation)


def stored_view(dataset: Any, dict_type: type[_core.TensorDict]) -> _core.DataView | None:
    """Gives the arrays whose rows are the dataset's items unchanged, or None if there are none."""
    found = recognise(dataset, dict_type)
    return None if isinstance(found, str) or found.translation is not None else found.view


def chunked_view(dataset: Any) -> _core.DataView | None:
    """Gives the view of a dataset that has rows in chunks, and None for any other."""
    found = recognise(dataset, TensorDict)
    return found.view if not isinstance(found, str) and _core.Source(found.view).has_chunks else None


def parts_of(dataset: Any) -> list[Any]:
    """Lists the datasets whose rows this one passes on."""
    if isinstance(dataset, Mixture) or is_torchs(dataset, "ConcatDataset"):
        return list(getattr(dataset, "datasets", ()))
    is_view = isinstance(dataset, Windows) or is_torchs(dataset, "Subset")
    return [dataset.dataset] if is_view and hasattr(dataset, "dataset") else []
