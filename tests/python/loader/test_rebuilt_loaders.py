"""A torch loader that Accelerate has built from the parts of ours goes on using the engine."""

import pickle

import pytest
import torch
import transformers
from accelerate.data_loader import prepare_data_loader, skip_first_batches
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data as torch_data
from torchvision import transforms as v1

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from batchtree._loader.passes import BatchIterator
from support import hub, vision
from support.hub import assert_same
from support.runs import examples


def uses_engine(loader):
    return isinstance(iter(getattr(loader, "base_dataloader", loader)), BatchIterator)


def tensors():
    return torch_data.TensorDataset(torch.arange(24.0).view(12, 2), torch.arange(12))


PROGRAMS = {
    "tensors": lambda _: (tensors(), {"num_workers": 0}),
    "torchvision": lambda folder: (vision.cifar(folder, v1.ToTensor()), {}),
    "text": lambda _: (hub.tokens(), {"collate_fn": transformers.DataCollatorWithPadding(hub.tokenizer())}),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize(("rank", "world"), [(0, 1), (1, 2)])
def test_a_prepared_loader_gives_the_batches_and_makes_the_draws_of_torchs(name, rank, world, tmp_path):
    data, options = PROGRAMS[name](tmp_path)
    results = []
    for loader_type in (btt.DataLoader, torch_data.DataLoader):
        torch.manual_seed(0)
        loader = loader_type(data, 5, sampler=torch_data.RandomSampler(data), **options)
        prepared = prepare_data_loader(loader, num_processes=world, process_index=rank)
        assert prepared.dataset is data
        skipping = skip_first_batches(prepared, 1)
        results.append([list(prepared), list(prepared), list(skipping), torch.rand(1)])
        assert uses_engine(prepared) == uses_engine(skipping) == (loader_type is btt.DataLoader)
    assert_same(*results)


@pytest.mark.parametrize("drop_last", [False, True])
def test_our_order_goes_on_from_epoch_to_epoch_under_any_wrapper(drop_last):
    def loader(**options):
        return btt.DataLoader(tensors(), 5, shuffle=True, drop_last=drop_last, seed=1, **options)

    prepared, python = prepare_data_loader(loader()), prepare_data_loader(loader(native=False))
    assert_same([list(prepared), list(prepared)], [list(python), list(python)])
    assert_same(list(skip_first_batches(prepared, 1)), list(python)[1:])


@settings(max_examples=examples(60))
@given(st.integers(1, 40), st.integers(1, 6), st.integers(2, 4), st.booleans(), st.booleans(), st.booleans())
def test_each_rank_gets_the_rows_that_its_framework_would_list(rows, size, world, shuffle, drop_last, even):
    data = torch_data.TensorDataset(torch.arange(rows))

    def epochs(rank, native):
        ours = btt.DataLoader(data, size, shuffle, drop_last=drop_last, seed=1, native=native)
        prepared = prepare_data_loader(ours, num_processes=world, process_index=rank, even_batches=even)
        sampler = torch_data.DistributedSampler(data, world, rank, shuffle, 7, drop_last=not even)
        as_by_ray = torch_data.DataLoader(
            data, size, sampler=sampler, drop_last=drop_last, timeout=ours.timeout
        )
        assert uses_engine(as_by_ray) == (native is None)
        for epoch in range(2):
            sampler.set_epoch(epoch)
            yield [[batch.tolist() for (batch,) in loader] for loader in (prepared, as_by_ray)]

    for rank in range(world):
        assert list(epochs(rank, None)) == list(epochs(rank, False))


@pytest.mark.parametrize("is_distributed", [False, True])
def test_transforms_run_once_and_draw_anew_in_each_epoch(is_distributed, tmp_path):
    data = vision.cifar(tmp_path, v1.Compose([v1.RandomCrop(32, 4), v1.ToTensor()]))

    def two_epochs():
        torch.manual_seed(0)
        order = (
            {"sampler": torch_data.DistributedSampler(data, 1, 0, shuffle=False)} if is_distributed else {}
        )
        prepared = prepare_data_loader(btt.DataLoader(data, 12, transforms={1: T.OneHot(10)}, **order))
        assert uses_engine(prepared)
        return [*prepared, *prepared]

    first, second = epochs = two_epochs()
    assert first[1].argmax(1).tolist() == list(data.targets)
    assert not torch.equal(first[0], second[0])
    assert_same(epochs, two_epochs())


def test_torch_keeps_what_is_not_for_the_engine():
    for loader in (
        btt.DataLoader(tensors(), native=False),
        btt.DataLoader([1]),
        btt.DataLoader(tensors(), None),
    ):
        assert not uses_engine(prepare_data_loader(loader))
    ours = btt.DataLoader(tensors(), 4, timeout=0)
    assert (ours.timeout, ours.collate_fn) == (0, torch_data.default_collate)
    assert not uses_engine(torch_data.DataLoader(ours.dataset, 4, collate_fn=ours.collate_fn))
    assert uses_engine(prepare_data_loader(pickle.loads(pickle.dumps(ours))))
    with pytest.raises(bt.ArgumentError, match="sharded twice"):
        list(prepare_data_loader(btt.DataLoader(tensors(), 4, shard=(0, 2))))


def short_mixture(first=None):
    return bt.Mixture([first or torch.arange(6), torch.arange(6, 12)], [1, 1], num_samples=4)


@pytest.mark.parametrize(("world", "split"), [(1, False), (2, False), (2, True)])
def test_a_mixture_goes_on_under_the_seedable_sampler(world, split):
    options = {"num_processes": world, "split_batches": split, "use_seedable_sampler": True, "data_seed": 3}
    ranks = [
        prepare_data_loader(btt.DataLoader(short_mixture(), 2, True), process_index=rank, **options)
        for rank in range(world)
    ]
    rows = torch.cat([batch for _ in range(3) for rank in ranks for batch in rank])
    assert sorted(rows.tolist()) == list(range(12))


@pytest.mark.parametrize("is_native", [True, False])
def test_it_warns_if_a_mixture_cannot_go_on(is_native):
    data = short_mixture(None if is_native else list(torch.arange(6)))
    order = {"sampler": torch_data.SequentialSampler(data)} if is_native else {"shuffle": True}
    prepared = prepare_data_loader(btt.DataLoader(data, 2, **order), use_seedable_sampler=True)
    list(prepared)
    with pytest.warns(UserWarning, match="[Mm]ixture"):
        list(prepared)


def test_resuming_between_epochs_needs_a_seed_and_says_so():
    unbroken, resumed, unseeded = (
        prepare_data_loader(btt.DataLoader(tensors(), 4, True, seed=seed)) for seed in (1, 1, None)
    )
    list(unbroken)
    resumed.set_epoch(1)
    assert_same(list(resumed), list(unbroken))
    unseeded.set_epoch(1)
    with pytest.warns(UserWarning, match="give the loader seed="):
        list(unseeded)
