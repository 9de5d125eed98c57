"""What holds for every format."""

import collections
import dataclasses
import errno
import gzip
import os
import pickle
import resource
import signal
import time

import jax
import numpy as np
import pytest
import tensordict
import torch

import batchtree as bt
import batchtree.torch
from support import FIXTURES, run_script

SUFFIXES = [".safetensors", ".npy", ".npz"]
TARGETS = [*SUFFIXES, "memmap", "shards"]


def write(value, path, rows=1000):
    tree = bt.TensorDict({"x": np.full((rows, 4), value), "next": {"y": np.full(rows, value)}}, [rows])
    if path.name == "datamemmap":
        tree.memmap(path)
    elif path.name == "datashards":
        with bt.DatasetWriter(path, shard_bytes=rows * 15) as writer:
            writer.append(tree)
    else:
        bt.save(tree, path)


def values_in(path):
    whole = bt.load(path)[:]
    return {*whole["x"].ravel().tolist(), *whole["next", "y"].tolist()}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("target", TARGETS)
def test_saving_over_what_is_mapped_leaves_it_readable(tmp_path, target):
    path = tmp_path / f"data{target}"
    write(1, path)
    old, before = bt.load(path), files_in(tmp_path)
    write(2, path, 10)
    assert (old["x"].min(), old["x"].max(), values_in(path)) == (1, 1, {2})
    assert not [
        file
        for file, content in files_in(tmp_path).items()
        if content == before.get(file) and file.suffix != ".json"
    ]


@pytest.mark.parametrize("framework", ["numpy", "torch", "batchtree"])
@pytest.mark.parametrize("target", TARGETS)
def test_writing_to_a_loaded_array_never_changes_the_file(tmp_path, target, framework):
    path = tmp_path / f"data{target}"
    write(1, path)
    before = files_in(tmp_path)
    array = bt.load(path, framework)["x"]
    array[:] = 5
    assert array[999, 3] == 5
    del array
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("suffix", [".safetensors", ".npy"])
def test_a_file_far_larger_than_memory_maps(tmp_path, suffix):
    path, rows = tmp_path / f"data{suffix}", 2**40
    bt.save(np.zeros(0, "u1"), path)
    content = path.read_bytes()
    if suffix == ".npy":
        np.lib.format.open_memmap(path, "w+", "u1", (rows,))
    else:
        text = b'{"x":{"dtype":"U8","shape":[%d],"data_offsets":[0,%d]}}' % (rows, rows)
        content = len(text).to_bytes(8, "little") + text
        path.write_bytes(content)
        os.truncate(path, len(content) + rows)
    array = bt.load(path)
    assert (array.shape, array[-1]) == ((rows,), 0)
    path.unlink()


def test_without_mmap_the_file_may_be_cut(tmp_path):
    write(1, path := tmp_path / "data.safetensors")
    loaded = bt.load(path, mmap=False)
    os.truncate(path, 0)
    assert loaded["x"].sum() == 4000


