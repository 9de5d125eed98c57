"""The dataset over a source's chunks."""

from __future__ import annotations

import glob
import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from batchtree import _core
from batchtree._base.paths import StrPath
from batchtree._base.sizes import byte_count
from batchtree._base.versions import PICKLE_VERSION, check_pickle_version
from batchtree._base.warning import warn_user
from batchtree._datasets.sharded import ShardedDataset
from batchtree._dict import TensorDict
from batchtree._io import opening
from batchtree._io.chunks import Chunks, Options, as_wanted, checked_options
from batchtree._io.places import Store, is_url
from batchtree._trees.joins import cat

Source = StrPath | Sequence[StrPath]


class ChunkedDataset(ShardedDataset):
    """What `open_dataset` gives for files that are read a chunk at a time. It takes the same arguments.

    It is indexed as a `ShardedDataset` is, and `num_shards` counts its chunks. Its pickle has the arguments,
    with any credentials among them, and no rows.

    >>> import pandas as pd
    >>> pd.DataFrame({"city": ["Oslo", "Lima", "Oslo"]}).to_parquet("cities.parquet")
    >>> rows = open_dataset("cities.parquet", codes=["city"])
    >>> [rows.categories["city"][code] for code in rows[1:]["city"]]
    ['Lima', 'Oslo']
    """

    def __init__(
        self,
        source: Source,
        columns: Any = None,
        cache_dir: StrPath | None = None,
        cache_bytes: int | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        *,
        fill: Any = None,
        codes: Any = None,
        episodes: str | None = None,
        framework: str | None = None,
        verify: bool = False,
        _dict_type: type[TensorDict] = TensorDict,
    ) -> None:
        _core.check_framework(framework)
        size = (
            None if cache_bytes is None else min(byte_count(cache_bytes, "open_dataset: cache_bytes"), 2**62)
        )
        if size is not None and size < 1:
            raise _core.ArgumentError(f"open_dataset: cache_bytes must be positive, not {size}")
        options = checked_options("open_dataset", columns, fill, codes, episodes)
        self._options = options._replace(verify=bool(verify), cache_bytes=size)._asdict()
        self._framework, self._dict_type = framework, _dict_type
        self._storage: tuple[Any, Any, Any] = (cache_dir, size, storage_options)
        self._open(source).warn()
        self._source = _absolute(source)
        self._storage = (_absolute(cache_dir), size, storage_options and dict(storage_options))
        self.folder = Store.shown(self._source)
        self._checksum = self._rows.checksum

    def _open(self, source: Any) -> Chunks:
        options = Options(**self._options)
        chunks = opening.listed(source, Store(*self._storage), options)
        if chunks is None:
            raise _core.FileFormatError(
                f"open_dataset: {Store.shown(source)!r} holds no {', '.join(list(opening.FORMATS)[1:])} or "
                "shards with a manifest.json; load reads other files whole, and "
                "`batchtree convert` makes shards of them"
            )
        self._rows = _Rows(chunks, options.cache_bytes, self._framework)
        self._files_hash = chunks.files_hash
        self._native = self._rows  # type: ignore[assignment]
        return chunks

    @property
    def categories(self) -> dict[str, Any]:
        """The vocabulary of each column that `codes` names."""
        return dict(self._rows.chunks.categories)

    def _field(self, key: Any) -> Any:
        chunks = self._rows.chunks
        none = chunks.no_rows().select(key)
        if not self._rows.is_cached:
            steps = (self[first : first + 4096].select(key) for first in range(0, len(self), 4096))
            return cat([self[:0].select(key), *steps])[key]
        rows = chunks.joined(lambda number: chunks.field(number, key), none)
        return as_wanted(rows, self._dict_type, self._framework)[key]

    def _flags(self, key: Any) -> Any:
        if key not in self._rows.flags:
            self._rows.flags[key] = self._field(key)
        return self._rows.flags[key]

    def __repr__(self) -> str:
        kind = self._rows.chunks.kind
        return f"ChunkedDataset({self.folder!r}, {kind}, rows={len(self)}, chunks={self.num_shards})"

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        state = {name: value for name, value in vars(self).items() if name not in ("_native", "_rows")}
        # The pickle carries the vocabularies, so that each worker need not read the columns to find them.
        state["_options"] = self._options | {"codes": self.categories or None}
        return PICKLE_VERSION, state

    def __setstate__(self, state: tuple[int, dict[str, Any]]) -> None:
        check_pickle_version(state[0], "ChunkedDataset")
        vars(self).update(state[1])
        self._open(self._source)
        if self._rows.checksum != self._checksum:
            raise _core.FileFormatError(f"the dataset in {self.folder!r} has changed since it was pickled")


