import json
import os
import pickle
import resource
import shutil
import zlib

import numpy as np
import pytest
import safetensors.numpy
import torch

import batchtree as bt
import batchtree.torch
from batchtree import transforms as T
from support import FIXTURES
from support.files import described


def rows_of(count):
    numbers = np.arange(count)
    return bt.TensorDict(
        {
            "image": bt.Tensor(
                (numbers[:, None] + np.arange(12)).astype("u1").reshape(-1, 3, 2, 2)
            ).to_format("nchw"),
            "next": bt.TensorDict({"obs": np.stack([numbers, -numbers], 1) / 2}, [count, 2]),
            "id": numbers,
        },
        [count],
        names=["row"],
    )


def written(folder, data, shard_bytes=200, step=7):
    with bt.DatasetWriter(folder, shard_bytes=shard_bytes) as writer:
        for row in range(0, max(len(data), 1), step):
            writer.append(data[row : row + step])
    return bt.open_dataset(folder)


@pytest.mark.parametrize("seed", range(12))
def test_batches_equal_those_from_memory(tmp_path, seed):
    rng = np.random.default_rng(seed)
    data = rows_of(int(rng.integers(1, 700)))
    if seed % 3 == 0:
        data["text"] = bt.Tensor([[f"row {i}"] for i in range(len(data))])
        data["packed"] = bt.Tensor(data["id"][:, None] % 7 * [1, -1, 0]).to("dual_int4")
    dataset = written(tmp_path, data, int(2 ** rng.uniform(9, 16)), [1, 50, 1000][seed // 4])
    assert described(dataset[:]) == described(data)
    options = {
        "seed": seed,
        "shuffle": [True, "blocks"][seed % 2],
        "transforms": {"image": T.RandomHorizontalFlip()},
    }
    ours, theirs = (
        [described(batch) for batch in bt.DataLoader(each, 33, framework="batchtree", **options)]
        for each in (dataset, data)
    )
    assert ours == theirs


def test_thousands_of_shards_need_no_descriptors_and_stay_native(tmp_path):
    written(tmp_path, rows_of(1), 1)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    [shard] = manifest["shards"]
    for number in range(3000):
        os.link(tmp_path / shard["file"], tmp_path / str(number))
    shards = [shard | {"file": str(number)} for number in range(3000)]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | {"rows": 3000, "shards": shards}))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 200, limits[1]))
    try:
        loader = bt.DataLoader(bt.open_dataset(tmp_path, verify=True), 256, shuffle=True)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert sum(len(batch) for batch in loader) == 3000
    assert "read and stacked" not in loader.explain()
    assert "fused" in loader.explain()


def test_indexing(tmp_path):
    data = rows_of(40)
    dataset = written(tmp_path, data)
    for index in (
        3,
        -1,
        np.int8(5),
        slice(30, 2, -7),
        slice(0, 0),
        [39, 0, 39, -5],
        data["id"] % 3 == 0,
        torch.tensor([4, 2]),
    ):
        assert described(dataset[index]) == described(data[index])
    assert dataset["next", "obs"].tolist() == data["next", "obs"].tolist()
    assert [int(row["id"]) for row in dataset] == list(range(40))
    assert len(dataset[[]]) == 0
    for index, error in [(40, IndexError), (1.5, IndexError), ([[0]], IndexError), ("nope", KeyError)]:
        with pytest.raises(error):
            dataset[index]


def test_it_is_a_dataset_like_any_other(tmp_path):
    written(tmp_path, rows_of(40).set("done", np.arange(40) % 10 == 9))
    dataset = batchtree.torch.open_dataset(tmp_path)
    part = torch.utils.data.Subset(torch.utils.data.ConcatDataset([dataset, dataset]), [70, 2])
    batch = next(iter(batchtree.torch.DataLoader(part, 2)))
    assert (type(batch), batch["id"].tolist()) == (batchtree.torch.TensorDict, [30, 2])
    windows = next(iter(bt.DataLoader(bt.Windows(dataset, 9, ends="done"), 3)))
    assert windows["id"][:, 0].tolist() == [0, 1, 10]
    workers = batchtree.torch.DataLoader(dataset, 25, num_workers=1, collate_fn=lambda rows: rows["id"])
    assert torch.cat(list(workers)).tolist() == list(range(40))


def test_other_tools_can_read_the_shards_and_check_them(tmp_path):
    written(tmp_path, rows_of(40))
    shards = json.loads((tmp_path / "manifest.json").read_text())["shards"]
    assert [shard["rows"] for shard in shards] == [5] * 8
    ids = [safetensors.numpy.load_file(tmp_path / shard["file"])["id"] for shard in shards]
    assert np.concatenate(ids).tolist() == list(range(40))
    assert all(zlib.crc32((tmp_path / shard["file"]).read_bytes()) == shard["crc32"] for shard in shards)


