"""The arguments of `batchtree.transforms`, from the forms that torchvision takes to those of the engine."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from batchtree import _core


def plain(value: Any) -> Any:
    """Turns arrays and NumPy scalars into Python's lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def _each(argument: str, values: Any, convert: Callable[[Any], Any]) -> list[Any]:
    values = plain(values)
    items = [plain(item) for item in values] if isinstance(values, Sequence) else [values]
    kinds = (int, float) if convert is float else int
    if isinstance(values, str | bytes) or not all(isinstance(item, kinds) for item in items):
        noun = "number" if convert is float else "integer"
        raise _core.DTypeError(
            f"{argument} must be one {noun} or a flat sequence of them, not {values!r:.80}"
        )
    return [convert(item) for item in items]


def reals(argument: str, values: Any) -> list[float]:
    return _each(argument, values, float)


def integers(argument: str, values: Any) -> list[int]:
    return _each(argument, values, operator.index)


def checked_axis(axis: int | None) -> int | None:
    if axis is not None and not (isinstance(plain(axis), int) and abs(axis) < 2**31):
        raise _core.DTypeError(f"axis must be a small integer or None, not {axis!r:.40}")
    return axis


def bounds(argument: str, values: Any) -> tuple[float, float]:
    pair = reals(argument, values)
    if len(pair) != 2:
        raise _core.DTypeError(f"{argument} must be two numbers, not {values!r:.80}")
    return pair[0], pair[1]


def choice(value: Any, part: str) -> str:
    """Takes a name, or one of torchvision's enums, whose attribute `part` spells the name."""
    return str(value if isinstance(value, str) else getattr(value, part, value))


def height_and_width(size: list[int]) -> tuple[int, ...]:
    """One number stands for both. The engine refuses any other count than two."""
    return tuple(size * 2 if len(size) == 1 else size)
