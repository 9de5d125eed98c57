"""Lets the engine read torch's `TensorDataset`, `Subset` and `ConcatDataset`."""

from __future__ import annotations

import sys
from typing import Any

from batchtree import _core
from batchtree._loader.registry import Native, Recognise, recognisers
from batchtree._loader.sources import joined, overriding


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
    found = joined("ConcatDataset", map(recognise, dataset.datasets), _core.DataView.concat)
    # torch counted the rows once, and keeps to that count if a part has grown since.
    if not isinstance(found, str) and _core.Source(found.view).length != len(dataset):
        return "a part of the ConcatDataset has changed its length"
    return found


def _recognise(dataset: Any, recognise: Recognise) -> Native | str | None:
    torch_data = sys.modules.get("torch.utils.data")
    for name, read in (("TensorDataset", _tensors), ("Subset", _subset), ("ConcatDataset", _joined)):
        if torch_data is not None and isinstance(dataset, base := getattr(torch_data, name)):
            return overriding(dataset, base) or read(dataset, recognise)
    return None


recognisers.append(_recognise)
