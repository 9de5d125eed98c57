import gc
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import batchtree as bt
from support import TORCH_DTYPES, assert_same


@pytest.mark.parametrize("dtype", TORCH_DTYPES)
def test_torch_memory_is_shared_both_ways(dtype):
    source = torch.arange(24).reshape(4, 6).to(dtype)[1:, ::2].T
    tensor = bt.Tensor(source)
    assert (tensor.dtype, tensor.shape, tensor.strides) == (dtype, source.shape, source.stride())
    for back in (tensor.torch(), torch.from_dlpack(tensor)):
        assert back.data_ptr() == source.data_ptr()
        assert_same(back, source)


@pytest.mark.parametrize("code", "?bhilqBHILQefdFD")
def test_numpy_memory_is_shared_both_ways(code):
    source = np.arange(24).reshape(4, 6).astype(code)[1:, ::2].T
    tensor = bt.Tensor(source)
    assert tensor.dtype == source.dtype
    assert memoryview(tensor).strides == source.strides
    for back in (tensor.numpy(), np.asarray(tensor), np.from_dlpack(tensor), tensor.torch().numpy()):
        assert np.shares_memory(back, source)
        np.testing.assert_array_equal(back, source, strict=True)
        assert back.dtype.type is np.dtype(source.dtype.name).type


def test_bfloat16_comes_from_ml_dtypes_and_widens_for_numpy():
    source = np.array([1.5, -2.25], ml_dtypes.bfloat16)
    tensor = bt.Tensor(source)
    assert tensor.torch().data_ptr() == source.ctypes.data
    assert_same(tensor.torch(), torch.tensor([1.5, -2.25], dtype=torch.bfloat16))
    assert_same(tensor.numpy(), np.array([1.5, -2.25], np.float32))


@given(st.data(), hnp.array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=6))
def test_views_and_copies_match_numpy(data, shape):
    array = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    index = tuple(
        data.draw(st.slices(size) | st.integers(-size, size - 1) if size else st.slices(size))
        for size in shape[: data.draw(st.integers(0, len(shape)))]
    )
    expected = array[(*index, ...)]
    order = data.draw(st.permutations(range(expected.ndim)))
    expected = expected.transpose(order)
    view = bt.Tensor(array)[index].permute(order)
    for result in (view.numpy(), view.clone().numpy(), view.torch().numpy(), torch.from_dlpack(view).numpy()):
        np.testing.assert_array_equal(result, expected, strict=True)
    np.testing.assert_array_equal(view.reshape(expected.size).numpy(), expected.ravel())
    assert np.shares_memory(view.numpy(), array) == (expected.size > 0)


@pytest.mark.parametrize("source", TORCH_DTYPES)
def test_casts_match_torch(source):
    values = (torch.rand(7, 11, generator=torch.Generator().manual_seed(0)) * 127).to(source).T
    for dtype in TORCH_DTYPES:
        assert_same(bt.Tensor(values).to(dtype).torch(), values.to(dtype))


def test_float_to_integer_saturates():
    assert bt.Tensor([-5.0, 300.0, np.nan, 1.9], dtype="uint8").tolist() == [0, 255, 0, 1]


def test_formats_transpose_and_follow_rows():
    array = np.arange(24).reshape(1, 2, 3, 4)
    tensor = bt.Tensor(array, format="NHWC")
    assert (tensor[0].format, tensor[[0, 0]].format) == ("hwc", bt.format.nhwc)
    np.testing.assert_array_equal(tensor.to_format("nchw").numpy(), array.transpose(0, 3, 1, 2))
    assert tensor.to_format("nchw", transpose=False).shape == array.shape
    assert tensor.format == "nhwc"


def test_dtypes_equal_their_names_and_peers():
    for spelling in ("float32", np.float32, np.dtype("f4"), torch.float32, bt.dtype.float32):
        assert bt.dtype(spelling) is bt.dtype.float32
        assert bt.dtype.float32 == spelling
        assert bt.dtype.float64 != spelling
    assert bt.dtype("bool") is bt.dtype(bool) is bt.dtype.boolean
    assert {"int8": 1}[bt.dtype.int8] == 1
    with pytest.raises(TypeError, match="float8"):
        bt.dtype("float8")


