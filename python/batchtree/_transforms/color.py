"""The ops that change an image's colours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from batchtree import _core
from batchtree._transforms.op_arguments import (
    bounds,
    reals,
)
from batchtree._transforms.steps import Transform

__all__ = ["ColorJitter"]


def jitter_bounds(argument: str, value: Any, centre: float) -> tuple[float, float]:
    values = reals(f"ColorJitter: {argument}", 0 if value is None else value)
    if len(values) != 1:
        return bounds(f"ColorJitter: {argument}", values)
    if values[0] < 0:
        raise _core.ArgumentError(
            f"ColorJitter: as one number, {argument} must be 0 or more, not {values[0]}"
        )
    return max(centre - values[0], 0) if centre else -values[0], centre + values[0]


class ColorJitter(Transform):
    """Changes brightness, contrast, saturation and hue by random factors, in a random order.

    Each is the bounds of its factor, or how far that may be from 1; for hue, from 0, within half a turn.

    >>> ColorJitter(brightness=(2, 2))(np.array([[[10, 200]]], np.uint8))
    array([[[ 20, 255]]], dtype=uint8)
    """

    def __init__(
        self,
        brightness: float | Sequence[float] | None = None,
        contrast: float | Sequence[float] | None = None,
        saturation: float | Sequence[float] | None = None,
        hue: float | Sequence[float] | None = None,
        *,
        stream: str | None = None,
    ) -> None:
        brightness = jitter_bounds("brightness", brightness, 1)
        contrast = jitter_bounds("contrast", contrast, 1)
        saturation = jitter_bounds("saturation", saturation, 1)
        hue = jitter_bounds("hue", hue, 0)
        self._define_op(
            "ColorJitter",
            brightness=brightness,
            contrast=contrast,
            saturation=saturation,
            hue=hue,
            stream=stream,
        )
