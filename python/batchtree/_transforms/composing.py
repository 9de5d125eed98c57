"""The ops that are made of other ops."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._transforms.applying import apply_to_sample, draw_seed_for
from batchtree._transforms.functions import row_step
from batchtree._transforms.native import NativeStep, Step, native_steps
from batchtree._transforms.op_arguments import reals
from batchtree._transforms.steps import Transform, mix_with, mixes_rows, to_steps

__all__ = ["Compose", "Identity", "RandomApply", "RandomChoice"]


def _listed(op: str, transforms: Any) -> tuple[Any, ...]:
    if not isinstance(transforms, Sequence) and type(transforms).__name__ != "ModuleList":
        raise _core.DTypeError(f"{op}: expected a sequence of steps but got {type(transforms).__name__}")
    return tuple(transforms)


class _Choice:
    """Chooses in Python, for what the engine cannot take: a sample of any kind, or a batch to mix."""

    _mixes_rows = True

    def __init__(self, branches: list[list[Step]], weights: list[float]) -> None:
        self._branches, self._weights = branches, weights

    def _chosen(self, generator: np.random.Generator) -> list[Step]:
        shares = np.divide(self._weights, sum(self._weights))
        return self._branches[generator.choice(len(shares), p=shares)]

    def on_sample(self, sample: Any) -> Any:
        return apply_to_sample(self._chosen(np.random.default_rng(draw_seed_for(sample))), sample)

    def batched(self, batch: Any, *, seed: int) -> Any:
        generator = np.random.default_rng(seed)
        return mix_with(self._chosen(generator), batch, int(generator.integers(2**63)))

    def __call__(self, batch: Any) -> Any:
        return mix_with([self], batch, None)


def _for_rows(branch: list[Step]) -> list[Step]:
    """Each run of callables becomes one function of a row, so that they can pass each other any object."""
    steps: list[Step] = []
    for is_native, group in itertools.groupby(branch, lambda step: isinstance(step, NativeStep)):
        run = list(group)
        steps += run if is_native else [row_step(functools.partial(apply_to_sample, run))]
    return steps


def _choosing_step(name: str, branches: list[list[Step]], weights: list[float], **arguments: Any) -> Step:
    choice = _Choice(branches, weights)
    for_rows = [_for_rows(branch) for branch in branches]
    has_python = any(step.on_sample for branch in for_rows for step in native_steps(branch))
    # The native op is made even for a choice among mixes, since it checks the arguments.
    native = NativeStep(name, {"branches": for_rows, **arguments}, choice.on_sample if has_python else None)
    steps = [step for branch in branches for step in branch]
    if mixes_rows(steps):
        return choice
    if any(mixes_rows([step]) for step in steps):
        raise _core.ArgumentError(f"{name}: MixUp and CutMix take whole batches, so they go with no other op")
    return native


class Compose(Transform):
    """Applies ops and callables in order.

    >>> Compose([Clip(0, 9), np.sqrt])(np.array([4.0, 100.0]))
    array([2., 3.])
    """

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        transforms = _listed("Compose", transforms)
        self._define(to_steps(transforms), transforms=transforms)


class Identity(Transform):
    """Changes nothing.

    >>> Identity()(np.array([1, 2]))
    array([1, 2])
    """

    def __init__(self) -> None:
        self._define([])


class RandomApply(Transform):
    """Applies all of `transforms` with probability `p`. In a loader, a callable among them gets single rows.

    >>> RandomApply([Clip(0, 1)]).batched(np.full(8, 5), seed=0)
    array([1, 1, 5, 1, 1, 5, 5, 5])
    """

    def __init__(
        self, transforms: Sequence[Callable[[Any], Any]], p: float = 0.5, *, stream: str | None = None
    ) -> None:
        transforms, p = _listed("RandomApply", transforms), float(p)
        step = _choosing_step("RandomApply", [to_steps(transforms), []], [p, 1 - p], p=p, stream=stream)
        self._define([step], transforms=transforms, p=p, stream=stream)


class RandomChoice(Transform):
    """Applies one of `transforms`, with the weights `p`. In a loader, a callable among them gets single rows.

    A choice among `MixUp` and `CutMix` is made for the batch, and goes in `batch_transform`.

    >>> RandomChoice([Clip(0, 1), Clip(0, 2)]).batched(np.full(8, 5), seed=0)
    array([1, 1, 2, 1, 1, 2, 2, 2])
    """

    def __init__(
        self,
        transforms: Sequence[Callable[[Any], Any]],
        p: Sequence[float] | None = None,
        *,
        stream: str | None = None,
    ) -> None:
        transforms = _listed("RandomChoice", transforms)
        weights = [1.0] * len(transforms) if p is None else reals("RandomChoice: p", p)
        if len(weights) != len(transforms):
            raise _core.ArgumentError(
                f"RandomChoice: p has {len(weights)} values for {len(transforms)} transforms"
            )
        branches = [to_steps(each) for each in transforms]
        step = _choosing_step("RandomChoice", branches, weights, p=weights, stream=stream)
        self._define([step], transforms=transforms, p=None if p is None else weights, stream=stream)
