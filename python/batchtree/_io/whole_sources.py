"""What `load` does for a source that is more than one local file of arrays or of a table."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from batchtree import _core
from batchtree._dict import TensorDict
from batchtree._io import opening
from batchtree._io.chunks import Options
from batchtree._io.places import File, Folder, Store
from batchtree._trees.joins import cat


def load_source(
    dict_type: type[TensorDict],
    source: Any,
    framework: str | None,
    mmap: bool,
    options: Options,
    storage_options: Any,
    load_file: Callable[[Any], Any],
    *,
    is_raw: bool = False,
) -> Any:
    """`load_file` reads one local path that is in none of the formats of datasets."""
    if options.episodes is None and opening.is_for_the_engine(source, "load"):
        return load_file(source)
    _core.check_framework(framework)
    places = opening.found(source, Store(storage_options=storage_options), "load")
    if not is_raw and (chunks := opening.chunks_of(places, options, "load")) is not None:
        rows = chunks.whole(dict_type, framework, maps=bool(mmap))
        chunks.warn()
        return rows
    if options.episodes is not None:
        raise _core.ArgumentError(f"load: episodes= is for HDF5 and Zarr, and {places[0].name!r} is neither")
    if len(places) == 1:
        return with_local_path(places[0], load_file)
    parts = [with_local_path(place, load_file) for place in places]
    categories = [getattr(part, "categories", None) for part in parts]
    if any(each != categories[0] for each in categories):
        raise _core.ArgumentError("load: the files have other categories; give codes= their vocabularies")
    try:
        joined = cat(parts)
    except _core.Error as error:
        _core.add_context(error, f"load: cannot join the rows of {Store.shown(source)!r}: ")
        raise
    if categories[0] is not None:
        vars(joined)["categories"] = categories[0]
    return _core.convert(joined, framework or "numpy") if isinstance(joined, _core.Tensor) else joined


def with_local_path(place: File | Folder, read: Callable[[str], Any]) -> Any:
    if place.path is not None:
        return read(place.name)
    if isinstance(place, Folder):
        raise _core.FileFormatError(f"{place.name!r} holds no files in a format of datasets")
    with place.local() as path:
        try:
            return read(path)
        except _core.Error as error:
            _core.add_context(error, f"{place.name!r}: ")
            raise
