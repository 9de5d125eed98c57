"""What the subcommands read."""

from __future__ import annotations

import os
from typing import Any

from batchtree import _core
from batchtree._io.files import load
from batchtree._io.sharded import open_dataset
from batchtree.datasets import image_folder


def read(path: str, *, verify: bool = False, columns: list[str] | None = None) -> tuple[str, Any]:
    """The kind of `path` and its content. A folder that is nothing else is taken for one of images."""
    kind = _core.file_kind(path)
    if columns is not None and os.path.isdir(path):
        raise _core.ArgumentError(f"--columns is for tables, and {path!r} is a folder")
    if kind == "dataset":
        return kind, open_dataset(path, "batchtree", verify=verify)
    if kind == "unknown" and os.path.isdir(path):
        images = image_folder(path, allow_empty=True, framework="batchtree")
        if len(images) == 0:
            raise _core.FileFormatError(f"{path!r} holds no dataset, no memmap and no folders of images")
        return "image folder", images
    return kind, load(path, "batchtree", mmap=not verify, columns=columns)


def fields_of(tree: Any) -> dict[Any, Any]:
    """Every entry that is not a dict, under its nested key."""
    return dict(tree.items(True, True, is_leaf=lambda kind: not issubclass(kind, _core.TensorDict)))


def holds_image_files(field: Any) -> bool:
    """Whether any of its first rows looks like one, since some may be broken."""
    if not isinstance(field, _core.Ragged):
        return False
    signatures = (b"\xff\xd8\xff", b"\x89PNG")
    return field.content == "files" or (
        field.content == "bytes" and any(row.startswith(signatures) for row in field[:64])
    )
