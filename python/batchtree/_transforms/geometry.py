"""The ops that resample an image."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from batchtree import _core
from batchtree._transforms.op_arguments import bounds, choice, height_and_width, integers, plain, reals
from batchtree._transforms.steps import Transform

__all__ = ["InterpolationMode", "RandomAffine", "RandomResizedCrop", "RandomRotation", "Resize"]

_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}


class InterpolationMode(enum.Enum):
    """How an op samples between pixels. The values, torchvision's members and Pillow's constants do as well.

    >>> Resize(8, InterpolationMode.BICUBIC).interpolation
    'bicubic'
    """

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


def interpolation_name(value: Any) -> str:
    return _PILLOW_FILTERS.get(value, str(value)) if isinstance(value, int) else choice(value, "value")


def _angles(argument: str, value: Any) -> tuple[float, ...]:
    """One number is the bound on either side of 0."""
    angles = reals(argument, value)
    if len(angles) == 1 and angles[0] < 0:
        raise _core.ArgumentError(f"{argument} must be 0 or more if it is one number, not {angles[0]}")
    return (-angles[0], angles[0]) if len(angles) == 1 else tuple(angles)


def _optional_pair(argument: str, value: Any) -> tuple[float, float] | None:
    return None if value is None else bounds(argument, value)


class Resize(Transform):
    """Resizes to (height, width), or so that the shorter side is `size` and the longer at most `max_size`.

    With a `size` of None, the longer side is `max_size`. `interpolation` is "bilinear", "bicubic", "lanczos",
    "box" or "hamming", or for masks "nearest" or "nearest-exact", which is Pillow's nearest. uint8 gets
    Pillow's pixels, and floats get torch's. `fit` keeps the proportions, and gives the largest image that is
    "inside" (height, width) or the smallest that can "cover" them.

    >>> Resize(None, max_size=10)(np.zeros((3, 50, 40), np.uint8)).shape
    (3, 10, 8)
    >>> Resize((1, 2))(np.array([[0, 0, 70, 70]], np.uint8))
    array([[10, 60]], dtype=uint8)
    """

    def __init__(
        self,
        size: int | Sequence[int] | None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
        *,
        fit: str | None = None,
    ) -> None:
        self._define_op(
            "Resize",
            size=None if size is None else integers("Resize: size", size),
            interpolation=interpolation_name(interpolation),
            max_size=plain(max_size),
            antialias=bool(antialias),
            fit=fit,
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


class RandomRotation(Transform):
    """Turns counter-clockwise by up to `degrees` either way, or by an angle between two bounds.

    `center` is (x, y) in pixels, and `fill` one number or one for each channel. `expand` enlarges the result
    to hold the whole image. `interpolation` is "nearest", "bilinear", or for uint8 also "bicubic".

    >>> RandomRotation((90, 90))(np.array([[1, 2], [3, 4]], np.uint8))
    array([[2, 4],
           [1, 3]], dtype=uint8)
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: Any = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: float | Sequence[float] | None = 0,
        *,
        stream: str | None = None,
    ) -> None:
        self._define_op(
            "RandomRotation",
            degrees=_angles("RandomRotation: degrees", degrees),
            interpolation=interpolation_name(interpolation),
            expand=bool(expand),
            center=_optional_pair("RandomRotation: center", center),
            fill=None if fill is None else reals("RandomRotation: fill", fill),
            stream=stream,
        )


class RandomAffine(Transform):
    """Shears, scales, turns clockwise and shifts at random, and keeps the size.

    `translate` is the longest shift as shares of (width, height), and `scale` bounds the factor. `shear` is
    in degrees: one number or two bounds along x, or four for x and y. The rest is as in `RandomRotation`.

    >>> RandomAffine(0, scale=(0.5, 0.5), fill=9)(np.ones((4, 4), np.uint8))[1]
    array([9, 1, 1, 9], dtype=uint8)
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: Any = "nearest",
        fill: float | Sequence[float] | None = 0,
        center: Sequence[float] | None = None,
        *,
        stream: str | None = None,
    ) -> None:
        self._define_op(
            "RandomAffine",
            degrees=_angles("RandomAffine: degrees", degrees),
            translate=_optional_pair("RandomAffine: translate", translate),
            scale=_optional_pair("RandomAffine: scale", scale),
            shear=None if shear is None else _angles("RandomAffine: shear", shear),
            interpolation=interpolation_name(interpolation),
            fill=None if fill is None else reals("RandomAffine: fill", fill),
            center=_optional_pair("RandomAffine: center", center),
            stream=stream,
        )
