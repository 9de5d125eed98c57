"""The columns of Arrow, pandas and Polars tables as arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.arrow_nesting import arrow
from batchtree._base.libraries import is_a
from batchtree._base.wrong_calls import described
from batchtree._dict import TensorDict
from batchtree._io.table_choices import Choices, Codes, Columns, Fill
from batchtree._io.table_plan import TablePlan
from batchtree._io.table_scan import Piece


def from_table(
    table: Any,
    columns: Columns = None,
    *,
    framework: str | None = None,
    fill: Fill = None,
    codes: Codes = None,
) -> TensorDict:
    """The columns of an Arrow, pandas, Polars or `datasets` table, without a copy where their layout allows.

    Structs nest and fixed-size lists become dimensions. Other lists, strings and binary become `Ragged`.
    A null is NaN or NaT if it can be, and otherwise 0, false or empty, with `<name>_null` to mark its row.

    columns: The names to keep, or what to make: `{"x": ["a", "b"], "y": "label"}` stacks two columns along a
        second dimension and renames a third. `"image.bytes"` is a field of a struct, and `{"x": ["vector"]}`
        makes a dense array of lists that have one length.
    fill: The value for the nulls of each column named, which then has no `<name>_null`.
    codes: The columns to give as int64, or a dict of their known vocabularies. The result's `categories` has
        each vocabulary as a list.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"a": [1, 2], "b": [3, 4], "city": ["Oslo", None]})
    >>> from_table(frame, {"x": ["a", "b"]})["x"].tolist()
    [[1, 3], [2, 4]]
    >>> rows = from_table(frame, codes=["city"], fill={"city": "?"})
    >>> rows["city"].tolist(), rows.categories
    ([1, 0], {'city': ['?', 'Oslo']})
    """
    return table_as(TensorDict, table, Choices(columns, fill, codes), framework)


def table_as(dict_type: type[TensorDict], table: Any, choices: Choices, framework: str | None) -> TensorDict:
    columns = _opened(table, choices)
    plan = TablePlan(columns.names, columns.field, choices).settle([Piece(lambda _names: columns)])
    tree = planned_dict(dict_type, plan, columns, framework)
    plan.warn()
    return tree


def planned_dict(
    dict_type: type[TensorDict],
    plan: TablePlan,
    table: Any,
    framework: str | None,
    finish: Callable[[Any], Any] = lambda array: array,
) -> TensorDict:
    """Applies the plan to a whole table."""
    tree = dict_type(plan.apply(table, framework, finish), [len(table)], framework=framework)
    vars(tree)["categories"] = plan.categories
    return tree


class _Columns:
    """A table whose columns are converted when they are first asked for, since some cannot be."""

    def __init__(
        self, names: list[str], rows: int, column_at: Callable[[int], Any], schema: Any = None
    ) -> None:
        self.names, self._rows, self._column_at, self._schema = names, rows, column_at, schema
        self._positions = {name: i for i, name in enumerate(names)}
        self._converted: dict[str, Any] = {}

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, name: str) -> Any:
        if name not in self._converted:
            self._converted[name] = self._column_at(self._positions[name])
        return self._converted[name]

    def field(self, name: str) -> Any:
        if self._schema is not None:
            return self._schema.field(self._positions[name])
        return None if isinstance(self[name], np.ndarray) else arrow().field(name, self[name].type)


def _opened(table: Any, choices: Choices) -> _Columns:
    if is_a(table, "datasets", "Dataset"):
        table = _from_datasets(table)
    if is_a(table, "pandas", "DataFrame"):
        return _from_pandas(table, choices)
    if is_a(table, "polars", "DataFrame"):
        return _Columns(table.columns, len(table), lambda i: _from_polars(table.to_series(i)))
    if not hasattr(table, "__arrow_c_stream__") and not hasattr(table, "__arrow_c_array__"):
        raise _core.DTypeError(
            f"from_table: expected an Arrow, pandas or Polars table but got {type(table).__name__}"
        )
    try:
        whole = table if isinstance(table, arrow().Table) else arrow().table(table)
    except (_core.Error, MemoryError):
        raise
    except (arrow().ArrowException, TypeError, OverflowError) as error:
        if is_a(table, "pandas", "Series") or is_a(table, "polars", "Series"):
            return _opened(table.to_frame(), choices)
        cause = "it is one column" if "non-struct" in str(error) else error
        raise _core.DTypeError(
            f"from_table: expected a table with named columns but got {described(table)}: {cause}"
        ) from error
    return _Columns(whole.column_names, len(whole), whole.column, whole.schema)


def _from_datasets(dataset: Any) -> Any:
    """Gives the Arrow table of the rows and the columns that the dataset shows."""
    shown = dataset.format
    if shown["type"] == "custom":
        raise _core.ArgumentError(
            "from_table: the dataset's transform would be lost; give dataset.with_format(None)"
        )
    chosen = dataset.column_names if shown["output_all_columns"] else shown["columns"]
    return dataset.with_format("arrow", columns=chosen)[:]


def _from_pandas(frame: Any, choices: Choices) -> _Columns:
    """The levels of the frame's index that have names follow the columns, as they do in its Parquet file."""
    names, levels = [str(name) for name in frame.columns], []

    def converted(name: str, values: Any) -> Any:
        is_plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biufc"
        if is_plain and name not in choices.fill and name not in choices.codes:
            return values.to_numpy()
        return arrow().array(values, from_pandas=True)

    for number, name in enumerate(frame.index.names):
        if name is not None and str(name) not in names:
            # An index is seldom what is wanted, so one that Arrow cannot hold refuses no table.
            with contextlib.suppress(ImportError, ValueError, TypeError, OverflowError, NotImplementedError):
                levels.append(converted(str(name), frame.index.get_level_values(number)))
                names.append(str(name))
    width = len(frame.columns)
    return _Columns(
        names, len(frame), lambda i: converted(names[i], frame.iloc[:, i]) if i < width else levels[i - width]
    )


def _from_polars(series: Any) -> Any:
    """Arrow would be given the addresses of objects, as bytes."""
    if series.dtype.is_object():
        raise _core.DTypeError("it holds Python objects")
    return arrow().chunked_array(series)