def test_torch_gets_a_copy_of_what_it_cannot_share():
    reversed_columns = np.arange(6).reshape(2, 3)[:, ::-1]
    frozen = np.frombuffer(bytes(4), np.uint8)
    assert bt.Tensor(reversed_columns).torch().tolist() == [[2, 1, 0], [5, 4, 3]]
    bt.Tensor(frozen).torch().add_(1)
    torch.from_dlpack(bt.Tensor(frozen)).add_(1)
    assert not frozen.any()
    assert not bt.Tensor(frozen).numpy().flags.writeable


def test_swapped_unaligned_and_negated_arrays_give_their_values():
    packed = np.zeros(3, [("flag", "u1"), ("value", "<f4")])
    packed["value"] = [1, 2, 3]
    negated = torch.tensor([-1j, -2j, -3j]).conj().imag
    unaligned = torch.frombuffer(
        bytearray(b"\0" + np.float32([1, 2, 3]).tobytes()), dtype=torch.float32, offset=1
    )
    for array in (np.array([1, 2, 3], ">i4"), packed["value"], negated, unaligned):
        assert bt.Tensor(array).tolist() == [1, 2, 3]


def test_a_source_lives_as_long_as_its_views():
    array = np.arange(4)
    watcher = weakref.ref(array)
    view = bt.Tensor(array)[1:].torch()
    del array
    gc.collect()
    assert watcher() is not None
    assert view.tolist() == [1, 2, 3]
    del view
    assert watcher() is None


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: bt.Tensor([None]), TypeError, "object"),
        (lambda: bt.Tensor(np.zeros(2, "M8[s]")), TypeError, "datetime64"),
        (lambda: bt.empty((2**40, 2**40)), bt.ShapeError, "elements"),
        (lambda: bt.empty(2).resize(2, [2**62]), bt.ShapeError, "strides"),
        (lambda: bt.empty(2).extract([2]), IndexError, r"\[2\]"),
        (lambda: bt.empty(2).extract([1], [2]), IndexError, "box"),
        (lambda: bt.empty(2).coordinates(2), IndexError, "position 2"),
        (lambda: bt.Tensor().numpy(), ValueError, "undefined"),
        (lambda: bt.stack([[1], [1, 2]]), bt.ShapeError, "item 1"),
        (lambda: bt.Tensor(np.ma.masked_array([1], [True])), TypeError, "MaskedArray"),
        (lambda: bt.Tensor(torch.ones(2, requires_grad=True)), TypeError, "detach"),
        (lambda: bt.Tensor(torch.ones(2, device="meta")), TypeError, "meta"),
        (lambda: bt.Tensor(torch.ones(2).to_sparse()), TypeError, "dense"),
        (lambda: bt.Tensor(np.zeros((1,) * 17)), bt.ShapeError, "16 axes"),
        (lambda: bt.Tensor([1, 2])[2], IndexError, "index 2"),
        (lambda: bt.Tensor([1, 2])[2**70], IndexError, "64 bits"),
        (lambda: bt.Tensor([1, 2])[0, 0], IndexError, "too many"),
        (lambda: bt.Tensor([1, 2])[np.array([2**64 - 1], np.uint64)], IndexError, "out of range"),
        (lambda: bt.Tensor([1, 2]).reshape(3), bt.ShapeError, r"\[3\]"),
        (lambda: list(bt.Tensor(1)), TypeError, "length"),
    ],
)
def test_bad_input_is_named(make, error, words):
    with pytest.raises(error, match=words) as caught:
        make()
    assert isinstance(caught.value, bt.Error)


def test_a_format_is_weak():
    tensor = bt.zeros((1, 2, 3, 4), format="nchw")
    assert tensor.to_format("nwc").format == "nchw"
    assert tensor.to_format("default").to_format("nhwc").shape == tensor.shape
    assert (tensor.reshape(4, 3, 2, 1).format, tensor.reshape(-1).format) == ("nchw", "default")
    assert (bt.stack([tensor[0]] * 2).format, (1 + tensor).format) == ("nchw", "nchw")
    assert (bt.zeros(3).axis_index("batch"), bt.zeros(3).axis_size("batch")) == (-1, 1)
    tensor.resize((2, 12))
    assert tensor.format == "default"


