import collections
import dataclasses
import itertools
import pickle
import threading

import jax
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
from support import TORCH_DTYPES, assert_same

AUGMENT = [
    T.ToFormat("nchw", source="nhwc"),
    T.RandomCrop(8, padding=2),
    T.RandomHorizontalFlip(),
    T.Normalize([120, 125, 130], [60, 61, 62]),
]


def pictures(rows):
    pixels = np.random.default_rng(0).integers(0, 256, (rows, 9, 11, 3), np.uint8)
    return batchtree.torch.TensorDataset(image=pixels, row=np.arange(rows))


def order_of(loader):
    return np.concatenate([batch[-1] for batch in loader]).tolist()


def counting(rows, **options):
    return bt.DataLoader(bt.TensorDataset(row=np.arange(rows)), **options)


@given(st.integers(0, 40), st.integers(1, 50), st.booleans(), st.integers(0, 3))
def test_unshuffled_batches_are_torchs(rows, batch_size, drop_last, threads):
    tensors = [torch.randint(0, 99, (5, rows)).to(dtype).T for dtype in TORCH_DTYPES]
    dataset = torch_data.TensorDataset(*tensors, torch.zeros(rows, 0), torch.ones(1, 3).expand(rows, 3))
    theirs = torch_data.DataLoader(dataset, batch_size, drop_last=drop_last)
    ours = batchtree.torch.DataLoader(dataset, batch_size, drop_last=drop_last, num_threads=threads)
    assert len(ours) == len(iter(ours)) == len(theirs)
    for batch, expected in zip(ours, theirs, strict=True):
        assert_same(batch, expected)


@pytest.mark.parametrize("rows", [1, 5, 4096, 4097, 100_003])
def test_each_row_comes_once_with_its_fields_aligned(rows):
    row = np.arange(rows)
    tree = bt.TensorDict(
        {"row": row, "next": {"wide": row[:, None] + np.arange(17.0), "odd": row % 2 == 1}}, [rows]
    )
    batches = list(bt.DataLoader(tree, 1000, shuffle=True))
    assert sorted(np.concatenate([batch["row"] for batch in batches])) == row.tolist()
    for batch in batches:
        assert batch.batch_size == batch["next"].batch_size == batch["row"].shape
        for key in tree.keys(True, True):
            np.testing.assert_array_equal(batch[key], tree[key][batch["row"]], strict=True)


def test_batches_mirror_the_dataset():
    values = np.arange(12).reshape(6, 2)
    named = next(iter(bt.DataLoader(bt.TensorDataset(x=values), 4)))
    assert named.x is named[0]
    assert type(next(iter(bt.DataLoader(bt.TensorDataset(values), 4)))) is list
    for door in (bt, batchtree.torch):
        tree = next(iter(door.DataLoader(bt.TensorDict({"x": values}, [6, 2]), 4)))
        assert (type(tree), tree.batch_size) == (door.TensorDict, (4, 2))


def test_batches_are_bit_identical_on_any_threads():
    def two_epochs(threads):
        loader = bt.DataLoader(
            pictures(3001), 32, True, seed=1, transforms={"image": AUGMENT}, num_threads=threads
        )
        return [batch.image.numpy().tobytes() for batch in itertools.chain(loader, loader)]

    assert two_epochs(0) == two_epochs(1) == two_epochs(4)


@pytest.mark.parametrize(
    ("framework", "keep"),
    [
        ("torch", lambda x: x),
        ("torch", lambda x: x[1:, 0].detach()),
        ("torch", lambda x: x.numpy()[::2]),
        ("numpy", lambda x: x.T[1]),
        ("numpy", memoryview),
        ("batchtree", torch.from_dlpack),
        ("jax", lambda x: x),
    ],
)
def test_kept_batches_never_change(framework, keep):
    dataset = pictures(600)
    loader = bt.DataLoader(
        dataset, 16, True, transforms={"image": AUGMENT}, num_threads=4, framework=framework
    )
    kept = [
        (view := keep(batch.image), np.asarray(view).copy()) for batch in itertools.islice(loader, 0, None, 3)
    ]
    dataset.tensors[0].zero_()
    collections.deque(itertools.chain(loader, loader), maxlen=0)
    del loader
    for view, snapshot in kept:
        np.testing.assert_array_equal(np.asarray(view), snapshot)


def test_writing_to_a_batch_leaves_the_dataset_alone():
    values = torch.zeros(4, 3)
    for (batch,) in bt.DataLoader(bt.TensorDataset(values), 4):
        batch.add_(1)
    assert not values.any()


def test_the_shuffle_of_five_rows_is_uniform():
    loader = counting(5, batch_size=5, shuffle=True, seed=0, num_threads=0)
    counts = collections.Counter(tuple(order_of(loader)) for _ in range(12_000))
    assert len(counts) == 120
    assert scipy.stats.chisquare(list(counts.values())).pvalue > 1e-4


