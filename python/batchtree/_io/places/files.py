"""What a format sees of a file or a folder, and those on this machine."""

from __future__ import annotations

import abc
import contextlib
import os
import stat
from collections.abc import Callable, Iterator
from typing import IO, Any
from urllib.parse import unquote

from batchtree import _core
from batchtree._io.places.disk_cache import DiskCache
from batchtree._io.places.urls import is_web


class File(abc.ABC):
    """A file as it was when it was found. Reading one that has changed since raises `FileFormatError`."""

    # Messages show this name, so it has no credentials.
    name: str
    # The path is None unless the file is on this machine.
    path: str | None = None
    # This is the file's path in the folder that listed it, or else its last part.
    relative: str
    size: int
    # The version changes when the content does.
    version: str

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.relative)[1].lower()

    def has_ranges(self) -> bool:
        """Whether a part can be read without the whole."""
        return True

    @abc.abstractmethod
    def read(self, start: int = 0, end: int | None = None) -> Any:
        """Reads a range into a private uint8 array.

        Each range of a remote file is an entry of the disk cache.
        """

    @abc.abstractmethod
    def peek(self, start: int, end: int) -> bytes:
        """Reads a few bytes past the cache. Call `check` before keeping what was made of them."""

    @abc.abstractmethod
    def check(self) -> None:
        """Raises unless the file is as it was when it was found."""

    @abc.abstractmethod
    def open(self) -> IO[bytes]: ...

    @abc.abstractmethod
    def local(self, vet: Callable[[str], None] | None = None) -> contextlib.AbstractContextManager[str]:
        """Gives a path of the whole file on this machine. What is mapped from it outlives the block.

        `vet(path)` sees a copy that has just been fetched, which is not kept if it raises.
        """

    @abc.abstractmethod
    def note(self, subject: str, work_out: Callable[[], bytes]) -> bytes:
        """Gives what `work_out()` makes of the file. It runs once on this machine while the cache has it."""

    def _changed(self, size: int) -> Exception:
        how = "" if size == self.size else f": it had {self.size} bytes, and has {size}"
        return _core.FileFormatError(f"cannot read {self.name!r}: it has changed since it was opened{how}")

    def __repr__(self) -> str:
        return f"File({self.name!r})"


class Folder(abc.ABC):
    name: str
    path: str | None = None

    @abc.abstractmethod
    def file(self, relative: str) -> File | None:
        """Gives the file at that path in the folder, or None if there is none."""

    @abc.abstractmethod
    def files(self) -> list[File]:
        """Lists all the files below the folder, sorted by `relative`."""

    def __repr__(self) -> str:
        return f"Folder({self.name!r})"


def _version(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"


def version_at(path: str) -> str | None:
    """Gives the version of the file at `path`, or None if nothing is there."""
    try:
        return _version(os.stat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def versions_below(folder: str) -> dict[str, str | None]:
    return {relative: version_at(f"{folder}/{relative}") for relative in _below(folder, "", ())}


def parts_of(place: File | Folder) -> list[str]:
    """Splits a place's path into names, as its own disk spells them."""
    parts = (place.path or place.name).rstrip("/").split("/")
    return list(map(unquote, parts)) if place.path is None and is_web(place.name) else parts


class LocalFile(File):
    path: str

    def __init__(self, name: str, relative: str, cache: DiskCache) -> None:
        self.name, self.path, self.relative, self._cache = name, os.path.abspath(name), relative, cache
        status = os.stat(name)
        if not stat.S_ISREG(status.st_mode):
            raise _core.FileFormatError(f"cannot load {name!r}: it is not a regular file")
        self.size, self.version, self._change_time = status.st_size, _version(status), status.st_ctime_ns

    def read(self, start: int = 0, end: int | None = None) -> Any:
        content = _core.file_bytes(self.path, "private_map").numpy()
        self.check()
        return content[start:end]

    def peek(self, start: int, end: int) -> bytes:
        with open(self.path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), max(min(end, self.size) - start, 0), start)

    def check(self) -> None:
        status = os.stat(self.path)
        if _version(status) != self.version:
            raise self._changed(status.st_size)

    def open(self) -> IO[bytes]:
        self.check()
        return open(self.path, "rb")

    @contextlib.contextmanager
    def local(self, vet: Callable[[str], None] | None = None) -> Iterator[str]:
        self.check()
        yield self.path

    def note(self, subject: str, work_out: Callable[[], bytes]) -> bytes:
        try:
            self._cache.check()
        except OSError:
            return work_out()
        # A copy in place can keep the size and the time of writing, but not the time of change.
        return self._cache.note((subject, self.path, self.version, self._change_time), work_out)


class LocalFolder(Folder):
    path: str

    def __init__(self, name: str, cache: DiskCache) -> None:
        self.name, self.path, self._cache = name, os.path.abspath(name), cache

    def file(self, relative: str) -> File | None:
        path = os.path.join(self.path, relative)
        return LocalFile(path, relative, self._cache) if os.path.isfile(path) else None

    def files(self) -> list[File]:
        found = sorted(_below(self.path, "", ()))
        return [LocalFile(os.path.join(self.path, relative), relative, self._cache) for relative in found]


def _below(folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
    """Lists the files below a folder.

    It follows links that make no loop, and lists a broken link so that opening it reports the missing file.
    """
    if (real := os.path.realpath(folder)) in above:
        return
    for item in list(os.scandir(folder)):
        if item.is_dir():
            yield from _below(item.path, f"{prefix}{item.name}/", (*above, real))
        elif item.is_file() or not (os.path.exists(item.path) or item.name.startswith(".")):
            yield prefix + item.name
