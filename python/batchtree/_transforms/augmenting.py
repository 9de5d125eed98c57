"""torchvision's policies of augmentation."""

from __future__ import annotations

import enum
from typing import Any

from batchtree._transforms.geometry import interpolation_name
from batchtree._transforms.op_arguments import choice, plain, reals
from batchtree._transforms.steps import Transform

__all__ = ["AutoAugment", "AutoAugmentPolicy", "RandAugment", "TrivialAugmentWide"]


def _sampling(op: str, interpolation: Any, fill: Any) -> dict[str, Any]:
    return {
        "interpolation": interpolation_name(interpolation),
        "fill": None if fill is None else reals(f"{op}: fill", fill),
    }


class RandAugment(Transform):
    """Makes `num_ops` changes of shape or colour, each drawn from 14 kinds, at one `magnitude`.

    The magnitude is one of `num_magnitude_bins`, counting from 0. `fill` is for what a warp uncovers.

    >>> RandAugment().batched(np.zeros((8, 3, 32, 32), np.uint8)).shape
    (8, 3, 32, 32)
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: Any = None,
        *,
        stream: str | None = None,
    ) -> None:
        self._define_op(
            "RandAugment",
            num_ops=plain(num_ops),
            magnitude=plain(magnitude),
            num_magnitude_bins=plain(num_magnitude_bins),
            **_sampling("RandAugment", interpolation, fill),
            stream=stream,
        )


class TrivialAugmentWide(Transform):
    """Makes one of `RandAugment`'s changes, at a random magnitude from a wider range.

    >>> TrivialAugmentWide(fill=128)(np.zeros((3, 32, 32), np.uint8)).shape
    (3, 32, 32)
    """

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: Any = None,
        *,
        stream: str | None = None,
    ) -> None:
        self._define_op(
            "TrivialAugmentWide",
            num_magnitude_bins=plain(num_magnitude_bins),
            **_sampling("TrivialAugmentWide", interpolation, fill),
            stream=stream,
        )


class AutoAugmentPolicy(enum.Enum):
    """The dataset on which a policy was learned. The values and torchvision's members do as well.

    >>> AutoAugment(AutoAugmentPolicy.SVHN).policy
    'svhn'
    """

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


class AutoAugment(Transform):
    """Makes one of the 25 pairs of changes in `policy`.

    >>> AutoAugment("cifar10")(np.zeros((3, 32, 32), np.uint8)).shape
    (3, 32, 32)
    """

    def __init__(
        self,
        policy: Any = "imagenet",
        interpolation: Any = "nearest",
        fill: Any = None,
        *,
        stream: str | None = None,
    ) -> None:
        sampling = _sampling("AutoAugment", interpolation, fill)
        self._define_op("AutoAugment", policy=choice(policy, "value"), **sampling, stream=stream)
