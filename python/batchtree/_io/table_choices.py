"""The arguments that say what to make of a table: `columns`, `fill` and `codes`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._base.wrong_calls import described
from batchtree._dict.encoding import MAX_NESTING

Columns = Mapping[str, Any] | Sequence[str] | None
Fill = Mapping[str, Any] | None
Codes = Mapping[str, Any] | Sequence[str] | None
# An entry is a column's name, the names of a group to stack, or further entries by key.
Wanted = str | list[str] | dict[str, Any]


class FillText(str):
    """A value for nulls as it was typed on the command line. It is read as the column's type."""


class Choices:
    """The arguments `columns`, `fill` and `codes`, checked as far as they can be without the table."""

    def __init__(self, columns: Columns = None, fill: Fill = None, codes: Codes = None) -> None:
        arguments = {"columns": columns, "fill": fill, "codes": codes}
        # An error names this argument, which is one that is set, if the source is no table.
        self.given = next((name for name, value in arguments.items() if value is not None), None)
        self.columns = None if columns is None else _entries(_by_name(columns, "columns"), 0)
        if not isinstance(fill, Mapping | None):
            raise _core.DTypeError(
                f"fill: expected a dict of a value for each column but got {described(fill)}"
            )
        self.fill = {str(name): value for name, value in (fill or {}).items() if value is not None}
        # A vocabulary is None if it is to come from the table.
        self.codes: dict[str, list[Any] | None] = (
            {str(name): _vocabulary(name, words) for name, words in codes.items()}
            if isinstance(codes, Mapping)
            else dict.fromkeys(_by_name(() if codes is None else codes, "codes"))
        )


def _is_name(value: Any) -> bool:
    return isinstance(value, str | int | np.integer)


def _listed(names: Any, argument: str) -> Iterable[Any]:
    if isinstance(names, bytes) or not isinstance(names, Iterable) or getattr(names, "ndim", 1) != 1:
        raise _core.DTypeError(
            f"{argument}: expected a name, or a list or dict of names, but got {described(names)}"
        )
    return names


def _by_name(names: Any, argument: str) -> Mapping[str, Any]:
    if isinstance(names, Mapping):
        return names
    return {str(name): name for name in ([names] if isinstance(names, str) else _listed(names, argument))}


def _entries(columns: Mapping[str, Any], depth: int) -> dict[str, Wanted]:
    if depth > MAX_NESTING:
        raise _core.ArgumentError(f"columns: they may nest at most {MAX_NESTING} deep")
    entries: dict[str, Wanted] = {}
    for key, wanted in columns.items():
        if isinstance(wanted, Mapping):
            entries[key] = _entries(wanted, depth + 1)
        else:
            entries[key] = str(wanted) if _is_name(wanted) else named_columns(wanted)
    return entries


def named_columns(columns: Any, depth: int = 0) -> list[str]:
    """Every name that `columns` uses."""
    if _is_name(columns):
        return [str(columns)]
    if depth > MAX_NESTING:
        raise _core.ArgumentError(f"columns: they may nest at most {MAX_NESTING} deep")
    inner = columns.values() if isinstance(columns, Mapping) else _listed(columns, "columns")
    return [name for each in inner for name in named_columns(each, depth + 1)]


def _vocabulary(name: Any, words: Any) -> list[Any] | None:
    if words is None:
        return None
    is_ordered = isinstance(words, Iterable) and not isinstance(words, str | bytes | Mapping | Set)
    if not is_ordered or getattr(words, "ndim", 1) != 1:
        raise _core.DTypeError(
            f"codes: expected a list of the values of {name!r}, in the order of their codes, "
            f"but got {described(words)}"
        )
    return list(getattr(words, "to_pylist", getattr(words, "tolist", lambda: words))())
