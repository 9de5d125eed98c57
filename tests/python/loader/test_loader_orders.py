"""Every order with every reader gives each row once, however it is stopped and resumed."""

import itertools
import json
import random

import numpy as np
import pytest
import torch
from torch.utils import data as torch_data

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from support import ROOT, torchrun

ROWS = 36


def counting(rows=ROWS):
    return btt.TensorDataset(torch.arange(rows))


def rows_of(batches):
    return [row for batch in batches for row in batch[0].tolist()]


def through_json(state):
    """As a tool that holds every number as a double would pass it on."""
    return json.loads(json.dumps(state), parse_int=lambda digits: int(float(digits)))


class Backwards:
    """A sampler with a state of its own."""

    done = 0

    def __iter__(self):
        while self.done < ROWS:
            self.done += 1
            yield ROWS - self.done

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


class Stream(torch_data.IterableDataset):
    def __init__(self, has_length):
        self.has_length = has_length

    def __len__(self):
        return ROWS if self.has_length else len(None)

    def rows(self):
        worker = torch_data.get_worker_info()
        return range(ROWS) if worker is None else (range(10), range(10, ROWS))[worker.id]

    def __iter__(self):
        return ((row,) for row in self.rows())


class StatefulStream(Stream, Backwards):
    def __iter__(self):
        for row in self.rows()[self.done :]:
            self.done += 1
            yield (row,)


def seeded():
    return torch.Generator().manual_seed(1)


