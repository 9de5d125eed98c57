"""CSV and TSV files as people save them. pyarrow parses them, and all of a column decides its type."""

from __future__ import annotations

import codecs
import contextlib
import io
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from batchtree import _core
from batchtree._arrays.arrow_nesting import arrow
from batchtree._io import csv_layout
from batchtree._io.csv_layout import Row
from batchtree._io.csv_survey import Survey, decided, doubt_about, is_serial_date
from batchtree._io.csv_values import Reading

_ENDINGS = tuple(f"{name}{more}" for name in (".csv", ".tsv", ".tab") for more in ("", ".gz"))
# No row can be longer than a block.
_BLOCK_BYTES = 8 << 20
_HEAD_BYTES = 1 << 20
_BY_PANDAS = "bt.from_table(pandas.read_csv(path, {}))"


def is_csv(path: str, kind: str) -> bool:
    """Whether a file of the engine's `kind` is CSV.

    Without such an ending, it must plainly be rows of cells.
    """
    if kind not in ("unknown", "gzip") or not os.path.isfile(path):
        return False
    if path.lower().endswith(_ENDINGS):
        return True
    head = _core.file_bytes(path, "read_only").numpy()[: 1 << 16].tobytes()
    try:
        text = _decoded_head(head)
        layout = csv_layout.layout_of(text, is_whole=len(head) < 1 << 16)
    except (_core.Error, UnicodeError):
        return False
    lines = text.splitlines()[layout.skipped_lines :][:3]
    is_markup = text.lstrip().startswith(("<", "{", "["))
    return layout.width > 1 and not is_markup and bool(lines) and layout.separator in lines[0]


def _decoded_head(head: bytes) -> str:
    return codecs.getincrementaldecoder(json.detect_encoding(head))().decode(head)


