"""Rows and parts go out to torch by other calls than most views, and must be the same views."""

import random

import pytest
import torch

from batchtree.torch import TensorDict
from support.runs import examples


def layout(tensor):
    steps = [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
    return tensor.shape, tensor.tolist(), (steps, tensor.data_ptr()) if tensor.numel() else None


LEAVES = [
    lambda: torch.randn(40, 6, 3),
    lambda: torch.randn(40, 6),
    lambda: torch.randn(3, 6, 40).permute(2, 1, 0),
    lambda: torch.randn(90, 6, 2)[7:87:2],
    lambda: torch.randn(1, 6, 2).expand(40, 6, 2),
    lambda: torch.randn(40, 6, 0),
    torch.inference_mode()(lambda: torch.randn(40, 6, 2)),
]
CUTS = [
    lambda x, dim: x.unbind(dim),
    lambda x, dim: x.split(4, dim),
    lambda x, dim: x.split([1, 0, 2, x.shape[dim] - 3], dim),
    lambda x, dim: x[2:].chunk(3, dim),
    lambda x, _: [x[row] for row in range(-3, 3)],
    lambda x, dim: [x.transpose(0, 1)[1:][row] for row in range(2 + dim)],
]


@pytest.mark.parametrize("seed", range(examples(30)))
def test_parts_are_torchs_own_views_in_whatever_order_they_are_read(seed):
    draw = random.Random(seed)
    leaves = {(f"k{n}",) if n % 2 else ("nested", f"k{n}"): make() for n, make in enumerate(LEAVES)}
    td = TensorDict(leaves, [40, 6])
    cut, dim = CUTS[seed % len(CUTS)], draw.randrange(2)
    parts = dict(enumerate(cut(td, dim)))
    del parts[draw.choice(list(parts))]
    changed = draw.choice(list(parts.values()))
    changed.rename_key_("k1", "other").rename_key_("other", "k1")
    for key, leaf in leaves.items():
        expected = cut(leaf, dim)
        for number in draw.sample(list(parts), len(parts)):
            assert layout(parts[number][key]) == layout(expected[number])
            assert parts[number][key] is parts[number][key]


@pytest.mark.parametrize("cut", CUTS[:2] + CUTS[4:5])
@pytest.mark.parametrize("is_copy", [False, True])
def test_autograd_follows_a_write_to_a_part(cut, is_copy):
    td = TensorDict({"x": torch.zeros(8, 2)}, [8])
    td = td.clone() if is_copy else td
    first, second, *_ = cut(td, 0)
    weight = torch.ones((), requires_grad=True)
    saved = (first["x"] * weight).sum()
    second["x"].add_(weight * 3)
    td["x"].sum().backward()
    assert weight.grad == 3 * second["x"].numel()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.backward()


def test_parts_stay_with_the_memory_that_they_were_cut_from():
    x = torch.arange(4.0).view(4, 1)
    parts = TensorDict({"x": x}, [4]).unbind(0)
    x.data = torch.zeros(4, 1)
    assert [part["x"].item() for part in parts] == [0, 1, 2, 3]


def test_parts_of_a_storage_that_has_shrunk_are_refused():
    x = torch.ones(4, 8)
    parts = TensorDict({"x": x}, [4]).unbind(0)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="shrunk"):
        parts[0]["x"]
