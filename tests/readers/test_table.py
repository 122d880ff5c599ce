import pytest

from compare.errors import InputError
from compare.files.table import MissingColumns, Table, read_table


def table(text, required=(), aliases=None):
    return Table(text.splitlines(keepends=True), "t.csv", required, aliases)


def shapes(text):
    return [tuple(row.integer(name, minimum=1) for name in "mnk") for row in table(text, ["m", "n", "k"])]


@pytest.mark.parametrize(
    "text",
    [
        "m,n,k\n1024,2,3\n4,5,6\n",
        "K;M;N\n3;1024;2\n6;4;5",
        "m\tn\tk\t\n1024\t2\t3\t\n\t\t\t\n4\t5\t6\t\n",
        "sep=;\nm;n;k\n1024,0;2;3\n4;5;6\n",
        'Shapes, 5" wafers; May\n\n M , "N", K ,note\n 1024.0 , 2, 3\n\n4,5,6,"a, b"\n',
        '# m,n,k\n"1,024",2,3\n# 7,8,9\n4,5,6\n',
        "m,n,k\n1.024E+03,2,3\nm,n,k\n4,5,6,,\n",
        "```csv\nm,n,k\n1024,\uff12,3\n4,5,6\n```\n",
        ",m,n,k\n,1\u202f024,2,3\n,4,5,6\n",
    ],
)
def test_spellings_of_one_table(text):
    assert shapes(text) == [(1024, 2, 3), (4, 5, 6)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,2,3\n\n1,,3", "t.csv, line 4: n is empty"),
        ("1,2", "line 2: k is empty"),
        ("1.5,2,3", "line 2: m is '1.5', but it must be a whole number"),
        ("-4,2,3", "line 2: m is '-4', but it must be at least 1"),
        ("nan,2,3", "not a number"),
        ("1,2,3,5", "line 2: 4 cells under a header of 3"),
        ('1,2,"3\n4,5,6', "line 2: a quote opens"),
        ('1,2,3\n"4","5","6', "line 3: a quote opens"),
        ("1e18,2,3", "line 2: m is '1e18', over the limit of 18 digits"),
    ],
)
def test_errors_give_file_line_and_cause(rows, message):
    with pytest.raises(InputError, match=message):
        shapes(f"m,n,k\n{rows}\n")


@pytest.mark.parametrize(
    ("delimiter", "cells", "values"),
    [
        (";", ["1,234", "2,500"], [1.234, 2.5]),
        (";", ["1.234", "2.500"], [1.234, 2.5]),
        (";", ["1.234", "987,5", "1.234,5", "0.125"], [1234, 987.5, 1234.5, 0.125]),
        ("\t", ["1,234", "0,125"], [1.234, 0.125]),
        ("\t", ["1,234", "987.5", "1,234,567.5"], [1234, 987.5, 1234567.5]),
    ],
)
def test_a_column_shows_its_own_decimal_mark(delimiter, cells, values):
    text = "".join(f"x{delimiter}{cell}\n" for cell in ["Time (ms)", *cells])
    assert [row.number("time_ms") for row in table(text, ["time_ms"])] == values


def test_a_number_with_two_readings_is_refused():
    with pytest.raises(InputError, match=r"line 2: t is '1,234', which may mean 1\.234 or 1234"):
        [row.number("t") for row in table("x\tt\na\t1,234\n", ["t"])]


def test_aliases_defaults_and_units(tmp_path):
    (tmp_path / "t.csv").write_text("B,Err,TotalNs\n8,0.3%,5\n,,6\n", encoding="utf-16")
    found = read_table(tmp_path / "t.csv", ["total_ns"], {"batch": ["b"]})
    assert "batch" in found and "layout" not in found
    assert [
        (row.integer("batch", default=1), row.number("err", default=0, unit="%"), row.text("layout", "nt"))
        for row in found
    ] == [(8, 0.3, "nt"), (1, 0, "nt")]


def test_header_faults():
    with pytest.raises(MissingColumns, match=r"line 2: no column named 'series'.*Is 'serie' meant"):
        table("Title\ndate,serie\n1,2\n", ["date", "series"])
    with pytest.raises(MissingColumns, match="is empty"):
        table("\n\n", ["m"])
    with pytest.raises(InputError, match="two columns are named 'm'"):
        shapes("m,M,n,k\n1,2,3,4\n")


def test_without_required_columns_the_title_is_still_skipped():
    assert table("Results\na;b;c\n1,5;2;3\n").header == ["a", "b", "c"]


def test_points_in_a_whole_number():
    assert shapes("m;n;k\n1.024;2.000;3,000\n") == [(1024, 2000, 3)]
    assert shapes("m,n,k\n2.000,2.000,3\n") == [(2, 2, 3)]
    assert shapes("m\tn\tk\n2.000\t1\t1\n1024.000\t1\t1\n") == [(2, 1, 1), (1024, 1, 1)]
    with pytest.raises(InputError, match="may mean 2 or 2000"):
        shapes("m\tn\tk\n2.000\t1\t1\n")