def test_the_shuffle_of_a_million_rows_is_uniform():
    order = np.array(order_of(counting(1_000_000, batch_size=8192, shuffle=True, seed=0)))
    for other in (np.arange(len(order)), np.roll(order, 1)):
        table = np.histogram2d(order, other, bins=40)[0]
        assert 1e-4 < scipy.stats.chi2_contingency(table).pvalue < 1 - 1e-4


def test_the_order_of_a_seed_is_that_of_the_cpp_tests():
    assert order_of(counting(8, batch_size=3, shuffle=True, seed=0)) == [5, 0, 3, 6, 1, 7, 2, 4]
    assert order_of(counting(10_000, batch_size=99, shuffle=True, seed=0))[:4] == [1158, 9250, 958, 2256]


def test_a_pass_takes_its_epoch_at_its_first_batch():
    loader = counting(50, batch_size=8, shuffle=True, seed=3)
    epochs = [order_of(loader) for _ in range(4)]
    assert len({tuple(order) for order in epochs}) == 4
    iter(loader)
    waiting = iter(loader)
    loader.set_epoch(1)
    assert order_of(waiting) == epochs[1]
    assert list(waiting) == []
    assert order_of(loader) == epochs[2]
    loader.sampler.set_epoch(0)
    assert list(loader.sampler) == epochs[0]


def test_augmentation_differs_between_epochs_and_fields():
    image = pictures(40).tensors[0]
    loader = bt.DataLoader(bt.TensorDataset(image, image), 40, seed=0, transforms={0: AUGMENT, 1: AUGMENT})
    (first, other), (second, _) = next(iter(loader)), next(iter(loader))
    assert not torch.equal(first, other)
    assert not torch.equal(first, second)


@pytest.mark.parametrize(
    ("door", "seed_globally"), [(bt, np.random.seed), (batchtree.torch, torch.manual_seed)]
)
def test_the_seed_is_drawn_when_first_needed(door, seed_globally):
    def drawn(seed):
        loader = door.DataLoader(door.TensorDataset(np.arange(30)), 30, shuffle=True)
        seed_globally(seed)
        return order_of(loader), loader.seed

    assert drawn(1) == drawn(1) != drawn(2)
    order, seed = drawn(1)
    assert order_of(counting(30, shuffle=True, seed=seed)) == order


@pytest.mark.parametrize("make", [lambda seed: torch.Generator().manual_seed(seed), np.random.default_rng])
def test_the_seed_comes_from_a_generator(make):
    seeds = [counting(3, generator=make(seed)).seed for seed in (1, 1, 2)]
    assert seeds[0] == seeds[1] != seeds[2]


def test_changes_between_passes_are_seen():
    tree = bt.TensorDict({"x": torch.zeros(3)}, [3])
    loader = bt.DataLoader(tree, 3)
    list(loader)
    tree["x"].add_(1)
    tree["y"] = torch.arange(3)
    assert_same(next(iter(loader)).to_dict(), tree.to_dict())


def test_steps_see_the_fields_kind_in_order_on_the_iterating_thread():
    seen = []

    def record(rows):
        seen.append((type(rows), threading.get_ident(), int(rows[0])))
        return rows * 2

    def last(batch):
        return {"sum": batch["a", "b"] + batch["c"], "note": ("kept", batch["c"])}

    tree = bt.TensorDict({"a": {"b": np.arange(6)}, "c": np.arange(6)}, [6])
    steps = {("a", "b"): [T.Clip(1, 9), record, T.Clip(0, 7)], -1: np.negative}
    batches = list(
        bt.DataLoader(tree, 2, transforms=steps, batch_transform=last, framework="torch", num_threads=4)
    )
    assert seen == [(np.ndarray, threading.get_ident(), first) for first in (1, 2, 4)]
    assert_same(torch.cat([batch["sum"] for batch in batches]), torch.tensor([2, 1, 2, 3, 3, 2]))
    assert batches[0]["note"][0] == "kept"
    assert_same(batches[0]["note"][1], torch.tensor([0, -1]))


def test_the_torch_loader_shows_and_gives_torch_tensors():
    loader = batchtree.torch.DataLoader(
        bt.TensorDataset(x=np.arange(4), y=np.arange(4)),
        4,
        transforms={"x": lambda x: x.numpy()[::-1]},
        batch_transform=lambda batch: batch._replace(y=np.square(batch.y.numpy())),
    )
    (batch,) = loader
    assert_same((batch.x, batch.y), (torch.tensor([3, 2, 1, 0]), torch.tensor([0, 1, 4, 9])))


def test_guests_are_gathered_by_their_framework():
    weights, words = torch.ones(6, requires_grad=True), np.array(list("abcdef"))
    dataset = bt.TensorDataset(
        w=weights, word=words, swapped=np.arange(6, dtype=">i4"), j=jax.numpy.arange(6), row=np.arange(6)
    )
    steps = {
        "swapped": T.Normalize(0, 2),
        "j": T.Clip(0, 3),
        "word": lambda batch: [word.upper() for word in batch],
    }
    for batch in bt.DataLoader(dataset, 4, shuffle=True, transforms=steps):
        (batch.w * torch.from_numpy(batch.row)).sum().backward()
        assert batch.word == [words[row].upper() for row in batch.row]
        assert_same(batch.swapped, np.float32(batch.row / 2))
        assert isinstance(batch.j, jax.Array)
        assert batch.j.tolist() == batch.row.clip(0, 3).tolist()
    assert weights.grad.tolist() == list(range(6))


