"""What torch does to a tensor after batchtree has seen it."""

import numpy as np
import pytest
import torch

import batchtree as bt
from support import assert_same


@pytest.mark.parametrize("origin", ["torch", "gathered", "numpy"])
def test_overwriting_a_leaf_used_in_a_forward_pass_is_torchs_error(origin):
    values = torch.full((4, 2), 2.0)
    tree = bt.TensorDict({"x": values.numpy() if origin == "numpy" else values}, [4], framework="torch")
    if origin == "gathered":
        tree = tree[[0, 1, 2, 3]]
    weight = torch.ones((), requires_grad=True)
    loss = (tree[:1]["x"] * weight).sum()
    tree["x"].fill_(10)
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()


def test_memory_is_followed_when_it_moves():
    values = torch.arange(300_000).reshape(-1, 3)
    tree, tensor = bt.TensorDict({"x": values}, [100_000]), bt.Tensor(values)
    part, as_numpy = tree[5:], bt.TensorDict(tree, framework="numpy")
    assert as_numpy["x"][7].tolist() == [21, 22, 23]
    values.share_memory_().add_(1)
    for result in (tree[[7]]["x"][0], part[[2]]["x"][0], part[2]["x"], tensor[7].clone(), as_numpy["x"][7]):
        assert result.tolist() == [22, 23, 24]


def test_a_rebound_tensor_is_read_anew_and_its_earlier_views_stay():
    values = torch.zeros(3, 2)
    tree = bt.TensorDict({"x": values}, [3])
    earlier = tree[1:]
    values.data = torch.ones(3, 5, dtype=torch.float64)
    assert_same(tree[[0]]["x"], torch.ones(1, 5, dtype=torch.float64))
    assert_same(earlier["x"], torch.zeros(2, 2))


@pytest.mark.parametrize("shrink", [lambda x: x.resize_(2), lambda x: x.untyped_storage().resize_(0)])
def test_a_shrunken_tensor_is_an_error_that_names_its_key(shrink):
    values = torch.zeros(100_000)
    tree = bt.TensorDict({"outer": {"x": values}}, [100_000])
    shrink(values)
    with pytest.raises(bt.ShapeError, match=r'\("outer", "x"\)'):
        tree[[99_999]]


def test_a_view_of_freed_storage_is_an_error():
    values = torch.zeros(100_000)
    tensor = bt.Tensor(values)[5:]
    values.untyped_storage().resize_(0)
    for read in (tensor.clone, tensor.numpy, tensor.torch, tensor.__dlpack__, lambda: tensor.to("int8")):
        with pytest.raises(bt.ShapeError, match="shrunk"):
            read()


@pytest.mark.parametrize("late", [False, True])
def test_gradients_flow_through_rows_slices_and_gathers(late):
    values = torch.ones(4, requires_grad=not late)
    tree = bt.TensorDict({"x": values}, [4])
    tail, backwards = tree[2:], tree[::-1]
    values.requires_grad_()
    parts = (tree[0], tree[[0, 1]], tail[[1]], backwards[:1])
    sum(part["x"].sum() for part in parts).backward()
    assert values.grad.tolist() == [2, 1, 0, 2]


def test_a_pass_follows_memory_that_moves_between_batches():
    values = torch.arange(200_000)
    batches = iter(bt.DataLoader(bt.TensorDataset(x=values), 50_000, num_threads=0))
    next(batches)
    values.share_memory_().neg_()
    np.testing.assert_array_equal(next(batches).x, -np.arange(50_000, 100_000))
    values = torch.arange(200_000)
    batches = iter(bt.DataLoader(bt.TensorDataset(x=values), 50_000, num_threads=0))
    next(batches)
    values.untyped_storage().resize_(8)
    with pytest.raises(bt.ShapeError, match=r'field "x".*shrunk'):
        next(batches)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_leaf_does_not_take_the_mode_of_its_first_reader(mode):
    values, weight = torch.ones(4), torch.ones(4, requires_grad=True)
    tree = bt.TensorDict({"x": values}, [4])
    gathered, part = tree[[0, 1, 2, 3]], tree[:2]
    values.mul_(weight)
    with mode():
        assert gathered["x"].sum() + part["x"].sum() == 6
        assert not torch.is_grad_enabled()
    ((gathered["x"] * weight).sum() + part["x"].sum()).backward()
    assert weight.grad.tolist() == [2, 2, 1, 1]


def test_a_gather_keeps_a_forward_mode_tangent():
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(torch.zeros(3), torch.arange(3.0))
        gathered = bt.TensorDict({"x": dual}, [3])[[2, 0]]["x"]
        assert torch.autograd.forward_ad.unpack_dual(gathered).tangent.tolist() == [2, 0]


@pytest.mark.parametrize(
    "export",
    [bt.Tensor.numpy, memoryview, np.from_dlpack, lambda t: bt.TensorDict({"x": t}, framework="numpy")["x"]],
)
def test_torch_refuses_to_resize_under_a_numpy_view(export):
    values = torch.ones(5)
    view = export(bt.Tensor(values))
    with pytest.raises(RuntimeError, match="not resizable"):
        values.untyped_storage().resize_(1_000_000)
    assert view.tolist() == [1] * 5


CHANGES = {
    "grow": lambda x: x.untyped_storage().resize_(10**6),
    "share": torch.Tensor.share_memory_,
    "shrink": lambda x: x.untyped_storage().resize_(8),
    "free": lambda x: x.untyped_storage().resize_(0),
    "rebind": lambda x: x.set_(torch.zeros(2)),
    "transpose": torch.Tensor.t_,
}
USES = {
    "read": lambda td: td,
    "view": lambda td: td.unsqueeze(0)[0],
    "gather": lambda td: td[list(range(len(td)))],
    "clone": lambda td: td.clone(),
    "add": lambda td: td + 0,
    "cast": lambda td: td.double(),
    "cat": lambda td: bt.cat([td]),
    "pad": lambda td: td.pad([0, 0]),
    "write": lambda td: td.mul_(1),
    "assign": lambda td: td.update_at_({"x": torch.ones(50)}, -1),
    "as a value": lambda td: bt.TensorDict({"x": torch.zeros(len(td), 50)}, len(td)).update_(td),
    "consolidate": lambda td: td.consolidate(),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("change", CHANGES)
def test_no_operation_reads_memory_that_the_owner_has_left(change, use):
    values = torch.ones(1000, 50)
    whole = bt.TensorDict({"x": values}, [1000])
    part = whole[10:]
    CHANGES[change](values)
    del values
    # Memory that was freed is likely to be this now.
    litter = torch.full((1000, 50), 9.0)
    if change in ("shrink", "free"):
        with pytest.raises(bt.ShapeError, match='"x"'):
            USES[use](part)["x"]
    else:
        assert USES[use](part)["x"].sum() == 990 * 50
    if change in ("grow", "share"):
        assert USES[use](whole)["x"].sum() == 1000 * 50
    elif use != "read":
        with pytest.raises(bt.ShapeError, match='"x"'):
            USES[use](whole)["x"]
    assert litter.min() == 9


def test_a_view_is_never_of_memory_that_the_tensor_had_left_before():
    values = torch.zeros(100)
    tree = bt.TensorDict({"x": values}, [100])
    tree[0]
    values.share_memory_()
    # This may well be at the address that the tensor first had.
    values.data = torch.ones(100)
    try:
        seen = tree[:2]["x"].tolist()
    except bt.ShapeError as error:
        seen = str(error)
    assert seen == [1, 1] or "take the view again" in seen
    assert tree.clone()["x"].all()
