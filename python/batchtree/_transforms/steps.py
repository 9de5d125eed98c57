"""What the ops of `batchtree.transforms` have in common, and how steps reach the engine."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from batchtree import _core
from batchtree._base.seeds import checked_seed, draw_seed
from batchtree._base.versions import PICKLE_VERSION, check_pickle_version

Step = _core.Op | Callable[[Any], Any]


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
        stream = arguments.get("stream")
        if stream is not None and not (isinstance(stream, str) and stream):
            raise _core.DTypeError(f"stream must be a name or None, not {stream!r:.40}")
        self._define([_core.Op.make(name, arguments)], **arguments)

    _steps: list[Step]
    _argument_names: tuple[str, ...] = ()

    def __call__(self, sample: Any) -> Any:
        """Transforms one sample, with one random draw for all of it, as torchvision does."""
        return _apply(self._steps, sample, batched=False, seed=None)

    def batched(self, batch: Any, *, seed: int | None = None) -> Any:
        """Transforms a batch with separate draws for each row, as a loader does.

        If `PadSequence` is to make a mask, the result is the pair of the batch and the mask.
        """
        return _apply(to_steps(self), batch, batched=True, seed=seed)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._argument_names:
            raise AttributeError(f"{type(self).__name__}.{name} is read-only; make a new op instead")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        shown = [name for name in self._argument_names if name != "stream" or vars(self)[name] is not None]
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
        # A subclass may have an `__init__` of its own, with other arguments.
        op: Any = next(cls for cls in type(self).__mro__ if Transform in cls.__bases__)
        if arguments:
            op.__init__(self, **arguments)
        self.__dict__.update(others)


def to_steps(step: Any) -> list[Step]:
    """The native ops and callables of an op, a callable, or a list of those."""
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
    return [step]


def is_random(steps: list[Step]) -> bool:
    return any(isinstance(step, _core.Op) and step.is_random for step in steps)


def _apply(steps: list[Step], array: Any, *, batched: bool, seed: int | None) -> Any:
    if seed is None:
        seed = draw_seed(None, from_torch=_core.is_torch_tensor(array)) if is_random(steps) else 0
    return _core.apply(steps, array, batched, checked_seed(seed))
