"""Nulls, codes and the fields that every piece of a table must share."""

import ast
import datetime
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchtree as bt
import batchtree.torch
from batchtree._io.table_choices import Choices
from batchtree._io.table_plan import plan_table
from batchtree._io.table_scan import Piece
from support.runs import examples

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

HOLED = pa.table(
    {
        "n": pa.array([1, None, 3], pa.int8()),
        "on": [True, True, None],
        "text": [None, "é", "c"],
        "x": pa.array([0.5, None, 1], pa.float16()),
        "day": [datetime.date(2020, 1, 2), None, None],
        "ids": [[1, None], None, [2]],
        "image": [{"bytes": b"a", "size": 1}, None, {"bytes": None, "size": 3}],
    }
)


def listed(tree):
    return {".".join([key] if isinstance(key, str) else key): x.tolist() for key, x in leaves(tree).items()}


def leaves(tree):
    return dict(tree.items(True, True, is_leaf=lambda kind: not issubclass(kind, bt.TensorDict)))


@pytest.mark.parametrize("source", ["arrow", "polars", "pandas", "file"])
def test_nulls_load_as_blanks_with_flags_and_one_warning(tmp_path, source):
    pq.write_table(HOLED, tmp_path / "t", row_group_size=1)
    tables = {
        "arrow": HOLED,
        "polars": pl.from_arrow(HOLED),
        "pandas": HOLED.to_pandas(types_mapper=pd.ArrowDtype),
    }
    with pytest.warns(
        UserWarning, match="'n', 'on', 'text', 'ids', 'image.bytes', 'image.size' load"
    ) as caught:
        tree = bt.load(tmp_path / "t") if source == "file" else bt.from_table(tables[source])
    assert [warning.filename for warning in caught] == [__file__]
    assert repr(listed(tree)) == repr(
        {
            **{"n": [1, 0, 3], "n_null": [False, True, False]},
            **{"on": [True, True, False], "on_null": [False, False, True]},
            **{"text": ["", "é", "c"], "text_null": [True, False, False]},
            **{"x": [0.5, np.nan, 1.0], "day": [datetime.date(2020, 1, 2), None, None]},
            **{"ids": [[1, 0], [], [2]], "ids_null": [True, True, False]},
            **{"image.bytes": [b"a", b"", b""], "image.bytes_null": [False, True, True]},
            **{"image.size": [1, 0, 3], "image.size_null": [False, True, False]},
        }
    )
    assert (tree["n"].dtype, tree["x"].dtype) == (np.int8, np.float16)


def test_fill_chooses_the_value_and_needs_no_flag():
    fill = {"n": -1, "on": True, "text": "?", "x": 2, "day": "1999-01-01", "ids": 9}
    tree = bt.from_table(HOLED, fill=fill | {"image.bytes": b"-", "image.size": np.int64(7)})
    assert listed(tree) == {
        **{"n": [1, -1, 3], "on": [True] * 3, "text": ["?", "é", "c"], "x": [0.5, 2, 1]},
        "day": [datetime.date(2020, 1, 2), *[datetime.date(1999, 1, 1)] * 2],
        **{"ids": [[1, 9], [], [2]], "image.bytes": [b"a", b"-", b"-"], "image.size": [1, 7, 3]},
    }
    assert tree["x"].dtype == np.float16
    assert listed(bt.from_table(pd.DataFrame({"x": [np.nan, 1]}), fill={"x": 5})) == {"x": [5, 1]}
    assert listed(bt.from_table(pa.table({"x": [None, [1]]}), fill={"x": [4, 5]})) == {"x": [[4, 5], [1]]}
    assert listed(bt.from_table(pa.table({"x": [None, None]}), fill={"x": "a"})) == {"x": ["a", "a"]}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fill": {"n": 1.5}}, "'n' holds int8, and 1.5"),
        ({"fill": {"n": 300}}, "'n' holds int8"),
        ({"fill": {"on": 2}}, "'on' holds bool"),
        ({"fill": {"x": 1e9}}, "'x' holds float16"),
        ({"fill": {"text": 0}}, "'text' holds text"),
        ({"fill": {"day": "2020-01-01T10"}}, "'day' holds datetime64"),
        ({"fill": {"m": 0}}, "fill: no column is named 'm'"),
        ({"fill": {"image": 0}}, "name its fields"),
        ({"fill": 0}, "expected a dict"),
        ({"columns": ["image.path"]}, "'image' has the fields 'bytes', 'size'"),
        ({"columns": {"n": "n", "n_null": "x"}}, "'n_null' that would mark them is taken"),
        ({"codes": {"text": ["c"]}}, "\"text\": 'é' is not in the vocabulary"),
        ({"codes": {"text": ["c", "é", "c"]}}, "a value twice"),
        ({"codes": {"text": [1, 2]}}, "values of 'text'"),
        ({"codes": {"text": {"c", "é"}}}, "in the order of their codes"),
        ({"codes": {"text": ["c", "é"]}, "fill": {"text": "?"}}, "not in the vocabulary of 'text'"),
    ],
)
def test_wrong_choices_name_the_column(options, cause):
    with pytest.raises(bt.Error, match=cause):
        bt.from_table(HOLED, **options)


