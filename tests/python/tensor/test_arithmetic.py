import operator

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import batchtree as bt
from support import TORCH_DTYPES, assert_same
from support.runs import examples

DTYPES = [d for d in TORCH_DTYPES if d not in (torch.uint16, torch.uint32, torch.uint64)] + [
    torch.complex64,
    torch.complex128,
]
OPERATORS = ["add", "sub", "mul", "truediv"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
NUMBERS = st.sampled_from([True, 0, 3, -2, 0.5, -1.75, 2 + 1j])


def draw_tensor(draw, shape, dtypes=DTYPES):
    """Small values in a random dtype, with the axes in a random order in memory and gaps between elements."""
    order = draw(st.permutations(range(len(shape))))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    values = torch.randint(
        -20, 21, (*[shape[axis] for axis in order], draw(st.integers(1, 2))), generator=generator
    )
    dtype = draw(st.sampled_from(dtypes))
    values = (
        values / 4
        if dtype.is_floating_point
        else values + 1j * values.flip(0)
        if dtype.is_complex
        else values
    )
    return values.to(dtype)[..., 0].permute([order.index(axis) for axis in range(len(shape))])


def ours(value):
    return bt.Tensor(value) if isinstance(value, torch.Tensor) else value


def assert_like_torch(run_ours, run_torch):
    try:
        expected = run_torch()
    except (RuntimeError, TypeError, IndexError):
        with pytest.raises(bt.Error):
            run_ours()
    else:
        torch.testing.assert_close(run_ours().torch(), expected, equal_nan=True)


def makes_complex32(*operands):
    """torch's half-precision complex numbers, which we give as complex64."""
    return torch.result_type(*operands) in (torch.complex32, getattr(torch, "bcomplex32", None))


SHAPES = hnp.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=5, max_dims=4)


@settings(max_examples=examples(1500))
@given(st.data(), SHAPES, st.sampled_from(OPERATORS + COMPARISONS))
def test_operators_broadcast_and_promote_as_torchs(data, shapes, name):
    operands = [draw_tensor(data.draw, shape) for shape in shapes.input_shapes]
    if (place := data.draw(st.sampled_from([None, 0, 1]))) is not None:
        operands[place] = data.draw(NUMBERS)
    if makes_complex32(*operands) or (name in COMPARISONS[2:] and torch.result_type(*operands).is_complex):
        return
    apply = getattr(operator, name)
    # torch divides a number by a tensor through the reciprocal.
    theirs = torch.div if name == "truediv" else apply
    assert_like_torch(lambda: apply(*map(ours, operands)), lambda: theirs(*operands))


@settings(max_examples=examples(500))
@given(st.data(), SHAPES, st.sampled_from(OPERATORS))
def test_operators_in_place_are_torchs(data, shapes, name):
    target, other = (draw_tensor(data.draw, shape) for shape in shapes.input_shapes)
    other = data.draw(st.just(other) | NUMBERS)
    if makes_complex32(target, other):
        return
    apply, expected = getattr(operator, "i" + name), target.clone()
    assert_like_torch(lambda: apply(bt.Tensor(target), ours(other)), lambda: apply(expected, other))
    torch.testing.assert_close(target, expected, equal_nan=True)


@settings(max_examples=examples(300))
@given(
    st.data(),
    hnp.array_shapes(min_dims=0, min_side=0),
    st.sampled_from(["sqrt", "log", "exp", "abs", "__neg__"]),
)
def test_functions_are_torchs(data, shape, name):
    tensor = draw_tensor(data.draw, shape, DTYPES[1:])
    assert_like_torch(getattr(bt.Tensor(tensor), name), getattr(tensor, name))


@given(st.data(), st.sampled_from([(1, 3), (None, 2.5), (-0.5, None), (4, 1), (0, 300), (None, None)]))
def test_clip_is_torchs(data, bounds):
    tensor = draw_tensor(data.draw, (4, 5), DTYPES[1:])
    assert_like_torch(lambda: bt.Tensor(tensor).clip(*bounds), lambda: tensor.clip(*bounds))


@settings(max_examples=examples(500))
@given(
    st.data(),
    hnp.array_shapes(min_dims=0, max_dims=4, min_side=0),
    st.sampled_from(["sum", "mean", "amin", "amax"]),
    st.booleans(),
)
def test_reductions_are_torchs(data, shape, name, keepdim):
    tensor = draw_tensor(data.draw, shape)
    dims = data.draw(hnp.valid_tuple_axes(len(shape), min_size=min(1, len(shape))))
    exact = (
        tensor.float()
        if name == "mean" and not (tensor.is_floating_point() or tensor.is_complex())
        else tensor
    )
    if not (tensor.is_complex() and name.startswith("am")):
        assert_like_torch(
            lambda: getattr(bt.Tensor(tensor), name)(dims, keepdim),
            lambda: getattr(exact, name)(dims, keepdim),
        )


@pytest.mark.parametrize("name", ["min", "max"])
def test_extremes_along_a_dimension_come_with_their_indices(name):
    values = torch.tensor([[2, 1, 1, 5, 5], [0, np.nan, 9, np.nan, -1]])
    assert_same(getattr(bt.Tensor(values[0]), name)().torch(), getattr(values[0], name)())
    for arguments in ((0,), (-1,), (1, True)):
        result, expected = getattr(bt.Tensor(values), name)(*arguments), getattr(values, name)(*arguments)
        assert_same((result.values.torch(), result.indices.torch()), tuple(expected))


