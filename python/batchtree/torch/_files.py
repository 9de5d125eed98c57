"""Reading files, giving torch tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchtree._base.paths import StrPath
from batchtree._datasets.sharded import ShardedDataset
from batchtree._io.chunked_dataset import Source
from batchtree._io.chunks import checked_options
from batchtree._io.files import load_as
from batchtree._io.open_dataset import open_as, with_framework_second
from batchtree._io.table_choices import Choices, Codes, Columns, Fill
from batchtree._io.tables import table_as
from batchtree._io.whole_sources import load_source
from batchtree.torch._dicts import TensorDict


def load(
    path: Source,
    framework: str | None = "torch",
    mmap: bool = True,
    *,
    columns: Columns = None,
    fill: Fill = None,
    codes: Codes = None,
    episodes: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    dtype: Any = None,
) -> Any:
    """`batchtree.load`, giving torch tensors."""
    choices, options = Choices(columns, fill, codes), checked_options("load", columns, fill, codes, episodes)

    def load_file(file: StrPath) -> Any:
        return load_as(TensorDict, file, framework, bool(mmap), choices, dtype)

    return load_source(
        TensorDict, path, framework, mmap, options, storage_options, load_file, is_raw=dtype is not None
    )


def from_table(
    table: Any,
    columns: Columns = None,
    *,
    framework: str | None = "torch",
    fill: Fill = None,
    codes: Codes = None,
) -> Any:
    """`batchtree.from_table`, giving torch tensors. torch cannot share memory that is read-only."""
    return table_as(TensorDict, table, Choices(columns, fill, codes), framework)


@with_framework_second
def open_dataset(
    source: Source | None = None,
    columns: Columns = None,
    cache_dir: StrPath | None = None,
    cache_bytes: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    *,
    fill: Fill = None,
    codes: Codes = None,
    episodes: str | None = None,
    framework: str | None = "torch",
    verify: bool = False,
    folder: StrPath | None = None,
) -> ShardedDataset:
    """`batchtree.open_dataset`, giving torch tensors."""
    options = {"fill": fill, "codes": codes, "episodes": episodes}
    storage = (cache_dir, cache_bytes, storage_options)
    return open_as(TensorDict, source, folder, columns, storage, options, framework, verify)
