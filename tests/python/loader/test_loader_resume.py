"""States and shards."""

import copy
import itertools
import json
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils import data as torch_data

import batchtree as bt
import batchtree.torch
from batchtree import transforms as T
from support import FIXTURES, assert_same

ROWS = 23
TABLE = batchtree.torch.TensorDataset(
    torch.linspace(0, 1, ROWS * 16).reshape(ROWS, 1, 4, 4), torch.arange(ROWS)
)
AUGMENT = {
    "transforms": {0: [T.RandomCrop(3), T.GaussianNoise(), T.RandomErasing()]},
    "batch_transform": T.CutMix(num_classes=ROWS),
}


class Streamed(torch_data.IterableDataset):
    """Its workers have shares of unequal length."""

    def rows(self):
        worker = torch_data.get_worker_info()
        return range(ROWS) if worker is None else (range(6), range(6, ROWS))[worker.id]

    def __iter__(self):
        return (TABLE[row] for row in self.rows())


class Remembering:
    """Iterates `rows()`, from where its state says and never from before that."""

    done = 0

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]

    def remaining(self):
        for row in self.rows()[self.done :]:
            self.done += 1
            yield row
        self.done = 0


class StatefulStream(Remembering, Streamed):
    def __iter__(self):
        return (TABLE[row] for row in self.remaining())


class StatefulSampler(Remembering):
    def rows(self):
        return range(ROWS)[::-1]

    def __iter__(self):
        return self.remaining()

    def __len__(self):
        return ROWS


LOADERS = {
    "native": lambda: {"dataset": TABLE, "shuffle": True},
    "weighted": lambda: {"dataset": TABLE, "sampler": bt.samplers.Weighted(range(ROWS), 17, False)},
    "replacement": lambda: {"dataset": TABLE, "sampler": bt.samplers.WithReplacement(30), "drop_last": True},
    "python": lambda: {"dataset": list(TABLE), "shuffle": True},
    "sampler": lambda: {"dataset": TABLE, "sampler": range(1, ROWS), "drop_last": True},
    "stateful sampler": lambda: {"dataset": TABLE, "sampler": StatefulSampler()},
    "batch sampler": lambda: {
        "dataset": TABLE,
        "batch_size": 1,
        "batch_sampler": [[1, 2], [3], [9, 0, 4], [5], [6]],
    },
    "iterable": lambda: {"dataset": Streamed()},
    "stateful iterable": lambda: {"dataset": StatefulStream()},
}
WITH_WORKERS = ["python", "iterable", "stateful iterable"]


def make(name, **options):
    return batchtree.torch.DataLoader(**{"batch_size": 4, **LOADERS[name](), **AUGMENT, **options})


def counting(rows, batch_size=1, **options):
    return bt.DataLoader(np.arange(rows), batch_size, **options)


def rows_of(loader, most=None):
    return [batch.tolist() for batch in itertools.islice(loader, most)]


def check_every_state_resumes(name, stride=1, **options):
    unbroken = make(name, seed=1, **options)
    batches, states = [], [unbroken.state_dict()]
    for batch in itertools.chain(unbroken, unbroken):
        batches.append(batch)
        states.append(json.loads(json.dumps(unbroken.state_dict())))
    for taken in range(0, len(batches), stride):
        resumed = make(name, **options)
        resumed.load_state_dict(states[taken])
        assert resumed.state_dict() == states[taken]
        rest = itertools.islice(itertools.chain(resumed, resumed), len(batches) - taken)
        for number, batch in zip(range(taken, len(batches)), rest, strict=True):
            assert_same(batch, batches[number])
            assert resumed.state_dict() == states[number + 1]


@pytest.mark.parametrize("shard", [None, (1, 2)])
@pytest.mark.parametrize("name", LOADERS)
def test_every_state_resumes_bit_for_bit(name, shard):
    check_every_state_resumes(name, shard=shard)


