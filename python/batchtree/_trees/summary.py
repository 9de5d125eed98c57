"""What a dict or an array holds, as plain data, as text and as HTML."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator
from typing import Any

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorBase
from batchtree._base.text import printable

Summary = dict[str, Any]


def summarize(value: Any) -> Summary:
    if isinstance(value, _core.TensorDict):
        entries = {name: summarize(entry) for name, entry in value._raw_items()}
        for name, label in _core.formats_of(value).items():
            entries[name]["format"] = label
        sizes = [entry["bytes"] for entry in entries.values()]
        names = {"names": list(value.names)} if any(value.names) else {}
        return {
            "batch_size": list(value.shape),
            **names,
            "bytes": sum(filter(None, sizes)),
            "entries": entries,
        }
    if isinstance(value, _core.Ragged):
        values, is_arrays = value.values, value.content == "arrays"
        return {
            "shape": [len(value), None, *values.shape[1:]] if is_arrays else [len(value)],
            "dtype": str(value.dtype) if is_arrays else value.content,
            "bytes": None if value.content == "files" else values.nbytes,
        }
    if isinstance(value, str | bytes):
        return {"shape": [], "dtype": "text" if isinstance(value, str) else "bytes", "bytes": None}
    dtype = "values" if isinstance(value, NonTensorBase) else str(value.dtype).removeprefix("torch.")
    summary: Summary = {"shape": list(value.shape), "dtype": dtype, "bytes": None}
    is_sized = dtype not in ("values", "string", "StringDType()", "object") and hasattr(value, "nbytes")
    if is_sized and not getattr(value, "is_sparse", False):
        summary["bytes"] = value.nbytes
    if isinstance(value, _core.Tensor) and str(value.format) != "default":
        summary["format"] = str(value.format)
    return summary


def joined(first: Summary, second: Summary) -> Summary:
    """Summarises the rows of two summaries together. Both must have the same fields."""
    shape = "batch_size" if "entries" in first else "shape"
    both = first | {shape: [first[shape][0] + second[shape][0], *first[shape][1:]]}
    if first["bytes"] is not None:
        both["bytes"] += second["bytes"]
    if "entries" in first:
        both["entries"] = {
            name: joined(entry, second["entries"][name]) for name, entry in first["entries"].items()
        }
    return both


def size_text(size: int) -> str:
    power = min(int(math.log10(max(size, 1))) // 3, 4)
    return f"{size / 1000**power:.1f} {'kMGT'[power - 1]}B" if power else f"{size} B"


def _details(summary: Summary) -> str:
    parts: list[Any] = (
        [f"batch_size={summary['batch_size']}", "names" in summary and f"names={summary['names']}"]
        if "entries" in summary
        else [summary["dtype"], str(summary["shape"]).replace("None", "*"), summary.get("format")]
    )
    parts.append(summary["bytes"] is not None and size_text(summary["bytes"]))
    if "stored_bytes" in summary:
        parts.append(f"{size_text(summary['stored_bytes'])} stored")
    if (nulls := summary.get("nulls", 0)) != 0 and "refused" not in summary:
        parts.append("may have nulls" if nulls is None else f"{nulls} null{'s' * (nulls > 1)}")
    if classes := summary.get("classes"):
        parts.append(f"{len(classes)} classes: {', '.join(classes[:10])}{', ...' * (len(classes) > 10)}")
    parts.append("refused" in summary and f"cannot be loaded: {summary['refused']}")
    return printable("  ".join(filter(None, parts)))


def as_lines(summary: Summary, label: str, indent: str = "") -> Iterator[str]:
    yield f"{indent}{printable(label)}: {_details(summary)}"
    for name, entry in summary.get("entries", {}).items():
        yield from as_lines(entry, name, indent + "  ")


def as_html(summary: Summary, label: str) -> str:
    line = f"<code><b>{html.escape(printable(label))}</b> {html.escape(_details(summary))}</code>"
    if "entries" not in summary:
        return f"<div>{line}</div>"
    entries = "".join(as_html(entry, name) for name, entry in summary["entries"].items())
    # A notebook would otherwise typeset what lies between two dollar signs.
    return (
        f'<details open class="tex2jax_ignore mathjax_ignore"><summary>{line}</summary>'
        f'<div style="margin-left:1.5em">{entries}</div></details>'
    )
