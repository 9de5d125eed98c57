"""Arrow's lists, strings and binary as `Ragged`."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchtree import _core
from batchtree._core import Ragged


def can_hold(kind: Any) -> bool:
    """Whether the rows of an Arrow type are lists, strings or binary."""
    import pyarrow as pa

    families = (f"{size}{name}" for name in ("string", "binary", "list") for size in ("", "large_"))
    others = ("string_view", "binary_view", "fixed_size_binary")
    return any(getattr(pa.types, f"is_{name}")(kind) for name in (*families, *others))


def without_dictionary(array: Any) -> Any:
    # Arrow cannot take rows from views, which is how Polars holds its categories.
    words, kind = array.dictionary, str(array.dictionary.type)
    return (words.cast(f"large_{kind.removesuffix('_view')}") if kind.endswith("_view") else words).take(
        array.indices
    )


def from_arrow(array: Any) -> Ragged:
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        filled = [chunk for chunk in array.chunks if len(chunk)]
        chunks = [from_arrow(chunk) for chunk in filled or [pa.array([], array.type)]]
        return chunks[0] if len(chunks) == 1 else _core.cat_ragged(chunks)
    if not isinstance(array, pa.Array):
        raise _core.DTypeError(f"Ragged: expected an Arrow array but got {type(array).__name__}")
    if array.null_count:
        row = array.is_null().index(True).as_py()
        raise _core.ArgumentError(f"Ragged: row {row} is null; fill or drop the nulls first")
    kind = array.type
    if pa.types.is_dictionary(kind):
        return from_arrow(without_dictionary(array))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        if not len(array):
            return Ragged.from_offsets(_arrow_numbers(array.values[:0]), [0])
        # Only this array's part of the values, since nulls in the rest do not matter.
        offsets = array.offsets.to_numpy()
        values = _arrow_numbers(array.values[offsets[0] : offsets[-1]])
        return Ragged.from_offsets(values, offsets - offsets[0] if offsets[0] else offsets)
    if kind in (pa.string_view(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return from_arrow(array.cast(pa.large_string() if kind == pa.string_view() else pa.large_binary()))
    if kind not in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        raise _core.DTypeError(f"Ragged: expected Arrow's lists, strings or binary but got {kind}")
    _, bounds, data = array.buffers()
    width = np.int32 if kind in (pa.string(), pa.binary()) else np.int64
    offsets = np.frombuffer(bounds, width)[array.offset :][: len(array) + 1] if len(array) else [0]
    content = "text" if kind in (pa.string(), pa.large_string()) else "bytes"
    return Ragged.from_offsets(np.frombuffer(data or b"", np.uint8), offsets, content=content)


def _arrow_numbers(values: Any) -> Any:
    """With a further dimension for each level of fixed-size lists."""
    import pyarrow as pa

    kind = values.type
    if values.null_count and not pa.types.is_floating(kind):
        raise _core.ArgumentError("Ragged: a row holds a null; fill or drop the nulls first")
    if pa.types.is_null(kind):
        return np.empty(0, np.int64)
    if pa.types.is_fixed_size_list(kind):
        inner = _arrow_numbers(values.flatten())
        return inner.reshape(len(values), kind.list_size, *inner.shape[1:])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        # Parquet and pandas often lose the fact that inner lists are of one size.
        sizes = values.value_lengths().to_numpy() if len(values) else np.ones(1, int)
        if sizes.min() != sizes.max():
            raise _core.ShapeError("Ragged: only a row's first dimension may vary, but its inner lists do")
        inner = _arrow_numbers(values.flatten())
        return inner.reshape(len(values), sizes[0], *inner.shape[1:])
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        raise _core.DTypeError(f"Ragged: expected lists of numbers but they hold {kind}")
    return values.to_numpy(zero_copy_only=False)
