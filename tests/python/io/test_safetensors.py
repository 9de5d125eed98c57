import gzip
import json
import struct

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch

import batchtree as bt
import batchtree.torch
from support import FIXTURES, TORCH_DTYPES, assert_same
from support.files import (
    assert_equal_arrays,
    described,
    safetensors_bytes,
    split_safetensors,
    version_1,
)

DTYPES = [str(dtype) for dtype in bt.dtype if not str(dtype).startswith("any")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.safetensors"


def random_tensor(rng, dtype, shape):
    if dtype == "string":
        texts = rng.choice(["", "a", "é\0", "long text"], int(np.prod(shape))).tolist()
        return bt.Tensor(texts, "string").reshape(shape)
    values = np.asarray(rng.normal(0, 4, shape) + 1j * rng.normal(0, 4, shape))
    return bt.Tensor(values).to(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_round_trips_in_every_layout(path, dtype):
    rng = np.random.default_rng(0)
    shapes = [(), (5,), (5, 3), (0,), (0, 3), (2, 0), (1,) * 15 + (3,)]
    fields = {str(shape): random_tensor(rng, dtype, shape) for shape in shapes}
    whole = random_tensor(rng, dtype, (4, 9))
    fields |= {"turned": whole.permute(1, 0), "inner": whole[::-1, 1:6], "repeated": whole[:1].expand([3, 9])}
    tree = bt.TensorDict({"odd": np.zeros(3, "u1"), **fields})
    bt.save(tree, path)
    for mmap in (True, False):
        assert described(bt.load(path, "batchtree", mmap)) == described(tree)
    assert set(fields) < set(safetensors.torch.load_file(path))


def test_there_are_51_dtypes_with_the_wildcards_which_hold_no_data():
    assert (len(DTYPES), len(list(bt.dtype))) == (51, 57)


@pytest.mark.parametrize("name", ["layout-1.safetensors", "layout-1.npz"])
def test_version_1_opens_and_is_what_we_write(tmp_path, name):
    tree = version_1(numpy_only=name.endswith("npz"))
    bt.save(tree, tmp_path / name)
    for each in (FIXTURES / name, tmp_path / name):
        assert described(bt.load(each, "batchtree")) == described(tree)


@pytest.mark.parametrize("dtype", [*TORCH_DTYPES, torch.complex64])
def test_both_ways_with_the_safetensors_package(path, dtype):
    tensors = {"a.b": torch.arange(6).reshape(2, 3).to(dtype), "é/\n": torch.ones(2, 0, dtype=dtype)}
    safetensors.torch.save_file(tensors, path, {"format": "pt"})
    loaded = batchtree.torch.load(path)
    assert (type(loaded), loaded.batch_size) == (batchtree.torch.TensorDict, (2,))
    bt.save(loaded, path)
    for result in (loaded, safetensors.torch.load_file(path)):
        assert set(result.keys()) == set(tensors)
        for key, tensor in tensors.items():
            assert_same(result[key], tensor)


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_8_bit_floats_widen_exactly(path, name):
    every = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{name}"))
    safetensors.torch.save_file({"x": every}, path)
    assert_same(bt.load(path, "torch"), every.float())


def test_4_bit_floats_widen_exactly(path):
    safetensors.torch.save_file(
        {"x": torch.tensor([[0x21, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)}, path
    )
    assert bt.load(path).tolist() == [[0.5, 1, 6, -6]]


@pytest.mark.parametrize(
    ("shapes", "batch_size"),
    [([(4, 2), (4, 2)], (4,)), ([(4,), (3,)], ()), ([(), (4,)], ()), ([(4,), (), (4,)], ()), ([], ())],
)
def test_the_batch_size_is_the_shared_first_size(path, shapes, batch_size):
    arrays = {str(i): np.zeros(shape) for i, shape in enumerate(shapes)}
    safetensors.numpy.save_file(arrays, path)
    assert bt.load(path).batch_size == batch_size
    bt.save({"nested": arrays}, path)
    assert bt.load(path).batch_size == batch_size


def test_one_array_loads_as_an_array_unless_it_was_a_dict(path):
    array = np.arange(6.0).reshape(2, 3)
    safetensors.numpy.save_file({"weights": array}, path)
    assert_equal_arrays(bt.load(path), array)
    bt.save(np.asfortranarray(array), str(path))
    assert_equal_arrays(bt.load(path), array)
    bt.save({"x": array}, path)
    assert list(bt.load(path).keys()) == ["x"]


@pytest.mark.parametrize("suffix", [".safetensors", ".NPZ"])
def test_any_key_round_trips(tmp_path, suffix):
    keys = [
        "a/b",
        "a.b",
        "a.b~1",
        "__metadata__",
        "",
        "..",
        "../x",
        "/x",
        "\0",
        '"\\',
        "é",
        "t.offsets",
        "__MACOSX/x",
    ]
    tree = bt.TensorDict({key: np.full(2, i) for i, key in enumerate(keys)} | {"a": {"b": np.ones(2)}}, [2])
    tree["t"] = bt.Tensor(["x", "y"])
    path = tmp_path / f"data{suffix}"
    bt.save(tree, path)
    assert described(bt.load(path, "batchtree")) == described(tree)
    theirs = np.load(path) if suffix == ".NPZ" else safetensors.numpy.load_file(path)
    assert [theirs[key].tolist() for key in ("a/b", "a.b")] == [[0, 0], [1, 1]]
    assert suffix != ".NPZ" or not any(name.startswith(("/", "../")) for name in theirs)


def test_misaligned_and_gzipped_data_give_the_same(path):
    header = {
        "a": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},
        "b": {"dtype": "F64", "shape": [1], "data_offsets": [1, 9]},
    }
    for padding in range(8):
        content = safetensors_bytes(
            json.dumps(header).encode() + b" " * padding, b"\x07" + struct.pack("<d", 2.5)
        )
        for stored in (content, gzip.compress(content, mtime=0)):
            path.write_bytes(stored)
            loaded = bt.load(path)
            assert (loaded["a"].tolist(), loaded["b"].tolist(), loaded["b"].flags.aligned) == (
                [7],
                [2.5],
                True,
            )


def test_a_header_length_that_looks_like_gzip(path):
    path.write_bytes(safetensors_bytes(b"{}".ljust(0x088B1F)))
    assert bt.load(path).is_empty()


def entry(shape=(2,), offsets=(0, 8), dtype="F32"):
    return {"dtype": dtype, "shape": list(shape), "data_offsets": list(offsets)}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (safetensors_bytes({"a": entry()}, bytes(7)), "truncated"),
        (safetensors_bytes({"a": entry()}, bytes(9)), "longer"),
        (safetensors_bytes({"a": entry(), "b": entry(offsets=(4, 12))}, bytes(12)), '"b".*overlaps'),
        (safetensors_bytes({"a": entry(offsets=(4, 12))}, bytes(12)), "gap"),
        (safetensors_bytes({"a": entry(offsets=(8, 0))}, bytes(8)), '"a".*takes 8 bytes'),
        (safetensors_bytes({"a": entry(offsets=(-8, 0))}), "offset but got -8"),
        (safetensors_bytes({"a": entry((2**32, 2**32), (0, 0))}), "more than 2.56"),
        (safetensors_bytes({"a": entry((2**64,), (0, 0))}), "overflows"),
        (safetensors_bytes({"a": entry((1,) * 17, (0, 4))}, bytes(4)), "17 axes, and the limit is 16"),
        (safetensors_bytes({"a": entry(dtype="F99")}), '"F99" is not supported'),
        (safetensors_bytes({"a": 3}), "expected a string as the dtype"),
        (safetensors_bytes(b'{"a": {}, "a": {}}'), "twice"),
        (safetensors_bytes(b'{"\xff": 1}'), "not valid JSON"),
        (safetensors_bytes(b'{"a":' + b"[" * 100_000), "nests past"),
        (struct.pack("<Q", 10**8 + 1) + b"{}", "the limit is 100000000"),
        (struct.pack("<Q", 2**64 - 256) + b"{}", "the limit is 100000000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_the_cause(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(bt.FileFormatError, match=f"data.safetensors.*{cause}"):
        bt.load(path)


def nested(depth):
    return {"key": "a", "batch_size": [2], "entries": [nested(depth - 1)] if depth else []}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda layout: layout.update(version=2), "version 2, and this release reads up to version 1"),
        (lambda layout: layout["entries"].pop(0), '"image" is not in its layout'),
        (lambda layout: layout["entries"].append({"key": "again", "array": "image"}), "used twice"),
        (lambda layout: layout["entries"].append(nested(70)), "64"),
        (lambda layout: layout.update(batch_size=[3]), "image"),
        (lambda layout: layout["entries"][0].update(dtype="int4", shape=[2]), "does not hold int4"),
        (lambda layout: layout["entries"][0].update(encoding="O"), "encoding"),
        (lambda layout: layout["entries"][3].update(shape=[2, 2]), "5 offsets"),
        (lambda layout: layout["entries"][7].update(value="{"), "config"),
        (lambda layout: layout["entries"][7].update(value="[" * 100_000), "config"),
    ],
)
def test_a_bad_layout_is_refused(path, change, cause):
    header, data = split_safetensors((FIXTURES / "layout-1.safetensors").read_bytes())
    layout = json.loads(header["__metadata__"]["batchtree"])
    change(layout)
    path.write_bytes(safetensors_bytes(header | {"__metadata__": {"batchtree": json.dumps(layout)}}, data))
    with pytest.raises(bt.FileFormatError, match=f"data.safetensors.*{cause}"):
        bt.load(path)
