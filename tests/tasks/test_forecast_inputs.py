"""Columns and series that tempt a forecaster to a wrong number."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter, lfiltic

from greycells import Forecaster, InputError, load, onnx_inputs
from greycells.storage.model_file import read_model, write_model
from greycells.tasks.forecast.autoregression import Autoregressions

QUICK = {"steps": 5, "seed": 0, "members": 1, "hidden_size": 8, "threads": 1}


def daily(values, **columns):
    days = pd.date_range("2020-01-01", periods=len(values))
    return pd.DataFrame({"day": days, "y": values, **columns})


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def ahead(values, horizon=7):
    return np.r_[values, [np.nan] * horizon]


def trusting(model):
    """With a network that has a say, so that whatever reaches it shows in the forecast."""
    weights = model.executor_.parameters
    weights.assign(weights.values + 0.1 * noise(weights.size).astype(np.float32))
    weights.named(weights.values)["calibration.trust"][...] = 1
    return model


PRICES = {
    "constant": np.full(200, 9.99),
    "rounded": np.where(np.arange(200) % 3, 9.99, np.nextafter(9.99, 10)),
    "once lower": np.where(np.arange(200) == 50, 9.98, 9.99),
    "partly float32": np.where(np.arange(200) < 120, 9.99, float(np.float32(9.99))),
    "jittered": 9.99 + 1e-7 * noise(200, seed=1),
}


@pytest.mark.parametrize("price", PRICES.values(), ids=PRICES)
def test_a_price_that_hardly_changed_cannot_throw_the_forecast(price):
    frame = daily(ahead(100 + np.arange(200) / 2 + 2 * noise(200)), price=np.r_[price, [12] * 7])
    model = Forecaster(horizon=7, target="y", known="price", **QUICK).fit(frame)
    np.testing.assert_allclose(model.predict()["y"], 200 + np.arange(7) / 2, atol=6)


@pytest.mark.parametrize("known", ["price", None])
def test_a_column_that_was_constant_in_one_series_has_no_effect_there(known, caplog):
    price = 10 + noise(107, seed=1)
    frame = pd.concat(
        [
            daily(ahead(100 - 5 * price[:100]), price=price, store="varied"),
            daily(ahead(200 + noise(100)), price=9.99, store="fixed"),
        ]
    )
    settings = {"target": "y", "known": known, "series": "store"}
    model = trusting(Forecaster(horizon=7, **settings, **QUICK).fit(frame))
    later = frame.assign(price=frame["price"].mask(frame["day"] > "2020-04-05", 11.0))
    before, after = (model.predict(own).set_index("store")["y"] for own in (frame, later))
    np.testing.assert_array_equal(after["fixed"], before["fixed"])
    assert not np.allclose(after["varied"], before["varied"])
    assert ("price at 11, too far from its history" in caplog.text) == bool(known)


def test_a_known_column_is_followed_a_little_beyond_its_range():
    price = np.r_[np.random.default_rng(0).uniform(9, 11, 100), 12, 50]
    frame = daily(ahead(100 - 5 * price[:100] + 0.01 * noise(100), 2), price=price)
    forecast = Forecaster(horizon=2, known="price", **QUICK).fit(frame).predict()
    limit = price[:100].max() + np.ptp(price[:100])
    np.testing.assert_allclose(forecast["y"], [40, 100 - 5 * limit], atol=0.1)


@pytest.mark.parametrize("target", ["y", None])
def test_an_account_number_is_in_neither_the_model_nor_its_export(target, tmp_path, caplog):
    accounts = {"a": 4929123456, "b": 5310987654}
    frame = pd.concat(daily(noise(40), store=s, account=number) for s, number in accounts.items())
    model = Forecaster(horizon=2, target=target, series="store", **QUICK).fit(frame)
    assert "never changes in the history, blank cells aside: 'account'" in caplog.text
    model.save(tmp_path / "model.safetensors")
    model.export(tmp_path / "model.onnx")
    for path in tmp_path.glob("model.*"):
        for number in accounts.values():
            assert str(number).encode() not in path.read_bytes()
            assert np.float64(number).tobytes() not in path.read_bytes()
    pd.testing.assert_frame_equal(model.predict(frame.drop(columns="account")), model.predict())
    tuned = Forecaster(horizon=2, target=target, series="store", init=model, steps=2).fit(frame)
    assert tuned.layout.columns == ("y",)


def test_a_constant_is_forecast_if_it_is_named_or_alone():
    for frame, target in (daily([9.99] * 40), None), (daily([9.99] * 40, z=noise(40)), "y"):
        forecast = Forecaster(horizon=2, target=target, **QUICK).fit(frame).predict()
        np.testing.assert_allclose(forecast["y"], 9.99, rtol=1e-6)


@pytest.mark.parametrize("level", [0, 9.99])
def test_a_target_that_was_constant_in_one_series_is_followed_once_it_moves(level):
    fixed = daily(np.r_[[level] * 60, [50] * 5], store="fixed")
    frame = pd.concat([daily(noise(60), store="varied"), fixed[:60]])
    model = Forecaster(horizon=3, series="store", **QUICK).fit(frame)
    np.testing.assert_allclose(model.predict(fixed)["y"], 50, rtol=0.1)  # a jump is part trend


FADING = np.maximum(0, 60 - np.arange(120) / 2 + noise(120)).round()


def test_a_series_that_was_never_negative_stays_so_everywhere(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    frame = daily(np.r_[FADING, np.zeros(12)], signed=np.r_[FADING - 20, np.zeros(12)])
    model = Forecaster(horizon=12, **QUICK).fit(frame[:120])
    forecast = model.predict()
    assert forecast[["y", "y_q10", "y_q90"]].min().tolist() == [0, 0, 0]
    assert forecast["signed_q90"].max() < 0
    errors = forecast[["y", "signed"]].abs().to_numpy()
    assert model.evaluate(frame)["mae"] == pytest.approx(errors.mean())
    assert model.stream().step([0, -20])[:, 0].min() == 0

    model.export(tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    outputs, quantiles = session.run(["outputs", "quantiles"], onnx_inputs(model))
    np.testing.assert_allclose(outputs.T, forecast[["y", "signed"]], atol=1e-4)
    assert quantiles[0].min() == 0


def test_a_negative_value_or_the_option_lifts_the_bound(tmp_path):
    Forecaster(horizon=12, allow_negative=True, **QUICK).fit(daily(FADING)).save(tmp_path / "model")
    assert load(tmp_path / "model").predict()["y"].iloc[-1] == pytest.approx(-5.5, abs=1)
    model = Forecaster(horizon=12, **QUICK).fit(daily(FADING))
    forecast = model.predict(daily(np.r_[FADING, -1]))["y"]
    assert forecast.iloc[-1] == pytest.approx(-6, abs=1)
    np.testing.assert_allclose(model.stream().step([-1])[:, 0], forecast, atol=1e-4)


def promotions(rows):
    promo = np.random.default_rng(0).integers(2, size=rows).astype(float)
    return daily(100 + 80 * promo + 0.1 * noise(rows), promo=promo)


@pytest.mark.parametrize(("blank", "date"), [(slice(100, 107), "04-10"), ([103], "04-13")])
def test_a_blank_known_value_in_the_horizon_is_refused(blank, date):
    frame = promotions(107)
    frame.loc[100:, "y"] = frame.loc[blank, "promo"] = np.nan
    model = Forecaster(horizon=7, known="promo", **QUICK).fit(frame)
    for history in None, frame:
        with pytest.raises(InputError, match=f"needs promo .* none for 2020-{date}"):
            model.predict(history)


def test_a_row_with_a_blank_known_value_is_neither_fitted_nor_scored(caplog):
    frame = promotions(160)
    frame.loc[::4, "promo"] = np.nan
    model = Forecaster(horizon=3, known="promo", **QUICK).fit(frame[:120])
    assert "30 row(s) have a target but a blank" in caplog.text
    assert model.evaluate(frame)["mae"] < 0.2


def test_weights_that_overflow_give_an_error_and_no_forecast():
    model = Forecaster(horizon=2, **QUICK).fit(daily(noise(40)))
    weights = model.executor_.parameters
    weights.assign(np.full_like(weights.values, np.nan))
    weights.named(weights.values)["calibration.trust"][...] = 0
    with pytest.raises(InputError, match="finite"):
        model.predict()


@pytest.mark.parametrize("steps", [1, 3, 40])
def test_autoregressions_run_forward_as_a_filter_does(steps):
    weights = [0.3 * noise(lags, seed=lags) for lags in (1, 7, 4)]
    models, latest = np.array([2, 0, 1, 1]), noise(28).reshape(4, 7)
    found = Autoregressions(weights, steps).forecast(models, latest)
    for model, past, forecast in zip(models, latest, found, strict=True):
        poles = np.r_[1, -weights[model]]
        wanted, _ = lfilter([1], poles, np.zeros(steps), zi=lfiltic([1], poles, past[::-1]))
        np.testing.assert_allclose(forecast, wanted, atol=1e-12)


def test_a_year_of_hours_is_forecast_in_little_memory():
    hours = np.arange(27_000)
    wave = 10 + np.sin(2 * np.pi * hours / 24)
    index = pd.date_range("2020-01-01", periods=len(hours), freq="h")
    series = pd.Series(wave + 0.1 * noise(len(hours)), index, name="y")
    tracemalloc.start()
    try:
        model = Forecaster(horizon=8760, **QUICK | {"steps": 1}).fit(series[:18_000])
        forecast, scores = model.predict(), model.evaluate(series)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 400e6
    assert model.info()["parameters"] < 100_000
    np.testing.assert_allclose(forecast["y"], wave[18_000:26_760], atol=0.1)
    assert scores["mae"] < 0.09


def saved(path, stores):
    frame = pd.concat(
        daily(noise(30, s), x=noise(30), store=f"s{s}", kind="k") for s in range(stores)
    )
    model = Forecaster(horizon=2, series="store", static="kind", **QUICK).fit(frame)
    model.save(path)
    return model


def test_a_files_header_grows_only_by_the_names_of_its_series(tmp_path):
    headers = []
    for stores in 2, 60:
        model = saved(path := tmp_path / "model", stores)
        pd.testing.assert_frame_equal(load(path).predict(), model.predict())
        size = int.from_bytes(path.read_bytes()[:8], "little")
        headers.append((size, len(json.loads(path.read_bytes()[8 : 8 + size]))))
    assert headers[1][0] - headers[0][0] < 58 * 20
    assert headers[1][1] == headers[0][1]


def test_every_forged_array_is_refused_on_opening(tmp_path):
    saved(path := tmp_path / "model", 2)
    file = read_model(path)
    records = file.description["schema"]["records"]
    for name, array in [item for item in records.items() if isinstance(item[1], np.ndarray)]:
        wild = {"f": [np.inf], "i": [2**62, -(2**62)], "b": []}[array.dtype.kind]
        forgeries = array[1:], array[None], np.ones_like(array, np.int8), array.tolist()
        for records[name] in *forgeries, *(np.full_like(array, value) for value in wild):
            write_model(path, file.kind, file.description, file.tensors)
            with pytest.raises(InputError):
                load(path)
        records[name] = array


@pytest.mark.parametrize("discounts", [[1.0], [0.1, 0.3]])
def test_a_known_column_that_is_mostly_blank_is_refused_and_not_dropped(discounts):
    promo = np.full(60, np.nan)
    promo[::5] = np.resize(discounts, 12)
    with pytest.raises(InputError, match=r"'promo' is blank in 48 of 60 rows.* Write 0"):
        Forecaster(horizon=2, known="promo", **QUICK).fit(daily(noise(60), promo=promo))


def test_a_number_is_no_date_and_a_repeated_quantile_is_one():
    frame = daily(noise(60))
    model = Forecaster(horizon=2, **QUICK).fit(frame[:40])
    with pytest.raises(InputError, match="after must be a date"):
        model.evaluate(frame, after=45)
    assert list(model.predict(quantiles=[0.3, 0.3]))[1:] == ["y", "y_q30", "y_mean"]
