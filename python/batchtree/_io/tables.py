"""The columns of Arrow, pandas and Polars tables as arrays."""

from __future__ import annotations

import collections
import contextlib
import importlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays import arrow_rows
from batchtree._base.wrong_calls import described
from batchtree._dict import TensorDict
from batchtree._dict.encoding import MAX_NESTING, strings_as
from batchtree._trees.fields import path_name

Columns = Mapping[str, Any] | Sequence[str] | None


def from_table(table: Any, columns: Columns = None, *, framework: str | None = None) -> TensorDict:
    """The columns of an Arrow, pandas or Polars table, without a copy where their layout allows.

    Structs nest and fixed-size lists become dimensions. Other lists, strings and binary become `Ragged`. Null
    floats become NaN, and other nulls are an error.

    columns: The names to keep, or what to make: `{"x": ["a", "b"], "y": "label"}` stacks two columns along a
        second dimension and renames a third.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    >>> from_table(frame, {"x": ["a", "b"]})["x"].tolist()
    [[1, 3], [2, 4]]
    """
    return table_as(TensorDict, table, columns, framework)


def arrow() -> Any:
    try:
        return importlib.import_module("pyarrow")
    except ModuleNotFoundError as error:
        error.add_note("batchtree reads tables through pyarrow; install it")
        raise


def table_as(
    dict_type: type[TensorDict],
    table: Any,
    columns: Columns,
    framework: str | None,
    finish: Callable[[Any], Any] = lambda array: array,
) -> TensorDict:
    """`finish` is given each NumPy array."""
    column_at: Callable[[int], Any]
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(table, pandas.DataFrame):
        names, column_at = [str(name) for name in table.columns], lambda i: _from_series(table.iloc[:, i])
    elif (polars := sys.modules.get("polars")) is not None and isinstance(table, polars.DataFrame):
        names, column_at = table.columns, lambda i: _from_polars(table.to_series(i))
    elif hasattr(table, "__arrow_c_stream__") or hasattr(table, "__arrow_c_array__"):
        with _expecting(f"a table with named columns but got {described(table)}", "from_table: "):
            table = arrow().table(table)
        names, column_at = table.column_names, table.column
    else:
        raise _core.DTypeError(
            f"from_table: expected an Arrow, pandas or Polars table but got {type(table).__name__}"
        )
    counts, positions = collections.Counter(names), {name: i for i, name in enumerate(names)}

    def read(name: str) -> Any:
        if counts[name] != 1:
            known = ", ".join(map(repr, names[:20]))
            raise _core.MissingKeyError(
                f"from_table: {counts[name]} columns are named {name!r}; the columns are {known}"
            )
        try:
            with _expecting("values of one type that Arrow can hold"):
                return _arrays(column_at(positions[name]), framework, finish)
        except Exception as error:
            _core.add_context(error, f"column {path_name((name,))}: ")
            raise

    if columns is None:
        # pandas stores an index without a name under one of these.
        columns = [name for name in names if not re.fullmatch(r"__index_level_\d+__", name)]
    return dict_type(_picked(_as_mapping(columns), read), [len(table)], framework=framework)


@contextlib.contextmanager
def _expecting(expected: str, prefix: str = "") -> Iterator[None]:
    """Turns Arrow's complaints about what it is given into the library's errors."""
    try:
        yield
    except (_core.Error, MemoryError):
        raise
    except Exception as error:
        pyarrow = sys.modules.get("pyarrow")
        if pyarrow is None or not isinstance(error, pyarrow.ArrowException | TypeError | OverflowError):
            raise
        raise _core.DTypeError(f"{prefix}expected {expected}: {error}") from error


def _checked_names(columns: Any) -> Iterable[Any]:
    if isinstance(columns, bytes) or not isinstance(columns, Iterable) or getattr(columns, "ndim", 1) != 1:
        raise _core.DTypeError(
            f"columns: expected a name, or a list or dict of names, but got {described(columns)}"
        )
    return columns


def _as_mapping(columns: Mapping[str, Any] | Sequence[str]) -> Mapping[str, Any]:
    if isinstance(columns, Mapping):
        return columns
    return {str(name): name for name in ([columns] if isinstance(columns, str) else _checked_names(columns))}


def named_columns(columns: Any) -> list[str]:
    """Every name that `columns` uses."""
    if isinstance(columns, str | int | np.integer):
        return [str(columns)]
    return [
        name
        for each in (columns.values() if isinstance(columns, Mapping) else _checked_names(columns))
        for name in named_columns(each)
    ]


