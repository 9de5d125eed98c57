"""Show the tree, shapes, dtypes and sizes."""

from __future__ import annotations

import argparse
import functools
import json
from collections.abc import Iterator
from typing import Any

from batchtree import _core
from batchtree._cli import source
from batchtree._datasets.sharded import ShardedDataset
from batchtree._trees.summary import as_lines, joined, printable, summarize


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--verify", action="store_true", help="read every byte, compare checksums and decode images"
    )


def run(options: argparse.Namespace) -> None:
    path = options.path
    kind, data = source.read(path, verify=options.verify)
    is_sharded = isinstance(data, ShardedDataset)
    parts = list(data._shards()) if is_sharded else [data]
    summary = functools.reduce(joined, map(summarize, parts))
    broken = list(_broken_images(parts)) if options.verify else []
    if options.json:
        about = {"path": path, "kind": kind}
        about |= {"shards": data.num_shards, "metadata": data.metadata} if is_sharded else {}
        about |= {"verified": options.verify and not broken} | ({"broken": broken} if broken else {})
        print(json.dumps(about | summary, indent=2))
    else:
        label = f"{path} ({kind}, shards={data.num_shards})" if is_sharded else f"{path} ({kind})"
        verdict = ["verified"] if options.verify and not broken else map(printable, broken)
        print(*as_lines(summary, label), *verdict, sep="\n")
    if broken:
        raise _core.FileFormatError(f"{path!r} has broken images: {len(broken)}")


def _broken_images(parts: list[Any]) -> Iterator[str]:
    if not isinstance(parts[0], _core.TensorDict):
        return
    for key in source.fields_of(parts[0]):
        columns = [part.get(key) for part in parts]
        if any(map(source.holds_image_files, columns)):
            first_row = 0
            for column in columns:
                yield from _core.broken_images(column, first_row)
                first_row += len(column)
