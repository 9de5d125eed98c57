"""Settles what a table's schema leaves open, from its metadata if it can, and otherwise from its rows."""

from __future__ import annotations

import collections
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, NamedTuple

from batchtree import _core
from batchtree._arrays import arrow_nesting as nesting
from batchtree._arrays.arrow_nesting import arrow
from batchtree._io.parquet_footers import column_chunk, statistics_of
from batchtree._io.table_columns import Column, expecting


class Piece(NamedTuple):
    """Some of a table's rows."""

    read: Callable[[list[str]], Any]
    """Gives a table with at least these columns, or an iterator of such tables."""
    footer: Any = None
    """The metadata of a Parquet file, if the piece is one of its row groups."""
    group: int = 0
    sound: Container[str] = ()
    """The columns, or fields of structs, that are known to have no null at any level."""

    def tables(self, names: list[str]) -> Iterable[Any]:
        found = self.read(list(dict.fromkeys(names)))
        return found if isinstance(found, Iterator) else [found]


class Statistics:
    """What Parquet's footers say of the columns in pieces."""

    def __init__(self) -> None:
        self._footer: Any = None
        self._leaves: dict[str, list[int]] = {}

    def chunks(self, piece: Piece, name: str) -> list[Any]:
        """Gives the metadata of each of the file's columns that is at or below a name."""
        if piece.footer is None:
            return []
        if piece.footer is not self._footer:
            self._footer, self._leaves = piece.footer, collections.defaultdict(list)
            for number in range(piece.footer.num_columns):
                parts = piece.footer.schema.column(number).path.split(".")
                for count in range(len(parts)):
                    self._leaves[".".join(parts[: count + 1])].append(number)
        group = piece.footer.row_group(piece.group)
        return [column_chunk(group, number) for number in self._leaves[name]]

    def nulls(self, piece: Piece, column: Column) -> int | None:
        """Counts the column's nulls in the piece, or gives None if the metadata does not say."""
        if column.stored_name in piece.sound:
            return 0
        chunks = self.chunks(piece, column.stored_name)
        if not chunks:
            return None
        counts = list(map(statistics_of, chunks))
        counts = [None if each is None or not each.has_null_count else each.null_count for each in counts]
        if column.form.sizes or len(chunks) > 1:
            # Empty lists count as nulls too.
            return 0 if set(counts) == {0} else None
        leaf = piece.footer.schema.column(self._leaves[column.stored_name][0])
        return counts[0] if leaf.max_definition_level else 0


class _Words:
    """Gathers the distinct values of a column."""

    def __init__(self, column: Column) -> None:
        self._column, self._seen = column, [arrow().nulls(0, column.word_type)]
        self._unmerged = 0
        # This is true if the words came in an order that is the column's own: that of one dictionary, or of
        # ordered ones.
        self._keeps_order = False
        self._dictionary: Any = None
        self._is_first = True

    def add(self, values: Any) -> None:
        is_dictionary = isinstance(values, arrow().DictionaryArray)
        if is_dictionary and self._dictionary is not None and values.dictionary.equals(self._dictionary):
            return
        words = values.dictionary if is_dictionary else values
        if not len(words):
            return
        self._keeps_order = is_dictionary and (self._is_first or values.type.ordered)
        self._dictionary, self._is_first = words if is_dictionary else None, False
        self._seen.append(nesting.with_offsets(words).unique().cast(self._column.word_type))
        self._unmerged += len(self._seen[-1])
        if self._unmerged > 2 * len(self._seen[0]):
            self._merge()

    def _merge(self) -> Any:
        self._seen, self._unmerged = [arrow().concat_arrays(self._seen).unique().drop_null()], 0
        return self._seen[0]

    def vocabulary(self) -> list[Any]:
        column = self._column
        if column.fill is not None and not column.fill_is_code:
            with expecting(f"fill: expected a value of {column.label!r}"):
                self._seen.append(arrow().array([column.fill], column.word_type))
        words = self._merge()
        return list((words if self._keeps_order else words.sort()).to_pylist())


def scan(
    columns: list[Column], pieces: Iterable[Piece], failed: Callable[[Column, Exception], None]
) -> dict[Column, list[Any]]:
    """Sets each column's `has_flag` and `sizes`. Gives the vocabularies of those that lack one."""
    words = {column: _Words(column) for column in columns if column.is_coded and column.vocabulary is None}
    statistics = Statistics()

    def doubts_nulls(column: Column) -> bool:
        return column.may_need_flag and not column.has_flag

    def needs_rows(column: Column) -> bool:
        return column in words or None in column.sizes

    def settles_nulls(piece: Piece, column: Column) -> bool:
        if doubts_nulls(column) and (count := statistics.nulls(piece, column)) is not None:
            column.has_flag = count > 0
            return True
        return not doubts_nulls(column)

    def look_at(column: Column, chunks: Any) -> None:
        for array in column.arrays(chunks):
            flat = column.flattened(array)
            column.sizes = flat.sizes
            column.has_flag |= doubts_nulls(column) and column.needs_flag(flat)
            if column in words:
                words[column].add(flat.values)

    remaining = iter(pieces)
    while columns := [column for column in columns if doubts_nulls(column) or needs_rows(column)]:
        if (piece := next(remaining, None)) is None:
            break
        unsure = [column for column in columns if needs_rows(column) or not settles_nulls(piece, column)]
        for table in piece.tables([column.stored_name for column in unsure]) if unsure else ():
            for column in list(unsure):
                try:
                    with expecting("expected values of one type that Arrow can hold"):
                        look_at(column, table[column.name])
                except _core.Error as error:
                    failed(column, error)
                    unsure.remove(column)
                    columns.remove(column)
                    words.pop(column, None)
            if not any(doubts_nulls(column) or needs_rows(column) for column in unsure):
                break
    return {column: gathered.vocabulary() for column, gathered in words.items()}
