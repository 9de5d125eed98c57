"""Finds from its first lines how a CSV file is laid out: the separator, any title, and the header."""

from __future__ import annotations

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from batchtree import _core
from batchtree._io.csv_values import NULL_WORDS

# On a tie the first wins, since a comma is the likeliest of them to be part of a value.
_SEPARATORS = "\t;|,"
# This stands for the separator of a file with one column.
NO_SEPARATOR = "\x1f"
_SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 30


class Layout(NamedTuple):
    separator: str
    has_quotes: bool
    skipped_lines: int
    """The number of lines before the first row of values."""
    header: list[str] | None
    width: int
    is_padded: bool
    """Whether spaces around its cells are only for the eye."""
    doubted_title: Row | None = None
    """A row that was left out as a title, but may be a header with blank names."""


class Row(NamedTuple):
    start: int
    end: int
    """`start` counts the lines before the row, and `end` those up to its end."""
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        return [place for place, cell in enumerate(self.cells) if cell.strip()]


@contextlib.contextmanager
def long_cells() -> Iterator[None]:
    before = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def rows_in(lines: Iterable[str], separator: str, has_quotes: bool, *, strict: bool = False) -> Iterator[Row]:
    """Parses the lines into rows. With `strict`, a quote out of place is an error."""
    quoting: Any = csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE
    reader, start = csv.reader(lines, delimiter=separator, quoting=quoting, strict=strict), 0
    try:
        for cells in reader:
            yield Row(start, start := reader.line_num, cells)
    except csv.Error:
        raise _core.FileFormatError(
            f"a quote from line {start + 1} on is not closed where a value ends; double any inside one"
        ) from None


def layout_of(head: str, *, is_whole: bool, has_quotes: bool = True) -> Layout:
    """`head` is the file's text, or its beginning."""
    if not head.strip():
        raise _core.FileFormatError("it is empty")
    if "\0" in head:
        line = head.count("\n", 0, head.index("\0")) + 1
        raise _core.FileFormatError(f"it is not text, since line {line} has a null byte")
    if head.lstrip()[:23].lower().startswith(("<!doctype", "<html", "version https://git-lfs")):
        raise _core.FileFormatError(f"it is not CSV, and begins {head[:40]!r}")
    lines = io.StringIO(head, newline="").readlines()
    lines = lines if is_whole or len(lines) == 1 else lines[:-1]
    # Excel names the separator in such a first line.
    named = re.fullmatch(r'"?sep=([!#-~\t])"?[,;\t]*\s*', lines[0], re.IGNORECASE)

    def sample(separator: str) -> list[Row]:
        rows = (row for row in rows_in(lines, separator, has_quotes) if row.filled)
        return list(itertools.islice(rows, bool(named), _SAMPLE_ROWS))

    with long_cells():
        samples = {separator: sample(separator) for separator in (named[1] if named else _SEPARATORS)}
        separator = max(samples, key=lambda each: _width(samples[each])[1] / max(len(samples[each]), 1))
        rows, (width, _) = samples[separator], _width(samples[separator])
        if width == 1 or _is_one_column_with_commas(rows, separator):
            separator, rows, width = NO_SEPARATOR, sample(NO_SEPARATOR), 1
    if not rows:
        raise _core.FileFormatError("it has only empty cells")
    place = _first_row(rows, width)
    first, body = rows[place], rows[place + 1 :]
    used = max((row.filled[-1] for row in body if len(row.cells) == width), default=0)
    if first.filled[-1] >= width or len(first.cells) <= used:
        raise _core.FileFormatError(
            f"line {first.start + 1} has {len(first.cells)} cells between {separator!r}, "
            f"but most lines have {width}"
        )
    is_padded = any(cell != cell.strip() for cell in first.cells)
    if _holds_values(first, body):
        return Layout(separator, has_quotes, first.start, None, width, is_padded)
    header = [cell.strip() for cell in (*first.cells, *[""] * width)][:width]
    above = rows[place - 1]
    may_be_header = place > 0 and 1 < width == len(above.cells) and above.end == first.start
    title = above if may_be_header and not _is_surely_header(first, body) else None
    return Layout(separator, has_quotes, first.end, header, width, is_padded, title)


