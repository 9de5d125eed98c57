"""Saving and loading whole files."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from batchtree import _core
from batchtree._datasets.sharded import ShardedDataset
from batchtree._dict import TensorDict, encoding
from batchtree._io import stored_values, table_files
from batchtree._io.tables import Columns

StrPath = str | os.PathLike[str]


def save(
    x: Any, path: StrPath, *, compress: bool = False, progress: Callable[[float], object] | None = None
) -> None:
    """Writes an array, or named arrays, in the format of the extension: .safetensors, .npy or .npz.

    The path has its old content until the new is whole and on the disk.

    compress: For npz only.
    progress: Told the share that has been written, from 0 to 1.

    >>> save({"x": np.arange(3)}, "data.npz", compress=True)
    >>> load("data.npz")["x"]
    array([0, 1, 2])
    """
    is_array = stored_values.is_lone_array(x)
    if is_array:
        tree = TensorDict({"data": x})
    else:
        tree = x[:] if isinstance(x, ShardedDataset) else stored_values.as_tree(x, "save")
    plain, encoded = encoding.encode(tree)
    _core.save_file(plain, is_array, encoded, path, bool(compress), progress)


def load(path: StrPath, framework: str | None = None, mmap: bool = True, *, columns: Columns = None) -> Any:
    """Reads safetensors, npy, npz, IDX, Parquet, Arrow, a memmap folder or a sharded dataset, by its content.

    A file with one array gives that array, and any other a `TensorDict`. Nothing is ever unpickled.

    framework: "torch", "numpy", "jax" or "batchtree". The arrays are NumPy's by default.
    mmap: Maps the file where its layout allows. Writing to an array never changes the file.
    columns: For a table, as in `from_table`.

    >>> np.save("x.npy", np.arange(3))
    >>> load("x.npy")
    array([0, 1, 2])
    """
    return load_as(TensorDict, path, framework, bool(mmap), columns)


def load_as(
    dict_type: type[TensorDict], path: StrPath, framework: str | None, mmap: bool, columns: Columns
) -> Any:
    _core.check_framework(framework)
    kind = _core.file_kind(path)
    if kind in table_files.KINDS:
        return table_files.load_table(dict_type, path, kind, framework, mmap, columns)
    if columns is not None:
        raise _core.ArgumentError(f"load: columns= is for tables, and {os.fspath(path)!r} is not one")
    if kind == "dataset":
        if not mmap:
            raise _core.ArgumentError(
                "load: a sharded dataset is always mapped; index it with [:] for a copy"
            )
        return ShardedDataset(path, framework, dict_type)
    return encoding.load_document(dict_type, path, framework, mmap)
