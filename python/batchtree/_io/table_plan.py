"""What becomes of a table's columns. It is fixed once, so that every piece gives the same fields."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from batchtree import _core
from batchtree._arrays.arrow_nesting import Forms, forms_of
from batchtree._base.warning import warn_user
from batchtree._io.table_choices import Choices, Wanted, named_columns
from batchtree._io.table_columns import Column, PlainColumn, column_context, expecting
from batchtree._io.table_scan import Piece, scan

# A field's metadata under this key says why the reader of its file has no values for it.
REFUSAL = b"batchtree:refusal"

Place = tuple[str, ...]
# A column's forms are None for plain numbers, and the error for a column that has no type.
_Found = Forms | Exception | None


class _Group(NamedTuple):
    """Columns to stack. A struct among them is a dict, which is refused with the other shapes."""

    names: list[str]
    members: list[Any]


class _Refused(NamedTuple):
    place: Place


def default_columns(names: Iterable[str]) -> list[str]:
    # pandas stores an index without a name under one of these.
    return [name for name in names if not re.fullmatch(r"__index_level_\d+__", name)]


def column_forms(field: Any) -> Forms:
    if cause := (field.metadata or {}).get(REFUSAL):
        raise _core.FileFormatError(cause.decode(errors="replace"))
    return forms_of(field)


class TablePlan:
    """A plan is made from the schema, then `settle`d over the table's pieces, and then never changed."""

    def __init__(self, names: list[str], field_of: Callable[[str], Any], choices: Choices) -> None:
        """`field_of` gives a column's Arrow field, or None for plain numbers. It is asked only if need be."""
        planner = _Planner(names, field_of, choices)
        self._wanted = choices.columns
        if self._wanted is None:
            self._wanted = {name: name for name in default_columns(names)}
        self._layout = planner.layout(self._wanted)
        self._leaves = planner.leaves
        self._failures = planner.failures
        self.categories = planner.categories
        self.names = list(dict.fromkeys(leaf.name for leaf in self._leaves))
        # These are the same names as Parquet's readers take them, so that one field is read without its
        # struct.
        self.columns = list(dict.fromkeys(getattr(leaf, "stored_name", leaf.name) for leaf in self._leaves))

    def settle(self, pieces: Iterable[Piece]) -> TablePlan:
        def failed(column: Column, error: Exception) -> None:
            self._failures[column.place] = error

        columns = [leaf for leaf in self._leaves if isinstance(leaf, Column)]
        if self._failures:
            # Reading on would only delay the error. One piece shows what else its remedy must leave out.
            columns, pieces = [each for each in columns if None in each.sizes], itertools.islice(pieces, 1)
        vocabularies = scan(columns, pieces, failed)
        self._raise_any(self._failures)
        for column, words in vocabularies.items():
            column.set_vocabulary(words)
            self.categories[column.label] = words
        for column in columns:
            column.sizes = tuple(1 if size is None else size for size in column.sizes)
        _check_flag_keys(self._layout)
        return self

    def warn(self) -> None:
        labels = list(dict.fromkeys(leaf.label for leaf in self._leaves if leaf.has_flag))
        if labels:
            warn_user(
                f"the nulls in {', '.join(map(repr, labels))} load as 0, false or empty, and a field "
                f"<name>_null marks their rows; fill={{{labels[0]!r}: value}} chooses the value instead"
            )

    def apply(
        self, table: Any, framework: str | None = "numpy", finish: Callable[[Any], Any] = lambda array: array
    ) -> dict[str, Any]:
        """Converts some of the table's rows to nested arrays. `finish` is given those that Arrow may own."""
        made = {}
        failures: dict[Place, Exception] = {}
        for leaf in self._leaves:
            try:
                with expecting("expected values of one type that Arrow can hold"):
                    made[leaf] = leaf.convert(table[leaf.name], framework, finish)
            except (_core.DTypeError, _core.ShapeError) as error:
                failures[leaf.place] = error
            except _core.Error as error:
                _core.add_context(error, column_context(leaf.place))
                raise
        self._raise_any(failures)
        return _assembled(self._layout, made)

    def _raise_any(self, failures: dict[Place, Exception]) -> None:
        if not failures:
            return
        (place, error), *others = failures.items()
        kept = _without(self._wanted, self._layout, failures)
        text = f"{column_context(place)}{error.args[0]}"
        if others:
            text += f". Nor can {', '.join(repr('.'.join(other)) for other, _ in others[:20])} be loaded"
        if kept:
            shown = list(kept) if all(key == name for key, name in kept.items()) else kept
            text += f"; leave {'them' if others else 'it'} out with columns={shown!r}"
        refusal = type(error)(text)
        # The command line spells the remedy in its own way.
        vars(refusal)["kept_columns"] = named_columns(kept or [])
        raise refusal from error.__cause__


