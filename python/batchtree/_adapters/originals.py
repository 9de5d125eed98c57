"""Tells another library's own classes from their namesakes, and from those that a script has patched."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any


class Lacking(Exception):
    """The engine cannot be sure to give what the library's own code would. The message says why."""


def is_original(cls: type) -> bool:
    """Whether `cls` is the class that its module defines under its name."""
    return getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls


def check_unpatched(owner: Any, methods: Iterable[str], libraries: tuple[str, ...]) -> None:
    for name in methods:
        method = getattr(owner, name, None)
        # `functools.wraps` copies a function's module, but not its globals.
        home = getattr(method, "__globals__", {}).get("__name__", "")
        if method is not None and home.partition(".")[0] not in libraries:
            raise Lacking(f"{owner.__name__}.{name} has been replaced")
