"""A loader over chunks: its order, its ranks, its state, its processes and its memory."""

import collections
import itertools
import json
import os
import pickle
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import batchtree as bt
import batchtree.torch as ours
from batchtree._io.parquet import ParquetChunks
from support import FIXTURES, run_script
from support.runs import examples

ROWS, GROUP, CACHE = 6000, 200, 250_000


def write_table(path):
    """30 row groups of 21 kB."""
    ids = np.arange(ROWS)
    wide = pa.FixedSizeListArray.from_arrays(np.repeat(ids, 12), 12)
    pq.write_table(pa.table({"id": ids, "wide": wide}), path, GROUP)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    write_table(path := tmp_path_factory.mktemp("chunks") / "table.parquet")
    return path


@pytest.fixture
def reads(monkeypatch):
    """How often each chunk has been read."""
    numbers, read = [], ParquetChunks.read
    monkeypatch.setattr(ParquetChunks, "read", lambda self, n: numbers.append(n) or read(self, n))
    return lambda: collections.Counter(numbers)


def ids_of(batches):
    return [int(row) for batch in batches for row in batch["id"]]


def blocks(dataset, size=32, **options):
    return ours.DataLoader(dataset, size, shuffle="blocks", seed=3, **options)


@pytest.mark.parametrize("options", [{}, {"num_threads": 0}, {"native": False}], ids=str)
def test_an_epoch_reads_each_chunk_once_in_one_order(path, reads, options):
    ids = ids_of(blocks(bt.open_dataset(path, cache_bytes=CACHE), **options))
    assert reads() == dict.fromkeys(range(30), 1)
    assert sorted(ids) == list(range(ROWS))
    assert len({row // GROUP for row in ids[:100]}) > 1
    assert ids == ids_of(blocks(bt.open_dataset(path, cache_bytes=CACHE)))


def test_four_ranks_read_little_more_than_the_data(path, reads):
    shares = [ids_of(blocks(bt.open_dataset(path, cache_bytes=CACHE), shard=(rank, 4))) for rank in range(4)]
    assert sorted(itertools.chain(*shares)) == list(range(ROWS))
    assert reads().total() <= 30 + 3


@settings(max_examples=examples(25))
@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(50, 150), st.integers(1, 3)), min_size=2, max_size=3)
)
def test_other_numbers_of_ranks_go_on_without_losing_or_repeating_a_row(path, stints):
    dataset, ids, state = bt.open_dataset(path, ["id"], cache_bytes=50_000), [], None
    for number, (ranks, size, steps) in enumerate(stints):
        loaders = [blocks(dataset, size, shard=(rank, ranks), uneven="exact") for rank in range(ranks)]
        for loader in loaders:
            if state:
                loader.load_state_dict(json.loads(state))
            ids += ids_of(itertools.islice(loader, steps if number + 1 < len(stints) else None))
        state = json.dumps(loaders[0].state_dict())
    assert sorted(ids) == list(range(ROWS))


def test_a_state_resumes_the_same_batches_and_refuses_another_order(path):
    dataset = bt.open_dataset(path, cache_bytes=CACHE)
    loader = blocks(dataset, shard=(1, 3))
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    resumed = blocks(dataset, shard=(1, 3))
    resumed.load_state_dict(state)
    copied, rest = pickle.loads(pickle.dumps(resumed)), ids_of(batches)
    assert ids_of(resumed) == ids_of(copied) == rest
    with pytest.raises(bt.ArgumentError, match="bytes at a time"):
        blocks(bt.open_dataset(path, cache_bytes=2 * CACHE)).load_state_dict(state)


def test_a_stored_state_resumes_on_the_same_rows(path):
    stored = json.loads((FIXTURES / "chunks-state.json").read_text())
    loader = blocks(bt.open_dataset(path, cache_bytes=CACHE), 8, shard=(1, 2))
    loader.load_state_dict(stored["state"])
    assert ids_of(itertools.islice(loader, 1)) == stored["next"]


def test_its_sampler_in_another_loader_refuses_other_ranks(path):
    dataset = bt.open_dataset(path, cache_bytes=CACHE)
    first, second = (
        ours.DataLoader(dataset, 8, sampler=blocks(dataset, shard=(0, n)).sampler) for n in (2, 4)
    )
    next(iter(first))
    with pytest.raises(bt.ArgumentError, match="among 2 ranks"):
        second.load_state_dict(first.state_dict())


