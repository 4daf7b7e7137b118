import json

import numpy as np
import pandas as pd
import pytest

from greycells.errors import InputError
from greycells.readers.series import read_series, reread_series
from greycells.readers.series_layout import Layout, SeriesOptions
from greycells.readers.series_summary import summary
from greycells.readers.tables import Table, read_table
from greycells.storage.structs import from_plain, to_plain

DAYS = ["2020-01-01", "2020-01-02", "2020-01-03"]


def table(**columns):
    return Table.from_frame(pd.DataFrame(columns))


def test_shuffled_rows_blank_cells_and_absent_steps(caplog):
    rows = table(date=["2020-01-05", *DAYS], y=["5", "", "2", "3"])
    layout, [series] = read_series(rows, SeriesOptions())
    np.testing.assert_array_equal(series.values[:, 0], [np.nan, 2, 3, np.nan, 5])
    assert layout.calendar.iso(np.array([series.start])) == DAYS[:1]
    assert "1 blank cell(s) and 1 absent step(s)" in caplog.text
    assert from_plain(json.loads(json.dumps(to_plain(layout))), Layout) == layout


def test_columns_get_their_roles():
    rows = table(id=[1, 2, 3], promo=[0, 1, 0], x=[4, 2, 7], note=list("abc"), y=[9, 8, 6])
    layout, [series] = read_series(rows, SeriesOptions(target=["y"], known=["promo"]))
    assert layout.columns == ("y", "x", "promo")
    assert (series.start, series.values[0].tolist()) == (0, [9, 4, 0])


def test_repeated_dates_point_to_the_series_column():
    rows = table(date=DAYS * 2, store=list("aaabbb"), y=[5, 3, 8, 1, 9, 2])
    with pytest.raises(InputError, match="series='store'"):
        read_series(rows, SeriesOptions())
    _, series = read_series(rows, SeriesOptions(series=["store"]))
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


def read(options=None, /, **columns):
    return read_series(table(**columns), SeriesOptions(**options or {}))


def noise(count):
    return np.random.default_rng(0).integers(100, 200, count)


@pytest.mark.parametrize(
    "columns",
    [
        {"week": np.arange(60) % 52 + 1},
        {"Jahr": 2019 + np.arange(60) // 12, "Monat": np.arange(60) % 12 + 1},
        {"Jahr": 2019 + np.arange(60) // 52, "KW": np.arange(60) % 52 + 1},
        {"x": np.arange(60) / 2},
        {"date": pd.date_range("2020", periods=60), "invoice": np.arange(5001, 5061)},
        {"time (s)": np.arange(60) / 8},
        {"nr": np.delete(np.arange(1001, 1063), [5, 20])},
        {"item": [f"week {i}" for i in range(60)]},
        {"date": pd.date_range("2020", periods=60), "store_id": 17, "weekday": np.arange(60) % 7},
    ],
)
def test_times_counters_and_ids_are_no_targets(columns):
    assert read(**columns, sales=noise(60))[0].columns == ("sales",)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"country": ["Peru", "Chad", "Laos", "Fiji"]}, "'country' holds 'Peru'.*date=.*target="),
        ({"shop": [17] * 5 + [42] * 5}, "no dates.*'shop'"),
        ({"shop": [f"s{i // 5}" for i in range(20)]}, "no dates.*'shop'"),
        ({"week": [4, 3, 2, 1]}, "counts down.*date='week'"),
        ({"shop_id": [7, 7, 30, 30]}, "no dates.*'shop_id'"),
        ({"shop": list("aaaaabbbbb"), "n": [1, 2, 3, 4, 5] * 2}, "series='shop'"),
    ],
)
def test_rows_that_may_be_no_steps_are_refused(columns, message):
    with pytest.raises(InputError, match=message):
        read(**columns, y=noise(len(pd.DataFrame(columns))))


@pytest.mark.parametrize(
    ("step", "spelling"),
    [("YS", "%Y"), ("MS", "%Y%m"), ("W-MON", "%G%V"), ("B", "%Y%m%d"), ("h", "%Y%m%d%H")],
)
def test_evenly_spaced_digits_are_dates_under_any_header(step, spelling):
    times = pd.date_range("1990-01-01", periods=60, freq=step)
    layout, [series] = read(Zeitraum=times.strftime(spelling), y=noise(60))
    assert list(layout.calendar.index(series.start + np.arange(60))) == list(times)


@pytest.mark.parametrize("first", [0, 990, 1001, 20_001])
def test_a_ds_that_counts_is_no_year_or_day(first):
    layout, [series] = read(ds=first + np.arange(60), y=noise(60))
    assert (layout.counter, series.start) == ("ds", first)


def test_a_table_of_only_times_has_no_target():
    with pytest.raises(InputError, match="no column of measurements"):
        read(date=DAYS, hour_of_day=[4, 9, 2])


