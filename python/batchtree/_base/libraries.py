"""Tells which library a value belongs to, without importing that library."""

from __future__ import annotations

import sys
from typing import Any

TORCH_DATA = "torch.utils.data"


def is_ours(value: Any) -> bool:
    """Whether a class or a function belongs to this package."""
    return str(getattr(value, "__module__", None)).partition(".")[0] == "batchtree"


def is_a(value: Any, module: str, *classes: str) -> bool:
    """Whether the value is an instance of one of the module's classes."""
    found = sys.modules.get(module)
    return any(isinstance(value, getattr(found, name, ())) for name in classes)


def is_exactly(value: Any, module: str, *classes: str) -> bool:
    """Whether the value has one of the module's classes itself, since a subclass may behave differently."""
    found = sys.modules.get(module)
    return any(type(value) is getattr(found, name, None) for name in classes)


def is_torchs(value: Any, *classes: str) -> bool:
    """Whether the value is an instance of one of these datasets or samplers of torch's."""
    return is_a(value, TORCH_DATA, *classes)
