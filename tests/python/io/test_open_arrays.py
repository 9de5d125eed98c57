"""`open_dataset` over HDF5 and Zarr, against h5py and zarr."""

import pickle
import shutil
import warnings

import h5py
import numpy as np
import pytest
import zarr

import batchtree as bt
import batchtree.torch as btt
from batchtree._cli import main


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def some_arrays(rows=300, first=0):
    random = np.random.default_rng(first)
    return {
        "id": np.arange(first, first + rows),
        "obs/image": random.integers(0, 256, (rows, 8, 8, 3), np.uint8),
        "obs/state": random.random((rows, 5)).astype(">f4"),
        "done": np.arange(rows) == rows - 1,
    }


def write_hdf5(**options):
    def write(path, arrays):
        with h5py.File(path, "w", userblock_size=options.get("userblock_size")) as file:
            for name, array in arrays.items():
                file.create_dataset(name, data=array, compression=options.get("compression"))
            file.attrs["task"] = "lift"
        return lambda name: h5py.File(path)[name][:]

    return write


def write_zarr(version, shards=False):
    def write(path, arrays):
        root = zarr.open_group(path, mode="w", zarr_format=version, attributes={"task": "lift"})
        for name, array in arrays.items():
            sizes = {"chunks": (70, *array.shape[1:])} | (
                {"shards": (140, *array.shape[1:])} if shards else {}
            )
            root.create_array(name, data=array, **sizes)
        return lambda name: zarr.open(path, mode="r")[name][:]

    return write


WRITERS = {
    "HDF5": write_hdf5(),
    "HDF5 with a user block": write_hdf5(userblock_size=512),
    "compressed HDF5": write_hdf5(compression="gzip"),
    "Zarr 2": write_zarr(2),
    "Zarr 3 in shards": write_zarr(3, shards=True),
}


@pytest.mark.parametrize("is_remote", [False, True], ids=["local", "remote"])
@pytest.mark.parametrize("kind", WRITERS)
def test_rows_are_those_of_the_arrays(kind, is_remote, request, tmp_path):
    server = request.getfixturevalue("nginx") if is_remote else None
    theirs = WRITERS[kind]((server.root if server else tmp_path) / "data", some_arrays())
    source = f"{server.url}/data" if server else "data"
    dataset = bt.open_dataset(source, cache_dir="cache", cache_bytes=100_000)
    assert (len(dataset), dataset.metadata) == (300, {"task": "lift"})
    assert dataset.num_shards > 1
    shuffled = bt.cat(list(bt.DataLoader(dataset, 64, shuffle="blocks", native=True)))
    assert sorted(shuffled["id"]) == list(range(300))
    for rows in (shuffled, pickle.loads(pickle.dumps(dataset))[[-1, 5]], bt.load(source)):
        for name in some_arrays():
            np.testing.assert_array_equal(rows[tuple(name.split("/"))], theirs(name)[rows["id"]])
    assert shuffled["obs", "state"].dtype == np.float32


@pytest.mark.parametrize("kind", ["HDF5", "compressed HDF5", "Zarr 2"])
def test_episodes_are_joined_in_the_order_of_their_numbers(kind):
    lengths = {2: 5, 10: 3, 0: 4}
    episodes = {
        f"data/demo_{number}/{name}": array
        for number, rows in lengths.items()
        for name, array in some_arrays(rows, 100 * number).items()
    }
    WRITERS[kind]("demos", episodes | {"mask/train": np.arange(2)})
    with pytest.raises(bt.LengthError, match=r"episodes='data/demo_\*'"):
        bt.open_dataset("demos")
    with pytest.raises(KeyError, match="no group"):
        bt.open_dataset("demos", episodes="demo_*")
    dataset = bt.open_dataset("demos", ["id", "done"], episodes="data/demo_*")
    assert dataset["id"].tolist() == [0, 1, 2, 3, 200, 201, 202, 203, 204, 1000, 1001, 1002]
    assert dataset["episode"].tolist() == [0] * 4 + [1] * 5 + [2] * 3
    assert bt.load("demos", episodes="data/demo_*")["obs", "image"].shape == (12, 8, 8, 3)
    (batch,) = bt.DataLoader(bt.Windows(dataset, 4, ends="done"), 9, shuffle="blocks", native=True)
    assert sorted(batch["id"].tolist()) == [[0, 1, 2, 3], [200, 201, 202, 203], [201, 202, 203, 204]]


def test_each_file_may_be_an_episode():
    for number in range(2):
        WRITERS["HDF5"](f"episode_{number}.hdf5", some_arrays(2))
    assert bt.open_dataset(".", episodes="/")["episode"].tolist() == [0, 0, 1, 1]
    WRITERS["HDF5"]("episode_2.hdf5", some_arrays(2) | {"id": np.ones((2, 3))})
    with pytest.raises(bt.ShapeError, match=r"episode_2.*float64 \[3\] in 'id'"):
        bt.open_dataset(".")
    WRITERS["HDF5"]("episode_2.hdf5", {"id": np.arange(2)})
    with pytest.raises(KeyError, match=r"episode_2.*columns=\['id'\]"):
        bt.open_dataset(".")