def _picked(wanted: Any, read: Callable[[str], Any]) -> Any:
    if isinstance(wanted, Mapping):
        return {key: _picked(inner, read) for key, inner in wanted.items()}
    if isinstance(wanted, str | int | np.integer):
        return read(str(wanted))
    names = named_columns(wanted)
    parts = [read(name) for name in names]
    for name, part in zip(names, parts, strict=True):
        if not isinstance(part, np.ndarray) or part.dtype.kind not in "biufc" or part.shape != parts[0].shape:
            raise _core.DTypeError(f"from_table: column {name!r} is not numbers of the shape of {names[0]!r}")
    if not parts:
        raise _core.ArgumentError("from_table: a group of columns is empty")
    # NumPy's promotion, since torch's would round integers to fit a narrow float beside them.
    return np.stack(parts, 1)


def _from_series(series: Any) -> Any:
    """Plain numbers need no Arrow, which would turn each NaN into a null."""
    is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufc"
    return series.to_numpy() if is_plain else arrow().array(series)


def _from_polars(series: Any) -> Any:
    """Arrow would be given the addresses of objects, as bytes."""
    if series.dtype.is_object():
        raise _core.DTypeError("it holds Python objects; convert them, or leave it out with columns=")
    return arrow().chunked_array(series)


def _arrays(column: Any, framework: str | None, finish: Callable[[Any], Any]) -> Any:
    if isinstance(column, np.ndarray):
        return column
    rows = len(column)

    def convert(values: Any, shape: tuple[int, ...], depth: int) -> Any:
        types, kind = arrow().types, values.type
        if depth > MAX_NESTING:
            raise _core.ArgumentError(f"a column may nest at most {MAX_NESTING} deep")
        if isinstance(kind, arrow().FixedShapeTensorType):
            flat = convert(values.storage, shape, depth).reshape(*shape, *kind.shape)
            order = [len(shape) + axis for axis in kind.permutation or range(len(kind.shape))]
            return flat.transpose(*range(len(shape)), *order)
        if isinstance(kind, arrow().BaseExtensionType):
            return convert(values.storage, shape, depth + 1)
        if types.is_dictionary(kind):
            return convert(arrow_rows.without_dictionary(values), shape, depth + 1)
        if types.is_struct(kind):
            if len({field.name for field in kind}) < kind.num_fields:
                raise _core.ArgumentError("two fields of its struct have one name")
            nested = {}
            for field, inner in zip(kind, values.flatten(), strict=True):
                try:
                    nested[field.name] = convert(inner, shape, depth + 1)
                except Exception as error:
                    _core.add_context(error, f"field {path_name((field.name,))}: ")
                    raise
            return nested
        if types.is_fixed_size_list(kind):
            return convert(_list_items(values), (*shape, kind.list_size), depth + 1)
        if types.is_decimal(kind):
            # Arrow's own cast does not give the nearest float.
            values, kind = values.cast("large_string").cast("float64"), arrow().float64()
        if values.null_count and not types.is_floating(kind):
            raise _core.ArgumentError(
                f"it has {values.null_count} nulls, which only floats can hold; fill or drop them"
            )
        if len(shape) == 1 and arrow_rows.can_hold(kind):
            return arrow_rows.from_arrow(values)
        if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
            return strings_as(_core.Tensor(values.to_pylist(), "string").reshape(shape), framework)
        array = values.to_numpy(zero_copy_only=False) if types.is_primitive(kind) else None
        if array is None or array.dtype == object:
            raise _core.DTypeError(
                f"its type {kind} is not supported; cast it, or leave it out with columns="
            )
        return finish(array).reshape(shape)

    return convert(_in_one_piece(column), (rows,), 0)


def _in_one_piece(column: Any) -> Any:
    if not isinstance(column, arrow().ChunkedArray):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    if arrow().types.is_dictionary(column.type) and column.num_chunks > 1:
        # Together, the chunks' dictionaries may have more entries than their indices can number.
        column = arrow().chunked_array([arrow_rows.without_dictionary(chunk) for chunk in column.chunks])
    # Its offsets could pass 32 bits.
    if column.type in ("string", "binary"):
        column = column.cast(f"large_{column.type}")
    elif arrow().types.is_list(column.type):
        column = column.cast(arrow().large_list(column.type.value_field))
    return column.combine_chunks()


def _list_items(lists: Any) -> Any:
    """The items of fixed-size lists, with a null for each of those of a null list."""
    size = lists.type.list_size
    items = lists.values.slice(lists.offset * size, len(lists) * size)
    if not lists.null_count:
        return items
    is_null = np.repeat(lists.is_null().to_numpy(zero_copy_only=False), size)
    return items.take(arrow().array(np.arange(len(items)), mask=is_null))
