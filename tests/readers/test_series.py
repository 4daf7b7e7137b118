import json

import numpy as np
import pandas as pd
import pytest

from greycells.errors import InputError
from greycells.readers.series import read_series, reread_series
from greycells.readers.series_layout import Layout, SeriesOptions
from greycells.readers.tables import Table

DAYS = ["2020-01-01", "2020-01-02", "2020-01-03"]


def table(**columns):
    return Table.from_frame(pd.DataFrame(columns))


def test_shuffled_rows_blank_cells_and_absent_steps(caplog):
    rows = table(date=["2020-01-05", *DAYS], y=["5", "", "2", "3"])
    layout, [series] = read_series(rows, SeriesOptions())
    np.testing.assert_array_equal(series.values[:, 0], [np.nan, 2, 3, np.nan, 5])
    assert layout.calendar.iso(np.array([series.start])) == DAYS[:1]
    assert "1 blank cell(s) and 1 absent step(s)" in caplog.text
    assert Layout.from_json(json.loads(json.dumps(layout.to_json()))) == layout


def test_columns_get_their_roles():
    rows = table(id=[1, 2, 3], promo=[0, 1, 0], x=[4, 2, 7], note=list("abc"), y=[9, 8, 6])
    layout, [series] = read_series(rows, SeriesOptions(target=["y"], known=["promo"]))
    assert layout.columns == ("y", "x", "promo")
    assert (series.start, series.values[0].tolist()) == (0, [9, 4, 0])


def test_repeated_dates_point_to_the_series_column():
    rows = table(date=DAYS * 2, store=list("aaabbb"), y=[5, 3, 8, 1, 9, 2])
    with pytest.raises(InputError, match="--series store"):
        read_series(rows, SeriesOptions())
    _, series = read_series(rows, SeriesOptions(series="store"))
    assert {s.name: s.values[:, 0].tolist() for s in series} == {"a": [5, 3, 8], "b": [1, 9, 2]}


@pytest.mark.parametrize(
    ("how", "expected"), [("sum", [7, 0, 9]), ("count", [2, 0, 1]), ("last", [5, np.nan, 9])]
)
def test_transactions_become_a_series(how, expected):
    rows = table(date=["2020-01-20", "2020-01-03", "2020-03-09"], y=[5, 2, 9])
    _, [series] = read_series(rows, SeriesOptions(every="month", aggregate=how))
    np.testing.assert_array_equal(series.values[:, 0], expected)


@pytest.mark.parametrize(("step", "description"), [("h", "1 hour"), ("D", "1 day")])
def test_a_clock_change_leaves_no_gap(step, description):
    dates = pd.date_range("2020-10-24", periods=50, freq=step, tz="Europe/Paris")
    layout, [series] = read_series(table(date=dates.astype(str), y=2.0), SeriesOptions())
    assert (layout.calendar.description, len(series.values)) == (description, 50)


def test_a_mistyped_year_is_refused():
    with pytest.raises(InputError, match="jump from 2020-01-03 to 2200-01-04"):
        read_series(table(date=[*DAYS, "2200-01-04"], y=2.0), SeriesOptions())


def test_another_table_needs_the_same_columns_and_step():
    layout, [series] = read_series(table(date=DAYS, y=2.0), SeriesOptions())
    assert reread_series(table(y=2.0, date=DAYS[1:]), layout)[0].start == series.start + 1
    with pytest.raises(InputError, match="lacks 'y'"):
        reread_series(table(date=DAYS, z=2.0), layout)
    with pytest.raises(InputError, match="1 month"):
        reread_series(table(date=["2020-01", "2020-02", "2020-03"], y=2.0), layout)
