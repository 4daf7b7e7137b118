import xml.etree.ElementTree as ET

import numpy as np
import pandas as pd
import pytest

from greycells import Forecaster, InputError

QUICK = {"steps": 60, "seed": 0, "members": 1}


def daily(values, **columns):
    return pd.DataFrame(
        {"day": pd.date_range("2020-01-01", periods=len(values)), "y": values, **columns}
    )


def autoregression(count, memory=0.8, seed=0):
    from scipy.signal import lfilter

    return lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=count))


@pytest.mark.parametrize(
    ("memory", "slope", "level"),
    [(0.8, 0, 0), (0.8, 0.5, 0), (0.8, 0, 1e9), (1.0, 0, 50), (0.0, -0.1, 0)],
    ids=["reverting", "trend", "huge", "walk", "line"],
)
def test_a_forecast_is_as_good_as_the_true_linear_model(memory, slope, level):
    noise, ahead = autoregression(900, memory), np.arange(10)
    frame = daily(level + slope * np.arange(900) + noise)
    result = Forecaster(horizon=10, seed=0).fit(frame[:600]).evaluate(frame)
    origins = np.arange(600, 891)[:, None]
    best = np.abs(noise[origins + ahead] - noise[origins - 1] * memory ** (ahead + 1)).mean()
    assert result["origins"] == 291
    assert result["mae"] < 1.07 * best
    assert 0.7 < result["coverage"] < 0.9


def test_a_level_that_shifts_long_after_training_is_followed():
    frame = daily(autoregression(3600, 0.5) + 20 * (np.arange(3600) > 2500))
    model = Forecaster(horizon=10, **QUICK).fit(frame[:2400])
    assert model.evaluate(frame, after=frame["day"][2800])["mae"] < 1.0  # 0.9 is the least possible


@pytest.mark.parametrize("change", [0.5, 2])
def test_intervals_follow_a_series_that_grows_calmer_or_wilder(change):
    frame = daily(autoregression(4000, 0.5) * np.where(np.arange(4000) < 2000, 1, change))
    model = Forecaster(horizon=96, **QUICK).fit(frame[:2000])
    assert 0.7 < model.evaluate(frame, after=frame["day"][2700])["coverage"] < 0.9  # not 0.99, 0.48


def test_the_naive_forecast_repeats_the_last_week():
    y = autoregression(300)
    result = Forecaster(horizon=9, **QUICK).fit(daily(y[:200])).evaluate(daily(y))
    errors = [y[t + h] - y[t - 7 + h % 7] for t in range(200, 292) for h in range(9)]
    assert result["naive_mae"] == pytest.approx(np.abs(errors).mean())


@pytest.mark.parametrize("has_valid", [False, True])
def test_validation_scores_rows_that_the_baseline_was_not_fitted_on(has_valid):
    offer = (np.arange(300) >= 260) * np.random.default_rng(1).integers(2, size=300)
    y = 100 * autoregression(300, 0) + 10_000 * offer
    frame, model = daily(y, offer=offer), Forecaster(horizon=1, known="offer", **QUICK)
    info = (model.fit(frame[:245], valid=frame) if has_valid else model.fit(frame)).info()
    assert (info["metric"], info["baseline"]) == ("MAE", "repeating the last 7 steps")
    held = 55 if has_valid or "regression" in info["network_corrects"] else 40
    assert info["baseline_score"] == pytest.approx(np.abs(y[7:] - y[:-7])[-held:].mean())
    if has_valid:
        assert info["score"] == pytest.approx(model.evaluate(frame)["mae"], rel=1e-5)
    assert info["score"] > 3000  # one that had seen an offer would be off by about 100


@pytest.mark.parametrize(("memory", "beaten"), [(0, True), (1, False)], ids=["noise", "walk"])
def test_training_says_whether_the_naive_forecast_was_beaten(memory, beaten, caplog):
    info = Forecaster(horizon=3, **QUICK).fit(autoregression(1000, memory)).info()
    assert info["beats_baseline"] == beaten
    assert ("has not beaten the baseline (repeating the last value)" in caplog.text) != beaten


