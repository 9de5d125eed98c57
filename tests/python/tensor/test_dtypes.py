import itertools
import math
import operator
import pickle
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import batchtree as bt
from batchtree import transforms as T
from support import assert_same

DTYPES = [str(dtype) for dtype in bt.dtype if not str(dtype).startswith("any")]
NUMERIC = [name for name in DTYPES if name != "string"]
FLOATS = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float32": np.float32, "float64": np.float64}
PER_BYTE = {"octo": 8, "quad": 4, "dual": 2}
PACKED = [name for name in DTYPES if name[:4] in PER_BYTE]
WRAPPING = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
PEERS = ["int2", "uint2", "int4", "uint4"]


def range_of(name):
    """Of an integer dtype, from its name. None for any other."""
    name = name.split("_")[-1]
    if "int" not in name:
        return {"binary": (0, 1), "ternary": (-1, 1)}.get(name)
    bits = int(name.split("int")[1])
    return (0, 2**bits - 1) if name[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def every_value(name):
    if name in FLOATS:
        return np.arange(2**16, dtype=np.uint16).view(FLOATS[name])
    return (
        np.array([False, True]) if name == "boolean" else np.arange(range_of(name)[0], range_of(name)[1] + 1)
    )


def expected_cast(values, target):
    """In the smallest NumPy dtype that holds the target."""
    if target in ("boolean", "complex64", "complex128"):
        return values.astype(np.float64).astype(target.removesuffix("ean"))
    if target in FLOATS:
        return (
            values.astype(np.float64)
            .astype(FLOATS[target])
            .astype("float32" if target == "bfloat16" else target)
        )
    low, high = range_of(target)
    holder = target if target in WRAPPING else np.min_scalar_type(low or high)
    if values.dtype.kind in "bi":
        return (values if target in WRAPPING else values.astype(np.int64).clip(low, high)).astype(holder)
    return np.nan_to_num(values.astype(np.longdouble), nan=0).clip(low, high).astype(holder)


def test_there_are_51():
    assert len(DTYPES) == 51


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "source",
    ["boolean", "float16", "bfloat16", *(n for n in DTYPES if range_of(n) and range_of(n)[1] < 2**16)],
)
def test_every_value_of_16_bits_or_fewer_casts_to_every_dtype(source):
    values = every_value(source)
    tensor = bt.Tensor(values, source)
    values = values.astype(np.float32) if source in FLOATS else values
    for target in NUMERIC:
        result = tensor.to(target)
        assert result.dtype == target
        np.testing.assert_array_equal(result.numpy(), expected_cast(values, target), target, strict=True)


@pytest.mark.parametrize("name", PEERS)
def test_narrow_integers_agree_with_ml_dtypes(name):
    theirs = every_value(name).astype(getattr(ml_dtypes, name))
    ours = bt.Tensor(theirs)
    assert ours.dtype == name == bt.dtype(theirs.dtype)
    for target in [*WRAPPING, "float16", "float32", "float64"]:
        np.testing.assert_array_equal(ours.to(target).numpy(), theirs.astype(target), strict=True)


