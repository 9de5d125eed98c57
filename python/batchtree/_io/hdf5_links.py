"""What an HDF5 file keeps in other files. HDF5 gives zeros or another array for some that it cannot find."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from batchtree._io.array_chunks import Unreadable

# HDF5 itself follows no more links than this.
_MOST_LINKS = 16
ONLY_LOCAL = "which can be read only from a file on this machine"


class Members(Mapping[str, Any]):
    """A group's children, with an `Unreadable` for each link that cannot be followed."""

    def __init__(self, h5py: Any, group: Any, *, is_local: bool) -> None:
        self._h5py, self._group, self._is_local = h5py, group, is_local

    def __iter__(self) -> Iterator[str]:
        yield from self._group

    def __len__(self) -> int:
        return len(self._group)

    def __getitem__(self, name: str) -> Any:
        link = self._group.get(name, getlink=True)
        if not isinstance(link, self._h5py.SoftLink | self._h5py.ExternalLink):
            return self._group[name]
        if not self._is_local and (external := self._external(self._group, name, 0)) is not None:
            return Unreadable(f"is a link to {_target(external)}, {ONLY_LOCAL}")
        try:
            return self._group[name]
        except (KeyError, OSError, RuntimeError):
            return Unreadable(f"is a link to {_target(link)}, which cannot be opened")

    def _external(self, group: Any, path: str, depth: int) -> Any:
        """Finds the first link to another file on the way, which may lead through soft links."""
        node = group.file if path.startswith("/") else group
        for name in (part for part in path.split("/") if part not in ("", ".")):
            if not isinstance(node, self._h5py.Group) or depth > _MOST_LINKS:
                break
            link = node.get(name, getlink=True)
            if isinstance(link, self._h5py.SoftLink):
                link = self._external(node, link.path, depth + 1)
            if isinstance(link, self._h5py.ExternalLink):
                return link
            try:
                node = node[name]
            except (KeyError, RuntimeError):
                break
        return None


def _target(link: Any) -> str:
    return f"{link.path!r} in {link.filename!r}" if hasattr(link, "filename") else repr(link.path)


def files_behind(h5py: Any, array: Any, depth: int = 0) -> Iterator[str]:
    """Yields the paths of the files with a local array's values.

    It raises `LookupError` if one is missing.
    """
    own = os.path.abspath(array.file.filename)
    yield own
    if not array.is_virtual:
        return
    if depth > _MOST_LINKS:
        raise LookupError("is a virtual dataset that is its own source")
    plist = array.id.get_create_plist()
    sources = dict.fromkeys(
        (plist.get_virtual_filename(i), plist.get_virtual_dsetname(i))
        for i in range(plist.get_virtual_count())
    )
    for source in sources:
        # With a block's number in its name, the array is as long as its sources go.
        if any("%b" in text.replace("%%", "") for text in source):
            continue
        name, inner = (text.replace("%%", "%") for text in source)
        try:
            with h5py.File(own if name == "." else _source_path(name, os.path.dirname(own)), "r") as file:
                yield from files_behind(h5py, file[inner], depth + 1)
        except (OSError, KeyError, AttributeError):
            raise LookupError(
                f"is a virtual dataset whose source {inner!r} in {name!r} cannot be opened"
            ) from None


def _source_path(name: str, folder: str) -> str:
    """Looks for a virtual dataset's source in the places where HDF5 does, in the same order."""
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", folder).split(":")
    first, last = ([name], os.path.basename(name)) if os.path.isabs(name) else ([], name)
    paths = [*first, *(os.path.join(each, last) for each in (*filter(None, prefixes), folder, ""))]
    return next(filter(os.path.isfile, paths), name)
