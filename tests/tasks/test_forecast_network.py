"""The forecaster's graph and its loss, against their equations in NumPy."""

import numpy as np
import pandas as pd
import pytest

from greycells import Forecaster, InputError, Recurrent, load, network, relu
from greycells.backends import make_backend
from greycells.networks import operations as ops
from greycells.networks.tape import Tape
from greycells.storage.model_file import read_model, write_model
from greycells.tasks.forecast import network as forecasting
from greycells.tasks.forecast.distribution import crps
from greycells.training.ensemble import Batch, Ensemble, Examples

QUICK = {"steps": 4, "seed": 0, "members": 1, "hidden_size": 4, "threads": 1}
HORIZON = 7  # which is no whole number of segments


def table():
    values = np.random.default_rng(0).standard_t(2, 90).cumsum().clip(0)
    values[[40, 41, 55]] = np.nan
    return pd.DataFrame({"day": pd.date_range("2020-01-01", periods=90), "y": values})


@pytest.fixture(scope="module")
def model():
    model = Forecaster(horizon=HORIZON, **QUICK | {"members": 2, "dropout": 0}).fit(table())
    rng, weights = np.random.default_rng(1), model.network_.state_dict()
    weights = {name: rng.normal(0, 0.7, weight.shape) for name, weight in weights.items()}
    near_the_limits = {"m0.log_scale.bias": [-5.0], "m1.log_scale.bias": [-1.5]}
    model.network_.load_state_dict(weights | near_the_limits)
    return model


@pytest.fixture(scope="module")
def windows(model):
    (record,) = model.panel_.records.values()
    series = type(record.last)(None, record.end - 90, table()[["y"]].to_numpy())
    return model.panel_.windows([(series, record, np.arange(30, 60))])


def member(weights, scope, framing, taken):
    """The corrections and the log scales, in float64."""
    own = {name.removeprefix(scope): w for name, w in weights.items() if name.startswith(scope)}
    gru = {k.removeprefix("recurrent."): w for k, w in own.items() if k.startswith("recurrent.")}
    x = taken.segments.reshape(len(taken.line), -1, taken.segments.shape[1])
    future = Recurrent("gru", x.shape[2], 4, precision="float64", weights=gru)(x)[0]
    future = future[:, framing.past :]

    def linear(name, values):
        return (values @ own[f"{name}.weight"].T + own[f"{name}.bias"]).reshape(len(x), -1)

    skip = linear("skip", taken.line / np.sqrt(framing.lookback))
    log_scales = linear("log_scale", future).repeat(framing.segment, axis=1)
    return linear("correction", future)[:, :HORIZON] + skip, log_scales[:, :HORIZON]


def test_the_network_is_the_calibrated_mean_of_its_members(model, windows):
    weights, taken = model.network_.state_dict(), windows.take(np.arange(30))
    members = [member(weights, scope, windows.framing, taken) for scope in ("m0.", "m1.")]
    corrections, log_scales = np.mean(members, axis=0)
    assert np.abs(log_scales).max() > 3
    x = taken.segments.reshape(30, -1, taken.segments.shape[1])
    found, _ = model.network_((x, taken.line))
    trust = weights["calibration.trust"]
    np.testing.assert_allclose(found[0], trust * corrections, atol=1e-4)
    np.testing.assert_allclose(found[1], trust * log_scales.clip(-3, 3), atol=1e-4)
    normal = (found[2] - weights["calibration.departures"])[:, [9, 49, 89]]
    np.testing.assert_allclose(normal, [[-1.28155, 0, 1.28155]] * 30, atol=1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-5), ("float32", 2e-3)])
def test_the_loss_and_its_gradient_are_the_crps(model, windows, precision, tolerance):
    which, rng = np.arange(30), np.random.default_rng(2)
    taken = windows.take(which)
    residuals, floors, spreads = windows.truth(which, taken.projection)
    present = ~np.isnan(residuals)
    weights = {name: w.astype(np.float64) for name, w in model.network_.state_dict().items()}

    def score(weights):
        corrections, log_scales = member(weights, "m1.", windows.framing, taken)
        scales = spreads * np.exp(log_scales.clip(-9, 9))
        return crps(residuals - corrections, floors - corrections, scales)[present].mean()

    executor = model.executor_.on(make_backend(precision, 1))
    ensemble = Ensemble(executor, ["m0.", "m1."], forecasting.feed, forecasting.loss(HORIZON))
    tape = Tape(executor.backend, executor.parameters.zeros(), rng)
    loss = ensemble.mean_loss(tape, "m1.", Batch(Examples(windows), which, tape.backend, rng=rng))
    tape.backward()
    assert not present.all()
    assert loss == pytest.approx(score(weights), rel=tolerance)
    for name, gradient in executor.parameters.named(tape.gradients).items():
        if not name.startswith("m1."):
            assert not gradient.any()
            continue
        nudge = 1e-6 * rng.normal(size=gradient.shape)
        up, down = (score(weights | {name: weights[name] + s * nudge}) for s in (1, -1))
        assert (gradient * nudge).sum() == pytest.approx((up - down) / 2, rel=tolerance), name


@network
def both_ways(p, x):
    return p.recurrent("block", relu(p.conv("front", x, causal=False)), bidirectional=True)


@network
def strided(p, x):
    return p.conv("front", x, stride=2)


def test_a_users_body_may_look_both_ways_but_keeps_the_steps(tmp_path):
    model = Forecaster(horizon=HORIZON, network=both_ways, **QUICK).fit(table())
    assert "m0.body.front.weight" in model.network_.state_dict()
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(load(tmp_path / "model").predict(), model.predict())
    with pytest.raises(InputError, match="a stride leaves steps out"):
        Forecaster(horizon=HORIZON, network=strided, **QUICK).fit(table())


def test_fine_tuning_keeps_half_the_dropout_at_the_input(model):
    tuned = Forecaster(horizon=HORIZON, init=model, dropout=0.2, steps=2).fit(table())
    assert [layer.rate for _, layer in tuned.network_.graph.all(ops.Dropout)] == [0.1, 0.2] * 2


@pytest.mark.parametrize("field", ["horizon", "segment", "past"])
def test_a_graph_that_does_not_fit_the_framing_is_refused(model, tmp_path, field):
    model.save(path := tmp_path / "model")
    file = read_model(path)
    file.description["schema"]["design"]["framing"][field] += 1
    write_model(path, file.kind, file.description, file.tensors)
    with pytest.raises(InputError, match="does not fit its schema"):
        load(path)


@pytest.mark.parametrize("forged", [{"counter": ""}, {"calendar": {"unit": "row", "stride": 9}}])
def test_a_forged_layout_is_refused_on_resuming(tmp_path, forged):
    frame, run = table()[["y"]], {"checkpoint": tmp_path / "run"}
    Forecaster(horizon=2, **QUICK).fit(frame, callback=lambda progress: True, **run)
    file = read_model(run["checkpoint"])
    file.description["schema"]["design"]["layout"] |= forged
    write_model(run["checkpoint"], file.kind, file.description, file.tensors)
    with pytest.raises(InputError, match=r"counter has no name|each row must be a step"):
        Forecaster(horizon=2, **QUICK).fit(frame, resume=True, **run)


def test_only_a_new_forecaster_needs_a_horizon(model, tmp_path):
    Forecaster(init=model, steps=2).fit(table()).save(tmp_path / "model")
    tuned = load(tmp_path / "model")
    assert tuned.horizon == tuned.info()["horizon"] == HORIZON
    with pytest.raises(InputError, match="as in horizon=12"):
        Forecaster().fit(table())
