"""Ops with the names and meanings of torchvision's v2 transforms.

In a loader, neighbouring ops run as one pass and each row has its own random draws. A field's format says
where its channels, height and width are. Without one, height and width are last, and a batch's channels
are axis 1 at rank 2 and axis -3 from rank 4.

Random ops of one kind that are given the same `stream` name make the same draws, whatever their fields.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from batchtree import _core
from batchtree._core import Op
from batchtree._mixing import Mix
from batchtree._steps import Transform, to_steps

__all__ = [
    "CenterCrop",
    "Clip",
    "Compose",
    "CutMix",
    "Dequantize",
    "GaussianNoise",
    "MixUp",
    "Normalize",
    "OneHot",
    "Pad",
    "RandomCrop",
    "RandomErasing",
    "RandomHorizontalFlip",
    "RandomVerticalFlip",
    "ToDtype",
    "ToFormat",
    "Transform",
]


def _plain(value: Any) -> Any:
    """Arrays and NumPy scalars as Python's lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def _each(argument: str, values: Any, convert: Callable[[Any], Any]) -> list[Any]:
    values = _plain(values)
    items = [_plain(item) for item in values] if isinstance(values, Sequence) else [values]
    kinds = (int, float) if convert is float else int
    if isinstance(values, str | bytes) or not all(isinstance(item, kinds) for item in items):
        noun = "number" if convert is float else "integer"
        raise _core.DTypeError(
            f"{argument} must be one {noun} or a flat sequence of them, not {values!r:.80}"
        )
    return [convert(item) for item in items]


def _reals(argument: str, values: Any) -> list[float]:
    return _each(argument, values, float)


def _integers(argument: str, values: Any) -> list[int]:
    return _each(argument, values, operator.index)


def _axis(axis: int | None) -> int | None:
    if axis is not None and not (isinstance(_plain(axis), int) and abs(axis) < 2**31):
        raise _core.DTypeError(f"axis must be a small integer or None, not {axis!r:.40}")
    return axis


def _stream(stream: str | None) -> str:
    if stream is not None and not (isinstance(stream, str) and stream):
        raise _core.DTypeError(f"stream must be a name or None, not {stream!r:.40}")
    return stream or ""


def _bounds(argument: str, values: Any) -> tuple[float, float]:
    bounds = _reals(argument, values)
    if len(bounds) != 2:
        raise _core.DTypeError(f"{argument} must be two numbers, not {values!r:.80}")
    return bounds[0], bounds[1]


class ToDtype(Transform):
    """Converts to `dtype`. With `scale`, an integer dtype's range maps to [0, 1] or to another's, and back.

    >>> import numpy as np
    >>> ToDtype("float32", scale=True)(np.array([0, 255], np.uint8))
    array([0., 1.], dtype=float32)
    """

    def __init__(self, dtype: Any, scale: bool = False) -> None:
        self._define([Op.to_dtype(dtype, bool(scale))], dtype=_core.dtype(dtype), scale=bool(scale))


class Normalize(Transform):
    """`(x - mean) / std` on the values as they are, with one number or one for each channel.

    Integers become float32. `axis` is that of the channels in the array given: in a loader, the batch.
    It warns once if unscaled uint8 meets a `std` below 1.

    >>> import numpy as np
    >>> Normalize([1, 10], [2, 5]).batched(np.array([[3, 20]]))
    array([[1., 2.]], dtype=float32)
    """

    def __init__(self, mean: Any, std: Any, *, axis: int | None = None) -> None:
        mean, std = _reals("Normalize: mean", mean), _reals("Normalize: std", std)
        self._define([Op.normalize(mean, std, _axis(axis))], mean=mean, std=std, axis=axis)


class Dequantize(Transform):
    """Integers to float32, as `(x - zero_point) * scale`, with one number or one for each channel.

    A packed field is unpacked in the same pass as its gather.

    >>> from batchtree import Tensor
    >>> Dequantize(0.5, zero_point=1).batched(Tensor([[-7, 7]], "dual_int4")).tolist()
    [[-4.0, 3.0]]
    """

    def __init__(self, scale: Any, zero_point: Any = 0, *, axis: int | None = None) -> None:
        scale, zero_point = _reals("Dequantize: scale", scale), _reals("Dequantize: zero_point", zero_point)
        self._define(
            [Op.dequantize(scale, zero_point, _axis(axis))], scale=scale, zero_point=zero_point, axis=axis
        )


class Clip(Transform):
    """Limits values to [min, max], as `torch.clamp` does. Float bounds turn integers into float32."""

    def __init__(self, min: float | None = None, max: float | None = None) -> None:
        min, max = _plain(min), _plain(max)
        if not all(bound is None or isinstance(bound, int | float) for bound in (min, max)):
            raise _core.DTypeError(
                f"Clip: min and max must be numbers or None, not {min!r:.40} and {max!r:.40}"
            )
        self._define([Op.clip(min, max)], min=min, max=max)


