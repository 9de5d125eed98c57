"""The rows of a folder of shards."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.array_likes import as_array
from batchtree._base.paths import expanded
from batchtree._base.versions import PICKLE_VERSION, check_pickle_version
from batchtree._dict import TensorDict


class ShardedDataset:
    """The mapped rows that `open_dataset` gives. A `DataLoader` reads them natively.

    An integer, a slice, a mask or a list of integers gives those rows as a `TensorDict`, and a key gives that
    field of every row. Each is a copy.

    >>> with DatasetWriter("rows") as writer:
    ...     writer.append({"id": np.array([7, 8, 9])})
    >>> rows = open_dataset("rows")
    >>> rows["id"], rows[[2, 0]]["id"]
    (array([7, 8, 9]), array([9, 7]))
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        framework: str | None = None,
        _dict_type: type[TensorDict] = TensorDict,
        *,
        verify: bool = False,
    ) -> None:
        folder = expanded(folder, "open_dataset")
        self._native, self._checksum = _core.open_shards(folder, "private_map", bool(verify), framework)
        self.folder = os.path.abspath(folder)
        self._framework, self._dict_type = framework, _dict_type

    @property
    def num_shards(self) -> int:
        """The number of files that hold the rows."""
        return self._native.shard_count()

    @property
    def metadata(self) -> dict[str, str]:
        """The strings that the writer was given as `metadata`."""
        return self._native.metadata()

    @property
    def categories(self) -> dict[str, Any]:
        """The vocabularies that `convert --codes` has stored."""
        try:
            return dict(json.loads(self.metadata.get("categories", "{}")))
        except (ValueError, TypeError, RecursionError):
            return {}

    def __len__(self) -> int:
        return len(self._native)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str | tuple):
            return self._field(index)
        if isinstance(index, slice):
            return self._gather(self._native, np.arange(*index.indices(len(self))))
        rows = as_array(index)
        if rows.dtype == bool and rows.shape == (len(self),):
            rows = np.flatnonzero(rows)
        if rows.ndim > 1 or (rows.dtype.kind not in "iu" and rows.size > 0):
            raise _core.OutOfRangeError(f"expected rows or a key but got {rows.dtype} of shape {rows.shape}")
        batch = self._gather(self._native, rows.reshape(-1) if rows.size else [])
        return batch if rows.ndim else batch[0]

    def __getitems__(self, rows: list[int]) -> Any:
        return self[rows]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def _field(self, key: Any) -> Any:
        return self._gather(self._native.select(key), np.arange(len(self)))[key]

    def _flags(self, key: Any) -> Any:
        """Gives a field that `Windows` asks for before each pass."""
        return self[key]

    def _gather(self, source: _core.ShardedDataset, rows: Any) -> Any:
        return source.gather(rows, self._dict_type, self._framework)

    def __repr__(self) -> str:
        return f"ShardedDataset({self.folder!r}, rows={len(self)}, shards={self.num_shards})"

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        """Pickles the path and not the rows, so that worker processes map the same files."""
        return PICKLE_VERSION, vars(self) | {"_native": None}

    def __setstate__(self, state: tuple[int, dict[str, Any]]) -> None:
        check_pickle_version(state[0], "ShardedDataset")
        vars(self).update(state[1])
        self._native, checksum = _core.open_shards(self.folder, "private_map", False, self._framework)
        if checksum != self._checksum:
            raise _core.FileFormatError(f"the dataset in {self.folder!r} has changed since it was pickled")
