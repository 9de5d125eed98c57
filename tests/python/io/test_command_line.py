import html.parser
import importlib.metadata
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from PIL import Image

import batchtree as bt
from batchtree._cli import main
from support import FIXTURES
from support.files import described, version_1

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 3, 6, 7), "u1")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bt.save({"label": np.arange(5), "next": {"image": IMAGES}}, "in.safetensors")
    return lambda *arguments: (main([str(each) for each in arguments]), *capsys.readouterr())


def test_inspect(run):
    assert run("inspect", "in.safetensors")[1].splitlines() == [
        "in.safetensors (safetensors): batch_size=[5]  670 B",
        "  label: int64  [5]  40 B",
        "  next: batch_size=[5]  630 B",
        "    image: uint8  [5, 3, 6, 7]  630 B",
    ]
    status, out, _ = run("inspect", FIXTURES / "dataset-1", "--json", "--verify")
    summary = json.loads(out)
    assert (status, summary["shards"], summary["batch_size"], summary["bytes"]) == (0, 2, [7], 252)
    assert summary["entries"]["image"] == {
        "shape": [7, 3, 2, 2],
        "dtype": "uint8",
        "bytes": 84,
        "format": "nchw",
    }
    assert list(json.loads(run("inspect", FIXTURES / "layout-1.npz", "--json")[1])["entries"]) == list(
        version_1(numpy_only=True).keys()
    )


def test_keys_stay_text_in_a_terminal_and_in_a_notebook(run):
    keys = ["\x1b[2J\n\u202e", '<img src=x onerror="a()">&amp;']
    bt.save(tree := bt.TensorDict({keys[0]: {keys[1]: np.ones(2)}}, [2], names=["<i>"]), "keys.npz")
    lines = run("inspect", "keys.npz")[1].splitlines()
    assert len(lines) == 3
    assert all(line.isprintable() for line in lines)
    tags, texts, parser = set(), [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(tree._repr_html_())
    assert tags == {"details", "summary", "code", "b", "div"}
    assert keys[1] in texts
    assert "packed" in version_1()._repr_html_()


def test_convert_through_every_format(run):
    steps = [
        ["shards"],
        ["a.npz", "--compress"],
        ["folder", "--memmap"],
        ["a.npy"],
        ["s", "--shard-bytes=0.3kB"],
        ["s"],
        ["b.safetensors"],
    ]
    source = "in.safetensors"
    for step in steps:
        status, _, said = run("convert", source, *step)
        notice = ["batchtree: replaced the dataset that was at 's'"] if step == ["s"] else []
        assert (status, said.splitlines()) == (0, notice)
        source = step[0]
    assert described(bt.load(source)) == described(bt.load("in.safetensors"))
    pq.write_table(pa.table({"x": [1.5], "s": ["a"]}), "a.parquet")
    assert run("convert", "a.parquet", "table")[0] == 0
    assert bt.load("table")["x"].tolist() == [1.5]


@pytest.mark.parametrize("target", [["b.npz"], ["b.safetensors"], ["shards"], ["folder", "--memmap"]])
def test_convert_keeps_the_name_of_a_lone_array(run, target):
    np.savez("a.npz", embedding=np.eye(2))
    assert run("convert", "a.npz", *target)[0] == 0
    readers = {"b.npz": np.load, "b.safetensors": safetensors.numpy.load_file}
    converted = readers.get(target[0], lambda path: bt.load(path)[:])(target[0])
    assert list(converted.keys()) == ["embedding"]


@pytest.mark.parametrize("target", [["b.npz"], ["b.safetensors"], ["folder", "--memmap"], ["shards"]])
def test_a_table_of_many_pieces_converts_as_it_loads(run, target):
    ids = np.arange(700_000)
    columns = {"id": ids, "point": pa.StructArray.from_arrays([ids / 2, ids % 3 == 0], ["x", "on"])}
    if "--memmap" not in target:
        columns["tokens"] = pa.ListArray.from_arrays(np.append(ids // 2, 350_000), ids[:350_000])
    pq.write_table(pa.table(columns), "a.parquet", row_group_size=250_000)
    assert run("convert", "a.parquet", *target)[0] == 0
    rows = np.linspace(0, len(ids) - 1, 999).astype(int)
    assert described(bt.load(target[0])[rows]) == described(bt.load("a.parquet")[rows])
    assert json.loads(run("inspect", "--json", "a.parquet")[1])["batch_size"] == [len(ids)]


def test_the_installed_command_draws_its_bar_on_a_terminal(run):
    [script] = importlib.metadata.entry_points(group="console_scripts", name="batchtree")
    assert script.load() is main
    ours, theirs = pty.openpty()
    subprocess.run(
        [sys.executable, "-m", "batchtree", "convert", "in.safetensors", "a.npy"], stderr=theirs, check=True
    )
    shown = os.read(ours, 9999).decode()
    os.close(ours), os.close(theirs)
    assert "  0%" in shown
    assert "100%" in shown


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (IMAGES, IMAGES.transpose(0, 2, 3, 1)),
        (IMAGES.transpose(0, 2, 3, 1) / 255, IMAGES.transpose(0, 2, 3, 1)),
        (IMAGES[:, :1] * 3.0 - 99, (IMAGES[:, 0] - IMAGES[:, 0].min()) / np.ptp(IMAGES[:, 0]) * 255),
        (IMAGES[:, 0] > 99, (IMAGES[:, 0] > 99) * 255),
    ],
)
def test_preview(run, stored, expected):
    bt.save({"label": np.arange(5), "x": stored}, "images.npz")
    assert run("preview", "images.npz", "-o", "grid.png") == (0, "", "")
    grid = np.asarray(Image.open("grid.png")).astype(int)
    assert grid.shape[:2] == (14, 25)
    assert np.abs(grid[8:14, 9:16] - expected[4]).max() <= 0.5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["inspect", "no\nfile"], "No such file"),
        (["inspect", "a.csv"], "line 3 has 1 cells"),
        (["convert", "in.safetensors", "a.pt"], "should end in"),
        (["convert", "uneven.npz", "shards"], "first size"),
        (["preview", "in.safetensors", "-o", "a.png", "--field", "label"], "next.image"),
        (["preview", "in.safetensors", "-o", "none/a.png"], "a.png"),
    ],
)
def test_errors_are_one_line(run, arguments, cause):
    Path("a.csv").write_text("a,b\n1,2\n3\n")
    np.savez("uneven.npz", np.ones(1), np.ones(2))
    status, out, error = run(*arguments)
    assert (status, out, error.count("\n")) == (1, "", 1)
    assert cause in error


