"""The ops that change values and leave each element where it is."""

from __future__ import annotations

import operator
from typing import Any

from batchtree import _core
from batchtree._transforms.op_arguments import checked_axis, plain, reals
from batchtree._transforms.steps import Transform

__all__ = ["Clip", "Dequantize", "GaussianNoise", "Normalize", "OneHot", "ToDtype"]


class ToDtype(Transform):
    """Converts to `dtype`. With `scale`, an integer dtype's range maps to [0, 1] or to another's, and back.

    >>> ToDtype("float32", scale=True)(np.array([0, 255], np.uint8))
    array([0., 1.], dtype=float32)
    """

    def __init__(self, dtype: Any, scale: bool = False) -> None:
        self._define_op("ToDtype", dtype=_core.dtype(dtype), scale=bool(scale))


class Normalize(Transform):
    """`(x - mean) / std` on the values as they are, with one number or one for each channel.

    Integers become float32. `axis` is that of the channels in the array given: in a loader, the batch.
    It warns once if unscaled uint8 meets a `std` below 1.

    >>> Normalize([1, 10], [2, 5]).batched(np.array([[3, 20]]))
    array([[1., 2.]], dtype=float32)
    """

    def __init__(self, mean: Any, std: Any, *, axis: int | None = None) -> None:
        mean, std = reals("Normalize: mean", mean), reals("Normalize: std", std)
        self._define_op("Normalize", mean=mean, std=std, axis=checked_axis(axis))


class Dequantize(Transform):
    """Integers to float32, as `(x - zero_point) * scale`, with one number or one for each channel.

    A packed field is unpacked by the kernel that gathers it.

    >>> Dequantize(0.5, zero_point=1).batched(Tensor([[-7, 7]], "dual_int4")).tolist()
    [[-4.0, 3.0]]
    """

    def __init__(self, scale: Any, zero_point: Any = 0, *, axis: int | None = None) -> None:
        scale, zero_point = reals("Dequantize: scale", scale), reals("Dequantize: zero_point", zero_point)
        self._define_op(
            "Dequantize",
            scale=scale,
            zero_point=zero_point,
            axis=checked_axis(axis),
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
        self._define_op("Clip", min=min, max=max)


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
        self._define_op(
            "GaussianNoise",
            mean=mean,
            sigma=sigma,
            clip=clip,
            stream=stream,
        )


class OneHot(Transform):
    """Turns class numbers into int64 with a new last axis of `num_classes`, as torch's `one_hot` does.

    >>> OneHot(3).batched([2, 0])
    array([[0, 0, 1],
           [1, 0, 0]])
    """

    def __init__(self, num_classes: int) -> None:
        num_classes = operator.index(num_classes)
        self._define_op("OneHot", num_classes=num_classes)
