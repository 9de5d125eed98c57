import contextlib
import csv
import gzip
import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchtree as bt
from batchtree._cli import main
from batchtree._io import csv_files
from support.runs import examples

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CLEAN = """\
name,age,height,born,member
Zoë,30,1.5,1990-03-15,true
"Bob, Jr.",1041,-1234.25,1985-12-01,false
"""
EXPECTED = {
    "name": ("string", ["Zoë", "Bob, Jr."]),
    "age": ("int64", [30, 1041]),
    "height": ("float64", [1.5, -1234.25]),
    "born": ("datetime64[D]", np.array(["1990-03-15", "1985-12-01"], "M8[D]").tolist()),
    "member": ("bool", [True, False]),
}
EUROPEAN = (
    "name;age;height;born;member\nZoë;30;1,5;15.03.1990;TRUE\nBob, Jr.;1.041;-1.234,25;1.12.1985;FALSE\n"
)


@pytest.fixture
def load(tmp_path):
    def load(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return {key: (str(x.dtype), x.tolist()) for key, x in bt.load(tmp_path / name, **options).items()}

    return load


def with_dates(first, second):
    return CLEAN.replace("1990-03-15", first).replace("1985-12-01", second)


SAVED = {
    "clean": CLEAN,
    "mark and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n")),
    "CR, and none at the end": CLEAN.replace("\n", "\r").strip(),
    "UTF-16 with tabs": EUROPEAN.replace(";", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": EUROPEAN,
    "sep line": "\ufeffsep=|\n" + EUROPEAN.replace(";", "|"),
    "title": "Members\n" + CLEAN,
    "title with commas": "Members, by age\nExported:,2024-01-01,,,\n,,,,\n" + CLEAN,
    "comments": "# one, two\n#\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n \n,\n"),
    "blank columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "joined": CLEAN.replace('"Bob', CLEAN.splitlines()[0] + '\n"Bob'),
    "spaces": EUROPEAN.replace(";", " ; "),
    "thousands": CLEAN.replace("1041,-1234.25", '"1,041","\N{MINUS SIGN}1 234.25"'),
    "month first": with_dates("3/15/1990", "12/1/1985"),
    "day first": with_dates("15-03-1990", "01-12-1985"),
    "month names": with_dates('"Thu, March 15th, 1990"', "1-DEC-1985"),
    "year first": with_dates("1990/3/15", "1985.12.01"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(load, way):
    assert load(SAVED[way], "T.CSV") == EXPECTED


def test_another_name_needs_only_plain_rows(load):
    assert load(CLEAN, "members.txt") == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            "a,b\n1,01/02/2024\n",
            r"'01/02/2024' in line 2 may have the day or the month first.*columns=\['a'\]",
        ),
        ("a,b\n1,3/15/24\n", "'3/15/24' in line 2 has a year of two digits"),
        ("a;b\n1;2\n\n3;1.234\n", "'1.234' in line 4 may have a decimal mark"),
        ('a,b\n1,"1,234"\n', "'1,234' in line 2 may have a decimal mark"),
        ('a,b\n"x\ny",2\n3,4\n5\n', "line 5 has 1 cells"),
        ("a,b,c\n1,2\n3,4\n", "line 1 has 3 cells"),
        ("a,b\nx,y,z\nu,v,w\n", "line 1 has 2 cells"),
        ("name\nSmith, John\nDoe, Jane\n", "line 1 has 1 cells"),
        ('a,b\n1,"x\n2,y\n3,z\n', "quote from line 2"),
        ("a,b\n1,é\n".encode("cp1252"), "line 2 is not UTF-8.*encoding="),
        (("a,b\n" + "1,x\n" * 300_000 + "1,é\n").encode("cp1252"), "line 300002 is not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-12], "t.csv"),
        ("a,a\n1,2\n", "2 columns are named 'a'"),
        ("<!DOCTYPE html>\n", "not CSV"),
        ("", "empty"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_ambiguous_or_broken_is_refused_with_the_cause(load, content, cause):
    with pytest.raises(bt.Error, match=cause):
        load(content)


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("a,x\n13/01/2024,01/02/2024\n", [np.datetime64("2024-02-01")]),
        (
            "x\n1/13/2024 1:02 PM\n1/2/2024\n",
            [np.datetime64("2024-01-13T13:02"), np.datetime64("2024-01-02T00")],
        ),
        ("x\n2024-01-02T03:04:05.5+01:00\n", [np.datetime64("2024-01-02T02:04:05.500")]),
        ("x\n8:30\n", [np.timedelta64(510, "m")]),
        ("a;x\n0,5;1.234\n", [1234]),
        ("a;x\n0.5;1.234\n", [1.234]),
        ("a\tx\n1\t1.234\n", [1.234]),
        ("x\n1,5\n2\n", [1.5, 2]),
        ('a,x\n0.5,"1,2"\n', ["1,2"]),
        ("x\n12345678901234567891\n", ["12345678901234567891"]),
        ("a,x\n1,NA\n2,DE\n", ["NA", "DE"]),
        ('a\tx\n1\t"Well\n2\tso" it is\n', ['"Well', 'so" it is']),
        ('a\tx\n1\t"two\nlines"\n', ["two\nlines"]),
        ("x,2019,2020\nA,1,2\n", ["A"]),
        ("x,y\n", []),
        ("# A note\nx\n1.5\n \n\n2\n", [1.5, 2]),
    ],
)
def test_values(load, content, values):
    assert load(content)["x"][1] == [x.item() if isinstance(x, np.generic) else x for x in values]


