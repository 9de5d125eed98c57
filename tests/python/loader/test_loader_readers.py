"""Who reads a dataset, on which threads, and at what cost in memory."""

import copy
import dataclasses
import io
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils import data as torch_data

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from support import assert_same, run_script

TENSORS = torch_data.TensorDataset(torch.arange(10))


class Negated(torch_data.TensorDataset):
    def __getitem__(self, index):
        return -self.tensors[0][index]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dataset": [1, 2]}, "does not know list"),
        ({"dataset": torch_data.Subset(Negated(torch.ones(2)), [0])}, "Negated overrides __getitem__"),
        ({"dataset": TENSORS + torch_data.TensorDataset(torch.ones(2))}, "expected int64 but got float32"),
        ({"dataset": TENSORS, "collate_fn": len}, "has a collate_fn"),
        ({"dataset": TENSORS, "batch_size": None}, "batch_size is None"),
    ],
)
def test_native_true_and_explain_name_why_python_would_read(options, cause):
    with pytest.raises(bt.ArgumentError, match=f"native=True.*{cause}"):
        btt.DataLoader(**options, native=True)
    assert cause in btt.DataLoader(**options).explain()


def test_native_true_refuses_a_sampler_of_slices():
    with pytest.raises(bt.ArgumentError, match=r"native=True.*sampler"):
        list(btt.DataLoader(TENSORS, sampler=[slice(2)], native=True))


def test_native_false_reads_in_python_and_gives_the_same_batches():
    data = btt.TensorDataset(x=torch.rand(9, 1, 4, 4))
    options = {"seed": 0, "shuffle": True, "transforms": {"x": T.RandomCrop(2)}}
    ours, engines = (btt.DataLoader(data, 4, native=native, **options) for native in (False, True))
    assert "because native=False" in ours.explain()
    assert_same(list(ours), list(engines))
    with pytest.raises(bt.ArgumentError, match="native must be"):
        btt.DataLoader(data, native="yes")


@pytest.mark.parametrize(
    "indices", [{0: 4, 1: 9, 2: 1}, pd.Series([3, 5, 8], index=[1, 2, 0]), range(9, 0, -4)]
)
def test_a_subsets_indices_are_looked_up_as_torch_does(indices):
    subset = torch_data.Subset(TENSORS, indices)
    assert_same(list(btt.DataLoader(subset, 2)), list(torch_data.DataLoader(subset, 2)))


def test_a_subset_of_a_range_is_not_listed():
    subset = torch_data.Subset(np.broadcast_to(np.int8(7), 10**15), range(1, 10**15, 2))
    assert next(iter(bt.DataLoader(subset, 2, True, native=True))).tolist() == [7, 7]


@pytest.mark.parametrize("native", [True, False])
def test_a_dict_may_hold_strings_and_dataclasses(native):
    @dataclasses.dataclass
    class Rays(btt.TensorDataclass):
        origin: torch.Tensor

    data = {"rays": Rays(torch.arange(6.0).view(3, 2)), "name": ["a", "b", "c"]}
    _, last = btt.DataLoader(data, 2, native=native)
    assert (type(last["rays"]), last["rays"].origin.tolist(), list(last["name"])) == (Rays, [[4, 5]], ["c"])


def test_a_data_frame_is_refused_with_the_remedy():
    with pytest.raises(bt.DTypeError, match="from_table"):
        bt.DataLoader(pd.DataFrame({"x": [1, 2]}))


@pytest.mark.parametrize("door", [bt, btt])
def test_the_loader_is_generic(door):
    class Numbers(door.DataLoader[int]):
        pass

    assert [batch.tolist() for batch in Numbers([1, 2, 3], 2)] == [[1, 2], [3]]


def test_a_random_op_as_batch_transform_follows_the_seed_and_draws_for_each_row():
    def cropped(seed):
        images = torch.arange(400.0).view(1, 1, 20, 20).expand(32, -1, -1, -1)
        return next(iter(btt.DataLoader(images, 32, seed=seed, batch_transform=T.RandomCrop(2))))

    assert torch.equal(cropped(0), cropped(0))
    assert not torch.equal(cropped(0), cropped(1))
    assert len(cropped(0).unique(dim=0)) > 16


