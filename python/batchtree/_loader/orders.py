"""Where a pass gets its turns from. An order also says what a state needs beside its position."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from typing import Any

from batchtree import _core
from batchtree._base.libraries import TORCH_DATA, is_exactly, is_torchs
from batchtree._base.records import row_count
from batchtree._base.warning import warn_user
from batchtree._loader import generators, registry
from batchtree._loader.sampler import EpochSampler
from batchtree._loader.shards import rank_and_world
from batchtree._loader.states import Note
from batchtree.samplers import Weighted

# A turn has a batch's indices or samples and the position of its first row's draws. Then comes the state once
# the batch has been handed over: the position, whether the epoch has ended, and the note.
Turn = tuple[Any, int, int, bool, Note | None]
# `Turns` take a turn's number and the oldest that may be asked for again, and give None at the end.
Turns = Callable[[int, int], Turn | None]


class Keyed:
    """One of the engine's orders, whose rows are a function of the seed, the epoch and the position."""

    def __init__(self, own: EpochSampler, batch_size: int | None, drop_last: bool, *, batched: bool) -> None:
        self._own, self._sampler, self._batched = own, own.native(), batched
        self.name = self.description = self._sampler.name()
        self.batching = own.batching(batch_size, drop_last)

    def __len__(self) -> int:
        return self.batching.batch_count(self._sampler.count(row_count(self._own.dataset)))

    def set_epoch(self, epoch: int) -> None:
        self._own.set_epoch(epoch)

    def note_between_epochs(self) -> Note:
        return {}

    def load(self, state: _core.LoaderState, now: _core.LoaderState, note: Note) -> None:
        self._own.schedule.load(state, now, {}, self._sampler.count(now.rows), self._own.shuffle)

    def epoch(self, start: _core.LoaderState) -> _core.Epoch:
        return _core.Epoch(self.batching, self._sampler, start)

    def turns(self, start: _core.LoaderState) -> Turns:
        turn = self.epoch(start).turn
        return lambda number, _: turn(number) if self._batched else only_unit(turn(number))


class Sequenced:
    """An order that can only be read in sequence: a foreign sampler or batch sampler, or an iterable dataset.

    It yields *units*, of which `batch_size` make a batch. With None, each unit is a batch.
    """

    def __init__(
        self, name: str, units: Any, batch_size: int | None, drop_last: bool, own: EpochSampler
    ) -> None:
        self.name, self.units, self.batch_size, self._own = name, units, batch_size, own
        self.description = f"{getattr(units, '__name__', type(units).__name__)}, in Python"
        chain = [units]
        while name.endswith("sampler") and len(chain) < 4 and getattr(chain[-1], "sampler", None) is not None:
            chain.append(chain[-1].sampler)
        self.chain = chain
        if own.shard and any(isinstance(each, Weighted) for each in chain):
            raise _core.ArgumentError(
                "DataLoader: inside another sampler, Weighted does not follow the seed, so the ranks "
                "would disagree; give it as sampler="
            )
        # Any other wrapper may hold back rows that the state of what it wraps has counted.
        is_plain = is_exactly(units, TORCH_DATA, "BatchSampler")
        self.stateful: Any = next(filter(is_stateful, chain if is_plain else [units]), None)
        self.random: Any = next(filter(_is_torchs_random, chain), None) if self.stateful is None else None
        self._with_epochs: Any = next((each for each in chain if hasattr(each, "set_epoch")), None)
        # A distributed sampler has chosen this rank's rows, so the loader must not choose among them again.
        self.distributed = next(filter(_is_distributed, chain), None)
        self.replicas: int = 1 if self.distributed is None else self.distributed.num_replicas
        self.is_shared_out = self.distributed is None and rank_and_world(own.shard)[1] > 1
        self.batching = own.batching(batch_size, drop_last, is_sharded=self.distributed is None)

    def __len__(self) -> int:
        return self.batching.batch_count(len(self.units))

    def set_epoch(self, epoch: int) -> None:
        self._own.set_epoch(epoch)
        if self._with_epochs is not None:
            self._tell_epoch(epoch)

    def _tell_epoch(self, epoch: int) -> None:
        self._with_epochs.set_epoch(epoch)
        self._own.told_epoch = operator.index(epoch)

    def sampler_epoch(self) -> int | None:
        """Gives the sampler's own count of epochs, or if it shows none, the last that the loader gave it."""
        epoch = getattr(self._with_epochs, "epoch", None)
        return epoch if isinstance(epoch, int) else self._own.told_epoch

    def sampler_seed(self) -> str | None:
        if self.distributed is None or isinstance(self.distributed, EpochSampler):
            # Asking one of ours would make it draw a seed that it may not need.
            return None
        return str(getattr(self.distributed, "seed", None))

    def own_state(self, stateful: Any) -> Note:
        state = None if stateful is None else copy.deepcopy(stateful.state_dict())
        ranks = {"own_state_ranks": self.replicas} if self.replicas > 1 else {}
        return {} if state is None else {"own_state": state, **ranks}

    def note_between_epochs(self) -> Note:
        if self.random is not None and self.random.generator is not None:
            return {"generator_state": generators.generator_state(self.random)}
        return self.own_state(self.stateful)

    def load(self, state: _core.LoaderState, now: _core.LoaderState, note: Note) -> None:
        if state.position % self.replicas:
            raise _core.ArgumentError(
                f"load_state_dict: a DistributedSampler of {self.replicas} ranks cannot resume at position "
                f"{state.position}, which does not divide among them; shard= can"
            )
        if state.position and note.get("sampler_ranks", self.replicas) != self.replicas:
            raise _core.ArgumentError(
                f"load_state_dict: the sampler shared out chunks among {note['sampler_ranks']} ranks, and "
                f'cannot go on with {self.replicas}; a loader with its own shuffle="blocks" and shard= can'
            )
        if note.get("own_state_ranks", 1) != self.replicas:
            # A distributed sampler counts one rank's rows, so on other ranks it skips forward instead.
            note = {key: value for key, value in note.items() if not key.startswith("own_state")}
        note = note if state.order == self.name else {}
        if note.get("sampler_seed", seed := self.sampler_seed()) != seed:
            warn_user("DataLoader: the state's sampler had another seed, so rows may be lost or repeated")
        self._own.schedule.load(state, now, note)
        if self._with_epochs is not None and "sampler_epoch" in note:
            self._tell_epoch(note["sampler_epoch"])
        if state.position == 0 and self.stateful is not None and "own_state" in note:
            self.stateful.load_state_dict(copy.deepcopy(note["own_state"]))
        if state.position == 0 and getattr(self.random, "generator", None) and "generator_state" in note:
            generators.set_generator_state(self.random, note["generator_state"])


def is_stateful(value: Any) -> bool:
    # A dict's state is its data, and says nothing of how far it has been read.
    if isinstance(value, _core.TensorDict) or hasattr(value, "_from_tensordict"):
        return False
    has_state = hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
    return has_state and all(mark is not None for mark in state_marks_of(value))


def state_marks_of(value: Any) -> list[object]:
    return [mark(value) for mark in registry.state_marks]


def _is_distributed(sampler: Any) -> bool:
    return (
        bool(sampler.shard) if isinstance(sampler, EpochSampler) else is_torchs(sampler, "DistributedSampler")
    )


def _is_torchs_random(sampler: Any) -> bool:
    kinds = ("RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler")
    return (
        is_torchs(sampler, *kinds) and hasattr(sampler, "generator") and not isinstance(sampler, EpochSampler)
    )


def only_unit(turn: Turn | None) -> Turn | None:
    return turn and (turn[0][0], *turn[1:])
