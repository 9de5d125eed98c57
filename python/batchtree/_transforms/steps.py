"""What the ops of `batchtree.transforms` have in common, and how steps reach the engine."""

from __future__ import annotations

import copy
import inspect
from typing import Any, TypeVar

from batchtree import _core
from batchtree._base.seeds import checked_seed
from batchtree._base.versions import PICKLE_VERSION, check_pickle_version
from batchtree._transforms.applying import apply_to_array, apply_to_sample, draw_seed_for
from batchtree._transforms.foreign import as_step, warn_of_shared_draws
from batchtree._transforms.native import NativeStep, Step
from batchtree._trees.fields import field_paths, value_at

_T = TypeVar("_T", bound="Transform")


class Transform:
    """The base of the ops. An op's arguments are read-only attributes.

    >>> class Double(Transform):
    ...     def __call__(self, x):
    ...         return 2 * x
    >>> next(iter(DataLoader(np.arange(3), 3, transforms={0: Double()})))
    array([0, 2, 4])
    """

    def __init_subclass__(cls) -> None:
        is_op = cls.__module__.startswith("batchtree.") or Transform not in cls.__bases__
        if cls.__call__ is Transform.__call__ and (not is_op or {"forward", "transform"} & set(vars(cls))):
            raise _core.DTypeError(
                f"{cls.__name__} must define __call__, the only method that a loader calls"
            )

    def _define(self, steps: list[Step], **arguments: Any) -> None:
        self.__dict__.update(arguments, _steps=steps, _argument_names=tuple(arguments))

    def _define_op(self, name: str, /, **arguments: Any) -> None:
        """The engine's op of that name reads the same arguments that this one shows and pickles."""
        self._define([NativeStep(name, arguments)], **arguments)

    def _define_again(self, arguments: dict[str, Any]) -> None:
        # A subclass may have an `__init__` of its own, with other arguments.
        op: Any = next(cls for cls in type(self).__mro__ if Transform in cls.__bases__)
        if op.__module__.startswith("batchtree.") and (arguments or not inspect.signature(op).parameters):
            op.__init__(self, **arguments)

    _steps: list[Step]
    _argument_names: tuple[str, ...] = ()

    def __call__(self, sample: Any, *labels: Any) -> Any:
        """Transforms one sample, with one random draw for all of it, as torchvision does.

        A choice among `MixUp` and `CutMix` takes a batch instead, or its images and then its labels.
        """
        if mixes_rows(self._steps):
            return mix_with(self._steps, (sample, *labels) if labels else sample, None)
        if labels:
            raise _core.ArgumentError(
                f"{type(self).__name__}: expected one sample but got {1 + len(labels)}; to move an image and "
                "its mask alike, give their ops in a loader the same stream="
            )
        return apply_to_sample(self._steps, sample)

    def batched(self, batch: Any, *, seed: int | None = None) -> Any:
        """Transforms a batch with separate draws for each row, as a loader does.

        If `PadSequence` is to make a mask, the result is the pair of the batch and the mask.
        """
        steps = to_steps(self)
        if mixes_rows(steps):
            return mix_with(steps, batch, seed)
        warn_of_shared_draws(steps)
        return apply_to_array(steps, batch, batched=True, seed=seed)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._argument_names:
            raise AttributeError(f"{type(self).__name__}.{name} is read-only; make a new op instead")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        # An option that torchvision's op does not have is shown only if it is used.
        options = getattr(type(self).__init__, "__kwdefaults__", None) or {}
        unused = {
            name for name, default in options.items() if default is None and vars(self).get(name) is None
        }
        shown = [name for name in self._argument_names if name not in unused]
        arguments = ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
        return f"{type(self).__name__}({arguments})"

    def __getstate__(self) -> tuple[int, dict[str, Any], dict[str, Any]]:
        others = {
            name: value for name, value in vars(self).items() if name not in ("_steps", "_argument_names")
        }
        return PICKLE_VERSION, {name: others.pop(name) for name in self._argument_names}, others

    def __setstate__(self, state: tuple[int, dict[str, Any], dict[str, Any]]) -> None:
        check_pickle_version(state[0], type(self).__name__)
        _, arguments, others = state
        self._define_again(arguments)
        self.__dict__.update(others)
        if "_arithmetic" in others:
            self._steps = [
                step.with_argument("arithmetic", others["_arithmetic"])
                if isinstance(step, NativeStep)
                else step
                for step in self._steps
            ]


def with_arithmetic(op: _T, arithmetic: str) -> _T:
    """Copies a native op, so that on uint8 it gives the bits of "pillow", "pillow-12" or "torch"."""
    marked = copy.copy(op)
    vars(marked)["_arithmetic"] = arithmetic
    # A copy is made from its state, which makes the engine's op anew.
    return copy.copy(marked)


def to_steps(step: Any) -> list[Step]:
    """Lists the native ops and callables of an op, a callable, or a list of those."""
    if isinstance(step, list | tuple):
        return [part for each in step for part in to_steps(each)]
    # A subclass that overrides `__call__` means something else than its base.
    if isinstance(step, Transform) and type(step).__call__ is Transform.__call__:
        return step._steps
    if isinstance(step, Transform) and getattr(step, "stream", None) is not None:
        raise _core.ArgumentError(
            f"{type(step).__name__} overrides __call__, so its draws cannot follow stream="
        )
    if isinstance(step, type) and issubclass(step, Transform):
        raise _core.DTypeError(f"expected an op but got the class {step.__name__}; call it to make one")
    if not callable(step):
        raise _core.DTypeError(f"expected an op or a callable as a step but got {type(step).__name__}")
    return [as_step(step)]


def mixes_rows(steps: list[Step]) -> bool:
    """Whether the steps are `MixUp`, `CutMix` or choices among those, which take a batch with its labels."""
    return bool(steps) and all(getattr(step, "_mixes_rows", False) for step in steps)


def mix_with(steps: list[Any], batch: Any, seed: int | None) -> Any:
    if seed is None:
        seed = draw_seed_for(value_at(batch, next(iter(field_paths(batch)), ())))
    for number, step in enumerate(steps):
        batch = step.batched(batch, seed=(checked_seed(seed) + number) % 2**64)
    return batch
