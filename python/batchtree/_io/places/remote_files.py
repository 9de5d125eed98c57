"""Files on a server, read through the disk cache."""

from __future__ import annotations

import contextlib
import errno
import functools
import io
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from batchtree import _core
from batchtree._io.places import urls
from batchtree._io.places.disk_cache import DiskCache
from batchtree._io.places.files import File
from batchtree._io.places.job import once_in_the_job
from batchtree._io.places.servers import Server, ShortAnswerError
from batchtree._io.places.threads import map_concurrently

# One connection to an object store is slow, and a dropped one should lose little.
_REQUEST_BYTES = 8 << 20
_REQUESTS_AT_ONCE = 4
_BLOCK_BYTES = 64 << 10
# A smaller entry is copied, since a process may have only so many mappings.
_MAPPED_BYTES = 1 << 20
# File systems have these names for the mark of a file's content. The most telling come first.
_MARKS = (
    *("ETag", "etag", "generation", "blob_id", "sha", "CRC", "Content-MD5", "Digest"),
    *("LastModified", "Last-Modified", "last_modified", "mtime", "modify", "updated", "created"),
)


def _mark(info: Mapping[str, Any]) -> str:
    return next((str(info[name]).strip('"') for name in _MARKS if info.get(name) is not None), "")


def fresh_info(system: Any, path: str) -> Mapping[str, Any]:
    system.invalidate_cache(path)
    info: Mapping[str, Any] = system.info(path)
    return info


class RemoteFile(File):
    def __init__(
        self,
        server: Server,
        cache: DiskCache | None,
        url: str,
        path: str,
        relative: str,
        info: Mapping[str, Any],
        origin: Any,
    ) -> None:
        self._server, self._cache, self._url, self._path = server, cache, url, path
        self.name, self.relative = urls.without_credentials(url), relative
        if info.get("size") is None:
            raise OSError(errno.EIO, f"cannot read {self.name!r}: the server does not tell its size")
        self.size, self._mark = int(info["size"]), _mark(info)
        self.version = f"{self.size}-{self._mark}"
        # With no mark, nothing says that what an earlier run fetched is still the file's content.
        self._key = (urls.identity(url), origin, self.version, "" if self._mark else uuid.uuid4().hex)

    def has_ranges(self) -> bool:
        return self.size <= 1 or self._server.has_ranges(self._url, self._path)

    def read(self, start: int = 0, end: int | None = None) -> Any:
        start, end, _ = slice(start, end).indices(self.size)
        if start >= end:
            return np.empty(0, np.uint8)
        with self._entry(0, self.size, None) as whole:
            if whole is not None and self.size >= _MAPPED_BYTES:
                return _core.file_bytes(whole, "private_map").numpy()[start:end]
            if whole is not None:
                return np.fromfile(whole, np.uint8, end - start, offset=start)
        if not self.has_ranges():
            with self.local() as fetched:
                return _core.file_bytes(fetched, "private_map").numpy()[start:end]
        with self._entry(start, end, functools.partial(self._download, start, end)) as path:
            if path is not None:
                access = "copy" if end - start < _MAPPED_BYTES else "private_map"
                return _core.file_bytes(path, access).numpy()
        content = np.empty(end - start, np.uint8)
        self._fetch(
            start, end, lambda at, data: np.copyto(content[at : at + len(data)], np.frombuffer(data, "u1"))
        )
        return content

    def peek(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        if start >= end or not self.has_ranges():
            return bytes(self.read(start, end))
        return self._range(start, end)

    def check(self) -> None:
        self._server.ask(self._url, self._compare)

    def _compare(self, system: Any) -> None:
        info = fresh_info(system, self._path)
        if (info.get("size"), _mark(info)) != (self.size, self._mark):
            raise self._changed(info.get("size") or 0)

    def open(self) -> IO[bytes]:
        return _Reader(self)  # type: ignore[return-value]

    @contextlib.contextmanager
    def local(self, vet: Callable[[str], None] | None = None) -> Iterator[str]:
        def download(path: str) -> None:
            self._download(0, self.size, path)
            if vet is not None:
                vet(path)

        with self._entry(0, self.size, download) as path:
            if path is not None:
                yield path
                return
        # /tmp may itself be in memory.
        with tempfile.NamedTemporaryFile(dir=os.environ.get("TMPDIR") or "/var/tmp") as scratch:
            download(scratch.name)
            yield scratch.name

    def note(self, subject: str, work_out: Callable[[], bytes]) -> bytes:
        shared = functools.partial(once_in_the_job, (subject, self._key), work_out)
        return shared() if self._cache is None else self._cache.note((subject, self._key), shared)

    def _entry(
        self, start: int, end: int, write: Callable[[str], None] | None
    ) -> contextlib.AbstractContextManager[str | None]:
        if self._cache is None:
            return contextlib.nullcontext()
        return self._cache.entry((self._key, start), end - start, write)

    def _download(self, start: int, end: int, path: str) -> None:
        if not self.has_ranges():
            self._server.ask(self._url, lambda system: self._get_whole(system, path))
            self.check()
            return

        def write(at: int, data: bytes) -> None:
            try:
                with open(path, "r+b") as file:
                    file.seek(at)
                    file.write(data)
            except OSError as error:
                raise OSError(
                    error.errno,
                    f"cannot keep {self.name!r} in {os.path.dirname(path)!r}: {error.strerror}; "
                    "give another cache_dir or a smaller cache_bytes",
                ) from None

        self._fetch(start, end, write)

    def _get_whole(self, system: Any, path: str) -> None:
        system.get_file(self._path, path)
        self._check_length(system, os.path.getsize(path), self.size)

    def _fetch(self, start: int, end: int, keep: Callable[[int, bytes], None]) -> None:
        map_concurrently(
            lambda at: keep(at - start, self._range(at, min(at + _REQUEST_BYTES, end))),
            range(start, end, _REQUEST_BYTES),
            _REQUESTS_AT_ONCE,
        )
        # A file that is still the same afterwards was the same for every request.
        self.check()

    def _range(self, start: int, end: int) -> bytes:
        def request(system: Any) -> bytes:
            data: bytes = system.cat_file(self._path, start=start, end=end)
            if len(data) == self.size > end - start:
                # A proxy may ignore the range of a file that it has yet to fetch itself.
                return data[start:end]
            self._check_length(system, len(data), end - start)
            return data

        return self._server.ask(self._url, request)

    def _check_length(self, system: Any, received: int, wanted: int) -> None:
        if received != wanted:
            self._compare(system)
            raise ShortAnswerError(f"the server sent {received} bytes where {wanted} were asked for")


class _Reader(io.RawIOBase):
    """A file object for a library that seeks.

    Small reads come from blocks, and larger ones fetch their range.
    """

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0
        self._block = functools.lru_cache(16)(lambda n: file.read(n * _BLOCK_BYTES, (n + 1) * _BLOCK_BYTES))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, f"cannot seek to {position} in {self._file.name!r}")
        self._position = position
        return position

    def readall(self) -> bytes:
        return self.read(max(self._file.size - self._position, 0)) or b""

    def readinto(self, buffer: Any) -> int:
        out = np.frombuffer(buffer, np.uint8)
        start, end = self._position, min(self._position + len(out), self._file.size)
        if end - start >= _BLOCK_BYTES:
            out[: end - start] = self._file.read(start, end)
            self._position = end
        while self._position < end:
            number, within = divmod(self._position, _BLOCK_BYTES)
            piece = self._block(number)[within : within + end - self._position]
            out[self._position - start :][: len(piece)] = piece
            self._position += len(piece)
        return self._position - start