def test_num_threads_takes_effect_at_the_next_pass():
    class Counted:
        def __iter__(self):
            for self.drawn in range(1, 100):
                yield 0

    def drawn_for_a_batch():
        next(iter(loader))
        return loader.sampler.drawn

    loader = bt.DataLoader(np.arange(1), 2, sampler=Counted(), num_threads=2)
    assert drawn_for_a_batch() > 2
    loader.num_threads = 0
    assert drawn_for_a_batch() == 2
    loader.num_threads = None
    assert loader.num_threads == bt.get_num_threads()


class Recorded(torch_data.Dataset):
    def __init__(self):
        self.events = []

    def __len__(self):
        return 3

    def __getitem__(self, index):
        self.events.append((index, threading.get_ident()))
        return torch.ones(2)


def test_without_workers_a_python_dataset_is_read_only_when_the_loop_asks():
    dataset = Recorded()
    for _ in btt.DataLoader(dataset, transforms={0: T.Clip(0, 1)}, num_threads=4):
        dataset.events.append("loop")
    assert dataset.events == [event for row in range(3) for event in ((row, threading.get_ident()), "loop")]


def png(seed):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (40, 50, 3), np.uint8)).save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("before", [[], [list]], ids=["first", "after a callable"])
def test_ops_after_python_give_on_threads_what_the_engine_gives_alone(before, workers):
    files, ops = [png(seed) for seed in range(21)], [T.DecodeImage(), T.RandomResizedCrop(16)]
    expected = btt.DataLoader({"x": bt.Ragged(files)}, 8, seed=0, transforms={"x": ops}, num_threads=0)
    samples = [{"x": file} for file in files]
    loader = btt.DataLoader(
        samples, 8, seed=0, transforms={"x": before + ops}, num_threads=3, num_workers=workers
    )
    assert "row by row, on 3 threads: DecodeImage" in loader.explain()
    assert_same(list(loader), list(expected))


def test_fused_ops_after_a_callable_share_a_large_batch_without_changing_it():
    def batches(threads):
        steps = {0: [np.negative, T.RandomCrop(120), T.GaussianNoise(clip=False)]}
        return list(bt.DataLoader(images, 37, seed=0, transforms=steps, num_threads=threads))

    images = np.random.default_rng(0).random((40, 1, 128, 128), np.float32)
    assert_same(batches(3), batches(0))


@pytest.mark.measures_memory
def test_decoded_images_are_prefetched_within_a_gibibyte():
    mebibytes = run_script(f"""
        import time
        import psutil
        import batchtree as bt
        from batchtree import transforms as T

        steps = [T.DecodeImage(), T.CenterCrop(512), T.ToDtype("float32")]
        loader = bt.DataLoader(bt.Ragged([{png(0)!r}] * 1024), 64, num_threads=12, transforms={{0: steps}})
        before = psutil.Process().memory_info().rss
        batches = iter(loader)
        batch, spent = next(batches), -1
        while time.process_time() - spent > 0.01:
            spent = time.process_time()
            time.sleep(0.3)
        print(psutil.Process().memory_info().rss - before - batch.nbytes >> 20)
    """)
    assert 300 < int(mebibytes) < 1024 + 128


class Named(btt.DataLoader):
    def __init__(self, name):
        self.name = name
        super().__init__(TENSORS, 2, True, batch_transform=sum, num_threads=1)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda loader: pickle.loads(pickle.dumps(loader))])
def test_a_copy_has_what_a_subclass_and_later_changes_gave_the_loader(duplicate):
    loader = Named("mine")
    loader.batch_sampler.batch_size, loader.num_threads, loader.timeout = 3, 0, 9
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    twin = duplicate(loader)
    assert (type(twin), twin.name, twin.num_threads, twin.timeout) == (Named, "mine", 0, 9)
    assert twin.batch_sampler.sampler is twin.sampler
    assert_same([*twin, *twin], [*loader, *loader])
