"""Which datasets the engine can read without calling Python, and the class of their batches."""

from __future__ import annotations

import sys
import zlib
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.array_likes import is_only_numbers
from batchtree._arrays.samples import sample_type
from batchtree._base import records
from batchtree._datasets.array_dict import ArrayDict
from batchtree._datasets.sharded import ShardedDataset
from batchtree._datasets.tensor_dataset import TensorDataset
from batchtree._datasets.windows import Windows, windows_in
from batchtree._dict import TensorDict

# Arrays for the engine, and the class of a batch of them. `object` stands for a bare array.
Native = tuple[_core.DataView, type[Any]]


def is_iterable(dataset: Any) -> bool:
    """Whether it can only be read in sequence."""
    torch_data = sys.modules.get("torch.utils.data")
    if torch_data is not None and isinstance(dataset, torch_data.IterableDataset):
        return True
    return hasattr(type(dataset), "__iter__") and not hasattr(type(dataset), "__getitem__")


def row_count(dataset: Any) -> int:
    """A dataclass may give `len` another meaning."""
    record = records.as_dict(dataset)
    return len(dataset if record is None else record)


def _is_plainly(dataset: Any, base: type) -> bool:
    """Whether it is a `base` whose class leaves item access alone."""
    return isinstance(dataset, base) and all(
        getattr(type(dataset), method, None) is getattr(base, method, None)
        for method in ("__getitem__", "__getitems__", "__len__")
    )


def native_view(dataset: Any, dict_type: type[_core.TensorDict]) -> Native | None:
    """The dataset's arrays as they are now, or None if its items must come from its own code."""
    if (record := records.as_dict(dataset)) is not None:
        is_plain = type(dataset).__getitem__.__module__.partition(".")[0] == "batchtree"
        return (_core.DataView(record), dict_type) if is_plain else None
    if _is_plainly(dataset, TensorDict):
        return _core.DataView(dataset), dict_type if type(dataset) is TensorDict else type(dataset)
    if _is_plainly(dataset, TensorDataset):
        cls = list if dataset._names is None else sample_type(dataset._names)
        return _core.DataView(dataset._as_dict()), cls
    if _is_plainly(dataset, ShardedDataset):
        return dataset._native.view(), dict_type if dataset._dict_type is TensorDict else dataset._dict_type
    if isinstance(dataset, ArrayDict):
        return _core.DataView(dataset._as_dict()), dict
    if _is_numeric_array(dataset) or type(dataset) is _core.Ragged:
        return _core.DataView(_core.dict_of_fields([dataset], None)), object
    if _is_plainly(dataset, Windows):
        inner = None if windows_in(dataset.dataset) else native_view(dataset.dataset, dict_type)
        return inner and (inner[0].windows(dataset.length, dataset.stride, dataset._current_ends()), inner[1])
    torch_data = sys.modules.get("torch.utils.data")
    if torch_data is None:
        return None
    if _is_plainly(dataset, torch_data.TensorDataset):
        if not all(map(_core.is_array, dataset.tensors)):
            return None
        return _core.DataView(_core.dict_of_fields(dataset.tensors, None)), list
    if _is_plainly(dataset, torch_data.Subset):
        return _subset(native_view(dataset.dataset, dict_type), dataset.indices)
    if _is_plainly(dataset, torch_data.ConcatDataset):
        return _joined([native_view(part, dict_type) for part in dataset.datasets], len(dataset))
    return None


def _is_numeric_array(dataset: Any) -> bool:
    if isinstance(dataset, np.ndarray):
        return is_only_numbers(dataset)
    if _core.is_torch_tensor(dataset):
        return _is_plainly(dataset, sys.modules["torch"].Tensor)
    return _core.is_array(dataset)


def _subset(inner: Native | None, indices: Any) -> Native | None:
    if isinstance(indices, range):
        indices = np.arange(indices.start, indices.stop, indices.step)
    try:
        return inner and (inner[0].subset(indices), inner[1])
    except _core.DTypeError:
        # Each index is a list or a slice, which the dataset may understand.
        return None


def _joined(parts: list[Native | None], rows: int) -> Native | None:
    found = [part for part in parts if part is not None]
    if len(found) != len(parts) or len({structure for _, structure in found}) != 1:
        return None
    try:
        view = _core.DataView.concat([view for view, _ in found])
    except _core.Error:
        # Collation may still join them, by promoting dtypes or through their framework.
        return None
    # torch counted the rows once, and keeps to that count if a part has grown since.
    return (view, found[0][1]) if _core.Source(view).length == rows else None


def python_fingerprint(dataset: Any) -> int:
    """Of a Python dataset's class and, if it is a subset, of some of its indices. It reads no samples."""
    torch_data = sys.modules.get("torch.utils.data")
    text = type(dataset).__name__
    if torch_data is not None and isinstance(dataset, torch_data.Subset):
        rows = np.linspace(0, len(dataset) - 1, min(len(dataset), 64)).astype(np.int64).tolist()
        some = (dataset.indices[row] for row in rows)
        text += f"{python_fingerprint(dataset.dataset)}{[str(np.asarray(index)) for index in some]}"
    return zlib.crc32(text.encode())
