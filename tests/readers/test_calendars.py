import numpy as np
import pandas as pd
import pytest

from greycells.readers.calendars import Calendar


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
        ("YS", "1 year", ()),
    ],
)
def test_steps_continue_as_in_pandas(frequency, description, seasons):
    dates = pd.date_range("1969-11-03", periods=40, freq=frequency, unit="us")
    seen = dates[:20].delete(7).to_numpy()
    calendar = Calendar.infer(seen)
    steps = calendar.steps(seen)[0] + np.arange(40)
    assert (calendar.description, calendar.seasons) == (description, seasons)
    assert list(calendar.dates(steps)) == list(dates)
    assert calendar.phases(steps).shape == (40, len(seasons))


def test_phases_are_exact():
    calendar = Calendar.every("15min")
    steps = calendar.steps(np.array(["2024-01-02T06:00"], "datetime64[us]"))
    np.testing.assert_allclose(calendar.phases(steps), [[0.25, 1.25 / 7, 1.25 / 366]])
