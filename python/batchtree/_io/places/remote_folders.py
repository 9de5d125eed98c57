"""Finding and listing what is on a server."""

from __future__ import annotations

import dataclasses
import errno
import fnmatch
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from batchtree._io.places import urls
from batchtree._io.places.disk_cache import DiskCache
from batchtree._io.places.files import File, Folder
from batchtree._io.places.remote_files import RemoteFile, fresh_info
from batchtree._io.places.servers import Server
from batchtree._io.places.threads import map_concurrently

# A web server need not list its folders, but one that has any of these needs no listing.
_SIGNS_OF_A_FOLDER = ("manifest.json", "zarr.json", ".zgroup", ".zarray", "state.json")
_MAX_DEPTH = 32
_WILDCARD = re.compile(r"[*?[]")

Info = Mapping[str, Any]


@dataclasses.dataclass(frozen=True, repr=False)
class Address:
    """A URL in the parts that a child's is made of."""

    server: Server
    cache: DiskCache | None
    # This is what the options say of where the server is.
    origin: Any
    head: str
    # This is the query of a web address, or the further links of a chain of URLs.
    tail: str

    @property
    def url(self) -> str:
        return self.head + self.tail

    @property
    def path(self) -> str:
        if self.server.is_web:
            # What is escaped already must stay as it is, or a signature would no longer fit.
            return quote(self.url, safe="%/:=&?~+!$,;'@()*[]")
        return self.server.path_of(self.url)

    def child(self, relative: str) -> Address:
        root = self.head if self.head.endswith("/") else self.head + "/"
        return dataclasses.replace(
            self, head=root + (quote(relative, "/=") if self.server.is_web else relative)
        )

    def info(self) -> Info:
        path = self.path
        return self.server.ask(self.url, lambda system: fresh_info(system, path))

    def file(self, relative: str | None = None, info: Info | None = None) -> File:
        if relative is None:
            last = self.head.rpartition("/")[2]
            relative = unquote(last) if self.server.is_web else last
        # Only an object store's listing says what asking for the file itself would.
        if info is None or not (info.get("ETag") or info.get("etag")):
            info = self.info()
        return RemoteFile(self.server, self.cache, self.url, self.path, relative, info, self.origin)

    def listing(self) -> dict[str, Info]:
        """Lists the folder by name. fsspec's own walks would pass over a folder that fails to be listed."""
        path = self.child("").path

        def request(system: Any) -> list[Info]:
            system.invalidate_cache(path)
            return list(system.ls(path, detail=True))

        prefix = path.strip("/") + "/" if path.strip("/") else ""
        found = {}
        for info in self.server.ask(self.url, request):
            whole = info["name"].strip("/")
            name = whole.removeprefix(prefix)
            is_link_elsewhere = self.server.is_web and re.search("[?#:]", name)
            if (
                whole.startswith(prefix)
                and name not in ("", ".", "..")
                and "/" not in name
                and not is_link_elsewhere
            ):
                found[unquote(name) if self.server.is_web else name] = info
        return found


def find(address: Address) -> list[File | Folder]:
    """Finds what the address names, or what its wildcards match."""
    scheme, _, rest = address.head.partition("://")
    parts = rest.rstrip("/").split("/")
    # The brackets of a host and the letters of a password are no wildcards.
    has_host = address.server.is_web or "@" in parts[0] or parts[0].startswith("[")
    first = next((i for i in range(has_host, len(parts)) if _WILDCARD.search(parts[i])), None)
    if first is None:
        return [_one(address)]
    root = dataclasses.replace(address, head=f"{scheme}://{'/'.join(parts[:first])}")
    matches = sorted(dict(_matches(root, "", parts[first:])).items())
    if not matches:
        raise OSError(errno.ENOENT, f"nothing matches {urls.without_credentials(address.url)!r}")

    def place(match: tuple[str, Info]) -> File | Folder:
        child = root.child(match[0])
        return RemoteFolder(child) if _is_folder(match[1]) else child.file(info=match[1])

    return map_concurrently(place, matches)


def _one(address: Address) -> File | Folder:
    folder = RemoteFolder(address)
    if address.server.is_web and address.head.endswith("/"):
        return folder
    try:
        info = address.info()
    except (FileNotFoundError, PermissionError):
        last = address.head.rpartition("/")[2]
        if address.server.is_web and ("." not in last or last.endswith(".zarr")) and folder.shows_a_sign():
            return folder
        raise
    if _is_folder(info) or (address.server.is_web and urlsplit(info.get("url", "")).path.endswith("/")):
        return folder
    return address.file(info=info)


def _is_folder(info: Info) -> bool:
    return info.get("type") == "directory"


def _listing(folder: Address, depth: int) -> dict[str, Info]:
    name = urls.without_credentials(folder.url)
    if depth > _MAX_DEPTH:
        raise OSError(
            errno.ELOOP, f"cannot list {name!r}: its folders are nested more than {_MAX_DEPTH} deep"
        )
    try:
        return folder.listing()
    except (FileNotFoundError, PermissionError) as error:
        if not folder.server.is_web:
            raise
        cause = f"{error.strerror}. If the server lists no folders, name the files, as in {{000..099}}.tar"
        raise OSError(error.errno, cause) from None


def _matches(root: Address, prefix: str, parts: list[str]) -> Iterator[tuple[str, Info]]:
    """Matches as a shell does, so that a wildcard passes over hidden names."""
    if parts[0] == "**":
        yield from _matches(root, prefix, parts[1:] or ["*"])
    for name, info in _listing(root.child(prefix), prefix.count("/")).items():
        if not fnmatch.fnmatchcase(name, parts[0]) or (name[0] == "." and parts[0][0] != "."):
            continue
        rest = parts if parts[0] == "**" else parts[1:]
        if not rest:
            yield prefix + name, info
        elif _is_folder(info):
            yield from _matches(root, f"{prefix}{name}/", rest)


class RemoteFolder(Folder):
    def __init__(self, address: Address) -> None:
        self._address, self.name = address, urls.without_credentials(address.url)

    def file(self, relative: str) -> File | None:
        child = self._address.child(relative)
        try:
            info = child.info()
        except FileNotFoundError:
            return None
        return None if _is_folder(info) else child.file(relative, info)

    def files(self) -> list[File]:
        found: dict[str, Info] = {}
        level = [""]
        while level:
            listings = map_concurrently(lambda at: _listing(self._address.child(at), at.count("/")), level)
            inside = {
                at + name: info
                for at, some in zip(level, listings, strict=True)
                for name, info in some.items()
            }
            found |= {name: info for name, info in inside.items() if not _is_folder(info)}
            level = [name + "/" for name, info in inside.items() if _is_folder(info)]
        return map_concurrently(lambda name: self._address.child(name).file(name, found[name]), sorted(found))

    def shows_a_sign(self) -> bool:
        try:
            return any(map(self.file, _SIGNS_OF_A_FOLDER))
        except PermissionError:
            return False
