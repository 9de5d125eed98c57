"""Where a pass gets its rows from, and how it deals out and resumes an order that is not the engine's."""

from __future__ import annotations

import collections
import copy
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from batchtree import _core
from batchtree._loader.sampler import EpochSampler
from batchtree._loader.shards import rank_and_world
from batchtree.samplers import Weighted

# The positions that a batch's draws take up when its size is not known beforehand.
_WIDEST_BATCH = 2**24


class Turn(NamedTuple):
    """One batch on its way to the loop."""

    payload: Any
    """Its indices, later its samples, and in the end the batch."""
    first: int
    """The position of its first row's draws."""
    end: int
    """The state's position once it has been handed over."""
    is_last: bool
    snapshot: Any = None
    """The state of the sampler or dataset just after it."""


def is_stateful(value: Any) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def _is_distributed(sampler: Any) -> bool:
    if isinstance(sampler, EpochSampler):
        return bool(sampler.shard)
    torch_data = sys.modules.get("torch.utils.data")
    return torch_data is not None and isinstance(sampler, torch_data.DistributedSampler)


def _is_plain_batch_sampler(sampler: Any) -> bool:
    return type(sampler) is getattr(sys.modules.get("torch.utils.data"), "BatchSampler", None)


class Stream:
    """An order that can only be read in sequence: a foreign sampler or batch sampler, or an iterable dataset.

    It yields *units*, of which `batch_size` make a batch. With None, each unit is a batch.
    """

    def __init__(
        self, name: str, units: Any, batch_size: int | None, drop_last: bool, own: EpochSampler
    ) -> None:
        self.name = name
        self.units = units
        self.batch_size = batch_size
        chain = [units]
        while (
            name.endswith("sampler")
            and len(chain) < 4
            and (inner := getattr(chain[-1], "sampler", None)) is not None
        ):
            chain.append(inner)
        if own.shard and any(isinstance(each, Weighted) for each in chain):
            raise _core.ArgumentError(
                "DataLoader: inside another sampler, Weighted does not follow the seed, so the ranks "
                "would disagree; give it as sampler="
            )
        # Any other wrapper may hold back rows that the state of what it wraps has counted.
        self.stateful = next(filter(is_stateful, chain if _is_plain_batch_sampler(units) else [units]), None)
        self.with_epochs = next((each for each in chain if hasattr(each, "set_epoch")), None)
        # It has chosen this rank's rows, so the loader must not choose among them again.
        self.distributed = next(filter(_is_distributed, chain), None)
        self.replicas: int = 1 if self.distributed is None else self.distributed.num_replicas
        shard = rank_and_world(self.distributed is None and own.shard)
        self.batching = _core.Batching(min(batch_size or 1, sys.maxsize), drop_last, *shard, own.uneven)

    def __len__(self) -> int:
        return self.batching.batch_count(len(self.units))

    def epoch(self) -> int | None:
        """The sampler's own count of epochs, if it keeps one."""
        epoch = getattr(self.with_epochs, "epoch", None)
        return epoch if isinstance(epoch, int) else None

    def snapshot(self) -> Any:
        return None if self.stateful is None else copy.deepcopy(self.stateful.state_dict())

    def check_position(self, position: int) -> None:
        if position % self.replicas:
            raise _core.ArgumentError(
                f"load_state_dict: a DistributedSampler of {self.replicas} ranks cannot resume at position "
                f"{position}, which does not divide among them; shard= can"
            )

    def turns(self, position: int, snapshot: Any) -> Iterator[Turn]:
        """This rank's turns from `position` on: by the stream's own state if it has one, else by skipping."""
        total = len(self.units) if _has_length(self.units) else None
        restores = position > 0 and snapshot is not None and self.stateful is not None
        if restores:
            self.stateful.load_state_dict(copy.deepcopy(snapshot))  # type: ignore[union-attr]
        units = itertools.islice(self.units, 0 if restores else position // self.replicas, None)
        # Batches are drawn ahead, and a batch sampler may fill one list again and again.
        kept = map(_own_copy, units) if self.name == "batch sampler" else units
        yield from self.deal(kept, position, total, self.snapshot)

    def deal(
        self, units: Iterator[Any], position: int, total: int | None, snapshot: Callable[[], Any]
    ) -> Iterator[Turn]:
        """Cuts `units`, which begin at `position` of `total`, into steps, and keeps this rank's shares."""
        batching, size = self.batching, min(self.batching.step_size(), sys.maxsize)
        position //= self.replicas
        step = list(itertools.islice(units, size))
        while step:
            end, state = position + len(step), snapshot()
            # Reading ahead could block or see stale data, so it is done only to confirm the end.
            may_end = len(step) < size or (total is not None and not batching.step_count(max(total - end, 0)))
            following = list(itertools.islice(units, size)) if may_end else None
            is_last = following is not None and not batching.step_count(len(following))
            first, count = batching.share(len(step))
            if count:
                # Padding goes round within the step, which a resumed pass can do alike.
                own = (
                    step[first : first + count]
                    if first + count <= len(step)
                    else [step[(first + i) % len(step)] for i in range(count)]
                )
                if self.batch_size is None:
                    yield Turn(
                        own[0],
                        (position + first) * _WIDEST_BATCH % 2**62,
                        end * self.replicas,
                        is_last,
                        state,
                    )
                else:
                    yield Turn(own, position + first, end * self.replicas, is_last, state)
            if is_last:
                return
            position, step = end, list(itertools.islice(units, size)) if following is None else following


def _own_copy(batch: Any) -> Any:
    return batch.copy() if isinstance(batch, list | np.ndarray) else batch


def _has_length(units: Any) -> bool:
    # A batch sampler has `__len__` even if what it wraps has not, and torch's loader never calls it.
    try:
        len(units)
    except Exception:
        return False
    return True


def epoch_turns(epoch: _core.Epoch, *, batched: bool) -> Iterator[Turn]:
    """The turns of one of the engine's orders, for a dataset written in Python."""
    for number in range(len(epoch)):
        rows, first, end, is_last = epoch[number]
        yield Turn(rows if batched else rows[0], first, end, is_last)


class Lookahead:
    """Gives the payloads of turns to a reader that works ahead, and keeps each turn until its batch is back.

    An error in drawing one is held back until those before it have been.
    """

    def __init__(self, turns: Iterator[Turn]) -> None:
        self._turns = turns
        self._error: Exception | None = None
        self.waiting: collections.deque[Turn] = collections.deque()
        self.requests = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self.requests += 1
        try:
            self.waiting.append(next(self._turns))
        except StopIteration:
            raise
        except Exception as error:
            self.fail(error)
            raise StopIteration from None
        return self.waiting[-1].payload

    def fail(self, error: Exception) -> None:
        self._error, self._turns = error, iter(())

    def end(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise error
