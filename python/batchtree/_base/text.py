"""Text that is safe to show."""

from __future__ import annotations


def printable(text: str) -> str:
    """One line that a terminal only shows."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