@pytest.mark.parametrize("source", ["int32", "uint32", "int64", "uint64"])
def test_wide_integers_wrap_or_saturate(source):
    low, high = range_of(source)
    values = sorted({low, high, 0, 1, 300, 70_000, max(low, -1), max(low, -300), high // 2 + 1})
    for target in filter(range_of, NUMERIC):
        least, most = range_of(target)
        wrapped = [(value - least) % (most - least + 1) + least for value in values]
        expected = wrapped if target in WRAPPING else [min(max(value, least), most) for value in values]
        assert bt.Tensor(np.array(values, source)).to(target).tolist() == expected


@pytest.mark.parametrize(("target", "digits"), [("float16", 11), ("bfloat16", 8)])
def test_wide_sources_are_rounded_once(target, digits):
    ties = [Fraction(2 * k + 1, 2**digits) + 1 for k in range(8)]
    values = [float(tie + nudge) for tie in ties for nudge in (Fraction(-1, 2**40), 0, Fraction(1, 2**40))]
    expected = [round(Fraction(value) * 2 ** (digits - 1)) / 2 ** (digits - 1) for value in values]
    assert bt.Tensor(values).to(target).tolist() == expected
    assert bt.Tensor([1e300, -math.inf, 1e-300]).to(target).tolist() == [math.inf, -math.inf, 0]
    assert bt.Tensor([2**30 + 2**22 + 1], "int32").to("bfloat16").item() == 2**30 + 2**23


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("source", [torch.complex64, torch.complex128])
def test_complex_casts_and_shares_as_in_torch(source):
    values = torch.tensor([[0, 1j], [2.75 - 3j, 100]], dtype=source).T
    ours = bt.Tensor(values)
    assert ours.torch().data_ptr() == ours.numpy().ctypes.data == values.data_ptr()
    for dtype in (
        torch.bool,
        torch.uint8,
        torch.int64,
        torch.float16,
        torch.float64,
        torch.complex64,
        torch.complex128,
    ):
        assert_same(ours.to(dtype).torch(), values.to(dtype))
    assert ours.to("dual_int4").tolist() == [[0, 2], [0, 7]]
    assert_same(bt.Tensor(values.conj()).torch(), values.conj().resolve_conj())


def test_a_packed_tensor_keeps_its_shape_and_starts_each_row_on_a_byte():
    values = np.arange(-7, 8).reshape(5, 3)
    packed = bt.Tensor(values, "dual_int4")
    assert (packed.shape, packed.nbytes, packed.tolist()) == ((5, 3), 10, values.tolist())
    assert packed.tobytes().hex() == "a90bdc0e0f0132046507"
    assert bt.Tensor([1, 0, 0, 0, 0, 0, 0, 1, 1], "octo_binary").tobytes() == b"\x81\x01"
    assert bt.Tensor.from_bytes(packed.tobytes(), "dual_int4", (5, 3)).equal(packed)


@given(
    st.data(),
    st.sampled_from([*PACKED, "int5", "ternary"]),
    hnp.array_shapes(min_dims=1, max_dims=3, max_side=11),
)
def test_narrow_and_packed_tensors_behave_as_their_values(data, name, shape):
    elements = st.integers(*range_of(name))
    model = data.draw(hnp.arrays(np.int64, shape, elements=elements))
    ours = bt.Tensor(model, name)
    index = data.draw(
        hnp.basic_indices(shape, allow_newaxis=True) | st.lists(st.integers(0, shape[0] - 1), unique=True)
    )
    part, expected = ours[index], model[index].copy()
    for result, wanted in (
        (part, expected),
        (part.clone(), expected),
        (part.reshape(expected.size), expected.ravel()),
        (pickle.loads(pickle.dumps(part)), expected),
        (bt.stack([part, part], -1), np.stack([expected, expected], -1)),
        (bt.cat([ours, ours], -1), np.concatenate([model, model], -1)),
        (ours.repeat(2, *[3] * ours.ndim), np.tile(model, (2, *[3] * model.ndim))),
        (ours.permute(range(ours.ndim)[::-1]).contiguous(), model.T),
    ):
        assert (result.dtype, result.shape, result.tolist()) == (name, wanted.shape, wanted.tolist())
    ours[index] = model[index] = data.draw(hnp.arrays(np.int64, expected.shape, elements=elements))
    ours[..., 1:] = ours[..., :-1]
    model[..., 1:] = model[..., :-1].copy()
    assert ours.tolist() == model.tolist()
    assert ours.tobytes() == bt.Tensor(model, name).tobytes()


def test_large_packed_writes_on_threads_keep_their_neighbours():
    model = np.random.default_rng(0).integers(0, 4, (3, 1_000_001))
    ours = bt.Tensor(model, "quad_uint2")
    for part in (np.s_[:, 1:], np.s_[:, 4:-1], np.s_[:, ::2]):
        ours[part] = model[part] = 3 - model[part]
    np.testing.assert_array_equal(ours.numpy(), model)


def test_narrow_arithmetic_widens_and_saturates_in_place():
    tensor = bt.Tensor([-8, 7], "dual_int4")
    assert ((tensor + tensor).dtype, (tensor + tensor).tolist()) == ("int8", [-16, 14])
    tensor += 3
    assert (tensor.tolist(), tensor.max().dtype, tensor.sum().item()) == ([-5, 7], "dual_int4", 2)


def test_strings():
    words = [["a\0", "é€"], ["", "long" * 9]]
    tensor = bt.Tensor(words)
    assert (tensor.dtype, tensor.tolist(), tensor.numpy().tolist()) == ("string", words, words)
    kept = tensor[[1, 0], 1]
    for number in range(100):
        tensor[0, 1] = str(number)
    tensor[[1], [0]] = kept[:1]
    assert kept.tolist() == ["long" * 9, "é€"]
    assert bt.cat([tensor[:, 1], kept, bt.zeros(1, "string")]).tolist() == [
        "99",
        "long" * 9,
        "long" * 9,
        "é€",
        "",
    ]
    assert (tensor == "99").tolist() == [[False, True], [False, False]]
    assert pickle.loads(pickle.dumps(tensor)).equal(tensor)
    assert bt.Tensor(np.array(["x", "yz"])).repeat(2).tolist() == ["x", "yz"] * 2


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("shape", [(37,), (37, 3)])
def test_every_dtype_loads_and_pickles(name, shape):
    values = np.random.default_rng(0).integers(0, 2, shape)
    field = bt.Tensor(values.astype(str)) if name == "string" else bt.Tensor(values, name)
    assert pickle.loads(pickle.dumps(field)).equal(field)
    for batch in bt.DataLoader(bt.TensorDict({"x": field, "row": np.arange(37)}, [37]), 5, shuffle=True):
        assert batch["x"].equal(field[batch["row"]])


def test_a_dtype_that_the_framework_lacks_comes_back_as_a_tensor():
    dataset = bt.TensorDataset(torch.arange(4.0).reshape(2, 2))
    (batch,) = next(iter(bt.DataLoader(dataset, 2, transforms={0: T.ToDtype("quad_int2")})))
    assert batch.equal(bt.Tensor([[0, 1], [1, 1]], "quad_int2"))


@pytest.mark.filterwarnings("ignore:.*quantize.*deprecated")
@pytest.mark.parametrize(("ours", "theirs"), [("int8", torch.qint8), ("uint8", torch.quint8)])
def test_quantization_is_torchs(ours, theirs):
    values = torch.arange(-600, 600).reshape(100, 3, 4) / 8
    # Even zero points: torch adds them before it rounds, which moves ties if they are odd.
    scales, zeros = torch.tensor([0.25, 0.5, 2.0]), torch.tensor([0, 4, 100])
    for arguments, expected in (
        ((0.25, 4), torch.quantize_per_tensor(values, 0.25, 4, theirs)),
        ((scales, zeros, 1), torch.quantize_per_channel(values, scales, zeros, 1, theirs)),
    ):
        quantized = bt.Tensor(values).quantize(ours, *arguments)
        assert_same(quantized.torch(), expected.int_repr())
        assert_same(quantized.dequantize(*arguments).torch(), expected.dequantize())


def test_quantize_rounds_before_it_adds_the_zero_point():
    assert bt.Tensor([0.5, 1.5, 2.5, -99, 99]).quantize("int4", 1, 3).tolist() == [3, 5, 5, -8, 7]


@pytest.mark.parametrize("name", ["dual_int4", "quad_uint2", "octo_binary", "int12"])
@pytest.mark.parametrize("width", [1, 7, 32, 701])
def test_the_loader_dequantizes_packed_rows_in_its_pass(name, width):
    real = bt.Tensor(np.random.default_rng(0).normal(size=(50, 3, 2, width + 1)).astype("f4"), format="nchw")
    scales = [0.3, 0.11, 0.7]
    field = real.quantize(name, scales, 1)[..., 1:]
    steps = [T.RandomHorizontalFlip(1), T.Dequantize(scales, 1)]
    for x, row in bt.DataLoader(
        bt.TensorDataset(field, np.arange(50)), 16, True, transforms={0: steps}, framework="numpy"
    ):
        assert_same(x, (field.numpy()[row, ..., ::-1].astype("f4") - 1) * np.float32(scales)[:, None, None])
    assert real[..., :width].quantize("dual_int4", 1).nbytes == 50 * 6 * math.ceil(width / 2)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: bt.Tensor(["1"]).to("int8"), TypeError, "string cannot be cast to int8"),
        (lambda: bt.Tensor([1]).to("string"), TypeError, "cannot be cast to string"),
        (lambda: bt.Tensor(["a", 1]), TypeError, "only strings"),
        (lambda: bt.Tensor(["a"]) + 1, TypeError, "string"),
        (lambda: bt.Tensor([1]).to("any"), TypeError, "wildcard"),
        (lambda: bt.zeros(1, "any_2"), TypeError, "wildcard"),
        (lambda: bt.Tensor([1], format="any_1"), ValueError, "wildcard"),
        (lambda: bt.Tensor([1]).to("npu"), TypeError, "neither a dtype nor an available backend"),
        (lambda: bt.Tensor([1.0]).quantize("float16", 1), TypeError, "integer dtype"),
        (lambda: bt.Tensor([1.0]).quantize("int4", 0), ValueError, "positive"),
        (lambda: bt.Tensor([1.0]).quantize("int4", 1, 8), ValueError, "zero point 8"),
        (lambda: bt.Tensor([1.0, 2.0]).quantize("int4", [1, 2]), ValueError, "axis"),
        (lambda: bt.Tensor([1.0]).dequantize(1), TypeError, "integers"),
        (lambda: T.Dequantize(1, 0.5), ValueError, "whole"),
        (lambda: T.Normalize(0, 1)(np.ones(1, complex)), TypeError, "real numbers"),
        (lambda: T.Pad(1)(bt.Tensor([["a"]])), TypeError, "string"),
        (lambda: bt.Tensor.from_bytes(b"\x04", "dual_int3", [2]), ValueError, "range of dual_int3"),
        (lambda: bt.Tensor.from_bytes(b"", "int8", [2]), ValueError, "2 bytes"),
    ],
)
def test_impossible_requests_are_named(make, error, words):
    with pytest.raises(error, match=words) as caught:
        make()
    assert isinstance(caught.value, bt.Error)