@pytest.mark.parametrize("name", WITH_WORKERS)
def test_states_resume_with_workers(name):
    check_every_state_resumes(name, stride=3, num_workers=2)


def test_resuming_twice_continues_at_batch_forty():
    expected, state = rows_of(counting(500, 5, shuffle=True, seed=2)), None
    for first, count in ((0, 30), (30, 10), (40, 60)):
        loader = counting(500, 5, shuffle=True, seed=2)
        if state:
            loader.load_state_dict(state)
        assert rows_of(loader, count) == expected[first : first + count]
        assert len(loader) == 100
        state = loader.state_dict()
    assert (state["epoch"], state["position"]) == (1, 0)


def test_two_ranks_resume_what_one_began():
    alone = counting(16, 4)
    next(iter(alone))
    ranks = [counting(16, 4, shard=(rank, 2)) for rank in range(2)]
    for loader in ranks:
        loader.load_state_dict(alone.state_dict())
    assert [rows_of(loader) for loader in ranks] == [[[4, 5, 6, 7], [12, 13]], [[8, 9, 10, 11], [14, 15]]]


def test_a_rows_augmentation_does_not_depend_on_the_world():
    def by_row(world):
        options = {"seed": 0, "transforms": AUGMENT["transforms"], "uneven": "exact"}
        ranks = [bt.DataLoader(TABLE, 3, True, shard=(rank, world), **options) for rank in range(world)]
        return {
            int(row): image for batch in itertools.chain(*ranks) for image, row in zip(*batch, strict=True)
        }

    assert_same(by_row(3), by_row(1))


def test_three_rows_over_seven_ranks_give_one_each():
    assert [rows_of(counting(3, 2, shard=(rank, 7))) for rank in range(7)] == [
        [[rank % 3]] for rank in range(7)
    ]


@given(
    st.integers(0, 40),
    st.integers(1, 6),
    st.integers(1, 7),
    st.sampled_from(["pad", "drop", "exact"]),
    st.booleans(),
    st.sampled_from(["native", "python", "sampler", "iterable"]),
)
def test_ranks_share_out_an_epoch_as_torchs_sampler_counts_it(
    rows, batch_size, world, uneven, drop_last, kind
):
    def on_rank(rank):
        dataset = {"python": list(range(rows)), "iterable": dict.fromkeys(range(rows)).keys()}.get(
            kind, np.arange(rows)
        )
        order = {"sampler": {"sampler": range(rows)}, "iterable": {}}.get(kind, {"shuffle": True})
        loader = bt.DataLoader(
            dataset, batch_size, drop_last=drop_last, seed=0, shard=(rank, world), uneven=uneven, **order
        )
        batches = rows_of(loader)
        assert len(batches) == len(loader)
        if "shuffle" in order:
            loader.set_epoch(0)
            assert list(loader.batch_sampler) == batches
        return batches

    ranks = [on_rank(rank) for rank in range(world)]
    seen = [row for batches in ranks for batch in batches for row in batch]
    if uneven != "exact":
        theirs = torch_data.DistributedSampler(range(rows), world, 0, drop_last=uneven == "drop")
        sizes = [len(batch) for batch in torch_data.BatchSampler(theirs, batch_size, drop_last)]
        assert all([len(batch) for batch in batches] == sizes for batches in ranks)
    if uneven != "pad":
        assert len(set(seen)) == len(seen)
    if uneven != "drop" and not drop_last:
        assert set(seen) == set(range(rows))


def test_nothing_is_sharded_twice():
    sampler = torch_data.DistributedSampler(range(8), 2, 1, shuffle=False)
    assert rows_of(counting(8, 4, sampler=sampler, shard=(1, 2))) == [[1, 3, 5, 7]]
    ours = batchtree.torch.DataLoader(np.arange(8), 2, shard=(1, 2))
    assert isinstance(ours.sampler, torch_data.DistributedSampler)
    assert rows_of(counting(8, batch_sampler=ours.batch_sampler, shard=(1, 2))) == [[2, 3], [6, 7]]
    with pytest.raises(ValueError, match="sharded twice"):
        list(
            torch_data.DataLoader(ours.dataset, batch_sampler=ours.batch_sampler, collate_fn=ours.collate_fn)
        )


