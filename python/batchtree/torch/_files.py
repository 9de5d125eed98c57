"""Reading files, giving torch tensors."""

from __future__ import annotations

from typing import Any

from batchtree._base.paths import StrPath
from batchtree._datasets.sharded import ShardedDataset
from batchtree._io.files import load_as
from batchtree._io.table_choices import Choices, Codes, Columns, Fill
from batchtree._io.tables import table_as
from batchtree.torch._dicts import TensorDict


def load(
    path: StrPath,
    framework: str | None = "torch",
    mmap: bool = True,
    *,
    columns: Columns = None,
    fill: Fill = None,
    codes: Codes = None,
) -> Any:
    """`batchtree.load`, giving torch tensors."""
    return load_as(TensorDict, path, framework, bool(mmap), Choices(columns, fill, codes))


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


def open_dataset(folder: StrPath, framework: str | None = "torch", *, verify: bool = False) -> ShardedDataset:
    """`batchtree.open_dataset`, giving torch tensors."""
    return ShardedDataset(folder, framework, TensorDict, verify=verify)
