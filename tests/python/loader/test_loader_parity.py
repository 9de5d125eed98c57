"""The same datasets and arguments give torch's loader and ours the same batches and errors."""

import collections
import dataclasses
import itertools
import time

import numpy as np
import pytest
import torch
from torch.utils import data as torch_data

import batchtree as bt
import batchtree.torch
from batchtree import transforms as T
from support import assert_same, run_script

ROWS = 11
X = torch.arange(ROWS * 3.0).reshape(ROWS, 3)
Y = torch.arange(ROWS)
TENSORS = torch_data.TensorDataset(X, Y)
Pair = collections.namedtuple("Pair", "left right")


class Computed(torch_data.Dataset):
    def __init__(self, sample, rows=ROWS):
        self.sample, self.rows = sample, rows

    def __len__(self):
        return self.rows

    def __getitem__(self, index):
        return self.sample(index)


class Many(Computed):
    def __getitems__(self, indices):
        return [-index for index in indices]


class Doubled(torch_data.TensorDataset):
    def __getitem__(self, index):
        return 2 * super().__getitem__(index)[0]


class Reversed(torch_data.Subset):
    def __getitems__(self, indices):
        return super().__getitems__(indices[::-1])


class Counting(torch_data.IterableDataset):
    def __iter__(self):
        worker = torch_data.get_worker_info()
        return iter(range(ROWS) if worker is None else range(worker.id, ROWS, worker.num_workers))


class SizedCounting(Counting):
    def __len__(self):
        return ROWS


class Endless:
    def __iter__(self):
        return itertools.cycle(range(7))


def seeded():
    return torch.Generator().manual_seed(5)


def failing_order():
    yield from (1, 2, 3, 4)
    raise LookupError


