import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import batchtree as bt
from support import assert_same
from support.runs import examples


def draw_index(draw, shape):
    """Mostly valid, with every kind of part in every place."""
    parts, axis = [], 0
    broadcast = draw(hnp.array_shapes(min_dims=1, max_dims=2, min_side=0, max_side=3))
    while axis < len(shape) and draw(st.integers(0, 7)):
        size = shape[axis]
        positions = st.integers(-size, size - 1) if size else st.just(0)
        kind = draw(
            st.sampled_from(["int", "slice", "none", "ellipsis", "list", "tensor", "scalar", "mask", "flag"])
        )
        if kind == "ellipsis" and not any(part is ... for part in parts):
            part, axis = ..., draw(st.integers(axis, len(shape)))
        elif kind in ("none", "ellipsis", "flag"):
            part = draw(st.booleans()) if kind == "flag" else None
        elif kind == "mask":
            mask_shape = shape[axis : axis + draw(st.integers(1, 2))]
            part, axis = torch.from_numpy(draw(hnp.arrays(bool, mask_shape))), axis + len(mask_shape)
        else:
            bounds = st.none() | st.integers(-6, 6)
            part = draw(
                {
                    "int": positions,
                    "scalar": positions.map(torch.tensor),
                    "slice": st.builds(slice, bounds, bounds, st.integers(1, 3)),
                    "list": st.lists(positions, min_size=broadcast[-1], max_size=broadcast[-1]),
                    "tensor": hnp.arrays(np.int64, broadcast, elements=positions).map(torch.from_numpy),
                }[kind]
            )
            axis += 1
        parts.append(part)
    return tuple(parts)


SHAPES = hnp.array_shapes(min_dims=0, max_dims=4, max_side=4)


@settings(max_examples=examples(1500))
@given(st.data(), SHAPES, st.booleans())
def test_reading_and_writing_are_torchs(data, shape, transposed):
    model = torch.arange(math.prod(shape)).reshape(shape[::-1] if transposed else shape)
    model = model.permute(tuple(reversed(range(model.ndim)))) if transposed else model
    memory = model.clone()
    tensor, index = bt.Tensor(memory), draw_index(data.draw, shape)
    try:
        expected = model[index]
    except IndexError:
        with pytest.raises(IndexError):
            tensor[index]
        return
    result = tensor[index].torch()
    assert_same(result, expected)
    if expected.numel():
        assert (result._base is memory) == (
            expected._base is not None and expected._base.data_ptr() == model.data_ptr()
        )

    # Equal values for repeated indices, since torch does not say which wins.
    value = data.draw(st.sampled_from([-expected, torch.tensor(-1), -1]))
    model[index] = value
    tensor[index] = value
    assert_same(memory, model)


def test_integers_beside_a_list_follow_torch_and_not_numpy():
    array = np.arange(24).reshape(2, 3, 4)
    assert bt.Tensor(array)[0, :, [0, 1]].shape == torch.from_numpy(array)[0, :, [0, 1]].shape == (3, 2)


def test_assignment_broadcasts_casts_and_lets_the_last_index_win():
    tensor = bt.zeros((3, 2), "int8")
    tensor[[0, 2, 0]] = [[[1.9], [2], [3]]]
    tensor[1] = np.array([True, False])
    assert tensor.tolist() == [[3, 3], [1, 0], [2, 2]]


@pytest.mark.parametrize(("index", "value"), [([0, 3], 1), ([0, 1], [1, 2, 3]), (..., [1, 2]), (0, "text")])
def test_a_failed_assignment_changes_nothing(index, value):
    tensor = bt.zeros(3)
    with pytest.raises(bt.Error):
        tensor[index] = value
    assert tensor.tolist() == [0, 0, 0]


@given(st.data(), hnp.array_shapes(min_dims=1, max_dims=3, min_side=0))
def test_repeat_expand_stack_and_cat_are_torchs(data, shape):
    model = torch.arange(math.prod(shape), dtype=torch.int16).reshape(shape)
    tensor, dim = bt.Tensor(model), data.draw(st.integers(-len(shape), len(shape) - 1))
    counts = data.draw(st.lists(st.integers(0, 3), min_size=len(shape), max_size=4))
    assert_same(tensor.repeat(counts).torch(), model.repeat(counts))
    assert_same(tensor.unsqueeze(0).expand(2, *[-1] * len(shape)).torch(), model.expand(2, *shape))
    for join in ("stack", "cat"):
        assert_same(
            getattr(bt, join)([tensor, model.double()], dim).torch(),
            getattr(torch, join)([model, model.double()], dim),
        )


@pytest.mark.parametrize("index", [0, [0]])
@pytest.mark.parametrize("number", [255, 300, -1, -300, 1j, np.nan])
def test_a_number_that_does_not_fit_is_refused_as_in_torch(index, number):
    model, tensor = torch.zeros(1, dtype=torch.uint8), bt.zeros(1, "uint8")
    try:
        model[index] = number
    except RuntimeError:
        with pytest.raises(ValueError, match="cannot hold"):
            tensor[index] = number
    else:
        tensor[index] = number
    assert_same(tensor.torch(), model)


def test_repeat_at_a_high_rank():
    model = torch.arange(2**9, dtype=torch.int16).reshape([2] * 9)
    assert_same(bt.Tensor(model).repeat([2] * 9).torch(), model.repeat([2] * 9))
