"""`Mixture` keeps its shares, and goes on through each source, however it is read."""

import itertools
import pickle
import random
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

import batchtree as bt
import batchtree.torch as btt
from support.runs import examples

# A row's value tells its source.
STEP = 100_000


def sources(*sizes):
    return [np.arange(size) + STEP * number for number, size in enumerate(sizes)]


def epoch_of(loader):
    return [row for batch in loader for row in batch.tolist()]


def from_source(rows, number):
    return [row % STEP for row in rows if row // STEP == number]


def assert_no_repeat_until_all_have_come(rows, size):
    for first in range(0, len(rows), size):
        assert len(set(rows[first : first + size])) == len(rows[first : first + size])


@pytest.mark.parametrize("seed", range(examples(200)))
def test_shares_and_rounds_are_those_of_the_model(seed):
    rng = random.Random(seed)
    sizes = [rng.choice([1, 2, 7, 30, 5000]) for _ in range(rng.randint(1, 6))]
    weights = [rng.choice([0, 1, 3, 0.1, rng.random(), 1e-9]) for _ in sizes]
    weights[0] = weights[0] or 1
    count, shuffle = rng.choice([None, 1, 10, 97]), rng.choice([False, True, "blocks"])
    data = bt.Mixture(sources(*sizes), weights, count)
    assert len(data) == (count or sum(sizes))
    loader = bt.DataLoader(data, rng.choice([3, 64]) if count else 999, shuffle, seed=seed, native=True)
    epochs = [epoch_of(loader) for _ in range(4)]
    for number, (size, weight) in enumerate(zip(sizes, weights, strict=True)):
        share = Fraction(weight) / sum(map(Fraction, weights))
        assert all(abs(len(from_source(epoch, number)) - share * len(data)) < 1 for epoch in epochs)
        # The sources are spread evenly, so any part of an epoch has about the same shares.
        cut = rng.randint(0, len(data))
        assert abs(len(from_source(epochs[0][:cut], number)) - share * cut) <= 4
        rows = from_source(itertools.chain(*epochs), number)
        assert_no_repeat_until_all_have_come(rows, size)
        assert shuffle or rows == [turn % size for turn in range(len(rows))]
    if count:
        assert shuffle or list(data) == epochs[0]
        other = bt.DataLoader(pickle.loads(pickle.dumps(data)), 5, shuffle, seed=seed, native=False)
        assert [epoch_of(other) for _ in range(4)] == epochs


def test_each_round_and_seed_has_its_own_order():
    data = bt.Mixture(sources(50, 50), [1, 1], 200)
    first, second = (epoch_of(bt.DataLoader(data, 64, True, seed=seed)) for seed in (0, 1))
    rounds = [
        from_source(rows, n)[at : at + 50] for rows in (first, second) for n in (0, 1) for at in (0, 50)
    ]
    assert len(set(map(tuple, rounds))) == 8
    assert {row // STEP for row in first[::2]} == {0, 1}


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_mixture_of_mixtures_goes_on_through_the_inner_sources(shuffle):
    a, b, c = sources(11, 5, 7)
    data = bt.Mixture([c, bt.Mixture([a, b], [1, 1], 4)], [1, 3], 12)
    loaders = [bt.DataLoader(data, 5, shuffle, seed=0, native=native) for native in (True, False)]
    rows, in_python = ([row for _ in range(8) for row in epoch_of(loader)] for loader in loaders)
    assert rows == in_python
    assert shuffle or rows[:12] == list(data)
    for number, (size, count) in enumerate([(11, 36), (5, 36), (7, 24)]):
        assert len(from_source(rows, number)) == count
        assert_no_repeat_until_all_have_come(from_source(rows, number), size)


@pytest.mark.parametrize("native", [True, False])
def test_it_resumes_in_a_later_epoch_on_other_ranks(native):
    def loader(size, weights=(2, 1), **options):
        return bt.DataLoader(bt.Mixture(sources(100, 7), weights, 24), size, True, native=native, **options)

    first = loader(6, seed=5)
    epoch_of(first)
    batches = iter(first)
    next(batches)
    state = first.state_dict()
    expected = [epoch_of(batches), epoch_of(first)]
    ranks = [loader(3, shard=(rank, 2)) for rank in range(2)]
    for rank in ranks:
        rank.load_state_dict(state)
    for rows in expected:
        assert epoch_of(itertools.chain(*zip(*ranks, strict=True))) == rows
    with pytest.raises(bt.ArgumentError, match="different dataset"):
        loader(6, (5, 3)).load_state_dict(state)


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_it_goes_on_through_chunks_beside_rows_in_memory(shuffle, tmp_path):
    a, b, c = sources(90, 25, 7)
    for name, rows in (("a", a), ("b", b)):
        parquet.write_table(pa.table({"x": rows}), tmp_path / f"{name}.parquet", row_group_size=10)

    def loader(native=True):
        files = [bt.open_dataset(tmp_path / f"{name}.parquet") for name in "ab"]
        data = bt.Mixture(
            [files[0], bt.Mixture([files[1], bt.TensorDict({"x": c}, [7])], [1, 1])], [1, 1], 40
        )
        return bt.DataLoader(pickle.loads(pickle.dumps(data)), 8, shuffle, seed=0, native=native)

    first, second, in_python = loader(), loader(), loader(native=False)
    batches = [batch["x"] for _ in range(6) for batch in first]
    for number, size in enumerate((90, 25, 7)):
        assert_no_repeat_until_all_have_come(from_source(epoch_of(batches), number), size)
    assert epoch_of(batch["x"] for _ in range(6) for batch in in_python) == epoch_of(batches)
    first.set_epoch(5)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert epoch_of(batch["x"] for batch in second) == epoch_of(batches[-4:])


def test_workers_and_a_loader_rebuilt_from_ours_get_the_same_epochs():
    def loader(**options):
        data = bt.Mixture([each.tolist() for each in sources(40, 3)], [3, 1], 8)
        return btt.DataLoader(data, 4, True, seed=0, **options)

    plain, parts = loader(), loader()
    rebuilt = torch.utils.data.DataLoader(parts.dataset, batch_sampler=parts.batch_sampler)
    workers = loader(num_workers=1, persistent_workers=True)
    for _ in range(3):
        assert epoch_of(plain) == epoch_of(rebuilt) == epoch_of(workers)


@pytest.mark.parametrize("native", [True, False])
def test_it_goes_on_under_a_distributed_sampler(native):
    data, rows = bt.Mixture(sources(40, 3), [5, 1], 12), []
    for epoch, rank in itertools.product(range(4), range(2)):
        sampler = btt.DistributedSampler(data, 2, rank)
        sampler.set_epoch(epoch)
        rows += epoch_of(btt.DataLoader(data, 4, sampler=sampler, native=native))
    assert sorted(from_source(rows, 0)) == list(range(40))


@pytest.mark.parametrize(
    "loader",
    [
        lambda data: btt.DataLoader(btt.Subset(data, range(8)), 4),
        lambda data: btt.DataLoader(data, 4, sampler=range(8)),
    ],
)
def test_one_that_cannot_go_on_says_so(loader):
    batches = loader(bt.Mixture(sources(40, 3), [1, 1], 8))
    first = epoch_of(batches)
    with pytest.warns(UserWarning, match="every epoch repeats the rows of its first"):
        assert epoch_of(batches) == first


def test_it_mixes_packed_rows_and_skips_those_that_fail(tmp_path):
    packed = [bt.Packed([[token] * 3] * 4, 4) for token in (1, 2)]
    (batch,) = bt.DataLoader(bt.Mixture(packed, [1, 2]), 6, native=True)
    assert batch["input_ids"][:, 0].tolist() == [1, 2, 2, 1, 2, 2]
    (tmp_path / "a").write_bytes(b"a")
    files = [bt.Ragged.from_files([tmp_path / name]) for name in "ab"]
    with pytest.warns(UserWarning, match="/b"):
        assert list(bt.DataLoader(bt.Mixture(files, [1, 1]), 2, on_error="skip")) == [[b"a"]]


def test_a_trillion_tokens_start_and_resume(tmp_path):
    for name in "ab":
        with (tmp_path / name).open("wb") as file:
            file.truncate(10**12)

    def loader():
        windows = [bt.Windows(btt.load(tmp_path / name, dtype="uint16"), 16) for name in "ab"]
        return btt.DataLoader(bt.Mixture(windows, [0.9, 0.1]), 2, True, seed=0, num_threads=0)

    first, second = loader(), loader()
    assert len(first) == 10**12 // 2 - 15
    second.load_state_dict(first.state_dict() | {"epoch": 3, "position": 10**12 - 34})
    assert [tuple(batch.shape) for batch in second] == [(2, 16)] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], []), "at least one dataset"),
        ((sources(2, 2), [1]), "a weight for each of 2 datasets but got 1"),
        ((sources(2, 2), [1, -1]), r"weights\[1\] is -1"),
        ((sources(2), [float("nan")]), "finite numbers for weights"),
        ((sources(2), [0]), "every weight is 0"),
        ((sources(2, 0), [1, 1]), "dataset 1 has no rows"),
        ((sources(2), [1], 0), "num_samples"),
        (([iter([1])], [1]), r"datasets\[0\]"),
        (({"a": np.arange(2)}, [1]), "a list for datasets"),
    ],
)
def test_wrong_arguments_are_refused_with_the_cause(arguments, message):
    with pytest.raises(bt.Error, match=f"Mixture: .*{message}"):
        bt.Mixture(*arguments)
