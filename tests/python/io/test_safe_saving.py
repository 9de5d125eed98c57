"""What holds for every writer, whatever else is in the folder and whoever else is using it."""

import gc
import json
import math
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pytest
import tensordict
import torch

import batchtree as bt
from support import run_script


def write_shards(data, folder):
    with bt.DatasetWriter(folder, shard_bytes=64) as writer:
        writer.append(data)


WRITERS = {
    "a.safetensors": bt.save,
    "a.npz": bt.save,
    "a.npy": bt.save,
    "memmap": bt.TensorDict.memmap,
    "shared": bt.TensorDict.save,
    "shards": write_shards,
}


def filled(value):
    return bt.TensorDict({"x": np.full(3, value)}, [3])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_save_keeps_the_checkpoints_and_files_inside_its_folder():
    filled(1).memmap("run")
    filled(2).memmap("run/optimizer")
    Path("run/mine.memmap").write_text("precious")
    filled(3).memmap("run")
    assert [bt.load(path)["x"][0] for path in ("run", "run/optimizer")] == [3, 2]
    assert Path("run/mine.memmap").read_text() == "precious"


def test_a_save_refuses_to_overwrite_a_checkpoint_inside_its_folder():
    filled(1).memmap("run")
    filled(2).memmap("run/optimizer")
    with pytest.raises(FileExistsError, match=r"optimizer.* is in the way"):
        filled(3).set("optimizer", filled(4)).memmap("run")
    assert [bt.load(path)["x"][0] for path in ("run", "run/optimizer")] == [1, 2]


@pytest.mark.parametrize("name", ["memmap", "shards"])
def test_the_working_directory_can_be_saved_to(tmp_path, name):
    for value in (1, 2):
        WRITERS[name](filled(value), ".")
    assert Path.cwd().samefile(tmp_path)
    assert bt.load(".")["x"].tolist() == [2] * 3


ODD_VALUES = [math.inf, -math.inf, math.nan, 2**127 + 1, 1e-320, -0.0, "NaN", "\ud800", "\0", {"": [[], {}]}]


@pytest.mark.parametrize("name", ["a.safetensors", "a.npz", "memmap"])
def test_odd_values_come_back(name):
    each = bt.NonTensorStack(math.nan, 2**80, {"best": math.inf})
    WRITERS[name](filled(1).set_non_tensor("config", {"all": ODD_VALUES}).set("each", each), name)
    loaded = bt.load(name)
    assert repr((loaded["config"], loaded["each"])) == repr(({"all": ODD_VALUES}, each.tolist()))


def test_nan_and_infinity_go_both_ways_with_tensordict():
    values = {"loss": tensordict.NonTensorData(math.nan), "best": tensordict.NonTensorData({"a": -math.inf})}
    tensordict.TensorDict({"x": torch.ones(3), **values}, [3]).memmap("theirs")
    theirs, ours = tensordict.TensorDict.load_memmap("theirs"), bt.load("theirs")
    assert repr([ours["loss"], ours["best"]]) == repr([theirs["loss"], theirs["best"]])
    filled(1).set_non_tensor("best", {"a": math.inf}).memmap("ours")
    assert tensordict.TensorDict.load_memmap("ours")["best"] == {"a": math.inf}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "key", ["k" * 300, "k" * 70_000, "meta.json", "x.memmap", ".batchtree-next.json", "\0"]
)
def test_an_odd_key_comes_back_or_is_refused_with_the_old_data_whole(name, key):
    WRITERS[name](filled(1), name)
    try:
        WRITERS[name](filled(2).set(key, filled(3)), name)
        refused = False
    except (bt.Error, OSError):
        refused = True
    loaded = bt.load(name)[:]
    assert list(loaded.keys()) == (["x"] if refused else ["x", key])
    assert [leaf[0] for leaf in loaded.values(True, True)] == ([1] if refused else [2, 3])


RACE = """
    import collections, json, os
    import numpy as np
    import batchtree as bt

    def write(data, folder):
        if {shards}:
            with bt.DatasetWriter(folder, shard_bytes=2000) as writer:
                writer.append(data)
        else:
            data.memmap(folder)

    def start(folder, values):
        if child := os.fork():
            return child
        try:
            for value in values:
                arrays = {{(f"n{{i % 3}}", f"x{{i}}"): np.full(100, value) for i in range(8)}}
                write(bt.TensorDict(arrays, [100]), folder)
        finally:
            os._exit(0)

    def look(folder):
        arrays = bt.load(folder)[:].values(True, True)
        return "whole" if len(arrays) == 8 and len(np.unique(arrays)) == 1 else "mixed"

    seen = collections.Counter()
    os.waitpid(start("m", [0]), 0)
    writer = start("m", range(1, 40))
    while not os.waitpid(writer, os.WNOHANG)[0]:
        seen[look("m")] += 1
    for attempt in range(15):
        for writer in [start(f"m{{attempt}}", [value]) for value in (1, 2)]:
            os.waitpid(writer, 0)
        seen[look(f"m{{attempt}}")] += 1
    print(json.dumps(seen))
"""


@pytest.mark.parametrize("shards", [False, True])
def test_a_reader_sees_one_save_beside_one_writer_or_two(shards):
    assert list(json.loads(run_script(RACE.format(shards=shards)))) == ["whole"]


