"""The arguments of `batchtree.transforms`, from the forms that torchvision takes to those of the engine."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from batchtree import _core


def plain(value: Any) -> Any:
    """Arrays and NumPy scalars as Python's lists and numbers."""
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


def stream_name(stream: str | None) -> str:
    if stream is not None and not (isinstance(stream, str) and stream):
        raise _core.DTypeError(f"stream must be a name or None, not {stream!r:.40}")
    return stream or ""


def bounds(argument: str, values: Any) -> tuple[float, float]:
    pair = reals(argument, values)
    if len(pair) != 2:
        raise _core.DTypeError(f"{argument} must be two numbers, not {values!r:.80}")
    return pair[0], pair[1]


def choice(value: Any, part: str) -> str:
    """A name, or the `part` of one of torchvision's enums that spells it."""
    return str(value if isinstance(value, str) else getattr(value, part, value))


def interpolation_name(value: Any) -> str:
    # Pillow's constants, which torchvision takes too.
    return (
        {0: "nearest", 2: "bilinear"}.get(value, str(value))
        if isinstance(value, int)
        else choice(value, "value")
    )


def jitter_bounds(argument: str, value: Any, centre: float) -> tuple[float, float]:
    values = reals(f"ColorJitter: {argument}", 0 if value is None else value)
    if len(values) != 1:
        return bounds(f"ColorJitter: {argument}", values)
    if values[0] < 0:
        raise _core.ArgumentError(
            f"ColorJitter: as one number, {argument} must be 0 or more, not {values[0]}"
        )
    return max(centre - values[0], 0) if centre else -values[0], centre + values[0]
