import pandas as pd
import pytest
from babel.dates import format_date

from greycells.errors import InputError
from greycells.readers.date_columns import find_date_columns, holds_weeks
from greycells.readers.dates import read_dates
from greycells.readers.tables import Table


def read(day_first=None, **columns):
    table = Table.from_frame(pd.DataFrame(columns))
    found = find_date_columns(table, table.columns)
    return read_dates(table, found, day_first, holds_weeks(table, found))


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
        ("KW 2/2020", "2020-01-06"),
        ("14.3.2020 14.30", "2020-03-14 14:30"),
        ("14.3.2020 klo 14.30.05", "2020-03-14 14:30:05"),
        ("14.03.2020, 14:30 Uhr", "2020-03-14 14:30"),
        ("14/03/2020 14h30", "2020-03-14 14:30"),
        ("14/03/2020 à 9h", "2020-03-14 09:00"),
        ("14/03/2020 2:30 p. m.", "2020-03-14 14:30"),
        ("14/03/2020 2.30 pm", "2020-03-14 14:30"),
        ("Mar 14, 2020 at 12:30\u202fAM", "2020-03-14 00:30"),
        ("2020. 3. 14. 오후 2:30", "2020-03-14 14:30"),
        ("2020年3月14日 14時30分", "2020-03-14 14:30"),
        ("Sat 14.03.20", "2020-03-14"),
        ("Samstag, 14. März 2020", "2020-03-14"),
        ("1er févr. 2020 14h30", "2020-02-01 14:30"),
        ("14 de agosto de 2020", "2020-08-14"),
        ("martes, 14 de enero de 2020", "2020-01-14"),
        ("14 марта 2020 г.", "2020-03-14"),
    ],
)
def test_spellings(text, expected):
    assert read(date=[text]).local[0] == pd.Timestamp(expected)


def test_dates_over_several_columns():
    expected = pd.Timestamp("2020-03-04 05:00")
    assert read(Year=[2020], Month=[3], Day=[4], Hour=[5]).local[0] == expected
    assert read(on=["2020-03-04"], at=["5:00"]).local[0] == expected
    assert read(year=[2020], quarter=[2]).local[0] == pd.Timestamp("2020-04-01")


@pytest.mark.parametrize("language", ["de", "fr", "es", "it", "pt", "nl", "pl", "hr", "fi", "ru"])
@pytest.mark.parametrize("pattern", ["d MMMM y", "LLL y"])
def test_a_year_of_month_names_in_another_language(language, pattern):
    months = pd.date_range("2020-01-01", periods=12, freq="MS")
    assert (read(when=[format_date(m, pattern, language) for m in months]).local == months).all()


def test_a_month_name_that_languages_disagree_on_is_refused():
    with pytest.raises(InputError, match="listopad"):  # October in Croatian, November in Polish
        read(date=["listopad 2020"])


@pytest.mark.parametrize(
    ("header", "clocks"),
    [
        ("Zeit", ["09.00", "14.00"]),
        ("at", ["9h00", "14h00"]),
        ("hour", [9, 14]),
        ("at", ["9 AM", "2 PM"]),
    ],
)
def test_a_column_of_times_joins_the_dates(header, clocks):
    found = read(on=["2020-03-14"] * 2, **{header: clocks})
    assert pd.DatetimeIndex(found.local).hour.tolist() == [9, 14]


@pytest.mark.parametrize(
    "columns",
    [
        lambda iso: {"week": iso.year * 100 + iso.week},
        lambda iso: {"period": iso.year * 100 + iso.week},
        lambda iso: {"Year_Week": iso.year.astype(str) + "-" + iso.week.astype(str)},
        lambda iso: {"year": iso.year, "week": iso.week},
        lambda iso: {"KW": iso.week, "month": 1, "Year": iso.year},
    ],
)
def test_week_numbers_are_iso_weeks(columns):
    mondays = pd.date_range("2020-11-02", periods=30, freq="7D")  # 2020 has 53 weeks
    assert (read(**columns(mondays.isocalendar().reset_index())).local == mondays).all()


def test_a_spreadsheets_times_of_day_need_no_header_of_date():
    assert read(time=["43904.375", "43904.416667"]).local[1] == pd.Timestamp("2020-03-14 10:00")


def test_two_digit_years_stay_together():
    assert read(date=["Dec-68", "Jan-69"]).local[0] == pd.Timestamp("1968-12-01")


def test_day_or_month_first_is_never_guessed():
    with pytest.raises(InputError, match="day_first=True or False"):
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
