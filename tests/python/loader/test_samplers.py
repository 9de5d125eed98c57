"""Our samplers and windows, and the loader's reports."""

import collections
import time

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils import data as torch_data

import batchtree as bt
import batchtree.torch
from batchtree import transforms as T
from batchtree.samplers import Weighted, WithReplacement
from support import assert_same


def drawn(rows, sampler, **options):
    return np.concatenate(list(bt.DataLoader(np.arange(rows), 4096, sampler=sampler, seed=0, **options)))


def test_rows_are_drawn_in_proportion_to_their_weights():
    weights = np.random.default_rng(0).random(50) * (np.arange(50) % 5 > 0)
    counts = np.bincount(drawn(50, Weighted(weights * 1e307, 200_000)), minlength=50)
    assert not counts[::5].any()
    assert list(Weighted([0, 2], 3)) == [1, 1, 1]
    assert (
        scipy.stats.chisquare(counts[weights > 0], weights[weights > 0] / weights.sum() * 200_000).pvalue
        > 1e-3
    )
    assert scipy.stats.chisquare(np.bincount(drawn(50, WithReplacement(50_000)))).pvalue > 1e-3


def test_draws_without_replacement_are_distributed_as_torchs():
    weights, generator = [1.0, 2, 0, 5], torch.Generator().manual_seed(0)
    loader = bt.DataLoader(np.arange(4), 2, sampler=Weighted(weights, 2, False), seed=0, num_threads=0)
    theirs = torch_data.WeightedRandomSampler(weights, 2, False, generator)
    ours = collections.Counter(tuple(next(iter(loader)).tolist()) for _ in range(3000))
    expected = collections.Counter(tuple(theirs) for _ in range(3000))
    assert ours.keys() == expected.keys()
    assert scipy.stats.chi2_contingency([[ours[key], expected[key]] for key in ours]).pvalue > 1e-3


@pytest.mark.parametrize(
    ("weights", "options", "words"),
    [
        ([1, -1], {}, r"weights\[1\] is -1"),
        ([1, np.nan], {}, "nan"),
        ([0, 0], {}, "every weight"),
        ([1, 1, 1], {}, "3 weights for 2 rows"),
        ([[1, 1]], {}, "shape"),
        ([1, 1], {"num_samples": 0}, "num_samples"),
        ([1, 0], {"replacement": False}, "cannot draw 2"),
    ],
)
def test_bad_weights_are_refused(weights, options, words):
    with pytest.raises(ValueError, match=words):
        drawn(2, Weighted(weights, **options))


def test_a_replay_buffer_is_seen_as_it_is_at_each_pass():
    buffer = batchtree.torch.TensorDict({"obs": torch.zeros(6), "done": torch.zeros(6, 1)}, [6])
    priorities = torch.tensor([1.0, 0, 0, 0, 0, 0])
    rows = bt.DataLoader(buffer, 2, sampler=Weighted(priorities, 2))
    windows = bt.DataLoader(bt.Windows(buffer, 3, ends="done"), 9)
    assert (next(iter(rows))["obs"].tolist(), next(iter(windows)).batch_size) == ([0, 0], (4, 3))
    buffer["obs"].copy_(torch.arange(6))
    buffer["done"][1] = 1
    priorities.copy_(priorities.flip(0))
    assert next(iter(rows))["obs"].tolist() == [5, 5]
    assert next(iter(windows))["obs"].tolist() == [[2, 3, 4], [3, 4, 5]]


@pytest.mark.filterwarnings("ignore:.*look like the ids of episodes")
@given(st.lists(st.booleans(), min_size=1, max_size=30), st.integers(1, 5), st.integers(1, 3), st.data())
def test_windows_are_the_stretches_within_episodes(done, length, stride, data):
    row = torch.arange(len(done))
    episodes = row.tensor_split([at + 1 for at, flag in enumerate(done) if flag])
    expected = [
        window.tolist()
        for rows in episodes
        if len(rows) >= length
        for window in rows.unfold(0, length, stride)
    ]
    table = bt.TensorDataset(row, torch.stack([row, -row]).T)
    inner = data.draw(
        st.sampled_from(
            [
                table,
                list(table),
                bt.TensorDataset(row, table.tensors[1].double().requires_grad_()),
                torch_data.ConcatDataset([torch_data.Subset(table, rows) for rows in episodes]),
            ]
        )
    )
    ends = data.draw(
        st.sampled_from([done, np.float32(done), torch.tensor(done).int(), np.flatnonzero(done) + 1])
    )
    windows = bt.Windows(inner, length, stride, ends)
    assert [window[0].tolist() for window in windows] == expected
    batches = list(bt.DataLoader(torch_data.ConcatDataset([windows, windows]), 4))
    assert [rows for batch in batches for rows in batch[0].tolist()] == expected * 2
    assert all(
        torch.equal(rows, -pairs[..., 1].long()) for rows, pairs in [*batches, *bt.DataLoader(windows, 3)]
    )


def test_a_window_has_one_draw_and_keeps_its_axes():
    frames = np.broadcast_to(np.arange(2)[:, None], (50, 3, 2, 1))
    video = bt.TensorDataset(bt.Tensor(frames, format="nhwc"))
    ((batch,),) = bt.DataLoader(
        bt.Windows(video, 4), 99, seed=0, transforms={0: T.RandomHorizontalFlip()}, framework="numpy"
    )
    assert batch.shape == (47, 4, 3, 2, 1)
    assert {tuple(window[:, 0, 0, 0].tolist()) for window in batch} == {(0,) * 4, (1,) * 4}


