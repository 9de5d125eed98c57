"""What `inspect` shows of a table, from its schema and its footers."""

from __future__ import annotations

import collections
import json
import math
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.arrow_nesting import Form, Forms, without_dictionary
from batchtree._io.table_columns import Column, expecting
from batchtree._io.table_plan import column_forms, default_columns
from batchtree._io.table_scan import Piece, Statistics
from batchtree._trees.summary import Summary


def summarize_table(schema: Any, pieces: list[Piece], rows: int, *, reads: bool) -> Summary:
    """Describes each column as it would load, or says why it cannot.

    With `reads` it goes through the rows.
    """
    leaves: list[tuple[Column, Summary]] = []

    def described(name: str, forms: Forms) -> Summary:
        if isinstance(forms, dict):
            entries = {key: described(name, inner) for key, inner in forms.items()}
            return {"batch_size": [rows], "bytes": total_bytes(entries), "entries": entries}
        try:
            column = Column(name, forms)
        except _core.Error as error:
            return _refused(forms.outer[1] or forms.kind, rows, error.args[0])
        leaves.append((column, _leaf(column, forms, rows)))
        return leaves[-1][1]

    entries: dict[str, Summary] = {}
    counts = collections.Counter(schema.names)
    shown, classes = set(default_columns(schema.names)), _classes(schema)
    for field in (field for field in schema if field.name in shown):
        try:
            if counts[field.name] > 1:
                raise _core.FileFormatError("several columns have this name")
            entries[field.name] = described(field.name, column_forms(field))
        except _core.Error as error:
            entries[field.name] = _refused(field.type, rows, error.args[0])
        if field.name in classes:
            entries[field.name]["classes"] = classes[field.name]
    _count_nulls(leaves, pieces)
    if reads:
        _read_nulls(leaves, pieces, [name for name in schema.names if name in shown])
    return {"batch_size": [rows], "bytes": total_bytes(entries), "entries": entries}


def total_bytes(entries: dict[str, Summary]) -> int | None:
    sizes = [entry["bytes"] for entry in entries.values()]
    return None if None in sizes else sum(sizes)


def _refused(kind: Any, rows: int, cause: str) -> Summary:
    return {"shape": [rows], "dtype": str(kind)[:200], "bytes": None, "refused": cause}


def _leaf(column: Column, form: Form, rows: int) -> Summary:
    shape: list[Any] = [rows, *form.sizes[: len(form.sizes) - bool(form.tensor)]]
    if form.tensor:
        shape += [
            form.tensor.shape[axis] for axis in form.tensor.permutation or range(len(form.tensor.shape))
        ]
    is_sized = None not in shape and column.dtype not in ("text", "bytes", "string")
    size = math.prod(shape) * np.dtype(column.dtype).itemsize if is_sized else None
    return {"shape": shape, "dtype": column.dtype, "bytes": size}


def _count_nulls(leaves: list[tuple[Column, Summary]], pieces: list[Piece]) -> None:
    """Adds `nulls`, which is None where that is not known, and the `stored_bytes` of Parquet's columns."""
    statistics = Statistics()
    for _, summary in leaves:
        summary["nulls"] = 0
    for piece in pieces:
        for column, summary in leaves:
            count = statistics.nulls(piece, column)
            summary["nulls"] = None if count is None or summary["nulls"] is None else summary["nulls"] + count
            if column.stored_name == column.label and (
                chunks := statistics.chunks(piece, column.stored_name)
            ):
                stored = sum(chunk.total_compressed_size for chunk in chunks)
                summary["stored_bytes"] = summary.get("stored_bytes", 0) + stored


def _read_nulls(leaves: list[tuple[Column, Summary]], pieces: list[Piece], names: list[str]) -> None:
    """Counts the nulls by reading the rows, and also finds the lists whose inner lengths vary."""
    for _, summary in leaves:
        summary["nulls"] = 0
    for table in (table for piece in pieces for table in piece.tables(names)):
        for column, summary in leaves:
            try:
                with expecting("Arrow cannot take it apart"):
                    for array in column.arrays(table[column.name]) if "refused" not in summary else ():
                        flat = column.flattened(array)
                        column.sizes = flat.sizes
                        summary["nulls"] += without_dictionary(flat.values).null_count
                        summary["nulls"] += 0 if flat.null_rows is None else int(flat.null_rows.sum())
            except _core.Error as error:
                summary |= {"nulls": None, "refused": error.args[0]}


def _classes(schema: Any) -> dict[str, list[str]]:
    """Reads the names of labels, as `datasets` stores them."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        labels = {
            name: kind
            for name, kind in features.items()
            if isinstance(kind, dict) and kind.get("_type") == "ClassLabel"
        }
        return {name: list(map(str, kind["names"])) for name, kind in labels.items()}
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        return {}