def test_an_enforced_format_describes_other_axes():
    sizes = bt.Tensor([1, 2, 3, 4]).to_format("nchw", enforce=True)
    assert (sizes.format, sizes[0].format, sizes.axis_index("width")) == ("nchw", "default", -1)
    assert pickle.loads(pickle.dumps(sizes)).to_format("nhwc", enforce=True).tolist() == [1, 3, 4, 2]
    assert sizes.to_format("nhwc", transpose=False, enforce=True).tolist() == [1, 2, 3, 4]
    assert bt.Tensor([-1]).to_format("nchw", enforce=True).to_format("nhwc", enforce=True).tolist() == [2]
    for values in ([1, 2, 3], [[1, 2], [3, 4]], []):
        with pytest.raises(bt.ShapeError, match="nchw"):
            bt.Tensor(values).to_format("nchw", enforce=True)


def test_resize_keeps_the_storage_while_it_has_room():
    tensor = bt.Tensor(dtype="int32")
    tensor.resize((2, 3))
    assert (tensor.defined, tensor.capacity) == (True, 0)
    tensor.copy_([[0, 1, 2], [3, 4, 5]])
    view = memoryview(tensor)
    tensor.resize((2, 2), strides=(1, 3))
    assert (tensor.tolist(), tensor.capacity) == ([[0, 3], [1, 4]], 6)
    tensor.resize(4)
    assert tensor.tolist() == [0, 3, 1, 4]
    tensor.resize(1000)
    assert tensor.zero_().capacity == 1000
    assert view.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_conform_reuses_its_scratch():
    scratch = bt.Tensor()
    first = bt.Tensor(np.arange(6)).conform("float32", scratch=scratch).numpy()
    assert bt.Tensor(np.arange(8, dtype="f4"))[::2].conform(contiguous=True, scratch=scratch) is scratch
    assert scratch.tolist() == [0, 2, 4, 6]
    assert np.shares_memory(first, scratch.numpy())


def test_the_gradient_slot():
    tensor = bt.zeros(2)
    tensor.grad += 1
    assert pickle.loads(pickle.dumps(tensor)).grad.tolist() == [1, 1]
    with pytest.raises(bt.ShapeError, match=r"\[3\]"):
        tensor.grad = [1, 2, 3]
    tensor.grad = None
    assert not tensor.has_grad()


def test_protocols_refuse_what_they_cannot_carry():
    packed = bt.Tensor([1, 2], "dual_int4")
    for export in (memoryview, np.from_dlpack):
        with pytest.raises(BufferError, match="dual_int4"):
            export(packed)
    assert_same(np.asarray(packed), np.array([1, 2], np.int8))
    assert_same(bt.Tensor([1], "uint12").numpy(), np.array([1], np.uint16))


def test_printing_aligns_and_abbreviates():
    assert repr(bt.Tensor([[1.5, -20], [np.nan, 4]], format="nc")).splitlines() == [
        "Tensor([[ 1.5, -20.],",
        "        [ nan,   4.]], dtype=float64, format=nc)",
    ]
    assert (
        repr(bt.Tensor(np.arange(2000)))
        == "Tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=[2000], dtype=int64)"
    )
    assert repr(bt.Tensor(["a\x1b"])) == r'Tensor(["a\x1b"], dtype=string)'
    assert repr(bt.Tensor(1 - 2j)) == "Tensor(1.-2.j, dtype=complex128)"
    assert len(repr(bt.zeros(1).expand([9] * 8))) < 10_000


def test_conform_does_not_spill_over_a_scratch_that_is_a_view():
    whole = bt.Tensor([1.0, 2.0, 3.0, 4.0])
    assert bt.Tensor([7] * 4).conform("float64", scratch=whole[:2]).tolist() == [7] * 4
    assert whole.tolist() == [1, 2, 3, 4]