@pytest.mark.parametrize(
    "headers", [["1990", "1991", "1992"], ["Jan 2020", "Feb 2020", "Mar 2020"]]
)
def test_dates_across_the_header_make_each_row_a_series(headers):
    cells = dict(zip(headers, [["1", "4"], ["2", ""], ["3", "6"]], strict=True))
    layout, series = read(name=["a", "b"], code=["A", "B"], **cells)
    assert (layout.series, [one.name for one in series]) == (("name",), ["a", "b"])
    np.testing.assert_array_equal([s.values[:, 0] for s in series], [[1, 2, 3], [4, np.nan, 6]])
    [again] = reread_series(table(name=["b"], **dict.fromkeys(headers, 5)), layout)
    assert (again.start, again.values.tolist()) == (series[0].start, [[5]] * 3)


def test_a_row_for_each_year_is_a_monthly_series(tmp_path):
    months = pd.date_range("2020", periods=12, freq="MS").strftime("%b")
    cells = np.r_[1:28, [np.nan] * 9].reshape(3, 12)
    frame = pd.DataFrame(cells, pd.Index([2020, 2021, 2022], name="Year"), months)
    frame.assign(Annual=frame.mean(axis=1)).to_csv(path := tmp_path / "years.csv")
    for rows in (read_table(path), Table.from_frame(frame.reset_index())):
        layout, [series] = read_series(rows, SeriesOptions())
        assert layout.calendar.iso(np.array([series.start + 1])) == ["2020-02-01"]
        np.testing.assert_array_equal(series.values[:, 0], np.arange(1, 28))
        np.testing.assert_array_equal(reread_series(rows, layout)[0].values, series.values)


def test_faults_in_a_table_of_years_are_placed(tmp_path):
    (path := tmp_path / "wide.csv").write_text("name,1990,1991,1992,1993\na,1,2,3,4\nb,5,6x,7,8\n")
    with pytest.raises(InputError, match="line 3, column 1991"):
        read_series(read_table(path), SeriesOptions())
    path.write_text("1990,1991,1992,1993\n1,2,3,4\n5,6,7,8\n")
    with pytest.raises(InputError, match="line 1 seems to be a header of years"):
        read_series(read_table(path), SeriesOptions())


def test_a_counter_orders_the_rows_and_shows_the_gaps():
    layout, [a, b] = read({"series": ["id"]}, id=list("aaabb"), ds=[20, 10, 40, 30, 40], y=range(5))
    np.testing.assert_array_equal(a.values[:, 0], [1, 0, np.nan, 2])
    assert layout.calendar.iso(np.array([a.start, b.start])) == ["10", "30"]


def test_repeated_dates_propose_keys_but_no_measurement():
    keys = {"store": [1] * 6 + [2] * 6, "item": list("xxxyyy") * 2}
    with pytest.raises(InputError, match=r"series=\['item', 'store'\]"):
        read(date=DAYS * 4, **keys, y=range(12))
    with pytest.raises(InputError, match="repeats") as error:
        read(date=DAYS * 4, y=[1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5])
    assert "series" not in str(error.value)


def test_categories_become_indicators():
    days, options = pd.date_range("2020", periods=5), {"known": ["promo"]}
    promo = ["none", "radio", "none", "flyer", ""]
    layout, [series] = read(options, date=days, y=[1, 2, 3, 4, None], promo=promo)
    assert layout.known == ("promo=flyer", "promo=radio")
    np.testing.assert_array_equal(series.values[1:, 1:], [[0, 1], [0, 0], [1, 0], [np.nan] * 2])
    with pytest.raises(InputError, match=r"row 4, column promo.*'tv' is unknown"):
        reread_series(table(date=days, y=1, promo=[*promo[:4], "tv"]), layout)
    with pytest.raises(InputError, match="'tv' is unknown"):
        read(options, date=days, y=[1, 2, 3, 4, None], promo=[*promo[:4], "tv"])


def test_a_blank_is_a_category_where_it_is_the_usual_one():
    _, [series] = read({"known": ["feast"]}, date=DAYS, y=[1, 9, 2], feast=["", "Yule", ""])
    assert series.values[:, 1].tolist() == [0, 1, 0]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Australia/Adelaide"])
@pytest.mark.parametrize("step", ["D", "MS"])
def test_local_midnights_written_in_utc(zone, step):
    days = pd.date_range("2022-01-01", "2023-06-01", freq=step, tz=zone)
    layout, [series] = read(time=days.tz_convert("UTC").astype(str)[:-1], y=1.0)
    assert len(series.values) == len(days) - 1
    assert layout.calendar.iso(series.start + np.arange(len(days))) == [d.isoformat() for d in days]


@pytest.mark.parametrize(
    ("zone", "start", "step"),
    [("Europe/Berlin", "2023-10-27", "h"), ("America/Chicago", "2023-11-04", "15min")],
)
def test_an_hour_that_comes_twice_is_recognised(caplog, zone, start, step):
    local = pd.date_range(start, periods=200, freq=step, tz=zone).tz_localize(None)
    _, [series] = read(time=local, y=noise(200))
    assert series.values[:, 0].tolist() == pd.Series(noise(200)).groupby(local).mean().tolist()
    assert "the clocks go back" in caplog.text
    with pytest.raises(InputError, match="repeats"):
        read(time=local + pd.Timedelta(hours=9), y=noise(200))


