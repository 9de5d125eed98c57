"""One call that opens any dataset."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

from batchtree import _core
from batchtree._base.paths import StrPath, expanded
from batchtree._datasets.sharded import ShardedDataset
from batchtree._dict import TensorDict
from batchtree._io import opening
from batchtree._io.chunked_dataset import ChunkedDataset, Source
from batchtree._io.table_choices import Codes, Columns, Fill

Arguments = ParamSpec("Arguments")


def with_framework_second(
    function: Callable[Arguments, ShardedDataset],
) -> Callable[Arguments, ShardedDataset]:
    """Keeps the released `open_dataset(folder, "torch")` working for a folder of shards."""

    @functools.wraps(function)
    def opened(*given: Any, **named: Any) -> ShardedDataset:
        is_framework = len(given) == 2 and isinstance(given[1], str | None) and "framework" not in named
        if (
            is_framework
            and given[1] in (None, "torch", "numpy", "jax", "batchtree")
            and _holds_shards(given[0])
        ):
            given, named = given[:1], named | {"framework": given[1]}
        return function(*given, **named)

    return opened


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
    framework: str | None = None,
    verify: bool = False,
    folder: StrPath | None = None,
) -> ShardedDataset:
    """The rows of Parquet, Arrow, WebDataset tars, HDF5, Zarr or our own shards, read where they lie.

    The result has a length and random access, and a `DataLoader` reads it natively. Shuffle one that is
    larger than its cache with `shuffle="blocks"`.

    source: A file, a folder, a glob, a pattern such as "part-{000..099}.tar", a URL, or a list of those.
    columns: The columns or arrays to keep, or what to make of them, as in `from_table`.
    cache_dir: Where remote data is kept. The ranks on a machine share it.
    cache_bytes: The most to keep there, and the most decoded rows to keep in memory, as 2**30 or "1GB".
    storage_options: For fsspec, such as credentials.
    fill, codes: For tables, as in `from_table`.
    episodes: For HDF5 and Zarr, a pattern such as "data/demo_*". The groups that match are joined, and a
        field "episode" numbers them.
    verify: For shards, first compares each with its checksum.
    folder: Another name for `source`.

    >>> import pandas as pd
    >>> pd.DataFrame({"id": [0, 1, 2]}).to_parquet("part-0.parquet")
    >>> [batch["id"] for batch in DataLoader(open_dataset("part-*.parquet"), batch_size=2)]
    [array([0, 1]), array([2])]
    """
    options = {"fill": fill, "codes": codes, "episodes": episodes}
    storage = (cache_dir, cache_bytes, storage_options)
    return open_as(TensorDict, source, folder, columns, storage, options, framework, verify)


def open_as(
    dict_type: type[TensorDict],
    source: Any,
    folder: Any,
    columns: Columns,
    storage: tuple[Any, Any, Any],
    options: dict[str, Any],
    framework: str | None,
    verify: bool,
) -> ShardedDataset:
    if (source is None) == (folder is None):
        raise _core.DTypeError("open_dataset: expected one source, such as a path")
    source = folder if source is None else source
    if all(option is None for option in (columns, *options.values())) and _holds_shards(source):
        return ShardedDataset(source, framework, dict_type, verify=verify)
    return ChunkedDataset(
        source, columns, *storage, **options, framework=framework, verify=verify, _dict_type=dict_type
    )


def _holds_shards(source: Any) -> bool:
    """Whether the source is a folder of shards, or is best explained as one whose shards are broken."""
    if not opening.is_plain_path(source):
        return False
    path = expanded(source, "open_dataset")
    return os.path.isdir(path) and (
        opening.has_only_shards(path) or _core.file_kind(path) == "memmap" or opening.has_our_manifest(path)
    )
