"""Zarr's folders and zip files, through zarr."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from batchtree._base.extras import needed
from batchtree._io.array_chunks import ArrayChunks, Stored, content_of
from batchtree._io.chunks import Options
from batchtree._io.picking import Path
from batchtree._io.places import File, Folder
from batchtree._io.places.files import versions_below


class ZarrChunks(ArrayChunks):
    kind = "Zarr"

    def __init__(self, sources: Sequence[File | Folder], options: Options) -> None:
        self._zarr = needed("zarr", "reading Zarr")
        # The roots are kept by process, since a forked child cannot share an open zip file.
        self._roots: dict[tuple[int, int], Any] = {}
        self._versions = {
            place.path: versions_below(place.path)
            for place in sources
            if isinstance(place, Folder) and place.path is not None
        }
        super().__init__(sources, options)

    @contextlib.contextmanager
    def opened(self, source: int) -> Iterator[Any]:
        key, place = (os.getpid(), source), self.sources[source]
        if isinstance(place, File) and place.path is not None:
            place.check()
        elif place.path is not None:
            # zarr would take each array of a folder that has gone for one of zeros.
            os.stat(place.path)
        if key not in self._roots:
            self._roots[key] = self._zarr.open(self._store(place), mode="r")
        yield self._roots[key]

    def _store(self, place: File | Folder) -> Any:
        if isinstance(place, Folder):
            stores = importlib.import_module("batchtree._io.zarr_store")
            if place.path is None:
                return stores.FolderStore(place)
            return stores.CheckedStore(place.path, self._versions[place.path])
        with place.local() as path:
            store = self._zarr.storage.ZipStore(path, mode="r")
            # The store holds the file open from here on, so the cache may remove it.
            self._zarr.open(store, mode="r")
            return store

    def children(self, node: Any) -> Mapping[str, Any] | None:
        return dict(node.members()) if isinstance(node, self._zarr.Group) else None

    def described(self, array: Any, path: Path) -> Stored | None:
        if not array.shape:
            return None
        content = "bytes" if array.dtype.kind == "O" else content_of(array.dtype)
        return Stored(path, array.shape, array.dtype, max(array.chunks[0], 1), None, content)
