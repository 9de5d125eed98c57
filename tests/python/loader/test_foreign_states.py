"""Resuming samplers and streams whose own state or epoch cannot be taken at its word."""

import random

import datasets
import numpy as np
import pytest
import torch
from torch.utils import data as torch_data

import batchtree.torch as btt


def resumed(make, loader):
    again = make()
    again.load_state_dict(loader.state_dict())
    return again


def rows(batches):
    return [row for batch in batches for row in (batch["i"] if isinstance(batch, dict) else batch).tolist()]


def hub_stream():
    return datasets.Dataset.from_dict({"i": list(range(24))}).to_iterable_dataset(4)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_shuffled_hub_stream_loses_no_row_of_its_buffer(workers):
    def make():
        return btt.DataLoader(hub_stream().shuffle(seed=1, buffer_size=5), 4, num_workers=workers)

    loader = make()
    loader.set_epoch(2)
    batches = iter(loader)
    next(batches), next(batches)
    assert rows(resumed(make, loader)) == rows(batches)


def test_a_peek_at_a_hub_stream_does_not_move_the_state():
    def make():
        return btt.DataLoader(hub_stream(), 4)

    loader = make()
    batches = iter(loader)
    next(batches), next(iter(loader.dataset)), next(batches), next(batches)
    assert rows(resumed(make, loader)) == list(range(12, 24))


class ByEpoch(torch_data.IterableDataset):
    """It does not show its epoch under the usual name."""

    hidden = 0

    def set_epoch(self, epoch):
        self.hidden = epoch

    def __iter__(self):
        return iter(np.random.default_rng(self.hidden).permutation(8).tolist())


@pytest.mark.parametrize(
    "make",
    [lambda: btt.DataLoader(ByEpoch(), 2), lambda: btt.DataLoader(torch.arange(8), 2, sampler=ByEpoch())],
)
def test_the_epoch_that_the_loader_set_is_set_again(make):
    loader = make()
    loader.set_epoch(3)
    batches = iter(loader)
    next(batches)
    assert rows(resumed(make, loader)) == rows(batches)


def test_an_epoch_reaches_persistent_workers():
    loader = btt.DataLoader(ByEpoch(), 2, num_workers=1, persistent_workers=True)
    for epoch in range(2):
        loader.set_epoch(epoch)
        assert rows(loader) == list(loader.dataset)


def test_a_generator_shared_with_persistent_workers_resumes_between_epochs():
    def make():
        generator = torch.Generator().manual_seed(0)
        sampler = torch_data.RandomSampler(range(14), generator=generator)
        options = {"generator": generator, "num_workers": 1, "persistent_workers": True}
        return btt.DataLoader(list(range(14)), 4, sampler=sampler, **options)

    loader = make()
    list(loader), list(loader)
    assert rows(resumed(make, loader)) == rows(loader)


class Sample:
    def __init__(self):
        self.value = random.random()


class Unrepeatable(torch_data.IterableDataset):
    def __iter__(self):
        return (Sample() for _ in range(8))


def test_a_stream_of_plain_objects_that_does_not_repeat_itself_warns():
    def make():
        return btt.DataLoader(Unrepeatable(), 2, collate_fn=list)

    loader = make()
    next(iter(loader))
    with pytest.warns(UserWarning, match="does not begin this epoch as it did"):
        list(resumed(make, loader))


def test_a_distributed_sampler_with_another_seed_warns():
    def make(seed):
        return btt.DataLoader(
            torch.arange(8), 2, sampler=torch_data.DistributedSampler(range(8), 2, 0, seed=seed)
        )

    loader = make(0)
    next(iter(loader))
    with pytest.warns(UserWarning, match="another seed"):
        resumed(lambda: make(9), loader)