@pytest.mark.parametrize(
    "options", [{"length": 0}, {"stride": -1}, {"ends": [True]}, {"ends": [3, 2]}, {"ends": [9]}]
)
def test_bad_windows_are_refused(options):
    with pytest.raises(ValueError, match="Windows"):
        bt.Windows(np.arange(4), **{"length": 2, **options})


@pytest.mark.parametrize(
    "values", [bt.Tensor(["a", "bc", "d"]), bt.Tensor([[1, 2, 3], [4, 5, 6], [-1, 0, 7]], "dual_int4")]
)
def test_strings_and_packed_values_join_and_slide(values):
    parts = [bt.TensorDataset(values), bt.TensorDataset(values[::-1].clone())]
    rows = values.tolist() + values.tolist()[::-1]
    assert next(iter(bt.DataLoader(torch_data.ConcatDataset(parts), 6)))[0].tolist() == rows
    assert next(iter(bt.DataLoader(bt.Windows(parts[0], 2), 6)))[0].tolist() == [rows[:2], rows[1:3]]
    assert next(iter(bt.DataLoader(bt.Windows(torch_data.ConcatDataset(parts), 5), 6)))[0].tolist() == [
        rows[:5],
        rows[1:],
    ]


def test_joined_datasets_are_augmented_as_one():
    images = torch.rand(30, 2, 16, 16)
    parts = torch_data.ConcatDataset(torch_data.TensorDataset(part.clone()) for part in images.split(7))
    options = {"shuffle": True, "seed": 0, "transforms": {0: T.RandomCrop(9)}}
    assert_same(
        list(bt.DataLoader(parts, 8, **options)), list(bt.DataLoader(bt.TensorDataset(images), 8, **options))
    )


def test_explain_tells_what_is_fused_and_what_runs_in_python(capsys):
    steps = [T.CenterCrop(2), T.Normalize(0, 1), np.sqrt, T.Clip(0, 1)]
    options = {"transforms": {"image": steps}, "batch_transform": dict, "num_threads": 2}
    arrays = {"image": np.ones((4, 1, 3, 3), np.uint8), "word": np.array(list("abcd"))}
    bt.DataLoader(arrays, shuffle=True, shard=(1, 2), **options).explain()
    assert capsys.readouterr().out.splitlines() == [
        "order: shuffled, rank 1 of 2 (pad)",
        'field "image"',
        "  fused, on 2 threads: gather + CenterCrop + Normalize -> float32 [N, 1, 2, 2]",
        "  Python, on the iterating thread: sqrt",
        "  fused, on 2 threads: Clip",
        'field "word"',
        "  gathered by its own framework, on the iterating thread",
        "batch_transform",
        "  Python, on the iterating thread: dict",
    ]
    assert "Python, in 2 worker processes: list" in bt.DataLoader([], num_workers=2, **options).explain()


@pytest.mark.parametrize("dataset", [np.arange(4), list(range(4))])
def test_stats_charge_the_time_to_where_it_went(dataset):
    def pausing(seconds):
        return lambda value: time.sleep(seconds) or value

    loader = bt.DataLoader(dataset, 2, transforms={0: pausing(0.02)}, batch_transform=pausing(0.01))
    assert loader.stats()["batches"] == 0
    for _ in loader:
        time.sleep(0.03)
    stats = loader.stats()
    parts = [stats["read_seconds"], stats["step_seconds"]["0"], stats["batch_transform_seconds"]]
    assert stats["batches"] == 2
    assert np.all(np.array([*parts, stats["loop_seconds"]]) >= [0, 0.04, 0.02, 0.06])
    assert stats["wait_seconds"] >= sum(parts)


def test_a_batch_sampler_may_reuse_its_list():
    class Reusing:
        def __iter__(self):
            batch = []
            for first in range(0, 8, 2):
                batch[:] = first, first + 1
                yield batch

    loaders = (bt.DataLoader(np.arange(8), batch_sampler=Reusing(), shard=(rank, 2)) for rank in range(2))
    assert [[batch.tolist() for batch in loader] for loader in loaders] == [
        [[0, 1], [4, 5]],
        [[2, 3], [6, 7]],
    ]


def test_weighted_inside_a_batch_sampler_cannot_be_sharded():
    batches = torch.utils.data.BatchSampler(bt.samplers.Weighted([1] * 8), 4, False)
    with pytest.raises(ValueError, match="give it as sampler="):
        list(bt.DataLoader(np.arange(8), batch_sampler=batches, shard=(0, 2), seed=0))


def test_windows_in_a_subset_follow_their_ends_in_python_too():
    ends = np.arange(6) == 3
    windows = torch.utils.data.Subset(bt.Windows(np.arange(6), 2, ends=ends), range(4))
    loader = bt.DataLoader(windows, 4, collate_fn=np.stack)
    assert next(iter(loader))[:, 0].tolist() == [0, 1, 2, 4]
    ends[[1, 3]] = True, False
    assert next(iter(loader))[:, 0].tolist() == [0, 2, 3, 4]
