"""One local file that holds a table, read through pyarrow."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from batchtree import _core
from batchtree._arrays.arrow_nesting import arrow
from batchtree._base.warning import warn_user
from batchtree._dict import TensorDict
from batchtree._io.csv_files import CsvReader, is_csv
from batchtree._io.parquet_footers import (
    int96_unit,
    open_parquet,
    range_index,
    with_index_column,
    with_index_field,
)
from batchtree._io.table_choices import Choices
from batchtree._io.table_plan import REFUSAL, TablePlan, plan_table
from batchtree._io.table_scan import Piece
from batchtree._io.tables import planned_dict

_PIECE_BYTES = 4 << 20
_PIECE_ROWS = 1 << 16


class TableFile:
    """A subclass opens the content, and gives its rows. Columns are named as in `TablePlan.columns`."""

    schema: Any

    def __init__(self, path: str, access: str, choices: Choices) -> None:
        self.path, self.choices = path, choices
        self._is_streamed = access in ("streamed", "verified")
        self.content = _core.file_bytes(path, access).numpy()
        with self.reading():
            self._open(arrow().py_buffer(self.content))

    def _open(self, buffer: Any) -> None:
        raise NotImplementedError

    def batches(self, names: list[str]) -> Iterator[Any]:
        """Yields tables or record batches with at least those columns."""
        raise NotImplementedError

    def whole(self, names: list[str]) -> Any:
        raise NotImplementedError

    @property
    def length(self) -> int:
        with self.reading():
            return sum(map(len, self.batches([])))

    def pieces(self) -> Iterable[Piece]:
        return [Piece(lambda names: self._checked(self.batches(names)))]

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except _core.Error as error:
            _core.add_context(error, f"{self.path!r}: ")
            raise
        except (arrow().ArrowException, OSError, UnicodeError) as error:
            raise _core.FileFormatError(f"cannot load {self.path!r}: {error}") from None

    def load(self, dict_type: type[TensorDict], framework: str | None) -> TensorDict:
        content = self.content

        def writable(array: Any) -> Any:
            """Arrow's arrays are read-only, but the content is a private copy."""
            start = array.ctypes.data - content.ctypes.data
            if 0 <= start <= len(content) - array.nbytes:
                return content[start : start + array.nbytes].view(array.dtype)
            return array if array.flags.writeable else array.copy()

        with self.reading():
            plan = TablePlan(self.schema.names, self.schema.field, self.choices)
            table = self.whole(plan.columns)
            # Arrow's readers trust the offsets in a file.
            table.validate(full=True)
            tree = planned_dict(dict_type, plan.settle([Piece(lambda _: table)]), table, framework, writable)
        self.warn(plan)
        return tree

    def warn(self, plan: TablePlan | None = None) -> None:
        """Says what the user should know of the fields."""
        (plan or self.plan).warn()

    @functools.cached_property
    def plan(self) -> TablePlan:
        with self.reading():
            return plan_table(self.schema, self.pieces(), self.choices)

    def parts(self) -> Iterator[TensorDict]:
        """Yields the rows in at least one dict, each of a size that does not depend on the file's."""
        plan = self.plan
        with self.reading():
            for group in _even_groups(self._checked(self.batches(plan.columns))):
                table = arrow().Table.from_batches(group) if group else self.no_rows()
                yield TensorDict(plan.apply(table, "batchtree"), [len(table)], framework="batchtree")

    def no_rows(self) -> Any:
        return arrow().Table.from_batches([], self.schema)

    def _checked(self, batches: Iterable[Any]) -> Iterator[Any]:
        for batch in batches:
            batch.validate(full=True)
            step = _rows_for(len(batch), size := batch.nbytes)
            for start in range(0, len(batch), step):
                yield batch.slice(start, step)
                _core.passed_over(size * min(step, len(batch)) // len(batch))


class ParquetFile(TableFile):
    def _open(self, buffer: Any) -> None:
        footer = open_parquet(arrow().BufferReader(buffer)).metadata
        open_in = functools.partial(open_parquet, arrow().BufferReader(buffer), footer)
        self.footer, self._file = footer, open_in(int96_unit(open_in))
        self._index = range_index(self._file.schema_arrow, footer.num_rows)
        self.schema = with_index_field(self._file.schema_arrow, self._index)

    def _with_index(self, table: Any, first_row: int) -> Any:
        return table if self._index is None else with_index_column(table, self._index, first_row)

    @property
    def length(self) -> int:
        return sum(self._group_rows())

    def _group_rows(self) -> list[int]:
        return [self.footer.row_group(number).num_rows for number in range(self.footer.num_row_groups)]

    def _group_batches(self, number: int, first_row: int, names: list[str]) -> Iterator[Any]:
        group = self.footer.row_group(number)
        for batch in self._file.iter_batches(
            _rows_for(group.num_rows, group.total_byte_size), [number], names
        ):
            yield self._with_index(batch, first_row)
            first_row += len(batch)

    def pieces(self) -> Iterator[Piece]:
        def read(number: int, first_row: int, names: list[str]) -> Iterator[Any]:
            return self._checked(self._group_batches(number, first_row, names))

        for number, first_row in enumerate([0, *itertools.accumulate(self._group_rows())][:-1]):
            yield Piece(functools.partial(read, number, first_row), self.footer, number)

    def batches(self, names: list[str]) -> Iterator[Any]:
        for number, first_row in enumerate([0, *itertools.accumulate(self._group_rows())][:-1]):
            yield from self._group_batches(number, first_row, names)

    def whole(self, names: list[str]) -> Any:
        try:
            return self._with_index(self._file.read(names), 0)
        except arrow().ArrowNotImplementedError:
            # Arrow cannot read over 2 GiB of a struct's binary at once, as a file of images has.
            return arrow().Table.from_batches(list(self.batches(names)))


class ArrowFile(TableFile):
    def _open(self, buffer: Any) -> None:
        self._file = arrow().ipc.open_file(buffer)
        self.schema = self._file.schema

    def batches(self, names: list[str]) -> Iterator[Any]:
        return map(self._file.get_batch, range(self._file.num_record_batches))

    def whole(self, names: list[str]) -> Any:
        return self._file.read_all()


class ArrowStream(TableFile):
    def _open(self, buffer: Any) -> None:
        self._buffer = buffer
        self.schema = arrow().ipc.open_stream(buffer).schema

    def batches(self, names: list[str]) -> Iterator[Any]:
        yield from arrow().ipc.open_stream(self._buffer)

    def whole(self, names: list[str]) -> Any:
        return arrow().ipc.open_stream(self._buffer).read_all()


class CsvFile(TableFile):
    def _open(self, buffer: Any) -> None:
        self._reader = reader = CsvReader(buffer, keeps_rows=not self._is_streamed)
        self.schema = arrow().schema(
            field.with_metadata({REFUSAL: reader.refusals[field.name]})
            if field.name in reader.refusals
            else field
            for field in reader.schema
        )

    @property
    def length(self) -> int:
        return self._reader.rows

    def batches(self, names: list[str]) -> Iterator[Any]:
        return self._reader.batches(names)

    def whole(self, names: list[str]) -> Any:
        batches = list(self.batches(names))
        return arrow().Table.from_batches(batches) if batches else self.no_rows()

    def warn(self, plan: TablePlan | None = None) -> None:
        plan = plan or self.plan
        said = self._reader.warnings
        if causes := [
            said[name] for name in (None, *plan.names) if name in said and name not in self.choices.codes
        ]:
            warn_user(f"{self.path!r}: {'; '.join(causes)}")
        plan.warn()


def file_kind(path: str) -> str:
    """Gives "CSV", or else the kind that the engine finds from the file's content."""
    kind = _core.file_kind(path)
    return "CSV" if is_csv(path, kind) else kind


KINDS: dict[str, type[TableFile]] = {
    "Parquet": ParquetFile,
    "Arrow": ArrowFile,
    "Arrow stream": ArrowStream,
    "CSV": CsvFile,
}


def _rows_for(rows: int, size: int) -> int:
    return min(max(_PIECE_BYTES * rows // max(size, 1), 1), _PIECE_ROWS)


def _even_groups(batches: Iterable[Any]) -> Iterator[list[Any]]:
    """Gathers small batches. The last group may be empty."""
    group: list[Any] = []
    size = 0
    for batch in batches:
        if size >= _PIECE_BYTES or len(group) >= 1024:
            yield group
            group, size = [], 0
        group.append(batch)
        size += batch.nbytes
    yield group
