"""Which format a source is in, and which of the files in a folder belong to it."""

from __future__ import annotations

import collections
import glob
import json
import os
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from batchtree import _core
from batchtree._base.paths import expanded
from batchtree._base.warning import warn_user
from batchtree._io.array_chunks import by_number
from batchtree._io.arrow_files import ArrowChunks
from batchtree._io.chunks import Chunks, Options
from batchtree._io.hdf5 import Hdf5Chunks
from batchtree._io.parquet import ParquetChunks
from batchtree._io.places import File, Folder, Store, is_url, map_concurrently
from batchtree._io.places.files import parts_of
from batchtree._io.remote_shards import RemoteShards
from batchtree._io.shard_chunks import ShardChunks
from batchtree._io.tars import TarChunks
from batchtree._io.zarr import ZarrChunks


class Format(NamedTuple):
    read: Callable[[Any, Options], Chunks]
    """It is given files, or the folders that have one of its `signs`."""
    endings: tuple[str, ...] = ()
    signatures: tuple[tuple[int, bytes], ...] = ()
    """What its files have at which offset."""
    signs: tuple[str, ...] = ()


def _shards(folders: Sequence[Folder], options: Options) -> Chunks:
    return (ShardChunks if all(folder.path for folder in folders) else RemoteShards)(folders, options)


_HDF5 = b"\x89HDF\r\n\x1a\n"
# pandas's manual names a Parquet file after the codec of its pages.
_CODECS = tuple(
    f".parquet.{codec}" for codec in ("gzip", "gz", "snappy", "zstd", "zst", "brotli", "br", "lz4")
)
FORMATS = {
    "dataset": Format(_shards, signs=("manifest.json",)),
    "Zarr": Format(ZarrChunks, (".zarr.zip",), signs=("zarr.json", ".zgroup", ".zarray")),
    # A tar begins with a name, which may be any of the signatures that follow.
    "tar": Format(TarChunks, (".tar", ".tar.gz", ".tgz"), ((257, b"ustar"),)),
    "Parquet": Format(ParquetChunks, (".parquet", ".parq", ".pq", ".pqt", *_CODECS), ((0, b"PAR1"),)),
    "Arrow": Format(
        ArrowChunks, (".arrow", ".arrows", ".feather", ".ipc"), ((0, b"ARROW1"), (0, b"\xff" * 4))
    ),
    "HDF5": Format(Hdf5Chunks, (".h5", ".hdf5", ".hdf", ".he5"), ((0, _HDF5), (512, _HDF5))),
}
_HEAD_BYTES = 520
# These names mark a folder whose log says that some rows of its files are deleted.
_LOGGED = {"_delta_log/": "Delta Lake", ".hoodie/": "Hudi", "metadata/version-hint.text": "Iceberg"}


def listed(source: Any, store: Store, options: Options, operation: str = "open_dataset") -> Chunks | None:
    """Lists the source's chunks, or gives None if it is in none of the formats."""
    return chunks_of(found(source, store, operation), options, operation)


def found(source: Any, store: Store, operation: str) -> list[File | Folder]:
    """Finds what the source names, and leaves out what a wildcard has caught beside the data."""
    places = store.find(source, operation)
    if isinstance(source, list | tuple) or len(places) == 1 or not glob.has_magic(os.fsdecode(source)):
        return places
    spelled = set(os.path.expanduser(os.fsdecode(source)).split("/"))
    kept = [place for place in places if not any(map(_is_hidden, set(place.name.split("/")) - spelled))]
    data = _data_among([place for place in kept if isinstance(place, File)])
    kept = [place for place in kept if not data or isinstance(place, Folder) or place in data] or places
    # Braces spell an order of their own.
    return kept if "{" in os.fsdecode(source) else _in_order(kept)


def _in_order(places: Sequence[File | Folder]) -> list[File | Folder]:
    """Files of arrays are often episodes, which go by their numbers as groups do."""
    endings = (*FORMATS["HDF5"].endings, *FORMATS["Zarr"].endings, ".zarr")
    if all(parts_of(place)[-1].lower().endswith(endings) for place in places):
        return sorted(places, key=lambda place: by_number("/".join(parts_of(place))))
    return list(places)


