"""Arrow's lists, strings and binary as `Ragged`."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays import arrow_nesting as nesting
from batchtree._arrays.arrow_nesting import arrow
from batchtree._core import Ragged

# This byte follows each string in a row of the content "texts".
END_OF_TEXT = b"\xff"


def from_arrow(array: Any) -> Ragged:
    pa = arrow()
    if isinstance(array, pa.ChunkedArray):
        filled = [chunk for chunk in array.chunks if len(chunk)]
        chunks = [from_arrow(chunk) for chunk in filled or [pa.array([], array.type)]]
        return chunks[0] if len(chunks) == 1 else _core.cat_ragged(chunks)
    if not isinstance(array, pa.Array):
        raise _core.DTypeError(f"Ragged: expected an Arrow array but got {type(array).__name__}")
    array = nesting.without_dictionary(array)
    if array.null_count:
        row = array.is_null().index(True).as_py()
        raise _core.ArgumentError(f"Ragged: row {row} is null; fill or drop the nulls first")
    if nesting.is_text(array.type) or nesting.is_bytes(array.type):
        return from_strings(array)
    form = nesting.forms_of(pa.field("", array.type))
    if not isinstance(form, nesting.Form) or form.sizes[:1] != (None,):
        raise _core.DTypeError(f"Ragged: expected Arrow's lists, strings or binary but got {array.type}")
    is_texts = nesting.is_text(form.kind) and len(form.sizes) == 1
    if form.period or form.tensor or not (is_texts or nesting.is_number(form.kind) or form.kind == pa.null()):
        raise _core.DTypeError(f"Ragged: expected lists of numbers or of strings but got {array.type}")
    try:
        flat = nesting.flattened(array, (), True, form.sizes[1:])
    except _core.Error as error:
        _core.add_context(error, "Ragged: ")
        raise
    values = nesting.without_dictionary(flat.values)
    if values.null_count and not pa.types.is_floating(form.kind):
        raise _core.ArgumentError("Ragged: a row holds a null; fill or drop the nulls first")
    if is_texts:
        return from_string_lists(values, flat.offsets)
    numbers = np.empty(0, np.int64) if form.kind == pa.null() else values.to_numpy(zero_copy_only=False)
    sizes = [1 if size is None else size for size in flat.sizes]
    return Ragged.from_offsets(numbers.reshape(flat.offsets[-1], *sizes), flat.offsets)


def _buffers(strings: Any) -> tuple[Any, Any]:
    """The bytes of strings or binary, and their offsets."""
    _, bounds, data = strings.buffers()
    width = np.int32 if strings.type in (arrow().string(), arrow().binary()) else np.int64
    if not len(strings):
        return np.empty(0, np.uint8), np.zeros(1, width)
    offsets = np.frombuffer(bounds, width, len(strings) + 1, strings.offset * width().itemsize)
    return np.frombuffer(data or b"", np.uint8), offsets


def from_strings(strings: Any) -> Ragged:
    """Makes a `Ragged` over the memory of strings or binary without nulls."""
    content = "text" if nesting.is_text(strings.type) else "bytes"
    return Ragged.from_offsets(*_buffers(nesting.with_offsets(strings)), content=content)


def from_string_lists(strings: Any, offsets: Any) -> Ragged:
    """Row `i` is the list `strings[offsets[i]:offsets[i + 1]]`."""
    wide = arrow().large_binary()
    nothing, end = arrow().scalar(b"", wide), arrow().scalar(END_OF_TEXT, wide)
    data, starts = _buffers(arrow("compute").binary_join_element_wise(strings.cast(wide), nothing, end))
    return Ragged.from_offsets(data, starts[offsets], content="texts")