def plan_table(schema: Any, pieces: Iterable[Piece], choices: Choices) -> TablePlan:
    """`pieces` are gone through at most once, and only for as long as a question is open."""
    return TablePlan(schema.names, schema.field, choices).settle(pieces)


class _Planner:
    def __init__(self, names: list[str], field_of: Callable[[str], Any], choices: Choices) -> None:
        self._counts, self._field_of, self._choices = collections.Counter(names), field_of, choices
        self._forms: dict[str, _Found] = {}
        self.leaves: list[Column | PlainColumn] = []
        self.failures: dict[Place, Exception] = {}
        self.categories: dict[str, list[Any]] = {}
        for argument, given in (("fill", choices.fill), ("codes", choices.codes)):
            for name in given:
                if isinstance(self._find(name, argument)[1], dict):
                    raise _core.ArgumentError(
                        f"{argument}: {name!r} is a struct; name its fields, as in '{name}.field'"
                    )

    def _forms_of(self, name: str) -> _Found:
        if name not in self._forms:
            try:
                with expecting("expected values of one type that Arrow can hold"):
                    field = self._field_of(name)
                self._forms[name] = None if field is None else column_forms(field)
            except _core.Error as error:
                self._forms[name] = error
        return self._forms[name]

    def _find(self, name: str, argument: str) -> tuple[str, _Found]:
        """Finds the column that a name begins with, and what it names there. Either name may have dots."""
        column = next((start for start in _beginnings(name) if start in self._counts), name)
        if self._counts[column] != 1:
            known = ", ".join(map(repr, list(self._counts.elements())[:20]))
            many = f"{self._counts[column]} columns are" if self._counts[column] else "no column is"
            raise _core.MissingKeyError(f"{argument}: {many} named {column!r}; the columns are {known}")
        forms, found = self._forms_of(column), column
        while found != name and not isinstance(forms, Exception):
            fields = forms if isinstance(forms, dict) else {}
            field = next((start for start in _beginnings(name[len(found) + 1 :]) if start in fields), None)
            if field is None:
                known = f"the fields {', '.join(map(repr, list(fields)[:20]))}" if fields else "no fields"
                raise _core.MissingKeyError(f"{argument}: there is no {name!r}; {found!r} has {known}")
            forms, found = fields[field], f"{found}.{field}"
        return column, forms

    def layout(self, wanted: Wanted) -> Any:
        """Maps the keys of the result to the columns and the groups that go there."""
        if isinstance(wanted, dict):
            return {key: self.layout(inner) for key, inner in wanted.items()}
        if isinstance(wanted, str):
            return self._entry(*self._find(wanted, "columns"), is_dense=False)
        if not wanted:
            raise _core.ArgumentError("columns: a group of columns is empty")
        return _Group(wanted, [self._entry(*self._find(name, "columns"), is_dense=True) for name in wanted])

    def _entry(self, name: str, forms: _Found, *, is_dense: bool) -> Any:
        if isinstance(forms, dict):
            return {key: self._entry(name, inner, is_dense=is_dense) for key, inner in forms.items()}
        if forms is None:
            self.leaves.append(PlainColumn(name))
            return self.leaves[-1]
        if isinstance(forms, Exception):
            self.failures[name,] = forms
            return _Refused((name,))
        place, choices = (name, *forms.path), self._choices
        try:
            column = Column(name, forms, is_dense=is_dense, is_coded=".".join(place) in choices.codes)
        except _core.Error as error:
            self.failures[place] = error
            return _Refused(place)
        if column.label in choices.fill:
            column.set_fill(choices.fill[column.label])
        if (words := choices.codes.get(column.label)) is not None:
            column.set_vocabulary(words)
            self.categories[column.label] = words
        self.leaves.append(column)
        return column


