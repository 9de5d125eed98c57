"""The ops that change an image's colours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from batchtree import _core
from batchtree._transforms.op_arguments import bounds, height_and_width, integers, plain, reals
from batchtree._transforms.steps import Transform

__all__ = [
    "ColorJitter",
    "GaussianBlur",
    "Grayscale",
    "RandomAdjustSharpness",
    "RandomAutocontrast",
    "RandomEqualize",
    "RandomGrayscale",
    "RandomInvert",
    "RandomPosterize",
    "RandomSolarize",
]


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


class Grayscale(Transform):
    """Red, green and blue to their brightness, in 1 or 3 channels.

    >>> Grayscale()(np.array([[[255]], [[0]], [[0]]], np.uint8))
    array([[[76]]], dtype=uint8)
    """

    def __init__(self, num_output_channels: int = 1) -> None:
        self._define_op("Grayscale", num_output_channels=plain(num_output_channels))


class RandomGrayscale(Transform):
    """With probability `p`, gives every channel the pixel's brightness.

    >>> RandomGrayscale(p=1)(np.array([[[255]], [[0]], [[0]]], np.uint8)).ravel()
    array([76, 76, 76], dtype=uint8)
    """

    def __init__(self, p: float = 0.1, *, stream: str | None = None) -> None:
        self._define_op("RandomGrayscale", p=float(p), stream=stream)


class RandomInvert(Transform):
    """With probability `p`, takes each value from 255, or for floats from 1.

    >>> RandomInvert(p=1)(np.array([[0, 55]], np.uint8))
    array([[255, 200]], dtype=uint8)
    """

    def __init__(self, p: float = 0.5, *, stream: str | None = None) -> None:
        self._define_op("RandomInvert", p=float(p), stream=stream)


class RandomSolarize(Transform):
    """With probability `p`, inverts the values that reach `threshold`, which for floats is at most 1.

    >>> RandomSolarize(128, p=1)(np.array([[100, 200]], np.uint8))
    array([[100,  55]], dtype=uint8)
    """

    def __init__(self, threshold: float, p: float = 0.5, *, stream: str | None = None) -> None:
        self._define_op("RandomSolarize", threshold=float(threshold), p=float(p), stream=stream)


class RandomPosterize(Transform):
    """With probability `p`, keeps only the highest `bits` of the 8.

    >>> RandomPosterize(2, p=1)(np.array([[100, 200]], np.uint8))
    array([[ 64, 192]], dtype=uint8)
    """

    def __init__(self, bits: int, p: float = 0.5, *, stream: str | None = None) -> None:
        self._define_op("RandomPosterize", bits=plain(bits), p=float(p), stream=stream)


class RandomAutocontrast(Transform):
    """With probability `p`, stretches each channel over the whole range.

    >>> RandomAutocontrast(p=1)(np.array([[10, 11, 15]], np.uint8))
    array([[  0,  51, 255]], dtype=uint8)
    """

    def __init__(self, p: float = 0.5, *, stream: str | None = None) -> None:
        self._define_op("RandomAutocontrast", p=float(p), stream=stream)


class RandomEqualize(Transform):
    """With probability `p`, flattens each channel's histogram.

    >>> dim = np.tile(np.arange(4, dtype=np.uint8), (255, 1))
    >>> RandomEqualize(p=1)(dim)[0]
    array([  0,  85, 170, 255], dtype=uint8)
    """

    def __init__(self, p: float = 0.5, *, stream: str | None = None) -> None:
        self._define_op("RandomEqualize", p=float(p), stream=stream)


class RandomAdjustSharpness(Transform):
    """With probability `p`, smooths for a `sharpness_factor` under 1, and sharpens for one above.

    >>> RandomAdjustSharpness(0, p=1)(np.diag(np.array([0, 130, 0], np.uint8)))[1]
    array([ 0, 50,  0], dtype=uint8)
    """

    def __init__(self, sharpness_factor: float, p: float = 0.5, *, stream: str | None = None) -> None:
        self._define_op(
            "RandomAdjustSharpness", sharpness_factor=float(sharpness_factor), p=float(p), stream=stream
        )


class GaussianBlur(Transform):
    """Blurs with a kernel of odd sides, square or (width, height), and a `sigma` drawn between two bounds.

    >>> GaussianBlur((3, 1), sigma=1)(np.array([[0, 0, 100, 0, 0]], np.uint8))
    array([[ 0, 27, 45, 27,  0]], dtype=uint8)
    """

    def __init__(
        self,
        kernel_size: int | Sequence[int],
        sigma: float | Sequence[float] = (0.1, 2.0),
        *,
        stream: str | None = None,
    ) -> None:
        sides, sigmas = (
            integers("GaussianBlur: kernel_size", kernel_size),
            reals("GaussianBlur: sigma", sigma),
        )
        sigma = bounds("GaussianBlur: sigma", sigmas * 2 if len(sigmas) == 1 else sigmas)
        self._define_op("GaussianBlur", kernel_size=height_and_width(sides), sigma=sigma, stream=stream)
