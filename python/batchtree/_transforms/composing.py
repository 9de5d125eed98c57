"""The ops that are made of other ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from batchtree import _core
from batchtree._transforms.steps import Transform, to_steps

__all__ = ["Compose"]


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
