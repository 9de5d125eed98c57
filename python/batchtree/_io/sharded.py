"""Datasets larger than memory: a folder of safetensors shards and a manifest."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Self

from batchtree import _core
from batchtree._base.paths import expanded
from batchtree._base.sizes import byte_count
from batchtree._dict import encoding
from batchtree._io import stored_values


class DatasetWriter:
    """Writes batches to `folder` as a dataset for `open_dataset`, holding up to twice `shard_bytes`.

    A dataset that is there stays whole until `close` replaces it. Leaving a `with` block closes the writer,
    or after an exception aborts it. `metadata` is text to keep with the rows. A size may be written "64MB".

    >>> with DatasetWriter("rows") as writer:
    ...     writer.append({"id": np.arange(2)})
    ...     writer.append({"id": np.arange(3)})
    >>> len(open_dataset("rows"))
    5
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        shard_bytes: int | str = _core.shard_bytes,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        texts = dict(metadata or {})
        for key, text in texts.items():
            if not isinstance(key, str) or not isinstance(text, str):
                raise _core.DTypeError(f"DatasetWriter: metadata {key!r} is not a str under a str")
        self._native = _core.DatasetWriter(
            expanded(folder, "DatasetWriter"),
            min(byte_count(shard_bytes, "DatasetWriter: shard_bytes"), 2**62),
            texts,
        )
        # The engine works without the GIL.
        self._lock = threading.Lock()

    def append(self, batch: Any) -> None:
        """Copies the rows of named arrays. A batch without the fields of the first changes nothing."""
        tree = stored_values.as_tree(batch, "DatasetWriter", lists_are_rows=True)
        if not tree.batch_size:
            shapes = {key: tuple(leaf.shape) for key, leaf in tree.items(True, True)}
            raise _core.ShapeError(
                f"DatasetWriter: expected fields that share their first size but got {shapes}"
            )
        rows, _ = encoding.encode(tree, only_arrays=True)
        with self._lock:
            self._native.append(rows)

    def close(self) -> None:
        """Makes the rows the folder's dataset, on the disk."""
        with self._lock:
            self._native.close()

    def abort(self) -> None:
        """Leaves the folder as it was."""
        with self._lock:
            self._native.abort()

    def __del__(self) -> None:
        # The engine warns of rows that were never closed, which it cannot do once the collector clears this.
        vars(self).pop("_native", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()
