"""Sizes in bytes, as people write them."""

from __future__ import annotations

import fractions
import operator
import re
from typing import Any

from batchtree import _core

_SIZE = re.compile(r"(\d{1,30}(?:\.\d{1,30})?) ?(?:([kmgtp])(i?))?b?", re.IGNORECASE | re.ASCII)


def byte_count(size: Any, argument: str) -> int:
    """Reads an integer, or text such as "64MB" (powers of 1000) and "1.5 GiB" (powers of 1024)."""
    expected = f'{argument} must be a number of bytes or a size such as "64MB"'
    if not isinstance(size, str):
        try:
            return operator.index(size)
        except TypeError:
            raise _core.DTypeError(f"{expected}, not {type(size).__name__}") from None
    found = _SIZE.fullmatch(size.strip().replace("_", ""))
    if found is None or ("." in found[1] and not found[2]):
        raise _core.ArgumentError(f"{expected}, not {size!r:.80}")
    power = "kmgtp".index(found[2].lower()) + 1 if found[2] else 0
    return int(fractions.Fraction(found[1]) * (1024 if found[3] else 1000) ** power)
