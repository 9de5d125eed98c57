import json
import struct

import numpy as np

import batchtree as bt


def assert_equal_arrays(actual, expected):
    """Expects the same values in this machine's byte order. Strings may have any width."""
    assert isinstance(actual, np.ndarray)
    if expected.dtype.kind in "UTO":
        assert (actual.shape, actual.tolist()) == (expected.shape, expected.tolist())
    elif expected.dtype.kind == "S":
        np.testing.assert_array_equal(actual.astype(expected.dtype), expected, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected.astype(expected.dtype.newbyteorder("=")), strict=True)


def described(tree):
    """Everything about a dict, as values that compare."""
    if isinstance(tree, bt.TensorDict):
        tree = bt._core.converted_dict(tree, "batchtree")
        return (
            tuple(tree.batch_size),
            tree.names,
            [(key, described(entry)) for key, entry in tree._raw_items()],
        )
    if isinstance(tree, bt.Ragged):
        return repr(tree), tree.tolist()
    if isinstance(tree, bt.NonTensorData | bt.NonTensorStack):
        return type(tree).__name__, tree.shape, repr(tree.tolist())
    return str(tree.dtype), tuple(tree.shape), str(getattr(tree, "format", "")), repr(tree.tolist())


def timed_rows():
    """What the dataset named dataset-1-times holds."""
    return {
        "at": np.array([0, "NaT", 2, 3, -4, 5], ">M8[ms]"),
        "took": np.arange(12).astype("m8[D]").reshape(6, 2),
        "tags": bt.Ragged([["é", ""], []] * 3),
    }


def version_1(*, numpy_only=False):
    """What the files named layout-1 hold."""
    tree = bt.TensorDict(
        {
            "image": bt.Tensor(np.arange(24, dtype="u1").reshape(2, 3, 2, 2)).to_format("nchw"),
            "next": bt.TensorDict(
                {"obs": np.array([[0.5], [-1.5]]), "empty": {}}, [2, 1], names=["row", "step"]
            ),
            "next.obs": np.array([True, False]),
            "text": bt.Tensor(["é", ""]),
            "wave": np.array([1 + 2j, 3]),
            "when": np.array(["2020-01-02", "NaT"], "M8[D]"),
            "raw": np.array([b"\xff", b"ab"]),
            "config": bt.NonTensorData({"rate": 0.1, "tags": ["a", None]}),
            "each": bt.NonTensorStack({"a": 1}, 2**70),
            "tokens": bt.Ragged([[], [4, 5, 6]], dtype="int16"),
            "lines": bt.Ragged(["é", "two"]),
        },
        [2],
        names=["row"],
    )
    if not numpy_only:
        tree["packed"] = bt.Tensor([[-8, 7, 1], [0, -1, 2]], "dual_int4")
        tree["narrow"] = bt.Tensor([-2048, 2047], "int12")
        tree["half"] = bt.Tensor([1.5, -2], "bfloat16")
    return tree


def safetensors_bytes(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def split_safetensors(content):
    end = 8 + struct.unpack("<Q", content[:8])[0]
    return json.loads(content[8:end]), content[end:]