def test_codes_and_their_vocabularies():
    frame = pd.DataFrame(
        {
            "city": ["Rome", "Oslo", "Rome"],
            "size": pd.Categorical(["s", "l", "s"], ["s", "m", "l"]),
            "year": [2024, 2020, 2024],
            "tags": [["b", "a"], [], ["b"]],
        }
    )
    train = batchtree.torch.from_table(frame, codes=frame.columns)
    assert listed(train) == {
        **{"city": [1, 0, 1], "size": frame["size"].cat.codes.tolist()},
        **{"year": [1, 0, 1], "tags": [[1, 0], [], [1]]},
    }
    vocabularies = {
        "city": ["Oslo", "Rome"],
        "size": ["s", "m", "l"],
        "year": [2020, 2024],
        "tags": ["a", "b"],
    }
    assert train.categories == pickle.loads(pickle.dumps(train)).categories == vocabularies
    test = bt.from_table(pl.from_pandas(frame[:1]), {"x": ["city", "size", "year"]}, codes=train.categories)
    assert (test["x"].tolist(), test["x"].dtype) == ([[1, 0, 1]], np.int64)
    assert bt.from_table(HOLED, "text", codes="text", fill={"text": -1})["text"].tolist() == [-1, 1, 0]


def test_columns_reach_into_structs_and_stack_lists(tmp_path):
    table = pa.table(
        {
            "a.b": [1, 2],
            "a": [{"b": 3, "c": {"d": 4}}] * 2,
            "u": [[1.0, 2.0], None],
            "v": [[5, 6], [7, 8]],
            "turns": [[{"role": "me", "n": 1}, {"role": "", "n": 2}], []],
            "map": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
        }
    )
    pq.write_table(table, tmp_path / "t")
    columns = {
        "own": "a.b",
        "c": "a.c",
        "u": ["u"],
        "both": ["u", "v"],
        "v": "v",
        "role": "turns.role",
        "map": "map",
    }
    for tree in (bt.from_table(table, columns), bt.load(tmp_path / "t", columns=columns)):
        assert repr(listed(tree)) == repr(
            {
                **{"own": [1, 2], "c.d": [4, 4], "u": [[1.0, 2.0], [np.nan] * 2]},
                **{"both": [[[1.0, 2.0], [5.0, 6.0]], [[np.nan] * 2, [7.0, 8.0]]], "v": [[5, 6], [7, 8]]},
                **{"role": [["me", ""], []], "map.key": [["k"], []], "map.value": [[1], []]},
            }
        )
        assert (type(tree["u"]), type(tree["v"])) == (np.ndarray, bt.Ragged)
    with pytest.raises(bt.ShapeError, match=r'"turns": field "n": .* lengths 2 and 0'):
        bt.from_table(table, {"x": ["turns.n"]})
    with pytest.warns(UserWarning, match="'n'"):
        assert bt.from_table(HOLED, {"x": ["n", "x"]})["x_null"].tolist() == [[0, 0], [1, 0], [0, 0]]


