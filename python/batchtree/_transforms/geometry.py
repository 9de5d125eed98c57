"""The ops that resample an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from batchtree._transforms.op_arguments import (
    bounds,
    choice,
    height_and_width,
    integers,
    plain,
)
from batchtree._transforms.steps import Transform

__all__ = ["RandomResizedCrop", "Resize"]


def interpolation_name(value: Any) -> str:
    # Pillow's constants, which torchvision takes too.
    return (
        {0: "nearest", 2: "bilinear"}.get(value, str(value))
        if isinstance(value, int)
        else choice(value, "value")
    )


class Resize(Transform):
    """Resizes to (height, width), or so that the shorter side is `size` and the longer at most `max_size`.

    `interpolation` is "bilinear", or for masks "nearest" or "nearest-exact", which is Pillow's nearest.

    >>> Resize((1, 2))(np.array([[0, 0, 70, 70]], np.uint8))
    array([[10, 60]], dtype=uint8)
    """

    def __init__(
        self,
        size: int | Sequence[int],
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        size, interpolation = integers("Resize: size", size), interpolation_name(interpolation)
        self._define_op(
            "Resize",
            size=size,
            interpolation=interpolation,
            max_size=plain(max_size),
            antialias=bool(antialias),
        )


class RandomResizedCrop(Transform):
    """Takes a random box and resizes it to `size`, square or (height, width).

    `scale` bounds the box's share of the area and `ratio` its width over its height.

    >>> RandomResizedCrop(16)(np.zeros((3, 50, 40), np.uint8)).shape
    (3, 16, 16)
    """

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
        *,
        stream: str | None = None,
    ) -> None:
        size, interpolation = integers("RandomResizedCrop: size", size), interpolation_name(interpolation)
        scale, ratio = bounds("RandomResizedCrop: scale", scale), bounds("RandomResizedCrop: ratio", ratio)
        self._define_op(
            "RandomResizedCrop",
            size=height_and_width(size),
            scale=scale,
            ratio=ratio,
            interpolation=interpolation,
            antialias=bool(antialias),
            stream=stream,
        )