def test_version_1_and_its_pickle_open(monkeypatch):
    monkeypatch.chdir(FIXTURES)
    pickled = pickle.loads((FIXTURES / "dataset-1.pickle").read_bytes())
    for dataset in (bt.open_dataset("dataset-1", verify=True), pickled):
        assert (dataset.num_shards, described(dataset[:])) == (2, described(rows_of(7)))


def test_a_pickle_is_the_path_and_knows_when_the_data_changed(tmp_path):
    pickled = pickle.dumps(written(tmp_path, rows_of(500), 10**6))
    assert len(pickled) < 1000
    assert pickle.loads(pickled)[499]["id"] == 499
    written(tmp_path, rows_of(500), 10**6)
    with pytest.raises(bt.FileFormatError, match="changed"):
        pickle.loads(pickled)


def test_no_rows_keep_their_fields(tmp_path):
    assert described(written(tmp_path, rows_of(0))[:]) == described(rows_of(0))
    bt.DatasetWriter(tmp_path).close()
    assert list(bt.DataLoader(bt.open_dataset(tmp_path), shuffle="blocks")) == []


def test_batches_are_copied_and_a_bad_one_changes_nothing(tmp_path):
    x = np.zeros((2, 3), "f4")
    with bt.DatasetWriter(tmp_path) as writer:
        writer.append({"x": x, "s": ["a", "b"]})
        x += 1
        for batch, cause in [
            ({"x": x}, '"s".*missing'),
            ({"x": x, "s": ["a", "b"], "y": x}, '"y"'),
            ({"x": x[:, :2], "s": ["a", "b"]}, r'"x".*\[3\].*\[2\]'),
            ({"x": x.astype("f8"), "s": ["a", "b"]}, '"x".*float32.*float64'),
            ({"x": x, "s": ["a"]}, "share their first size"),
            ({"x": x, "s": [{}, {}]}, '"s"'),
            (x, "by name"),
        ]:
            with pytest.raises(bt.Error, match=cause):
                writer.append(batch)
        writer.append({"s": np.array(["c", "d"]), "x": torch.from_numpy(x)})
    whole = bt.open_dataset(tmp_path)[:]
    assert (whole["x"][:, 0].tolist(), list(whole["s"].tolist())) == ([0, 0, 1, 1], list("abcd"))
    with pytest.raises(ValueError, match="closed"):
        writer.append({"x": x})


def test_the_old_dataset_stands_until_close_and_strays_stay(tmp_path):
    written(tmp_path, rows_of(10))
    (tmp_path / "shard-mine.safetensors").write_text("mine")
    before = sorted(os.listdir(tmp_path))
    writer = bt.DatasetWriter(tmp_path, shard_bytes=100)
    writer.append(rows_of(50))
    assert len(bt.open_dataset(tmp_path)) == 10
    with pytest.raises(OSError, match="another writer"):
        bt.DatasetWriter(tmp_path)
    with pytest.raises(ZeroDivisionError), writer:
        _ = 1 / 0
    assert sorted(os.listdir(tmp_path)) == before
    assert written(tmp_path, bt.open_dataset(tmp_path)[:3]).num_shards == len(os.listdir(tmp_path)) - 2 == 1


def test_another_programs_manifest_is_not_replaced(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "an app"}')
    with pytest.raises(bt.FileFormatError, match="not the manifest"):
        bt.DatasetWriter(tmp_path)


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def other_fields(manifest, shard):
    bt.save(rows_of(2).exclude("id"), shard)
    manifest["shards"][1].update(bytes=shard.stat().st_size, crc32=zlib.crc32(shard.read_bytes()))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda manifest, shard: manifest.update(version=2), "manifest.json.*version 2"),
        (lambda manifest, shard: manifest.update(rows=8), "manifest.json.*add up"),
        (lambda manifest, shard: manifest["shards"][1].update(file=str(shard)), "inside the folder"),
        (
            lambda manifest, shard: manifest["shards"][1].update(file=f"../data/{shard.name}"),
            "inside the folder",
        ),
        (lambda manifest, shard: manifest["shards"][0].update(file=shard.name), "twice"),
        (
            lambda manifest, shard: (manifest.update(rows=8), manifest["shards"][1].update(rows=3)),
            "00001.*2 rows",
        ),
        (lambda manifest, shard: shard.unlink(), "00001.*missing"),
        (lambda manifest, shard: os.truncate(shard, 100), "00001.*truncated"),
        (lambda manifest, shard: flip_last_byte(shard), "00001.*checksum"),
        (other_fields, '00001.*"id".*missing'),
    ],
)
def test_bad_datasets_are_named_with_the_cause(tmp_path, damage, cause):
    folder = shutil.copytree(FIXTURES / "dataset-1", tmp_path / "data")
    manifest = json.loads((folder / "manifest.json").read_text())
    damage(manifest, folder / manifest["shards"][1]["file"])
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(bt.FileFormatError, match=cause):
        bt.open_dataset(folder, verify=True)
