"""The same data, as Windows, spreadsheets, terminals and other locales write it."""

import numpy as np
import openpyxl
import pytest

from greycells.errors import InputError
from greycells.readers.corpus import Corpus
from greycells.readers.dates import read_dates
from greycells.readers.labelled import read_examples
from greycells.readers.tables import read_table


@pytest.fixture
def column(tmp_path):
    def column(*cells):
        rows = "".join(f'{i};"{cell}"\n' for i, cell in enumerate(cells))
        (path := tmp_path / "a.csv").write_text("id;value\n" + rows, encoding="utf-8")
        return read_table(path)

    return column


@pytest.mark.parametrize(
    "cells",
    [
        ["$1,200.50", "-$3", "$0"],
        ["$ 1,200.50", "($3.00)", "$ -"],
        ["$1,200.50", "$(3)", "0"],
        ["1.200,50 €", "-3,00\u00a0€", "0 €"],
        ["R$ 1.200,5", "R$ -3", "R$ 0"],
        ["CHF 1'200.50", "CHF -3", "CHF 0"],
        ["1200.5%", "-3%", "0 %"],
    ],
)
def test_amounts_are_read_as_shown(column, cells):
    table = column(*cells, "#DIV/0!")
    assert table.is_numeric("value")
    np.testing.assert_array_equal(table.numbers("value"), [1200.5, -3, 0, np.nan])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["$1", "€2"], "line 3.*one unit"),
        (["12%", "0.5"], "line 3.*one unit"),
        (["$1,200", "$3"], "line 2.*may mean 1200 or 1.200"),
        (["950", "1.234", "1.200"], "line 3.*may mean 1234 or 1.234"),
        (["3€", "3€50"], "line 3.*not a finite number"),
    ],
)
def test_doubtful_amounts_are_named(column, cells, message):
    with pytest.raises(InputError, match=message):
        column(*cells).numbers("value")


def test_a_workbook_gives_what_its_csv_does(tmp_path, column):
    book = openpyxl.Workbook()
    for row in [["id", "value"], [1.0, 0.07], [2, 0.125], [3, "#DIV/0!"]]:
        book.active.append(row)
    book.active["B2"].number_format = book.active["B3"].number_format = "0.0%"
    book.active["XFD1"].number_format = "0"  # a cell with a style and no value
    book.create_sheet("lists").append(["hidden"])
    book["lists"].sheet_state = "hidden"
    book.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx")
    assert table.texts("id") == ["1", "2", "3"]
    expected = column("7.0%", "12.5%", "#DIV/0!").numbers("value")
    np.testing.assert_array_equal(table.numbers("value"), expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["2021-10-31 02:00 CEST", "2021-10-31 02:00 CET"],
        ["2021-10-31 01:00 BST", "2021-10-31 01:00 GMT"],
        ["Oct 30, 2021 8:00 PM EDT", "Oct 30, 2021 8:00 PM EST"],
        ["2021-10-30 19:00:00 CDT", "2021-10-30 19:00:00 CST"],
    ],
)
def test_named_zones_tell_a_repeated_hour_apart(column, cells):
    utc = read_dates(column(*cells), ["value"], None).utc
    assert utc.astype("datetime64[h]").astype(str).tolist() == ["2021-10-31T00", "2021-10-31T01"]


def test_a_name_of_several_zones_is_never_guessed(column):
    dates = read_dates(column("2021-01-01 05:30 IST", "2021-01-01 06:30 IST"), ["value"], None)
    assert dates.utc is None and dates.local[0] == np.datetime64("2021-01-01T05:30")
    with pytest.raises(InputError, match=r"line 3.*IST is the name of several"):
        read_dates(column("2021-01-01 05:30 CET", "2021-01-01 06:30 IST"), ["value"], None)


@pytest.mark.parametrize("word", ["ok", "Grüße"])
def test_a_coloured_log_is_text(tmp_path, word):
    text = f"\x1b[1;32m{word}\x1b[0m \x1b[31m7\x1b(B\x1b[m\n" * 200
    (path := tmp_path / "log").write_bytes(text.encode())
    assert "".join(Corpus.from_paths([path]).chunks()) == text


@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", " \r\n"), ("utf-8", "\r")]
)
@pytest.mark.parametrize(
    "text",
    ["__label__a café noir\n__label__b thé\n", "# café\n@classLabel true a b\n@data\n1,2:a\n3:b\n"],
)
def test_fasttext_and_ts_from_other_systems(tmp_path, text, encoding, end):
    (clean := tmp_path / "clean").write_text(text, encoding="utf-8")
    (other := tmp_path / "other").write_bytes(text.replace("\n", end).encode(encoding))
    found, expected = read_examples(other), read_examples(clean)
    assert found.labels == ["a", "b"] and repr(found.inputs) == repr(expected.inputs)
