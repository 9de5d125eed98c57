"""HDF5 files, through h5py. An array that is stored in one piece is mapped or fetched directly."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from batchtree import _core
from batchtree._base.extras import needed
from batchtree._io.array_chunks import ArrayChunks, Stored, Unreadable, content_of
from batchtree._io.chunks import Options
from batchtree._io.hdf5_links import ONLY_LOCAL, Members, files_behind
from batchtree._io.picking import Path
from batchtree._io.places import File
from batchtree._io.places.files import version_at


class Hdf5Chunks(ArrayChunks):
    kind = "HDF5"

    def __init__(self, files: Sequence[File], options: Options) -> None:
        self._h5py = needed("h5py", "reading HDF5")
        self.files = files
        # One mapping serves all the chunks of a file, since a process may have only so many.
        self._mapped: dict[int, Any] = {}
        # These are the other files that an array's values are in, with their versions.
        self._behind: dict[tuple[int, Path], dict[str, str | None]] = {}
        super().__init__(files, options)

    @contextlib.contextmanager
    def opened(self, source: int) -> Iterator[Any]:
        # A handle that stayed open would lock the file against writers, and be shared with forked children.
        file = self.files[source]
        if file.path is None:
            with file.open() as content, self._h5py.File(content, "r") as root:
                yield root
            return
        file.check()
        with self._h5py.File(file.path, "r") as root:
            yield root
        file.check()

    def mapped(self, source: int) -> Any:
        self.files[source].check()
        if source not in self._mapped:
            self._mapped[source] = self.files[source].read()
        return self._mapped[source]

    def children(self, node: Any) -> Mapping[str, Any] | None:
        is_local = self.files[self._source].path is not None
        return Members(self._h5py, node, is_local=is_local) if isinstance(node, self._h5py.Group) else None

    def described(self, array: Any, path: Path) -> Stored | None:
        if not isinstance(array, self._h5py.Dataset) or not array.shape:
            return None
        if array.is_virtual or array.external or array.id.fileno != self._file_number:
            if self.files[self._source].path is None:
                what = "a virtual dataset" if array.is_virtual else "stored in other files"
                return Unreadable(f"is {what}, {ONLY_LOCAL}").at(path)
            try:
                versions = {name: version_at(name) for name in files_behind(self._h5py, array)}
            except LookupError as error:
                return Unreadable(str(error)).at(path)
            self._behind[self._source, path] = versions
        dtype, together = array.dtype, array.chunks[0] if array.chunks else 1
        return Stored(
            path,
            array.shape + dtype.shape,
            dtype.base,
            together,
            self._offset(array, path),
            content_of(dtype),
        )

    def _offset(self, array: Any, path: Path) -> int | None:
        if array.chunks or array.dtype.kind not in "biufc" or array.size == 0 or array.external:
            return None
        # The bytes can be used directly only if they need no conversion, are all written, and lie in this
        # file.
        is_plain = array.id.get_type() == self._h5py.h5t.py_create(array.dtype, logical=True)
        is_here = array.id.fileno == self._file_number and not array.is_virtual
        offset: int | None = array.id.get_offset()
        return offset if is_plain and is_here and array.id.get_storage_size() == array.nbytes else None

    def _add_groups(self, source: int, root: Any) -> None:
        self._source, self._file_number = source, root.id.fileno
        super()._add_groups(source, root)

    def _values(self, source: int, stored: Stored, rows: slice, root: Callable[[], Any]) -> Any:
        try:
            return super()._values(source, stored, rows, root)
        finally:
            for name, version in self._behind.get((source, stored.path), {}).items():
                if version_at(name) != version:
                    raise _core.FileFormatError(
                        f"cannot read {self.files[source].name!r}: {name!r}, which holds its "
                        f"{'/'.join(stored.path)!r}, has changed or gone since it was opened"
                    )