def test_splits_joins_and_windows_are_native_and_follow_the_chunks(path, reads):
    dataset = bt.open_dataset(path, cache_bytes=CACHE)
    train, _ = ours.random_split(dataset, [0.8, 0.2])
    assert sorted(ids_of(blocks(train, native=True))) == sorted(train.indices)
    assert reads() == dict.fromkeys(range(30), 1)
    both = ours.ConcatDataset([dataset, bt.open_dataset(path)[:10]])
    assert sorted(ids_of(blocks(both, native=True))) == sorted([*range(ROWS), *range(10)])
    windows = torch.cat([batch["id"] for batch in blocks(bt.Windows(dataset, 3), 500, native=True)])
    assert sorted(windows.tolist()) == [[i, i + 1, i + 2] for i in range(ROWS - 2)]
    assert bt.Windows(dataset, 3)[199]["id"].tolist() == [199, 200, 201]


def test_only_an_order_that_would_thrash_warns(path):
    small, large = (bt.open_dataset(path, cache_bytes=size) for size in (CACHE, None))
    sampler = torch.utils.data.RandomSampler(small)
    for options in ({"shuffle": True}, {"sampler": sampler}):
        with pytest.warns(UserWarning, match='shuffle="blocks"'):
            next(iter(bt.DataLoader(small, 64, num_threads=0, **options)))
    with warnings.catch_warnings(action="error"):
        assert ids_of(bt.DataLoader(small, 500)) == list(range(ROWS))
        next(iter(bt.DataLoader(ours.Subset(small, range(900)), 64, shuffle=True)))
        in_memory = bt.DataLoader(large[:], 500, shuffle=True, seed=1)
        assert ids_of(bt.DataLoader(large, 500, shuffle=True, seed=1)) == ids_of(in_memory)


def test_indexing_that_thrashes_warns_once(path):
    dataset = bt.open_dataset(path, cache_bytes=CACHE)
    with warnings.catch_warnings(action="error"):
        for _ in range(2):
            assert len(ids_of(blocks(dataset, 500, collate_fn=dict))) == ROWS
    dataset = bt.open_dataset(path, cache_bytes=CACHE)
    with pytest.warns(UserWarning, match='shuffle="blocks"') as warned:
        rows = [dataset[row]["id"] for row in np.random.default_rng(0).permutation(ROWS)[:100]]
    assert (len(warned), len(set(map(int, rows)))) == (1, 100)


def test_a_forked_child_goes_on_with_the_pass(path):
    batches = iter(blocks(bt.open_dataset(path, cache_bytes=CACHE), num_threads=2))
    first = ids_of([next(batches)])
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child == 0:
        try:
            os._exit(sorted(first + ids_of(batches)) != list(range(ROWS)))
        finally:
            os._exit(2)
    assert sorted(first + ids_of(batches)) == list(range(ROWS))
    assert os.waitpid(child, 0)[1] == 0


def test_torchs_own_loader_reads_it_in_workers(path):
    loader = torch.utils.data.DataLoader(ours.open_dataset(path), 3000, num_workers=1, collate_fn=dict)
    assert ids_of(loader) == list(range(ROWS))


def test_the_released_ways_to_open_shards_keep_working(tmp_path):
    for name in "ab":
        with bt.DatasetWriter(tmp_path / name) as writer:
            writer.append({"id": np.arange(3), "other": np.ones(3)})
    assert type(bt.open_dataset(folder=tmp_path / "a")) is bt.ShardedDataset
    assert isinstance(bt.open_dataset(tmp_path / "a", "torch")["id"], torch.Tensor)
    assert isinstance(ours.open_dataset(tmp_path / "a", None)["id"], np.ndarray)
    joined = ours.open_dataset([tmp_path / "a", tmp_path / "b"], ["id"])
    assert joined[2:].to_dict().keys() == {"id"}
    assert torch.equal(joined["id"], torch.tensor([0, 1, 2, 0, 1, 2]))


@pytest.mark.measures_memory
def test_memory_stays_near_the_cache_on_ten_times_as_much_data(tmp_path, monkeypatch):
    # Both allocators would keep freed megabytes for each thread.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")
    group = pa.table({"x": pa.FixedSizeListArray.from_arrays(np.zeros(1 << 17), 1 << 9)})
    with pq.ParquetWriter(tmp_path / "t.parquet", group.schema) as writer:
        for _ in range(320):
            writer.write_table(group)
    script = f"""
        import re, warnings, batchtree as bt

        def peak():
            return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) >> 10

        dataset = bt.open_dataset({str(tmp_path)!r}, cache_bytes="32MiB")
        dataset[0]
        before = peak()
        assert sum(map(len, bt.DataLoader(dataset, 64, shuffle="blocks", num_threads=2))) == len(dataset)
        with warnings.catch_warnings(action="ignore"):
            next(iter(bt.DataLoader(dataset, 256, shuffle=True, num_threads=0)))
        print(peak() - before)
    """
    # The rest is the batches, and what the threads take to decode a chunk each.
    assert int(run_script(script)) < 32 + 24
