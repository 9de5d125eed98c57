"""Each row of the tables in docs/aidge.md, against the real Aidge wherever it has the method."""

import copy
import itertools
import operator
import re

import aidge_backend_cpu  # noqa: F401
import aidge_core as aidge
import numpy as np
import pytest

import batchtree as bt
from support import ROOT

AXES = ["batch", "channel", "depth", "height", "width"]
IN_PLACE = [operator.iadd, operator.imul, operator.isub, operator.itruediv]
FORMATS = [str(each) for each in bt.format if each != "default" and not str(each).startswith("any")]


def same(ours, theirs):
    np.testing.assert_allclose(ours.numpy(), np.array(theirs), rtol=1e-5, strict=True)
    return True


def after(change, tensor):
    change()
    return tensor


def pair(array, format, enforce=False):
    theirs = aidge.Tensor(array.copy())
    theirs.to_dformat(getattr(aidge.dformat, format), True, enforce)
    return bt.Tensor(array.copy()).to_format(format, enforce=enforce), theirs


# `t` is our tensor and `a` is Aidge's.
ROWS = {
    "Tensor_dtype_dformat": lambda t, a: (
        repr(bt.Tensor(dtype="int4", format="nc")) == "Tensor(undefined, dtype=int4, format=nc)"
    ),
    "Tensor_value": lambda t, a: bt.Tensor(True).item() is True and bt.Tensor(1.5, "float16").shape == (),
    "Tensor_dims": lambda t, a: bt.empty((2, 3), "int8").nbytes == 6,
    "Tensor_Vector": lambda t, a: bt.Tensor([[1, 2], [3, 4]]).shape == (2, 2),
    "Tensor_other": lambda t, a: np.shares_memory(bt.Tensor(t).numpy(), copy.copy(t).numpy()),
    "clone": lambda t, a: same(t.clone(), a.clone()) and not np.shares_memory(t.clone().numpy(), t.numpy()),
    "zeros": lambda t, a: same(t.zero_(), after(a.zeros, a)) and t.equal(bt.zeros(t.shape)),
    "repeat_times": lambda t, a: t.repeat(5, *[1] * t.ndim)[4].equal(t),
    "type": lambda t, a: type(t).__name__ == type(a).__name__,
    "dims": lambda t, a: list(t.shape) == a.dims and t.ndim == len(a.dims),
    "strides": lambda t, a: list(t.strides) == list(a.strides),
    "size": lambda t, a: t.numel() == a.size,
    "capacity": lambda t, a: (bt.empty(5).capacity, bt.empty(5).zero_().capacity) == (0, 5),
    "resize": lambda t, a: same(after(lambda: t.resize([6, 4]), t), after(lambda: a.resize([6, 4]), a)),
    "empty": lambda t, a: bt.Tensor().ndim == bt.Tensor(1).ndim == 0,
    "undefined": lambda t, a: (
        (bt.Tensor().defined, t.defined) == (not aidge.Tensor().is_undefined(), not a.is_undefined())
    ),
    "isContiguous": lambda t, a: not t[..., 0].is_contiguous() and t[..., 0].contiguous().is_contiguous(),
    "impl": lambda t, a: t[0, 1].offset == 12,
    "setImpl": lambda t, a: np.shares_memory(bt.Tensor(t.numpy()[0, 1]).numpy(), t.numpy()),
    "hasImpl": lambda t, a: (
        (t.capacity > 0, bt.Tensor().capacity > 0) == (a.has_impl(), aidge.Tensor().has_impl())
    ),
    "get": lambda t, a: after(lambda: t.__setitem__((0, 1, 0, 2), 99), t)[t.coordinates(14)].item() == 99,
    "asCoord": lambda t, a: all(list(t.coordinates(index)) == a.as_coord(index) for index in range(24)),
    "asIdx": lambda t, a: t.flat_index([0, 1, 2, 3]) == a.as_idx([0, 1, 2, 3]) and t.flat_index([0, 1]) == 12,
    "storageIdx": lambda t, a: t.permute(3, 2, 1, 0).storage_index([1, 2]) == 9,
    "isInBounds": lambda t, a: t.in_bounds([0, 1, 2, 3]) and not t.in_bounds([0, 1, 2, 4]),
    "extract_coords": lambda t, a: t.extract([0, 1]).tolist() == np.array(a)[0, 1].tolist(),
    "extract_start_dims": lambda t, a: (
        t.extract([0, 1, 1, 1], [1, 1, 2, 2]).tolist() == np.array(a)[:, 1:, 1:, 1:3].tolist()
    ),
    "toString": lambda t, a: (
        (t[0, 0, 0] / 3).to_string(2) == "Tensor([0.33, 0.67,   1.,  1.3], dtype=float32)"
    ),
    "operator_eq_eq": lambda t, a: t.equal(t.clone()) == (a == a.clone()) and not t.equal(t + 1),
    "operator_plus": lambda t, a: same(
        (t + t) * t / (t - t * t * t * 2), (a + a) * a / (a - (a * a * a + a * a * a))
    ),
    "operator_plus_eq": lambda t, a: all(
        same(op(t, t.clone().sqrt()), op(a, a.clone().sqrt())) for op in IN_PLACE
    ),
    "sqrt": lambda t, a: same(t.abs().sqrt().exp(), a.abs().sqrt().exp()),
    "ln": lambda t, a: same(t.log(), a.ln()),
    "mean": lambda t, a: t.mean().item() == np.array(a.mean()).item(),
    "clip": lambda t, a: same(t.clip(2, 9), a.clip(2, 9)),
    "dtype": lambda t, a: (t.dtype, t.format) == (a.dtype.name, a.dformat.name),
    "toDtype": lambda t, a: same(t.to("int16"), after(lambda: a.to_dtype(aidge.dtype.int16), a)),
    "toDformat": lambda t, a: same(t.to_format("nhwc"), after(lambda: a.to_dformat(aidge.dformat.nhwc), a)),
    "getBatchDimIdx": lambda t, a: all(
        t.axis_index(axis) == getattr(a, f"get_{axis}_dim_idx")() for axis in AXES
    ),
    "getBatchDimSize": lambda t, a: all(
        t.axis_size(axis) == getattr(a, f"get_{axis}_dim_size")() for axis in AXES
    ),
    "backend": lambda t, a: t.device == a.backend,
    "toBackend": lambda t, a: np.shares_memory(t.to("cpu").numpy(), t.numpy()),
    "availableBackends": lambda t, a: "cpu" in bt.available_backends(),
    "copyCast": lambda t, a: bt.empty(t.shape, "int8").copy_(t).equal(t.to("int8")),
    "copyTranspose": lambda t, a: same(
        t.permute(0, 2, 3, 1).clone(), after(lambda: a.cpy_transpose(a.clone(), [0, 2, 3, 1]), a)
    ),
    "copyChangeIndex": lambda t, a: (
        bt.Tensor(1).to_format("nchw", enforce=True).to_format("nhwc", enforce=True).item() == 3
    ),
    "refContiguous": lambda t, a: (
        t.conform("float32", "cpu", True) is t and t.conform("int8").equal(t.to("int8"))
    ),
    "ref": lambda t, a: after(lambda: t.resize([2, 3]), t).capacity == 24,
    "grad": lambda t, a: not t.has_grad() and t.grad.equal(t * 0) and t.has_grad(),
    "Database": lambda t, a: (
        (lambda data: (data[1][0].shape, len(data), len(data.tensors)))(bt.TensorDataset(t[0]))
        == ((3, 4), 2, 1)
    ),
    "DataProvider": lambda t, a: len(bt.DataLoader(bt.TensorDataset(t.reshape(24)), 5, drop_last=True)) == 4,
    "transforms": lambda t, a: next(
        iter(bt.DataLoader(bt.TensorDataset(t), transforms={0: bt.transforms.Clip(2, 9)}))
    )[0].equal(t.clip(2, 9)),
    "iter": lambda t, a: [index for index, _ in enumerate(bt.DataLoader(bt.TensorDataset(t[0])))] == [0, 1],
}


