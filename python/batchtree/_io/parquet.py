"""Parquet files, whose chunks are row groups."""

from __future__ import annotations

import bisect
import functools
import io
import os
from collections.abc import Sequence
from typing import Any

from batchtree import _core
from batchtree._arrays.arrow_nesting import arrow
from batchtree._io.chunks import Chunk, Options, grouped
from batchtree._io.parquet_footers import (
    column_chunk,
    open_parquet,
    range_index,
    statistics_of,
    with_index_column,
    with_index_field,
)
from batchtree._io.places import File, map_concurrently
from batchtree._io.table_chunks import TableChunks, reading

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "INT64": 8, "INT96": 8, "FLOAT": 4, "DOUBLE": 8}
_OFFSET_BYTES = 8


class ParquetChunks(TableChunks):
    kind = "Parquet"

    def __init__(self, files: Sequence[File], options: Options) -> None:
        arrow()
        self._footers, schemas = zip(*map_concurrently(_footer, files), strict=True)
        self._rows = [
            [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
            for footer in self._footers
        ]
        self._indices = [
            range_index(schema, sum(rows)) for schema, rows in zip(schemas, self._rows, strict=True)
        ]
        super().__init__(files, list(map(with_index_field, schemas, self._indices)), options)

    def piece_rows(self, file: int) -> Sequence[int]:
        return self._rows[file]

    def footer(self, file: int) -> Any:
        return self._footers[file]

    @functools.cached_property
    def _listing(self) -> list[tuple[int, range, Chunk]]:
        sizes = []
        for footer in self._footers:
            leaves = _leaves(footer, self.plan.columns)
            groups = map(footer.row_group, range(footer.num_row_groups))
            sizes.append(
                [sum(_decoded_bytes(column_chunk(group, leaf)) for leaf in leaves) for group in groups]
            )
        # Each chunk costs a call of Python, so small row groups are read together.
        most = self.options.chunk_bytes(sum(map(sum, sizes)))
        return [
            (
                file,
                range(groups[0], groups[-1] + 1),
                Chunk(sum(self._rows[file][group] for group in groups), sum(own[group] for group in groups)),
            )
            for file, own in enumerate(sizes)
            for groups in grouped(range(len(own)), own, most)
        ]

    @property
    def chunks(self) -> list[Chunk]:
        return [chunk for _, _, chunk in self._listing]

    def place_of(self, number: int) -> tuple[int, range]:
        return self._listing[number][:2]

    def read_pieces(self, file: int, pieces: range, columns: list[str]) -> Any:
        stored, footer = self.files[file], self._footers[file]
        if stored.path is None:
            source = _Fetched(stored, _ranges(footer, pieces, _leaves(footer, columns)))
        else:
            stored.check()
            source = arrow().OSFile(os.fsencode(stored.path))
        with source:
            table = _row_groups(open_parquet(source, footer), pieces, columns)
        if stored.path is not None:
            stored.check()
        if (index := self._indices[file]) is None or index[0] not in columns:
            return table
        return with_index_column(table, index, sum(self._rows[file][: pieces.start]))


def _row_groups(opened: Any, groups: range, columns: list[str]) -> Any:
    try:
        # The loader's threads read several chunks at once, so Arrow's would only compete with them.
        return opened.read_row_groups(groups, columns, use_threads=False)
    except arrow().ArrowNotImplementedError:
        # Arrow cannot read over 2 GiB of a struct's binary at once, nor join nested dictionaries.
        batches = [batch for group in groups for batch in opened.iter_batches(64, [group], columns, False)]
        return arrow().Table.from_batches(batches)


def _footer(file: File) -> tuple[Any, Any]:
    """Reads the metadata and the schema. Arrow's own reader would fetch 64 KiB of each file to find them."""

    def fetch() -> bytes:
        tail = file.peek(max(file.size - 8, 0), file.size)
        size = int.from_bytes(tail[:4], "little") + 8
        if not tail.endswith((b"PAR1", b"PARE")) or size + 4 > file.size:
            cause = (
                "it is empty"
                if file.size == 0
                else "it has no Parquet footer, so it is cut short or is not Parquet"
            )
            raise _core.FileFormatError(f"cannot load {file.name!r}: {cause}")
        content = file.peek(file.size - size, file.size)
        file.check()
        return content

    content = fetch() if file.path is not None else file.note("Parquet footer", fetch)
    with reading(file):
        opened = open_parquet(arrow().BufferReader(b"PAR1" + bytes(content)))
        footer = opened.metadata
        if any(footer.row_group(group).num_rows < 0 for group in range(footer.num_row_groups)):
            raise _core.FileFormatError(
                f"cannot load {file.name!r}: a row group has a negative number of rows"
            )
        return footer, opened.schema_arrow


def _leaves(footer: Any, columns: Sequence[str]) -> list[int]:
    """Gives the numbers of the stored columns that these names stand for."""
    names, prefixes = set(columns), tuple(f"{name}." for name in columns)
    paths = (footer.schema.column(leaf).path for leaf in range(footer.num_columns))
    return [leaf for leaf, path in enumerate(paths) if path in names or path.startswith(prefixes)]


def _decoded_bytes(column: Any) -> int:
    count: int = max(column.num_values, 0)
    if column.physical_type in _WIDTHS:
        return count * _WIDTHS[column.physical_type]
    nbytes: int = max(column.total_uncompressed_size, 0)
    # A dictionary hides the size of its values, of which the statistics show two.
    if column.has_dictionary_page and (statistics := statistics_of(column)) and statistics.has_min_max:
        nbytes = max(nbytes, count * (len(statistics.min_raw) + len(statistics.max_raw)) // 2)
    return nbytes + count * _OFFSET_BYTES


def _ranges(footer: Any, groups: range, leaves: list[int]) -> list[tuple[int, int]]:
    """Finds the columns' byte ranges.

    Neighbours are one request, unless much that is unwanted lies between.
    """
    spans = []
    for column in (column_chunk(footer.row_group(group), leaf) for group in groups for leaf in leaves):
        start = column.data_page_offset
        if column.has_dictionary_page and 0 < column.dictionary_page_offset < start:
            start = column.dictionary_page_offset
        spans.append((start, start + column.total_compressed_size))
    gap = min(sum(end - start for start, end in spans) // (8 * max(len(spans), 1)), 1 << 20)
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1] + gap:
            start, end = joined[-1][0], max(joined.pop()[1], end)
        joined.append((start, end))
    return joined


class _Fetched(io.RawIOBase):
    """A remote file of which some ranges have been fetched, side by side, before Arrow asks for them."""

    def __init__(self, file: File, ranges: list[tuple[int, int]]) -> None:
        self._file, self._position = file, 0
        self._starts = [start for start, _ in ranges]
        self._contents = map_concurrently(lambda span: file.read(*span), ranges, 4)

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> Any:
        start = self._position
        end = self._position = max(self._file.size if size < 0 else min(start + size, self._file.size), start)
        number = bisect.bisect_right(self._starts, start) - 1
        if number < 0 or end - self._starts[number] > len(self._contents[number]):
            return memoryview(self._file.read(start, end))
        return memoryview(self._contents[number][start - self._starts[number] : end - self._starts[number]])
