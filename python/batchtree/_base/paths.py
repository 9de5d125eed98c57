"""The paths that users give."""

from __future__ import annotations

import os

from batchtree import _core

StrPath = str | os.PathLike[str]


def expanded(path: StrPath, operation: str) -> str:
    """Gives the path as text, with the home folder in place of a leading `~`."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise _core.DTypeError(f"{operation}: expected a path but got {type(path).__name__}")
    text = os.path.expanduser(os.fsdecode(path))
    if not text or "\0" in text:
        raise _core.ArgumentError(f"{operation}: expected a path but got {text!r}")
    return text
