"""Gives the engine back to a torch loader that a framework has built from the parts of ours.

Accelerate and Ray copy a loader's attributes into a new one of torch's. The dataset and the `collate_fn` must
stay the user's own objects, so it is the `timeout` that says where the parts have come from.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils import data as torch_data

from batchtree._base.ranks import process_group
from batchtree._base.seeds import draw_seed
from batchtree._base.warning import warn_user
from batchtree._loader.finishing import PortableCollate
from batchtree._loader.loader import DataLoader
from batchtree._loader.mixtures import sampler_within, warn_if_rebuilt_repeats
from batchtree._loader.sampler import EpochSampler
from batchtree.torch._rank_batches import quickest_batches


class MarkedTimeout(float):
    """A `timeout` that asks for the engine."""

    num_threads: int | None = None

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)


def _native_batches(rebuilt: Any, loader_type: type[DataLoader[Any]]) -> Iterator[Any] | None:
    """Iterates the rebuilt loader through the engine, or gives None if the engine cannot read its dataset."""
    collate = rebuilt.collate_fn
    if rebuilt.batch_sampler is None or (isinstance(collate, PortableCollate) and collate.is_sharded):
        return None
    if isinstance(rebuilt.dataset, torch_data.IterableDataset | dict):
        return None
    loader = loader_type(
        rebuilt.dataset,
        batch_sampler=quickest_batches(rebuilt.batch_sampler, rebuilt.dataset),
        collate_fn=collate,
        pin_memory=rebuilt.pin_memory,
        num_threads=rebuilt.timeout.num_threads,
        seed=0,
    )
    if isinstance(loader._source(), str):
        return None
    # torch's loader makes this draw too, for its workers. Here it seeds the pass's augmentation.
    loader._order.known_seed = draw_seed(rebuilt.generator, from_torch=True)
    if type(batcher := rebuilt.batch_sampler) is torch_data.BatchSampler and process_group() is None:
        own = batcher.sampler
        if isinstance(own, EpochSampler) and own.dataset is rebuilt.dataset and not own.shard:
            # The order is still all ours, so its rows need not pass through Python's lists.
            loader._order, loader._own_batch_sampler = own, batcher
    return iter(loader)


def _warn_of_lost_epochs(rebuilt: Any, *, is_native: bool) -> None:
    """A rebuilt loader has no state, so it knows of earlier epochs only what its sampler does."""
    sampler = sampler_within(rebuilt.sampler if rebuilt.batch_sampler is None else rebuilt.batch_sampler)
    if getattr(rebuilt, "_batchtree_has_begun", False):
        warn_if_rebuilt_repeats(rebuilt.dataset, sampler, is_native=is_native)
    rebuilt._batchtree_has_begun = True
    if not isinstance(sampler, EpochSampler) or sampler.shard or sampler.generator is not None:
        return
    if sampler.shuffle and sampler.known_seed is None and sampler.epoch:
        warn_user(
            f"DataLoader: it begins at epoch {sampler.epoch} and draws its seed only now, so a resumed run "
            "does not get the order of an unbroken one; give the loader seed="
        )


def serve_rebuilt_loaders(loader_type: type[DataLoader[Any]]) -> None:
    """Has torch's loaders with a `MarkedTimeout` use the engine. All its other loaders iterate as before."""
    iterate: Callable[[Any], Any] = torch_data.DataLoader.__iter__

    @functools.wraps(iterate)
    def __iter__(self: Any) -> Any:
        is_rebuilt = type(self) is torch_data.DataLoader and isinstance(self.timeout, MarkedTimeout)
        batches = _native_batches(self, loader_type) if is_rebuilt else None
        if is_rebuilt:
            _warn_of_lost_epochs(self, is_native=batches is not None)
        return iterate(self) if batches is None else batches

    torch_data.DataLoader.__iter__ = __iter__  # type: ignore[method-assign]
