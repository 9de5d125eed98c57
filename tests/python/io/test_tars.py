"""WebDataset's tars, against its own writer and reader."""

import gzip
import io
import os
import pickle
import subprocess
import tarfile

import numpy as np
import pytest
import torch
import webdataset
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import batchtree as bt
import batchtree.torch
from batchtree import transforms as T
from batchtree._cli import main
from batchtree._io import tars
from support.runs import examples


def write(path, samples, **options):
    with webdataset.TarWriter(str(path), **options) as writer:
        for sample in samples:
            writer.write(sample)
    return path


def write_members(path, members, mode="w"):
    with tarfile.open(path, mode, format=tarfile.GNU_FORMAT) as tar:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    return path


def numbered(first, end):
    for row in range(first, end):
        picture = Image.new("RGB", (12 + row % 3, 10), (row, 0, 0))
        arrays = {"npy": np.full((2, 3), row, "f4"), "ids.npy": np.arange(row % 4, dtype="i2")}
        yield {"__key__": f"a.b/{row:04}", "png": picture, "cls": row - 2, "txt": "é" * row} | arrays


def assert_as_webdataset(rows, source):
    samples = list(webdataset.WebDataset(str(source), shardshuffle=False))
    assert len(rows) == len(samples)
    assert set(rows.keys()) == set(samples[0]) - {"__url__", "__local_path__"}
    for number, sample in enumerate(samples):
        for key in rows.keys():  # noqa: SIM118
            expected = sample[key]
            if key.endswith(("cls", "txt", "npy")):
                expected = webdataset.autodecode.basichandlers(key, expected)
            if isinstance(expected, np.ndarray):
                native = expected.astype(expected.dtype.newbyteorder("="))
                np.testing.assert_array_equal(rows[key][number], native, strict=True)
            else:
                assert rows[key][number] == expected


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tars")
    for part in range(3):
        write(folder / f"part-{part:03}.tar", numbered(20 * part, 20 * part + 20))
    (folder / "sizes.json").write_text("{}")
    return folder


@pytest.mark.parametrize("name", ["", "part-*", "part-{000..002}.tar"])
def test_the_rows_are_webdatasets(folder, name):
    data = bt.open_dataset(folder / name)
    for rows in (data[:], bt.load(folder / name), pickle.loads(pickle.dumps(data))[:]):
        assert_as_webdataset(rows, folder / "part-{000..002}.tar")
    assert (data[7]["cls"], data["cls"].dtype, data[:5]["npy"].shape) == (5, np.int64, (5, 2, 3))


@settings(max_examples=examples(60))
@given(
    st.lists(
        st.text("ab/é _", min_size=1, max_size=130).map("x{}x".format), min_size=1, max_size=6, unique=True
    ),
    st.sampled_from(["GNU_FORMAT", "PAX_FORMAT"]),
    st.sampled_from([".tar", ".tar.gz", ".tgz"]),
    st.sampled_from(["<f4", ">i2", "?", "c8", "f2"]),
    st.sampled_from([(), (0,), (3,), (2, 3)]),
    st.integers(0, 1100),
)
def test_names_sizes_and_arrays_of_every_kind(tmp_path_factory, keys, form, ending, dtype, shape, size):
    values = np.random.default_rng(size)
    samples = [
        {
            "__key__": key,
            "Seg.BIN": values.bytes(size + row),
            "npy": values.integers(9, size=shape).astype(dtype).T,
        }
        for row, key in enumerate(keys)
    ]
    for sample in samples:
        sample["npy"] = np.asarray(sample["npy"])
    path = write(tmp_path_factory.mktemp("tar") / f"a{ending}", samples)
    if form == "GNU_FORMAT":
        # webdataset writes pax whatever it is asked for.
        with tarfile.open(path) as tar:
            members = [(member.name, tar.extractfile(member).read()) for member in tar]
        write_members(path, members, "w" if ending == ".tar" else "w:gz")
    assert_as_webdataset(bt.open_dataset(path)[:], path)
    assert_as_webdataset(bt.load(path), path)


def test_a_loader_decodes_shuffles_and_resumes_natively(folder):
    def loader():
        data = batchtree.torch.open_dataset(folder, ["png", "cls", "ids.npy"])
        steps = {"png": [T.DecodeImage(), T.CenterCrop(4)], "ids.npy": T.PadSequence()}
        return batchtree.torch.DataLoader(data, 16, shuffle=True, seed=1, transforms=steps)

    whole, stopped, resumed = list(loader()), loader(), loader()
    for batch in whole:
        assert torch.equal(batch["png"][:, 0, 0, 0].long(), batch["cls"] + 2)
    assert sorted(torch.cat([batch["cls"] for batch in whole]).tolist()) == list(range(-2, 58))
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    assert [batch["cls"].tolist() for batch in resumed] == [batch["cls"].tolist() for batch in whole[1:]]
    assert "Python" not in str(stopped.explain())


