"""Many short series: exponential smoothing, counts, static categories and the backtest."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from typer.testing import CliRunner

from greycells import Forecaster, InputError, load, onnx_inputs
from greycells.cli import app
from greycells.tasks.forecast.distribution import LOGISTIC, censored_logistic, crps
from greycells.tasks.forecast.smoothing import smooth

QUICK = {"steps": 5, "seed": 0, "members": 1, "hidden_size": 8, "threads": 1}


def panel(values, **static):
    """From (series, months)."""
    count, rows = values.shape
    columns = {
        "month": np.tile(pd.date_range("2020-01-01", periods=rows, freq="MS"), count),
        "item": np.repeat([f"i{i}" for i in range(count)], rows),
        "y": values.ravel(),
    }
    return pd.DataFrame(columns | {name: np.repeat(own, rows) for name, own in static.items()})


@pytest.mark.parametrize(("error", "floor"), [(1.3, -50), (0.4, -0.5), (2, 2), (-0.5, -0.5)])
def test_the_crps_is_its_integral(error, floor):
    law = stats.logistic(scale=LOGISTIC * 1.7)
    below = integrate.quad(lambda x: law.cdf(x) ** 2, floor, error)[0]
    above = integrate.quad(lambda x: law.sf(x) ** 2, error, 50)[0]
    assert crps(*np.array([[error], [floor], [1.7]])) == pytest.approx(below + above)


@pytest.mark.parametrize("mean", [0.5, 1, 3, 50])
def test_a_censored_logistic_has_the_moments_that_were_asked_for(mean):
    location, scale = censored_logistic(np.array([mean]), np.ones(1))
    draws = np.maximum(
        location + scale * stats.logistic(scale=LOGISTIC).ppf(np.linspace(0, 1, 20_001)[1:-1]), 0
    )
    assert (draws.mean(), draws.std()) == pytest.approx((mean, 1), rel=0.1)


def test_smoothing_continues_a_trend_times_a_season_whatever_is_missing():
    steps = np.arange(54)
    truth = (100 + steps) * (1 + 0.3 * np.sin(steps * np.pi / 6))
    history = np.tile(truth[:48], (3, 1))
    history[1, :13] = history[2, [5, 30, 47]] = np.nan
    adjusted, seasonal, *_ = smooth(history, [12], 6, np.zeros(3, bool))
    np.testing.assert_allclose((adjusted + seasonal)[:, 48:], [truth[48:]] * 3, rtol=0.03)


def test_smoothing_finds_almost_no_season_in_noise():
    noise = np.random.default_rng(0).normal(size=(200, 48))
    assert smooth(noise, [12], 12, np.zeros(200, bool)).seasonal[:, 48:].std() < 0.1  # not 0.5


def test_a_target_that_has_long_been_blank_is_forecast_at_its_mean():
    noise = np.random.default_rng(0).normal(size=(50, 160))
    frame = panel(noise).assign(z=np.where(np.arange(160) < 20, 1000 + noise, np.nan).ravel())
    forecast = Forecaster(horizon=2, series="item", **QUICK).fit(frame).predict()
    np.testing.assert_allclose(forecast["z"], 1000, atol=2)


@pytest.fixture(scope="module")
def demand():
    rng = np.random.default_rng(0)
    rates = np.r_[[0.2] * 30, [6] * 30]
    frame = panel(rng.poisson(rates[:, None], (60, 44)))
    frame.loc[len(frame) - 1, "y"] = 60
    model = Forecaster(horizon=3, series="item", **QUICK).fit(frame[frame["month"] < "2023-05"])
    return model, frame


def test_counts_get_whole_quantiles_and_a_mean_that_is_their_rate(demand):
    model, frame = demand
    forecast = model.predict()
    assert not (forecast[["y", "y_q10", "y_q90"]] % 1).any(axis=None)
    slow, fast = forecast[:90], forecast[90:]
    assert not slow["y"].any()
    assert slow["y_mean"].mean() == pytest.approx(0.2, rel=0.25)
    assert fast[["y_q10", "y", "y_mean", "y_q90"]].mean().tolist() == pytest.approx(
        [3, 6, 6, 9], abs=0.8
    )
    assert model.evaluate(frame)["coverage"] > 0.8


def test_the_file_the_stream_and_the_export_agree_with_predict(demand, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model, frame = demand
    forecast = model.predict(frame)
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(load(tmp_path / "model").predict(frame), forecast)
    streamed = model.stream(series="i59").process(frame["y"][-4:])[-1, :, 0]
    np.testing.assert_array_equal(streamed, forecast["y"][-3:])
    model.export(tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    found = session.run(["outputs", "mean", "quantiles"], onnx_inputs(model, frame))
    found = np.column_stack([found[0].ravel(), found[1].ravel(), found[2][..., 89].ravel()])
    np.testing.assert_allclose(found, forecast[["y", "y_mean", "y_q90"]], atol=1e-4)


def test_the_scores_are_those_of_the_backtests_rows(demand):
    model, frame = demand
    rows, scores = model.backtest(frame), model.evaluate(frame, by=["series", "distance"])
    assert len(rows) == 60 * 2 * 3
    both = rows.merge(frame, on=["month", "item"], suffixes=("", "_given"))
    assert both["y_actual"].tolist() == both["y_given"].tolist()
    first = rows[rows["cutoff"] == "2023-04-01"].reset_index(drop=True)
    pd.testing.assert_frame_equal(first[model.predict().columns], model.predict())

    fitted = frame[frame["month"] < "2023-05"].groupby("item")["y"]
    scales = fitted.apply(lambda y: y.diff(12).abs().mean())
    errors = (rows["y"] - rows["y_actual"]).abs()
    mase = errors.groupby(rows["item"]).mean() / scales
    assert scores["mase"] == pytest.approx(mase[scales > 0].mean())
    assert scores["by_series"]["i40"]["mase"] == pytest.approx(mase["i40"])
    by_distance = {step: own["mae"] for step, own in scores["by_distance"].items()}
    assert by_distance == pytest.approx(errors.groupby(rows["distance"]).mean().to_dict())
    squares = (rows["y_mean"] - rows["y_actual"]) ** 2
    assert scores["rmse_of_mean"] == pytest.approx(squares.mean() ** 0.5)
    assert rows["y_anomaly"].iloc[-1] and rows["y_anomaly"].mean() < 0.03
    with pytest.raises(InputError, match="series"):
        model.evaluate(frame, by="month")


def test_the_command_writes_the_backtest_and_replaces_no_file(demand, tmp_path, monkeypatch):
    model, frame = demand
    monkeypatch.chdir(tmp_path)
    model.save("model")
    frame.to_csv("all.csv", index=False)
    command = [
        "evaluate",
        "model",
        "all.csv",
        "--by",
        "distance",
        "--backtest",
        "rows.csv",
        "--quantile",
        "0.25",
    ]
    printed = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert list(printed["by_distance"]) == ["1", "2", "3"]
    written = pd.read_csv("rows.csv", parse_dates=["month", "cutoff"])
    wanted = model.backtest(frame, quantiles=[0.25])
    pd.testing.assert_frame_equal(written, wanted, check_dtype=False)
    assert CliRunner().invoke(app, command).exit_code
    assert "distance  " in CliRunner().invoke(app, [*command, "--force"]).stdout


def test_the_network_learns_what_a_static_category_foretells():
    """Every series is flat for a year, and only its kind tells where it goes in the second."""
    rng, signs = np.random.default_rng(0), np.resize([1, -1], 80)
    jumps = 6 * signs[:, None] * (np.arange(18) >= 12)
    frame = panel(50 + jumps + rng.normal(size=(80, 18)), kind=np.where(signs > 0, "up", "down"))
    settings = QUICK | {"steps": 150, "hidden_size": 16, "learning_rate": 0.02}
    model = Forecaster(horizon=2, series="item", **settings).fit(frame)
    assert model.info()["static"] == ["kind"]
    new = frame[frame["month"] < "2021"].assign(item=frame["item"] + " new")
    means = model.predict(new)["y"].groupby(signs.repeat(2)).mean()
    assert means[1] - means[-1] > 1  # the baseline's is 0
    assert np.isfinite(model.predict(new.assign(kind="other"))["y"]).all()


def test_a_static_column_may_hold_numbers_but_not_change():
    frame = panel(np.random.default_rng(0).normal(size=(4, 20)), size=[1, 2, 2, 3])
    model = Forecaster(horizon=2, series="item", static="size", **QUICK)
    assert model.fit(frame).layout.static == {"size": ("2", "1", "3")}
    frame.loc[7, "size"] = 9
    with pytest.raises(InputError, match="changes within a series"):
        model.fit(frame)


def test_the_report_shows_the_forecast_that_predict_gives(demand):
    model, frame = demand
    page = model.inspect(frame, example=40)._repr_html_()
    assert f"forecasts {model.predict(frame)['y'][3 * 40]:.5g} for 2023-09-01" in page