class ToFormat(Transform):
    """Reorders the axes into `format`. `source` is the present format, needed unless the field has one.

    The leading "n" may be left out or in: on a batch, "chw" and "nchw" mean the same.
    """

    def __init__(self, format: Any, source: Any = None) -> None:
        op = Op.to_format(format, source)
        self._define(
            [op], format=_core.format(format), source=None if source is None else _core.format(source)
        )


class Pad(Transform):
    """Pads by one number, by (sides, ends) or by (left, top, right, bottom).

    `padding_mode` is "constant", "edge", "reflect" or "symmetric". `fill` may have a value for each channel.
    """

    def __init__(self, padding: int | Sequence[int], fill: Any = 0, padding_mode: str = "constant") -> None:
        padding, fill = _integers("Pad: padding", padding), _reals("Pad: fill", 0 if fill is None else fill)
        self._define(
            [Op.pad(padding, fill, padding_mode)], padding=padding, fill=fill, padding_mode=padding_mode
        )


class CenterCrop(Transform):
    """Takes the centre, `size` square or (height, width). A smaller image is padded with zeros."""

    def __init__(self, size: int | Sequence[int]) -> None:
        size = _integers("CenterCrop: size", size)
        self._define([Op.center_crop(size)], size=(size[0], size[-1]))


class RandomCrop(Transform):
    """Pads as `Pad` does, then takes a window of `size` at a random place."""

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
        size = _integers("RandomCrop: size", size)
        padding = _integers("RandomCrop: padding", 0 if padding is None else padding)
        fill = _reals("RandomCrop: fill", 0 if fill is None else fill)
        self._define(
            [Op.random_crop(size, padding, bool(pad_if_needed), fill, padding_mode, _stream(stream))],
            size=(size[0], size[-1]),
            padding=padding,
            pad_if_needed=bool(pad_if_needed),
            fill=fill,
            padding_mode=padding_mode,
            stream=stream,
        )


class RandomHorizontalFlip(Transform):
    """Mirrors left and right with probability `p`."""

    def __init__(self, p: float = 0.5, *, stream: str | None = None) -> None:
        self._define([Op.horizontal_flip(float(p), _stream(stream))], p=float(p), stream=stream)


class RandomVerticalFlip(Transform):
    """Mirrors top and bottom with probability `p`."""

    def __init__(self, p: float = 0.5, *, stream: str | None = None) -> None:
        self._define([Op.vertical_flip(float(p), _stream(stream))], p=float(p), stream=stream)


class RandomErasing(Transform):
    """Overwrites a random rectangle with probability `p`.

    `scale` bounds its share of the area and `ratio` its height over its width. `value` is a number, one for
    each channel, or "random" for standard normal numbers. The input is never written to, even with `inplace`.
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
        scale, ratio = _bounds("RandomErasing: scale", scale), _bounds("RandomErasing: ratio", ratio)
        if isinstance(value, str) and value != "random":
            raise _core.ArgumentError(f'RandomErasing: value must be numbers or "random", not {value!r:.40}')
        fill = None if isinstance(value, str) else _reals("RandomErasing: value", value)
        op = Op.random_erasing(float(p), scale, ratio, fill, _stream(stream))
        self._define(
            [op], p=float(p), scale=scale, ratio=ratio, value=fill or value, inplace=inplace, stream=stream
        )


class GaussianNoise(Transform):
    """Adds normal numbers to floats, or to uint8, whose whole range counts as 1. `clip` limits to [0, 1]."""

    def __init__(
        self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True, *, stream: str | None = None
    ) -> None:
        mean, sigma, clip = float(mean), float(sigma), bool(clip)
        self._define(
            [Op.gaussian_noise(mean, sigma, clip, _stream(stream))],
            mean=mean,
            sigma=sigma,
            clip=clip,
            stream=stream,
        )


class MixUp(Mix):
    """A `batch_transform` that blends each row with the one before it, and their labels alike.

    The share comes from Beta(`alpha`, `alpha`). Class numbers need `num_classes`. `labels_getter` is a field
    or a function of the batch; by default it is a field with "label" in its name, or else the second.
    """

    _make = _core.Mix.mix_up


class CutMix(Mix):
    """A `batch_transform` that pastes a rectangle of each row into the next, and blends labels by its area.

    It takes the arguments of `MixUp`.
    """

    _make = _core.Mix.cut_mix


class OneHot(Transform):
    """Turns class numbers into int64 with a new last axis of `num_classes`, as torch's `one_hot` does.

    >>> OneHot(3).batched([2, 0])
    array([[0, 0, 1],
           [1, 0, 0]])
    """

    def __init__(self, num_classes: int) -> None:
        num_classes = operator.index(num_classes)
        self._define([Op.one_hot(num_classes)], num_classes=num_classes)


class Compose(Transform):
    """Applies ops and callables in order."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        if not isinstance(transforms, Sequence):
            raise _core.DTypeError(
                f"Compose: expected a sequence of steps but got {type(transforms).__name__}"
            )
        self._define(to_steps(tuple(transforms)), transforms=tuple(transforms))