@pytest.mark.parametrize("shape", [(3_000_001,), (2, 1_100_003), (1_100_003, 2), (130, 131, 132)])
def test_large_work_on_threads(shape):
    values = torch.randint(-99, 99, shape, generator=torch.Generator().manual_seed(0))
    backwards = tuple(reversed(range(len(shape))))
    for tensor in (values, values.permute(backwards)):
        assert_same(bt.Tensor(tensor).contiguous().torch(), tensor)
        assert_same((bt.Tensor(tensor) * tensor[-1:] + 0.5).torch(), tensor * tensor[-1:] + 0.5)
        for dim in (None, *range(len(shape))):
            assert_same(bt.Tensor(tensor).sum(dim).torch(), tensor.sum(dim))
            assert_same(bt.Tensor(tensor).amax(dim).torch(), tensor.amax(() if dim is None else dim))


def test_a_long_float_sum_keeps_its_digits():
    assert bt.Tensor([0.1], "float32").expand(20_000_000).sum().item() == pytest.approx(2e6, rel=1e-7)


@given(st.data(), st.sampled_from(["iadd", "imul", "setitem"]))
def test_overlapping_views_give_what_a_copy_would(data, name):
    model = np.arange(1, 2501).reshape(50, 50)
    tensor = bt.Tensor(model.copy())

    def view_of(array, rows, turned, flipped):
        view = array[rows : rows + 40, rows : rows + 40][:: -1 if flipped else 1]
        return view if not turned else view.T if array is model else view.permute(1, 0)

    target, source = (data.draw(st.tuples(st.integers(0, 2), st.booleans(), st.booleans())) for _ in range(2))
    apply = (lambda a, b: operator.setitem(a, ..., b)) if name == "setitem" else getattr(operator, name)
    apply(view_of(model, *target), view_of(model, *source).copy())
    apply(view_of(tensor, *target), view_of(tensor, *source))
    assert_same(tensor.numpy(), model)


def test_windows_over_one_array_are_each_updated_once():
    values = np.zeros(5000)
    windows = bt.Tensor(np.lib.stride_tricks.sliding_window_view(values, 3, writeable=True))
    windows += 1
    assert (values == 1).all()


def test_arrays_on_either_side_promote_as_in_torch():
    tensor, array = bt.Tensor([2], "uint8"), np.array([4], np.uint8)
    for result in (array / tensor, tensor / array, np.float64(2) * tensor, torch.ones(1) * tensor):
        assert (type(result), result.dtype) == (bt.Tensor, "float32")
    assert (bt.Tensor([1], "uint32") + bt.Tensor([1], "int8")).dtype == "int64"
    assert operator.ne(tensor, None)


def test_a_write_tells_torch():
    values, weight = torch.ones(3), torch.ones((), requires_grad=True)
    writes = (
        lambda t: t.zero_(),
        lambda t: operator.iadd(t, 1),
        lambda t: t.copy_(2),
        lambda t: operator.setitem(t, [0], 5),
    )
    for write in writes:
        loss = (values[:2] * weight).sum()
        write(bt.Tensor(values)[1:])
        with pytest.raises(RuntimeError, match="inplace operation"):
            loss.backward()
    tensor = bt.Tensor(values)
    values.requires_grad_()
    with pytest.raises(TypeError, match="needs grad"):
        tensor.zero_()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: bt.zeros(2) + bt.zeros(3), r"add: shapes \[2\] and \[3\]"),
        (lambda: bt.zeros(1).expand(3).zero_(), "expanded"),
        (lambda: bt.Tensor(np.frombuffer(bytes(8))).zero_(), "read-only"),
        (lambda: bt.zeros(1, "uint64") + bt.zeros(1, "int8"), "no integer dtype"),
        (lambda: bt.Tensor([1j]) < 1, "no order"),
        (lambda: bt.Tensor([1j]).max(), "no order"),
        (lambda: bt.zeros((2, 2)).sum((0, -2)), "twice"),
        (lambda: bt.Tensor() + 1, "undefined"),
        (lambda: bt.zeros(1).expand(2**40, 1) + bt.zeros(1).expand(2**40), "elements"),
    ],
)
def test_bad_arithmetic_is_named(make, words):
    with pytest.raises(bt.Error, match=words):
        make()


def test_numpy_works_in_place_and_with_its_own_functions():
    array = alias = np.ones(2)
    array += bt.Tensor([1.0, 2.0])
    assert array is alias
    assert alias.tolist() == [2, 3]
    assert_same(np.floor(bt.Tensor([1.5])), np.array([1.0]))
    assert (np.array([1, 3]) < bt.Tensor([2, 2])).tolist() == [True, False]


def test_pythons_own_protocols():
    assert (complex(bt.Tensor(1j)), "abc"[bt.Tensor(1)], 2 in bt.Tensor([[1, 2]]), 3 in bt.Tensor([2])) == (
        1j,
        "b",
        True,
        False,
    )


@pytest.mark.parametrize("function", [np.sum, np.mean, np.min, np.max, np.amin, np.amax, np.prod, np.std])
@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"axis": (0, 1), "keepdims": True}])
def test_numpys_reductions_take_a_tensor(function, options):
    array = np.arange(6).reshape(2, 3)
    np.testing.assert_array_equal(
        function(bt.Tensor(array), **options), function(array, **options), strict=True
    )
    assert np.concatenate([array, bt.Tensor(array)]).shape == (4, 3)
