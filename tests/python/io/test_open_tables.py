"""`open_dataset` over Parquet and Arrow, against pyarrow and `datasets`."""

import contextlib
import json
import pickle
import warnings

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import batchtree as bt
import batchtree.torch
from batchtree._cli import main
from batchtree._io import arrow_messages
from support.runs import examples


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def a_table(rows=3000, first=0):
    ids = np.arange(first, first + rows)
    return pa.table(
        {
            "id": ids,
            "vector": pa.FixedSizeListArray.from_arrays(np.repeat(ids, 8).astype("f4"), 8),
            "text": [f"row {i}" for i in ids],
            "tokens": [[i] * (i % 3) for i in ids.tolist()],
            "nested": pa.StructArray.from_arrays([ids % 2 == 0], ["even"]),
            "city": pa.array([["Oslo", "Lima", "Pune"][i % 3] for i in ids]).dictionary_encode(),
        }
    )


def as_lists(rows):
    """As `Table.to_pydict` has them."""
    if not hasattr(rows, "keys"):
        return rows.tolist() if hasattr(rows, "tolist") else list(rows)
    lists = {key: as_lists(field) for key, field in rows.items()}
    return {
        key: pa.table(field).to_pylist() if isinstance(field, dict) else field for key, field in lists.items()
    }


def write_arrow(opener, **options):
    def write(table, path):
        with opener(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, 400)

    return write


WRITERS = {
    "Parquet": lambda table, path: pq.write_table(table, path, row_group_size=400),
    "Parquet in tiny groups": lambda table, path: pq.write_table(table, path, row_group_size=70),
    "Polars' Parquet": lambda table, path: pl.from_arrow(table).write_parquet(path, row_group_size=400),
    "Arrow": write_arrow(pa.ipc.new_file),
    "compressed Arrow": write_arrow(pa.ipc.new_file, compression="zstd"),
    "Polars' Arrow": lambda table, path: pl.from_arrow(table).write_ipc(path),
    "stream": write_arrow(pa.ipc.new_stream),
    "compressed stream": write_arrow(pa.ipc.new_stream, compression="lz4"),
}


@pytest.mark.parametrize("is_remote", [False, True], ids=["local", "remote"])
@pytest.mark.parametrize("kind", WRITERS)
def test_rows_are_the_tables(kind, is_remote, request, tmp_path):
    table = a_table()
    server = request.getfixturevalue("nginx") if is_remote else None
    for part in range(2):
        WRITERS[kind](table[1500 * part :][:1500], (server.root if server else tmp_path) / f"part-{part}")
    source = f"{server.url if server else tmp_path}/part-{{0..1}}"
    dataset = bt.open_dataset(source, cache_dir="cache", cache_bytes="200kB")
    assert len(dataset) == 3000
    picks = [2999, 0, 1500, 1499, 700]
    assert as_lists(dataset[picks]) == table.take(picks).to_pydict()
    assert (dataset[-1]["text"], dataset["nested", "even"].sum()) == ("row 2999", 1500)
    batches = list(bt.DataLoader(dataset, 512, shuffle="blocks", native=True))
    assert sorted(np.concatenate([batch["id"] for batch in batches])) == list(range(3000))
    for batch in batches:
        assert as_lists(batch) == table.take(batch["id"]).to_pydict()
    assert as_lists(bt.load(source)) == table.to_pydict()


