"""Parquet and Arrow files, read through pyarrow."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterable, Iterator
from typing import Any

from batchtree import _core
from batchtree._dict import TensorDict
from batchtree._io.tables import Columns, arrow, named_columns, table_as

KINDS = ("Parquet", "Arrow", "Arrow stream")
_PIECE_BYTES = 4 << 20
_PIECE_ROWS = 1 << 16


def load_table(
    dict_type: type[TensorDict], path: str, kind: str, framework: str | None, access: str, columns: Columns
) -> TensorDict:
    content = _core.file_bytes(path, access).numpy()
    with _reading(path):
        file = _opened(content, kind)
        table = file.read(_wanted(file, columns)) if kind == "Parquet" else file.read_all()
        # Arrow's readers trust the offsets in a file.
        table.validate(full=True)

    def writable(array: Any) -> Any:
        """Arrow's arrays are read-only, but the content is a private copy."""
        start = array.ctypes.data - content.ctypes.data
        if 0 <= start <= len(content) - array.nbytes:
            return content[start : start + array.nbytes].view(array.dtype)
        return array if array.flags.writeable else array.copy()

    with _naming(path):
        return table_as(dict_type, table, columns, framework, writable)


def table_pieces(path: str, kind: str, access: str, columns: Columns) -> Iterator[TensorDict]:
    """The rows in at least one piece, each of a size that does not depend on the file's."""
    content = _core.file_bytes(path, access).numpy()
    with _reading(path):
        file = _opened(content, kind)
        if kind == "Parquet":
            wanted = _wanted(file, columns)
            schema, batches = file.read_row_groups([], wanted).schema, _parquet_batches(file, wanted)
        else:
            schema = file.schema
            batches = map(file.get_batch, range(file.num_record_batches)) if kind == "Arrow" else file
        for group in _even_groups(batches):
            table = arrow().Table.from_batches(group, schema)
            with _naming(path):
                piece = table_as(TensorDict, table, columns, "batchtree")
            yield piece
            _core.passed_over(max(table.nbytes, _PIECE_BYTES))


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, _core.Error):
        raise
    except (arrow().ArrowException, OSError, UnicodeError) as error:
        raise _core.FileFormatError(f"cannot load {path!r}: {error}") from None


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except _core.Error as error:
        _core.add_context(error, f"{path!r}: ")
        raise


def _opened(content: Any, kind: str) -> Any:
    source = arrow().BufferReader(arrow().py_buffer(content))
    if kind == "Parquet":
        return importlib.import_module("pyarrow.parquet").ParquetFile(source)
    return (arrow().ipc.open_file if kind == "Arrow" else arrow().ipc.open_stream)(source)


def _wanted(file: Any, columns: Columns) -> list[str] | None:
    wanted = None if columns is None else list(dict.fromkeys(named_columns(columns)))
    # With one that is not there it reads them all, so that the error can list them.
    return wanted if set(wanted or ()) <= set(file.schema_arrow.names) else None


def _rows_for(rows: int, size: int) -> int:
    return min(max(_PIECE_BYTES * rows // max(size, 1), 1), _PIECE_ROWS)


def _parquet_batches(file: Any, wanted: list[str] | None) -> Iterator[Any]:
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        yield from file.iter_batches(_rows_for(group.num_rows, group.total_byte_size), [number], wanted)


def _even_groups(batches: Iterable[Any]) -> Iterator[list[Any]]:
    """Cuts up large batches and gathers small ones. The last group may be empty."""
    group: list[Any] = []
    size = 0
    for batch in batches:
        batch.validate(full=True)
        step = _rows_for(len(batch), batch.nbytes)
        for start in range(0, len(batch), step):
            if size >= _PIECE_BYTES or len(group) >= 1024:
                yield group
                group, size = [], 0
            group.append(batch.slice(start, step))
            size += group[-1].nbytes
    yield group
