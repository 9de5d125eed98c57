"""torchvision's transforms as steps among ours. They are told by their classes, without importing it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._base.warning import warn_user

# These transforms also draw for the image as a whole, though their names do not begin with "Random".
_ALSO_RANDOM = {
    *("AugMix", "AutoAugment", "RandAugment", "TrivialAugmentWide"),
    *("ColorJitter", "ElasticTransform", "GaussianBlur", "JPEG", "ScaleJitter"),
}


class TensorStep:
    """Gives tensors to a v2 transform, which would hand back any other array untouched."""

    def __init__(self, transform: Callable[[Any], Any]) -> None:
        self.transform = transform
        self.__name__ = type(transform).__name__

    def __call__(self, value: Any) -> Any:
        if not _core.is_array(value) or _core.is_torch_tensor(value):
            return self.transform(value)
        result = self.transform(_core.convert(value, "torch"))
        if not _core.is_torch_tensor(result):
            return result
        kind = "numpy" if isinstance(value, np.ndarray) else "jax"
        return _core.convert(result, "batchtree" if isinstance(value, _core.Tensor) else kind)


def _is_from(value: Any, module: str) -> bool:
    return str(getattr(value, "__module__", None)).startswith(module)


def _skips_arrays(step: Any) -> bool:
    if not _is_from(getattr(type(step), "forward", None), "torchvision.transforms.v2."):
        return False
    if inner := getattr(step, "transforms", None):
        return _skips_arrays(inner[0])
    return not {np.ndarray, object} & set(getattr(step, "_transformed_types", ()))


def as_step(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return TensorStep(function) if _skips_arrays(function) else function


def _random_one(step: Any) -> str | None:
    if isinstance(step, TensorStep):
        step = step.transform
    theirs = [cls.__name__ for cls in type(step).__mro__ if _is_from(cls, "torchvision.transforms.")]
    if not theirs:
        return None
    if theirs[0].startswith("Random") or theirs[0] in _ALSO_RANDOM:
        return theirs[0]
    return next(filter(None, map(_random_one, getattr(step, "transforms", ()))), None)


def warn_of_shared_draws(steps: Sequence[Any]) -> None:
    """Warns of torchvision's random transforms among steps that are about to be given whole batches."""
    for name in filter(None, map(_random_one, steps)):
        warn_user(
            f"torchvision's {name} makes one draw for the whole batch; for one in each row, use the op of "
            "that name in batchtree.transforms, or wrap it in PerRow"
        )