def test_a_distributed_sampler_resumes_in_its_epoch_on_another_world():
    def on_rank(rank, world):
        return counting(24, 2, sampler=torch_data.DistributedSampler(range(24), world, rank))

    before = [on_rank(rank, 2) for rank in range(2)]
    seen = []
    for loader in before:
        loader.sampler.set_epoch(5)
        seen += rows_of(loader, 3)
    for rank in range(3):
        loader = on_rank(rank, 3)
        loader.load_state_dict(before[0].state_dict())
        seen += rows_of(loader)
    assert sorted(itertools.chain(*seen)) == list(range(24))
    loader.load_state_dict(before[0].state_dict())
    loader.sampler.set_epoch(6)
    assert len(rows_of(loader)) == len(loader)
    with pytest.raises(ValueError, match="does not divide"):
        on_rank(0, 5).load_state_dict(before[0].state_dict())


def test_the_ranks_of_a_distributed_sampler_draw_apart():
    def noise(rank):
        sampler = torch_data.DistributedSampler(range(8), 2, rank)
        return next(
            iter(bt.DataLoader(np.zeros(8), 4, sampler=sampler, transforms={0: T.GaussianNoise(0.5)}))
        )

    assert (noise(0) == noise(0)).all()
    assert (noise(0) != noise(1)).all()


def test_sharded_loaders_agree_on_a_seed(monkeypatch):
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)
    loader = counting(9, shuffle=True, shard=(1, 2))
    with pytest.warns(UserWarning, match="seed") as caught:
        list(itertools.chain(loader, loader))
    assert (loader.seed, len(caught)) == (0, 1)
    monkeypatch.setenv("PL_GLOBAL_SEED", "7")
    assert counting(9, shuffle=True, shard=True).seed == 7


def test_shard_true_waits_for_the_process_group(monkeypatch):
    assert rows_of(counting(2, shard=True)) == [[0], [1]]
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="not been initialised"):
        rows_of(counting(2, shard=True))


def test_a_cursor_survives_its_own_epoch_only_and_only_one_pass():
    loader = counting(6, 2)
    loader.set_epoch(3)
    next(iter(loader))
    state = loader.state_dict()
    loader.load_state_dict(state)
    iter(loader)
    loader.sampler.set_epoch(3)
    assert rows_of(loader, 1) == [[2, 3]]
    loader.set_epoch(3)
    assert rows_of(loader, 1) == [[0, 1]]
    loader.load_state_dict(state)
    loader.set_epoch(4)
    assert loader.state_dict() == state | {"epoch": 4, "position": 0}
    assert len(rows_of(loader)) == 3


