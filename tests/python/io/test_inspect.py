"""`inspect` describes every source from its metadata, and fails over no column."""

import json
from pathlib import Path

import datasets
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import zarr
from PIL import Image

from batchtree._cli import main

TABLE = pa.table(
    {
        "n": [1, None, None],
        "image": [{"bytes": b"x", "path": None}] * 3,
        "tokens": [[1], [], None],
        "blobs": [[b"x"]] * 3,
        "uneven": [[[1], [2, 3]]] * 3,
        "at": np.arange(3).astype("M8[ms]"),
    }
)


@pytest.fixture
def inspect(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def inspect(*arguments):
        assert main(["inspect", *arguments]) == 0, capsys.readouterr().err
        shown = capsys.readouterr().out
        return json.loads(shown) if "--json" in arguments else shown

    return inspect


def test_a_parquet_file_is_described_by_its_footer_alone(inspect):
    pq.write_table(TABLE, "t.parquet", row_group_size=2)
    content = Path("t.parquet").read_bytes()
    pages = len(content) - 12 - int.from_bytes(content[-8:-4], "little")
    Path("t.parquet").write_bytes(content[:4] + bytes(pages) + content[4 + pages :])
    summary = inspect("t.parquet", "--json")
    entries = summary["entries"]
    assert (summary["batch_size"], summary["stored_bytes"]) == ([3], len(content))
    assert (entries["n"]["nulls"], entries["at"]["dtype"], entries["at"]["bytes"]) == (
        2,
        "datetime64[ms]",
        24,
    )
    assert (entries["tokens"]["shape"], entries["tokens"]["nulls"]) == ([3, None], None)
    assert "not supported" in entries["blobs"]["refused"]
    assert "stored  2 nulls" in inspect("t.parquet")
    assert main(["inspect", "t.parquet", "--verify"]) == 1


@pytest.mark.parametrize("source", ["t.parquet", "t.arrow", "folder"])
def test_verify_counts_the_nulls_and_passes_by_the_columns_that_cannot_be_loaded(inspect, source):
    pq.write_table(TABLE, "t.parquet")
    pyarrow.feather.write_feather(TABLE, "t.arrow")
    pq.write_to_dataset(TABLE.append_column("year", [[1, 1, 2]]), "folder", ["year"])
    assert inspect(source, "--json")["entries"]["at"]["shape"] == [3]
    summary = inspect(source, "--json", "--verify")
    entries = summary["entries"]
    assert (summary["verified"], summary["batch_size"]) == (True, [3])
    assert [entries[key]["nulls"] for key in ("n", "tokens", "at")] == [2, 1, 0]
    assert "inner lists" in entries["uneven"]["refused"]


def test_a_damaged_footer_does_not_end_the_process(inspect):
    pq.write_table(pa.table({"n": [1, None], "s": ["a", None]}), "t.parquet", store_schema=False)
    content = Path("t.parquet").read_bytes()
    statuses = set()
    for place in range(len(content) - 8 - int.from_bytes(content[-8:-4], "little"), len(content) - 8):
        # It is another physical type, or makes a column required.
        if content[place] in (2, 4):
            Path("t.parquet").write_bytes(
                content[:place] + bytes([content[place] - 2]) + content[place + 1 :]
            )
            statuses |= {main(["inspect", "t.parquet"]), main(["convert", "t*.parquet", "t.npz"])}
    assert statuses == {0, 1}


def test_a_csv_file_shows_its_nulls_and_its_doubts(inspect):
    Path("t.csv").write_text("n;day\n1;01/02/2024\n;02/01/2024\n")
    lines = inspect("t.csv").splitlines()
    assert lines[:2] == ["t.csv (CSV): batch_size=[2]  31 B stored", "  n: int64  [2]  16 B  1 null"]
    assert "cannot be loaded: '01/02/2024' in line 2" in lines[2]


def test_classes_and_the_size_of_image_files(inspect):
    for name in ("heron", "otter"):
        Path("photos", name).mkdir(parents=True)
        Image.effect_noise((32, 32), 50).save(f"photos/{name}/1.png")
    size = sum(path.stat().st_size for path in Path("photos").rglob("*.png"))
    assert inspect("photos", "--json")["entries"]["image"]["bytes"] == size
    assert main(["convert", "photos", "shards"]) == 0
    features = datasets.Features({"label": datasets.ClassLabel(names=["heron", "otter"])})
    pq.write_table(datasets.Dataset.from_dict({"label": [1]}, features).data.table, "t.parquet")
    for source in ("photos", "shards", "t.parquet"):
        assert "2 classes: heron, otter" in inspect(source)


def test_arrays_of_any_length_and_type_are_listed_without_being_read(inspect):
    with h5py.File("a.h5", "w") as file:
        for number, rows in enumerate((2, 3)):
            file[f"demo_{number}/x"] = np.zeros((rows, 4), "f4")
            file[f"demo_{number}/odd"] = np.zeros(rows, "V3")
        file.create_dataset("huge", (2**40, 8), "u1", chunks=(1024, 8))
    entries = inspect("a.h5", "--json")["entries"]
    assert (entries["huge"]["bytes"], entries["demo_1"]["batch_size"]) == (2**43, [3])
    assert "no field can" in entries["demo_0"]["entries"]["odd"]["refused"]
    joined = inspect("a.h5", "--json", "--episodes", "demo_*", "--verify")
    assert (joined["batch_size"], joined["entries"]["x"]["bytes"]) == ([5], 80)
    zarr.open_group("a.zarr", mode="w").create_array("x", shape=(2**40,), chunks=(1024,), dtype="i2")
    summary = inspect("a.zarr", "--json")
    assert (summary["bytes"], 0 < summary["stored_bytes"] < 9999) == (2**41, True)
