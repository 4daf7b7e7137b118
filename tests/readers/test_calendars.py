import numpy as np
import pandas as pd
import pytest

from greycells.readers.calendars import Calendar
from greycells.readers.series import read_series
from greycells.readers.series_layout import SeriesOptions
from greycells.readers.tables import Table


@pytest.mark.parametrize(
    ("frequency", "description", "seasons"),
    [
        ("h", "1 hour", (24, 168, 8766)),
        ("D", "1 day", (7, 365)),
        ("B", "weekdays", (5, 261)),
        ("W", "1 week", (52,)),
        ("MS", "1 month", (12,)),
        ("ME", "month ends", (12,)),
        ("QE", "quarter ends", (4,)),
        ("BME", "1 month, on the last weekday", (12,)),
        ("BMS", "1 month, on the first weekday", (12,)),
        ("BQE", "1 quarter, on the last weekday", (4,)),
        ("YS", "1 year", ()),
    ],
)
def test_steps_continue_as_in_pandas(frequency, description, seasons):
    dates = pd.date_range("1969-11-03", periods=40, freq=frequency, unit="us")
    seen = dates[:20].delete(7).to_numpy()
    calendar = Calendar.infer(seen)
    steps = calendar.steps(seen)[0] + np.arange(40)
    assert (calendar.description, calendar.seasons) == (description, seasons)
    assert list(calendar.index(steps)) == list(dates)
    assert calendar.phases(steps).shape == (40, len(seasons))


HOURS = pd.date_range("2024-01-03", periods=24 * 7 * 6, freq="h", unit="us")
HOUR, DAY = HOURS.hour, HOURS.day_of_week


@pytest.mark.parametrize(
    ("is_open", "seasons"),
    [
        ((DAY < 5) & (HOUR >= 9) & (HOUR < 17), (8, 40)),
        ((HOUR >= 9) & (np.select([DAY < 5, DAY == 5], [17, 13], 0) > HOUR), (8, 44)),
        ((HOUR >= 20) | (HOUR < 3), (7, 49)),
        (HOUR.isin([8, 12, 19]), (3, 21)),
        ((HOUR == 0) & (DAY != 0), (6,)),
        ((HOUR == 18) & DAY.isin([0, 2, 4]), (3,)),
        ((HOUR == 0) & ~DAY.isin([4, 5]), (5,)),
    ],
    ids=["office", "short Saturday", "nights", "meals", "shut on Monday", "thrice", "from Sunday"],
)
def test_a_calendar_keeps_to_the_times_that_occur(is_open, seasons):
    times = HOURS[is_open]
    seen = times[: 2 * len(times) // 3].delete(4).to_numpy()
    calendar = Calendar.infer(seen)
    steps = calendar.steps(seen)[0] + np.arange(len(times))
    assert list(calendar.index(steps)) == list(times)
    assert calendar.seasons[:-1] == seasons
    turns = np.diff(calendar.phases(steps)[:, len(seasons) - 1]) % 1
    np.testing.assert_allclose(turns, 1 / seasons[-1])


@pytest.mark.parametrize(("step", "count"), [("h", 400), ("10min", 3000), ("D", 30), ("h", 100)])
def test_holes_and_outages_close_no_slot(step, count):
    times = pd.date_range("2024-01-01", periods=count, freq=step, unit="us").to_numpy()
    kept = np.random.default_rng(0).random(count) > 0.2
    kept[count // 3 : count // 3 + count // 10] = False
    assert Calendar.infer(times[kept]).slots == ()


def test_a_stray_time_gets_no_slot():
    times = np.append(HOURS.to_numpy(), np.datetime64("2024-01-09T10:30", "us"))
    assert Calendar.infer(times).description == "1 hour"


def test_a_holiday_may_move_the_last_trading_day_of_a_month():
    dates = pd.date_range("2023-06", periods=12, freq="BME", unit="us")
    dates = dates.where(dates != "2024-03-29", pd.Timestamp("2024-03-28"))  # Good Friday
    table = Table.from_frame(pd.Series(np.arange(12.0) ** 2, dates))
    layout, [series] = read_series(table, SeriesOptions())
    assert series.values[:, 0].tolist() == [month**2 for month in range(12)]
    assert layout.calendar.iso(series.start + np.array([12, 14])) == ["2024-06-28", "2024-08-30"]


def test_phases_are_exact():
    calendar = Calendar.every("15min")
    steps = calendar.steps(np.array(["2024-01-02T06:00"], "datetime64[us]"))
    np.testing.assert_allclose(calendar.phases(steps), [[0.25, 1.25 / 7, 1.25 / 366]])
