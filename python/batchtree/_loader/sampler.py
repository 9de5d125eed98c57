"""A loader's own order of rows, in the form that training frameworks look for."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from batchtree import _core
from batchtree._base.ranks import process_group
from batchtree._base.records import row_count
from batchtree._base.seeds import checked_seed, draw_seed
from batchtree._base.warning import warn_user
from batchtree._datasets.mixture import Mixture
from batchtree._loader.shards import Shard, rank_and_world
from batchtree._loader.sources import chunked_view
from batchtree._loader.states import from_dict, to_dict
from batchtree.samplers import Blocks, ByLength, Weighted, WithReplacement

# True shuffles, False keeps the dataset's order, and "blocks" follows its chunks.
Order = bool | Literal["blocks"] | Blocks | ByLength | Weighted | WithReplacement


class EpochSampler:
    """Holds a loader's seed and next epoch. Iterating it gives this rank's rows and counts as a pass."""

    # This is true if the seed was drawn, and came from neither the user nor a state.
    is_provisional = False
    # This is the last epoch that the loader gave to a sampler or a dataset of the user's.
    told_epoch: int | None = None

    def __init__(
        self,
        dataset: Any,
        order: Order,
        batch_size: int,
        seed: int | None,
        generator: Any,
        shard: Shard,
        uneven: str,
        *,
        from_torch: bool,
    ) -> None:
        self.data_source = self.dataset = dataset
        self.order = order
        self.shuffle = order._shuffle if isinstance(order, ByLength) else order is not False
        self.shard = shard
        self.uneven = uneven
        # The ranks take turns by the batch, so the batch size decides which rows are this rank's.
        self.batch_size = batch_size
        self.schedule = _core.Schedule()
        # Accelerate puts a generator here that it keeps equal on all ranks.
        self.generator = generator
        self.known_seed = None if seed is None else checked_seed(seed)
        self._from_torch = from_torch

    @property
    def seed(self) -> int:
        if self.known_seed is None:
            self.is_provisional = not self.shard
            self.known_seed = (
                _shared_seed() if self.shard else draw_seed(self.generator, from_torch=self._from_torch)
            )
        return self.known_seed

    @property
    def rank(self) -> int:
        return rank_and_world(self.shard)[0]

    @property
    def num_replicas(self) -> int:
        return rank_and_world(self.shard)[1]

    @property
    def epoch(self) -> int:
        """The epoch of the next pass."""
        return self.schedule.next_epoch()

    def set_epoch(self, epoch: int) -> None:
        self.schedule.set_epoch(epoch)

    def native(self) -> _core.Sampler:
        sampler = self._over_rows()
        return self.dataset._mixing().sampler(sampler) if isinstance(self.dataset, Mixture) else sampler

    def _over_rows(self) -> _core.Sampler:
        if isinstance(self.order, bool):
            return _core.Sampler.shuffled() if self.order else _core.Sampler.sequential()
        if not isinstance(self.order, str):
            return self.order._native()
        if (view := chunked_view(self.data_source)) is None:
            raise _core.ArgumentError(
                "DataLoader: the dataset no longer has the chunks that its order follows"
            )
        return _core.Sampler.by_chunks(view)

    @property
    def ranks_in_order(self) -> int:
        """The number of ranks if the order depends on it, and otherwise 0."""
        return (
            self.num_replicas if isinstance(self.order, str) and not isinstance(self.dataset, Mixture) else 0
        )

    def batching(
        self, size: int | None, drop_last: bool = False, *, is_sharded: bool = True
    ) -> _core.Batching:
        rank, world_size = rank_and_world(is_sharded and self.shard)
        return _core.Batching(min(size or 1, sys.maxsize), drop_last, rank, world_size, self.uneven)

    def __len__(self) -> int:
        rows = row_count(self.data_source)
        if not isinstance(self.order, ByLength):
            return self.batching(self.batch_size).row_count(self.native().count(rows))
        if not self.shard:
            return rows
        # `ByLength`'s batches differ in size, so a rank's rows depend on the epoch.
        start = _core.LoaderState(seed=self.seed if self.shuffle else None, epoch=self.epoch, rows=rows)
        epoch = _core.Epoch(self.batching(self.batch_size), self.native(), start)
        return sum(len(epoch[batch]) for batch in range(len(epoch)))

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(self.batches())

    def batches(self) -> Iterator[list[int]]:
        epoch = self.begin_epoch(self.batch_size)
        for batch in range(len(epoch)):
            yield epoch[batch]

    def begin_epoch(self, batch_size: int, drop_last: bool = False) -> _core.Epoch:
        """Gives this rank's batches of the next epoch, and counts that as a pass."""
        native, pending = self.native(), self.schedule.pending()
        is_shared = self.generator is not None and process_group() is not None
        if is_shared and self.is_provisional and not pending:
            # Each rank drew its own seed before Accelerate had made their generators equal.
            self.known_seed = None
        now = _core.LoaderState(
            seed=self.seed if self.shuffle else None,
            order=native.name(),
            rows=row_count(self.data_source),
            fingerprint=pending.fingerprint if pending else 0,
            ranks=self.ranks_in_order,
        )
        self.is_provisional = self.is_provisional and not is_shared
        progress = self.schedule.begin_pass(now)
        progress.finish()
        return _core.Epoch(self.batching(batch_size, drop_last), native, progress.state())

    def place(self) -> tuple[int, dict[str, Any] | None]:
        """Tells where the next pass starts: its epoch, and the state that has been loaded for it, if any."""
        schedule = self.schedule
        loaded = schedule.has_loaded_state()
        return self.epoch, to_dict(schedule.state(_core.LoaderState()), schedule.note()) if loaded else None

    def go_to(self, epoch: int, loaded: dict[str, Any] | None) -> None:
        self.set_epoch(epoch)
        if loaded:
            state, note = from_dict(loaded)
            self.schedule.load(state, state, note)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"schedule": self.place()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, schedule=_core.Schedule())
        self.go_to(*state["schedule"])


class EpochBatches:
    """The batch sampler of a loader whose order makes the batches itself."""

    def __init__(self, sampler: EpochSampler) -> None:
        self.sampler = sampler

    def __len__(self) -> int:
        return self.sampler.batching(1).batch_count(self.sampler.native().count(0))

    def __iter__(self) -> Iterator[list[int]]:
        return self.sampler.batches()


class BatchSampler:
    """Lists of a sampler's rows, as torch's class of this name gives."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler: Any = sampler
        self.batch_size = batch_size
        self.drop_last = drop_last

    def __len__(self) -> int:
        return _core.Batching(self.batch_size, self.drop_last, 0, 1, "pad").batch_count(len(self.sampler))

    def __iter__(self) -> Iterator[list[Any]]:
        rows = iter(self.sampler)
        while batch := list(itertools.islice(rows, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch


def _shared_seed() -> int:
    if "PL_GLOBAL_SEED" in os.environ:
        return checked_seed(int(os.environ["PL_GLOBAL_SEED"]))
    warn_user("DataLoader: the ranks must agree on a seed and none is given, so it is 0")
    return 0
