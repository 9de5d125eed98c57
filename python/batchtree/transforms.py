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
from batchtree._base.publishing import publish
from batchtree._core import Op
from batchtree._transforms.mixing import Mix
from batchtree._transforms.op_arguments import (
    bounds,
    checked_axis,
    choice,
    integers,
    interpolation_name,
    jitter_bounds,
    plain,
    reals,
    stream_name,
)
from batchtree._transforms.steps import Transform, to_steps

__all__ = [
    "CenterCrop",
    "Clip",
    "ColorJitter",
    "Compose",
    "CutMix",
    "DecodeImage",
    "Dequantize",
    "GaussianNoise",
    "MixUp",
    "Normalize",
    "OneHot",
    "Pad",
    "PadSequence",
    "RandomCrop",
    "RandomErasing",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "ToDtype",
    "ToFormat",
    "Transform",
]


class ToDtype(Transform):
    """Converts to `dtype`. With `scale`, an integer dtype's range maps to [0, 1] or to another's, and back.

    >>> ToDtype("float32", scale=True)(np.array([0, 255], np.uint8))
    array([0., 1.], dtype=float32)
    """

    def __init__(self, dtype: Any, scale: bool = False) -> None:
        self._define([Op.to_dtype(dtype, bool(scale))], dtype=_core.dtype(dtype), scale=bool(scale))


class Normalize(Transform):
    """`(x - mean) / std` on the values as they are, with one number or one for each channel.

    Integers become float32. `axis` is that of the channels in the array given: in a loader, the batch.
    It warns once if unscaled uint8 meets a `std` below 1.

    >>> Normalize([1, 10], [2, 5]).batched(np.array([[3, 20]]))
    array([[1., 2.]], dtype=float32)
    """

    def __init__(self, mean: Any, std: Any, *, axis: int | None = None) -> None:
        mean, std = reals("Normalize: mean", mean), reals("Normalize: std", std)
        self._define([Op.normalize(mean, std, checked_axis(axis))], mean=mean, std=std, axis=axis)


class Dequantize(Transform):
    """Integers to float32, as `(x - zero_point) * scale`, with one number or one for each channel.

    A packed field is unpacked in the same pass as its gather.

    >>> Dequantize(0.5, zero_point=1).batched(Tensor([[-7, 7]], "dual_int4")).tolist()
    [[-4.0, 3.0]]
    """

    def __init__(self, scale: Any, zero_point: Any = 0, *, axis: int | None = None) -> None:
        scale, zero_point = reals("Dequantize: scale", scale), reals("Dequantize: zero_point", zero_point)
        self._define(
            [Op.dequantize(scale, zero_point, checked_axis(axis))],
            scale=scale,
            zero_point=zero_point,
            axis=axis,
        )


class Clip(Transform):
    """Limits values to [min, max], as `torch.clamp` does. Float bounds turn integers into float32.

    >>> Clip(0, 5)(np.array([-1, 3, 9]))
    array([0, 3, 5])
    """

    def __init__(self, min: float | None = None, max: float | None = None) -> None:
        min, max = plain(min), plain(max)
        if not all(bound is None or isinstance(bound, int | float) for bound in (min, max)):
            raise _core.DTypeError(
                f"Clip: min and max must be numbers or None, not {min!r:.40} and {max!r:.40}"
            )
        self._define([Op.clip(min, max)], min=min, max=max)


class ToFormat(Transform):
    """Reorders the axes into `format`. `source` is the present format, needed unless the field has one.

    The leading "n" may be left out or in: on a batch, "chw" and "nchw" mean the same.

    >>> ToFormat("nchw", source="nhwc").batched(np.zeros((8, 32, 24, 3))).shape
    (8, 3, 32, 24)
    """

    def __init__(self, format: Any, source: Any = None) -> None:
        op = Op.to_format(format, source)
        self._define(
            [op], format=_core.format(format), source=None if source is None else _core.format(source)
        )


class Pad(Transform):
    """Pads by one number, by (sides, ends) or by (left, top, right, bottom).

    `padding_mode` is "constant", "edge", "reflect" or "symmetric". `fill` may have a value for each channel.

    >>> Pad((1, 0), fill=9)(np.array([[1, 2]]))
    array([[9, 1, 2, 9]])
    """

    def __init__(self, padding: int | Sequence[int], fill: Any = 0, padding_mode: str = "constant") -> None:
        padding, fill = integers("Pad: padding", padding), reals("Pad: fill", 0 if fill is None else fill)
        self._define(
            [Op.pad(padding, fill, padding_mode)], padding=padding, fill=fill, padding_mode=padding_mode
        )


