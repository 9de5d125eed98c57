"""Files of Arrow's tables as one dataset, whose fields are the same in every chunk."""

from __future__ import annotations

import abc
import contextlib
import functools
import re
from collections.abc import Container, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from batchtree import _core
from batchtree._arrays.arrow_nesting import arrow
from batchtree._dict import TensorDict
from batchtree._io.chunks import Chunks, Options
from batchtree._io.places import File
from batchtree._io.table_plan import Choices, Piece, TablePlan, plan_table


class TableChunks(Chunks):
    """A subclass gives each file's schema, and reads its *pieces*: row groups or record batches."""

    takes = ("columns", "fill", "codes")

    def __init__(self, files: Sequence[File], schemas: Sequence[Any], options: Options) -> None:
        self.files, self.options, self._schemas = files, options, schemas
        self._choices = Choices(options.columns, options.fill, options.codes)
        stored = _unified(files, schemas)
        self._partitions = {
            name: values for name, values in _partitions(files).items() if name not in stored.names
        }
        self.schema = functools.reduce(
            arrow().Schema.append,
            (arrow().field(name, values.type) for name, values in self._partitions.items()),
            stored,
        )

    @abc.abstractmethod
    def piece_rows(self, file: int) -> Sequence[int]:
        """The rows of each of the file's pieces."""

    @abc.abstractmethod
    def read_pieces(self, file: int, pieces: range, columns: list[str]) -> Any:
        """A table with at least those of `columns` that the file has."""

    @abc.abstractmethod
    def place_of(self, number: int) -> tuple[int, range]:
        """A chunk's file and pieces."""

    def footer(self, file: int) -> Any:
        """Parquet's statistics."""
        return None

    def sound_columns(self, file: int, piece: int) -> Container[str]:
        """Those that the metadata shows to have no nulls."""
        return ()

    @functools.cached_property
    def plan(self) -> TablePlan:
        return plan_table(self.schema, self.pieces(), self._choices)

    @property
    def length(self) -> int:
        return sum(sum(self.piece_rows(file)) for file in range(len(self.files)))

    @property
    def categories(self) -> Any:
        return self.plan.categories

    def warn(self) -> None:
        self.plan.warn()

    def pieces(self) -> Iterator[Piece]:
        for file in range(len(self.files)):
            for piece in range(len(self.piece_rows(file))):
                read = functools.partial(self._table, file, range(piece, piece + 1))
                yield Piece(read, self.footer(file), piece, self.sound_columns(file, piece))

    def whole(self, dict_type: type[TensorDict], framework: str | None, *, maps: bool) -> Any:
        rows = super().whole(dict_type, framework, maps=maps)
        vars(rows)["categories"] = self.categories
        return rows

    def read(self, number: int) -> TensorDict:
        table = self._table(*self.place_of(number), self.plan.columns)
        try:
            return TensorDict(self.plan.apply(table), [len(table)])
        except _core.Error as error:
            _core.add_context(error, f"{self.name(number)}: ")
            raise

    def no_rows(self) -> TensorDict:
        return TensorDict(self.plan.apply(arrow().Table.from_batches([], self.schema)), [0])

    def name(self, number: int) -> str:
        file, pieces = self.place_of(number)
        first = sum(self.piece_rows(file)[: pieces.start])
        return f"{self.files[file].name!r}, from row {first}"

    def _table(self, file: int, pieces: range, columns: Sequence[str]) -> Any:
        own = set(self._schemas[file].names)
        wanted = {self._column_of(name): None for name in columns}
        with reading(self.files[file]):
            table = self.read_pieces(file, pieces, [name for name in columns if self._column_of(name) in own])
            rows = sum(self.piece_rows(file)[pieces.start : pieces.stop])
            if table.num_columns and len(table) != rows:
                raise _core.FileFormatError(
                    f"cannot load {self.files[file].name!r}: it gave {len(table)} rows where it lists {rows}"
                )
        if own.issuperset(wanted):
            return table
        added = {
            name: arrow().repeat(self._partitions[name][file], rows)
            if name in self._partitions
            else arrow().nulls(rows, self.schema.field(name).type)
            for name in wanted
            if name not in own
        }
        return arrow().Table.from_arrays([*table.columns, *added.values()], [*table.column_names, *added])

    @functools.cached_property
    def _names(self) -> set[str]:
        return set(self.schema.names)

    def _column_of(self, name: str) -> str:
        """A struct's child is named after its column and a dot."""
        while name not in self._names and "." in name:
            name = name.rpartition(".")[0]
        return name


@contextlib.contextmanager
def reading(file: File) -> Iterator[None]:
    """Arrow's errors about a file's content become ours, and those of the system or the server stay."""
    try:
        yield
    except (MemoryError, _core.Error):
        raise
    except (arrow().ArrowException, OSError, UnicodeError) as error:
        if getattr(error, "errno", None) is not None:
            raise
        file.check()
        raise _core.FileFormatError(f"cannot load {file.name!r}: {error}") from None


def _unified(files: Sequence[File], schemas: Sequence[Any]) -> Any:
    whole = schemas[0]
    for file, schema in zip(files, schemas, strict=True):
        if schema.equals(whole):
            continue
        if not set(schema.names) & set(whole.names):
            raise _core.FileFormatError(
                f"{file.name!r} has none of the columns of {files[0].name!r}, so they are not one table"
            )
        try:
            whole = arrow().unify_schemas([whole, schema], promote_options="permissive")
        except arrow().ArrowException as error:
            raise _core.FileFormatError(
                f"the columns of {file.name!r} do not fit those of {files[0].name!r}: {error}"
            ) from None
    # A column that some files lack has nulls in their place.
    shared = set(whole.names).intersection(*(schema.names for schema in schemas))
    return arrow().schema([field if field.name in shared else field.with_nullable(True) for field in whole])


def _partitions(files: Sequence[File]) -> dict[str, Any]:
    """The columns that Hive's folders spell, as in year=2024/, with a value for each file."""
    spelled = [dict(_spelled(file.relative)) for file in files]
    if not any(spelled):
        # Of the folders above files that were named one by one, those that tell them apart.
        spelled = [dict(_spelled(file.name)) for file in files]
        first = {name: text for each in reversed(spelled) for name, text in each.items()}
        names = {name for each in spelled for name, text in each.items() if text != first[name]}
        spelled = [{name: text for name, text in each.items() if name in names} for each in spelled]
    columns = {}
    for name in dict.fromkeys(name for each in spelled for name in each):
        texts = [each.get(name) for each in spelled]
        given = [text for text in texts if text is not None]
        if given and all(re.fullmatch("-?[0-9]{1,10}", text) and abs(int(text)) < 2**31 for text in given):
            columns[name] = arrow().array([None if text is None else int(text) for text in texts], "int32")
        else:
            columns[name] = arrow().array(texts, "string")
    return columns


def _spelled(path: str) -> Iterator[tuple[str, str | None]]:
    for folder in path.split("/")[:-1]:
        name, equals, text = folder.partition("=")
        if name and equals:
            yield unquote(name), None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text)
