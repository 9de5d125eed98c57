"""`view`, and the operations that are context managers."""

import weakref

import numpy as np
import pytest
import tensordict
import torch

import batchtree as bt
from batchtree.torch import TensorDict
from support import assert_same
from support.dict_chains import assert_matches


def zeros(cls=TensorDict):
    return cls(
        source={"a": torch.zeros(3, 4, 5), "b": torch.zeros(3, 4, 10, 1)}, batch_size=torch.Size([3, 4])
    )


def test_the_examples_of_tensordicts_page():
    td = zeros()
    assert td.view(12).get("a").shape == torch.Size([12, 5])
    assert td.view(12).get("b").shape == torch.Size([12, 10, 1])
    assert td.view(-1, 4, 3).get("a").shape == torch.Size([1, 4, 3, 5])
    assert td.view(-1, 4, 3).get("b").shape == torch.Size([1, 4, 3, 10, 1])
    as_integers = td.view(torch.int32)
    assert (as_integers["a"].dtype, as_integers.batch_size) == (torch.int32, torch.Size([3, 4]))


def test_the_size_may_be_given_in_any_form():
    td = zeros()
    for viewed in (
        td.view(2, 6),
        td.view([2, -1]),
        td.view((2, 6)),
        td.view(torch.Size([2, 6])),
        td.view(size=[2, 6]),
    ):
        assert viewed.batch_size == (2, 6)
    assert td.view(np.int64(12)).batch_size == td.view(torch.tensor(12)).batch_size == (12,)


def test_it_shares_memory_drops_names_and_is_itself_when_nothing_changes():
    td = zeros().refine_names("x", "y")
    td.view(-1)["a"][5] = 1
    assert td["a"][1, 1].tolist() == [1] * 5
    assert td.view(4, 3).names == [None, None]
    assert td.view(3, 4) is td.view(-1, 4) is td


@pytest.mark.parametrize(
    "leaf", [torch.ones(4, 3), torch.ones(4, 3, requires_grad=True), np.ones((4, 3)), np.ones((4, 3), ">f4")]
)
def test_a_leaf_that_would_be_copied_is_an_error_that_points_to_reshape(leaf):
    td = bt.TensorDict({"inner": {"x": leaf.T}}, [3, 4])
    with pytest.raises(RuntimeError, match=r'\("inner", "x"\).*reshape'):
        td.view(-1)
    assert td.reshape(-1).batch_size == (12,)


@pytest.mark.parametrize("sizes", [(-1, -1), (5,), (-2, 6), (0, -1)])
def test_sizes_that_cannot_be(sizes):
    with pytest.raises(RuntimeError):
        zeros().view(sizes)


@pytest.mark.parametrize("convert", [lambda x: x, torch.Tensor.numpy, bt.Tensor])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.float64])
def test_a_dtype_rescales_the_last_dimension(convert, dtype):
    values = torch.arange(24.0).view(2, 3, 4)
    viewed = bt.TensorDict({"x": convert(values)}, [2, 3]).view(dtype)
    assert viewed["x"].tolist() == values.view(dtype).tolist()
    viewed.zero_()
    assert not values.any()


def test_a_dtype_without_a_feature_dimension_needs_a_batch_size():
    td = TensorDict({"x": torch.zeros(4), "inner": {"y": torch.zeros(4)}}, [4])
    with pytest.raises(RuntimeError):
        td.view(torch.uint8)
    viewed = td.view(torch.uint8, batch_size=[16])
    assert viewed.batch_size == viewed["inner"].batch_size == viewed["inner", "y"].shape == (16,)


