"""Text that is safe to show."""

from __future__ import annotations


def printable(text: str) -> str:
    """Escapes the text into one line that has no control characters for a terminal to act on."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
