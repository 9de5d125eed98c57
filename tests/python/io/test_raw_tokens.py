"""Files of bare values, and read-only maps of them under torch."""

import gzip
import pickle

import numpy as np
import pytest
import torch

import batchtree as bt
import batchtree.torch as btt

TOKENS = np.random.default_rng(0).integers(0, 50_000, 300)


@pytest.mark.parametrize("dtype", ["uint16", np.uint32, np.dtype("int64"), ">u2", "<i4", "float32"])
@pytest.mark.parametrize("mmap", [True, False])
def test_a_raw_file_has_numpys_values(dtype, mmap, tmp_path):
    TOKENS.astype(dtype).tofile(tmp_path / "train.bin")
    tokens = bt.load(tmp_path / "train.bin", mmap=mmap, dtype=dtype)
    assert tokens.dtype == np.dtype(dtype).newbyteorder("=")
    np.testing.assert_array_equal(tokens, TOKENS)
    tokens[0] = 1
    np.testing.assert_array_equal(np.fromfile(tmp_path / "train.bin", dtype), TOKENS)


@pytest.mark.parametrize("head", [b"", b"\0\0\x08\x01", b"\x1f\x8b\x08\0", b"\xff" * 4, b"PAR1", b"PK\3\4"])
def test_tokens_that_look_like_a_signature_are_still_tokens(head, tmp_path):
    (tmp_path / "train.bin").write_bytes(head * 9)
    assert bt.load(tmp_path / "train.bin", dtype="uint16").tobytes() == head * 9


def test_what_is_no_raw_file_is_refused_with_the_cause(tmp_path):
    np.save(tmp_path / "a.npy", TOKENS)
    (tmp_path / "a.bin.gz").write_bytes(gzip.compress(bytes(8)))
    (tmp_path / "a.bin").write_bytes(b"\1\2\3")
    for name, dtype, message in [
        ("a.npy", "uint16", "it is npy, not raw values; leave out the dtype"),
        ("a.bin.gz", "uint8", "decompress it first"),
        ("a.bin", "uint16", "3 bytes are not a whole number of uint16"),
        ("a.bin", None, "give their dtype"),
        ("a.bin", "int4", "whole bytes"),
        ("a.bin", "tokens", "load: dtype"),
    ]:
        with pytest.raises(bt.Error, match=message):
            bt.load(tmp_path / name, dtype=dtype)


@pytest.mark.parametrize("stride", [1, 7, 16])
def test_windows_of_tokens_are_numpys_slices(stride, tmp_path):
    TOKENS.astype("uint16").tofile(tmp_path / "train.bin")
    windows = bt.Windows(btt.load(tmp_path / "train.bin", dtype=torch.uint16), 16, stride)
    batches = btt.DataLoader(windows, 9, transforms={0: bt.transforms.ToDtype("int64")})
    expected = np.lib.stride_tricks.sliding_window_view(TOKENS, 16)[::stride]
    np.testing.assert_array_equal(torch.cat(list(batches)), expected)


@pytest.mark.parametrize(
    "holder",
    [
        lambda tokens: btt.TensorDataset(x=tokens),
        lambda tokens: btt.TensorDict({"x": tokens}, [len(tokens)]),
        lambda tokens: {"x": tokens},
    ],
)
def test_torch_loads_from_a_read_only_map_that_is_larger_than_memory(holder, tmp_path):
    with (tmp_path / "train.bin").open("wb") as file:
        file.write(np.arange(4, dtype="uint16").tobytes())
        file.truncate(2**40)
    windows = bt.Windows(holder(np.memmap(tmp_path / "train.bin", "uint16", "r")), 3)
    for native in (True, False):
        batch = next(iter(btt.DataLoader(windows, 2, native=native, num_threads=0)))
        assert (batch.x if isinstance(batch, tuple) else batch["x"]).tolist() == [[0, 1, 2], [1, 2, 3]]


def test_a_dataset_of_a_read_only_array_still_has_torch_tensors():
    values = np.frombuffer(np.arange(4).tobytes(), "int64")
    data = btt.TensorDataset(values, [5, 6, 7, 8])
    for each in (data, pickle.loads(pickle.dumps(data))):
        assert each[-1] == (torch.tensor(3), torch.tensor(8))
        assert [type(field) for field in each[torch.tensor([0, 2])]] == [torch.Tensor] * 2
        assert len(list(each)) == 4
        each.tensors[0].neg_()
        assert next(iter(btt.DataLoader(each, 4)))[0].tolist() == [0, -1, -2, -3]
        assert pickle.loads(pickle.dumps(each))[1][0] == -1
    assert values.tolist() == [0, 1, 2, 3]
