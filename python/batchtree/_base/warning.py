"""Warnings that point at the user's own line."""

from __future__ import annotations

import sys
import warnings
from types import FrameType


def _is_inside(frame: FrameType) -> bool:
    # A dataclass's generated `__init__` has the globals of the user's module.
    is_generated = (frame.f_code.co_filename, frame.f_code.co_name) == ("<string>", "__init__")
    return is_generated or frame.f_globals.get("__name__", "").partition(".")[0] == "batchtree"


def warn_user(message: str) -> None:
    """Warns at the line that called the package, however many of the package's frames lie between."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and _is_inside(frame):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