BLOCKS = {
    "view": lambda td: td.view(-1),
    "flatten": lambda td: td.flatten(),
    "unflatten": lambda td: td.unflatten(1, (2, 2)),
    "unsqueeze": lambda td: td.unsqueeze(1),
    "permute": lambda td: td.permute(-1, 0),
    "transpose": lambda td: td.transpose(0, 1),
    "movedim": lambda td: td.movedim(0, 1),
    "flip": lambda td: td.flip([0]),
    "roll": lambda td: td.roll(1, 0),
    "flatten_keys": lambda td: td.flatten_keys("/"),
    "to": lambda td: td.to(torch.float64),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_writes_back_what_tensordicts_does(name):
    trees = [
        cls({"x": torch.arange(12.0).view(3, 4), "n": {"y": torch.ones(3, 4)}}, [3, 4])
        for cls in (TensorDict, tensordict.TensorDict)
    ]
    for tree in trees:
        with BLOCKS[name](tree) as block:
            block["new"] = block["x"] * 2
            block["x"] = block["x"] + 1
    assert_matches(*trees)
    assert "new" in trees[0]


def test_the_graph_is_intact_after_a_block():
    weight = torch.tensor(2.0, requires_grad=True)
    td = TensorDict({"next": {"obs": torch.ones(3, 4, 2)}}, [3, 4])
    with td["next"].view(-1) as flat:
        flat["value"] = flat["obs"] * weight
    assert td["next", "value"].shape == (3, 4, 2)
    td["next", "value"].sum().backward()
    assert weight.grad == 24


def test_a_block_that_fails_writes_nothing():
    td = zeros()

    def fail_in_block():
        with td.view(-1) as flat:
            flat["new"] = torch.ones(12)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fail_in_block()
    assert td.keys() == ["a", "b"]


def test_a_locked_dict_is_written_in_place():
    td = zeros().lock_()
    before = td["a"]
    with td.flatten_keys() as flat:
        flat["a"] = torch.ones(3, 4, 5)
    assert td["a"] is before
    assert before.all()


def test_a_block_over_a_dtype_restores_the_dtypes():
    td = zeros()
    with td.view(torch.int32) as bits:
        bits["a"] = bits["a"] + 0x3F800000
    assert_same(td["a"], torch.ones(3, 4, 5))


def test_a_result_does_not_keep_its_source_alive():
    values = np.ones(4)
    alive = weakref.ref(values)
    converted = bt.TensorDict({"x": values}, [4]).to("float32")
    del values
    assert alive() is None
    with converted as block:
        assert block["x"].dtype == np.float32


TEMPORARIES = [
    lambda td: td[:2].view(-1),
    lambda td: td.select("a").view(-1),
    lambda td: td.view(-1).unsqueeze(0),
]


@pytest.mark.parametrize("view", TEMPORARIES)
@pytest.mark.parametrize("key", ["a", "new"])
def test_a_block_over_a_temporary_refuses_to_lose_an_entry(view, key):
    with pytest.raises(RuntimeError, match=f'"{key}".*temporary'), view(zeros()) as block:
        block[key] = block["a"] + 1


@pytest.mark.parametrize("view", TEMPORARIES)
def test_a_block_over_a_temporary_may_write_in_place(view):
    td = zeros()
    with view(td) as block:
        block["a"] += 1
        block.mul_(2)
    assert td["a"][:2].unique().tolist() == [2]


def test_expand_as_gives_each_array_its_counterparts_shape():
    def expanded(cls):
        other = cls({"x": torch.ones(2, 3, 5), "n": cls({"y": torch.ones(2, 3, 4)}, [2, 3, 4])}, [2, 3])
        return cls({"x": torch.arange(3.0)[:, None], "n": {"y": torch.ones(3, 1)}}, [3]).expand_as(other)

    ours, theirs = expanded(TensorDict), expanded(tensordict.TensorDict)
    assert ours.batch_size == theirs.batch_size
    for key in ("x", ("n", "y")):
        assert_same(ours[key], theirs[key])
    noted = bt.TensorDict({"x": np.ones((3, 1)), "note": "text"}, [3]).expand_as(ours)
    assert (noted["x"].shape, noted[1, 2]["note"]) == ((2, 3, 5), "text")