EVERY_WRITER = """
    import numpy as np
    import batchtree as bt

    def write_twice():
        for value in (1, 2):
            data = bt.TensorDict({"x": np.full(3, value)}, [3])
            data.memmap("memmap")
            with bt.DatasetWriter("shards") as writer:
                writer.append(data)
            bt.save(data, "memmap/a.npz")
        print([int(bt.load(path)["x"][0]) for path in ("memmap", "shards", "memmap/a.npz")])
"""

# What NFS and many FUSE file systems answer.
PLAIN_FILE_SYSTEM = """
#include <errno.h>
#include <stdio.h>
static int refuse(int error) { errno = error; return -1; }
int renameat2(int a, const char* from, int b, const char* to, unsigned flags) {
  return flags ? refuse(EINVAL) : renameat(a, from, b, to);
}
int flock(int file, int operation) { return refuse(ENOSYS); }
int link(const char* from, const char* to) { return refuse(EPERM); }
int fsync(int file) { return refuse(EINVAL); }
"""


def test_writers_need_no_exchange_no_lock_and_no_link(tmp_path, monkeypatch):
    Path("plain.c").write_text(PLAIN_FILE_SYSTEM)
    subprocess.run(["cc", "-shared", "-fPIC", "plain.c", "-o", "plain.so"], check=True, timeout=60)
    monkeypatch.setenv("LD_PRELOAD", f"{os.environ.get('LD_PRELOAD', '')} {tmp_path / 'plain.so'}")
    assert run_script(EVERY_WRITER + "\n    write_twice()") == "[2, 2, 2]"


def test_writers_need_not_write_to_the_parent_folder(monkeypatch):
    with tempfile.TemporaryDirectory() as parent:
        monkeypatch.chdir(parent)
        for name in ("memmap", "shards"):
            Path(name).mkdir()
            Path(name).chmod(0o777)
        Path(parent).chmod(0o555)
        as_a_user = """
    import os
    if os.getuid() == 0:
        os.setuid(65534)
    write_twice()
    """
        assert run_script(EVERY_WRITER + as_a_user) == "[2, 2, 2]"


@pytest.mark.parametrize("name", WRITERS)
def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch, name):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    WRITERS[name](filled(1), f"~/{name}")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert bt.load(Path("~", name))["x"].tolist() == [1] * 3


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("path", [3, "", "a\0b"])
def test_what_is_not_a_path_is_refused(name, path):
    with pytest.raises(bt.Error, match="expected a path but got"):
        WRITERS[name](filled(1), path)


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_a_writer_that_is_never_closed_warns(in_a_cycle):
    writer = bt.DatasetWriter("data", shard_bytes=100)
    writer.append({"x": np.arange(100)})
    writer.itself = writer if in_a_cycle else None
    holder = [writer]
    del writer
    with pytest.warns(UserWarning, match="never closed"):
        holder.clear() or gc.collect()
    assert not Path("data").exists()


def test_a_writer_that_is_open_at_exit_warns():
    script = "import batchtree as bt; writer = bt.DatasetWriter('data'); writer.append({'x': [1]})"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "never closed" in result.stderr


@pytest.mark.parametrize("seed", range(5))
def test_no_shard_of_several_rows_is_larger_than_asked(seed):
    random = np.random.default_rng(seed)
    rows = [
        bytes(size) for size in np.sort(random.pareto(0.7, 400).clip(0, 9000).astype(int))[:: seed % 2 or -1]
    ]
    with bt.DatasetWriter("data", shard_bytes=4096) as writer:
        for part in np.split(np.arange(400), np.sort(random.integers(0, 400, 3))):
            if len(part):
                writer.append({"row": [rows[i] for i in part]})
    for shard in json.loads(Path("data/manifest.json").read_text())["shards"]:
        assert shard["rows"] == 1 or bt.load(f"data/{shard['file']}")["row"].values.nbytes <= 4096
    assert list(bt.open_dataset("data")["row"]) == rows


DAEMON = """
    import sys, threading
    import numpy as np
    import batchtree as bt

    data, saved = bt.TensorDict({"x": np.zeros((500, 1000), "f4")}, [500]), threading.Event()

    def keep_saving(name):
        while True:
            if "." in name:
                bt.save(data, name, progress=lambda share: None)
            elif name == "memmap":
                data.memmap(name)
            else:
                with bt.DatasetWriter(name) as writer:
                    writer.append(data)
            saved.set()

    threading.Thread(target=keep_saving, args=sys.argv[1:], daemon=True).start()
    assert saved.wait(60)
"""


@pytest.mark.parametrize("name", ["a.safetensors", "a.npz", "memmap", "shards"])
def test_exit_during_a_daemon_threads_save_is_clean(tmp_path, name):
    for _ in range(3):
        command = [sys.executable, "-c", textwrap.dedent(DAEMON), name]
        result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
        assert (result.returncode, result.stderr, len(bt.load(name))) == (0, "", 500)
        assert not list(tmp_path.rglob(".batchtree-*"))


def test_an_object_member_of_an_npz_is_left_out_with_a_warning():
    np.savez("a.npz", x=np.arange(2), settings={"rate": 1}, y=np.ones(2))
    with pytest.warns(UserWarning, match="settings"):
        assert list(bt.load("a.npz").keys()) == ["x", "y"]
