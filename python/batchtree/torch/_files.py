"""Reading files, giving torch tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchtree._base.paths import StrPath
from batchtree._datasets.sharded import ShardedDataset
from batchtree._io.chunked_dataset import Source
from batchtree._io.files import load_as
from batchtree._io.open_dataset import open_as, with_framework_second
from batchtree._io.table_choices import Choices, Codes, Columns, Fill
from batchtree._io.tables import table_as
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
    return load_as(TensorDict, path, framework, mmap, columns, fill, codes, episodes, storage_options, dtype)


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