def _width(rows: list[Row]) -> tuple[int, int]:
    """Gives the usual number of cells, if that is more than one, and how many rows have it."""
    counts = collections.Counter(len(row.cells) for row in reversed(rows) if len(row.cells) > 1)
    width, count = max(counts.items(), key=lambda pair: pair[1], default=(1, 0))
    if count == 1 and len(rows) > 1:
        # Without two rows that agree, only a first row with several cells speaks for this separator.
        return (len(rows[0].cells), 1) if len(rows[0].cells) > 1 else (1, 0)
    return width, count


def _is_one_column_with_commas(rows: list[Row], separator: str) -> bool:
    """Whether the rows are numbers with decimal commas under one name."""
    is_number = re.compile(r"[+-]?[\d.]+(,\d+)?").fullmatch
    return (
        separator == "," and len(rows[0].cells) == 1 and all(is_number(",".join(r.cells)) for r in rows[1:])
    )


def _sort(cell: str) -> str:
    cell = cell.strip()
    if cell in NULL_WORDS:
        return ""
    if re.fullmatch(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T].*)?", cell):
        return "date"
    return "number" if re.fullmatch(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?", cell) else "text"


def _sorts(row: Row, below: list[Row]) -> set[tuple[str, str]]:
    """Pairs the sort of each of the row's cells with the usual sort of the cells below it."""
    pairs = set()
    for place in row.filled:
        under = (_sort(other.cells[place]) for other in below[:20] if place < len(other.cells))
        usual = collections.Counter(filter(None, under)).most_common(1)
        if (own := _sort(row.cells[place])) and usual:
            pairs.add((own, usual[0][0]))
    return pairs


def _is_surely_header(row: Row, below: list[Row]) -> bool:
    pairs = _sorts(row, below)
    return {own for own, _ in pairs} == {"text"} and any(usual != "text" for _, usual in pairs)


def _holds_values(row: Row, below: list[Row]) -> bool:
    """Whether a first row is like the others, and so is no header. Years and positions in a row are names."""
    numbers = [cell.strip() for cell in row.cells if _sort(cell) == "number"]
    counts = [int(number) for number in numbers if number.isdecimal() and len(number) < 5]
    is_run = len(counts) == len(numbers) > 1 and counts == list(range(counts[0], counts[-1] + 1))
    if is_run and (counts[0] == 0 or counts[0] > 1000):
        return False
    pairs = _sorts(row, below or [row])
    return all(own == usual for own, usual in pairs) and any(own != "text" for own, _ in pairs)


def _first_row(rows: list[Row], width: int) -> int:
    """Finds the place of the table's first row, after any title, comments or notes."""
    full = [row for row in rows if len(row.cells) == width]
    used = len({place for row in full for place in row.filled})

    def is_title(row: Row) -> bool:
        # pandas leaves the name of its index blank.
        is_lone = len(row.filled) == 1 and used > 1 and (row.filled, len(row.cells), used) != ([1], 2, 2)
        return is_lone or (
            row.cells[0].startswith("# " if width == 1 else "#") and (width == 1 or len(row.cells) != width)
        )

    first = next((place for place, row in enumerate(rows) if not is_title(row)), 0)
    for place in range(first + 1, min(len(rows), _MOST_TITLE_ROWS)):
        row, before = rows[place], rows[place - 1]
        is_short = len(before.cells) != width or len(before.filled) < used - 1
        is_apart = row.start > before.end
        if not is_short and not is_apart:
            break
        if len(row.cells) == width and _is_surely_header(row, rows[place + 1 :]):
            return place
        if is_apart and len(before.cells) < width == len(row.cells) and first + 1 == place:
            return place
    if first and used == 2 and len(rows[first - 1].cells) == 1 and rows[first].start == rows[first - 1].end:
        # The line above may be no title but the name of one column, whose values hold the separator.
        is_comment = rows[first - 1].cells[0].startswith("#")
        return first if is_comment or _is_surely_header(rows[first], rows[first + 1 :]) else first - 1
    return first