def _beginnings(name: str) -> Iterator[str]:
    """Yields the name, and then each shorter part of it that ends before a dot."""
    yield name
    while "." in name:
        yield (name := name.rpartition(".")[0])


def _has_flag(entry: Any) -> bool:
    return (
        any(map(_has_flag, entry.members)) if isinstance(entry, _Group) else getattr(entry, "has_flag", False)
    )


def _flag_key(key: Any) -> Any:
    return (*key[:-1], f"{key[-1]}_null") if isinstance(key, tuple) else f"{key}_null"


def _check_flag_keys(layout: dict[str, Any]) -> None:
    for key, entry in layout.items():
        if isinstance(entry, dict):
            _check_flag_keys(entry)
        elif _has_flag(entry) and _flag_key(key) in layout:
            raise _core.KeyMismatchError(
                f"{key!r} has nulls, but the name {_flag_key(key)!r} that would mark them is taken; "
                "choose their value with fill=, or rename one of the two with columns="
            )


def _assembled(layout: dict[str, Any], made: dict[Any, tuple[Any, Any]]) -> dict[str, Any]:
    entries = {}
    for key, entry in layout.items():
        if isinstance(entry, dict):
            entries[key] = _assembled(entry, made)
            continue
        entries[key], flag = _stacked(entry, made) if isinstance(entry, _Group) else made[entry]
        if flag is not None:
            entries[_flag_key(key)] = flag
    return entries


def _stacked(group: _Group, made: dict[Any, tuple[Any, Any]]) -> tuple[Any, Any]:
    pairs = [(None, None) if isinstance(member, dict) else made[member] for member in group.members]
    parts: list[Any] = [part for part, _ in pairs]
    for name, part in zip(group.names, parts, strict=True):
        if not isinstance(part, np.ndarray) or part.dtype.kind not in "biufc" or part.shape != parts[0].shape:
            raise _core.DTypeError(f"columns: {name!r} is not numbers of the shape of {group.names[0]!r}")
    if len(pairs) == 1 and group.members[0].is_from_lists:
        # A lone column of lists is stacked already.
        return pairs[0]
    flags = [
        np.zeros(len(part), bool) if flag is None else flag
        for part, (_, flag) in zip(parts, pairs, strict=True)
    ]
    # The stack follows NumPy's promotion, since torch's would round integers to fit a narrow float beside
    # them.
    return np.stack(parts, 1), np.stack(flags, 1) if _has_flag(group) else None


def _without(wanted: Any, layout: Any, failed: dict[Place, Exception]) -> Any:
    """Gives what is left of `wanted` without the failed columns, or None if nothing is."""
    if isinstance(layout, _Group):
        pairs = zip(layout.names, layout.members, strict=True)
        return [name for name, member in pairs if _without(name, member, failed) == name] or None
    if not isinstance(layout, dict):
        return None if layout.place in failed else wanted
    inner = wanted if isinstance(wanted, dict) else {key: f"{wanted}.{key}" for key in layout}
    kept = {key: rest for key, entry in layout.items() if (rest := _without(inner[key], entry, failed))}
    return wanted if kept == inner else kept or None
