"""Saving and loading whole files."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from batchtree import _core
from batchtree._base.paths import StrPath, expanded
from batchtree._base.warning import warn_user
from batchtree._datasets.sharded import ShardedDataset
from batchtree._dict import TensorDict, encoding
from batchtree._io import stored_values, table_files
from batchtree._io.chunked_dataset import Source
from batchtree._io.chunks import checked_options
from batchtree._io.raw_files import load_raw
from batchtree._io.table_choices import Choices, Codes, Columns, Fill
from batchtree._io.whole_sources import load_source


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
    path = expanded(path, "save")
    if progress is not None and not callable(progress):
        raise _core.DTypeError(f"save: progress must be a function, not {type(progress).__name__}")
    is_array = stored_values.is_lone_array(x)
    if is_array:
        tree = TensorDict({"data": x})
    else:
        tree = x[:] if isinstance(x, ShardedDataset) else stored_values.as_tree(x, "save")
    plain, encoded = encoding.encode(tree)
    _core.save_file(plain, is_array, encoded, path, bool(compress), progress)


def load(
    path: Source,
    framework: str | None = None,
    mmap: bool = True,
    *,
    columns: Columns = None,
    fill: Fill = None,
    codes: Codes = None,
    episodes: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    dtype: Any = None,
) -> Any:
    """Reads safetensors, npy, npz, IDX, Parquet, Arrow, CSV, a memmap folder or a sharded dataset.

    A file with one array gives that array, and any other a `TensorDict`. Nothing is ever unpickled.
    It also reads whole any source that `open_dataset` takes, and joins the rows of several files.

    framework: "torch", "numpy", "jax" or "batchtree". The arrays are NumPy's by default.
    mmap: Maps the file where its layout allows. Writing to an array never changes the file.
    columns, fill, codes: For a table, as in `from_table`.
    episodes, storage_options: As in `open_dataset`.
    dtype: Takes the whole file as a flat array of these values, as a raw file of tokens is.

    >>> np.save("x.npy", np.arange(3))
    >>> load("x.npy")
    array([0, 1, 2])
    """
    return load_as(TensorDict, path, framework, mmap, columns, fill, codes, episodes, storage_options, dtype)


def load_as(
    dict_type: type[TensorDict],
    source: Source,
    framework: str | None,
    mmap: bool,
    columns: Columns,
    fill: Fill,
    codes: Codes,
    episodes: str | None,
    storage_options: Mapping[str, Any] | None,
    dtype: Any,
) -> Any:
    if isinstance(mmap, str) and mmap not in ("r", "c"):
        raise _core.ArgumentError(
            f"load: mmap must be True or False, not {mmap!r}; writes never reach the file"
        )
    choices, options = Choices(columns, fill, codes), checked_options("load", columns, fill, codes, episodes)

    def load_file(file: StrPath) -> Any:
        return _load_file(dict_type, file, framework, mmap, choices, dtype)

    return load_source(
        dict_type, source, framework, mmap, options, storage_options, load_file, is_raw=dtype is not None
    )


def _load_file(
    dict_type: type[TensorDict],
    path: StrPath,
    framework: str | None,
    mmap: bool,
    choices: Choices,
    dtype: Any,
) -> Any:
    path, access = expanded(path, "load"), "private_map" if mmap else "copy"
    _core.check_framework(framework)
    kind = table_files.file_kind(path) if dtype is None else "raw"
    if kind in table_files.KINDS:
        return table_files.KINDS[kind](path, access, choices).load(dict_type, framework)
    if choices.given:
        raise _core.ArgumentError(f"load: {choices.given}= is for tables, and {path!r} is not one")
    if kind == "dataset":
        if not mmap:
            raise _core.ArgumentError(
                "load: a sharded dataset is always mapped; index it with [:] for a copy"
            )
        return ShardedDataset(path, framework, dict_type)
    if dtype is None:
        document = _core.load_file(path, access, dict_type, framework)
    else:
        document = load_raw(dict_type, path, framework, access, dtype)
    tree, is_array, _ = document
    encoding.decode(document, path, framework)
    if framework == "torch" and _is_read_only(tree):
        warn_user(
            f"{path!r} is mapped read-only, since the system will not promise the memory for writing to it. "
            "torch cannot share such memory, so take rows before you take tensors"
        )
        if is_array:
            return next(iter(_core.read_only_entries(tree).values()))
    return next(iter(tree.values())) if is_array else tree


def _is_read_only(tree: TensorDict) -> bool:
    arrays = _core.converted_dict(tree, "batchtree").values(True, True)
    return any(_core.mapped_as(array) == "read_only" for array in arrays[:1])