def test_a_checkpoint_resumes_with_the_same_values_and_no_others(tmp_path):
    frame, run = daily(autoregression(60)), {"checkpoint": tmp_path / "checkpoint"}
    model = Forecaster(horizon=2, **QUICK | {"steps": 6})
    model.fit(frame, callback=lambda progress: progress.step == 2, **run)
    with pytest.raises(InputError, match="data has changed"):
        model.fit(frame.assign(y=frame["y"] + 1), resume=True, **run)
    respelled = frame.assign(day=frame["day"].dt.strftime("%d/%m/%Y"))
    assert model.fit(respelled, resume=True, **run).info()["steps"] > 2


def test_a_backtest_is_the_forecasts_from_each_past_alone():
    frame = daily(autoregression(260), other=autoregression(260, seed=1))
    frame.loc[[210, 211, 240], "y"] = np.nan
    model = Forecaster(horizon=6, target="y", **QUICK).fit(frame[:245])
    trusted = model.network_.state_dict() | {"calibration.trust": [1]}
    model.network_.load_state_dict(trusted)  # so that a leak through the network would show too
    errors = [
        model.predict(frame[:t])["y"] - frame["y"][t : t + 6].to_numpy() for t in range(245, 255)
    ]
    assert model.evaluate(frame)["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-5)
    assert model.evaluate(frame[245:]) == pytest.approx(model.evaluate(frame), rel=1e-5)
    pd.testing.assert_frame_equal(model.predict(), model.predict(frame[:245]), rtol=1e-5)


@pytest.mark.parametrize("dated", [True, False])
def test_only_origins_after_the_fitted_rows_are_scored(dated):
    frame = daily(autoregression(200))[["day", "y"] if dated else ["y"]]
    model = Forecaster(horizon=5, **QUICK).fit(frame[:150])
    assert model.evaluate(frame)["origins"] == 46
    with pytest.raises(InputError, match="nothing to score"):
        model.evaluate(frame[:150])


def test_blanks_constants_and_a_blank_start_give_finite_forecasts(caplog):
    frame = daily(autoregression(150), flat=7.0, empty_start=np.r_[[np.nan] * 100, np.arange(50.0)])
    frame.loc[::9, "y"] = np.nan
    forecast = Forecaster(horizon=7, target=frame.columns[1:], **QUICK).fit(frame).predict()
    assert np.isfinite(forecast.iloc[:, 1:].to_numpy()).all()
    np.testing.assert_allclose(forecast["flat"], 7, atol=1e-4)
    np.testing.assert_allclose(forecast["empty_start"], 50 + np.arange(7), atol=0.1)
    assert "117" in caplog.text


def test_the_units_of_a_column_do_not_matter():
    frame = daily(autoregression(300) + 20, other=autoregression(300, seed=1))
    plain = Forecaster(horizon=4, target="y", **QUICK).fit(frame).predict()
    other = frame.assign(y=frame["y"] * 1e6, other=frame["other"] * 1e-4 + 3)
    scaled = Forecaster(horizon=4, target="y", **QUICK).fit(other).predict()
    np.testing.assert_allclose(scaled.iloc[:, 1:] / 1e6, plain.iloc[:, 1:], rtol=1e-4)


@pytest.mark.parametrize("step", ["B", "ME", "h"])
def test_forecast_dates_continue_the_calendar(step):
    dates = pd.date_range("2015-01-05", periods=130, freq=step)
    frame = (
        pd.DataFrame({"when": dates[:120], "y": autoregression(120)})
        .drop([30, 61])
        .sample(frac=1, random_state=0)
    )
    assert (
        Forecaster(horizon=10, **QUICK).fit(frame).predict()["when"].tolist()
        == dates[120:].tolist()
    )


def test_each_store_gets_its_own_forecast():
    stores = {"north": 10, "=1+1": 500, "new": 70}
    frame = pd.concat(
        daily(level + autoregression(200, seed=level), store=name)[-4 if name == "new" else 0 :]
        for name, level in stores.items()
    )
    with pytest.raises(InputError, match="series='store'"):
        Forecaster(horizon=3).fit(frame)
    forecast = Forecaster(horizon=3, series="store", **QUICK).fit(frame).predict()
    assert forecast.groupby("store")["y"].mean().to_dict() == pytest.approx(stores, abs=5)


def test_a_season_is_found_without_dates_and_quantiles_are_in_order():
    y = np.tile([5.0, 1, 9, 2, 2], 30) + 0.1 * autoregression(150, 0)
    forecast = Forecaster(horizon=7, **QUICK).fit(y).predict(quantiles=[0.025, 0.5, 0.9])
    assert forecast["step"].tolist() == list(range(150, 157))
    np.testing.assert_allclose(forecast["value"], [5, 1, 9, 2, 2, 5, 1], atol=0.2)
    assert (np.diff(forecast[["value_q2.5", "value_q50", "value_q90"]]) > 0).all()


def test_values_known_in_advance_are_used_and_asked_for():
    offer = np.random.default_rng(0).integers(2, size=205).astype(float)
    frame = daily(10 * offer + 0.1 * autoregression(205), offer=offer)
    frame.loc[200:, "y"] = np.nan
    model = Forecaster(horizon=5, known="offer", **QUICK).fit(frame)
    np.testing.assert_allclose(model.predict()["y"], 10 * offer[200:], atol=0.6)
    with pytest.raises(InputError, match="needs offer"):
        model.predict(frame[:200])


def test_too_short_a_history_says_what_is_needed():
    with pytest.raises(InputError, match="at least 52"):
        Forecaster(horizon=24).fit(daily(np.arange(30.0)))


def test_the_plot_is_valid_svg_in_which_names_stay_text(tmp_path):
    name = "</text><script>"
    model = Forecaster(horizon=5, **QUICK).fit(
        daily(autoregression(100)).rename(columns={"y": name})
    )
    model.plot(tmp_path / "plot.svg")
    drawn = {element.get("class"): element for element in ET.parse(tmp_path / "plot.svg").iter()}
    assert drawn["title"].text == name
    assert len(drawn["forecast"].get("points").split()) == 6
    assert {"history", "interval"} <= drawn.keys()


def test_no_column_of_a_forecast_overwrites_another():
    model = Forecaster(horizon=2, **QUICK | {"steps": 2})
    forecast = model.fit(pd.DataFrame({"step": autoregression(40)})).predict()
    assert list(forecast.columns[:2]) == ["step_", "step"]
    assert forecast["step_"].tolist() == [40, 41]
    with pytest.raises(InputError, match="'y_q10' names both"):
        model.fit(daily(autoregression(40), y_q10=autoregression(40, seed=1))).predict()


def test_what_cannot_be_forecast_is_refused():
    frame = daily(autoregression(40))
    model = Forecaster(horizon=2, **QUICK | {"steps": 2}).fit(frame[:30])
    with pytest.raises(InputError, match="no value to go on from"):
        model.predict(frame.assign(y=np.nan))
    with pytest.raises(InputError, match="after must be a date"):
        model.evaluate(frame, after="soon")
    with pytest.raises(InputError, match="as large as"):
        model.fit(frame.assign(y=frame.y * 1e160))
    with pytest.raises(InputError, match=r"\(30, 2, 2\)"):
        model.fit(np.zeros((30, 2, 2)))


def test_a_backtest_says_when_it_cannot_know_the_fitted_rows(caplog):
    values = autoregression(60)
    Forecaster(horizon=2, **QUICK | {"steps": 2}).fit(values).evaluate(values[:50])
    assert "1 series as new" in caplog.text


def test_quantiles_go_on_beyond_the_first_and_last_percent():
    model = Forecaster(horizon=1, **QUICK).fit(daily(autoregression(300)))
    middle, *quantiles = model.predict(quantiles=[0.001, 0.01, 0.99, 0.999]).iloc[0, 1:-1]
    far_low, low, high, far_high = np.array(quantiles) - middle
    assert far_low / low == pytest.approx(3.090 / 2.326, rel=0.02) == far_high / high


def test_columns_may_be_named_by_a_frames_own_index():
    frame = daily(autoregression(100), z=autoregression(100, seed=1))
    model = Forecaster(horizon=2, target=frame.columns[1:], **QUICK).fit(frame)
    assert model.layout.targets == ("y", "z")