class CsvReader:
    """Reads a CSV file. Its constructor goes through the file once to find the columns' types."""

    def __init__(self, buffer: Any, *, keeps_rows: bool) -> None:
        """With `keeps_rows` the file is parsed only that once."""
        self._buffer = buffer
        self._is_gzip = buffer[:2].to_pybytes() == b"\x1f\x8b"
        self._kept: list[Any] | None = None
        # The warnings are kept under their column's name, or under None if they are about the file.
        self.warnings: dict[str | None, str] = {}
        with self._decoding():
            encoding = json.detect_encoding(self._stream().read(4))
            if not encoding.startswith("utf-8"):
                self._buffer = arrow().py_buffer(self._stream().read().decode(encoding).encode())
                self._is_gzip = False
            head = self._stream().read(_HEAD_BYTES)
            text, is_whole = _decoded_head(head), len(head) < _HEAD_BYTES
            self._layout = csv_layout.layout_of(text, is_whole=is_whole)
            if self._layout.separator == "\t" and self._has_stray_quotes():
                # Tabs need no quotes, so many such files have them only as part of their text.
                self._layout = csv_layout.layout_of(text, is_whole=is_whole, has_quotes=False)
            self._survey(keeps_rows)

    def _stream(self) -> Any:
        return arrow().input_stream(self._buffer, "gzip" if self._is_gzip else None)

    def _rows(self, *, strict: bool = False) -> Iterator[Row]:
        """Yields the rows through Python's reader, which is slower, but counts lines and can be strict."""
        lines = io.TextIOWrapper(self._stream(), "utf-8-sig", newline="")
        with csv_layout.long_cells():
            yield from csv_layout.rows_in(
                lines, self._layout.separator, self._layout.has_quotes, strict=strict
            )

    def _line_where(self, fits: Callable[[list[str]], bool]) -> int:
        skipped = self._layout.skipped_lines
        return next((row.start for row in self._rows() if row.start >= skipped and fits(row.cells)), 0) + 1

    def _has_quote(self) -> bool:
        stream = self._stream()
        return self._layout.has_quotes and any(
            b'"' in block for block in iter(lambda: stream.read(1 << 20), b"")
        )

    def _has_stray_quotes(self) -> bool:
        try:
            self._check_quotes()
        except _core.FileFormatError:
            return True
        return False

    def _check_quotes(self) -> None:
        """Arrow would let a quote that is never closed swallow the rows after it."""
        for _ in self._rows(strict=True) if self._has_quote() else ():
            pass

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, arrow().ArrowInvalid) as error:
            if "straddl" in str(error):
                self._check_quotes()
                raise _core.FileFormatError(f"a row has more than {_BLOCK_BYTES >> 20} MiB") from None
            if not isinstance(error, UnicodeError) and "UTF8" not in str(error):
                raise
            lines = enumerate(io.TextIOWrapper(self._stream(), "utf-8", "replace"), 1)
            number = next((number for number, line in lines if "\N{REPLACEMENT CHARACTER}" in line), 1)
            remedy = _BY_PANDAS.format('encoding="cp1252"')
            raise _core.FileFormatError(
                f"line {number} is not UTF-8; save the file in that encoding, or name its own, as in {remedy}"
            ) from None

    def _strings(self) -> Iterator[Any]:
        """Yields batches of the cells as they are, with a null for an empty one."""
        if self._kept is not None:
            yield from self._kept
            return
        pa, csv, layout = arrow(), arrow("csv"), self._layout
        names = list(map(str, range(layout.width)))
        uneven: list[Any] = []

        def on_uneven(row: Any) -> str:
            is_blank = not row.text.strip(layout.separator + ' \t\r\n"')
            uneven.extend([] if is_blank else [row])
            return "skip" if is_blank else "error"

        if not any(row.filled and row.start >= layout.skipped_lines for row in self._rows()):
            return
        options = (
            csv.ReadOptions(
                use_threads=False, block_size=_BLOCK_BYTES, skip_rows=layout.skipped_lines, column_names=names
            ),
            csv.ParseOptions(
                delimiter=layout.separator,
                quote_char=layout.has_quotes and '"',
                newlines_in_values=layout.has_quotes,
                invalid_row_handler=on_uneven,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
        try:
            with csv.open_csv(self._stream(), *options) as reader:
                yield from map(self._without_blank_rows, reader)
        except pa.ArrowInvalid:
            if not uneven:
                raise
            count = uneven[0].actual_columns
            line = self._line_where(lambda cells: len(cells) == count and any(map(str.strip, cells)))
            raise _core.FileFormatError(
                f"line {line} has {count} cells between {layout.separator!r}, but the others have "
                f"{layout.width}: {uneven[0].text[:80]!r}"
            ) from None

    def _without_blank_rows(self, batch: Any) -> Any:
        """Drops blank rows, and the repeated headers of files that were joined.

        With one column, `""` is a null.
        """
        compute, header = arrow("compute"), self._layout.header
        if batch.num_columns == 1:
            return batch.filter(compute.invert(compute.ascii_is_space(batch.column(0)).fill_null(False)))
        for model in ([""] * batch.num_columns, header):
            like = None
            for column, cell in zip(batch.columns, model or (), strict=False):
                same = compute.equal(compute.ascii_trim_whitespace(column), cell).fill_null(not cell)
                like = same if like is None else compute.and_(like, same)
                if not like.true_count:
                    break
            if like is not None and like.true_count and (model is not header or self._has_wordy_header):
                batch = batch.filter(compute.invert(like))
        return batch

    @property
    def _has_wordy_header(self) -> bool:
        """A row of values may well equal a header such as 0,1,2, or a,b."""
        return any(len(name) > 1 and name[0].isalpha() for name in self._layout.header or ())

    def _survey(self, keeps_rows: bool) -> None:
        pa, layout = arrow(), self._layout
        surveys, kept = [Survey() for _ in range(layout.width)], []
        is_filled, spans_lines, self.rows = [False] * layout.width, False, 0
        last = None
        for batch in self._strings():
            self.rows += len(batch)
            last = batch[-1:] if len(batch) else last
            kept += [batch] if keeps_rows else []
            for place, (survey, column) in enumerate(zip(surveys, batch.columns, strict=True)):
                survey.add(column)
                is_filled[place] |= column.null_count < len(column)
                if not survey.fitting and not spans_lines and (text := column.buffers()[2]):
                    spans_lines = any(end in text.to_pybytes() for end in (b"\n", b"\r"))
        if spans_lines:
            self._check_quotes()
        self._kept = kept if keeps_rows else None
        self._columns: dict[str, tuple[int, Reading | None]] = {}
        # This says why each ambiguous column has no values.
        self.refusals: dict[str, str] = {}
        fields: list[Any] = []
        for place, survey in enumerate(surveys):
            name = layout.header[place] if layout.header else ""
            if not name and not is_filled[place]:
                continue
            name = name or (f"Unnamed: {place}" if layout.header else str(len(fields)))
            reading = decided(survey, surveys, layout.separator)
            if isinstance(reading, str):
                self.refusals[name], reading = self._ambiguity(place, survey, reading), None
            elif doubt := doubt_about(survey, surveys, layout.separator):
                self.warnings[name] = (
                    f"column {name!r} loads as {'text' if doubt.is_text else 'numbers'}, and "
                    f"{self._shown(place, doubt.value)} {doubt.cause}; choose its type in "
                    + _BY_PANDAS.format("dtype=..., decimal=...")
                )
            elif is_serial_date(name, survey):
                self.warnings[name] = (
                    f"column {name!r} loads as numbers, and {self._shown(place, survey.sample[0])} may be "
                    "Excel's count of days since 1899-12-30; format the cells as dates before saving"
                )
            elif (odd := survey.odd_value()) is not None:
                self.warnings[name] = (
                    f"column {name!r} loads as text, since {self._shown(place, odd)} is no number or date "
                    "like the others"
                )
            self._columns[name] = place, reading
            fields.append(pa.field(name, reading(pa.array([], pa.string())).type if reading else pa.string()))
        self.schema = pa.schema(fields)
        label = next((cell[0].as_py() for cell in last.columns if not cell.null_count), "") if last else ""
        if self.rows > 2 and re.fullmatch(r"(grand )?totals?:?|sum(me)?|gesamt", label.strip().lower()):
            self.warnings[None] = f"its last row begins with {label!r}, and loads as one of the rows"
        if (title := layout.doubted_title) is not None:
            self.warnings[None] = (
                f"line {title.start + 1} is left out as a title, and line {title.end + 1} is taken for the "
                "header; if the first is the header, name all its columns"
            )
        if layout.header is None:
            self.warnings[None] = (
                "its first row holds values and no header, so the columns are named '0', '1', ..."
            )

    def _shown(self, place: int, value: str) -> str:
        line = self._line_where(lambda cells: len(cells) > place and cells[place].strip() == value)
        return f"{value[:80]!r} in line {line}"

    def _ambiguity(self, place: int, survey: Survey, cause: str) -> str:
        option = "decimal=..., thousands=..." if "decimal" in cause else "parse_dates=[...], date_format=..."
        value = survey.disputed or survey.sample[0]
        return f"{self._shown(place, value)} {cause}; settle it in {_BY_PANDAS.format(option)}"

    def batches(self, names: list[str]) -> Iterator[Any]:
        def column(batch: Any, place: int, reading: Reading | None) -> Any:
            strings = batch.column(place)
            if reading is None and self._layout.is_padded:
                trimmed = arrow("compute").utf8_trim(strings, " \t")
                return arrow("compute").if_else(arrow("compute").equal(trimmed, ""), None, trimmed)
            return strings if reading is None else reading(strings)

        with self._decoding():
            for batch in self._strings():
                columns = [column(batch, *self._columns[name]) for name in names]
                yield arrow().record_batch(columns, names) if names else batch.select([])
