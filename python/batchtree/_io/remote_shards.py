"""Our own shards on a server. Each is a chunk, and is compared with its checksum before it is kept."""

from __future__ import annotations

import errno
import functools
import tempfile
from collections.abc import Sequence
from typing import NamedTuple, cast

from batchtree import _core
from batchtree._dict import TensorDict
from batchtree._io.chunks import Chunk, Chunks, Options
from batchtree._io.picking import picked
from batchtree._io.places import File, Folder, map_concurrently

_MAX_HEADER_BYTES = 100_000_000


class _Shard(NamedTuple):
    file: File
    rows: int
    crc32: int


class RemoteShards(Chunks):
    kind = "dataset"
    takes = ("columns", "verify")

    def __init__(self, folders: Sequence[Folder], options: Options) -> None:
        self._columns = options.columns
        self._shards: list[_Shard] = []
        for folder in folders:
            manifest = _listed(folder, "manifest.json")
            if manifest.size > _MAX_HEADER_BYTES:
                raise _core.FileFormatError(f"cannot load {manifest.name!r}: it is too long for a manifest")
            entries, metadata = _core.parse_manifest(manifest.name, bytes(manifest.read()))
            self.metadata = self.metadata or metadata
            self._shards += map_concurrently(functools.partial(_shard_in, folder), entries)
        self.files = [shard.file for shard in self._shards]
        if options.verify:
            map_concurrently(_verify, self._shards, 4)

    @property
    def chunks(self) -> list[Chunk]:
        return [Chunk(shard.rows, shard.file.size) for shard in self._shards]

    def read(self, number: int) -> TensorDict:
        file, _, crc32 = shard = self._shards[number]
        with file.local(lambda path: _core.verify_shard(file.name, path, crc32)) as path:
            return picked(_opened(shard, path), self._columns)

    def no_rows(self) -> TensorDict:
        return picked(self._fields, self._columns)

    @functools.cached_property
    def _fields(self) -> TensorDict:
        """Reads the first shard's header into a sparse file, so that no rank fetches a shard for this."""
        file = self._shards[0].file
        length = int.from_bytes(file.peek(0, 8), "little")
        with tempfile.NamedTemporaryFile() as stand_in:
            stand_in.write(file.peek(0, 8 + min(length, _MAX_HEADER_BYTES)))
            stand_in.truncate(file.size)
            rows: TensorDict = _opened(self._shards[0], stand_in.name)[:0]
        return rows

    def name(self, number: int) -> str:
        return repr(self._shards[number].file.name)


def _listed(folder: Folder, name: str) -> File:
    file = folder.file(name)
    if file is None:
        raise OSError(errno.ENOENT, f"cannot load {folder.name!r}: its file {name!r} is missing")
    return file


def _shard_in(folder: Folder, entry: tuple[str, int, int, int]) -> _Shard:
    name, rows, size, crc32 = entry
    file = _listed(folder, name)
    if file.size != size:
        raise _core.FileFormatError(
            f"cannot load {file.name!r}: it is {'truncated' if file.size < size else 'too long'}: "
            f"it has {file.size} bytes, and the manifest says {size}"
        )
    return _Shard(file, rows, crc32)


def _opened(shard: _Shard, path: str) -> TensorDict:
    return cast(TensorDict, _core.open_shard(shard.file.name, path, shard.rows, shard.file.size, TensorDict))


def _verify(shard: _Shard) -> None:
    """Compares the shard with its checksum, even if the cache has it already."""
    check = functools.partial(_core.verify_shard, shard.file.name, crc32=shard.crc32)
    with shard.file.local(check) as path:
        check(path)
