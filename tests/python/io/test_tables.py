import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import batchtree as bt
import batchtree.torch
from support.files import assert_equal_arrays

PAIRS = pa.list_(pa.float32(), 2)
TABLE = pa.table(
    {
        "a": pa.array([1, 2, 3], pa.int16()),
        "b": [0.5, None, 2.5],
        "flag": [True, False, True],
        "text": ["é", "", "c"],
        "kind": pa.array(["x", "y", "x"]).dictionary_encode(),
        "pairs": pa.array([[[1, 2]], [[3, None]], [[5, 6]]], pa.list_(PAIRS, 1)),
        "point": [{"x": 1.0, "inner": {"y": 2.0}}, None, {"x": 5.0, "inner": {"y": 6.0}}],
        "when": pa.array([datetime.datetime(2020, 1, day) for day in (1, 2, 3)], pa.timestamp("ms")),
        "price": [decimal.Decimal("1.25")] * 3,
    }
)
EXPECTED = {
    "a": np.array([1, 2, 3], "i2"),
    "b": np.array([0.5, np.nan, 2.5]),
    "flag": np.array([True, False, True]),
    "pairs": np.array([[[1, 2]], [[3, np.nan]], [[5, 6]]], "f4"),
    ("point", "x"): np.array([1, np.nan, 5]),
    ("point", "inner", "y"): np.array([2, np.nan, 6]),
    "when": np.array(["2020-01-01", "2020-01-02", "2020-01-03"], "M8[ms]"),
    "price": np.full(3, 1.25),
}


def assert_is_the_table(tree, rows=slice(None)):
    assert list(tree.keys()) == TABLE.column_names
    assert [tree[key].tolist() for key in ("text", "kind")] == [["é", "", "c"][rows], ["x", "y", "x"][rows]]
    for key, array in EXPECTED.items():
        assert_equal_arrays(tree[key], array[rows])


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.to_batches()[0] if len(table) else table,
        lambda table: pa.concat_tables([table[:1], table[1:]]).to_reader(),
        pl.from_arrow,
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
@pytest.mark.parametrize("rows", [slice(None), slice(1, 3), slice(0, 0)])
def test_each_library_gives_the_same(convert, rows):
    assert_is_the_table(bt.from_table(convert(TABLE[rows])), rows)


def write_ipc(opener, compression=None):
    def write(table, path):
        with opener(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
            writer.write(table)

    return write


WRITERS = [
    pq.write_table,
    write_ipc(pa.ipc.new_file),
    write_ipc(pa.ipc.new_file, "zstd"),
    write_ipc(pa.ipc.new_stream),
]


@pytest.mark.parametrize("write", WRITERS)
def test_files_load_by_content_and_writing_to_them_is_private(tmp_path, write):
    write(TABLE, path := tmp_path / "table")
    content = path.read_bytes()
    assert_is_the_table(loaded := bt.load(path))
    loaded["a"][:] = 9
    picked = batchtree.torch.load(path, columns={"x": ["a", "a"], "y": "flag"})
    assert (picked["x"].tolist(), picked["y"].dtype) == ([[1, 1], [2, 2], [3, 3]], torch.bool)
    assert path.read_bytes() == content
    with pytest.raises(KeyError, match=r"nope.*the columns are 'a'"):
        bt.load(path, columns=["a", "nope"])
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(bt.FileFormatError, match="table"):
        bt.load(path)


def test_no_copy_where_the_layout_allows():
    values = np.arange(12, dtype="f4")
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(values, 3), "y": values[:4]})
    for source in (table, table[1:], pl.from_arrow(table)):
        assert all(np.shares_memory(array, values) for array in bt.from_table(source).values())
    values[0] = np.nan
    assert np.shares_memory(bt.from_table(pd.DataFrame({"x": values}, copy=False))["x"], values)


def test_null_lists_of_floats_and_tensor_columns():
    turned = np.arange(48).reshape(2, 2, 3, 4).transpose(0, 1, 3, 2)
    table = pa.table(
        {"x": pa.array([None, [1, 2]], PAIRS), "t": pa.FixedShapeTensorArray.from_numpy_ndarray(turned)}
    )
    tree = bt.from_table(table)
    assert_equal_arrays(tree["x"], np.array([[np.nan, np.nan], [1, 2]], "f4"))
    assert_equal_arrays(tree["t"], turned)


def test_pandas_own_types_and_index(tmp_path):
    frame = pd.DataFrame(
        {
            0: pd.array([1, 2], "Int32"),
            "f": pd.array([None, 1], "Float32"),
            "c": pd.Categorical([7, 8]),
            "s": ["a", "b"],
        },
        index=[9, 4],
    )
    frame.rename(columns=str).to_parquet(tmp_path / "a.parquet")
    for tree in (bt.from_table(frame), bt.load(tmp_path / "a.parquet")):
        assert repr({key: array.tolist() for key, array in tree.items()}) == (
            "{'0': [1, 2], 'f': [nan, 1.0], 'c': [7, 8], 's': ['a', 'b']}"
        )


def test_columns_pick_group_and_feed_a_loader():
    tree = bt.from_table(TABLE, columns={"x": ["a", "b"], "more": {"y": "flag"}})
    assert_equal_arrays(tree["x"], np.array([[1, 0.5], [2, np.nan], [3, 2.5]]))
    assert next(iter(bt.DataLoader(tree, 2)))["more", "y"].tolist() == [True, False]
    assert list(bt.from_table(TABLE, ["b", "a"]).keys()) == ["b", "a"]


