"""The batches of indices that a framework gives one rank, without listing those of the other ranks."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch
from torch.utils import data as torch_data

from batchtree._datasets.mixture import Mixture
from batchtree._loader.mixtures import is_accelerates
from batchtree._loader.sampler import EpochSampler


class _DistributedBatches:
    """Gives as arrays the batches of torch's `BatchSampler` over a `DistributedSampler`, which Ray builds."""

    def __init__(self, batcher: Any) -> None:
        self._batcher, self.sampler = batcher, batcher.sampler

    def __len__(self) -> int:
        return len(self._batcher)

    def __iter__(self) -> Iterator[Any]:
        sampler, size, count = self.sampler, self._batcher.batch_size, len(self.sampler.dataset)
        generator = torch.Generator().manual_seed(sampler.seed + sampler.epoch)
        order = torch.randperm(count, generator=generator).numpy() if sampler.shuffle else np.arange(count)
        rows = order.take(np.arange(sampler.rank, sampler.total_size, sampler.num_replicas), mode="wrap")
        return (rows[number * size :][:size] for number in range(len(self)))


class _SharedBatches:
    """Runs Accelerate's `BatchSamplerShard` over our order, with placeholders for other ranks' batches."""

    def __init__(self, shard: Any) -> None:
        self._shard = shard

    def __len__(self) -> int:
        return len(self._shard)

    def __iter__(self) -> Iterator[Any]:
        shard = copy.copy(self._shard)
        batcher, ranks, rank = shard.batch_sampler, shard.num_processes, shard.process_index
        epoch = batcher.sampler.begin_epoch(batcher.batch_size, batcher.drop_last)
        count, unlisted = len(epoch), [None] * batcher.batch_size
        # Accelerate fills the last step from the first one, so those two need their real rows.
        shard.batch_sampler = (
            unlisted if ranks <= number < count - 1 and number % ranks != rank else epoch[number]
            for number in range(count)
        )
        return iter(shard)  # type: ignore[no-any-return]


def quickest_batches(given: Any, dataset: Any) -> Any:
    """Finds a faster batch sampler with the same batches as `given`, or else returns `given`."""
    is_shard = is_accelerates(given, "BatchSamplerShard") and not given.split_batches
    batcher = given.batch_sampler if is_shard else given
    if type(batcher) is not torch_data.BatchSampler:
        return given
    if is_shard:
        is_ours = isinstance(batcher.sampler, EpochSampler) and not batcher.sampler.shard
        return _SharedBatches(given) if is_ours else given
    # A mixture goes on from epoch to epoch by what it finds inside torch's own classes.
    is_distributed = type(cast(object, batcher.sampler)) is torch_data.DistributedSampler
    return _DistributedBatches(given) if is_distributed and not isinstance(dataset, Mixture) else given
