"""What the subcommands read."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from batchtree import _core
from batchtree._base.paths import expanded
from batchtree._dict import TensorDict, encoding
from batchtree._io import table_files
from batchtree._io.table_choices import Choices
from batchtree.datasets import image_folder

_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|BM....\0{4}|II\*\0|MM\0\*|GIF8[79]a|P[56]\s", re.DOTALL
)


@dataclasses.dataclass
class Source:
    """The content of a path, mapped so that going through it once takes little memory."""

    kind: str
    # Gives at least one dict each time. If it gives more, they are rows that follow each other.
    parts: Callable[[], Iterable[Any]]
    # Whether the file stands for its only entry.
    is_array: bool = False
    metadata: dict[str, str] = dataclasses.field(default_factory=dict)
    # None for a table, whose rows are not counted before they are read.
    rows: int | None = None
    shards: int | None = None
    # Has the `schema`, the `pieces()` and the `plan` of a table.
    table: Any = None


def read(path: str, *, verify: bool = False, choices: Choices | None = None) -> Source:
    """A folder that is nothing else is taken for one of images."""
    path, access = expanded(path, "read"), "verified" if verify else "streamed"
    kind = _core.file_kind(path)
    choices = choices or Choices()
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
        images: Any = image_folder(path, allow_empty=True, framework="batchtree")
        if len(images) == 0:
            raise _core.FileFormatError(f"{path!r} holds no dataset, no memmap and no folders of images")
        return Source(
            "image folder", lambda: [images], False, {"classes": json.dumps(images.classes)}, len(images)
        )
    document = _core.load_file(path, access, TensorDict, "batchtree")
    tree = encoding.decode(document, path, "batchtree")
    return Source(kind, lambda: [tree], document[1], rows=len(tree) if tree.batch_size else None)


def fields_of(tree: Any) -> dict[Any, Any]:
    """Every entry that is not a dict, under its nested key."""
    return dict(tree.items(True, True, is_leaf=lambda kind: not issubclass(kind, _core.TensorDict)))


def holds_image_files(field: Any) -> bool:
    """Whether any of its first rows looks like one, since some may be broken."""
    if not isinstance(field, _core.Ragged):
        return False
    return field.content == "files" or (
        field.content == "bytes" and any(_IMAGE_START.match(row) for row in field[:64])
    )