@settings(max_examples=examples(50))
@given(
    st.lists(st.tuples(st.sampled_from(["u1", "i2", "f4", "i8"]), st.sampled_from([1, 1, 3, 9])), min_size=4),
    st.sampled_from([1000, 10**6]),
)
def test_many_narrow_columns_keep_their_values(tmp_path_factory, kinds, cache_bytes):
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("narrow")
    arrays = {f"c{i}": random.integers(0, 200, (90, n)).astype(kind) for i, (kind, n) in enumerate(kinds)}
    lists = {name: pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1]) for name, x in arrays.items()}
    table = pa.table(lists | {"id": np.arange(90)})
    for part in range(3):
        pq.write_table(table[30 * part :][:30], path / f"{part}.parquet")
    dataset = bt.open_dataset(path, cache_bytes=cache_bytes)
    joined = torch.utils.data.ConcatDataset([dataset, bt.load(path)])
    loaders = [bt.DataLoader(each, 50, shuffle="blocks", native=True) for each in (dataset, joined)]
    for rows in (dataset[random.permutation(90)], dataset[:9], *loaders[0], *loaders[1]):
        for name, array in arrays.items():
            np.testing.assert_array_equal(rows[name], array[rows["id"]], strict=True)


def test_a_folder_is_read_as_pyarrow_reads_it(tmp_path):
    table = pa.table({"x": range(6), "year": [2023, 2024, None] * 2, "city": ["São Paulo", "a/b"] * 3})
    pq.write_to_dataset(table, "spark", ["year", "city"])
    for stray in ("_SUCCESS", ".part-0.parquet.crc", "_temporary/0/part-9.parquet", "_committed_12"):
        (tmp_path / "spark" / stray).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "spark" / stray).write_text("stray")
    theirs = pyarrow.dataset.dataset("spark", partitioning="hive").to_table()
    (tmp_path / "spark" / "README.md").write_text("stray")
    for source in ("spark", "spark/*/*/*"):
        dataset = bt.open_dataset(source, fill={"year": -1})
        assert as_lists(dataset[:]) == theirs.to_pydict() | {"year": theirs["year"].fill_null(-1).to_pylist()}
    assert dataset["year"].dtype == np.int32
    assert bt.open_dataset("spark", ["city"])["city"].tolist() == theirs["city"].to_pylist()


def test_a_pattern_passes_over_strays_and_a_list_does_not(tmp_path):
    for name in ("a.parquet", "000000_0"):
        pq.write_table(pa.table({"x": [1]}), name)
    for name in ("_SUCCESS", "notes.txt", "a.parquet.tmp"):
        (tmp_path / name).write_text("PAR1")
    for source in ("*", "."):
        with pytest.warns(UserWarning, match=r"a\.parquet\.tmp' begins as Parquet does, but is left out"):
            assert len(bt.open_dataset(source)) == 2
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(bt.FileFormatError, match=r"notes\.txt"):
        bt.open_dataset(["a.parquet", "notes.txt"])


def test_the_fields_are_the_same_in_every_chunk():
    pq.write_table(pa.table({"n": pa.array([1, 2], "int32"), "city": ["Pune", "Oslo"]}), "0.parquet")
    pq.write_table(pa.table({"city": ["Lima"], "n": pa.array([None], "int64"), "new": [7]}), "1.parquet")
    with pytest.warns(UserWarning, match="'n', 'new'") as warned:
        dataset = bt.open_dataset("*.parquet", codes=["city"])
    assert len(warned) == 1
    assert dataset.categories == {"city": ["Lima", "Oslo", "Pune"]}
    expected = {
        "n": [1, 2, 0],
        "n_null": [0, 0, 1],
        "city": [2, 1, 0],
        "new": [0, 0, 7],
        "new_null": [1, 1, 0],
    }
    assert as_lists(dataset[:]) == as_lists(pickle.loads(pickle.dumps(dataset))[:]) == expected
    with pytest.warns(UserWarning, match="nulls"):
        assert bt.load("*.parquet", codes=["city"]).categories == dataset.categories


def test_times_and_a_named_index_are_as_load_gives_them():
    frame = pd.DataFrame({"at": pd.date_range("2024", periods=4000, freq="h")}).rename_axis("row")
    frame.to_parquet("t.parquet", row_group_size=1500)
    dataset, whole = bt.open_dataset("t.parquet"), bt.load("t.parquet")
    (batch,) = batchtree.torch.DataLoader(dataset, 4000)
    for rows in (dataset[:], batch, bt.load(["t.parquet"])):
        np.testing.assert_array_equal(rows["at"], whole["at"], strict=True)
        assert rows["row"].tolist() == whole["row"].tolist()


