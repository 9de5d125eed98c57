"""Opens Parquet files and reads their footers, for whole files and for datasets alike."""

from __future__ import annotations

import json
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays import arrow_nesting as nesting
from batchtree._arrays.arrow_nesting import arrow


def open_parquet(source: Any, metadata: Any = None, int96: str = "us") -> Any:
    """A `ParquetFile` that compares pages with their checksums, and reads INT96 times in that unit."""
    return arrow("parquet").ParquetFile(
        source, metadata=metadata, page_checksum_verification=True, coerce_int96_timestamp_unit=int96
    )


def int96_unit(open_in: Callable[[str], Any]) -> str:
    """The finest unit in which a file's INT96 times fit int64. Nanoseconds would wrap the year 9999."""
    file, farthest = open_in("ms"), 0
    paths = [leaf.path for leaf in file.schema if leaf.physical_type == "INT96"]
    for batch in file.iter_batches(columns=paths) if paths else ():
        for field, column in zip(batch.schema, batch.columns, strict=True):
            for form in nesting.each_form(nesting.forms_of(field)):
                if arrow().types.is_timestamp(form.kind) and None not in form.sizes:
                    times = nesting.flattened(column, form.path, False, form.sizes).values
                    counts = times.drop_null().cast("int64").to_numpy()
                    farthest = max(farthest, int(counts.max(initial=0)) + 1, -int(counts.min(initial=0)))
    return "ns" if farthest * 10**6 < 2**63 else "us" if farthest * 10**3 < 2**63 else "ms"


def range_index(schema: Any, rows: int) -> tuple[str, range] | None:
    """A named index of evenly spaced integers, which pandas stores only as metadata."""
    try:
        (index,) = json.loads(schema.metadata[b"pandas"])["index_columns"]
        name, labels = index["name"], range(index["start"], index["stop"], index["step"])
        fits = len(labels) == rows and max(abs(labels.start), abs(labels.stop), abs(labels.step)) < 2**62
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
        return None
    return (str(name), labels) if fits and name is not None and str(name) not in schema.names else None


def with_index_field(schema: Any, index: tuple[str, range] | None) -> Any:
    """Adds the field of a `range_index` to the schema, if there is such an index."""
    return schema if index is None else schema.append(arrow().field(index[0], arrow().int64(), False))


def with_index_column(table: Any, index: tuple[str, range], first_row: int) -> Any:
    """Adds the labels of a `range_index` to rows that begin at `first_row` of their file."""
    labels = index[1][first_row : first_row + len(table)]
    return table.append_column(index[0], arrow().array(np.arange(labels.start, labels.stop, labels.step)))


def column_chunk(group: Any, number: int) -> Any:
    """Calls `group.column(number)` safely. A plain call would end the process if the footer is damaged."""
    return _core.caught_call(group.column, number)


def statistics_of(chunk: Any) -> Any:
    """Gives a column chunk's statistics. Damaged ones count as none, since the values may still be sound."""
    try:
        return _core.caught_call(operator.attrgetter("statistics"), chunk)
    except _core.FileFormatError:
        return None
