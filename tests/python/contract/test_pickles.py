import copy
import pickle

import numpy as np
import pytest
import torch

import batchtree as bt
import batchtree.torch
from batchtree import transforms as T
from support import FIXTURES, assert_same, run_script

FIXTURE = FIXTURES / "version-1.pickle"
IMAGE = np.arange(24, dtype=np.uint8).reshape(2, 3, 4, 1)


def everything():
    """What the fixture holds."""
    image = bt.Tensor(IMAGE, format="nhwc")
    dataset = bt.TensorDataset(x=np.arange(3), y=np.ones(3))
    steps = [
        T.OneHot(24),
        T.ToFormat("ncdhw", source="ndhwc"),
        T.Pad((1, 2), fill=1),
        T.CenterCrop(4),
        T.RandomCrop(3, padding=1, padding_mode="edge"),
        T.RandomHorizontalFlip(0.75),
        T.RandomVerticalFlip(),
        T.Normalize(1, 2),
        T.Clip(max=-0.25),
        T.ToDtype("float16"),
    ]
    return {
        "tensor": image.to("bfloat16")[::-1],
        "dict": bt.TensorDict({"a": {"image": image}, "b": np.ones(2)}, [2], framework="numpy"),
        "torch dict": batchtree.torch.TensorDict({"x": torch.arange(2)}, [2]),
        "dataset": dataset,
        "torch dataset": batchtree.torch.TensorDataset(torch.arange(2)),
        "sample": dataset[1],
        "steps": T.Compose(steps),
        "others": [
            bt.Tensor([[1, -2, 3]], "dual_int4"),
            bt.Tensor(["a", "é"]),
            bt.Tensor(1j),
            bt.Tensor(dtype="int3"),
        ],
        "described": [T.Dequantize([1, 2], 1), bt.Spec({"x": bt.Field("any_1", "nc", [None, 2])})],
        "enums": (bt.dtype.boolean, bt.format.nchw),
    }


@pytest.mark.parametrize(
    "restore",
    [
        lambda: pickle.loads(FIXTURE.read_bytes()),
        lambda: pickle.loads(pickle.dumps(everything())),
        lambda: copy.deepcopy(everything()),
    ],
    ids=["version 1", "now", "deepcopy"],
)
def test_everything_is_restored(restore):
    got, original = restore(), everything()
    assert {key: type(value) for key, value in got.items()} == {
        key: type(value) for key, value in original.items()
    }
    assert (got["tensor"].dtype, got["tensor"].format) == ("bfloat16", "nhwc")
    assert got["tensor"].tolist() == IMAGE[::-1].tolist()
    assert repr(got["dict"]) == repr(original["dict"])
    assert_same(got["dict"]["a", "image"], IMAGE)
    assert_same(got["torch dict"].set("y", np.arange(2))["y"], got["torch dict"]["x"])
    assert got["dataset"][2]._asdict() == {"x": 2, "y": 1}
    assert_same(got["torch dataset"].tensors, (torch.arange(2),))
    assert got["sample"] == (1, 1)
    assert repr(got["steps"]) == repr(original["steps"])
    assert_same(got["steps"].batched(IMAGE, seed=0), original["steps"].batched(IMAGE, seed=0))
    for key in ("others", "described", "enums"):
        assert repr(got[key]) == repr(original[key])


def test_a_batch_opens_in_a_process_that_never_saw_its_dataset():
    batch = next(iter(bt.DataLoader(bt.TensorDataset(left=[1, 2], right=[3, 4]), 2)))
    assert run_script(f"import pickle; print(pickle.loads({pickle.dumps(batch)!r}).right)") == "[3 4]"


@pytest.mark.parametrize(
    "convert", [np.asarray, torch.from_numpy, bt.Tensor, lambda x: torch.tensor(x, requires_grad=True)]
)
def test_one_row_pickles_about_one_rows_bytes(convert):
    field = convert(np.zeros((1024, 1024), np.float32))
    for row in (
        bt.TensorDict({"x": field}, [1024])[3],
        bt.TensorDataset(x=field)[3],
        bt.TensorDataset(field[:1]),
    ):
        assert len(pickle.dumps(row)) < 4096 + 1000


def test_a_later_version_is_refused():
    restore, (_, *contents) = bt.Tensor([1]).__reduce__()
    with pytest.raises(bt.FileFormatError, match="version 2"):
        restore(2, *contents)


class Step(bt.TensorClass):
    obs: np.ndarray


def labelled_dict():
    entries = {
        "x": torch.arange(2),
        "each": ["a", "b"],
        "all": None,
        "step": Step(np.ones(2), batch_size=[2]),
    }
    return bt.TensorDict(entries, [2], device="cpu", names=["row"], lock=True)


def test_a_dict_of_version_2_is_restored():
    got = pickle.loads(FIXTURE.with_name("dict-version-2.pickle").read_bytes())
    assert (got.names, got.device, got.is_locked) == (["row"], "cpu", True)
    assert (type(got["step"]), repr(got)) == (Step, repr(labelled_dict()))
    assert (got == labelled_dict()).all()