def test_what_save_to_disk_wrote_is_mapped_and_its_other_files_are_left_out():
    table = a_table(9000).drop_columns("city")
    datasets.Dataset(table).save_to_disk("saved", num_shards=2)
    theirs = datasets.load_from_disk("saved")
    theirs.select(range(5)).flatten_indices(cache_file_name="saved/cache-0.arrow")
    dataset = batchtree.torch.open_dataset("saved", ["id", "vector"], cache_bytes=1000)
    with warnings.catch_warnings(action="error"):
        batch = next(iter(bt.DataLoader(dataset, 64, shuffle=True)))
    assert torch.equal(batch["vector"], theirs.with_format("torch")[batch["id"]]["vector"])
    assert as_lists(bt.load("saved")) == theirs[:]

    datasets.DatasetDict(train=theirs.select([0])).save_to_disk("splits")
    with pytest.raises(bt.ArgumentError, match="splits/train"):
        bt.open_dataset("splits")


@pytest.mark.parametrize("kind", ["Parquet", "stream"])
def test_opening_and_a_choice_of_columns_fetch_little(kind, nginx):
    noise = np.random.default_rng(0).random(400_000)
    table = pa.table({"id": range(4000), "wide": pa.FixedSizeListArray.from_arrays(noise, 100)})
    WRITERS[kind](table, nginx.root / "table")
    dataset = bt.open_dataset(f"{nginx.url}/table", ["id"], "cache")
    assert nginx.sent() < noise.nbytes / 100
    assert dataset["id"].tolist() == list(range(4000))
    assert kind == "stream" or nginx.sent() < noise.nbytes / 20


def test_nulls_in_a_late_batch_of_a_stream_are_found():
    inner = pa.StructArray.from_arrays([pa.array([1] * 999 + [None]), pa.array([[2]] * 1000)], ["a", "b"])
    WRITERS["stream"](pa.table({"whole": range(1000), "inner": inner}), "t.arrows")
    with pytest.warns(UserWarning, match="nulls in 'inner.a' load"):
        assert bt.open_dataset("t.arrows")["inner", "a_null"].nonzero()[0].tolist() == [999]


def test_a_streams_dictionaries_may_change_and_grow():
    words = [["a", "b"], ["a", "b", "c"], ["z"]]
    arrays = [
        pa.DictionaryArray.from_arrays(pa.array([len(each) - 1] * 5000, "int32"), each) for each in words
    ]
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
    with pa.ipc.new_stream("t.arrows", pa.schema({"w": arrays[0].type}), options=options) as writer:
        for array in arrays:
            writer.write(pa.record_batch({"w": array}))
    assert bt.open_dataset("t.arrows")[[14999, 5000, 0]]["w"].tolist() == ["z", "c", "b"]


def a_stream():
    sink = pa.BufferOutputStream()
    write_arrow(pa.ipc.new_stream)(a_table(3), sink)
    return sink.getvalue().to_pybytes()


STREAM = a_stream()


@settings(max_examples=examples(500))
@given(st.lists(st.tuples(st.integers(0, len(STREAM) - 1), st.integers(0, 255)), min_size=1, max_size=6))
def test_damaged_headers_are_refused_or_stay_within_the_file(changes):
    content = bytearray(STREAM)
    for at, value in changes:
        content[at] = value
    with contextlib.suppress(ValueError):
        found = list(arrow_messages.messages(lambda start, end: bytes(content[start:end]), len(content)))
        assert all(0 <= each.start < each.end <= len(content) for each in found)


