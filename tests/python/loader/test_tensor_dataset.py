import numpy as np
import pytest
import torch
from torch.utils import data as torch_data

import batchtree as bt
import batchtree.torch
from support import assert_same


def test_unnamed_is_torchs():
    tensors = torch.randn(5, 3), torch.arange(5)
    ours, theirs = batchtree.torch.TensorDataset(*tensors), torch_data.TensorDataset(*tensors)
    assert isinstance(ours, torch_data.TensorDataset)
    assert (ours.names, len(ours)) == (None, len(theirs))
    assert all(mine is given for mine, given in zip(ours.tensors, tensors, strict=True))
    for index in (0, -1, slice(1, 3), [4, 0], torch.tensor([1])):
        assert_same(ours[index], theirs[index])
    assert_same(list(ours + ours), list(theirs + theirs))
    with pytest.raises(IndexError):
        ours[5]


@pytest.mark.parametrize("cls", [bt.TensorDataset, batchtree.torch.TensorDataset])
def test_named_samples_are_namedtuples(cls):
    x, y = torch.randn(5, 3), torch.arange(5)
    for dataset in (cls(x, y, names=["index", "self"]), cls(index=x, self=y)):
        assert dataset.names == ("index", "self")
        assert dataset.tensors[0] is x
        samples = list(dataset)
        assert [sample._fields for sample in samples] == [dataset.names] * 5
        assert samples[2].index is samples[2][0]
        assert_same(tuple(samples[2]), (x[2], y[2]))


def test_torchs_own_loader_gives_namedtuples_from_spawned_workers():
    dataset = batchtree.torch.TensorDataset(x=torch.randn(10, 3), y=torch.arange(10))
    batches = list(torch_data.DataLoader(dataset, 4, num_workers=2, multiprocessing_context="spawn"))
    assert {type(batch) for batch in batches} == {type(dataset[0])}
    assert_same(torch.cat([batch.x for batch in batches]), dataset.tensors[0])


def test_arrays_keep_their_kind_or_become_torchs():
    assert [type(field) for field in bt.TensorDataset(np.ones(2), [1, 2])[:]] == [np.ndarray] * 2
    assert [type(field) for field in bt.TensorDataset([1, 2], torch.ones(2))[:]] == [torch.Tensor] * 2
    values = np.ones(2)
    assert batchtree.torch.TensorDataset(values).tensors[0].data_ptr() == values.ctypes.data


@pytest.mark.parametrize("error", [AssertionError, ValueError, RuntimeError, bt.ShapeError])
def test_unequal_lengths_name_the_field(error):
    with pytest.raises(error, match='"label" has 4 rows but field "image" has 3'):
        bt.TensorDataset(image=np.ones(3), label=np.ones(4))


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (("x", "x"), '"x" is repeated'),
        (("x", "two words"), "two words"),
        (("x", "class"), "class"),
        (("x", "_hidden"), "_hidden"),
        (("x", 7), "7"),
        (("x", ""), "''"),
        (("x",), "1 names for 2"),
        ((), "0 names for 2"),
        ("xy", "'xy'"),
    ],
)
def test_unusable_names_are_named(names, words):
    with pytest.raises(ValueError, match=words):
        bt.TensorDataset(np.ones(2), np.ones(2), names=names)


def test_unusable_fields_are_named():
    with pytest.raises(bt.ShapeError, match='"scalar"'):
        bt.TensorDataset(scalar=np.float32(1))
    with pytest.raises(TypeError, match='"nothing"'):
        bt.TensorDataset(nothing=None)
    with pytest.raises(ValueError, match="'label'"):
        bt.TensorDataset(np.ones(2), label=np.ones(2))