# Each takes the batch size, the rank and the number of ranks.
ORDERS = {
    "sequential": lambda *_: {},
    "shuffled": lambda *_: {"shuffle": True},
    "blocks": lambda *_: {"sampler": bt.samplers.Blocks(5, 2)},
    "weighted": lambda *_: {"sampler": bt.samplers.Weighted(range(1, ROWS + 1), replacement=False)},
    "by length": lambda *_: {
        "batch_sampler": bt.samplers.ByLength(np.arange(ROWS) % 5 + 1, max_tokens=12),
        "batch_size": 1,
    },
    "list": lambda *_: {"sampler": [row * 5 % ROWS for row in range(ROWS)]},
    "stateful sampler": lambda *_: {"sampler": Backwards()},
    "torch's random": lambda *_: {"sampler": torch_data.RandomSampler(range(ROWS), generator=seeded())},
    "batch sampler": lambda *_: {
        "batch_sampler": np.split(np.arange(ROWS), [1, 4, 9, 11, 20, 21, 30]),
        "batch_size": 1,
    },
    "distributed": lambda rank, world: {
        "sampler": torch_data.DistributedSampler(range(ROWS), world, rank),
        "batch_size": 6 // world,
    },
    "stream": lambda *_: {"dataset": Stream(has_length=False)},
    "sized stream": lambda *_: {"dataset": Stream(has_length=True)},
    "stateful stream": lambda *_: {"dataset": StatefulStream(has_length=False)},
}
READERS = {
    "engine": {"num_threads": 2},
    "engine without threads": {"num_threads": 0},
    "Python": {"native": False},
    "workers": {"native": False, "num_workers": 2},
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("order", ORDERS)
def test_no_row_is_lost_or_repeated(order, reader):
    has_workers = reader == "workers"
    for trial in range(1 if has_workers else 12):
        draw = random.Random(f"{order} {reader} {trial}").randint
        seen, state, epoch = [], None, draw(0, 3)
        while len(seen) < ROWS:
            world, steps, start, before = draw(1, 3), draw(1 + has_workers, 4), state, len(seen)
            # A stream's workers put its batches together, so their size cannot change.
            size = 3 if has_workers else draw(1, 5)
            for rank in range(world):
                options = {
                    "dataset": counting(),
                    "batch_size": size,
                    "shard": (rank, world),
                    "uneven": "exact",
                }
                options |= {"seed": 2**63 + trial if start is None else 0, "transforms": {0: T.Clip(0, ROWS)}}
                loader = btt.DataLoader(**options | ORDERS[order](rank, world) | READERS[reader])
                loader.set_epoch(epoch) if start is None else loader.load_state_dict(start)
                seen += rows_of(itertools.islice(loader, steps))
                state = through_json(loader.state_dict()) if rank == 0 else state
            assert len(seen) > before
        assert sorted(seen) == list(range(ROWS))


TORCHS_RANDOM = {
    "RandomSampler": lambda **options: torch_data.RandomSampler(range(ROWS), **options),
    "with replacement": lambda **options: torch_data.RandomSampler(range(ROWS), True, 70, **options),
    "SubsetRandomSampler": lambda **options: torch_data.SubsetRandomSampler(range(ROWS), **options),
    "WeightedRandomSampler": lambda **options: torch_data.WeightedRandomSampler([1] * ROWS, 30, **options),
}


@pytest.mark.parametrize("kind", TORCHS_RANDOM)
def test_torchs_random_samplers_resume_and_leave_the_global_generator_alone(kind):
    first, resumed = (btt.DataLoader(counting(), 4, sampler=TORCHS_RANDOM[kind]()) for _ in range(2))
    batches = iter(first)
    next(batches), next(batches)
    resumed.load_state_dict(through_json(first.state_dict()))
    expected, before = rows_of(batches), torch.get_rng_state()
    assert rows_of(resumed) == expected
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("batches", [2, None])
@pytest.mark.parametrize("kind", TORCHS_RANDOM)
def test_a_samplers_own_generator_resumes_for_later_epochs_too(kind, batches):
    first, resumed = (
        btt.DataLoader(counting(), 4, sampler=TORCHS_RANDOM[kind](generator=seeded())) for _ in range(2)
    )
    list(first)
    rest = iter(first)
    list(itertools.islice(rest, batches))
    resumed.load_state_dict(first.state_dict())
    expected = rows_of(rest) + rows_of(first) + rows_of(first)
    assert rows_of(itertools.chain(resumed, resumed, resumed))[: len(expected)] == expected


def test_shards_of_a_sampler_without_a_generator_warn():
    with pytest.warns(UserWarning, match="RandomSampler.*seeded alike"):
        list(btt.DataLoader(counting(), 4, sampler=torch_data.RandomSampler(range(ROWS)), shard=(0, 2)))


@pytest.mark.parametrize("role", ["sampler", "dataset"])
def test_skipping_through_an_order_that_does_not_repeat_itself_warns(role):
    class Restless:
        def __iter__(self):
            return iter(shuffler.permutation(ROWS))

    shuffler = np.random.default_rng(0)
    first, resumed = (bt.DataLoader(**{"dataset": np.arange(ROWS), role: Restless()}) for _ in range(2))
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    with pytest.warns(UserWarning, match="Restless does not begin this epoch as it did"):
        list(resumed)


def test_a_distributed_sampler_with_too_few_rows_left_does_not_replay_its_epoch():
    def loader(size):
        return btt.DataLoader(
            counting(), size, sampler=torch_data.DistributedSampler(range(ROWS), 1, 0), drop_last=True
        )

    first, resumed = loader(6), loader(12)
    list(itertools.islice(first, 5))
    resumed.load_state_dict(first.state_dict())
    assert [len(rows_of(resumed)) for _ in range(2)] == [0, ROWS]


@pytest.mark.parametrize(("batches", "expected"), [(2, [12, 20, 20]), (None, [20, 20, 20])])
def test_only_the_first_epoch_of_a_hugging_face_stream_starts_at_the_state(batches, expected):
    import datasets

    first, resumed = (
        btt.DataLoader(datasets.Dataset.from_dict({"y": range(20)}).to_iterable_dataset(2), 4)
        for _ in range(2)
    )
    list(itertools.islice(first, batches))
    resumed.load_state_dict(first.state_dict())
    assert [sum(len(batch["y"]) for batch in resumed) for _ in range(3)] == expected


def test_accelerate_shares_out_a_loader_that_each_rank_has_peeked_at(loopback):
    assert torchrun(ROOT / "tests" / "python" / "programs" / "ranks_peeking.py").count("passed") == 2


def test_a_shuffled_state_without_its_seed_is_refused():
    loader = btt.DataLoader(counting(), 4, True)
    next(iter(loader))
    with pytest.raises(ValueError, match="no seed"):
        loader.load_state_dict(loader.state_dict() | {"seed": None})


@pytest.mark.parametrize("native", [True, False])
def test_one_index_tells_two_subsets_apart(native):
    def loader(indices):
        return btt.DataLoader(torch_data.Subset(counting(900), indices), 4, native=native)

    state = loader(range(700)).state_dict()
    loader(list(range(700))).load_state_dict(state)
    with pytest.raises(ValueError, match="different dataset"):
        loader([0, 800, *range(2, 700)]).load_state_dict(state)
