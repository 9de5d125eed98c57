"""Fixed-length stretches of a dataset's rows."""

from __future__ import annotations

import operator
import sys
from typing import Any

from batchtree import _core
from batchtree._arrays.array_likes import as_array
from batchtree._base import records
from batchtree._base.versions import Versioned
from batchtree._base.wrong_calls import described
from batchtree._datasets.array_dict import ArrayDict, as_dataset
from batchtree._datasets.sharded import ShardedDataset
from batchtree._datasets.tensor_dataset import TensorDataset
from batchtree._trees.collation import collate
from batchtree._trees.fields import value_at


class Windows(Versioned):
    """A dataset of every stretch of `length` consecutive rows that lies within one episode.

    stride: From one window's start to the next, counted afresh in each episode.
    ends: Flags that are true on each episode's last row, the key of a field that holds them, or rising
        integers that are each one past such a row. They are read afresh by each pass and by `len`,
        but persistent workers keep those of their first pass.

    >>> next(iter(DataLoader(Windows(np.arange(6), 2, ends=[3, 6]), 9))).tolist()
    [[0, 1], [1, 2], [3, 4], [4, 5]]
    """

    _starts: _core.WindowStarts | None = None

    def __init__(self, dataset: Any, length: int, stride: int = 1, ends: Any = None) -> None:
        self.dataset = as_dataset(dataset)
        self.length, self.stride = operator.index(length), operator.index(stride)
        if not (0 < self.length < 2**63 and 0 < self.stride < 2**63):
            raise _core.ArgumentError(
                f"Windows: expected a positive length and stride but got {length} and {stride}"
            )
        self.ends: Any = ends if ends is None or _is_key(ends) or _core.is_array(ends) else as_array(ends)
        if _core.is_array(self.ends) and not _has_rows_of_numbers(self.ends):
            raise _core.DTypeError(
                f"Windows: expected a key, flags or rising integers for ends but got {described(ends)}"
            )
        self._read_starts()

    def _current_ends(self) -> Any:
        """Booleans, integers or None."""
        ends = self.ends
        if _is_key(ends):
            if not _are_flags(column := self._field(ends)):
                raise _core.ArgumentError(
                    f"Windows: expected flags of 0 and 1 for ends, but field {ends!r} has other values; "
                    "for episode ids, give ends=np.flatnonzero(np.diff(ids)) + 1"
                )
            return column != 0
        # Rising integers cannot all be 0 or 1, unless both readings agree.
        return ends != 0 if ends is not None and len(ends) == len(self.dataset) and _are_flags(ends) else ends

    def _field(self, key: Any) -> Any:
        dataset = self.dataset
        if isinstance(dataset, TensorDataset):
            return dataset._as_dict()[key]
        if isinstance(dataset, ArrayDict):
            return value_at(dataset.arrays, (key,) if isinstance(key, str) else key)
        if isinstance(dataset, ShardedDataset):
            return dataset._flags(key)
        if (tree := records.either_as_dict(dataset)) is None:
            raise _core.DTypeError(
                f"Windows: a {type(dataset).__name__} has no field {key!r}; give ends as an array"
            )
        return tree[key]

    def _read_starts(self) -> _core.WindowStarts:
        self._starts = _core.WindowStarts(len(self.dataset), self.length, self.stride, self._current_ends())
        return self._starts

    def __len__(self) -> int:
        return len(self._read_starts())

    def __getitem__(self, index: int) -> Any:
        first = (self._read_starts() if self._starts is None else self._starts)[index]
        is_stored = type(self.dataset).__getitem__ is ShardedDataset.__getitem__
        if (
            is_stored
            or type(self.dataset) in (TensorDataset, ArrayDict)
            or isinstance(self.dataset, _core.TensorDict)
        ):
            return self.dataset[first : first + self.length]
        return collate([self.dataset[row] for row in range(first, first + self.length)])

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        version, attributes = super().__getstate__()
        return version, attributes | {"_starts": None}


def windows_in(dataset: Any) -> list[Windows]:
    """The outermost `Windows` among torch's subsets and concatenations, which may be `dataset` itself."""
    torch_data = sys.modules.get("torch.utils.data")
    if isinstance(dataset, Windows):
        return [dataset]
    if torch_data is not None and isinstance(dataset, torch_data.Subset):
        return windows_in(dataset.dataset)
    if torch_data is not None and isinstance(dataset, torch_data.ConcatDataset):
        return [windows for part in dataset.datasets for windows in windows_in(part)]
    return []


def reread_windows(dataset: Any) -> None:
    """Has the `Windows` in it read their episode ends afresh."""
    for windows in windows_in(dataset):
        windows._read_starts()


def _are_flags(values: Any) -> bool:
    return _core.is_array(values) and (
        str(values.dtype).endswith("bool") or not ((values != 0) * (values != 1)).sum()
    )


def _has_rows_of_numbers(ends: Any) -> bool:
    return len(ends.shape) > 0 and getattr(ends.dtype, "kind", "i") in "biuf"


def _is_key(ends: Any) -> bool:
    return isinstance(ends, str) or (isinstance(ends, tuple) and len(ends) > 0 and isinstance(ends[0], str))