NATIVE = {
    "tensors": TENSORS,
    "tensor": X,
    "array": X.numpy(),
    "subset": torch_data.Subset(TENSORS, [3, -1, 0, 3, 9, 8, 7, 1, 2, 2, 5]),
    "subset by tensor": torch_data.Subset(TENSORS, Y.flip(0)),
    "subset out of range": torch_data.Subset(TENSORS, range(4, 15)),
    "split": torch_data.random_split(TENSORS + TENSORS, [0.5, 0.5], seeded())[1],
    "concat of layouts": torch_data.Subset(TENSORS, [1, 0])
    + torch_data.TensorDataset(X.T.contiguous().T, -Y),
}
DATASETS = NATIVE | {
    "concat of dtypes": torch_data.Subset(TENSORS, [1, 0]) + torch_data.TensorDataset(X.double(), Y),
    "concat of shapes": torch_data.Subset(TENSORS, [1, 0]) + torch_data.TensorDataset(X[:, :2], Y),
    "overriding dataset": Doubled(X),
    "overriding subset": Reversed(TENSORS, range(ROWS)),
    "list": [(float(row), str(row)) for row in range(ROWS)],
    "dict by index": {row: [row, -row] for row in range(ROWS)},
    "nested": Computed(lambda i: {"a": Pair(X[i], np.int8(i)), "b": [np.ones(2) * i, {"c": i > 3}]}),
    "getitems": Many(lambda i: i),
    "random": Computed(lambda i: torch.rand(2)),
    "ragged": Computed(lambda i: torch.ones(i // 6)),
    "failing": Computed(lambda i: 1 // (i - 5)),
    "objects": Computed(lambda i: None),
    "empty": [],
    "iterable": Counting(),
    "sized iterable": SizedCounting(),
    "pipe": torch_data.datapipes.iter.IterableWrapper(range(ROWS)),
}
ARGUMENTS = {
    "defaults": lambda: {},
    "batches": lambda: {"batch_size": 4},
    "drop_last": lambda: {"batch_size": 4, "drop_last": True},
    "unbatched": lambda: {"batch_size": None},
    "collate_fn": lambda: {"batch_size": 3, "collate_fn": lambda samples: np.array(len(samples))},
    "list sampler": lambda: {"batch_size": 2, "sampler": [4, -1, 4, 0, 7]},
    "sampler out of range": lambda: {"batch_size": 2, "sampler": [0, 1, 2, 99, 3]},
    "failing sampler": lambda: {"batch_size": 2, "sampler": failing_order()},
    "endless sampler": lambda: {"batch_size": 5, "sampler": Endless()},
    "RandomSampler": lambda: {"batch_size": 3, "sampler": torch_data.RandomSampler(range(ROWS))},
    "SubsetRandomSampler": lambda: {"sampler": torch_data.SubsetRandomSampler(Y[:5].numpy(), seeded())},
    "WeightedRandomSampler": lambda: {"batch_size": 4, "sampler": torch_data.WeightedRandomSampler(Y, 9)},
    "DistributedSampler": lambda: {"batch_size": 2, "sampler": torch_data.DistributedSampler(Y, 3, 1)},
    "batch_sampler": lambda: {"batch_sampler": [[5, 1, 2], [0], [3, 3]]},
    "lists as indices": lambda: {"batch_size": None, "sampler": torch_data.BatchSampler(range(5), 2, False)},
    "batches of lists": lambda: {"sampler": torch_data.BatchSampler(range(4), 2, False)},
    "bad batch_size": lambda: {"batch_size": 0},
    "sampler and shuffle": lambda: {"sampler": [0], "shuffle": True},
    "batch_sampler and size": lambda: {"batch_sampler": [[0]], "batch_size": 2},
    "unbatched drop_last": lambda: {"batch_size": None, "drop_last": True},
    "idle prefetch_factor": lambda: {"prefetch_factor": 2},
    "idle persistent_workers": lambda: {"persistent_workers": True},
    "idle context": lambda: {"multiprocessing_context": "fork"},
    "negative timeout": lambda: {"timeout": -1},
}


def attempt(work):
    try:
        return work()
    except Exception as error:
        # Its frames would keep the workers alive.
        return error.with_traceback(None)


def outcome(loader_type, dataset, arguments):
    """The length and two passes, with each error in the place of what it stopped."""
    torch.manual_seed(0)
    loader = attempt(lambda: loader_type(dataset, **arguments))
    if isinstance(loader, Exception):
        return [loader]
    events = [attempt(lambda: len(loader))]
    for _ in range(2):
        batches = iter(loader)
        for _ in range(2 * ROWS):
            events.append(attempt(batches.__next__))
            if isinstance(events[-1], StopIteration):
                break
    return events


def assert_alike(ours, theirs):
    if isinstance(theirs, Exception):
        assert isinstance(ours, type(theirs)), (ours, theirs)
        return
    assert type(ours) is type(theirs), (ours, theirs)
    if isinstance(theirs, dict):
        assert_alike(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple):
        for mine, expected in zip(ours, theirs, strict=True):
            assert_alike(mine, expected)
    elif isinstance(theirs, torch.Tensor):
        assert_same(ours, theirs)
    else:
        assert np.array_equal(ours, theirs)


def assert_loaders_agree(dataset, make_arguments):
    theirs = outcome(torch_data.DataLoader, dataset, make_arguments())
    assert_alike(outcome(batchtree.torch.DataLoader, dataset, make_arguments()), theirs)


@pytest.mark.filterwarnings("ignore:Length of IterableDataset", "ignore:`shuffle=True` was set")
@pytest.mark.parametrize("arguments", ARGUMENTS)
@pytest.mark.parametrize("dataset", DATASETS)
def test_in_one_process(dataset, arguments):
    assert_loaders_agree(DATASETS[dataset], ARGUMENTS[arguments])


@pytest.mark.parametrize(
    ("dataset", "arguments", "more"),
    [
        ("tensors", "batches", {}),
        ("nested", "drop_last", {"prefetch_factor": 1}),
        ("random", "RandomSampler", {"persistent_workers": True}),
        ("random", "batches", {"worker_init_fn": torch.manual_seed}),
        ("failing", "batch_sampler", {}),
        ("getitems", "unbatched", {}),
        ("iterable", "drop_last", {}),
        ("iterable", "unbatched", {"persistent_workers": True}),
    ],
)
def test_with_workers(dataset, arguments, more):
    assert_loaders_agree(DATASETS[dataset], lambda: ARGUMENTS[arguments]() | more | {"num_workers": 2})


@pytest.mark.parametrize("dataset", NATIVE)
def test_datasets_of_arrays_stay_native_under_any_sampler(dataset):
    loader = batchtree.torch.DataLoader(NATIVE[dataset], 2, sampler=torch_data.RandomSampler(range(4)))
    assert len(list(loader)) == 2
    assert loader.stats()["prepare_seconds"] > 0


def test_a_dict_whose_keys_are_sampled_holds_samples():
    assert_loaders_agree({"a": X[0], "b": X[1]}, lambda: {"batch_size": 2, "sampler": ["b", "a", "b"]})


def test_a_timeout_loses_no_batch():
    slow = Computed(lambda i: time.sleep(0.5 * (i == 0)) or i, rows=3)
    loader = batchtree.torch.DataLoader(slow, num_workers=1, timeout=0.1)
    batches = iter(loader)
    with pytest.raises(RuntimeError, match="timed out"):
        next(batches)
    while isinstance(first := attempt(batches.__next__), RuntimeError):
        pass
    assert (first.item(), loader.state_dict()["position"]) == (0, 1)


def test_pin_memory_without_an_accelerator_warns():
    with pytest.warns(UserWarning, match="not pinned"):
        assert len(list(batchtree.torch.DataLoader(TENSORS, 4, pin_memory=True))) == 3


@pytest.mark.parametrize("workers", [0, 2])
def test_a_python_dataset_gets_the_order_and_the_draws_of_a_native_one(workers):
    native = batchtree.torch.TensorDataset(torch.rand(ROWS, 2, 6, 6), Y % 3)
    options = {
        "shuffle": True,
        "seed": 3,
        "transforms": {0: [T.RandomCrop(4), torch.sqrt, T.GaussianNoise()]},
        "batch_transform": T.MixUp(num_classes=3),
    }
    ours = batchtree.torch.DataLoader(Computed(native.__getitem__), 4, num_workers=workers, **options)
    assert_same(list(ours), list(batchtree.torch.DataLoader(native, 4, **options)))


def test_fields_of_python_batches_are_found_by_name_key_and_position():
    def first_batch(transforms):
        dataset = Computed(lambda i: {"pair": Pair(i, str(i)), "x": {"y": float(i)}})
        return next(iter(bt.DataLoader(dataset, 2, transforms=transforms)))

    batch = first_batch({("pair", "left"): T.OneHot(2), ("pair", "right"): list, -1: np.negative})
    assert_alike(batch, {"pair": Pair(np.eye(2, dtype=int), ["0", "1"]), "x": {"y": np.array([0.0, -1])}})
    with pytest.raises(KeyError, match=r'no field "z".*"pair"'):
        first_batch({"z": abs})
    with pytest.raises(ValueError, match="twice"):
        first_batch({("x", "y"): abs, 1: abs})
    with pytest.raises(bt.ShapeError, match=r'field \("x", "y"\): CenterCrop'):
        first_batch({("x", "y"): T.CenterCrop(2)})


def test_without_batches_a_step_sees_one_sample():
    flips = {0: T.RandomHorizontalFlip()}
    loader = bt.DataLoader(np.tile([0, 1], (40, 9, 1)), None, seed=0, transforms=flips)
    assert {tuple(sample[:, 0].tolist()) for sample in loader} == {(0,) * 9, (1,) * 9}


def test_a_dict_of_arrays_gives_dicts():
    arrays = {"x": X.numpy(), "more": {"y": Y}}
    expected = {"x": X.numpy()[:4], "more": {"y": Y[:4]}}
    assert_alike(next(iter(bt.DataLoader(arrays, 4))), expected)
    assert_alike(next(iter(bt.DataLoader(Computed(bt.DataLoader(arrays).dataset.__getitem__), 4))), expected)


@pytest.mark.parametrize("door", [bt, batchtree.torch])
@pytest.mark.parametrize("kind", ["dataclass", "tensorclass"])
def test_dataclasses_batch_as_themselves_on_every_path(door, kind):
    @dataclasses.dataclass
    class Rays(door.TensorDataclass):
        origin: torch.Tensor

    @door.tensorclass
    class Steps:
        origin: torch.Tensor

    whole = Rays(X) if kind == "dataclass" else Steps(X, batch_size=[ROWS])
    joined = torch_data.Subset(whole, [0]) + torch_data.Subset(whole, range(1, ROWS))
    for dataset in (whole, joined, Computed(whole.__getitem__)):
        ours = door.DataLoader(dataset, 4, transforms={"origin": T.Clip(1, 9)})
        rebuilt = torch_data.DataLoader(dataset, 4, collate_fn=ours.collate_fn)
        for batch in (next(iter(ours)), next(iter(rebuilt))):
            assert (type(batch), tuple(batch.shape)) == (type(whole), (4,))
            assert_same(batch.origin, X[:4].clamp(1, 9))
    assert_same(whole.origin, torch.arange(ROWS * 3.0).reshape(ROWS, 3))


def test_the_plain_loader_collates_as_torch_does_and_keeps_each_kind():
    ours = next(iter(bt.DataLoader(Computed(lambda i: (X[i], i / 2, X.numpy()[i], "a")), 3)))
    assert_alike(ours, [X[:3], Y[:3].double() / 2, X.numpy()[:3], ("a",) * 3])
    with pytest.raises(bt.ShapeError, match=r'field "x" has shape \[0\] in item 0 but \[1\] in item 1'):
        list(bt.DataLoader(Computed(lambda i: {"x": np.ones(i)}), 3))


def test_python_datasets_need_no_torch():
    assert run_script("""
        import sys
        sys.modules["torch"] = None
        import batchtree as bt
        samples = [{"x": row} for row in range(4)]
        (batch,) = bt.DataLoader(samples, 4, True, transforms={"x": bt.transforms.Clip(0, 2)})
        print(sorted(batch["x"].tolist()), [batch.tolist() for batch in bt.DataLoader(iter(range(3)), 2)])
    """) == "[0, 1, 2, 2] [[0, 1], [2]]"  # fmt: skip