class CenterCrop(Transform):
    """Takes the centre, `size` square or (height, width). A smaller image is padded with zeros.

    >>> CenterCrop((1, 2))(np.array([[1, 2, 3, 4]]))
    array([[2, 3]])
    """

    def __init__(self, size: int | Sequence[int]) -> None:
        size = integers("CenterCrop: size", size)
        self._define([Op.center_crop(size)], size=(size[0], size[-1]))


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
        self._define(
            [Op.random_crop(size, padding, bool(pad_if_needed), fill, padding_mode, stream_name(stream))],
            size=(size[0], size[-1]),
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
        self._define([Op.horizontal_flip(float(p), stream_name(stream))], p=float(p), stream=stream)


class RandomVerticalFlip(Transform):
    """Mirrors top and bottom with probability `p`.

    >>> RandomVerticalFlip(p=1)(np.array([[1, 2], [3, 4]])).tolist()
    [[3, 4], [1, 2]]
    """

    def __init__(self, p: float = 0.5, *, stream: str | None = None) -> None:
        self._define([Op.vertical_flip(float(p), stream_name(stream))], p=float(p), stream=stream)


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
        op = Op.random_erasing(float(p), scale, ratio, fill, stream_name(stream))
        self._define(
            [op], p=float(p), scale=scale, ratio=ratio, value=fill or value, inplace=inplace, stream=stream
        )


class GaussianNoise(Transform):
    """Adds normal numbers to floats, or to uint8, whose whole range counts as 1. `clip` limits to [0, 1].

    >>> noise = GaussianNoise(sigma=2, clip=False).batched(np.zeros((100, 100)), seed=0)
    >>> round(float(noise.std()), 1)
    2.0
    """

    def __init__(
        self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True, *, stream: str | None = None
    ) -> None:
        mean, sigma, clip = float(mean), float(sigma), bool(clip)
        self._define(
            [Op.gaussian_noise(mean, sigma, clip, stream_name(stream))],
            mean=mean,
            sigma=sigma,
            clip=clip,
            stream=stream,
        )


class DecodeImage(Transform):
    """The bytes of a JPEG or PNG file to uint8, channels first. Only what later crops keep is decoded.

    `mode` is "RGB", "RGB_ALPHA", "GRAY", "GRAY_ALPHA", or "UNCHANGED" for the stored channels, a palette's
    indices, and 16 bits as uint16. With `reduced_scale`, a JPEG that the next op shrinks may be decoded at
    1/2, 1/4 or 1/8 of its size, which changes pixels. An image of more than `max_pixels` is refused.

    >>> from PIL import Image
    >>> Image.new("RGB", (6, 4)).save("black.png")
    >>> DecodeImage()(Path("black.png").read_bytes()).shape
    (3, 4, 6)
    """

    def __init__(
        self,
        mode: Any = "RGB",
        apply_exif_orientation: bool = False,
        *,
        reduced_scale: bool = False,
        max_pixels: int = Op.default_max_pixels,
    ) -> None:
        mode, turns, reduces = choice(mode, "name"), bool(apply_exif_orientation), bool(reduced_scale)
        self._define(
            [Op.decode_image(mode, turns, reduces, max_pixels)],
            mode=mode,
            apply_exif_orientation=turns,
            reduced_scale=reduces,
            max_pixels=operator.index(max_pixels),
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
        self._define(
            [Op.resize(size, interpolation, max_size, bool(antialias))],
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
        self._define(
            [Op.random_resized_crop(size, scale, ratio, interpolation, bool(antialias), stream_name(stream))],
            size=(size[0], size[-1]),
            scale=scale,
            ratio=ratio,
            interpolation=interpolation,
            antialias=bool(antialias),
            stream=stream,
        )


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
        self._define(
            [Op.color_jitter(brightness, contrast, saturation, hue, stream_name(stream))],
            brightness=brightness,
            contrast=contrast,
            saturation=saturation,
            hue=hue,
            stream=stream,
        )


class PadSequence(Transform):
    """Pads the rows of a batch with `value`, on `side`, to the longest's length rounded up to `multiple_of`.

    Rows longer than `max_length` lose their ends, and no batch is wider. A loader adds a boolean field named
    `mask`, true where a row has a value.

    >>> PadSequence(-1).batched([[1, 2, 3], [4]])
    array([[ 1,  2,  3],
           [ 4, -1, -1]])
    """

    def __init__(
        self,
        value: float = 0,
        max_length: int | None = None,
        multiple_of: int = 1,
        side: str = "right",
        mask: str | tuple[str, ...] | None = None,
    ) -> None:
        value = plain(value)
        if not isinstance(value, int | float):
            raise _core.DTypeError(f"PadSequence: value must be a number, not {value!r:.40}")
        if side not in ("right", "left"):
            raise _core.ArgumentError(f'PadSequence: side must be "right" or "left", not {side!r:.40}')
        if mask is not None and not (isinstance(mask, str | tuple) and mask):
            raise _core.DTypeError(f"PadSequence: mask must be the name of a field to add, not {mask!r:.40}")
        self._define(
            [Op.pad_sequence(value, max_length, multiple_of, side == "left", mask)],
            value=value,
            max_length=plain(max_length),
            multiple_of=plain(multiple_of),
            side=side,
            mask=mask,
        )


class MixUp(Mix):
    """A `batch_transform` that blends each row with the one before it, and their labels alike.

    The share comes from Beta(`alpha`, `alpha`). Class numbers need `num_classes`. `labels_getter` is a field
    or a function of the batch; by default it is a field with "label" in its name, or else the second.

    >>> images, labels = MixUp(num_classes=3)(np.eye(3), np.arange(3))
    >>> labels.shape, np.allclose(images, labels)
    ((3, 3), True)
    """

    _make = _core.Mix.mix_up


class CutMix(Mix):
    """A `batch_transform` that pastes a rectangle of each row into the next, and blends labels by its area.

    It takes the arguments of `MixUp`.

    >>> images, labels = CutMix(num_classes=10)(np.zeros((2, 3, 8, 8)), np.array([4, 7]))
    >>> images.shape, labels.shape
    ((2, 3, 8, 8), (2, 10))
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
    """Applies ops and callables in order.

    >>> Compose([Clip(0, 9), np.sqrt])(np.array([4.0, 100.0]))
    array([2., 3.])
    """

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        if not isinstance(transforms, Sequence):
            raise _core.DTypeError(
                f"Compose: expected a sequence of steps but got {type(transforms).__name__}"
            )
        self._define(to_steps(tuple(transforms)), transforms=tuple(transforms))


publish(__name__)
