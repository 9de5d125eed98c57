"""Deals one epoch of a sampler or an iterable dataset into turns, from the start or from a state."""

from __future__ import annotations

import contextlib
import copy
import itertools
import operator
import re
import reprlib
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._base.warning import warn_user
from batchtree._loader import generators, registry
from batchtree._loader.orders import Sequenced, Turn, only_unit, state_marks_of
from batchtree._loader.sampler import EpochSampler
from batchtree._loader.states import Note


class Dealing:
    """The `Turns` of one epoch of a `Sequenced` order. Workers may read its `units` in its place."""

    def __init__(self, order: Sequenced, position: int, loaded: Note, units: Any = None) -> None:
        self._order, self._was_given_state = order, "own_state" in loaded
        self._source = order.units if units is None else units
        self._stateful = order.stateful if units is None else units
        self._note = dict(loaded) if position else {}
        if (epoch := order.sampler_epoch()) is not None:
            self._note["sampler_epoch"] = epoch
        if (seed := order.sampler_seed()) is not None:
            self._note["sampler_seed"] = seed
        if isinstance(order.distributed, EpochSampler) and order.distributed.ranks_in_order:
            self._note["sampler_ranks"] = order.replicas
        total = _length(self._source)
        self._dealer = _core.Dealer(order.batching, position, total, order.replicas, order.batch_size is None)
        # Without a true length, only reading shows whether a state was taken after the last batch.
        left = None if total is None else max(total - position // order.replicas, 0)
        self.may_have_ended = position > 0 and (left is None or order.batching.step_count(left) > 0)
        self._units: Iterator[Any] | None = None
        self._step: list[Any] = []
        self._is_reading = False
        self._marks: list[object] = []
        self._errors: dict[int, Exception] = {}

    def __call__(self, number: int, oldest: int) -> Turn | None:
        self._dealer.forget_before(oldest)
        if number in self._errors:
            raise self._errors.pop(number) if number == oldest else self._errors[number]
        try:
            turn = self._dealer.turn(number, self._read, self._take_note)
        except Exception as error:
            # The turn may have been asked for ahead of the pass, so the error is kept until the pass asks.
            self._dealer.end()
            self._errors[number] = error
            raise
        return only_unit(turn) if self._order.batch_size is None else turn

    def _take_note(self) -> Note:
        if self._stateful is None:
            return self._note
        if any(map(operator.is_not, self._marks, state_marks_of(self._stateful))):
            # Another iterator has taken the state over, so this pass resumes by skipping.
            self._stateful, self._marks = None, []
            self._note = {key: value for key, value in self._note.items() if not key.startswith("own_state")}
        self._note = self._note | self._order.own_state(self._stateful)
        return self._note

    def _read(self, count: int, position: int) -> list[Any]:
        step, had = self._step, len(self._step)
        was_interrupted, self._is_reading = self._is_reading, True
        if self._units is not None:
            step.extend(itertools.islice(self._units, count - had))
        # An interrupt ends a generator that it passes through, so the sequence is resumed as from a state.
        if self._units is None or (was_interrupted and len(step) == had < count):
            self._units = None
            step.clear()
            self._units = self._open(position, count)
            step.extend(itertools.islice(self._units, count))
        self._is_reading = False
        return step

    def _open(self, position: int, count: int) -> Iterator[Any]:
        """Gives the units from `position` on: by the sequence's own state if it has one, else by skipping."""
        order = self._order
        restores = position > 0 and "own_state" in self._note and self._stateful is not None
        if restores:
            self._stateful.load_state_dict(copy.deepcopy(self._note["own_state"]))
        with self._drawing(position):
            # Batches are drawn ahead, and a batch sampler may fill one list again and again.
            units = map(_own_copy, self._source) if order.name == "batch sampler" else iter(self._source)
            opening = list(itertools.islice(units, 1 if restores else min(4, position + count)))
        for tell in registry.after_resuming if restores or self._was_given_state else ():
            tell(order.stateful)
        units, self._marks = itertools.chain(opening, units), state_marks_of(self._stateful)
        if not restores:
            if order.distributed is None:
                self._check_opening(opening, min(4, position + count))
            next(itertools.islice(units, position, position), None)
        return units

    def _drawing(self, position: int) -> contextlib.AbstractContextManager[None]:
        sampler = self._order.random
        if sampler is None:
            return contextlib.nullcontext()
        if sampler.generator is None and self._order.is_shared_out:
            self._warn("draws from torch's global generator, which the ranks may not have seeded alike")
        if "generator_state" in self._note:
            return generators.replaying(sampler, self._note["generator_state"])
        if sampler.generator is None and position:
            self._warn("draws from torch's global generator, which the state does not hold")
        self._note = self._note | {"generator_state": generators.generator_state(sampler)}
        return contextlib.nullcontext()

    def _check_opening(self, units: list[Any], asked: int) -> None:
        """Skipping is exact only if the sequence repeats itself, which its first units tell well enough."""
        now = [zlib.crc32(ascii(re.sub("0x[0-9A-Fa-f]+", "", _SHORT.repr(unit))).encode()) for unit in units]
        before = list(self._note.get("opening", now))[:asked]
        if now[: len(before)] != before:
            self._warn("does not begin this epoch as it did before, and has no state of its own")
        self._note = {"opening": now} | self._note

    def _warn(self, cause: str) -> None:
        name = type(self._order.units if self._order.random is None else self._order.random).__name__
        warn_user(f"DataLoader: {name} {cause}, so rows may be lost or repeated")


class _Short(reprlib.Repr):
    def repr_instance(self, x: Any, level: int) -> str:
        # The default tells only an object's class.
        show: Any = type(x).__repr__
        is_bare = show is object.__repr__ and hasattr(x, "__dict__")
        return self.repr1(vars(x), level - 1) if is_bare else super().repr_instance(x, level)


_SHORT = _Short()
_SHORT.maxother = _SHORT.maxstring = 1000


def _own_copy(batch: Any) -> Any:
    return batch.copy() if isinstance(batch, list | np.ndarray) else batch


def _length(units: Any) -> int | None:
    # A batch sampler has `__len__` even if what it wraps has not, and torch's loader never calls it.
    try:
        return len(units)
    except Exception:
        return None
