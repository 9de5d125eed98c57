"""`Ragged`, alone and as a field."""

import copy
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils import data as torch_data

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from support import ROOT, assert_same

ROWS = [[1, 2, 3], [], [4], [5, 6]]
TEXTS = ["one", "", "drei\0", "四"]


def table(cls=bt.TensorDict):
    return cls({"tokens": bt.Ragged(ROWS), "text": bt.Ragged(TEXTS), "label": np.arange(4)}, [4])


def test_rows_are_one_buffer_and_offsets():
    ragged = bt.Ragged(ROWS)
    assert (len(ragged), ragged.shape, ragged.dtype, ragged.content) == (4, (4,), "int64", "arrays")
    assert_same(ragged.values, np.arange(1, 7))
    assert_same(ragged.offsets, np.array([0, 3, 3, 4, 6]))
    assert_same(ragged.lengths, np.array([3, 0, 1, 2]))
    assert ragged.tolist() == [row.tolist() for row in ragged] == ROWS
    assert repr(bt.Ragged([np.ones((2, 80), "f")])) == "Ragged(shape=[1, *, 80], dtype=float32)"


def test_rows_keep_their_kind_and_dtype():
    assert_same(bt.Ragged([[], torch.ones(2, 3, dtype=torch.half)])[0], torch.ones(0, 3, dtype=torch.half))
    assert_same(bt.Ragged(ROWS, dtype="uint16")[-1], np.array([5, 6], np.uint16))
    assert_same(bt.Ragged(row for row in [[1], [2.5]]).values, np.array([1, 2.5]))
    assert bt.Ragged([b"a\xff", bytearray(b"b")]).tolist() == [b"a\xff", b"b"]
    assert (len(bt.Ragged([])), bt.Ragged([[], []]).tolist()) == (0, [[], []])


def test_from_offsets_and_slices_share_memory():
    values = np.arange(8.0)
    ragged = bt.Ragged.from_offsets(values, [1, 3, 3, 7])
    values[5] = -1
    assert ragged[1:].tolist() == [[], [3, 4, -1, 6]]
    assert np.shares_memory(ragged[2:].values, values)
    assert ragged[2:].offsets.tolist() == [0, 4]


indices = st.one_of(
    st.slices(4),
    st.lists(st.integers(-4, 3)).map(lambda rows: np.array(rows, int)),
    st.lists(st.booleans(), min_size=4, max_size=4).map(np.array),
)


@given(indices)
def test_an_index_picks_what_numpy_picks(index):
    chosen = np.arange(4)[index]
    picked = table()[index]
    assert bt.Ragged(ROWS)[index].tolist() == picked["tokens"].tolist() == [ROWS[row] for row in chosen]
    assert picked["text"].tolist() == [TEXTS[row] for row in chosen]
    assert picked.batch_size == (len(chosen),)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: bt.Ragged([np.ones((1, 2)), np.ones((1, 3))]), bt.ShapeError, r"row 1 has \[1, 3\]"),
        (lambda: bt.Ragged([[1], 2]), bt.ShapeError, "row 1 has shape"),
        (lambda: bt.Ragged(["a", b"b"]), TypeError, "row 1 is bytes"),
        (lambda: bt.Ragged(["a", None]), TypeError, "row 1 is NoneType"),
        (lambda: bt.Ragged([[1], None]), TypeError, "row 1"),
        (lambda: bt.Ragged("abc"), TypeError, "a list of rows"),
        (lambda: bt.Ragged([torch.ones(2, requires_grad=True)]), TypeError, "row 0.*gradient"),
        (lambda: bt.Ragged.from_offsets([1, 2], [0, 2, 1]), ValueError, r"offsets\[2\] is 1"),
        (lambda: bt.Ragged.from_offsets([1, 2], [0, 3]), ValueError, r"offsets\[1\] is 3"),
        (lambda: bt.Ragged.from_offsets([1, 2], [-1, 2]), ValueError, r"offsets\[0\] is -1"),
        (lambda: bt.Ragged.from_offsets([1, 2], [0.0, 2.0]), TypeError, "integers"),
        (lambda: bt.Ragged.from_offsets([1, 2], np.empty(0, int)), bt.ShapeError, "one more"),
        (lambda: bt.Ragged.from_offsets([1, 2], [0, 2], content="text"), TypeError, "uint8"),
        (lambda: bt.Ragged(ROWS)[4], IndexError, "4"),
        (lambda: bt.Ragged(pa.array([[1], None])), ValueError, "row 1 is null"),
        (lambda: bt.Ragged(pa.array([[1, None]])), ValueError, "null"),
        (lambda: bt.Ragged(pa.array([[[1], [2, 3]]])), bt.ShapeError, "inner lists"),
        (lambda: bt.Ragged(pa.array([1])), TypeError, "int64"),
        (lambda: table().reshape(2, 2), bt.ShapeError, "tokens.*one batch axis"),
        (lambda: bt.stack([table(), table()]), TypeError, "tokens.*second batch axis"),
        (lambda: table().__setitem__(slice(2), table()[2:]), TypeError, "tokens.*in place"),
        (lambda: bt.TensorDict({"x": bt.Ragged(ROWS)}, [3]), bt.ShapeError, "x"),
        (lambda: bt.cat([bt.Ragged(ROWS), bt.Ragged(TEXTS)]), TypeError, "content=text"),
        (lambda: next(iter(bt.DataLoader(bt.Windows(table(), 2)))), TypeError, "tokens.*Ragged"),
    ],
)
def test_bad_input_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_shared_offsets_that_are_overwritten_give_an_error():
    offsets = np.array([0, 1, 2])
    ragged = bt.Ragged.from_offsets(np.arange(2), offsets)
    offsets[1] = 10**12
    with pytest.raises(ValueError, match="offsets of row 0"):
        T.PadSequence().batched(ragged)