def _hash_of(places: Sequence[File | Folder]) -> int:
    """Hashes the files' sizes and only the ends of their paths, so that a copy has the same hash."""
    paths = [tuple(parts_of(place)) for place in places]
    count, depth = len(set(paths)), 1
    while len({path[-depth:] for path in paths}) < count:
        depth += 1
    sizes = [place.size if isinstance(place, File) else None for place in places]
    return 1 + zlib.crc32(ascii(([path[-depth:] for path in paths], sizes)).encode())


def chunks_of(places: Sequence[File | Folder], options: Options, operation: str) -> Chunks | None:
    members: list[tuple[str | None, File | Folder]] = []
    for place in places:
        members += (
            _members(place) if isinstance(place, Folder) else [(_format_of(place, len(places) == 1), place)]
        )
    kind, first = members[0]
    for other, place in members:
        if other != kind:
            kinds = [each or "in no format of datasets" for each in (kind, other)]
            raise _core.FileFormatError(
                f"{operation}: {first.name!r} is {kinds[0]} and {place.name!r} is {kinds[1]}; "
                "name the files of one format, as with a pattern"
            )
    if kind is None:
        return None
    chunks = FORMATS[kind].read([place for _, place in members], options)
    # One folder of shards has one order, and shares its states with the engine's own dataset.
    if kind != "dataset" or len(members) > 1:
        chunks.files_hash = _hash_of([place for _, place in members])
    for name in ("columns", "fill", "codes", "episodes", "verify"):
        if name not in chunks.takes and getattr(options, name) is not Options._field_defaults[name]:
            raise _core.ArgumentError(f"{operation}: {name}= is not for {first.name!r}, which is {kind}")
    return chunks


def is_plain_path(source: Any) -> bool:
    """Whether the source can only stand for one thing on this machine, which may be missing."""
    if isinstance(source, list | tuple) or is_url(source):
        return False
    if not isinstance(source, str | bytes | os.PathLike):
        return True
    text = os.path.expanduser(os.fsdecode(source))
    return os.path.lexists(text) or not (glob.has_magic(text) or "{" in text or ":" in text)


def is_for_the_engine(source: Any, operation: str) -> bool:
    """Whether the source is one local path that the engine can read, or can best say why it cannot."""
    if not is_plain_path(source):
        return False
    path = expanded(source, operation)
    kind = _core.file_kind(path)
    if kind == "dataset":
        return has_our_manifest(path) or has_only_shards(path)
    is_regular = os.path.isfile(path) or os.path.isdir(path)
    return not is_regular or (kind not in ("unknown", "tar") and not path.lower().endswith(".zarr.zip"))


def has_only_shards(folder: str) -> bool:
    """Whether the folder holds nothing but shards and a manifest, so that any fault lies in the manifest."""
    names = (name for name in os.listdir(folder) if not name.startswith(".") or name in FORMATS["Zarr"].signs)
    return all(name.endswith((".safetensors", "manifest.json")) for name in names)


def has_our_manifest(folder: str) -> bool:
    (place,) = Store().find(folder, "open_dataset")
    return isinstance(place, Folder) and _is_sign(place.file("manifest.json"))


def _members(folder: Folder) -> list[tuple[str | None, File | Folder]]:
    for kind, each in FORMATS.items():
        if any(_is_sign(folder.file(sign)) for sign in each.signs):
            return [(kind, folder)]
    if saved := _saved_by_datasets(folder):
        return [("Arrow", file) for file in saved]
    files = folder.files()
    for log, library in _LOGGED.items():
        if any(file.relative.startswith(log) for file in files):
            raise _core.FileFormatError(
                f"{folder.name!r} is a table of {library}, whose files also hold rows that are deleted; "
                "give the list of its current files"
            )
    data = _data_among([file for file in files if not any(map(_is_hidden, file.relative.split("/")))])
    kinds: dict[File | Folder, str] = dict(data.items())
    return [(kinds[file], file) for file in _in_order(list(data))] or [(None, folder)]