@pytest.mark.parametrize(
    ("columns", "kept"),
    [
        (None, {"a": "a", "s": {"fine": "s.fine"}}),
        (["a", "blobs"], ["a"]),
        (["uneven", "a"], ["a"]),
        ({"x": ["a", "blobs"], "y": "s.times"}, {"x": ["a"]}),
    ],
)
def test_a_column_that_cannot_be_held_shows_the_columns_without_it(columns, kept):
    table = pa.table({"a": [1], "blobs": [[b"x"]], "s": [{"fine": 2, "times": [datetime.date.min]}]})
    table = table.append_column("uneven", [[[[1], [2, 3]]]])
    with pytest.raises(bt.Error, match="out with columns=") as caught:
        bt.from_table(table, columns)
    shown = ast.literal_eval(str(caught.value).partition("columns=")[2])
    assert shown == kept
    assert len(bt.from_table(table, shown)) == 1


def test_the_footer_answers_for_nulls_and_only_doubts_are_read(tmp_path):
    table = pa.table({"n": [1, 2, None], "m": [1, 2, 3], "ids": [[1], [], [2]], "city": ["b", "a", "b"]})
    pq.write_table(table, tmp_path / "t", row_group_size=1)
    file, reads = pq.ParquetFile(tmp_path / "t"), []

    def piece(group):
        return Piece(
            lambda names: reads.append((group, names)) or file.read_row_group(group, names),
            file.metadata,
            group,
        )

    plan = plan_table(table.schema, map(piece, range(3)), Choices())
    assert reads == [(1, ["ids"])]
    assert list(plan.apply(file.read_row_group(0))) == ["n", "n_null", "m", "ids", "city"]
    with pytest.raises(bt.FileFormatError, match=r'"m": it has nulls.*fill='):
        plan.apply(table.set_column(1, "m", pa.nulls(3)))


WORDS = st.text("aé", max_size=2)
VALUES = {
    pa.int16(): (st.integers(-9, 9), 0),
    pa.bool_(): (st.booleans(), False),
    pa.string(): (WORDS, ""),
    pa.string_view(): (WORDS, ""),
    pa.dictionary(pa.int8(), pa.string()): (WORDS, ""),
}


@st.composite
def holed_columns(draw):
    """A column, the value that it should give for each row, and whether that has a null."""
    kind, (values, blank) = draw(st.sampled_from(list(VALUES.items())))
    values = st.none() | values
    make = draw(st.sampled_from([None, pa.list_, pa.large_list_view, lambda kind: pa.list_(kind, 2)]))
    size = getattr(make and make(kind), "list_size", None)
    if make:
        kind, values = make(kind), st.none() | st.lists(values, min_size=size or 0, max_size=size or 3)
    rows = draw(st.lists(values, max_size=6))
    flags = [row is None or (bool(make) and None in row) for row in rows]
    filled = [
        [blank if item is None else item for item in row or [None] * (size or 0)] if make else row or blank
        for row in rows
    ]
    if draw(st.booleans()):
        return (
            pa.array([None if row is None else {"f": row} for row in rows], pa.struct({"f": kind})),
            filled,
            flags,
        )
    return pa.array(rows, kind), filled, flags


@settings(max_examples=examples(400), deadline=None, derandomize=True, database=None)
@given(holed_columns(), st.integers(0, 6))
def test_pieces_have_the_fields_and_the_rows_of_the_whole(case, cut):
    column, filled, flags = case
    table = pa.table({"c": column})
    pieces = [table[:cut], table[cut:], table[:0]]
    choices = Choices({"v": "c.f" if pa.types.is_struct(column.type) else "c"})
    plan = plan_table(table.schema, [Piece(lambda _, piece=piece: piece) for piece in pieces], choices)
    parts = [pickle.loads(pickle.dumps(plan)).apply(piece) for piece in pieces]
    with warnings.catch_warnings(action="ignore"):
        whole = bt.from_table(pa.concat_tables(pieces), choices.columns)
    expected = {"v": filled} | ({"v_null": flags} if any(flags) else {})
    assert listed(whole) == expected
    assert {key: [row for part in parts for row in part[key].tolist()] for key in parts[0]} == expected
    assert len({repr([(key, x.dtype, x.shape[1:]) for key, x in part.items()]) for part in parts}) == 1
