"""An operation in place that fails at any leaf leaves the leaves before it as they were."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import batchtree as bt
from batchtree import _core


def made_in(mode, make):
    with mode():
        return make()


def with_gradient():
    return torch.full((3, 2), 4.0, requires_grad=True)


def fours(dtype):
    return torch.full((3, 2), 4).to(dtype)


LEAVES = {
    "integers": lambda: fours(torch.int64),
    "bytes": lambda: fours(torch.uint8),
    "flags": lambda: fours(torch.bool),
    "halves": lambda: fours(torch.float16),
    "complex": lambda: fours(torch.complex64),
    "expanded": lambda: torch.full((1, 2), 4.0).expand(3, 2),
    "expanded with a gradient": lambda: (with_gradient() * 1)[:1].expand(3, 2),
    "needs grad": with_gradient,
    "view of one that needs grad": lambda: with_gradient()[:],
    "part of a split": lambda: (with_gradient() * 1).split(3)[0],
    "view under no_grad": lambda: made_in(torch.no_grad, (with_gradient() * 1).view_as(fours(int)).t).t(),
    "inference": lambda: made_in(torch.inference_mode, lambda: fours(torch.float32)),
    "NumPy integers": lambda: np.full((3, 2), 4),
    "NumPy of the other byte order": lambda: np.full((3, 2), 4, ">i4"),
    "read-only": lambda: np.broadcast_to(np.float32(4), (3, 2)),
}


def writes():
    for name, arity in _core.pointwise_functions().items():
        if arity < 3 and hasattr(bt.TensorDict, name + "_"):
            for operands in [()] if arity == 1 else [(2,), (-1,), (0,), (0.5,), (1e10,)]:
                yield name, lambda td, name=name, operands=operands: getattr(td, name + "_")(*operands)
    yield "lerp", lambda td: td.lerp_(td * 2, 0.5)
    yield "masked_fill", lambda td: td.masked_fill_(torch.ones(3, dtype=torch.bool), 1000)
    yield "fill a row", lambda td: td.__setitem__(0, 1000)
    yield "fill with a complex number", lambda td: td.__setitem__([0], 1j)
    yield "copy", lambda td: td.update_({key: torch.ones(3, 2) for key in ("first", "last")})


@pytest.mark.filterwarnings("ignore:Use of masked_fill_ on expanded")
@pytest.mark.parametrize("leaf", LEAVES)
def test_a_write_that_fails_changes_nothing(leaf):
    failures = 0
    for (name, write), first in itertools.product(writes(), [torch.float32, torch.int64]):
        td = bt.TensorDict({"first": fours(first), "last": LEAVES[leaf]()}, [3])
        before = td["last"].tolist()
        try:
            write(td)
        except (bt.Error, RuntimeError, TypeError, ValueError, OverflowError):
            failures += 1
            assert (td["first"].tolist(), td["last"].tolist()) == ([[4, 4]] * 3, before), name
    assert failures > 0


def test_a_result_that_a_jax_array_cannot_hold_changes_nothing():
    td = bt.TensorDict(first=fours(torch.float32), last=jnp.full((3, 2), 4))
    with pytest.raises(bt.Error, match=r'"last".*cannot be stored'):
        td.sqrt_()
    assert td["first"].tolist() == td["last"].tolist() == [[4, 4]] * 3


@pytest.mark.parametrize("convert", [torch.tensor, np.array])
def test_dividing_a_later_leaf_by_zero_changes_nothing(convert):
    td = bt.TensorDict(a=convert([5, 5]), b=convert([5, 5]))
    with pytest.raises(RuntimeError, match=r'"b".*[Zz]ero'):
        td.remainder_(bt.TensorDict(a=convert([3, 3]), b=convert([3, 0])))
    assert td["a"].tolist() == [5, 5]
    assert td.remainder_(3)["b"].tolist() == [2, 2]


def test_an_operand_may_overlap_its_target():
    td = bt.TensorDict({"x": torch.arange(4.0), "y": torch.arange(4.0).requires_grad_() * 1}, [4])
    td[1:].lerp_(td[:-1], 0.5)
    td[1:] = td[:-1]
    assert td["x"].tolist() == td["y"].tolist() == [0, 0, 0.5, 1.5]


def test_a_row_of_an_expanded_tensor_can_still_be_written():
    td = bt.TensorDict({"x": (with_gradient() * 1)[:1].expand(3, 2)}, [3])
    td[0] = {"x": torch.ones(2)}
    assert td["x"].tolist() == [[1, 1]] * 3


def test_gradients_are_asked_for_or_dropped_for_all_or_none():
    td = bt.TensorDict(floats=torch.ones(2), integers=torch.arange(2))
    with pytest.raises(RuntimeError):
        td.requires_grad_()
    assert not td.requires_grad
    td = bt.TensorDict(whole=with_gradient() * 1, view=with_gradient()[0])
    with pytest.raises(RuntimeError, match="'view'"):
        td.detach_()
    assert td["whole"].requires_grad
