"""Dicts inside `torch.func`'s transforms, beside tensordict's."""

import pytest
import tensordict
import torch

from batchtree.torch import TensorDict
from support import assert_same


def assign_to_rows(td):
    copy = td.clone()
    copy[torch.tensor([2, 0])] = td[:2] * 3
    return copy


def write_to_a_copy(td):
    copy = td.clone()
    copy["y"][0] = td["x"].sum()
    return copy


@pytest.mark.parametrize(
    "operation",
    [
        lambda td: td.gather(0, torch.tensor([2, 0])),
        lambda td: td.repeat_interleave(torch.arange(4), 0),
        lambda td: td[torch.tensor([3, 3, 1])],
        lambda td: td[td["x"][:, 0] > 2],
        assign_to_rows,
        write_to_a_copy,
    ],
)
def test_tensors_made_under_grad_index_and_are_written(operation):
    def gradient(cls):
        plain = torch.ones(4)

        def loss(x):
            result = operation(cls({"x": x, "y": plain}, [4]))
            return (result["x"] ** 2).sum() + result["y"].sum()

        return torch.func.grad(loss)(torch.arange(8.0).view(4, 2))

    assert_same(gradient(TensorDict), gradient(tensordict.TensorDict))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("jacobian", [torch.func.jacrev, torch.func.jacfwd])
@pytest.mark.parametrize("shape", [(2, 2), (3, 2)])
def test_a_jacobian_has_tensordicts_batch_sizes(jacobian, shape):
    ours, theirs = (
        jacobian(lambda td: type(td)(x=td["a"] ** 2, batch_size=td.batch_size))(
            cls(a=torch.ones(shape), batch_size=shape[:1])
        )
        for cls in (TensorDict, tensordict.TensorDict)
    )
    assert (ours.batch_size, ours["x"].batch_size) == (theirs.batch_size, theirs["x"].batch_size)
    assert_same(ours["x", "a"], theirs["x", "a"])


def test_a_leaf_first_read_under_grad_is_a_plain_tensor_afterwards():
    part = TensorDict({"x": torch.arange(4.0)}, [4])[:2]
    assert torch.func.grad(lambda weight: (weight * part["x"]).sum())(torch.ones(())) == 1
    assert part["x"].numpy().tolist() == [0, 1]


def test_dicts_that_differ_only_a_little_do_not_share_a_remembered_structure():
    def make(batch_size=(2, 2), key="x", width=2, **options):
        return TensorDict({key: torch.ones(2, 2, width), "n": {}}, batch_size, **options)

    dicts = [make(), make([2]), make(key="y"), make(width=3), make(names=["a", "b"]), make(device="cpu")]
    dicts += [make().set("note", text) for text in "ab"]
    for td in dicts * 2:
        result = torch.utils._pytree.tree_map(torch.neg, td)
        assert (repr(result), result.names, result.device) == (repr(td), td.names, td.device)
        result["added"] = torch.ones(2, 2)