@pytest.mark.parametrize("name", [name for name in DTYPES if range_of(name) and name not in WRAPPING])
def test_narrow_arithmetic_in_place_saturates_rather_than_wraps(name):
    values = every_value(name)
    for apply, number in itertools.product(
        (operator.iadd, operator.isub, operator.imul), (1, 127, -8, 40_000)
    ):
        expected = apply(values.copy(), number).clip(*range_of(name))
        np.testing.assert_array_equal(apply(bt.Tensor(values, name), number).numpy(), expected)


def test_fresh_narrow_memory_holds_only_valid_values():
    for name in ("int4", "dual_int3", "ternary"):
        bt.Tensor(np.full(4000, 100, np.int8)).clone()
        assert not bt.empty(4000, name).numpy().any()


def test_large_integers_keep_their_digits():
    values = [2**63 + 1, 1]
    assert bt.Tensor(values, "uint64").tolist() == bt.zeros(2, "uint64").copy_(values).tolist() == values
    wide = bt.Tensor([[2**30 + 1, 2**30 + 5]], "int32")
    arguments = [1, 2], [2**30, 2**30 + 1]
    assert (
        wide.dequantize(*arguments, axis=1).tolist()
        == T.Dequantize(*arguments).batched(wide).tolist()
        == [[1, 8]]
    )
