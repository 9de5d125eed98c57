"""Folders as zarr wants to see them, so that changes are noticed and remote files go through our cache."""

from __future__ import annotations

import asyncio
import functools
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store
from zarr.storage import LocalStore

from batchtree import _core
from batchtree._io.places import File, Folder
from batchtree._io.places.files import version_at


class CheckedStore(LocalStore):
    """zarr alone would take a chunk that has been deleted for one of its fill value."""

    def __init__(self, path: str, versions: Mapping[str, str | None]) -> None:
        super().__init__(path, read_only=True)
        self._versions = versions

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        content = await super().get(key, prototype, byte_range)
        path = f"{self.root}/{key}"
        if (version := version_at(path)) != self._versions.get(key) and not os.path.isdir(path):
            how = "gone" if version is None else "changed"
            raise _core.FileFormatError(f"cannot read {path!r}: it has {how} since it was opened")
        return content

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[tuple[str, Any]]) -> list[Any]:
        return list(await asyncio.gather(*(self.get(key, prototype, span) for key, span in key_ranges)))


class FolderStore(Store):
    supports_writes = False
    supports_deletes = False
    supports_listing = True

    def __init__(self, folder: Folder) -> None:
        super().__init__(read_only=True)
        self._folder = folder

    def __eq__(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return self._folder.name

    @functools.cached_property
    def _files(self) -> dict[str, File]:
        """Lists the files, which only a group without consolidated metadata needs."""
        return {file.relative: file for file in self._folder.files()}

    def _file(self, key: str) -> File | None:
        # A web server leaves hidden files out of its listing, and the metadata of Zarr 2 is among them.
        is_listed = "_files" in vars(self) and not key.rpartition("/")[2].startswith(".")
        return self._files.get(key) if is_listed else self._folder.file(key)

    def _read(self, key: str, span: Any) -> Any:
        if (file := self._file(key)) is None or span is None:
            return file and file.read()
        if isinstance(span, RangeByteRequest):
            return file.read(span.start, span.end)
        return file.read(
            span.offset if isinstance(span, OffsetByteRequest) else max(file.size - span.suffix, 0)
        )

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        content = await asyncio.to_thread(self._read, key, byte_range)
        return None if content is None else prototype.buffer.from_bytes(content)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[tuple[str, Any]]) -> list[Any]:
        return list(await asyncio.gather(*(self.get(key, prototype, span) for key, span in key_ranges)))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._file, key) is not None

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in await asyncio.to_thread(lambda: self._files):
            if key.startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        inside = prefix.rstrip("/") + "/" if prefix else ""
        for name in dict.fromkeys(
            [key[len(inside) :].partition("/")[0] async for key in self.list_prefix(inside)]
        ):
            yield name
