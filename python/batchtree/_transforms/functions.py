"""The ops that call a Python function for each row."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._transforms.applying import draw_seed_for
from batchtree._transforms.foreign import as_step
from batchtree._transforms.native import NativeStep
from batchtree._transforms.pictures import channels_first, is_picture
from batchtree._transforms.steps import Transform

__all__ = ["Lambda", "PerRow"]


def row_step(function: Callable[..., Any], *, rng: bool = False, **arguments: Any) -> NativeStep:
    def on_row(row: Any, key: int) -> Any:
        result = function(row, np.random.default_rng(key)) if rng else function(row)
        if isinstance(result, list | tuple) and any(getattr(each, "ndim", 0) for each in result):
            # Collation would keep them apart, and the engine would stack them.
            raise _core.DTypeError("the function must give one array, not several; stack them in it")
        return channels_first(result) if is_picture(result) else result

    def on_sample(sample: Any) -> Any:
        return function(sample, np.random.default_rng(draw_seed_for(sample))) if rng else function(sample)

    return NativeStep("PerRow", {"function": on_row, "is_random": rng, **arguments}, on_sample)


def _checked_function(op: str, function: Any) -> Any:
    if not callable(function):
        raise _core.DTypeError(f"{op}: expected a function but got {type(function).__name__}")
    return function


class PerRow(Transform):
    """Calls `f` with a copy of each row, on several threads at once. It returns an array of any shape.

    With `rng`, `f` also gets a NumPy generator, which in a loader depends only on the seed, the epoch and the
    row's position. Ragged rows stay ragged, unless `f` `gives_one_shape` or a later op does.

    >>> PerRow(np.sort).batched(np.array([[2, 1], [4, 3]])).tolist()
    [[1, 2], [3, 4]]
    >>> PerRow(lambda row, rng: row + rng.random(), rng=True).batched(np.zeros((5, 2)), seed=0).shape
    (5, 2)
    """

    def __init__(
        self,
        f: Callable[..., Any],
        rng: bool = False,
        *,
        gives_one_shape: bool = False,
        stream: str | None = None,
    ) -> None:
        f, rng, gives_one_shape = _checked_function("PerRow", f), bool(rng), bool(gives_one_shape)
        step = row_step(f if rng else as_step(f), rng=rng, gives_one_shape=gives_one_shape, stream=stream)
        self._define([step], f=f, rng=rng, gives_one_shape=gives_one_shape, stream=stream)


class Lambda(Transform):
    """Calls `lambd` on a sample that is of one of `types`, if any are given. In a loader it is a `PerRow`.

    >>> Lambda(lambda x: x + 1)(np.array([1, 2]))
    array([2, 3])
    """

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        _checked_function("Lambda", lambd)
        if not all(isinstance(each, type) for each in types):
            raise _core.DTypeError(f"Lambda: expected classes as types but got {types!r:.80}")
        step = row_step(lambda sample: lambd(sample) if isinstance(sample, types or object) else sample)
        self._define([step], lambd=lambd, types=types)

    def _define_again(self, arguments: dict[str, Any]) -> None:
        Lambda.__init__(self, arguments["lambd"], *arguments["types"])
