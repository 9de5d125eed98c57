import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import torch
from PIL import Image

import batchtree as bt
import batchtree.torch
from batchtree import transforms as T
from batchtree._cli import main
from support.files import described, safetensors_bytes, split_safetensors
from support.images import encoded, photograph


def varied(count, seed=0):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 9, count)
    fields = {
        "tokens": bt.Ragged([rng.integers(99, size=length) for length in lengths]),
        "audio": {"frames": bt.Ragged([rng.random((length, 2)) * 1j for length in lengths])},
        "text": bt.Ragged(["é" * length for length in lengths]),
        "blob": bt.Ragged([rng.bytes(length) for length in lengths]),
        "id": np.arange(count),
    }
    return bt.TensorDict(fields, [count])


@pytest.mark.parametrize("name", ["a.safetensors", "a.npz"])
@pytest.mark.parametrize("index", [slice(None), slice(3, 7), slice(0, 0), 4])
def test_round_trip(tmp_path, name, index):
    rows = varied(10)[index]
    bt.save(rows, tmp_path / name)
    loaded = bt.load(tmp_path / name)
    assert (loaded.batch_size, list(loaded.keys(True))) == (rows.batch_size, list(rows.keys(True)))
    for key in ("tokens", ("audio", "frames"), "text", "blob"):
        actual, expected = (each[key] for each in (loaded, rows))
        assert type(actual) is type(expected)
        assert actual == expected if isinstance(actual, str | bytes) else actual.tolist() == expected.tolist()


def test_alone_and_as_other_tools_see_it(tmp_path):
    bt.save(bt.Ragged([[9], [1, 2], [], [3]])[1:], tmp_path / "a.safetensors")
    loaded = batchtree.torch.load(tmp_path / "a.safetensors")
    assert (loaded.tolist(), type(loaded[0])) == ([[1, 2], [], [3]], torch.Tensor)
    arrays = safetensors.numpy.load_file(tmp_path / "a.safetensors")
    assert {name: x.tolist() for name, x in arrays.items()} == {
        "data": [1, 2, 3],
        "data.offsets": [0, 2, 2, 3],
    }


def test_formats_without_ragged_rows_say_so(tmp_path):
    for write in (lambda x: bt.save(x, tmp_path / "a.npy"), lambda x: x.memmap(tmp_path / "folder")):
        with pytest.raises(bt.DTypeError, match=r"tokens.*no ragged rows"):
            write(varied(3))
    assert not list(tmp_path.iterdir())


def test_bad_offsets_and_paths_are_refused(tmp_path):
    path = tmp_path / "a.safetensors"
    bt.save(bt.Ragged([b"ab", b"c"]), path)
    header, data = split_safetensors(path.read_bytes())
    path.write_bytes(safetensors_bytes(header, np.array([0, 2, 4]).tobytes() + data[24:]))
    with pytest.raises(bt.FileFormatError, match=r"a.safetensors.*offsets\[2\] is 4"):
        bt.load(path)
    header["__metadata__"]["batchtree"] = header["__metadata__"]["batchtree"].replace('"bytes"', '"files"')
    path.write_bytes(safetensors_bytes(header, data))
    with pytest.raises(bt.FileFormatError, match="other files"):
        bt.load(path)


