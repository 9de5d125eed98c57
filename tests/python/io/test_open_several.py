"""Datasets of several files: which belong, in what order, and what happens when they differ or change."""

import decimal
import os
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import zarr

import batchtree as bt


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, **columns):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    pq.write_table(pa.table(columns), path)


def lists(source, **options):
    return {key: x.tolist() for key, x in bt.open_dataset(source, **options)[:].flatten_keys().items()}


def write_links(folder):
    with h5py.File(folder / "other.h5", "w") as file:
        file["x"] = [7, 8, 9]
    with h5py.File(folder / "main.h5", "w") as file:
        file["x"], file["link"] = [1, 2, 3], h5py.ExternalLink("other.h5", "/x")
        file["soft"] = h5py.SoftLink("/link")
        layout = h5py.VirtualLayout((3,), "i8")
        layout[:] = h5py.VirtualSource("other.h5", "x", (3,))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("raw", data=[4, 5, 6], external=str(folder / "raw.bin"))


def test_what_a_remote_hdf5_file_keeps_elsewhere_is_refused(nginx):
    write_links(nginx.root)
    url = nginx.url + "/main.h5"
    assert lists(url, columns="x") == {"x": [1, 2, 3]}
    for name in ("link", "soft", "virtual", "raw"):
        with pytest.raises(bt.FileFormatError, match=rf"'{name}' is .* this machine.*columns=\['x'\]"):
            bt.open_dataset(url, columns=["x", name])
    with pytest.raises(bt.FileFormatError, match="'link' is a link"):
        bt.open_dataset(url, episodes="l*")


@pytest.mark.parametrize("name", ["link", "virtual"])
def test_a_missing_source_of_an_hdf5_array_is_named(tmp_path, name):
    (folder := tmp_path / "d").mkdir()
    write_links(folder)
    assert lists("d/main.h5")[name] == [7, 8, 9]
    opened = bt.open_dataset("d/main.h5", columns=name)
    os.remove("d/other.h5")
    for read in (lambda: opened[:], lambda: bt.open_dataset("d/main.h5", columns=name)):
        with pytest.raises(bt.FileFormatError, match=r"other\.h5"):
            read()
    assert lists("d/main.h5", columns="x") == {"x": [1, 2, 3]}


def test_a_parquet_file_may_be_named_after_its_codec():
    write("d/a.parquet", id=[1])
    write("d/b.parquet.gzip", id=[2])
    assert lists("d") == lists("d/*") == {"id": [1, 2]}


def test_partitions_are_the_same_however_the_files_are_named(nginx):
    for year, code in [(2023, "007"), (2024, "7")]:
        write(f"{nginx.root}/d/year={year}/city=New%20York{year}/zip={code}/0.parquet", id=[1])
    expected = {"id": [1, 1], "year": [2023, 2024], "city": ["New York2023", "New York2024"]}
    for root in (f"{nginx.root}/d", nginx.url + "/d"):
        for source in (f"{root}/", f"{root}/year=*", f"{root}/*/*/*/*.parquet"):
            assert lists(source) == expected | {"zip": ["007", "7"]}


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: torch.utils.data.Subset(rows, range(7))])
def test_a_state_resumes_on_a_copy_but_not_on_another_order(nginx, wrap):
    for number in range(2):
        write(f"d/{number}/part.parquet", id=np.arange(4) + 4 * number)
    shutil.copytree("d", nginx.root / "copy")

    def loader(source):
        return bt.DataLoader(wrap(bt.open_dataset(source)), 2, shuffle=True, seed=0)

    next(batches := iter(first := loader("d")))
    state, resumed = first.state_dict(), loader(nginx.url + "/copy/{0..1}/part.parquet")
    resumed.load_state_dict(state)
    assert [batch["id"].tolist() for batch in resumed] == [batch["id"].tolist() for batch in batches]
    with pytest.raises(bt.ArgumentError, match="different dataset"):
        loader("d/{1..0}/part.parquet").load_state_dict(state)


def test_a_zarr_that_changes_after_opening_is_an_error():
    array = zarr.open_group("a.zarr", mode="w").create_array("id", shape=(4,), chunks=(2,), dtype="i4")
    array[:2] = [1, 2]
    assert lists("a.zarr") == {"id": [1, 2, 0, 0]}
    for change in (lambda: array.__setitem__(0, 5), lambda: shutil.rmtree("a.zarr/id/c")):
        opened = bt.open_dataset("a.zarr")
        change()
        with pytest.raises(bt.FileFormatError, match=r"id/c/0': it has (changed|gone)"):
            opened[:]


@pytest.mark.filterwarnings("ignore:the nulls in")
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([{"a": 1}], [{"a": 4, "c": 5}], {"x.a": [1, 4], "x.c": [0, 5], "x.c_null": [True, False]}),
        ([[{"a": 1}]], [[{"a": 4, "c": 5}]], {"x.a": [[1], [4]], "x.c": [[0], [5]], "x.c_null": [1, 0]}),
        (pa.array(["a"]).dictionary_encode(), ["b"], {"x": ["a", "b"]}),
        (["b"], pa.array(["a"]).dictionary_encode(), {"x": ["b", "a"]}),
        ([decimal.Decimal("1.25")], [2**62], {"x": [1.25, 2.0**62]}),
    ],
)
def test_files_whose_types_differ(first, second, expected):
    write("d/a.parquet", x=first)
    write("d/b.parquet", x=second)
    assert lists("d") == expected


def test_files_of_episodes_go_by_their_numbers():
    for number in (1, 2, 10):
        with h5py.File(f"episode_{number}.hdf5", "w") as file:
            file["x"] = [number]
    assert (
        lists(".", episodes="/") == lists("*.hdf5", episodes="/") == {"x": [1, 2, 10], "episode": [0, 1, 2]}
    )


def test_skipping_names_a_file_that_has_gone():
    write("d/a.parquet", id=[1])
    write("d/b.parquet", id=[2])
    opened = bt.open_dataset("d")
    os.remove("d/b.parquet")
    with pytest.warns(UserWarning, match=r"b\.parquet"):
        assert [batch["id"].tolist() for batch in bt.DataLoader(opened, 1, on_error="skip")] == [[1]]
