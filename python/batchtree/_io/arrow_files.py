"""Arrow's files and streams, whose chunks are record batches. Local, uncompressed batches are mapped."""

from __future__ import annotations

import bisect
import contextlib
import functools
import json
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.arrow_nesting import arrow
from batchtree._io import arrow_messages
from batchtree._io.arrow_messages import Message
from batchtree._io.chunks import Chunk, Options, grouped
from batchtree._io.places import File, map_concurrently
from batchtree._io.table_chunks import TableChunks, reading

# Joining batches copies them, which is worth it only for those that are smaller than this.
_MAPPED_BYTES = 16 << 10


class _Stored:
    """A file's record batches. Their bytes are those of all the columns, uncompressed."""

    schema: Any
    rows: list[int]
    sizes: list[int]
    is_compressed: bool

    def __init__(self, file: File) -> None:
        self.file = file
        # One mapping serves all its chunks, since a process may have only so many.
        self.mapped = None if file.path is None else file.read()

    def batches(self, pieces: range, columns: Sequence[int]) -> Any:
        """Reads a table with at least the columns of these numbers."""
        raise NotImplementedError

    def sound_columns(self, piece: int) -> Container[str]:
        return ()

    def noted(self, work_out: Any) -> Any:
        """Gives what `work_out` finds.

        That is kept for a remote file, where it takes a request for each batch.
        """
        if self.mapped is not None:
            return work_out()
        return json.loads(bytes(self.file.note("Arrow batches", lambda: json.dumps(work_out()).encode())))


class _Stream(_Stored):
    def __init__(self, file: File) -> None:
        super().__init__(file)
        found = [Message(*message) for message in self.noted(self._messages)]
        self._head = self._bytes(0, found[0].end)
        self._batches = [message for message in found if message.kind == arrow_messages.BATCH]
        self._dictionaries = [message for message in found if message.kind == arrow_messages.DICTIONARY]
        self.schema = arrow().ipc.open_stream(arrow().py_buffer(self._head)).schema
        self._sound_but_for = functools.cache(self._sound_names)
        self.rows = [batch.rows for batch in self._batches]
        self.is_compressed = any(batch.is_compressed for batch in self._batches)
        self.sizes = [batch.end - batch.start for batch in self._batches]
        if self.is_compressed:
            ratio = self.batches(range(1), ()).nbytes / self.sizes[0]
            self.sizes = [int(size * max(ratio, 1)) for size in self.sizes]

    def _messages(self) -> list[Message]:
        mapped = self.mapped
        peek = self.file.peek if mapped is None else lambda start, end: mapped[start:end].tobytes()
        try:
            found = list(arrow_messages.messages(peek, self.file.size))
            if not found:
                raise ValueError("it is empty")
        except _core.Error:
            raise
        except ValueError as error:
            raise _core.FileFormatError(f"cannot load {self.file.name!r}: {error}") from None
        self.file.check()
        return found

    def sound_columns(self, piece: int) -> Container[str]:
        return self._sound_but_for(tuple(self._batches[piece].with_nulls))

    def _sound_names(self, with_nulls: tuple[int, ...]) -> set[str]:
        arrays = [array for field in self.schema for array in _arrays_in(field.type, (field.name,))]
        doubtful = {
            path for number, (path, is_counted) in enumerate(arrays) if number in with_nulls or not is_counted
        }
        names = {True: set[str](), False: set[str]()}
        for path, _ in arrays:
            is_related = any(path[: len(other)] == other or other[: len(path)] == path for other in doubtful)
            names[is_related].add(".".join(path))
        return names[False] - names[True]

    def _bytes(self, start: int, end: int) -> Any:
        return self.file.read(start, end) if self.mapped is None else self.mapped[start:end]

    def batches(self, pieces: range, columns: Sequence[int]) -> Any:
        start = self._batches[pieces[0]].start
        content = self._bytes(start, self._batches[pieces[-1]].end)
        if not self._dictionaries:
            found = arrow().ipc.MessageReader.open_stream(arrow().py_buffer(content))
            read = [arrow().ipc.read_record_batch(message, self.schema) for message in found]
            return arrow().Table.from_batches(read, self.schema)
        current: dict[int, list[Message]] = {}
        for message in self._dictionaries[
            : bisect.bisect(self._dictionaries, start, key=lambda each: each.start)
        ]:
            if not message.is_delta:
                current[message.dictionary] = []
            current.setdefault(message.dictionary, []).append(message)
        needed = sorted(message for some in current.values() for message in some)
        stream = np.concatenate(
            [self._head, *(self._bytes(each.start, each.end) for each in needed), content]
        )
        return arrow().ipc.open_stream(arrow().py_buffer(stream)).read_all()