@pytest.mark.parametrize("write", [pq.write_table, pyarrow.feather.write_feather])
def test_a_folder_of_files_needs_no_subfolders(run, write):
    Path("sales").mkdir()
    for part in range(2):
        write(pa.table({"id": [2 * part, 2 * part + 1]}), f"sales/part-{part}")
    assert "batch_size=[4]" in run("inspect", "sales", "--verify")[1]
    assert run("convert", "sales", "out")[0] == 0
    assert bt.open_dataset("out")["id"].tolist() == [0, 1, 2, 3]


def test_a_folder_of_something_else_is_no_empty_dataset(run):
    Path("table/year=2020").mkdir(parents=True)
    Path("table/year=2020/part-0.orc").write_bytes(b"ORC")
    assert run("convert", "in.safetensors", "out")[0] == 0
    for arguments in (("convert", "table", "out"), ("inspect", "table", "--verify")):
        status, _, error = run(*arguments)
        assert status != 0
        assert "holds no dataset" in error
    assert len(bt.open_dataset("out")) == 5


def test_convert_gives_every_piece_of_a_table_the_same_fields(run):
    count = 600_000
    table = pa.table(
        {
            "n": pa.array(np.arange(count), mask=np.arange(count) == count - 1),
            "m": pa.array(np.arange(count), mask=np.arange(count) == 0),
            "at": np.arange(count).astype("M8[ms]"),
            "city": pa.array(["Rome", "Oslo"]).take(np.arange(count) // (count - 1)),
            "blobs": pa.nulls(count, pa.list_(pa.binary())),
        }
    )
    pq.write_table(table, "in.parquet")
    assert run("convert", "in.parquet", "out")[2].endswith("out with convert --columns n m at city\n")
    options = ["--columns", "n", "m", "at", "city", "--fill", "m=-1", "--codes", "city"]
    assert run("convert", "in.parquet", "out", *options)[2].count("warning: the nulls in 'n' load") == 1
    dataset = bt.open_dataset("out")
    assert dataset.categories == {"city": ["Oslo", "Rome"]}
    ends = dataset[[0, -1]]
    assert [ends[key].tolist() for key in ("n_null", "m", "city")] == [[False, True], [-1, count - 1], [1, 0]]
    np.testing.assert_array_equal(ends["at"], np.array([0, count - 1], "M8[ms]"), strict=True)
    assert "vocabularies" in run("convert", "in.parquet", "out.npz", *options)[2]
    assert run("convert", "out", "out.npz")[0] == 0
    assert bt.load("out.npz")["at"].dtype == "M8[ms]"


def test_a_memmap_is_not_written_under_a_dataset(run):
    run("convert", "in.safetensors", "out")
    before = sorted(os.listdir("out"))
    assert "holds a sharded dataset" in run("convert", "in.safetensors", "out", "--memmap")[2]
    assert sorted(os.listdir("out")) == before
    with pytest.raises(ValueError, match="always mapped"):
        bt.load("out", mmap=False)
