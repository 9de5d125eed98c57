"""Show the tree, shapes, dtypes, nulls and sizes."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
from collections.abc import Iterator
from typing import Any

from batchtree import _core
from batchtree._base.text import printable
from batchtree._cli import source
from batchtree._cli.table_summary import summarize_table, total_bytes
from batchtree._dict import TensorDict
from batchtree._io import opening
from batchtree._io.array_chunks import ArrayChunks
from batchtree._io.chunks import Options
from batchtree._io.places import Folder, Store
from batchtree._io.table_choices import Choices
from batchtree._trees.summary import Summary, as_lines, joined, summarize


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH")
    parser.add_argument("--episodes", metavar="PATTERN", help="the groups of HDF5 or Zarr to join")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--verify", action="store_true", help="read every byte, compare checksums and decode images"
    )


def run(options: argparse.Namespace) -> None:
    path = options.path
    data = source.read(path, verify=options.verify, episodes=options.episodes)
    kind, is_sharded = data.kind, data.shards is not None
    summary = _summary(data, path, reads=options.verify)
    _add_labels(summary, data.metadata)
    broken = list(_broken_images(_loadable(data, summary, options))) if options.verify else []
    if options.json:
        about: dict[str, Any] = {"path": Store.shown(path), "kind": kind}
        about |= {"shards": data.shards, "metadata": data.metadata} if is_sharded else {}
        about |= {"verified": options.verify and not broken} | ({"broken": broken} if broken else {})
        print(json.dumps(about | summary, indent=2))
    else:
        label = f"{Store.shown(path)} ({kind}{f', shards={data.shards}' * is_sharded})"
        verdict = ["verified"] if options.verify and not broken else map(printable, broken)
        print(*as_lines(summary, label), *verdict, sep="\n")
    if broken:
        raise _core.FileFormatError(f"{Store.shown(path)!r} has broken images: {len(broken)}")


def _summary(data: source.Source, path: str, *, reads: bool) -> Summary:
    """What is mapped costs nothing to go through. All else is described by its metadata."""
    if data.table is not None:
        table = data.table
        if (
            data.kind.startswith("Arrow")
            and data.chunks is None
            and not reads
            and opening.is_plain_path(path)
        ):
            # Unlike Arrow's own reader, this one need not decompress a batch to learn of its rows.
            with contextlib.suppress(_core.Error):
                table = opening.listed(path, Store(), Options(), "inspect") or table
        summary = summarize_table(
            table.schema, list(table.pieces()), table.length, reads=reads or data.kind == "CSV"
        )
        size = (
            len(data.table.content) if data.chunks is None else sum(file.size for file in data.chunks.files)
        )
        return summary | {"stored_bytes": size}
    if isinstance(data.chunks, ArrayChunks):
        places = data.chunks.sources
        files = [
            file for place in places for file in (_listed(place) if isinstance(place, Folder) else [place])
        ]
        return _of_arrays(data.chunks) | ({"stored_bytes": sum(file.size for file in files)} if files else {})
    if data.chunks is not None:
        summary = _with_rows(summarize(data.chunks.no_rows()), data.chunks.no_rows(), data.chunks.length)
        return summary | (
            {"stored_bytes": sum(file.size for file in data.chunks.files)} if data.chunks.files else {}
        )
    summary = {}
    for part in data.parts():
        described = summarize(next(iter(part.values())) if data.is_array else part)
        summary = joined(summary, described) if summary else described
        if data.kind == "image folder":
            summary["entries"]["image"]["bytes"] = _size_of_files(part.get("image"))
            summary["bytes"] = total_bytes(summary["entries"])
    return summary


def _listed(folder: Folder) -> list[Any]:
    """Lists a folder's files, or none, since some servers cannot list a folder."""
    try:
        return folder.files()
    except (_core.Error, OSError):
        return []


def _size_of_files(files: Any) -> int:
    total = 0
    for path in _core.Ragged.from_offsets(files.values, files.offsets, content="bytes"):
        with contextlib.suppress(OSError):
            total += os.path.getsize(path)
    return total