@pytest.mark.parametrize(
    ("table", "columns", "cause"),
    [
        (pa.table({"n": [pa.MonthDayNano([1, 2, 3])]}), None, '"n".*interval.*not supported'),
        (pd.DataFrame({"n": pd.period_range("2010", periods=2, freq="Q")}), None, '"n".*to_timestamp'),
        (pa.chunked_array([[1]]), None, "it is one column"),
        (pa.table([[1], [2]], ["n", "n"]), None, "2 columns are named 'n'"),
        (TABLE, {"x": ["a", "text"]}, "'text' is not numbers"),
        (TABLE, {"x": []}, "empty"),
        ({"a": [1]}, None, "got dict"),
    ],
)
def test_errors_name_the_column(table, columns, cause):
    with pytest.raises(bt.Error, match=cause):
        bt.from_table(table, columns)


def test_a_group_keeps_integers_that_a_narrow_float_would_round():
    table = pa.table({"a": [2**24 + 1], "b": pa.array([0.5], pa.float32())})
    assert bt.from_table(table, {"x": ["a", "b"]})["x"].tolist() == [[2**24 + 1, 0.5]]
    assert bt.from_table(pd.DataFrame(np.eye(2)), {"x": np.arange(2)})["x"].tolist() == [[1, 0], [0, 1]]


def test_polars_objects_are_refused_only_if_they_are_wanted():
    frame = pl.DataFrame({"x": [1], "thing": pl.Series([object()], dtype=pl.Object)})
    with pytest.raises(TypeError, match='column "thing": it holds Python objects'):
        bt.from_table(frame)
    assert bt.from_table(frame, ["x"])["x"].tolist() == [1]


def test_chunks_may_have_more_words_between_them_than_their_indices_can_number():
    words = [str(number) for number in range(200)]
    chunks = [
        pa.DictionaryArray.from_arrays(np.arange(100, dtype="i1"), words[n : n + 100]) for n in (0, 100)
    ]
    assert list(bt.from_table(pa.table({"word": pa.chunked_array(chunks)}))["word"]) == words


def test_a_decimal_becomes_the_nearest_float():
    assert bt.from_table(pa.table({"price": [decimal.Decimal("19.99")]}))["price"].tolist() == [19.99]


@pytest.mark.parametrize("source", ["frame", "file"])
def test_times_of_day_periods_and_missing_times(tmp_path, source):
    frame = pd.DataFrame(
        {
            "at": pd.to_datetime(["2024-01-01", None]).as_unit("ms"),
            "clock": [datetime.time(1, 2, 3, 4), None],
            "month": pd.PeriodIndex([None, "2010-02"], freq="M"),
        }
    )
    frame.to_parquet(tmp_path / "t")
    tree = bt.from_table(frame) if source == "frame" else bt.load(tmp_path / "t")
    assert list(tree.keys()) == ["at", "clock", "month"]
    assert_equal_arrays(tree["at"], np.array(["2024-01-01", "NaT"], "M8[ms]"))
    assert_equal_arrays(tree["clock"], np.array([3_723_000_004, "NaT"], "m8[us]"))
    assert_equal_arrays(tree["month"], np.array(["NaT", "2010-02"], "M8[M]"))


@pytest.mark.parametrize(("year", "unit"), [(2020, "ns"), (9999, "us"), (1, "us")])
def test_int96_times_take_the_finest_unit_that_holds_them(tmp_path, year, unit):
    table = pa.table({"s": [{"until": datetime.datetime(year, 12, 31)}]})
    pq.write_table(table, tmp_path / "t", use_deprecated_int96_timestamps=True, store_schema=False)
    assert_equal_arrays(bt.load(tmp_path / "t")["s", "until"], np.array([f"{year:04}-12-31"], f"M8[{unit}]"))


def test_a_page_with_a_wrong_checksum_is_refused(tmp_path):
    path, table = tmp_path / "t", pa.table({"x": np.arange(1000, 2000)})
    pq.write_table(table, path, compression="none", use_dictionary=False, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(np.int64(1234).tobytes(), np.int64(99).tobytes(), 1))
    with pytest.raises(bt.FileFormatError, match="checksum"):
        bt.load(path)


@pytest.mark.parametrize("index", [pd.Index([7, 5], name="id"), pd.RangeIndex(7, 3, -2, name="id")])
def test_a_named_index_is_a_column(tmp_path, index):
    frame = pd.DataFrame({"x": [1, 2]}, index)
    frame.to_parquet(tmp_path / "t")
    for tree in (bt.from_table(frame), bt.load(tmp_path / "t")):
        assert {key: column.tolist() for key, column in tree.items()} == {"x": [1, 2], "id": [7, 5]}


def test_a_series_is_a_table_of_one_column():
    for series in (pd.Series([1.5], name="x"), pl.Series("x", [1.5])):
        assert bt.from_table(series)["x"].tolist() == [1.5]


def test_lists_of_strings_go_through_loaders_files_and_shards(tmp_path):
    rows = [["é", ""], [], [""], []]
    tree = bt.from_table(pa.table({"tags": [["cut"], *rows]})[1:])
    assert tree["tags"].equal(bt.Ragged(rows))
    assert bt.Ragged(pa.array(rows)).tolist() == pickle.loads(pickle.dumps(tree))["tags"].tolist() == rows
    assert tree[0]["tags"] == rows[0]
    bt.save(tree, tmp_path / "t.safetensors")
    with bt.DatasetWriter(tmp_path / "shards") as writer:
        for batch in bt.DataLoader(bt.load(tmp_path / "t.safetensors"), 3):
            writer.append(batch)
    assert [batch["tags"] for batch in bt.DataLoader(bt.open_dataset(tmp_path / "shards"), 4)] == [rows]
    with pytest.raises(bt.DTypeError, match="codes="):
        next(iter(bt.DataLoader(tree, transforms={"tags": bt.transforms.PadSequence()})))
