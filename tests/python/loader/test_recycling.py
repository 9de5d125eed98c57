"""The loader uses a torch tensor again only if nothing can see it and nothing about it was changed."""

import gc
import random
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

import batchtree
import batchtree.torch as bt

ROWS, BATCH = 480, 4
DATA = torch.arange(ROWS * 4, dtype=torch.float32).reshape(ROWS, 2, 2)
EXPECTED = DATA.split(BATCH)


def batches(kind="tuple", **options):
    """A loader, and the key under which its batches have the rows of `DATA`."""
    if kind == "tuple":
        return bt.DataLoader(bt.TensorDataset(DATA, torch.arange(ROWS)), BATCH, **options), 0
    return bt.DataLoader(bt.TensorDict({"x": DATA, "y": torch.arange(ROWS)}, [ROWS]), BATCH, **options), "x"


class Weighted:
    """A graph that has saved the tensor, whose values come back as a gradient."""

    def __init__(self, tensor):
        self.weight = torch.ones_like(tensor, requires_grad=True)
        self.loss = (tensor * self.weight).sum()

    def values(self):
        self.loss.backward()
        return self.weight.grad


def from_storage(storage):
    return torch.empty(0).set_(storage).reshape(BATCH, 2, 2)


# Each pair keeps something of a tensor, and later reads the values from that.
KEEPERS = {
    "tensor": (lambda x: x, lambda kept: kept),
    "view": (lambda x: x.view(-1), lambda kept: kept.view(BATCH, 2, 2)),
    "detached": (torch.Tensor.detach, lambda kept: kept),
    "data": (lambda x: x.data, lambda kept: kept),
    "parameter": (torch.nn.Parameter, torch.Tensor.detach),
    "numpy": (torch.Tensor.numpy, torch.from_numpy),
    "capsule": (torch.utils.dlpack.to_dlpack, torch.from_dlpack),
    "storage": (torch.Tensor.untyped_storage, from_storage),
    "saved for backward": (Weighted, Weighted.values),
    "our tensor": (batchtree.Tensor, torch.from_dlpack),
    "our dict": (lambda x: bt.TensorDict({"x": x}, [BATCH])[:], lambda kept: kept["x"]),
}


class Tagged(torch.Tensor):
    pass


def assign(name, value):
    return lambda x: setattr(x, name, value(x))


def hook(x):
    x.requires_grad_().register_hook(lambda grad: grad * 2)
    x.requires_grad_(False)


CHANGES = {
    "write": lambda x: x.add_(1),
    "write through data": lambda x: x.data.zero_(),
    "write through numpy": lambda x: x.numpy().fill(7),
    "reshape": lambda x: x.unsqueeze_(0),
    "transpose": assign("data", lambda x: x.mT),
    "dtype": assign("data", lambda x: x.view(torch.int32)),
    "negate": assign("data", lambda x: x._neg_view()),
    "other memory": assign("data", torch.zeros_like),
    "other storage": assign("data", lambda x: torch.from_numpy(x.numpy())),
    "swap": lambda x: torch._C._swap_tensor_impl(x, torch.zeros(BATCH, 2, 2)),
    "share": torch.Tensor.share_memory_,
    "needs grad": torch.Tensor.requires_grad_,
    "grad": assign("grad", torch.ones_like),
    "hook": hook,
    "attribute": assign("note", id),
    "attribute of the storage": lambda x: setattr(x.untyped_storage(), "note", 1),
    "class": assign("__class__", lambda _: Tagged),
}


def assert_like_new(x, expected):
    assert type(x) is torch.Tensor
    assert (x.dtype, x.stride(), x._version) == (expected.dtype, expected.stride(), 0)
    assert not any([x.requires_grad, x.is_neg(), x.is_shared(), vars(x), vars(x.untyped_storage())])
    assert x.grad is None
    assert x._backward_hooks is None
    assert torch.equal(x, expected)


@pytest.mark.parametrize("kind", ["tuple", "dict"])
@pytest.mark.parametrize("num_threads", [0, 2])
def test_a_dropped_tensor_comes_back(kind, num_threads):
    loader, field = batches(kind, num_threads=num_threads)
    earlier, fillers = set(), []
    came_back = 0
    for batch, expected in zip(loader, EXPECTED, strict=True):
        came_back += batch[field]._cdata in earlier
        earlier.add(batch[field]._cdata)
        assert_like_new(batch[field], expected)
        # These would take the place of any tensor that had been freed.
        fillers += [torch.empty(0) for _ in range(8)]
    assert came_back > len(EXPECTED) * 3 // 4


@pytest.mark.parametrize("kind", ["tuple", "dict"])
@pytest.mark.parametrize("name", KEEPERS)
def test_what_is_kept_never_changes(name, kind):
    keep, read = KEEPERS[name]
    loader, field = batches(kind, num_threads=1)
    kept = {number: keep(batch[field]) for number, batch in enumerate(loader) if number in (0, 60, 61)}
    for number, each in kept.items():
        assert torch.equal(read(each), EXPECTED[number])


@pytest.mark.parametrize(
    "keep", [lambda batch: batch, lambda batch: batch[:], bt.TensorDict.copy, bt.TensorDict.numpy]
)
def test_a_kept_dict_never_changes_though_it_was_not_read(keep):
    loader, field = batches("dict", num_threads=1)
    kept = {number: keep(batch) for number, batch in enumerate(loader) if number in (0, 60)}
    for number, each in kept.items():
        np.testing.assert_array_equal(each[field], EXPECTED[number])


