"""The base of each family of methods. The families are siblings, which `TensorDict` joins."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from batchtree import _core
from batchtree._dict.entries import Entries

if TYPE_CHECKING:

    class Family(Entries):
        """Beside those of `Entries`, these are the only methods that one family may use of another."""

        def apply(self, fn: Any, *others: Any, **options: Any) -> Any: ...
        def flip(self, dims: Any) -> Self: ...
        def pin_memory(self) -> Self: ...
        def to(
            self, *args: Any, device: Any = None, dtype: Any = None, non_blocking: bool | None = None
        ) -> Self: ...

else:
    # A class can have only one native base, which is `Entries`.
    Family = object


def on_torch(method: str, *arguments: Any, **options: Any) -> Callable[[Any], Any]:
    """Makes a function that calls a method of torch's tensors, and leaves other arrays as they are."""
    return lambda x: getattr(x, method)(*arguments, **options) if _core.is_torch_tensor(x) else x


def on_any(of_tensor: Callable[[Any], Any], of_array: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    """Makes a function for work that the engine lacks.

    `of_array` takes `numpy` or `jax.numpy`, and the array.
    """

    def compute(x: Any) -> Any:
        if _core.is_torch_tensor(x):
            return of_tensor(x)
        if (jax := sys.modules.get("jax")) and isinstance(x, jax.Array):
            return of_array(jax.numpy, x)
        result = np.asarray(of_array(np, np.asarray(x)))
        return _core.Tensor(result) if isinstance(x, _core.Tensor) else result

    return compute
