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
from batchtree._io.places.files import parts_of
from batchtree._io.table_choices import Choices
from batchtree._io.table_plan import TablePlan, plan_table
from batchtree._io.table_scan import Piece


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
        """Counts the rows of each of the file's pieces."""

    @abc.abstractmethod
    def read_pieces(self, file: int, pieces: range, columns: list[str]) -> Any:
        """Reads a table with at least those of `columns` that the file has."""

    @abc.abstractmethod
    def place_of(self, number: int) -> tuple[int, range]:
        """A chunk's file and pieces."""

    def footer(self, file: int) -> Any:
        """Gives the footer of a Parquet file, which has its statistics."""
        return None

    def sound_columns(self, file: int, piece: int) -> Container[str]:
        """Gives the columns that the metadata shows to have no nulls."""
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
            # A file's metadata does not count the nulls of a struct's field that it lacks.
            is_narrower = any(
                _leaf_count(field.type) < _leaf_count(self.schema.field(field.name).type)
                for field in self._schemas[file]
                if field.type.num_fields and self.schema.get_field_index(field.name) >= 0
            )
            for piece in range(len(self.piece_rows(file))):
                read = functools.partial(self._table, file, range(piece, piece + 1))
                if is_narrower:
                    yield Piece(read)
                else:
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
        # Parquet gives nothing of a struct that has none of the fields that were asked for.
        own -= {self._column_of(name) for name in columns if name not in self._names} - {*table.column_names}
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
            pair = [arrow().schema(_fitted_fields(*two)) for two in ((whole, schema), (schema, whole))]
            whole = arrow().unify_schemas(pair, promote_options="permissive")
        except arrow().ArrowException as error:
            raise _core.FileFormatError(
                f"the columns of {file.name!r} do not fit those of {files[0].name!r}: {error}"
            ) from None
    # A column that some files lack has nulls in their place.
    shared = set(whole.names).intersection(*(schema.names for schema in schemas))
    return arrow().schema([field if field.name in shared else field.with_nullable(True) for field in whole])


def _fitted_fields(fields: Any, others: Any) -> list[Any]:
    kinds = {field.name: field.type for field in others}
    return [field.with_type(_fitted(field.type, kinds.get(field.name, field.type))) for field in fields]


def _fitted(kind: Any, other: Any) -> Any:
    """Adjusts the type so that Arrow can unify it with the other, and then cast both."""
    pa, types = arrow(), arrow().types
    if kind == other or types.is_null(other):
        return kind
    if types.is_dictionary(kind) != types.is_dictionary(other):
        return _fitted(*(each.value_type if types.is_dictionary(each) else each for each in (kind, other)))
    if types.is_integer(kind) and types.is_decimal(other):
        return pa.decimal256(20, 0)
    if types.is_struct(kind) and types.is_struct(other):
        return pa.struct(_fitted_fields(kind, other))
    if all(types.is_list(each) or types.is_large_list(each) for each in (kind, other)):
        item = kind.value_field.with_type(_fitted(kind.value_type, other.value_type))
        return pa.list_(item) if types.is_list(kind) else pa.large_list(item)
    return kind


def _leaf_count(kind: Any) -> int:
    return sum(_leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _partitions(files: Sequence[File]) -> dict[str, Any]:
    """Gives the columns that Hive's folders spell, as in year=2024/, with a value for each file."""
    inside = {name for file in files for name, _ in _spelled(file.relative.split("/"))}
    # Of the folders above those that were listed, only the ones that tell the files apart count.
    above = [dict(_spelled(parts_of(file))) for file in files]
    first = {name: text for each in reversed(above) for name, text in each.items()}
    names = inside | {name for each in above for name, text in each.items() if text != first[name]}
    spelled = [{name: text for name, text in each.items() if name in names} for each in above]
    columns = {}
    for name in dict.fromkeys(name for each in spelled for name in each):
        texts = [each.get(name) for each in spelled]
        given = [text for text in texts if text is not None]
        fits = all(re.fullmatch("-?[0-9]{1,10}", text) and abs(int(text)) < 2**31 for text in given)
        # As numbers, 007 and 7 would be one partition.
        if given and fits and len(set(map(int, given))) == len(set(given)):
            columns[name] = arrow().array([None if text is None else int(text) for text in texts], "int32")
        else:
            columns[name] = arrow().array(texts, "string")
    return columns


def _spelled(parts: list[str]) -> Iterator[tuple[str, str | None]]:
    for folder in parts[:-1]:
        name, equals, text = folder.partition("=")
        if name and equals:
            yield unquote(name), None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text)
