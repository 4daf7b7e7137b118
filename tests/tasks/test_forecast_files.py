"""Time series as people save them, from the file to the forecast."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from typer.testing import CliRunner

from greycells import Forecaster, InputError, load
from greycells.cli import app

FILES = Path(__file__).parent / "forecast_files"
QUICK = {"steps": 2, "hidden_size": 8, "members": 1, "seed": 0}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def train(path, options="", horizon=2):
    quick = f"--steps 2 --hidden-size 8 --members 1 --seed 0 -o model --horizon {horizon}"
    run("train", "forecast", FILES / path, *quick.split(), *options.split())


def predict(*history):
    return pd.read_csv(io.StringIO(run("predict", "model", *history)))


@pytest.mark.parametrize(
    ("name", "options", "columns", "first", "step"),
    [
        ("week-number", "", "week sales", "2022-05-09", "1 week"),
        ("year-and-week", "", "date sales", "2022-05-09", "1 week"),
        ("stacked-header", "", "Date Close Volume", "2024-02-26", "weekdays"),
        ("midnights-in-utc", "", "time kwh", "2023-11-16T00:00:00+01:00", "1 day"),
        ("clocks-go-back", "", "time kwh", "2023-10-31T00:00:00", "1 hour"),
        ("less-than-one", "--missing <1", "Week topic", "2023-10-08", "1 week"),
    ],
)
def test_the_forecast_continues_the_file(name, options, columns, first, step):
    train(f"{name}.csv", options)
    forecast = predict()
    assert [c for c in forecast if "_q" not in c and "_mean" not in c] == columns.split()
    assert (forecast.iloc[0, 0], load("model").layout.calendar.description) == (first, step)
    pd.testing.assert_frame_equal(predict(FILES / f"{name}.csv"), forecast, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("total-row", "line 42.*total"),
        ("thousands", "1594 or 1.594"),
        ("less-than-one", "missing"),
        ("two-keys", "store.*item"),
    ],
)
def test_what_is_unclear_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        train(f"{name}.csv")


def test_a_true_total_is_left_out():
    rows = pd.read_csv(FILES / "total-row.csv")
    rows.loc[40, "sales"] = rows["sales"][:40].sum()
    forecast = Forecaster(horizon=1, **QUICK).fit(rows).predict()
    assert forecast[["step", "sales"]].iloc[0].tolist() == [40, pytest.approx(104, abs=6)]


def test_years_across_give_a_series_for_each_row():
    train("years-across.csv")
    forecast, last = predict(), pd.read_csv(FILES / "years-across.csv", index_col=0)["2019"]
    first = forecast[forecast["date"] == "2020-01-01"].set_index("Country")["value"]
    assert first.to_dict() == pytest.approx((1.02 * last).to_dict(), rel=0.02)
    pd.testing.assert_frame_equal(predict(FILES / "years-across.csv"), forecast, rtol=1e-4)


def test_the_model_keeps_the_notation_of_its_training_data():
    train("thousands-train.csv")
    assert json.loads(run("evaluate", "model", FILES / "thousands-new.csv", "--json"))["mae"] < 400


def test_an_option_settles_the_notation():
    train("thousands.csv", "--decimal ,")
    assert predict()["Umsatz"].between(1200, 1900).all()


def test_names_that_differ_in_case_alone_are_pointed_out(caplog):
    train("one-north-in-capitals.csv", "--series store")
    assert any(
        "NORTH" in r.message and "North" in r.message for r in caplog.records if r.levelno > 20
    )


def test_two_keys_give_a_series_for_each_pair():
    train("two-keys.csv", "--series store --series item")
    assert predict()[::2][["store", "item"]].sum(axis=1).tolist() == ["Ax", "Ay", "Bx", "By"]


def test_keys_that_hold_commas_and_quotes_come_back_as_they_were():
    pairs = [["a,b", "c"], ["a", "b,c"], ['"', "d\ne"]]
    frame = pd.DataFrame([[*p, y % 5] for p in pairs for y in range(20)], columns=["k", "l", "y"])
    forecast = Forecaster(horizon=1, series=["k", "l"], **QUICK).fit(frame).predict()
    assert forecast[["k", "l"]].to_numpy().tolist() == pairs


@pytest.mark.parametrize(("name", "offer"), [("known-flag", "True"), ("known-category", "radio")])
def test_flags_and_categories_may_be_known(name, offer):
    train(f"{name}.csv", "--known promo")
    rows = pd.read_csv(FILES / f"{name}.csv", dtype={"promo": str})
    rows.loc[rows["sold"].isna().idxmax(), "promo"] = offer
    rows.to_csv("planned.csv", index=False)
    usual = rows["sold"][rows["promo"] == offer].mean()
    assert predict("planned.csv")["sold"].tolist() == pytest.approx([usual, 100], abs=3)


def test_a_shop_opens_again_on_monday():
    train("opening-hours.csv", horizon=12)
    forecast = predict()
    hours = [f"2024-02-0{day}T{hour:02}:00:00" for day in (5, 6) for hour in range(9, 17)]
    assert forecast["time"].tolist() == hours[:12]
    assert forecast["visits"].between(11, 57).all()


def test_an_incomplete_last_month_is_forecast(caplog):
    train("month-with-gap.csv", "--every month --aggregate sum")
    forecast = predict()
    assert forecast["date"].tolist() == ["2023-12-01", "2024-01-01"]
    assert forecast["v"].tolist() == pytest.approx([3100, 3100], rel=0.03)
    assert "count as missing: '2023-12-01'" in caplog.text


def test_the_morning_peak_stays_in_the_morning_when_the_clocks_change():
    times = pd.date_range("2024-02-20", "2024-04-24", freq="h", tz="Europe/Berlin")
    load = (
        100
        + 30 * np.sin(times.hour / 24 * 2 * np.pi)
        + np.random.default_rng(0).normal(size=len(times))
    )
    rows = pd.DataFrame({"time": times.astype(str), "load": load})
    rows[:800].to_csv("winter.csv", index=False)
    rows.to_csv("all.csv", index=False)
    rows.assign(time=times.tz_localize(None)).to_csv("bare.csv", index=False)
    train(Path("winter.csv").resolve(), horizon=24)
    assert json.loads(run("evaluate", "model", "all.csv", "--json"))["mae"] < 1
    assert predict("bare.csv")["load"].tolist() == pytest.approx(
        predict("all.csv")["load"], abs=0.2
    )


def test_polars_and_parquet_give_what_pandas_does():
    frame = pd.DataFrame({"day": pd.date_range("2020", periods=40), "y": np.arange(40.0) % 7 + 9})
    expected = Forecaster(horizon=2, **QUICK).fit(frame).predict()
    polars = pl.from_pandas(frame).with_columns(pl.col("day").cast(pl.Date))
    pd.testing.assert_frame_equal(Forecaster(horizon=2, **QUICK).fit(polars).predict(), expected)
    polars.write_parquet("rows.parquet")
    train(Path("rows.parquet").resolve())
    assert predict()["y"].tolist() == pytest.approx(expected["y"], rel=1e-4)


def test_an_integer_ds_is_continued():
    frame = pd.DataFrame({"ds": np.arange(101, 161), "y": np.tile([5.0, 1, 9, 2, 2], 12)})
    model = Forecaster(horizon=2, date="ds", **QUICK).fit(frame[:50].sample(frac=1, random_state=0))
    assert model.predict()["ds"].tolist() == [151, 152]
    assert model.predict(frame[50:])["y"].tolist() == pytest.approx([5, 1], abs=0.1)
    assert model.evaluate(frame)["origins"] == 9
    assert model.evaluate(frame, after=155)["origins"] == 4
