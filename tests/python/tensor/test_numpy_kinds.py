"""Every NumPy array of numbers, and every DLPack producer, is taken wherever an array is."""

import ctypes
import pickle

import h5py
import numpy as np
import pytest
import scipy.io
import torch

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T


class Bare(np.ndarray):
    def describe(self):
        return "a subclass with nothing to hand on"


class Labelled(np.ndarray):
    def __array_finalize__(self, source):
        self.unit = getattr(source, "unit", None)


def misaligned(array):
    moved = np.zeros(array.nbytes + 1, "u1")[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def in_packed_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def read_only(array):
    array.flags.writeable = False
    return array


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


NATIVE = {
    "spelled out": lambda a: a.view(a.dtype.newbyteorder("<" if np.little_endian else ">")),
    "swapped": swapped,
    "misaligned": misaligned,
    "in packed records": in_packed_records,
    "read-only": read_only,
    "subclass": lambda a: a.view(Bare),
    "all at once": lambda a: read_only(misaligned(swapped(a[::-1].T)).T[::-1].view(Bare)),
}
KINDS = NATIVE | {"with a unit": lambda a: a.view(Labelled), "nothing masked": np.ma.array}


def values(code="f4"):
    array = np.arange(1, 19).reshape(6, 3)
    return (array + 1j * array[::-1] if code[0] == "c" else array).astype(code)


def written(array):
    td = bt.TensorDict({"x": np.zeros(array.shape, "f4")}, [6])
    td[:] = {"x": array}
    return td["x"]


def saved(name):
    def round_trip(array):
        bt.save(bt.TensorDict({"x": array}, [6]), name)
        return bt.load(name)["x"]

    return round_trip


def in_shards(array):
    with bt.DatasetWriter("shards") as writer:
        writer.append({"x": array})
    return bt.open_dataset("shards")["x"]


def mapped(array):
    bt.TensorDict({"x": array}, [6]).memmap("folder")
    return bt.TensorDict.load_memmap("folder")["x"]


USES = {
    "Tensor": bt.Tensor,
    "operand": lambda a: bt.zeros([6, 3], "float32") + a,
    "dict": lambda a: bt.TensorDict({"x": a}, [6])[[0, 1, 2, 3, 4, 5]]["x"],
    "torch's dict": lambda a: btt.TensorDict({"x": a}, [6])["x"],
    "arithmetic": lambda a: (bt.TensorDict({"x": a}, [6]) * 1)["x"],
    "sum": lambda a: bt.TensorDict({"x": a}, [6]).unsqueeze(0).sum(0)["x"],
    "cat": lambda a: bt.cat([bt.TensorDict({"x": part}, [3]) for part in (a[:3], values()[3:])])["x"],
    "stack": lambda a: bt.stack(list(a)),
    "write": written,
    "pickle": lambda a: pickle.loads(pickle.dumps(bt.TensorDict({"x": a}, [6])))["x"],
    "dataset": lambda a: btt.TensorDataset(a)[:][0],
    "Ragged": lambda a: bt.Ragged([a, a[:1]])[0],
    "offsets": lambda a: bt.Ragged.from_offsets(a, [0, 6])[0],
    "op": T.Clip(0),
    "step": lambda a: next(iter(bt.DataLoader(a, 6, transforms={0: T.Clip(0)}))),
    "callable": lambda a: next(iter(btt.DataLoader(values(), 6, transforms={0: [lambda _: a, T.Clip(0)]}))),
    "samples": lambda a: next(iter(bt.DataLoader(list(a), 6, transforms={0: T.Clip(0)}))),
    "safetensors": saved("x.safetensors"),
    "npz": saved("x.npz"),
    "shards": in_shards,
    "memmap": mapped,
}


@pytest.mark.parametrize("use", USES)
def test_every_kind_is_taken(use, tmp_path, monkeypatch):
    for kind, make in KINDS.items():
        (tmp_path / kind).mkdir()
        monkeypatch.chdir(tmp_path / kind)
        assert USES[use](make(values())).tolist() == values().tolist(), kind


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_serves_as_indices_weights_and_lengths(kind):
    def results(make):
        rows = make(np.array([2, 3, 6]))
        return [
            bt.TensorDict({"x": np.arange(9)}, [9])[rows]["x"],
            bt.Tensor(np.arange(9))[rows],
            *bt.DataLoader(torch.utils.data.Subset(np.arange(9), rows), 3),
            *bt.DataLoader(np.arange(9), 3, sampler=rows),
            *bt.DataLoader(np.arange(3), 3, sampler=bt.samplers.Weighted(rows, 3), seed=0),
            *bt.DataLoader(np.arange(3), batch_sampler=bt.samplers.ByLength(rows, batch_size=2), seed=0),
            *bt.DataLoader(bt.Windows(np.arange(6), 2, ends=rows), 9),
            T.Normalize(rows, rows).batched(values()),
        ]

    assert [each.tolist() for each in results(KINDS[kind])] == [each.tolist() for each in results(np.array)]


DATASETS = {
    "array": lambda a: a,
    "dict": lambda a: {"x": a, "y": np.arange(6), "z": bt.Ragged([[1], [], [2, 3]] * 2)},
    "subset": lambda a: torch.utils.data.Subset(bt.TensorDataset(a), [5, 0, 3]),
    "joined": lambda a: torch.utils.data.ConcatDataset(
        [bt.TensorDataset(each) for each in (values(a.dtype.name), a)]
    ),
    "windows": lambda a: bt.Windows(a, 2),
}


def listed(batch):
    if isinstance(batch, dict | list):
        return [listed(field) for field in (batch.values() if isinstance(batch, dict) else batch)]
    return type(batch), batch.dtype, batch.tolist()


@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize("kind", NATIVE)
def test_a_loader_reads_it_on_its_threads(kind, dataset):
    for library, code in zip(
        [bt, btt] * 4, ["f2", "f4", "f8", "i2", "u4", "i8", "complex64", "u1"], strict=True
    ):
        odd, plain = (
            library.DataLoader(DATASETS[dataset](array), 4, shuffle=True, seed=1, num_threads=2)
            for array in (NATIVE[kind](values(code)), values(code))
        )
        assert "iterating thread" not in odd.explain()
        assert "Python" not in odd.explain()
        assert [listed(batch) for batch in odd] == [listed(batch) for batch in plain]


@pytest.mark.parametrize("kind", ["spelled out", "swapped", "misaligned", "subclass"])
def test_it_is_not_copied_so_writes_go_both_ways(kind):
    array = NATIVE[kind](values())
    td = bt.TensorDict({"x": array}, [6])
    batches = iter(bt.DataLoader(td, 3, num_threads=0))
    next(batches)
    array[3] = -1
    td[4] = {"x": np.full(3, -2, "f4")}
    assert next(batches)["x"][:2, 0].tolist() == array[3:5, 0].tolist() == [-1, -2]


def test_arrays_from_h5py_and_scipy_load(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["little"], file["big"] = values("<f4"), values(">i4")
        arrays = {name: file[name][:] for name in file}
    scipy.io.savemat(tmp_path / "x.mat", {"x": values()})
    arrays["matlab"] = scipy.io.loadmat(tmp_path / "x.mat")["x"]
    loader = btt.DataLoader(arrays, 6)
    assert "iterating thread" not in loader.explain()
    assert [field.tolist() for field in next(iter(loader)).values()] == [values().tolist()] * 3


def test_a_subclass_that_hands_something_on_keeps_it_in_batches():
    array = values().view(Labelled)
    array.unit = "m"
    assert next(iter(bt.DataLoader({"x": array}, 2)))["x"].unit == "m"


@pytest.mark.parametrize("use", ["Tensor", "torch's dict", "op", "Ragged", "npz", "stack"])
def test_a_mask_is_never_lost_in_silence(use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(bt.DTypeError, match="mask"):
        USES[use](np.ma.masked_less(values(), 3))


def test_batches_keep_their_masks():
    array = np.ma.masked_less(values(), 3)
    assert next(iter(bt.DataLoader(array, 6))).tolist() == array.tolist()
    assert next(iter(bt.DataLoader({"x": array}, 6)))["x"].tolist() == array.tolist()


class Producer:
    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)

    def __dlpack_device__(self):
        return 1, 0


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()


class ProducerWithArray(Producer):
    def __array__(self, dtype=None, copy=None):
        return self.source.numpy()


@pytest.mark.parametrize("producer", [Producer, OldProducer, ProducerWithArray])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.bool])
def test_any_dlpack_producer_is_viewed(producer, dtype):
    source = torch.arange(6).reshape(2, 3).to(dtype).T
    tensor, td = bt.Tensor(producer(source)), btt.TensorDict({"x": producer(source)}, [3])
    assert tensor.dtype == td["x"].dtype == dtype
    assert tensor.tolist() == td["x"].tolist() == source.tolist()
    source.zero_()
    assert not tensor.numpy().any()


def test_a_producer_that_is_misaligned_or_read_only_or_gives_no_capsule():
    assert bt.Tensor(Producer(misaligned(values())[::2])).tolist() == values()[::2].tolist()
    with pytest.raises(bt.Error, match="read-only"):
        bt.Tensor(Producer(read_only(values())))[0] = 0
    with pytest.raises(bt.DTypeError, match=r"expected a capsule .* but got int"):
        bt.Tensor(type("Broken", (), {"__dlpack__": lambda self, **options: 1})())


def is_marked_as_copied(tensor, **options):
    capsule = tensor.__dlpack__(max_version=(1, 0), **options)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    # The flags follow the version, the context and the deleter.
    return bool(ctypes.c_uint64.from_address(address + 24).value & 2)


def test_a_dlpack_copy_says_that_it_is_one():
    assert not is_marked_as_copied(bt.Tensor(values()))
    assert is_marked_as_copied(bt.Tensor(values()), copy=True)
    assert is_marked_as_copied(bt.Tensor(values()[::-1]))
    assert is_marked_as_copied(bt.Tensor(read_only(values())))