def test_a_folder_as_the_tar_program_packs_it(tmp_path):
    names = ["1.cls", "._1.jpg", "0.jpg", "README", "notes.md", ".DS_Store", "1.jpg", "0.cls", "link.jpg"]
    (tmp_path / "in").mkdir()
    for name in names[:-1]:
        (tmp_path / "in" / name).write_text(name[0] + "\n")
    (tmp_path / "in" / "link.jpg").symlink_to("0.jpg")
    members = [f"./in/{name}" for name in names]
    subprocess.run(["tar", "cf", "a.tar", "--no-recursion", "./in", *members], cwd=tmp_path, check=True)
    with pytest.warns(UserWarning, match="left out: 2 in all"):
        rows = bt.open_dataset(tmp_path / "a.tar")[:]
    assert {key: field.tolist() for key, field in rows.items()} == {
        "cls": [1, 0],
        "jpg": [b"1\n", b"0\n"],
        "__key__": ["./in/1", "./in/0"],
    }


def test_a_stem_that_comes_again_is_another_row(tmp_path):
    samples = [{"__key__": "ab"[row % 2], "cls": row} for row in range(4)]
    assert_as_webdataset(bt.load(write(tmp_path / "a.tar", samples)), tmp_path / "a.tar")


def test_a_missing_member_is_marked(tmp_path):
    first = {"__key__": "a", "cls": 4, "jpg": b"j", "npy": np.ones(2)}
    paths = [write(tmp_path / "0.tar", [first]), write(tmp_path / "1.tar", [{"__key__": "b", "png": b"p"}])]
    with pytest.warns(UserWarning, match=r'1 lack "cls" \(first "b" of ".*1\.tar"\)') as caught:
        rows = bt.open_dataset(paths)[:]
    assert len(caught) == 1
    assert [rows[key].tolist() for key in ("cls", "cls_null", "png", "png_null", "npy")] == [
        [4, 0],
        [False, True],
        [b"", b"p"],
        [True, False],
        [[1, 1], [0, 0]],
    ]
    either = bt.open_dataset(paths, ["jpg;png"])[:]
    assert {key: field.tolist() for key, field in either.items()} == {"jpg": [b"j", b"p"]}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([np.ones(2), np.ones(2, "f4")], '"1.npy" has float32, and those before it float64'),
        ([np.ones((2, 2)), np.ones((2, 3))], "only the first size may vary"),
        ([np.array(["a"]), np.array(["b"])], "only numbers"),
    ],
)
def test_arrays_that_are_no_field_can_be_left_out(tmp_path, arrays, message):
    path = write(
        tmp_path / "a.tar", [{"__key__": str(n), "npy": each, "cls": n} for n, each in enumerate(arrays)]
    )
    with pytest.raises(bt.FileFormatError, match=rf'a\.tar.*{message}.*columns=\["cls", "__key__"\]'):
        bt.open_dataset(path)
    assert bt.open_dataset(path, ["cls"])["cls"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tar: tar[:5000], "it is truncated"),
        (
            lambda tar: tar.rstrip(b"\0").ljust(-(-len(tar.rstrip(b"\0")) // 512) * 512, b"\0"),
            "was not closed",
        ),
        (lambda tar: gzip.compress(tar)[:-300], "cut short"),
        (lambda tar: b"<html>Not found</html>", "not a tar"),
        (lambda tar: b"BZh" + tar, "bzip2"),
        (lambda tar: b"", "it is empty"),
    ],
)
def test_a_broken_tar_is_named(folder, tmp_path, damage, message):
    (tmp_path / "bad.tar").write_bytes(damage((folder / "part-000.tar").read_bytes()))
    with pytest.raises(bt.FileFormatError, match=rf"bad\.tar.*{message}"):
        bt.open_dataset([folder / "part-000.tar", tmp_path / "bad.tar"])


def test_wrong_columns_and_members(folder, tmp_path):
    with pytest.raises(KeyError, match=r'no members "jpg"; they have .*"png"'):
        bt.open_dataset(folder, ["jpg"])
    with pytest.raises(bt.DTypeError, match="a list of extensions"):
        bt.open_dataset(folder, {"image": "png"})
    data = bt.open_dataset(write_members(tmp_path / "a.tar", [("0.cls", b" 1\n"), ("1.cls", b"cat")]))
    assert data[0]["cls"] == 1
    with pytest.raises(bt.FileFormatError, match=r'a\.tar": its member "1\.cls": expected an integer'):
        list(bt.DataLoader(data))


def test_a_large_tar_is_indexed_once_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(tars, "_KEPT_FROM_BYTES", 0)
    path = write_members(tmp_path / "a.tar", [("0.cls", b"1")])
    kept = []
    for _ in range(2):
        assert bt.open_dataset(path, cache_dir=tmp_path / "cache")["__key__"].tolist() == ["0"]
        kept.append([note.stat().st_ino for note in (tmp_path / "cache").rglob("*-note")])
    assert kept[0] == kept[1] != []
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        write_members(path, [("1.cls", b"1")])
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert bt.open_dataset(path, cache_dir=tmp_path / "cache")["__key__"].tolist() == ["1"]


def test_the_command_line(folder, tmp_path, capsys):
    main(["inspect", str(folder / "part-000.tar")])
    assert "ids.npy" in capsys.readouterr().out
    main(["convert", str(folder / "part-{000..002}.tar"), str(tmp_path / "shards")])
    assert_as_webdataset(bt.open_dataset(tmp_path / "shards")[:], folder / "part-{000..002}.tar")
