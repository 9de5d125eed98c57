"""The options of a sample, and the engine's readers that have been compiled for them."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from batchtree import _core
from batchtree._base.versions import Versioned
from batchtree._base.wrong_calls import described
from batchtree._loader.finishing import steps_by_field
from batchtree._replay.classes import Classes, check_offsets
from batchtree._transforms.foreign import warn_of_shared_draws
from batchtree._trees.fields import Path

Key = str | tuple[str, ...]

_READERS_KEPT = 16


def as_key(key: Any, option: str) -> Path:
    parts = key if isinstance(key, tuple) else (key,)
    if not parts or not all(isinstance(part, str) for part in parts):
        raise _core.DTypeError(f"{option}: expected a string, or a tuple of them, but got {described(key)}")
    return parts


def as_keys(keys: Any, option: str) -> list[Path]:
    """Takes a key, a list of keys or None. A tuple is one nested key."""
    if keys is None:
        return []
    return [as_key(key, option) for key in (keys if isinstance(keys, list) else [keys])]


@dataclasses.dataclass
class NStep(Versioned):
    """Has `ReplayBuffer.sample` give returns over `steps` steps, or over as many as the episode has left.

    reward: The field that becomes the sum of the rewards, each discounted by `gamma` once more.
    last: A key, or a list of keys, of the fields that come from the final step of the sum.

    >>> buffer = ReplayBuffer(10)
    >>> buffer.extend({"reward": [1.0, 4.0], "next_obs": [7, 8], "done": [False, True]})
    >>> batch, info = buffer.sample(64, n_step=NStep(3, gamma=0.5), return_info=True)
    >>> sorted({*zip(batch["reward"].tolist(), batch["next_obs"].tolist(), info["discount"].tolist())})
    [(3.0, 8, 0.25), (4.0, 8, 0.5)]
    """

    steps: int
    gamma: float = 0.99
    reward: Any = "reward"
    last: Any = dataclasses.field(default_factory=lambda: ["next_obs", "done"])

    def __post_init__(self) -> None:
        steps, gamma, *_ = self._parts()
        if steps < 1 or not 0 <= gamma <= 1:
            raise _core.ArgumentError(
                f"NStep: expected at least 1 step and a gamma from 0 to 1 but got {steps} and {gamma}"
            )

    def _parts(self) -> tuple[int, float, Path, tuple[Path, ...]]:
        if not hasattr(self.gamma, "__float__") or getattr(self.gamma, "ndim", 0) != 0:
            raise _core.DTypeError(f"NStep: expected a number for gamma but got {described(self.gamma)}")
        keys = as_key(self.reward, "NStep: reward"), tuple(as_keys(self.last, "NStep: last"))
        return _integer(self.steps, "NStep: steps"), float(self.gamma), *keys


def _integer(value: Any, option: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise _core.DTypeError(f"{option}: expected an integer but got {described(value)}") from None


def _offsets_by_key(offsets: Any) -> tuple[tuple[Path, tuple[int, ...]], ...]:
    if not isinstance(offsets, Mapping):
        raise _core.DTypeError(
            f'offsets must map keys to integers, as in {{"obs": [-1, 0]}}, but is {described(offsets)}'
        )
    found = []
    for key, distances in offsets.items():
        if not isinstance(distances, Iterable) or getattr(distances, "ndim", 1) != 1:
            raise _core.DTypeError(f"offsets: expected integers for {key!r} but got {described(distances)}")
        found.append((as_key(key, "offsets"), tuple(_integer(each, "offsets") for each in distances)))
    return tuple(found)


class Readers:
    """The readers of one buffer's latest kinds of sample."""

    def __init__(self, replay: _core.Replay, dict_type: type, framework: str | None) -> None:
        self._replay, self._dict_type, self._framework = replay, dict_type, framework
        # A reader only borrows its callables, so its steps are kept beside it.
        self._compiled: dict[Any, tuple[_core.SampleReader, Any]] = {}

    def find(
        self, classes: Classes, length: Any, offsets: Any, n_step: Any, transforms: Any, device: str | None
    ) -> tuple[_core.SampleReader, Any]:
        """Gives a reader and its steps. The caller must keep both for as long as it reads."""
        if not (n_step is None or isinstance(n_step, NStep)):
            raise _core.DTypeError(f"expected an NStep for n_step but got {described(n_step)}")
        length = None if length is None else _integer(length, "length")
        distances = () if offsets is None else _offsets_by_key(offsets)
        returns = None if n_step is None else n_step._parts()
        steps = [] if transforms is None else steps_by_field(transforms, self._framework, "")
        ops = tuple((field, *map(id, each)) for field, each in steps) if steps else ()
        if distances and classes:
            check_offsets(classes, (key for key, _ in distances))
        if (found := self._compiled.get(options := (length, distances, returns, ops, device))) is None:
            warn_of_shared_draws([step for _, each in steps for step in each])
            reader = _core.SampleReader(
                self._replay, self._dict_type, length, list(distances), returns, steps, device
            )
            if len(self._compiled) >= _READERS_KEPT:
                self._compiled.clear()
            found = self._compiled[options] = reader, steps
        return found
