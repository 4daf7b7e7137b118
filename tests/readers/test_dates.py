import pandas as pd
import pytest

from greycells.errors import InputError
from greycells.readers.dates import find_date_columns, read_dates
from greycells.readers.tables import Table


def read(day_first=None, **columns):
    table = Table.from_frame(pd.DataFrame(columns))
    return read_dates(table, find_date_columns(table, table.columns), day_first)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2020-03", "2020-03-01"),
        ("1749", "1749-01-01"),
        ("20200314", "2020-03-14"),
        ("2020年3月14日", "2020-03-14"),
        ("2020Q2", "2020-04-01"),
        ("2020-W02", "2020-01-06"),
        ("Saturday, MARCH 14th, 2020", "2020-03-14"),
        ("14-Mar-20", "2020-03-14"),
        ("14.3.2020 24:00", "2020-03-15"),
        ("3/14/99 1:05 PM", "1999-03-14 13:05"),
        ("2020-03-14T01:02:03.5+01:00", "2020-03-14 01:02:03.5"),
        ("2020031405", "2020-03-14 05:00"),
        ("20200314T052400", "2020-03-14 05:24"),
        ("43904.25", "2020-03-14 06:00"),
        ("2020-03-09/2020-03-15", "2020-03-09"),
        ("1584144000", "2020-03-14"),
    ],
)
def test_spellings(text, expected):
    assert read(date=[text]).local[0] == pd.Timestamp(expected)


def test_dates_over_several_columns():
    expected = pd.Timestamp("2020-03-04 05:00")
    assert read(Year=[2020], Month=[3], Day=[4], Hour=[5]).local[0] == expected
    assert read(on=["2020-03-04"], at=["5:00"]).local[0] == expected
    assert read(year=[2020], quarter=[2]).local[0] == pd.Timestamp("2020-04-01")


def test_two_digit_years_stay_together():
    assert read(date=["Dec-68", "Jan-69"]).local[0] == pd.Timestamp("1968-12-01")


def test_day_or_month_first_is_never_guessed():
    with pytest.raises(InputError, match="--day-first or --month-first"):
        read(date=["03/04/2020", "04/04/2020"])
    assert read(True, date=["03/04/2020"]).local[0] == pd.Timestamp("2020-04-03")
    assert read(date=["03/04/2020", "03/13/2020"]).local[0] == pd.Timestamp("2020-03-04")


def test_an_unreadable_date_is_named():
    with pytest.raises(InputError, match="'2020-02-30'"):
        read(date=["2020-02-28", "2020-02-29", "2020-02-30"])


def test_a_two_digit_year_in_front_is_not_taken_for_the_day():
    days = pd.date_range("2020-01-01", periods=90)
    with pytest.raises(InputError, match="year first"):
        read(date=days.strftime("%y-%m-%d"))
    assert (read(date=days.strftime("%d-%m-%y")).local == days).all()