def test_a_read_only_map_and_a_fortran_table_load(tmp_path):
    table = np.asfortranarray(np.random.default_rng(0).random((50, 7), np.float32))
    np.save(tmp_path / "table.npy", table)
    dataset = bt.TensorDataset(np.load(tmp_path / "table.npy", mmap_mode="r"), np.arange(50))
    for rows, index in batchtree.torch.DataLoader(
        dataset, 16, shuffle=True, transforms={0: T.Normalize(range(7), 2)}
    ):
        assert_same(rows, (torch.from_numpy(table)[index] - torch.arange(7)) / 2)


def test_a_subclass_may_yield_from_its_base():
    class Doubling(batchtree.torch.DataLoader):
        def __iter__(self):
            for batch in super().__iter__():
                yield batch.row * 2

    loader = Doubling(pictures(5), batch_size=2)
    assert [batch.tolist() for batch in loader] == [[0, 2], [4, 6], [8]]


def test_the_torch_loader_has_torchs_attributes():
    dataset = pictures(5)
    ours, theirs = batchtree.torch.DataLoader(dataset, 2), torch_data.DataLoader(dataset, 2)
    assert isinstance(ours, torch_data.DataLoader)
    for name in {*vars(theirs), "multiprocessing_context"} - {"sampler", "batch_sampler"}:
        if not name.startswith("_DataLoader"):
            assert getattr(ours, name) == getattr(theirs, name), name
    assert list(ours.batch_sampler) == list(theirs.batch_sampler)
    with pytest.raises(ValueError, match="batch_size"):
        ours.batch_size = 3


@pytest.mark.parametrize("make", [batchtree.torch.TensorDataset, lambda **fields: bt.TensorDict(fields, [5])])
def test_a_loader_rebuilt_from_its_parts_keeps_the_transforms_and_formats(make):
    image = pictures(5).tensors[0]
    ours = batchtree.torch.DataLoader(
        make(image=bt.Tensor(image, format="nhwc")),
        5,
        transforms={"image": T.RandomHorizontalFlip(1)},
        batch_transform=lambda batch: (batch.image if isinstance(batch, tuple) else batch["image"]) // 2,
    )
    (batch,) = torch_data.DataLoader(
        ours.dataset, batch_sampler=ours.batch_sampler, collate_fn=ours.collate_fn
    )
    assert_same(batch, image.flip(2) // 2)


def test_a_format_reaches_the_loader_through_a_dataset_of_torch_tensors():
    image = pictures(4).tensors[0]
    dataset = batchtree.torch.TensorDataset(image=bt.Tensor(image, format="nhwc"))
    for data in (dataset, pickle.loads(pickle.dumps(dataset))):
        (batch,) = bt.DataLoader(data, 4, transforms={"image": T.RandomHorizontalFlip(1)})
        assert_same(batch.image, image.flip(2))


def test_subclasses_written_for_torch_may_use_our_attribute_names():
    class Labelled(batchtree.torch.TensorDataset):
        def __init__(self):
            super().__init__(torch.arange(2))
            self.names = ["cat", "dog"]

    class Shifting(batchtree.torch.DataLoader):
        def __init__(self):
            super().__init__(Labelled(), 2)
            self.seed, self.transforms, self.batch_transform = "mine", abs, lambda batch: batch[0] + 1

        def __iter__(self):
            return map(self.batch_transform, super().__iter__())

    assert [batch.tolist() for batch in Shifting()] == [[1, 2]]


def test_framework_reaches_into_what_batch_transform_returns():
    @dataclasses.dataclass(frozen=True)
    class Result:
        best: object

    loader = bt.DataLoader(
        bt.TensorDataset(torch.eye(2)),
        2,
        batch_transform=lambda batch: Result(batch[0].max(1)),
        framework="numpy",
    )
    assert_same(next(iter(loader)).best.indices, np.array([0, 1]))


def test_a_loader_built_on_anothers_collate_fn_keeps_its_transforms():
    transforms = {0: lambda x: x + 100}
    first = bt.DataLoader(bt.TensorDataset(np.arange(4)), 2, transforms=transforms, batch_transform=sum)
    transforms.clear()
    assert next(iter(bt.DataLoader(first.dataset, 4, collate_fn=first.collate_fn))).tolist() == [
        100,
        101,
        102,
        103,
    ]


def test_a_subclass_that_would_ignore_its_stream_is_refused():
    class Flip(T.RandomHorizontalFlip):
        def __call__(self, sample):
            return super().__call__(sample)

    with pytest.raises(ValueError, match="stream="):
        bt.DataLoader(bt.TensorDataset(np.ones((2, 1, 2, 2))), transforms={0: Flip(stream="view")})