def test_values_are_followed_when_torch_moves_them():
    values = torch.arange(6)
    ragged = bt.Ragged.from_offsets(values, torch.tensor([0, 2, 6]))
    tree, loader = (
        bt.TensorDict({"x": ragged}, [2]),
        bt.DataLoader(ragged, 2, transforms={0: T.PadSequence()}),
    )
    values.share_memory_().mul_(2)
    assert tree[[1]]["x"].tolist() == ragged[[1]].tolist() == [[4, 6, 8, 10]]
    assert next(iter(loader)).tolist() == [[0, 2, 0, 0], [4, 6, 8, 10]]


def test_a_dict_joins_splits_and_computes():
    tree = table()
    assert bt.cat([tree[2:], tree[:1]])["tokens"].tolist() == [[4], [5, 6], [1, 2, 3]]
    assert bt.cat([bt.Ragged([[1]]), bt.Ragged([[2.5]])]).tolist() == [[1], [2.5]]
    assert [part["text"].tolist() for part in tree.split(3)] == [TEXTS[:3], TEXTS[3:]]
    assert (tree[3]["text"], tree[3]["tokens"].tolist()) == ("四", [5, 6])
    assert [row["text"] for row in tree.unbind(0)] == TEXTS
    assert bt.stack(tree.exclude("tokens").unbind(0))["text"].tolist() == TEXTS
    assert (tree * 2)["tokens"].tolist() == [[2, 4, 6], [], [8], [10, 12]]
    assert tree.to("float32")["tokens"].dtype == "float32"
    assert (tree == tree.clone()).all()
    assert not np.shares_memory(tree.clone()["tokens"].values, tree["tokens"].values)
    assert "Ragged(shape=[4, *], dtype=int64)" in repr(tree)
    assert_same(table(btt.TensorDict)[1:]["tokens"][1], torch.tensor([4]))


@pytest.mark.parametrize("cls", [bt.TensorDict, btt.TensorDict])
def test_pickles_and_copies(cls):
    tree = table(cls)
    for other in (pickle.loads(pickle.dumps(tree)), copy.deepcopy(tree)):
        assert other["tokens"].equal(tree["tokens"])
        assert other["text"].tolist() == TEXTS
        assert type(other["tokens"][0]) is type(tree["tokens"][0])
    large = cls({"x": bt.Ragged.from_offsets(np.zeros(10**6), np.arange(0, 10**6 + 1, 10))}, [10**5])
    assert len(pickle.dumps(large[5:7])) < 2000


def test_a_stored_pickle_opens():
    stored = pickle.loads((ROOT / "tests/python/fixtures/ragged-1.pickle").read_bytes())
    assert (stored["tokens"].tolist(), stored["text"].tolist()) == (ROWS, TEXTS)
    assert list(stored["sampler"]) == [[1, 2], [3, 0]]
    assert stored["op"].batched(stored["tokens"][2:]).tolist() == [[9, 4], [5, 6]]


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        (ROWS, pa.list_(pa.int32())),
        (ROWS, pa.large_list(pa.float64())),
        ([[[1, 2]], [], [[3, 4], [5, 6]]], pa.list_(pa.list_(pa.int16(), 2))),
        ([[[1, 2]], [], [[3, 4], [5, 6]]], pa.list_(pa.list_(pa.int16()))),
        (TEXTS, pa.string()),
        (TEXTS, pa.large_string()),
        ([b"\xff", b"", b"ab"], pa.binary()),
        ([b"\xff", b"", b"ab"], pa.large_binary()),
    ],
)
def test_arrow_is_shared(rows, kind):
    array = pa.array(rows, kind)
    assert bt.Ragged(array).values.ctypes.data == array.buffers()[-1].address
    assert bt.Ragged.from_arrow(array[1:]).tolist() == rows[1:]
    assert bt.Ragged(pa.chunked_array([array, array[:0], array[2:]])).tolist() == rows + rows[2:]
    assert len(bt.Ragged(pa.chunked_array([], kind))) == 0