def _with_rows(summary: Summary, empty: Any, rows: int) -> Summary:
    """Scales the summary of fields without rows up to `rows` rows."""
    if "entries" in summary:
        entries = {key: _with_rows(entry, empty.get(key), rows) for key, entry in summary["entries"].items()}
        batch_size = [rows, *summary["batch_size"][1:]]
        return summary | {"batch_size": batch_size, "bytes": total_bytes(entries), "entries": entries}
    shape, size = [rows, *summary["shape"][1:]], None
    if not isinstance(empty, _core.Ragged) and summary["bytes"] is not None:
        is_ours = isinstance(empty, _core.Tensor)
        size = math.prod(shape) * (_core.Tensor([0], empty.dtype).nbytes if is_ours else empty.itemsize)
    return summary | {"shape": shape, "bytes": size}


def _of_arrays(chunks: ArrayChunks) -> Summary:
    """Summarises arrays that may differ in length, and may have a type that no field has."""
    root: Summary = {"entries": {}}
    for key, shape, empty in chunks.fields_apart():
        level = root
        for name in key[:-1]:
            level = level["entries"].setdefault(name, {"entries": {}})
        if isinstance(empty, Exception):
            leaf = {"shape": list(shape), "dtype": "other", "bytes": None, "refused": f"it {empty.args[0]}"}
        else:
            empty = TensorDict(empty, [0]) if isinstance(empty, dict) else empty
            leaf = _with_rows(summarize(empty), empty, shape[0])
        level["entries"][key[-1]] = leaf
    return _completed(root)


def _completed(level: Summary) -> Summary:
    if "bytes" in level:
        return level
    entries = {name: _completed(entry) for name, entry in level["entries"].items()}
    lengths = {tuple(entry["shape" if "shape" in entry else "batch_size"][:1]) for entry in entries.values()}
    batch_size = list(lengths.pop()) if len(lengths) == 1 else []
    return {"batch_size": batch_size, "bytes": total_bytes(entries), "entries": entries}


def _add_labels(summary: Summary, metadata: dict[str, str]) -> None:
    """Adds the classes of a folder of images, and the vocabularies that `convert` has stored."""
    found: dict[str, Any] = {}
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        found |= json.loads(metadata.get("categories", "{}"))
    with contextlib.suppress(ValueError, RecursionError):
        found["label"] = found.get("label") or json.loads(metadata.get("classes", "null"))
    for name, classes in found.items():
        if isinstance(classes, list) and name in summary.get("entries", ()):
            summary["entries"][name]["classes"] = list(map(str, classes))


def _leaves(summary: Summary, key: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Summary]]:
    if "entries" not in summary:
        yield key, summary
    for name, entry in summary.get("entries", {}).items():
        yield from _leaves(entry, (*key, name))


def _loadable(data: source.Source, summary: Summary, options: argparse.Namespace) -> source.Source | None:
    """Reopens the source without the refused columns.

    A table has been read already, apart from its images.
    """
    leaves = dict(_leaves(summary))
    if data.table is not None:
        kept = [
            ".".join(key)
            for key, leaf in leaves.items()
            if leaf["dtype"] == "bytes" and "refused" not in leaf
        ]
    elif any("refused" in leaf for leaf in leaves.values()):
        kept = ["/".join(key) for key, leaf in leaves.items() if "refused" not in leaf]
    else:
        return data
    # Each column gets a key of its own, since a flag for nulls could otherwise collide with one.
    choices = Choices({f"{number}.": name for number, name in enumerate(kept)})
    return (
        source.read(options.path, verify=True, choices=choices, episodes=options.episodes) if kept else None
    )


def _broken_images(data: source.Source | None) -> Iterator[str]:
    if data is None:
        return
    image_keys: dict[Any, None] = {}
    for part in data.parts():
        fields = {} if data.is_array else source.fields_of(part)
        image_keys |= dict.fromkeys(key for key in fields if source.holds_image_files(fields[key]))
    for key in image_keys:
        first_row = 0
        for part in data.parts():
            column = part.get(key)
            yield from _core.broken_images(column, first_row)
            first_row += len(column)
