"""Finds the files and folders that a user's paths, URLs and patterns name."""

from __future__ import annotations

import errno
import glob
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from batchtree import _core
from batchtree._base.paths import StrPath, expanded
from batchtree._base.warning import warn_user
from batchtree._io.places import disk_cache, remote_folders, urls
from batchtree._io.places.files import File, Folder, LocalFile, LocalFolder
from batchtree._io.places.servers import Server
from batchtree._io.places.threads import map_concurrently


class Store:
    """The disk cache and the options for servers. Its pickle has the credentials, which a worker needs."""

    def __init__(
        self,
        cache_dir: StrPath | None = None,
        cache_bytes: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if cache_bytes is not None and (
            isinstance(cache_bytes, bool) or not hasattr(cache_bytes, "__index__")
        ):
            raise _core.DTypeError(f"cache_bytes must be an integer, not {type(cache_bytes).__name__}")
        if cache_bytes is not None and cache_bytes < 0:
            raise _core.ArgumentError(f"cache_bytes must not be negative, but is {cache_bytes}")
        if storage_options is not None and not isinstance(storage_options, Mapping):
            raise _core.DTypeError(f"storage_options must be a mapping, not {type(storage_options).__name__}")
        folder = disk_cache.default_folder() if cache_dir is None else expanded(cache_dir, "cache_dir")
        if urls.is_url(folder):
            raise _core.ArgumentError("cache_dir must be a folder on this machine, not a URL")
        self._cache = disk_cache.DiskCache(folder, None if cache_bytes is None else int(cache_bytes))
        self._is_chosen = cache_dir is not None
        self._options = dict(storage_options or {})
        self._servers: dict[str, Server] = {}

    @staticmethod
    def shown(source: Any) -> str:
        """Spells a source for messages, without its credentials."""
        if isinstance(source, list | tuple):
            more = f" and {len(source) - 1} more" if len(source) > 1 else ""
            return Store.shown(source[0]) + more if source else ""
        return urls.without_credentials(os.fsdecode(source))

    def find(self, source: Any, operation: str) -> list[File | Folder]:
        """Finds what a path, a URL, a pattern or a list of those names. The result is never empty."""
        given = list(source) if isinstance(source, list | tuple) else [source]
        if not given:
            raise _core.ArgumentError(f"{operation}: the list of files is empty")
        names = [name for each in given for name in _names(each, operation)]
        if not any(map(urls.is_url, names)):
            return [place for name in names for place in self._local(name)]
        cache = self._usable_cache()
        found = map_concurrently(
            lambda name: (
                remote_folders.find(self._address(name, cache)) if urls.is_url(name) else self._local(name)
            ),
            names,
        )
        return [place for some in found for place in some]

    def _local(self, name: str) -> list[File | Folder]:
        paths = [name]
        if glob.has_magic(name) and not os.path.lexists(name):
            paths = sorted(glob.glob(name, recursive=True))
            if not paths:
                raise OSError(errno.ENOENT, f"nothing matches {name!r}")
        return [
            LocalFolder(path, self._cache)
            if os.path.isdir(path)
            else LocalFile(path, os.path.basename(path), self._cache)
            for path in paths
        ]

    def _address(self, url: str, cache: disk_cache.DiskCache | None) -> remote_folders.Address:
        cut = re.search(r"\?" if urls.is_web(url) else r"::(?=\w+://)|$", url[url.index("://") :])
        at = len(url) if cut is None else url.index("://") + cut.start()
        head, tail = url[:at], url[at:]
        host = "/".join(head.split("/")[:3]) if not tail.startswith("::") else head.partition("://")[0] + tail
        server = self._servers.setdefault(host, Server(url, self._options))
        return remote_folders.Address(server, cache, urls.identity(self._options), head, tail)

    def _usable_cache(self) -> disk_cache.DiskCache | None:
        try:
            self._cache.check()
        except OSError as error:
            cause = f"cannot keep a cache in {self._cache.folder!r}: {error.strerror}"
            if self._is_chosen:
                raise OSError(error.errno, cause) from None
            warn_user(f"{cause}. Every epoch will fetch the data again, unless you give a cache_dir")
            return None
        return self._cache


def _names(source: Any, operation: str) -> list[str]:
    if isinstance(source, str) and source.startswith("pipe:"):
        raise _core.ArgumentError(
            f"{operation}: the output of a command has no random access; give the URL itself, such as s3://..."
        )
    if isinstance(source, str) and source.startswith("file://"):
        source = unquote(source.removeprefix("file://"))
    name = source if urls.is_url(source) else expanded(source, operation)
    if not urls.is_url(source) and re.match(r"(https?|s3|gs):/", name) and not os.path.lexists(name):
        raise _core.ArgumentError(f"{operation}: a URL must be a str with two slashes, and a Path drops one")
    return [name] if os.path.lexists(name) else urls.expand_braces(name, operation)