def test_other_arrow_layouts_are_converted():
    assert bt.Ragged(pa.array(TEXTS).dictionary_encode()).tolist() == TEXTS
    assert bt.Ragged(pa.array(TEXTS, pa.string_view())).tolist() == TEXTS
    assert bt.Ragged(pa.array([[True], [False, True]])).tolist() == [[True], [False, True]]
    assert bt.Ragged(pa.array([[], []])).tolist() == [[], []]


def test_jagged_tensors_are_shared():
    rows = [torch.randn(length, 3) for length in (2, 0, 5)]
    nested = torch.nested.nested_tensor(rows, layout=torch.jagged)
    back = bt.Ragged(nested).to_jagged()
    assert back.values().data_ptr() == nested.values().data_ptr()
    assert_same(back.to_padded_tensor(0), nested.to_padded_tensor(0))
    assert_same(bt.Ragged(ROWS)[2:].to_jagged().unbind()[1], torch.tensor([5, 6]))
    holed = torch.nested.narrow(torch.arange(6).view(2, 3), 1, 1, torch.tensor([1, 2]), layout=torch.jagged)
    assert bt.Ragged.from_jagged(holed).tolist() == [[1], [4, 5]]


def test_a_loader_gathers_rows_and_lists_strings():
    data = btt.TensorDataset(
        tokens=bt.Ragged(ROWS), text=TEXTS, raw=[text.encode() for text in TEXTS], row=range(4)
    )
    assert data[2].text == TEXTS[2]
    joined = torch_data.Subset(torch_data.ConcatDataset([data, data]), [7, 0, 5, 2])
    for dataset in (data, joined):
        loader = btt.DataLoader(dataset, 3, shuffle=True, seed=0)
        assert "row by row" in loader.explain()
        for tokens, text, raw, rows in loader:
            assert tokens.tolist() == [ROWS[row] for row in rows]
            assert isinstance(tokens.values, torch.Tensor)
            assert text == [each.decode() for each in raw] == [TEXTS[row] for row in rows]
    assert next(iter(bt.DataLoader(table(), 3)))["text"] == TEXTS[:3]
    assert next(iter(bt.DataLoader({"text": bt.Ragged(TEXTS)}, 3))) == {"text": TEXTS[:3]}


COLUMNS = {
    "list": list,
    "paths": lambda names: tuple(map(Path, names)),
    "bytes": lambda names: map(os.fsencode, names),
    "numpy": np.array,
    "objects": lambda names: np.array([Path(name) for name in names], object),
    "pandas": lambda names: pd.DataFrame({"file": names}, index=[5, 3, 4])["file"],
    "polars": pl.Series,
    "arrow": lambda names: pa.chunked_array([names[:1], names[1:]]),
    "categories": lambda names: pa.array(names).dictionary_encode(),
    "text": bt.Ragged,
}


@pytest.mark.parametrize("column", COLUMNS)
def test_files_are_read_only_when_their_rows_are(column, tmp_path, monkeypatch):
    names = ["a.bin", str(tmp_path / "猫"), "missing"]
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(bt.Ragged.from_files(COLUMNS[column](names)))
    Path("a.bin").write_bytes(b"one")
    Path("猫").write_bytes(b"")
    monkeypatch.chdir("/")
    files = pickle.loads(pickled)
    assert (files.content, len(files), files[:2].tolist()) == ("files", 3, [b"one", b""])
    with pytest.raises(FileNotFoundError, match="missing"):
        files[2]


def test_files_may_be_none_or_have_names_that_are_not_text(tmp_path):
    path = tmp_path / os.fsdecode(b"latin\xe9")
    path.write_bytes(b"x")
    assert bt.Ragged.from_files([path]).tolist() == [b"x"]
    assert (len(bt.Ragged.from_files([])), bt.Ragged.from_files([]).content) == (0, "files")


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("a.jpg", "a list or a column of paths but got str"),
        (pd.DataFrame({"file": ["a"]}), "got DataFrame"),
        (pd.Series(["a", None]), "row 1"),
        (pa.array(["a", None]), "row 1 is null"),
        (pa.array([[1]]), "expected paths"),
        (["a", ""], "row 1"),
        (["a\0"], "row 0"),
        ([3], "row 0"),
    ],
)
def test_what_is_no_path_is_refused(paths, message):
    with pytest.raises(bt.Error, match=message):
        bt.Ragged.from_files(paths)
