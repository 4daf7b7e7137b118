"""Tables are read to the right values however they were saved, or refused with a place."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest

from greycells.errors import InputError
from greycells.readers.tables import Table, read_table
from greycells.readers.totals import without_total
from greycells.terminal.spreadsheets import csv_text


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "sales.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "sales.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "shop,price\nnorth,1200.5\nsouth,-2\n",
        "shop;price\r\nnorth;1.200,5\r\nsouth;−2\r\n",
        'shop,price\nnorth,"1,200.5"\nsouth,-2',
        "sep=|\nshop|price\nnorth|1 200,5\nsouth|-2\n",
        "Sales, by shop\n\nshop\tprice\nnorth\t1200.5\nsouth\t-2\n",
        ",Sales,,\n,,,\n, shop , price ,\n,north, 1200.5 ,\n,,,\n,south,-2,\n",
        '{"shop": "north", "price": 1200.5}\n\n{"price": -2, "shop": "south"}\n',
    ],
)
def test_every_spelling_gives_the_same_table(read, text):
    table = read(text)
    assert table.columns == ["shop", "price"]
    assert table.texts("shop") == ["north", "south"]
    assert table.numbers(table.find(" Price", "--target")).tolist() == [1200.5, -2]


def test_gzip(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"a,b\n1,2\n"))
    assert read_table(tmp_path / "a.csv.gz").texts("b") == ["2"]


@pytest.mark.parametrize("text", ["1.5,2\n3.5,4\n", "1,5;2\n3,5;4\n", " 1.5  2\n 3.5 40\n"])
def test_numbers_without_a_header_are_all_kept(read, text):
    assert read(text).numbers("1").tolist() == [1.5, 3.5]


def test_a_single_column_keeps_its_commas_and_gaps(read):
    np.testing.assert_equal(read("level\n1,5\n\n2,25\n").numbers("level"), [1.5, np.nan, 2.25])


def test_missing_values(read):
    table = read("day,x\na,N/A\nb,\nc,-999.0\nd,7\n")
    np.testing.assert_equal(table.numbers("x", ["-999"]), [np.nan, np.nan, np.nan, 7])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;x\np;1,234\nq;5,678\n", "line 2, column x: '1,234' may mean 1234 or 1.234"),
        ('a,x\n"p\np",1\nq,2\nr,3o\n', "line 5, column x: '3o' is not"),
        ("a,x\np,1\nq,inf\n", "line 3, column x: 'inf' is not a finite"),
        ("a,x\np,1\nq,2,3\nr,4\n", "line 3: expected 2 cells"),
        ("a,x\np,1\nq\nr,4\n", "line 3: expected 2 cells"),
        ('a,x\np,1\n"q,2\nr,4\n', "line 3: a cell opens with a quote"),
        ('[\n  {"x": 1}\n]', "Write one whole object on each line"),
        ("x,x\n1,2\n", "Several columns"),
        ("a,x\n", "no rows"),
        ('{"x": 1}\n{"x": \n', "line 2, column 7"),
    ],
)
def test_mistakes_name_their_place(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text).numbers("x")


def test_a_typo_leaves_a_column_numeric(read):
    table = read("a,x\np,1\nq,2\nr,3o\n")
    assert table.is_numeric("x")
    assert not table.is_numeric("a")


def test_a_workbook_with_two_sheets_needs_a_choice(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"x": [1]}).to_excel(writer, sheet_name="Old", index=False)
        pd.DataFrame({"x": [2.5]}).to_excel(writer, sheet_name="New", index=False, startrow=2)
    with pytest.raises(InputError, match=r"Old, New\. Choose one with --sheet"):
        read_table(path)
    table = read_table(path, sheet="new")
    assert table.numbers("x").tolist() == [2.5]
    assert table.place(0, "x").endswith("sheet New, line 4, column x")


def test_an_index_of_dates_becomes_a_column():
    table = Table.from_frame(pd.Series([1, 2], pd.date_range("2020-01-01", periods=2)))
    assert table.columns == ["date", "value"]
    assert table.numbers("value").tolist() == [1, 2]


def test_formulas_stay_text_and_numbers_stay_numbers():
    assert csv_text([["@a", "b"], ["=1+1", -2.5], ["-x", "-3"]]) == "'@a,b\n'=1+1,-2.5\n'-x,-3\n"


@pytest.mark.parametrize("width", [1, 3])
def test_the_numbers_that_pandas_heads_columns_with_are_no_row(read, width):
    table = read(pd.DataFrame(np.full((2, width), 1.5)).to_csv())
    assert table.numbers("0").tolist() == [1.5, 1.5]


def test_signs_alone_are_no_formula_and_an_apostrophe_gets_a_notice(caplog):
    assert csv_text([["+"], ["-"], ["--"], ["="]]) == "+\n-\n--\n=\n"
    assert not caplog.text
    assert csv_text([["+a"]]) == "'+a\n"
    assert "apostrophe" in caplog.text


THOUSANDS = "day;sales\n01.2024;1.594\n02.2024;1.630\n"


@pytest.mark.parametrize(
    "text",
    [
        *(THOUSANDS, THOUSANDS.replace(";", "\t"), "sales\n1.594\n1.630\n", "sales\n1,594\n2\n"),
        *("day,sales\na,1.594\nb,987\n", "day,sales\n30.01.2024,1.594\n31.01.2024,1.631\n"),
    ],
)
def test_an_ambiguous_notation_waits_for_the_option(read, text):
    with pytest.raises(InputError, match=r"line 2.*may mean 1594 or 1.594.*decimal=','"):
        read(text).numbers("sales")
    assert {read(text).with_decimal(mark).numbers("sales")[0] for mark in ".,"} == {1594, 1.594}


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("price;sales\n2,5;1.594\n3;1.630\n", 1594),
        ("price;sales\n2.5;1.594\n3;1.630\n", 1.594),
        ("price,sales\n2,1.594\n3,1.631\n", 1.594),
        ('{"sales": 1.594}\n{"sales": 1.631}\n', 1.594),
    ],
)
def test_the_rest_of_a_file_settles_a_notation(read, text, first):
    assert read(text).numbers("sales")[0] == first


def test_a_later_table_is_read_in_the_notation_of_training(read):
    training = read(THOUSANDS + "03.2024;1.282,50\n")
    assert training.numbers("sales").tolist() == [1594, 1630, 1282.5]

    def later(text):
        return read(text).with_decimal(training.decimal_marks).numbers("sales").tolist()

    assert later(THOUSANDS) == [1594, 1630]
    assert later("day,sales\na,1594.5\nb,1630.0\n") == [1594.5, 1630]
    assert later('{"sales": 1.594}\n') == [1.594]
    with pytest.raises(InputError, match=r"line 4.*another decimal mark"):
        later(THOUSANDS + "03.2024;1.63\n")


@pytest.mark.parametrize(
    ("tickers", "names"),
    [(["ACME"], ["Close", "Volume"]), (["A", "7203.T"], ["Close A", "Close 7203.T", "Volume A"])],
)
def test_a_stacked_header_gives_one_name_to_each_column(read, tickers, names):
    columns = pd.MultiIndex.from_product([["Close", "Volume"], tickers], names=["Price", "Ticker"])
    values = np.arange(9.0 * len(columns)).reshape(9, -1)
    frame = pd.DataFrame(values, pd.date_range("2024-01-01", periods=9, name="Date"), columns)
    for table in (read(frame.to_csv()), Table.from_frame(frame)):
        assert table.columns[: len(names) + 1] == ["Date", *names]
        assert table.numbers(names[0]).tolist() == values[:, 0].tolist()


@pytest.mark.parametrize("label", ["Total", "GRAND TOTAL:", "Yhteensä", ""])
def test_a_last_row_of_totals_is_left_out(read, caplog, label):
    table = without_total(read(f"item,sales\nweek 1,10\nweek 2,12\nweek 3,11\n{label},33\n"))
    assert table.numbers("sales").tolist() == [10, 12, 11]
    assert "line 5, which is the total" in caplog.text


def test_only_a_total_is_left_out(read):
    rows = "item,sales\nweek 1,10\nweek 2,12\nnorth,11\n"
    for last in ("week 4,33", "north,33", "south,9"):
        assert len(without_total(read(rows + last))) == 4
    with pytest.raises(InputError, match="line 5, is called a total"):
        without_total(read(rows + "Total,99"))


def test_flags_and_bounds(read):
    table = read("promo,hits\nTrue,<1\nfalse,<1\n,5\n")
    assert (table.kind("promo"), table.kind("hits")) == ("flag", "number")
    np.testing.assert_equal(table.numbers("promo"), [1, 0, np.nan])
    with pytest.raises(InputError, match=r"line 2.*missing='<1'"):
        table.numbers("hits", [])
    np.testing.assert_equal(table.numbers("hits", ["<1"]), [np.nan, np.nan, 5])


def test_polars_and_parquet_give_what_csv_does(read, tmp_path):
    expected = read("day,shop,sold\n2024-01-01,north,1.5\n2024-01-02,,\n")
    frame = pl.read_csv(tmp_path / "sales.csv", try_parse_dates=True)
    frame.write_parquet(tmp_path / "a.parquet")
    for table in (Table.from_frame(frame), read_table(tmp_path / "a.parquet")):
        assert table.columns == expected.columns
        assert all(table.texts(column) == expected.texts(column) for column in ("day", "shop"))
        np.testing.assert_equal(table.numbers("sold"), expected.numbers("sold"))
    (tmp_path / "a.parquet").write_text("no")
    with pytest.raises(InputError, match="not a whole Parquet file"):
        read_table(tmp_path / "a.parquet")


def test_nested_fields_become_columns(read, tmp_path):
    pd.DataFrame({"pair": [{"en": "a", "fr": "b"}]}).to_parquet(tmp_path / "a.parquet")
    for table in (read('{"pair": {"en": "a", "fr": "b"}}'), read_table(tmp_path / "a.parquet")):
        assert table.frame.to_dict("list") == {"pair.en": ["a"], "pair.fr": ["b"]}


def test_half_an_emoji_in_json_is_a_replacement_character(read):
    assert read('{"text": "\\ud83d\\ude42 \\ud83d"}').texts("text") == ["🙂 \ufffd"]


def test_records_that_share_no_keys_are_refused_before_they_fill_the_memory(read):
    with pytest.raises(InputError, match="keys that few records have"):
        read("".join(f'{{"k{i}": 1}}\n' for i in range(5000)))


def test_the_years_that_head_a_pivot_table_are_no_row(read):
    assert read(",1990,1991,1992\nPeru,1,2,4\nMali,3,5,6\n").numbers("1992").tolist() == [4, 6]