@pytest.mark.parametrize("kind", ["Parquet", "Arrow", "stream"])
def test_a_short_changed_or_missing_file_is_an_error_that_names_it(kind, tmp_path):
    names = [f"{part}.{'parquet' if kind == 'Parquet' else 'arrow'}" for part in "ab"]
    for name in names:
        WRITERS[kind](a_table(500), name)
    dataset, content = bt.open_dataset(names), (tmp_path / names[1]).read_bytes()
    pickled = pickle.dumps(dataset)
    WRITERS[kind](a_table(400), "other")
    (tmp_path / "other").replace(names[1])
    with pytest.raises(bt.FileFormatError, match=f"{names[1]}.*changed"):
        list(bt.DataLoader(dataset, 100))
    with pytest.raises(bt.FileFormatError, match="changed since it was pickled"):
        pickle.loads(pickled)
    for size in (0, len(content) // 2):
        (tmp_path / names[1]).write_bytes(content[:size])
        with pytest.raises(bt.FileFormatError, match=names[1]):
            bt.open_dataset(names)
    (tmp_path / names[1]).unlink()
    with pytest.raises(FileNotFoundError, match=names[1]):
        dataset[-1]


def test_a_damaged_row_group_raises_or_is_skipped(tmp_path):
    table = pa.table({"x": np.arange(100_000, 109_000)})
    pq.write_table(
        table, "t.parquet", 3000, compression="none", use_dictionary=False, write_page_checksum=True
    )
    content = (tmp_path / "t.parquet").read_bytes()
    (tmp_path / "t.parquet").write_bytes(content.replace(np.int64(104_321).tobytes(), bytes(8)))
    dataset = bt.open_dataset("t.parquet")
    with pytest.raises(bt.FileFormatError, match=r"t\.parquet.*CRC"):
        list(bt.DataLoader(dataset, 500))
    loader = bt.DataLoader(dataset, 500, shuffle="blocks", on_error="skip")
    with pytest.warns(UserWarning, match="skipped"):
        kept = np.concatenate([batch["x"] for batch in loader])
    assert sorted(kept) == [*range(100_000, 103_000), *range(106_000, 109_000)]


def test_what_is_not_one_table_is_refused(tmp_path):
    pq.write_table(pa.table({"x": [1]}), "a.parquet")
    pq.write_table(pa.table({"x": ["one"]}), "b.parquet")
    pq.write_table(pa.table({"y": [1]}), "c.parquet")
    WRITERS["Arrow"](pa.table({"x": [1]}), "d.arrow")
    for other, cause in (
        ("b.parquet", "do not fit"),
        ("c.parquet", "none of the columns"),
        ("d.arrow", "is Arrow"),
    ):
        with pytest.raises(bt.FileFormatError, match=f"{other}.*{cause}"):
            bt.open_dataset(["a.parquet", other])
    with pytest.raises(bt.ArgumentError, match="episodes="):
        bt.open_dataset("a.parquet", episodes="*")
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log" / "0.json").touch()
    with pytest.raises(bt.FileFormatError, match="Delta Lake"):
        bt.open_dataset(".")


def test_a_table_without_rows_has_its_fields():
    pq.write_table(a_table()[:0], "t.parquet")
    dataset = bt.open_dataset("t.parquet")
    assert (len(dataset), dataset[:]["vector"].shape) == (0, (0, 8))
    assert list(bt.DataLoader(dataset, 4, shuffle="blocks")) == []


def test_the_commands_take_a_folder_of_tables(capsys):
    pq.write_to_dataset(pa.table({"x": range(4), "city": ["a", "b"] * 2}), "spark", ["city"])
    assert main(["inspect", "--json", "spark"]) == 0
    assert json.loads(capsys.readouterr().out)["kind"] == "Parquet"
    assert main(["convert", "spark/*/*.parquet", "shards", "--codes", "city"]) == 0
    shards = bt.open_dataset("shards")
    assert as_lists(shards[:]) == {"x": [0, 2, 1, 3], "city": [0, 0, 1, 1]}
    assert json.loads(shards.metadata["categories"]) == {"city": ["a", "b"]}