def test_columns_choose_rename_and_stack():
    arrays = some_arrays(9) | {"ends": np.array([4, 9])}
    WRITERS["HDF5"]("a.h5", arrays)
    with pytest.raises(
        bt.LengthError, match=r"but 2 in 'ends'.*columns=\['done', 'id', 'obs/image', 'obs/state'\]"
    ):
        bt.open_dataset("a.h5")
    assert (bt.load("a.h5").batch_size, bt.load("a.h5")["ends"].tolist()) == ((), [4, 9])
    for name in ("obs/state", "obs.state"):
        assert list(bt.open_dataset("a.h5", [name])[0].keys(True, True)) == [("obs", "state")]
    row = bt.open_dataset("a.h5", {"seen": "obs", "pair": ["id", "done"]})[8]
    assert (row["seen", "image"].tolist(), row["pair"].tolist()) == (arrays["obs/image"][8].tolist(), [8, 1])
    with pytest.raises(KeyError, match=r"nope.*'obs/image'"):
        bt.open_dataset("a.h5", ["nope"])


def test_hdf5s_other_types_and_links():
    with h5py.File("other.h5", "w") as file:
        file["padding"], file["far"] = np.zeros(999), [5, 6]
    with h5py.File("a.h5", "w") as file:
        file["text"], file["fixed"], file["scalar"] = ["é", ""], np.array([b"ab", b"c"]), 3
        file.create_dataset("lists", (2,), h5py.vlen_dtype("i2"))[0] = [1, 2, 3]
        file["record"] = np.array([(1, [2, 3]), (4, [5, 6])], [("a", "u1"), ("b", "f8", 2)])
        file.create_dataset("unwritten", (2,), "i4", fillvalue=7)
        file["linked"], file["loop"] = h5py.ExternalLink("other.h5", "far"), file["/"]
    rows = bt.open_dataset("a.h5")[:].flatten_keys()
    assert {key: field.tolist() for key, field in rows.items()} == {
        "text": ["é", ""],
        "fixed": [b"ab", b"c"],
        "lists": [[1, 2, 3], []],
        "record.a": [1, 4],
        "record.b": [[2, 3], [5, 6]],
        "unwritten": [7, 7],
        "linked": [5, 6],
    }
    with h5py.File("a.h5", "a") as file:
        file.create_dataset("references", (2,), h5py.ref_dtype)
    with pytest.raises(bt.DTypeError, match=r"'references' holds object.*columns=\['fixed'"):
        bt.open_dataset("a.h5")


def test_zarrs_lone_arrays_strings_and_zip_files():
    zarr.create_array("lone.zarr", data=np.arange(6).reshape(3, 2))
    assert (
        bt.open_dataset("lone.zarr")["data"].tolist()
        == bt.load("lone.zarr").tolist()
        == [[0, 1], [2, 3], [4, 5]]
    )
    zarr.open_group("text.zarr", mode="w").create_array("name", shape=(2,), dtype=str)[:] = ["é", "b"]
    shutil.make_archive("text.zarr", "zip", "text.zarr")
    assert bt.open_dataset("text.zarr.zip")["name"].tolist() == ["é", "b"]


def test_a_zarr_array_that_would_be_unpickled_is_refused(tmp_path):
    zarr.create_array("a.zarr", data=np.arange(3), zarr_format=2, compressors=None)
    stored = tmp_path / "a.zarr" / ".zarray"
    stored.write_text(stored.read_text().replace('"filters": null', '"filters": [{"id": "pickle"}]'))
    with pytest.raises(bt.FileFormatError, match="pickle"):
        bt.open_dataset("a.zarr")


def test_a_plain_hdf5_array_is_mapped_so_that_any_shuffle_suits_it():
    for kind, mapped in (("HDF5", True), ("compressed HDF5", False)):
        WRITERS[kind](kind, {"x": np.arange(100_000)})
        with warnings.catch_warnings(record=True, action="always") as warned:
            next(iter(bt.DataLoader(bt.open_dataset(kind, cache_bytes=100_000), 64, shuffle=True)))
        assert bool(warned) != mapped


def test_damage_is_an_error_that_names_the_source(tmp_path):
    WRITERS["HDF5"]("a.h5", some_arrays())
    dataset, content = bt.open_dataset("a.h5"), (tmp_path / "a.h5").read_bytes()
    (tmp_path / "a.h5").write_bytes(content[: len(content) // 2])
    for work in (lambda: dataset[-1], lambda: bt.open_dataset("a.h5")):
        with pytest.raises(bt.FileFormatError, match=r"a\.h5"):
            work()
    WRITERS["Zarr 2"]("a.zarr", some_arrays())
    dataset = bt.open_dataset("a.zarr")
    (tmp_path / "a.zarr" / "id" / "0").write_bytes(b"damaged")
    with pytest.raises(bt.FileFormatError, match=r"a\.zarr"):
        dataset[0]
    shutil.rmtree("a.zarr")
    with pytest.raises(FileNotFoundError, match=r"a\.zarr"):
        dataset[-1]


def test_the_commands_take_them(capsys):
    WRITERS["compressed HDF5"](
        "a.h5", {f"demo_{i}/{key}": x for i in range(2) for key, x in some_arrays(5 + i).items()}
    )
    assert main(["inspect", "a.h5"]) == 0
    assert "demo_1" in capsys.readouterr().out
    assert main(["convert", "a.h5", "b.safetensors", "--episodes", "demo_*", "--columns", "obs/image"]) == 0
    assert bt.load("b.safetensors")["obs", "image"].shape == (11, 8, 8, 3)
    assert main(["preview", "a.h5", "--episodes", "demo_*", "-o", "grid.png"]) == 0


@pytest.mark.parametrize("load", [bt.load, btt.load])
@pytest.mark.parametrize("name", ["x.npy", "x.h5"])
def test_asking_for_a_mapping_that_writes_through_is_refused(load, name):
    np.save("x.npy", np.arange(3))
    with h5py.File("x.h5", "w") as file:
        file["x"] = np.arange(3)
    with pytest.raises(bt.ArgumentError, match="writes never reach the file"):
        load(name, mmap="r+")
