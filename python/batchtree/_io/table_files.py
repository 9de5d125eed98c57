"""Parquet and Arrow files, read through pyarrow."""

from __future__ import annotations

import importlib
import os
from typing import Any

from batchtree import _core
from batchtree._dict import TensorDict
from batchtree._io.tables import Columns, arrow, named_columns, table_as

KINDS = ("Parquet", "Arrow", "Arrow stream")


def load_table(
    dict_type: type[TensorDict],
    path: str | os.PathLike[str],
    kind: str,
    framework: str | None,
    mmap: bool,
    columns: Columns,
) -> TensorDict:
    pyarrow = arrow()
    content = _core.file_bytes(path, mmap).numpy()
    try:
        table = _read(pyarrow.BufferReader(pyarrow.py_buffer(content)), kind, columns)
        # Arrow's readers trust the offsets in a file.
        table.validate(full=True)
    except MemoryError:
        raise
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise _core.FileFormatError(f"cannot load {os.fspath(path)!r}: {error}") from None

    def writable(array: Any) -> Any:
        """Arrow's arrays are read-only, but the content is a private copy."""
        start = array.ctypes.data - content.ctypes.data
        if 0 <= start <= len(content) - array.nbytes:
            return content[start : start + array.nbytes].view(array.dtype)
        return array if array.flags.writeable else array.copy()

    try:
        return table_as(dict_type, table, columns, framework, writable)
    except _core.Error as error:
        _core.add_context(error, f"{os.fspath(path)!r}: ")
        raise


def _read(source: Any, kind: str, columns: Columns) -> Any:
    if kind != "Parquet":
        ipc = arrow().ipc
        return (ipc.open_file if kind == "Arrow" else ipc.open_stream)(source).read_all()
    file = importlib.import_module("pyarrow.parquet").ParquetFile(source)
    wanted = None if columns is None else list(dict.fromkeys(named_columns(columns)))
    # With one that is not there it reads them all, so that the error can list them.
    return file.read(wanted if set(wanted or ()) <= set(file.schema_arrow.names) else None)