@pytest.mark.parametrize("target", TARGETS)
def test_a_full_disk_leaves_the_old_data_and_nothing_else(tmp_path, target):
    path = tmp_path / f"data{target}"
    write(1, path, 10)
    before, limits = files_in(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    for size in (0, 100, 5000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            with pytest.raises(OSError, match=str(tmp_path)) as raised:
                write(2, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert raised.value.errno == errno.EFBIG
        assert files_in(tmp_path) == before


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("target", TARGETS)
def test_a_kill_at_any_moment_leaves_one_version_whole(tmp_path, target):
    path, rng = tmp_path / f"data{target}", np.random.default_rng(0)
    write(0, path)
    for delay in rng.uniform(0, 0.04, 8):
        if (child := os.fork()) == 0:
            try:
                for value in range(10_000):
                    write(value, path)
            finally:
                os._exit(1)
        time.sleep(delay)
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        assert len(values_in(path)) == 1


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_progress_rises_and_an_error_in_it_saves_nothing(tmp_path, suffix):
    path, shares = tmp_path / f"data{suffix}", []
    bt.save(np.zeros(5_000_000), path, progress=shares.append)
    assert len(shares) > 2
    assert shares == sorted(shares)
    assert shares[-1] > 0.98
    with pytest.raises(ZeroDivisionError):
        bt.save(np.ones(3), path, progress=lambda share: 1 / 0)
    assert (bt.load(path).shape, list(tmp_path.iterdir())) == ((5_000_000,), [path])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_links_and_permissions_stay(tmp_path, suffix):
    real, link = tmp_path / ("x" * 240 + suffix), tmp_path / f"link{suffix}"
    write(1, real)
    real.chmod(0o640)
    link.symlink_to(real)
    write(2, link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777, values_in(real)) == (True, 0o640, {2})


@pytest.mark.parametrize("name", ["layout-1.safetensors", "layout-1.npz"])
def test_every_truncation_is_refused(tmp_path, name):
    content = (FIXTURES / name).read_bytes()
    for size in range(len(content)):
        (tmp_path / name).write_bytes(content[:size])
        with pytest.raises(bt.FileFormatError, match=name):
            bt.load(tmp_path / name)


@pytest.mark.parametrize(
    ("code", "dtype"), [(8, "u1"), (9, "i1"), (11, "i2"), (12, "i4"), (13, "f4"), (14, "f8")]
)
def test_idx_of_every_type(tmp_path, code, dtype):
    array = np.arange(-3, 3).astype(dtype).reshape(2, 3)
    content = bytes([0, 0, code, 2, 0, 0, 0, 2, 0, 0, 0, 3]) + array.astype(">" + dtype).tobytes()
    for stored in (content, gzip.compress(content)):
        (tmp_path / "a").write_bytes(stored)
        np.testing.assert_array_equal(bt.load(tmp_path / "a"), array, strict=True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.npy", pickle.dumps([1]), "pickle"),
        ("a.npy", b"", "empty"),
        ("a.safetensors", b"version https://git-lfs\n\x1b[2J", r"text, which begins .*git-lfs\\n\\x1b"),
        ("a.xyz", bytes(99), "not safetensors, npy"),
        ("a.bin", bytes(99), "if it is raw values, give their dtype"),
        ("a.gz", gzip.compress(gzip.compress(b"x")), "decompress it first"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_told_for_what_they_are(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(bt.FileFormatError, match=cause):
        bt.load(tmp_path / name)


def test_bad_paths(tmp_path):
    os.mkfifo(tmp_path / "pipe.npy")
    (tmp_path / "folder.npy").mkdir()
    for call, error, text in [
        (lambda: bt.load(tmp_path / "none.npy"), FileNotFoundError, "none.npy"),
        (lambda: bt.open_dataset(tmp_path / "none.h5"), FileNotFoundError, "none.h5'"),
        (lambda: bt.open_dataset(tmp_path / "none", "torch"), FileNotFoundError, "none'"),
        (lambda: bt.load(tmp_path), bt.FileFormatError, "neither manifest.json nor meta.json"),
        (lambda: bt.load(tmp_path / "pipe.npy"), bt.FileFormatError, "regular file"),
        (lambda: bt.save(np.ones(1), tmp_path / "pipe.npy"), OSError, "pipe.npy"),
        (lambda: bt.save(np.ones(1), tmp_path / "folder.npy"), IsADirectoryError, "folder.npy"),
        (lambda: bt.save(np.ones(1), tmp_path / "none" / "a.npy"), FileNotFoundError, "a.npy"),
        (lambda: bt.save(np.ones(1), tmp_path / "a.pt"), ValueError, "should end in"),
        (lambda: bt.save(np.ones(1), tmp_path / "a.npy", compress=True), ValueError, "npz"),
        (lambda: bt.save(np.ones(1), f"{tmp_path}/a\0.npy"), (OSError, TypeError, ValueError), None),
    ]:
        with pytest.raises(error, match=text):
            call()
    assert sorted(os.listdir(tmp_path)) == ["folder.npy", "pipe.npy"]


@pytest.mark.parametrize("value", [(1, "a"), {1: 2}, b"x", object(), [{"a": {1}}]])
def test_values_that_json_would_change_are_refused(tmp_path, value):
    with pytest.raises(bt.DTypeError, match=r'\("a", "b"\).*JSON'):
        bt.save(bt.TensorDict({"a": {"b": bt.NonTensorData(value)}}), tmp_path / "a.safetensors")


@dataclasses.dataclass
class Rays(bt.TensorDataclass):
    x: torch.Tensor


@bt.tensorclass
class Step:
    x: torch.Tensor


@pytest.mark.parametrize(
    "wrap",
    [
        Rays,
        lambda x: Step(x, batch_size=[2]).lock_(),
        lambda x: bt.TensorDataset(x=x),
        lambda x: tensordict.TensorDict(x=x, batch_size=[2]),
        lambda x: batchtree.torch.TensorDict(x=torch.nn.Parameter(x), batch_size=[2], device="cpu"),
        lambda x: collections.namedtuple("Batch", "x")(x),
        lambda x: {"x": jax.numpy.asarray(x.numpy())},
        lambda x: {"x": (x + 0j).conj().real},
    ],
)
def test_whatever_holds_named_arrays_saves(tmp_path, wrap):
    bt.save(wrap(torch.tensor([[1.0], [2.0]])), tmp_path / "a.safetensors")
    loaded = bt.load(tmp_path / "a.safetensors")
    assert (loaded.batch_size, loaded["x"].tolist()) == ((2,), [[1], [2]])


def test_frameworks(tmp_path):
    bt.save(
        {"x": np.ones(2, "f4"), "half": bt.zeros([2], "bfloat16"), "s": np.array(["a", "b"])},
        path := tmp_path / "a.safetensors",
    )
    kinds = {
        name: [type(leaf) for leaf in bt.load(path, name).values()] for name in (None, "torch", "batchtree")
    }
    assert kinds == {
        None: [np.ndarray, bt.Tensor, np.ndarray],
        "torch": [torch.Tensor, torch.Tensor, bt.Tensor],
        "batchtree": [bt.Tensor] * 3,
    }
    assert isinstance(bt.load(path, "jax")["x"], jax.Array)
    assert isinstance(bt.load(path).set("later", torch.ones(2))["later"], torch.Tensor)
    assert len(pickle.dumps(bt.load(path, "torch")[0])) < 2000


def test_files_need_only_numpy(tmp_path):
    script = f"""
        import sys, numpy, batchtree as bt
        bt.save({{"x": numpy.ones(2)}}, {str(tmp_path / "a.npz")!r})
        total = bt.load({str(tmp_path / "a.npz")!r})["x"].sum()
        print(total, {{"torch", "pyarrow", "pandas"}} & set(sys.modules))
    """
    assert run_script(script) == "2.0 set()"