class _Rows:
    """Answers what a `ShardedDataset` asks of the engine's."""

    def __init__(self, chunks: Chunks, cache_bytes: int | None, framework: str | None) -> None:
        self.chunks, self._length, self._count = chunks, chunks.length, len(chunks.chunks)
        own = chunks.view(framework)
        self.is_cached = own is None
        self._reads = _Reads(chunks)
        self._view = _core.chunked_view(self._reads, cache_bytes, framework) if own is None else own
        sizes = [(os.path.basename(file.relative), file.size) for file in chunks.files]
        self.checksum = zlib.crc32(ascii((self._length, sizes)).encode())
        self.flags: dict[Any, Any] = {}
        # These count the rows that indexing has given, and the rows that it has decoded again to do so.
        self._given = self._again = 0
        self._has_warned = False

    def __len__(self) -> int:
        return self._length

    def shard_count(self) -> int:
        return self._count

    def metadata(self) -> dict[str, str]:
        """What the files say about the whole dataset, such as the attributes of HDF5's root."""
        return dict(self.chunks.metadata)

    def view(self) -> _core.DataView:
        return self._view

    def gather(self, rows: Any, dict_type: type[TensorDict], framework: str | None) -> Any:
        before = self._reads.rows_again
        gathered = _core.gather_rows(self._view, rows, dict_type, framework)
        self._given += len(rows)
        self._again += self._reads.rows_again - before
        # A loader warns only of an order that it reads natively.
        if self._again > 32 * self._given + 8 * self._length // max(self._count, 1) and not self._has_warned:
            self._has_warned = True
            warn_user(
                "indexing jumps among more chunks than the cache holds, so each is read many times; give the "
                'dataset to a batchtree DataLoader with shuffle="blocks", or raise cache_bytes'
            )
        return gathered


class _Reads:
    """The format as the engine calls it. It counts the rows of the chunks that it has read before."""

    def __init__(self, chunks: Chunks) -> None:
        self.chunks, self.name, self._format = chunks.chunks, chunks.name, chunks
        self.rows_again, self._seen = 0, set[int]()

    def native_rows(self, number: int | None) -> Any:
        if number is not None:
            self.rows_again += self.chunks[number].rows if number in self._seen else 0
            self._seen.add(number)
        try:
            return self._format.native_rows(number)
        except OSError as error:
            # A skipped row is reported by the error's repr, which leaves out its filename.
            if error.filename is not None:
                error.args = (error.errno, f"{error.strerror}: {error.filename!r}")
            raise


def _absolute(source: Any) -> Any:
    """Makes the source's paths absolute, since a worker may have another working directory."""
    if isinstance(source, list | tuple):
        return [_absolute(each) for each in source]
    if source is None or is_url(source) or os.fsdecode(source).startswith("file://"):
        return source
    path = os.path.expanduser(os.fsdecode(source))
    is_pattern = glob.has_magic(path) and not os.path.lexists(path)
    return (
        path
        if os.path.isabs(path)
        else os.path.join(glob.escape(os.getcwd()) if is_pattern else os.getcwd(), path)
    )