@pytest.mark.parametrize("row", ROWS)
def test_row(row):
    assert ROWS[row](*pair(np.arange(1, 25, dtype=np.float32).reshape(1, 2, 3, 4), "nchw"))


def test_every_row_is_filled_in_and_tested_in_both_languages():
    tables = (ROOT / "docs" / "aidge.md").read_text().partition("\n## ")[2]
    rows = [line.strip("|").split("|") for line in tables.splitlines() if line.startswith("| `")]
    assert all(len(row) == 3 and all(cell.strip() for cell in row) for row in rows)
    firsts = [row[0].split("`")[1].replace("+", "_plus").replace("=", "_eq") for row in rows]
    names = [re.sub(r"\W+", "_", first).strip("_") for first in firsts]
    cpp = (ROOT / "tests" / "cpp" / "tensor" / "aidge_table_test.cpp").read_text()
    assert names == list(ROWS) == re.findall(r"TEST_F\(AidgeTable, (\w+)\)", cpp)


def test_the_dtypes_are_aidges():
    assert {str(dtype) for dtype in bt.dtype} == set(aidge.dtype.__members__)


@pytest.mark.parametrize(
    ("source", "target"), [p for p in itertools.permutations(FORMATS, 2) if sorted(p[0]) == sorted(p[1])]
)
def test_formats_convert_as_in_aidge(source, target):
    rank = len(source)
    whole = np.arange(720, dtype=np.float32)[: np.prod(range(2, rank + 2))].reshape(range(2, rank + 2))
    for array in (whole, np.arange(rank), np.arange(2 * rank), *np.arange(rank)[:, None]):
        ours, theirs = pair(array, source, enforce=True)
        ours = ours.to_format(target, enforce=True)
        theirs.to_dformat(getattr(aidge.dformat, target), True, True)
        assert same(ours, theirs)
        assert ours.format == theirs.dformat.name
