"""Show the tree, shapes, dtypes and sizes."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from typing import Any

from batchtree import _core
from batchtree._cli import source
from batchtree._trees.summary import Summary, as_lines, joined, printable, summarize


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--verify", action="store_true", help="read every byte, compare checksums and decode images"
    )


def run(options: argparse.Namespace) -> None:
    path = options.path
    data = source.read(path, verify=options.verify)
    kind, is_sharded = data.kind, data.shards is not None
    summary: Summary = {}
    image_keys: dict[Any, None] = {}
    for part in data.parts():
        described = summarize(next(iter(part.values())) if data.is_array else part)
        summary = joined(summary, described) if summary else described
        if options.verify and not data.is_array:
            fields = source.fields_of(part)
            image_keys |= dict.fromkeys(key for key in fields if source.holds_image_files(fields[key]))
    broken = [message for key in image_keys for message in _broken_images(data, key)]
    if options.json:
        about = {"path": path, "kind": kind}
        about |= {"shards": data.shards, "metadata": data.metadata} if is_sharded else {}
        about |= {"verified": options.verify and not broken} | ({"broken": broken} if broken else {})
        print(json.dumps(about | summary, indent=2))
    else:
        label = f"{path} ({kind}, shards={data.shards})" if is_sharded else f"{path} ({kind})"
        verdict = ["verified"] if options.verify and not broken else map(printable, broken)
        print(*as_lines(summary, label), *verdict, sep="\n")
    if broken:
        raise _core.FileFormatError(f"{path!r} has broken images: {len(broken)}")


def _broken_images(data: source.Source, key: Any) -> Iterator[str]:
    first_row = 0
    for part in data.parts():
        column = part.get(key)
        yield from _core.broken_images(column, first_row)
        first_row += len(column)