class _RandomAccess(_Stored):
    def __init__(self, file: File) -> None:
        super().__init__(file)
        with self._opened(()) as reader:
            self.schema = reader.schema
        self.rows, row_bytes = self.noted(self._counted)
        self.sizes = [int(rows * row_bytes) for rows in self.rows]
        self.is_compressed = sum(self.sizes) > 1.1 * file.size

    def _counted(self) -> tuple[list[int], float]:
        """Only reading a batch tells its rows, so it reads one narrow column."""
        widths = [
            kind.bit_width if arrow().types.is_primitive(kind) else 1 << 20 for kind in self.schema.types
        ]
        with self._opened([widths.index(min(widths))] if widths else ()) as reader:
            rows = [reader.get_batch(number).num_rows for number in range(reader.num_record_batches)]
        first = next((number for number, count in enumerate(rows) if count), None)
        return rows, 0 if first is None else self.batches(range(first, first + 1), ()).nbytes / rows[first]

    @contextlib.contextmanager
    def _opened(self, columns: Sequence[int]) -> Iterator[Any]:
        options = arrow().ipc.IpcReadOptions(use_threads=False, included_fields=list(columns) or None)
        with self.file.open() if self.mapped is None else arrow().BufferReader(self.mapped) as source:
            yield arrow().ipc.open_file(source, options=options)

    def batches(self, pieces: range, columns: Sequence[int]) -> Any:
        with self._opened(() if len(columns) == len(self.schema) else columns) as reader:
            return arrow().Table.from_batches([reader.get_batch(piece) for piece in pieces], reader.schema)


class ArrowChunks(TableChunks):
    kind = "Arrow"

    def __init__(self, files: Sequence[File], options: Options) -> None:
        arrow()
        self._stored = map_concurrently(_listed, files)
        super().__init__(files, [stored.schema for stored in self._stored], options)

    def piece_rows(self, file: int) -> Sequence[int]:
        return self._stored[file].rows

    def sound_columns(self, file: int, piece: int) -> Container[str]:
        return self._stored[file].sound_columns(piece)

    def read_pieces(self, file: int, pieces: range, columns: list[str]) -> Any:
        stored, wanted = self._stored[file], {self._column_of(name) for name in columns}
        if stored.mapped is not None:
            stored.file.check()
        table = stored.batches(pieces, [i for i, name in enumerate(stored.schema.names) if name in wanted])
        table = table.select([i for i, name in enumerate(table.column_names) if name in wanted])
        # Arrow's readers trust the offsets in a file.
        table.validate(full=True)
        return table

    @functools.cached_property
    def _listing(self) -> list[tuple[int, range]]:
        most = self.options.chunk_bytes(sum(sum(stored.sizes) for stored in self._stored))
        return [
            (file, range(group[0], group[-1] + 1))
            for file, stored in enumerate(self._stored)
            for group in grouped(
                range(len(stored.sizes)), stored.sizes, _MAPPED_BYTES if _maps(stored) else most
            )
        ]

    def place_of(self, number: int) -> tuple[int, range]:
        return self._listing[number]

    @functools.cached_property
    def chunks(self) -> list[Chunk]:
        chunks, shares = [], None
        for number, (file, pieces) in enumerate(self._listing):
            stored = self._stored[file]
            rows, nbytes = (sum(each[pieces.start : pieces.stop]) for each in (stored.rows, stored.sizes))
            if _maps(stored) and len(pieces) == 1 and rows:
                shares = shares or self._shares(number, stored, nbytes)
                mapped, copied = (int(nbytes * share) for share in shares)
                chunks.append(Chunk(rows, mapped + copied, mapped))
            else:
                chunks.append(Chunk(rows, nbytes))
        return chunks

    def _shares(self, number: int, stored: _Stored, nbytes: int) -> tuple[float, float]:
        """Measures how much of a batch the fields map, and how much they take beside that."""
        sizes = [0, 0]
        for field in self.read(number).values(True, True):
            is_ragged = isinstance(field, _core.Ragged)
            values = np.asarray(field.values if is_ragged else field)
            sizes[not np.may_share_memory(values, stored.mapped)] += values.nbytes
            sizes[1] += 8 * len(field) * is_ragged
        return sizes[0] / nbytes, sizes[1] / nbytes


def _arrays_in(kind: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Yields each array's field of a struct, depth first, and whether a header counts all its nulls."""
    kind, types = getattr(kind, "storage_type", kind), arrow().types
    yield path, not (types.is_dictionary(kind) or types.is_null(kind))
    for child in map(kind.field, range(kind.num_fields)):
        yield from _arrays_in(child.type, (*path, child.name) if types.is_struct(kind) else path)


def _maps(stored: _Stored) -> bool:
    return stored.mapped is not None and not stored.is_compressed


def _listed(file: File) -> _Stored:
    with reading(file):
        return (_RandomAccess if file.peek(0, 6) == b"ARROW1" else _Stream)(file)
