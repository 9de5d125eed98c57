"""What the subcommands read."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from batchtree import _core
from batchtree._base.paths import expanded
from batchtree._dict import TensorDict, encoding
from batchtree._io import opening, table_files
from batchtree._io.chunks import Chunks, Options, as_wanted
from batchtree._io.places import Store
from batchtree._io.table_choices import Choices
from batchtree._io.table_chunks import TableChunks
from batchtree._io.whole_sources import with_local_path
from batchtree.datasets import image_folder

_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|BM....\0{4}|II\*\0|MM\0\*|GIF8[79]a|P[56]\s", re.DOTALL
)


@dataclasses.dataclass
class Source:
    """The content of a path, mapped so that going through it once takes little memory."""

    kind: str
    # This gives at least one dict each time. If it gives more, they are rows that follow each other.
    parts: Callable[[], Iterable[Any]]
    # This is true if the file stands for its only entry.
    is_array: bool = False
    metadata: dict[str, str] = dataclasses.field(default_factory=dict)
    # This is None for a table, whose rows are not counted before they are read.
    rows: int | None = None
    shards: int | None = None
    # This has the `schema`, the `pieces()` and the `plan` of a table.
    table: Any = None
    # This is the format of a source that `open_dataset` reads in chunks.
    chunks: Chunks | None = None


def read(
    path: str, *, verify: bool = False, choices: Choices | None = None, episodes: str | None = None
) -> Source:
    """A folder that is nothing else is taken for one of images."""
    choices = choices or Choices()
    read_path = functools.partial(_read_path, verify=verify, choices=choices)
    if episodes is None and opening.is_for_the_engine(path, "read"):
        return read_path(path)
    if episodes is None and os.path.isdir(folder := expanded(path, "read")) and (images := _images(folder)):
        if choices.given:
            raise _core.ArgumentError(f"--{choices.given} is for tables, and {path!r} is not one")
        return images
    places = opening.found(path, Store(), "read")
    options = Options(choices.columns, choices.fill or None, choices.codes or None, episodes)
    if (chunks := opening.chunks_of(places, options, "read")) is not None:
        return _in_chunks(chunks)
    if len(places) > 1 or episodes is not None:
        wanted = "several files must be" if episodes is None else "--episodes needs"
        raise _core.ArgumentError(f"{places[0].name!r} is in no format of datasets, as {wanted}")
    found: Source = with_local_path(places[0], read_path)
    return found


def _in_chunks(chunks: Chunks) -> Source:
    try:
        rows: int | None = chunks.length
    except _core.LengthError:
        # The arrays of one file need not share a length to be shown or saved.
        rows = None

    def parts() -> Iterator[Any]:
        if rows is None:
            yield chunks.whole(TensorDict, "batchtree", maps=True)
            return
        for number in range(len(chunks.chunks)) if rows else [None]:
            yield as_wanted(chunks.native_rows(number), TensorDict, "batchtree")

    table = chunks if isinstance(chunks, TableChunks) else None
    return Source(chunks.kind, parts, False, dict(chunks.metadata), rows, table=table, chunks=chunks)


def _images(folder: str) -> Source | None:
    # Without a folder for any class, `image_folder` would raise.
    with os.scandir(folder) as entries:
        if not any(entry.is_dir() for entry in entries):
            return None
    images: Any = image_folder(folder, allow_empty=True, framework="batchtree")
    if len(images) == 0:
        return None
    return Source(
        "image folder", lambda: [images], False, {"classes": json.dumps(images.classes)}, len(images)
    )


def _read_path(path: str, *, verify: bool, choices: Choices) -> Source:
    path, access = expanded(path, "read"), "verified" if verify else "streamed"
    kind = table_files.file_kind(path)
    if kind in table_files.KINDS:
        table = table_files.KINDS[kind](path, access, choices)
        return Source(kind, table.parts, table=table)
    if choices.given:
        raise _core.ArgumentError(f"--{choices.given} is for tables, and {path!r} is not one")
    if kind == "dataset":
        dataset, _ = _core.open_shards(path, "streamed", verify, "batchtree")
        shards = [dataset.shard(number, TensorDict) for number in range(dataset.shard_count())]
        return Source(kind, lambda: shards, False, dataset.metadata(), len(dataset), len(shards))
    if kind == "unknown" and os.path.isdir(path):
        raise _core.FileFormatError(f"{path!r} holds no dataset, no memmap and no folders of images")
    document = _core.load_file(path, access, TensorDict, "batchtree")
    tree = encoding.decode(document, path, "batchtree")
    return Source(kind, lambda: [tree], document[1], rows=len(tree) if tree.batch_size else None)


def fields_of(tree: Any) -> dict[Any, Any]:
    """Every entry that is not a dict, under its nested key."""
    return dict(tree.items(True, True, is_leaf=lambda kind: not issubclass(kind, _core.TensorDict)))


def holds_image_files(field: Any) -> bool:
    """Whether any of the field's first rows looks like an image file, since some may be broken."""
    if not isinstance(field, _core.Ragged):
        return False
    return field.content == "files" or (
        field.content == "bytes" and any(_IMAGE_START.match(row) for row in field[:64])
    )
