"""Files larger than the memory that the process may use."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchtree as bt
from support import run_script

pytestmark = pytest.mark.measures_memory


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    for path in tmp_path.rglob("*"):
        if path.is_file():
            path.unlink()


def test_a_file_larger_than_the_limit_on_data_is_mapped():
    np.lib.format.open_memmap("a.npy", "w+", "u1", (1 << 20, 1 << 14))[-1] = 7
    bt.TensorDict({"x": np.zeros(1 << 14, "u1")}).expand(1 << 20).memmap_like("folder")["x"][-1] = 7
    script = """
        import pickle, resource, warnings
        from multiprocessing.reduction import ForkingPickler
        import batchtree as bt, batchtree.torch as ours

        resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))
        with warnings.catch_warnings(record=True) as warned:
            lone = ours.load("a.npy")
        assert "read-only" in str(warned[0].message)
        td = pickle.loads(ForkingPickler.dumps(ours.TensorDict.load_memmap("folder")))
        batch = next(iter(ours.DataLoader(td, batch_sampler=[[-1 % len(td)]])))
        rows = [bt.load("a.npy")[-1], lone[-1], bt.load("folder")["x"][-1], td[-1]["x"], batch["x"][0]]
        print([row.tolist()[0] for row in rows])
    """
    assert run_script(script) == str([7] * 5)


ROWS, WIDTH = 3 << 10, 1 << 13


def write_source(name):
    """192 MiB of values."""
    x = np.broadcast_to(np.arange(ROWS)[:, None], (ROWS, WIDTH))
    if name.endswith((".parquet", ".arrow")):
        table = pa.table({"x": pa.FixedSizeListArray.from_arrays(x.ravel(), WIDTH)})
        if name.endswith(".parquet"):
            pq.write_table(table, name, compression=None, use_dictionary=False)
        else:
            with pa.ipc.new_file(name, table.schema) as writer:
                writer.write_table(table)
    elif name == "memmap":
        bt.TensorDict({"x": x}, [ROWS]).memmap(name)
    elif name == "shards":
        with bt.DatasetWriter(name) as writer:
            writer.append({"x": x})
    else:
        bt.save({"x": x}, name)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("a.safetensors", "b.npz"),
        ("a.npz", "shards --shard-bytes 8000000"),
        ("shards", "b.npy"),
        ("a.npy", "memmap --memmap"),
        ("memmap", "b.safetensors"),
        ("a.parquet", "b.safetensors"),
        ("a.arrow", "shards --shard-bytes 8000000"),
    ],
)
def test_the_commands_hold_only_part_of_a_file(source, target, monkeypatch):
    # Arrow's own allocator sets aside nearly as much as this file has.
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")
    write_source(source)
    script = f"""
        import re, pyarrow.parquet, pyarrow.compute
        from batchtree._cli import main

        def peak():
            return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) >> 10

        pyarrow.array([1]).to_numpy()
        before = peak()
        assert main(["inspect", "--verify", {source!r}]) == 0
        assert main(["convert", {source!r}, *{target.split()}]) == 0
        print(peak() - before)
    """
    # Arrow's own threads hold more or less of a Parquet file from run to run.
    assert int(run_script(script).split()[-1]) < (160 if source == "a.parquet" else 128)
    assert bt.load(target.split()[0])[[0, 1234, ROWS - 1]]["x"][:, -1].tolist() == [0, 1234, ROWS - 1]