@pytest.mark.parametrize(
    ("content", "key", "warning"),
    [
        ("x,y\n1,2\n2,3\n3,#DIV/0!\n", "y", "'y' loads as text, since '#DIV/0!' in line 4"),
        ("x,y\n1,2024-01-02\n2,2024-02-30\n", "y", "'2024-02-30' in line 3"),
        ("x,y\n1,5%\n2,6%\n", "y", "'5%' in line 2"),
        ("x,y\na,1\nb,2\nTotal,3\n", "y", "last row begins with 'Total'"),
        ("5.1,3,setosa\n4.9,2,setosa\n", "2", "no header"),
        ("x,y\n1,2\n3,n/a\n", "y_null", "nulls in 'y'"),
    ],
)
def test_what_may_surprise_is_loaded_with_a_warning(load, content, key, warning):
    with pytest.warns(UserWarning, match=warning):
        assert key in load(content)


@pytest.mark.parametrize(
    ("content", "values", "warning"),
    [
        ('x,n\n"1,2",1\n3,2\n', ["1,2", "3"], "'1,2' in line 2 may be a list"),
        ("x\tn\n1,2\t1\n3\t2\n", [1.2, 3], "'1,2' in line 2 may be a list"),
        ('x,n\n"1,2","1,05"\n', [1.2], None),
        ("x;n\n192.168.100.200;1\n", ["192.168.100.200"], "IP address"),
        ("x,n\n1.200.300,1\n", ["1.200.300"], "may be a code"),
        ("x\n" + "10\n" * 40 + "01234\n", ["10"] * 40 + ["01234"], "'01234' in line 42 has a leading zero"),
        ("x,n\n0x10,1\n0x20,2\n", ["0x10", "0x20"], None),
        ("x,n\n0,1\n10,2\n", [0, 10], None),
        ("x\n" + "1\n" * 40 + f"{-(2**53) - 1}\n0.5\n", [1] * 40 + [-(2**53), 0.5], "in line 42 is rounded"),
        (f"x\n{2**70}\n0.5\n", [2**70, 0.5], None),
        (f"x\n{2**53 + 1}\n", [2**53 + 1], None),
        ("x,orderDate\n1,45366\n2,45367.5\n", [1, 2], "'45366' in line 2 may be Excel's count of days"),
        ("x,updates\n1,45366\n", [1], None),
        ("text,,\nx,pos,a\nbye,neg,b\n", ["bye"], "line 1 is left out as a title"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_only_looks_like_a_number_or_a_title(load, content, values, warning):
    with pytest.warns(UserWarning, match=warning) if warning else contextlib.nullcontext():
        assert load(content)["x"][1] == values


def test_the_last_rows_have_a_say_in_the_type(load, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_files, "_BLOCK_BYTES", 256)
    content = "n,at,city\n" + "1,01/02/2024,b\n" * 200 + "NaN,01/13/2024,a\n2.5,01/02/2024,\n"
    loaded = load(content, fill={"n": 7, "city": "a"}, codes=["city"])
    assert (loaded["n"][1][-3:], loaded["city"][1][-3:]) == ([1, 7, 2.5], [1, 0, 0])
    assert str(loaded["at"][1][0]) == "2024-01-02"
    options = ["--fill", "n=7", "city=a", "--codes", "city"]
    assert main(["convert", str(tmp_path / "t.csv"), str(tmp_path / "out"), *options]) == 0
    assert {key: (str(x.dtype), x.tolist()) for key, x in bt.load(tmp_path / "out")[:].items()} == loaded


def property_settings(count):
    return settings(max_examples=examples(count), deadline=None, derandomize=True, database=None)


TEXTS = st.text('aé ,;|\t"\n', max_size=6).map("x{}x".format)
ROWS = st.tuples(
    st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), TEXTS, st.booleans(), st.dates()
)


@property_settings(150)
@given(
    st.lists(ROWS, min_size=1, max_size=5),
    st.sampled_from(",\t|"),
    st.sampled_from(["pandas", "polars", "csv"]),
)
def test_what_libraries_write_comes_back(tmp_path_factory, rows, separator, writer):
    path, names = tmp_path_factory.getbasetemp() / "written.csv", ["n", "x", "text", "on", "day"]
    if writer == "pandas":
        pd.DataFrame(rows, columns=names).to_csv(path, sep=separator, index=False)
    elif writer == "polars":
        pl.DataFrame(rows, names, orient="row").write_csv(path, separator=separator)
    else:
        csv.writer(text := io.StringIO(), delimiter=separator, quoting=csv.QUOTE_ALL).writerows(
            [names, *rows]
        )
        path.write_bytes(text.getvalue().encode())
    tree = bt.load(path)
    assert list(zip(*(tree[name].tolist() for name in names), strict=True)) == rows


PARTS = [
    "a",
    "1",
    "234",
    ",",
    ";",
    "\t",
    "\n",
    "\r",
    '"',
    ".",
    " ",
    "/",
    "-",
    ":",
    "#",
    "2024",
    "May",
    "é",
    "²",
    "sep=",
]


@property_settings(1000)
@given(st.lists(st.sampled_from(PARTS), max_size=24))
def test_any_text_loads_or_gets_an_error_of_our_own(tmp_path_factory, parts):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes("".join(parts).encode())
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(bt.Error):
        assert len(bt.load(path)) <= parts.count("\n") + parts.count("\r") + 1