def test_a_batch_that_failed_is_not_counted():
    loader = counting(6, 2, batch_transform=lambda rows: 1 // int(rows[0] - 2))
    with pytest.raises(ZeroDivisionError):
        list(loader)
    assert loader.state_dict()["position"] == 2


def test_a_pass_that_cannot_start_keeps_the_loaded_state():
    weights = np.ones(6)
    loader = counting(6, 2, sampler=bt.samplers.Weighted(weights))
    loader.load_state_dict(loader.state_dict() | {"position": 4})
    weights[0] = -1
    with pytest.raises(ValueError, match="weights"):
        list(loader)
    weights[0] = 1
    assert len(list(loader)) == 1


def test_resuming_reads_nothing_that_came_before():
    class Huge:
        def __len__(self):
            return 10**15

        def __getitem__(self, index):
            reads.append(index)
            return index

    reads, loader = [], bt.DataLoader(Huge(), 4, True)
    loader.load_state_dict(loader.state_dict() | {"position": 10**15 - 6})
    assert list(itertools.chain(*rows_of(loader))) == reads
    assert len(reads) == 6


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda: counting(9), "8 rows"),
        (lambda: bt.DataLoader(np.arange(8.0)), "different dataset"),
        (lambda: bt.DataLoader(list(range(8))), "different dataset"),
        (lambda: bt.DataLoader(torch_data.Subset(np.arange(9), range(1, 9))), "different dataset"),
        (lambda: counting(8, shuffle=True, seed=0), "order"),
    ],
)
def test_the_state_of_another_dataset_or_order_is_refused(other, words):
    loader, refusing = counting(8, seed=5), other()
    next(iter(loader))
    before = refusing.state_dict()
    with pytest.raises(ValueError, match=words):
        refusing.load_state_dict(loader.state_dict())
    assert refusing.state_dict() == before


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "version 2"),
        ({"position": -1}, "position"),
        ({"position": 9}, "position 9"),
        ({"epoch": "1"}, "epoch"),
        ({"seed": -1}, "seed"),
        ({"fingerprint": 1}, "fingerprint"),
    ],
)
def test_a_damaged_state_is_refused(change, words):
    with pytest.raises(ValueError, match=words):
        counting(8).load_state_dict(counting(8).state_dict() | change)


def stored_loader():
    """What the fixtures hold, before and after one batch."""
    windows = bt.Windows({"x": np.arange(12.0), "label": np.eye(12)}, 2, ends=[5])
    steps = {"x": T.GaussianNoise(clip=False, stream="a")}
    return bt.DataLoader(windows, 3, sampler=bt.samplers.Weighted(range(10)), seed=4, transforms=steps)


def test_stored_states_and_loaders_go_on_as_they_did():
    expected = list(stored_loader())
    resumed = stored_loader()
    resumed.load_state_dict(json.loads((FIXTURES / "loader-state-1.json").read_text()))
    for loader in (
        pickle.loads((FIXTURES / "loader-1.pickle").read_bytes()),
        copy.deepcopy(resumed),
        resumed,
    ):
        assert_same(list(loader), expected[1:])


@pytest.mark.parametrize("name", LOADERS)
def test_a_pickled_loader_has_the_same_next_pass(name):
    loader = make(name, seed=0)
    list(loader)
    assert_same(list(pickle.loads(pickle.dumps(loader))), list(loader))


class Counting(torch_data.DistributedSampler):
    """Its state is the number of rows that this rank has yielded."""

    yielded = skipped = 0

    def __iter__(self):
        self.yielded, self.skipped = self.skipped, 0
        for row in itertools.islice(super().__iter__(), self.yielded, None):
            self.yielded += 1
            yield row

    def state_dict(self):
        return {"yielded": self.yielded}

    def load_state_dict(self, state):
        self.skipped = state["yielded"]


def counting_loader(world_size, rank):
    rows = torch.arange(16)
    return batchtree.torch.DataLoader(rows, 2, sampler=Counting(rows, world_size, rank, shuffle=False))


def test_a_samplers_own_state_from_an_epochs_end_begins_the_next():
    first, second = counting_loader(1, 0), counting_loader(1, 0)
    list(first)
    second.load_state_dict(first.state_dict())
    assert torch.cat(list(second)).tolist() == torch.cat(list(first)).tolist() == list(range(16))
    assert second.state_dict() == first.state_dict()


def test_a_distributed_samplers_own_state_is_not_used_on_another_world_size():
    first, seen = counting_loader(2, 0), []
    list(itertools.islice(first, 2))
    for rank in range(4):
        resumed = counting_loader(4, rank)
        resumed.load_state_dict(first.state_dict())
        seen += torch.cat(list(resumed)).tolist()
    assert sorted(seen) == list(range(8, 16))


def test_subsets_that_differ_only_late_have_different_states():
    first, second = (bt.DataLoader(torch_data.Subset(range(200), [*range(99), last])) for last in (99, 150))
    with pytest.raises(ValueError, match="different dataset"):
        second.load_state_dict(first.state_dict())