@pytest.mark.parametrize("later", ["with offsets", "in summer only", "without offsets"])
def test_seasons_follow_the_local_clock_past_a_change_that_training_never_saw(later):
    times = pd.date_range("2024-03-20", "2024-04-10", freq="h", tz="Europe/Berlin")
    layout, _ = read(time=times[:100].astype(str), y=1.0)
    times = times[-100:] if later == "in summer only" else times
    written = times.tz_localize(None) if later == "without offsets" else times
    [series] = reread_series(table(time=written.astype(str), y=1.0), layout)
    steps = series.start + np.flatnonzero(series.values == 1)
    np.testing.assert_allclose(series.calendar.phases(steps)[:, 0], times.hour / 24)


def test_a_later_table_in_utc_does_not_move_the_seasons():
    times = pd.date_range("2024-01-10", periods=200, freq="h", tz="Europe/Berlin")
    layout, _ = read(time=times[:100].astype(str), y=1.0)
    [series] = reread_series(table(time=times.tz_convert("UTC").astype(str), y=1.0), layout)
    phases = series.calendar.phases(series.start + np.arange(200))
    np.testing.assert_allclose(phases[:, 0], times.hour / 24)


def test_opening_hours_keep_to_the_local_clock():
    times = pd.date_range("2024-03-11", "2024-04-13", freq="h", tz="Europe/Berlin")
    times = times[(times.hour >= 9) & (times.hour < 17)]
    layout, [series] = read(time=times[:-9].astype(str), y=1.0)
    assert list(layout.calendar.index(series.start + np.arange(len(times)))) == list(times)


MONTHLY = {"every": "month", "aggregate": "sum"}


def test_incomplete_periods_count_as_missing(caplog):
    days = pd.Series(1.0, pd.date_range("2020-01-02", "2021-12-30"))
    days = days.drop(pd.date_range("2020-06-01", "2020-06-30")).drop(pd.Timestamp("2021-03-09"))
    days["2021-05-05"] = np.nan
    _, [series] = read(MONTHLY, date=days.index, y=days.to_numpy())
    expected = pd.date_range("2020", periods=24, freq="MS").days_in_month.to_numpy(float)
    expected[[0, 5, 14, 16, 23]] = np.nan
    np.testing.assert_array_equal(series.values[:, 0], expected)
    assert "'2020-01-01', '2020-06-01', '2021-03-01', '2021-05-01', '2021-12-01'" in caplog.text


def test_weekends_holidays_and_clock_changes_leave_periods_complete():
    holidays = pd.date_range("2020-01-15", periods=18, freq="40D")
    days = pd.bdate_range("2020", "2021-12-31").difference(holidays)
    assert not np.isnan(read(MONTHLY, date=days, y=1.0)[1][0].values).any()
    hours = pd.date_range("2024-03-25", "2024-04-05 23:00", freq="h", tz="Europe/Paris")
    _, [series] = read({"every": "day", "aggregate": "sum"}, date=hours, y=1.0)
    assert series.values[:, 0].tolist() == [24] * 6 + [23] + [24] * 5


def test_transactions_may_lack_a_holiday_but_not_three_weeks():
    days = pd.date_range("2020", "2020-12-31").drop(pd.date_range("2020-03-05", "2020-03-25"))
    _, [series] = read(MONTHLY, date=days.drop("2020-05-01").repeat(3), y=1.0)
    np.testing.assert_array_equal(series.values[:5, 0], [93, 87, np.nan, 90, 90])


def test_events_that_start_late_and_stop_early_leave_those_periods_missing():
    seconds = np.random.default_rng(0).integers(0, 200 * 86_400, 2000)
    times = pd.Timestamp("2020-01-20") + pd.to_timedelta(seconds, "s")
    _, [series] = read({"every": "month", "aggregate": "count"}, date=times)
    assert np.isnan(series.values[:, 0]).tolist() == [True, *[False] * 6, True]


def test_the_summary_shows_what_was_read():
    options = {"target": ["y"], "series": ["shop"]}
    assert summary(*read(options, date=DAYS * 2, shop=list("aaabbb"), x=0.5, y=noise(6))) == [
        "2 series ('a', 'b') of 3 steps, from 2020-01-01 to 2020-01-03. The step is: 1 day.",
        "Forecasting 'y'. Also reading 'x'. The time is in 'date'. The series are named in 'shop'.",
        f"For example, at 2020-01-01 of 'a': 'y' is {noise(6)[0]}, 'x' is 0.5.",
    ]


def test_readings_late_in_each_month_are_pointed_to_months():
    days = pd.to_timedelta(np.random.default_rng(0).integers(22, 27, 60), "D")
    rows = table(date=pd.date_range("2010", periods=60, freq="MS") + days, y=np.arange(60.0))
    with pytest.raises(InputError, match=r"between the steps.*every='month'"):
        read_series(rows, SeriesOptions())