@pytest.mark.parametrize(
    ("refer", "is_alive"),
    [
        (weakref.ref, lambda reference: reference() is not None),
        (lambda x: weakref.ref(x.untyped_storage()), lambda reference: reference() is not None),
        (lambda x: StorageWeakRef(x.untyped_storage()), lambda reference: not reference.expired()),
    ],
)
def test_a_weak_reference_dies_instead_of_seeing_another_batch(refer, is_alive):
    loader, field = batches(num_threads=0)
    for number, batch in enumerate(loader):
        if number == 20:
            reference = refer(batch[field])
        elif number > 21:
            assert not is_alive(reference)


@pytest.mark.parametrize("kind", ["tuple", "dict"])
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_never_reaches_a_later_batch(name, kind):
    loader, field = batches(kind, num_threads=0)
    for number, batch in enumerate(loader):
        assert_like_new(batch[field], EXPECTED[number])
        if number in (0, 60):
            CHANGES[name](batch[field])


@pytest.mark.parametrize("seed", range(4))
def test_any_mixture_of_keeping_and_changing(seed):
    choose = random.Random(seed)
    loader, field = batches(choose.choice(["tuple", "dict"]), num_threads=seed)
    kept = []
    for _ in range(3):
        for batch, expected in zip(loader, EXPECTED, strict=True):
            assert_like_new(batch[field], expected)
            if choose.random() < 0.02:
                keep, read = choose.choice([*KEEPERS.values()])
                kept.append((read, keep(batch[field]), expected))
            elif choose.random() < 0.02:
                choose.choice([*CHANGES.values()])(batch[field])
    for read, each, expected in kept:
        assert torch.equal(read(each), expected)


def test_batches_of_several_sizes_keep_their_shapes():
    lists = [list(range(first, first + (3 if first % 5 else 4))) for first in range(100)]
    for (x,), rows in zip(bt.DataLoader(bt.TensorDataset(DATA), batch_sampler=lists), lists, strict=True):
        assert_like_new(x, DATA[rows])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.device("meta")])
def test_a_mode_that_begins_and_ends_within_a_pass(mode):
    loader, field = batches(num_threads=0)
    iterator = iter(loader)
    for number, expected in enumerate(EXPECTED):
        if number // 20 % 2:
            assert_like_new(next(iterator)[field], expected)
        else:
            with mode():
                assert torch.equal(next(iterator)[field], expected)


def test_a_tensor_that_another_thread_still_reads():
    loader, field = batches(num_threads=2)
    go, results, readers = threading.Event(), {}, []

    def read_later(number, x):
        go.wait()
        results[number] = x.clone()

    for number, batch in enumerate(loader):
        if number % 50 == 0:
            readers.append(threading.Thread(target=read_later, args=(number, batch[field])))
            readers[-1].start()
    go.set()
    for reader in readers:
        reader.join()
    assert all(torch.equal(results[number], EXPECTED[number]) for number in (0, 50, 100))


class RemembersLastCall(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.last_arguments = args
        return function(*args, **(kwargs or {}))


def test_what_a_function_mode_holds_for_a_while_does_not_hide_a_kept_tensor():
    with RemembersLastCall():
        kept = [x for (x,) in bt.DataLoader(bt.TensorDataset(DATA), BATCH, num_threads=0)]
    assert torch.equal(torch.cat(kept), DATA)


@pytest.mark.parametrize("first_write", [4, 5])
def test_a_later_batch_shares_no_version_with_a_parameter_made_of_an_earlier_one(first_write):
    loader, field = batches(num_threads=0)
    iterator = iter(loader)
    parameter = torch.nn.Parameter(next(iterator)[field])
    # This is how `Module.to` converts a parameter. It lets go of the memory, but not of the version.
    parameter.data = parameter.data.double()
    for number, batch in enumerate(iterator, 1):
        graph = Weighted(batch[field])
        if number >= first_write:
            with torch.no_grad():
                parameter.add_(1)
        assert torch.equal(graph.values(), EXPECTED[number])


def test_an_iterator_that_its_batch_refers_to_is_collected():
    loader, field = batches(num_threads=1)
    trainer = threading.Event()
    trainer.iterator = iter(loader)
    next(trainer.iterator)[field].trainer = trainer
    reference = weakref.ref(trainer)
    del trainer
    gc.collect()
    assert reference() is None


FIRST_PASSES = {
    "profiler": """
with torch.profiler.profile(record_shapes=True):
    assert torch.equal(torch.cat([x for (x,) in loader]), data)
""",
    "checkpoint": """
from torch.utils.checkpoint import checkpoint
weight = torch.ones((), requires_grad=True)
checkpoint(lambda w: sum((x * w).sum() for (x,) in loader), weight, use_reentrant=False).backward()
assert weight.grad == data.sum()
""",
}


@pytest.mark.parametrize("name", FIRST_PASSES)
def test_the_first_pass_of_a_process_may_be_watched(name):
    setup = "import torch, batchtree.torch as bt\ndata = torch.arange(240.0)\n"
    setup += "loader = bt.DataLoader(bt.TensorDataset(data), 4)\n"
    subprocess.run([sys.executable, "-c", setup + FIRST_PASSES[name]], check=True, timeout=120)
