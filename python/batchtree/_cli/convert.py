"""Write the same data in another format."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Callable
from typing import Any

from batchtree import _core
from batchtree._cli import source
from batchtree._cli.progress import progress_bar
from batchtree._datasets.sharded import ShardedDataset
from batchtree._dict import TensorDict
from batchtree._io.files import save
from batchtree._io.sharded import DatasetWriter
from batchtree._io.stored_values import is_lone_array
from batchtree._trees.summary import summarize

_STEP_BYTES = 16 << 20
_STEP_ROWS = 1 << 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN")
    parser.add_argument(
        "target", metavar="OUT", help="a .safetensors, .npy or .npz file, or a folder for a sharded dataset"
    )
    parser.add_argument("--columns", nargs="+", metavar="NAME", help="the columns of a table to keep")
    parser.add_argument("--compress", action="store_true", help="compress an npz file")
    parser.add_argument("--memmap", action="store_true", help="make OUT one of tensordict's memmap folders")
    parser.add_argument(
        "--shard-bytes", type=int, default=_core.shard_bytes, metavar="N", help="the size of a shard"
    )


def run(options: argparse.Namespace) -> None:
    (kind, data), target = source.read(options.source, columns=options.columns), options.target
    is_folder = options.memmap or os.path.isdir(target) or not os.path.splitext(target)[1]
    if is_folder and options.compress:
        raise _core.ArgumentError("only an npz file can be compressed")
    if is_folder and is_lone_array(data):
        data = TensorDict({"data": data}, data.shape[:1])
    metadata = data.metadata if isinstance(data, ShardedDataset) else {}
    if kind == "image folder":
        metadata = {"classes": json.dumps(data.classes)}
    with progress_bar() as show:
        if options.memmap:
            (data[:] if isinstance(data, ShardedDataset) else data).memmap(target)
        elif is_folder:
            _write_shards(data, target, options.shard_bytes, metadata, show)
        else:
            save(data, target, compress=options.compress, progress=show)


def _write_shards(
    data: Any, folder: str, shard_bytes: int, metadata: dict[str, str], show: Callable[[float], None]
) -> None:
    if isinstance(data, TensorDict) and not data.batch_size:
        raise _core.ShapeError("a dataset needs rows, and these arrays do not share their first size")
    step = min(max(_STEP_BYTES // max(summarize(data[:1])["bytes"], 1), 1), _STEP_ROWS)
    # Small enough for the bar to move, since files have no size yet.
    step = min(step, max(len(data) // 200, 64))
    with DatasetWriter(folder, shard_bytes=shard_bytes, metadata=metadata) as writer:
        for row in range(0, max(len(data), 1), step):
            show(row / max(len(data), 1))
            writer.append(data[row : row + step])
