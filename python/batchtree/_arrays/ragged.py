"""The Python that the methods of `Ragged` call."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from batchtree import _core
from batchtree._arrays.arrow_rows import END_OF_TEXT
from batchtree._arrays.arrow_rows import from_arrow as from_arrow
from batchtree._arrays.non_tensor import NonTensorBase, boxed, from_objects
from batchtree._arrays.pickling import compact
from batchtree._base.versions import PICKLE_VERSION, check_pickle_version
from batchtree._core import Ragged


def shared(rows: Any) -> Ragged | None:
    """Makes a `Ragged` of an Arrow array, a nested tensor or lists of strings. Anything else gives None."""
    if isinstance(rows, list) and lists_texts(rows) and any(rows):
        return from_texts(rows)
    arrow = sys.modules.get("pyarrow")
    if arrow is not None and isinstance(rows, arrow.Array | arrow.ChunkedArray):
        return from_arrow(rows)
    return from_jagged(rows) if _core.is_torch_tensor(rows) and rows.is_nested else None


def lists_texts(rows: list[Any]) -> bool:
    """Whether every row is a list of strings."""
    return all(isinstance(row, list) and all(isinstance(text, str) for text in row) for row in rows)


def from_texts(rows: list[list[str]]) -> Ragged:
    try:
        joined = Ragged([b"".join(text.encode() + END_OF_TEXT for text in row) for row in rows])
    except UnicodeError as error:
        raise _core.ArgumentError(f"Ragged: {error}") from None
    return Ragged.from_offsets(joined.values, joined.offsets, content="texts")


def from_files(paths: Any) -> Ragged:
    column = paths if isinstance(paths, Ragged) else shared(paths)
    if column is not None:
        if column.content in ("arrays", "texts") and len(column):
            raise _core.DTypeError(f"Ragged: expected paths but got {column!r}")
        return _core.files_at(column)
    if (
        isinstance(paths, str | bytes | Mapping)
        or not isinstance(paths, Iterable)
        or len(getattr(paths, "shape", [0])) != 1
    ):
        raise _core.DTypeError(f"Ragged: expected a list or a column of paths but got {type(paths).__name__}")
    encoded: list[bytes] = []
    for path in paths.tolist() if hasattr(paths, "tolist") else paths:
        try:
            encoded.append(os.fsencode(path))
        except (TypeError, UnicodeError):
            raise _core.DTypeError(
                f"Ragged: expected a path in row {len(encoded)} but got {path!r:.80}"
            ) from None
    return _core.files_at(Ragged(encoded))


def from_jagged(tensor: Any) -> Ragged:
    if not (_core.is_torch_tensor(tensor) and tensor.is_nested):
        raise _core.DTypeError(f"Ragged: expected a nested torch tensor but got {type(tensor).__name__}")
    is_packed = (
        str(tensor.layout) == "torch.jagged"
        and tensor.lengths() is None
        and not isinstance(tensor.shape[1], int)
    )
    return Ragged.from_offsets(tensor.values(), tensor.offsets()) if is_packed else Ragged(tensor.unbind())


def to_jagged(ragged: Ragged) -> Any:
    import torch

    if ragged.content != "arrays":
        raise _core.DTypeError(f"to_jagged: expected rows of numbers but got {ragged!r}")
    values: Any = _core.convert(ragged.values, "torch")
    offsets: Any = _core.convert(ragged.offsets, "torch")
    # Given the longest row, torch pads to that rather than to the sum of them all.
    lengths = offsets.diff() if len(ragged) else offsets
    return torch.nested.nested_tensor_from_jagged(
        values, offsets, min_seqlen=int(lengths.min()), max_seqlen=int(lengths.max())
    )


def each_row(ragged: Ragged) -> Iterator[Any]:
    return map(ragged.__getitem__, range(len(ragged)))


def to_list(ragged: Ragged) -> list[Any]:
    if ragged.content != "arrays":
        return list(ragged)
    values = ragged.values.tolist()
    return [values[start:stop] for start, stop in itertools.pairwise(ragged.offsets.tolist())]


def as_stack(strings: list[Any], *frames: int) -> NonTensorBase:
    return from_objects(boxed(strings).reshape(-1, *frames))


def reduce_ragged(ragged: Ragged) -> tuple[Any, ...]:
    offsets = _core.convert(ragged.offsets, "numpy")
    return restore_ragged, (PICKLE_VERSION, compact(ragged.values), offsets, ragged.content)


def restore_ragged(version: int, *contents: Any) -> Ragged:
    """Rebuilds a pickled `Ragged`."""
    check_pickle_version(version, "Ragged")
    values, offsets, content = contents
    return Ragged.from_offsets(values, offsets, content=content)
