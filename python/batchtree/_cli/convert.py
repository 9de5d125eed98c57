"""Write the same data in another format."""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from batchtree import _core
from batchtree._base.paths import expanded
from batchtree._base.sizes import byte_count
from batchtree._base.text import printable
from batchtree._cli import source
from batchtree._cli.progress import progress_bar
from batchtree._dict import TensorDict, encoding
from batchtree._io.sharded import DatasetWriter
from batchtree._io.table_choices import Choices, FillText
from batchtree._trees.summary import summarize

_STEP_BYTES = 16 << 20
_STEP_ROWS = 1 << 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN")
    parser.add_argument(
        "target", metavar="OUT", help="a .safetensors, .npy or .npz file, or a folder for a sharded dataset"
    )
    parser.add_argument("--columns", nargs="+", metavar="NAME", help="the columns of a table to keep")
    parser.add_argument(
        "--fill", nargs="+", type=_assignment, metavar="NAME=VALUE", help="the value for a column's nulls"
    )
    parser.add_argument(
        "--codes", nargs="+", metavar="NAME", help="the columns of categories to store as int64"
    )
    parser.add_argument("--episodes", metavar="PATTERN", help="the groups of HDF5 or Zarr to join")
    parser.add_argument("--compress", action="store_true", help="compress an npz file")
    parser.add_argument(
        "--max-side", type=int, metavar="N", help="shrink the images that are wider or higher than this"
    )
    parser.add_argument("--memmap", action="store_true", help="make OUT one of tensordict's memmap folders")
    parser.add_argument(
        "--shard-bytes",
        type=_size,
        default=_core.shard_bytes,
        metavar="SIZE",
        help="the size of a shard, such as 64MB",
    )


def _size(text: str) -> int:
    try:
        return byte_count(text, "it")
    except _core.Error as error:
        raise argparse.ArgumentTypeError(error.args[0]) from None


def _assignment(text: str) -> tuple[str, FillText]:
    name, sign, value = text.partition("=")
    if not sign:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE but got {text!r}")
    return name, FillText(value)


def run(options: argparse.Namespace) -> None:
    choices = Choices(options.columns, options.fill and dict(options.fill), options.codes)
    data, target = (
        source.read(options.source, choices=choices, episodes=options.episodes),
        expanded(options.target, "convert"),
    )
    is_folder = options.memmap or os.path.isdir(target) or not os.path.splitext(target)[1]
    if is_folder and options.compress:
        raise _core.ArgumentError("only an npz file can be compressed")
    if options.shard_bytes != _core.shard_bytes and (options.memmap or not is_folder):
        print("batchtree: --shard-bytes has no effect, since OUT is no sharded dataset", file=sys.stderr)
    if options.codes and (options.memmap or not is_folder):
        raise _core.ArgumentError(
            "--codes needs a sharded dataset as OUT, since only that keeps the vocabularies"
        )
    if data.table is not None:
        data.table.warn()
        if categories := data.table.plan.categories:
            data.metadata = data.metadata | {"categories": json.dumps(categories, default=str)}
    if options.max_side is not None:
        data = _shrinking(data, options.max_side)
    replaced = _replaced(target)
    with progress_bar() as show:
        if is_folder and not options.memmap:
            with DatasetWriter(target, shard_bytes=options.shard_bytes, metadata=data.metadata) as writer:
                for rows in _steps(data, show):
                    writer.append(rows)
        elif options.memmap:
            _core.write_memmap(*_whole(data), target, None, "read_only", progress=show)
        else:
            tree, encoded = _whole(data)
            _core.save_file(tree, data.is_array, encoded, target, options.compress, show)
    if replaced:
        print(printable(f"batchtree: replaced the {replaced} that was at {target!r}"), file=sys.stderr)


def _shrinking(data: source.Source, max_side: int) -> source.Source:
    fields = source.fields_of(next(iter(data.parts())))
    keys = [key for key, field in fields.items() if source.holds_image_files(field)]
    if len(keys) != 1:
        # Blending would spoil a mask, and leaving it out would part it from its image.
        raise _core.ArgumentError(f"--max-side needs one field of image files, but there are {len(keys)}")
    # A step has enough rows that the threads seldom wait for each other.
    step = 32 * _core.get_num_threads()

    def parts() -> Iterator[Any]:
        done = 0
        for part in (_with_rows(data, part) for part in data.parts()):
            for start in range(0, max(len(part), 1), step):
                rows = part[start : start + step].copy()
                yield rows.set(keys[0], _core.shrunk_images(rows.get(keys[0]), max_side, done + start))
            done += len(part)

    return dataclasses.replace(data, parts=parts)


def _replaced(target: str) -> str | None:
    if not os.path.isdir(target):
        return "file" if os.path.exists(target) else None
    return {"dataset": "dataset", "memmap": "memmap folder"}.get(_core.file_kind(target))


def _with_rows(data: source.Source, part: Any) -> Any:
    if data.is_array and not part.batch_size:
        part.batch_size = next(iter(part.values())).shape[:1]
    return part


def _steps(data: source.Source, show: Callable[[float], None]) -> Iterator[Any]:
    """Yields the rows, a few megabytes at a time."""
    done = 0
    for part in data.parts():
        if not _with_rows(data, part).batch_size:
            raise _core.ShapeError("a dataset needs rows, and these arrays do not share their first size")
        # Files have no size yet, so few are read at a time.
        step, start = 64 if data.kind == "image folder" else _STEP_ROWS, 0
        while start < max(len(part), 1):
            size = summarize(part[start : start + step])["bytes"]
            rows = step
            while size > _STEP_BYTES and rows > 1:
                rows = max(min(rows, len(part) - start) * _STEP_BYTES // size // 2, 1)
                size = summarize(part[start : start + rows])["bytes"]
            show((done + start) / data.rows if data.rows else 0)
            yield part[start : start + rows]
            _core.passed_over(size)
            start += rows
        done += len(part)


def _whole(data: source.Source) -> tuple[Any, list[encoding.Encoded]]:
    """Gives one dict and its encodings.

    Parts are joined in scratch files, since they may not fit in memory.
    """
    parts = iter(_steps(data, lambda _share: None) if data.kind == "image folder" else data.parts())
    first, encoded = encoding.encode(_with_rows(data, next(parts)))
    if (second := next(parts, None)) is None:
        return first, encoded
    spool = _core.Spool()
    spool.append(first)
    for part in itertools.chain([second], parts):
        spool.append(encoding.encode(part)[0])
    return spool.joined(TensorDict), encoded