@pytest.mark.parametrize("seed", range(6))
def test_sharded_batches_equal_those_from_memory(tmp_path, seed):
    data = varied(300 + seed, seed)
    with bt.DatasetWriter(tmp_path, shard_bytes=[900, 10**6][seed % 2]) as writer:
        for piece in data.split([1, 17, 400][seed // 2]):
            writer.append(piece)
    dataset = pickle.loads(pickle.dumps(bt.open_dataset(tmp_path, verify=True)))
    assert described(dataset[:]) == described(data)
    assert described(dataset[[299, 0, 150]]) == described(data[[299, 0, 150]])
    assert (dataset[7]["text"], dataset["blob"].tolist()) == (data["text"][7], data["blob"].tolist())
    options = {"shuffle": True, "seed": seed, "transforms": {"tokens": T.PadSequence(mask="mask")}}
    ours, theirs = ([described(batch) for batch in bt.DataLoader(x, 32, **options)] for x in (dataset, data))
    assert ours == theirs


def test_a_writer_takes_strings_in_every_form_and_a_loaders_batches(tmp_path):
    with bt.DatasetWriter(tmp_path, metadata={"source": "é"}) as writer:
        for texts in (["a", "b"], np.array(["c"]), bt.Tensor(["d"]), bt.Ragged(["e"])):
            writer.append({"text": texts, "x": np.ones(len(texts))})
        for kind in (bt.TensorDataset, lambda **fields: bt.TensorDict(fields, [1])):
            writer.append(next(iter(bt.DataLoader(kind(text=bt.Ragged(["f"]), x=np.ones(1))))))
        for wrong in (np.ones(1), [b"bytes"]):
            with pytest.raises(bt.DTypeError, match="text"):
                writer.append({"text": wrong, "x": np.ones(1)})
    dataset = bt.open_dataset(tmp_path)
    assert (next(iter(bt.DataLoader(dataset, 9)))["text"], dataset.metadata) == (
        list("abcdeff"),
        {"source": "é"},
    )


def test_blocks_are_sized_by_the_bytes_of_ragged_rows():
    rows = bt.Ragged.from_offsets(np.zeros(64 << 16, "u1"), np.arange(65) << 16)
    assert "blocks of 32 rows" in bt.DataLoader(bt.TensorDataset(rows), shuffle="blocks").explain()


def test_tables_give_ragged_columns_without_a_copy(tmp_path):
    columns = {"tokens": [[1, 2], [], [3]], "text": ["a", "", "é"], "blob": [b"\xff", b"", b"z"]}
    table = pa.table(columns)
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    for tree in (
        bt.from_table(table),
        bt.load(tmp_path / "a.parquet", "torch"),
        bt.from_table(table.to_pandas()),
    ):
        assert {name: tree[name].tolist() for name in columns} == columns
        batch = next(iter(bt.DataLoader(tree, 3, transforms={"tokens": T.PadSequence()})))
        assert (batch["tokens"].tolist(), batch["text"]) == ([[1, 2], [0, 0], [3, 0]], columns["text"])
    for name in columns:
        assert bt.from_table(table)[name].values.ctypes.data == table[name].chunk(0).buffers()[-1].address
    assert np.isnan(bt.from_table(pa.table({"x": [[1.0, None]]}))["x"][0]).tolist() == [False, True]


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(40):
        path = tmp_path / "photos" / ["cat", "é dog"][number % 2] / f"{number:02}.JPG"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded(photograph(40 + number, 90 - number), ["JPEG", "PNG"][number % 3 == 0]))
    return bt.datasets.image_folder("photos")


def test_convert_packs_a_folder_of_images(photos):
    assert main(["convert", "photos", "packed", "--shard-bytes", "20000"]) == 0
    assert main(["convert", "packed", "again"]) == 0
    options = {
        "shuffle": True,
        "seed": 1,
        "transforms": {"image": [T.DecodeImage(), T.RandomResizedCrop(16)]},
    }
    expected = [described(batch) for batch in bt.DataLoader(photos, 7, **options)]
    for packed in map(bt.open_dataset, ("packed", "again")):
        assert json.loads(packed.metadata["classes"]) == ["cat", "é dog"]
        assert [described(batch) for batch in bt.DataLoader(packed, 7, **options)] == expected
    assert bt.open_dataset("packed").num_shards > 5


def test_preview_decodes(photos):
    assert main(["convert", "photos", "packed"]) == 0
    for source in ("photos", "packed"):
        assert main(["preview", source, "-o", "grid.png", "-n", "4"]) == 0
        first = T.Compose([T.DecodeImage(), T.Resize(128), T.CenterCrop(128)])(photos["image"][0])
        assert np.array_equal(
            np.array(Image.open("grid.png"))[:128, :128], np.asarray(first).transpose(1, 2, 0)
        )


def test_verify_lists_every_broken_image(photos, tmp_path, capsys):
    assert main(["inspect", "photos", "--verify"]) == 0
    assert capsys.readouterr().out.endswith("verified\n")
    (tmp_path / "photos/cat/00.JPG").write_bytes(b"<html>")
    (tmp_path / "photos/é dog/37.JPG").write_bytes(photos["image"][38][:-200])
    assert main(["inspect", "photos", "--verify"]) == 1
    out, error = capsys.readouterr()
    assert ["cat/00.JPG" in out, "dog/37.JPG" in out, "broken images: 2" in error] == [True] * 3
    assert main(["convert", "photos", "packed", "--shard-bytes", "20000"]) == 0
    assert main(["inspect", "packed", "--verify", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert [line.split(":")[0] for line in report["broken"]] == ["row 0", "row 38"]
    assert report["entries"]["image"]["bytes"] == sum(map(len, photos["image"]))


def test_a_file_that_vanishes_leaves_the_old_dataset(photos, tmp_path):
    assert main(["convert", "photos", "packed"]) == 0
    (tmp_path / "photos/é dog/39.JPG").unlink()
    with (
        pytest.raises(FileNotFoundError, match=r"39\.JPG"),
        bt.DatasetWriter("packed", shard_bytes=9000) as writer,
    ):
        writer.append(photos)
    assert len(bt.open_dataset("packed", verify=True)) == 40
    assert len(list((tmp_path / "packed").iterdir())) == 2