def _is_sign(file: File | None) -> bool:
    """Whether the file marks its folder's format.

    A manifest.json must be ours, since other programs write one.
    """
    return file is not None and (
        file.relative != "manifest.json" or b"batchtree-dataset" in file.peek(0, 100)
    )


def _is_hidden(name: str) -> bool:
    """Whether Spark and Hadoop would take the name for a hidden one."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith("_$folder$")


def _data_among(files: Sequence[File]) -> dict[File, str]:
    """Picks the files with a format's ending, or with no ending but its signature, as Hive's have."""
    by_name = {file: _format_by_name(file) for file in files}
    # Among files that are known by their names one that is not is a stray, such as a copy that is under way.
    is_named = any(by_name.values())
    if not is_named and not any(_format_by_content(file) for file in (*files[:4], *files[-4:])):
        return {}
    kinds = {
        file: kind or (None if is_named and file.suffix else _format_by_content(file))
        for file, kind in by_name.items()
    }
    _warn_of_data([file for file, kind in kinds.items() if is_named and file.suffix and not kind], kinds)
    return {file: kind for file, kind in kinds.items() if kind}


def _warn_of_data(strays: Sequence[File], kinds: dict[File, str | None]) -> None:
    """Warns of data among the strays.

    Only a few of each ending are read, since there may be a million pictures.
    """
    by_ending = collections.defaultdict(list)
    for file in strays:
        by_ending[file.suffix].append(file)
    some = [file for files in by_ending.values() for file in (*files[:8], *files[8:][-8:])]

    def kind_of(file: File) -> str | None:
        try:
            return _format_by_content(file)
        except (OSError, _core.Error):
            return None

    taken = set(filter(None, kinds.values()))
    for file, kind in zip(some, map_concurrently(kind_of, some), strict=True):
        if kind in taken:
            warn_user(
                f"{file.name!r} begins as {kind} does, but is left out, as is any file that ends in "
                f"{file.suffix!r}; to read it, rename it or give a list of the files"
            )
            return


def _format_of(file: File, is_alone: bool) -> str | None:
    """Finds a file's format.

    Among many files the name decides first, since reading each would take a request.
    """
    ways = (_format_by_content, _format_by_name) if is_alone else (_format_by_name, _format_by_content)
    return ways[0](file) or ways[1](file)


def _format_by_name(file: File) -> str | None:
    name = file.relative.lower()
    return next((kind for kind, each in FORMATS.items() if name.endswith(each.endings)), None)


def _format_by_content(file: File) -> str | None:
    head = file.peek(0, _HEAD_BYTES)
    return next(
        (kind for kind, each in FORMATS.items() for at, text in each.signatures if head.startswith(text, at)),
        None,
    )


def _saved_by_datasets(folder: Folder) -> list[File]:
    """Gives the files that `save_to_disk` lists. Those of `map` and `filter` may lie beside them."""
    if splits := _entry_in(folder.file("dataset_dict.json"), "splits"):
        first = f"{folder.name.rstrip('/')}/{splits[0]}"
        raise _core.ArgumentError(f"{folder.name!r} holds the splits {splits}; open one, as {first!r}")
    files = []
    for entry in _entry_in(folder.file("state.json"), "_data_files"):
        name = entry.get("filename") if isinstance(entry, dict) else None
        file = folder.file(name) if isinstance(name, str) and name == os.path.basename(name) else None
        if file is None:
            raise _core.FileFormatError(
                f"cannot load {folder.name!r}: state.json lists {name!r}, but it is missing"
            )
        files.append(file)
    return files


def _entry_in(file: File | None, key: str) -> list[Any]:
    """Gives the list under `key` in a JSON file, or an empty one, since the file may be another program's."""
    content = b"" if file is None or file.size > 64 << 20 else file.peek(0, file.size)
    try:
        entry = json.loads(content)[key]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []
    return entry if isinstance(entry, list) else []
