"""The ops that crop, pad, flip, erase and reorder axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from batchtree import _core
from batchtree._transforms.op_arguments import bounds, height_and_width, integers, reals
from batchtree._transforms.steps import Transform

__all__ = [
    "CenterCrop",
    "Pad",
    "RandomCrop",
    "RandomErasing",
    "RandomHorizontalFlip",
    "RandomVerticalFlip",
    "ToFormat",
]


class ToFormat(Transform):
    """Reorders the axes into `format`. `source` is the present format, needed unless the field has one.

    The leading "n" may be left out or in: on a batch, "chw" and "nchw" mean the same.

    >>> ToFormat("nchw", source="nhwc").batched(np.zeros((8, 32, 24, 3))).shape
    (8, 3, 32, 24)
    """

    def __init__(self, format: Any, source: Any = None) -> None:
        self._define_op(
            "ToFormat", format=_core.format(format), source=None if source is None else _core.format(source)
        )


class Pad(Transform):
    """Pads by one number, by (sides, ends) or by (left, top, right, bottom).

    `padding_mode` is "constant", "edge", "reflect" or "symmetric". `fill` may have a value for each channel.

    >>> Pad((1, 0), fill=9)(np.array([[1, 2]]))
    array([[9, 1, 2, 9]])
    """

    def __init__(self, padding: int | Sequence[int], fill: Any = 0, padding_mode: str = "constant") -> None:
        padding, fill = integers("Pad: padding", padding), reals("Pad: fill", 0 if fill is None else fill)
        self._define_op("Pad", padding=padding, fill=fill, padding_mode=padding_mode)


class CenterCrop(Transform):
    """Takes the centre, `size` square or (height, width). A smaller image is padded with zeros or `fill`.

    >>> CenterCrop((1, 2))(np.array([[1, 2, 3, 4]]))
    array([[2, 3]])
    """

    def __init__(self, size: int | Sequence[int], *, fill: Any = None) -> None:
        size, fill = (
            integers("CenterCrop: size", size),
            None if fill is None else reals("CenterCrop: fill", fill),
        )
        self._define_op("CenterCrop", size=height_and_width(size), fill=fill)


class RandomCrop(Transform):
    """Pads as `Pad` does, then takes a window of `size` at a random place.

    >>> RandomCrop(28, padding=4).batched(np.zeros((8, 3, 32, 32))).shape
    (8, 3, 28, 28)
    """

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: Any = 0,
        padding_mode: str = "constant",
        *,
        stream: str | None = None,
    ) -> None:
        size = integers("RandomCrop: size", size)
        padding = integers("RandomCrop: padding", 0 if padding is None else padding)
        fill = reals("RandomCrop: fill", 0 if fill is None else fill)
        self._define_op(
            "RandomCrop",
            size=height_and_width(size),
            padding=padding,
            pad_if_needed=bool(pad_if_needed),
            fill=fill,
            padding_mode=padding_mode,
            stream=stream,
        )


class RandomHorizontalFlip(Transform):
    """Mirrors left and right with probability `p`.

    >>> RandomHorizontalFlip(p=1)(np.array([[1, 2], [3, 4]])).tolist()
    [[2, 1], [4, 3]]
    """

    def __init__(self, p: float = 0.5, *, stream: str | None = None) -> None:
        self._define_op("RandomHorizontalFlip", p=float(p), stream=stream)


class RandomVerticalFlip(Transform):
    """Mirrors top and bottom with probability `p`.

    >>> RandomVerticalFlip(p=1)(np.array([[1, 2], [3, 4]])).tolist()
    [[3, 4], [1, 2]]
    """

    def __init__(self, p: float = 0.5, *, stream: str | None = None) -> None:
        self._define_op("RandomVerticalFlip", p=float(p), stream=stream)


class RandomErasing(Transform):
    """Overwrites a random rectangle with probability `p`.

    `scale` bounds its share of the area and `ratio` its height over its width. `value` is a number, one for
    each channel, or "random" for standard normal numbers. The input is never written to, even with `inplace`.

    >>> quarter = RandomErasing(p=1, scale=(0.25, 0.25), ratio=(1, 1))
    >>> float(quarter(np.ones((3, 8, 8))).mean())
    0.75
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Any = 0.0,
        inplace: bool = False,
        *,
        stream: str | None = None,
    ) -> None:
        scale, ratio = bounds("RandomErasing: scale", scale), bounds("RandomErasing: ratio", ratio)
        if isinstance(value, str) and value != "random":
            raise _core.ArgumentError(f'RandomErasing: value must be numbers or "random", not {value!r:.40}')
        fill = None if isinstance(value, str) else reals("RandomErasing: value", value)
        self._define_op(
            "RandomErasing",
            p=float(p),
            scale=scale,
            ratio=ratio,
            value=value if fill is None else fill,
            inplace=inplace,
            stream=stream,
        )
