"""The strings of one window."""

from __future__ import annotations

from typing import Any


class StringFrames(list[Any]):
    """Collation keeps each of these together, where it would transpose plain lists into [frames][rows]."""

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def are_strings(value: Any) -> bool:
    """Whether the value is a list or a tuple of text or bytes, and not a namedtuple of fields."""
    is_plain = isinstance(value, list | tuple) and not hasattr(value, "_fields")
    return is_plain and len(value) > 0 and all(isinstance(item, str | bytes) for item in value)
