"""`Network.fit`: its losses against NumPy's, what it learns, and what it refuses."""

import json
import logging
import pickle
import re

import numpy as np
import pytest
from scipy.special import expit, log_softmax

import greycells
from greycells import (
    InputError,
    Network,
    Recurrent,
    concat,
    dropout,
    exp,
    load,
    network,
    pool,
    relu,
    sigmoid,
    softmax,
)
from greycells.data.ragged import Ragged
from greycells.models.validation import label_error_rates

RNG = np.random.default_rng(0)
X = RNG.normal(size=(24, 9, 2))
LENGTHS = RNG.integers(5, 10, 24)
REAL = np.arange(9) < LENGTHS[:, None]
STEPS, CLASSES = RNG.normal(size=(24, 9, 3)), RNG.integers(3, size=(24, 9))
LISTED = [x[:length] for x, length in zip(X, LENGTHS, strict=True)]


@network
def stepwise(p, x):
    return p.linear("out", dropout(p.recurrent("block", x), 0.1), size=3)


@network
def pooled(p, x):
    return pool(stepwise(p, x), "mean")


@network
def strided(p, x):
    return stepwise(p, relu(p.conv("front", x, stride=2)))


@network
def two_heads(p, x):
    steps = stepwise(p, x)
    return steps, p.linear("topic", pool(steps, "last"), size=3)


def built(function, input_size=2, hidden_size=8):
    return Network(function, input_size, hidden_size, seed=0, threads=1)


def fitted(function, y, loss):
    """The outputs after a few steps, and the record of a validation on the same data."""
    net = built(function).fit(X, y, loss, lengths=LENGTHS, valid=(X, y, LENGTHS), steps=3)
    return net(X, lengths=LENGTHS)[0], net.record_


def nats(logits, classes):
    return -np.take_along_axis(log_softmax(logits, -1), classes[..., None], -1).mean()


def same_weights(first, second):
    first, second = first.state_dict(), second.state_dict()
    return all(np.array_equal(first[name], second[name]) for name in first)


def bernoulli(logits, y):
    return -(y * np.log(expit(logits)) + (1 - y) * np.log(expit(-logits)))


@pytest.mark.parametrize(
    ("loss", "terms", "constant"),
    [
        ("mse", lambda o, y: (o - y) ** 2, lambda o, y: y.mean(axis=0)),
        ("mae", lambda o, y: abs(o - y), lambda o, y: np.median(y, axis=0)),
        ("binary_cross_entropy", bernoulli, lambda o, y: np.log(1 / (1 / y.mean(axis=0) - 1))),
        (lambda o, y: exp(o) - y * o, lambda o, y: np.exp(o) - y * o, lambda o, y: o.mean(axis=0)),
    ],
)
def test_a_loss_and_its_baseline_are_means_without_the_padding(loss, terms, constant):
    y = np.where(REAL[..., None], expit(STEPS + 1), np.nan)
    outputs, record = fitted(stepwise, y, loss)
    outputs, y = outputs[REAL], y[REAL]
    assert record.valid_loss == pytest.approx(terms(outputs, y).mean(), rel=1e-5)
    assert record.comparison.score == pytest.approx(record.valid_loss)
    baseline = terms(constant(outputs, y), y).mean()
    assert record.comparison.baseline_score == pytest.approx(baseline, rel=1e-4)


def test_classes_behind_a_stride():
    y, real = CLASSES[:, ::2], REAL[:, ::2]
    logits, record = fitted(strided, y, "cross_entropy")
    assert record.valid_loss == pytest.approx(nats(logits[real], y[real]), rel=1e-5)
    assert record.comparison.score == pytest.approx((logits.argmax(2) == y)[real].mean())
    assert record.comparison.baseline_score == pytest.approx(
        np.bincount(y[real]).max() / real.sum()
    )


def test_the_losses_of_several_outputs_add_up():
    (steps, topic), record = fitted(two_heads, (STEPS, CLASSES[:, 0]), ("mae", "cross_entropy"))
    wanted = abs(steps - STEPS)[REAL].mean() + nats(topic, CLASSES[:, 0])
    assert record.valid_loss == pytest.approx(wanted, rel=1e-5)
    for loss in ("mse", lambda outputs, y: (outputs - y) ** 2):
        (steps, topic), record = fitted(two_heads, (STEPS, STEPS[:, 0]), loss)
        wanted = ((steps - STEPS)[REAL] ** 2).mean() + ((topic - STEPS[:, 0]) ** 2).mean()
        assert record.valid_loss == pytest.approx(wanted, rel=1e-5)


def test_one_function_may_take_all_the_outputs():
    def gaussian(outputs, y):
        mean, log_scale = outputs
        return ((y - mean) * exp(-log_scale)) ** 2 / 2 + log_scale

    (mean, log_scale), record = fitted(two_heads, STEPS, gaussian)
    terms = ((STEPS - mean) / np.exp(log_scale[:, None])) ** 2 / 2 + log_scale[:, None]
    assert record.valid_loss == pytest.approx(terms[REAL].mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("last", "loss", "y"),
    [(softmax, "cross_entropy", CLASSES), (sigmoid, "binary_cross_entropy", STEPS > 0)],
)
def test_a_network_that_ends_in_probabilities_is_trained_on_its_logits(last, loss, y):
    ending = built(lambda p, x: last(stepwise(p, x))).fit(X, y, loss, steps=3)
    assert same_weights(ending, built(stepwise).fit(X, y, loss, steps=3))


def test_a_loss_may_pool_where_the_network_does_too():
    def centred(p, x):
        return stepwise(p, x - pool(x, "mean"))

    outputs, record = fitted(centred, STEPS, lambda o, y: pool(abs(o - y), "max"))
    worst = np.where(REAL[..., None], abs(outputs - STEPS), 0).max(axis=1)
    assert record.valid_loss == pytest.approx(worst.mean(), rel=1e-5)


def test_huge_logits_give_a_finite_loss():
    net = built(lambda p, x: 1e4 * stepwise(p, x))
    net.fit(X, STEPS > 0, "binary_cross_entropy", valid=(X, STEPS > 0), steps=2)
    wanted = np.logaddexp(0, np.where(STEPS > 0, -1, 1) * net(X)[0]).mean()
    assert (net.record_.valid_loss, net.record_.skipped) == (pytest.approx(wanted, rel=1e-5), 0)


def test_a_loss_below_zero_is_not_taken_for_divergence():
    net = built(stepwise).fit(X, STEPS, lambda outputs, y: (outputs - y) ** 2 - 50, steps=6)
    assert net.record_.finished and net.record_.valid_loss < -48


def test_every_form_of_the_data_gives_the_same_weights():
    def weights(x, y, **options):
        return built(stepwise).fit(x, y, "cross_entropy", steps=3, valid=(X, CLASSES), **options)

    listed = [y[:length] for y, length in zip(CLASSES, LENGTHS, strict=True)]
    wanted = weights(LISTED, listed)
    assert not same_weights(wanted, built(stepwise))
    padded = np.where(REAL[..., None], X, np.nan), np.where(REAL, CLASSES, -1)
    assert same_weights(wanted, weights(*padded, lengths=LENGTHS))
    assert same_weights(wanted, weights(X.tolist(), listed, lengths=LENGTHS.tolist()))
    assert same_weights(wanted, weights(LISTED, CLASSES[..., None] * 1.0))


def test_a_little_data_is_learned_with_the_defaults(caplog):
    caplog.set_level(logging.INFO, "greycells")
    x = np.random.default_rng(1).normal(size=(440, 9, 2))
    y = np.arange(440) % 3
    x += np.sin(np.outer(y + 1, range(9)) * 0.6)[..., None]
    net = built(lambda p, x: pool(strided(p, x), "last"), hidden_size=16)
    assert net.fit(x[:240], y[:240], "cross_entropy") is net
    assert (net(x[240:])[0].argmax(1) == y[240:]).mean() > 0.8
    assert "Examples: 240" in caplog.text and "for each of 9 steps" in caplog.text
    assert re.search("Validation accuracy: .* commonest class", caplog.text)


def test_tokens_and_numbers_together():
    @network
    def mixed(p, words, signal):
        both = concat(p.embedding("table", words, tokens=3), signal)
        return p.linear("out", p.recurrent("block", both), size=1)

    y = np.array([1.0, -1, 0])[CLASSES] * 0.5 + 0.3 * np.roll(X[..., 0], 1, axis=1) * range(9) / 9
    net = built(mixed, (None, 2)).fit((CLASSES, X), y, steps=150)
    assert np.mean((net((CLASSES, X))[0][..., 0] - y) ** 2) < 0.1 * y.var()


def test_ctc_learns_labels_without_their_times():
    rng = np.random.default_rng(2)
    labels = [rng.integers(1, 3, rng.integers(4)).tolist() for _ in range(60)]
    frames = [
        [0, 0, *(f for k in own for f in [k] * rng.integers(2, 5) + [0, 0])] for own in labels
    ]
    x = [np.eye(3)[own][:, 1:] for own in frames]
    net = built(strided).fit(x, labels, "ctc", steps=200)
    paths = [net(own[None])[0][0].argmax(1) for own in x]
    found = [
        [k for k, j in zip(path, [0, *path], strict=False) if k not in (0, j)] for path in paths
    ]
    assert found == labels
    assert net.record_.comparison.score == 0
    padded = np.array([own + [0] * (3 - len(own)) for own in labels])
    assert same_weights(net, built(strided).fit(x, padded, "ctc", steps=200))


@pytest.mark.parametrize(
    ("first", "second", "edits"),
    [("kitten", "sitting", 3), ("", "abc", 3), ("flaw", "lawn", 2), ("abcd", "xxabdxx", 5)],
)
def test_the_label_error_rate_counts_edits(first, second, edits):
    path = [step for letter in first.encode() for step in (0, letter)] + [0]
    logits, labels = Ragged.of([np.eye(128)[path]]), Ragged.of([np.array([*second.encode()])])
    assert label_error_rates(logits, labels) == pytest.approx([edits / len(second)])


def echo(steps, seed):
    """A signal, and what it was three steps before."""
    x = np.random.default_rng(seed).normal(size=(1, steps + 3, 2))
    return x[:, 3:], x[:, :-3][..., [0, 1, 1]]


def test_a_million_steps_are_learned_in_windows_and_validated_on_their_end(caplog):
    (x, y), (new_x, new_y) = echo(1_000_000, 0), echo(500, 1)
    with caplog.at_level(logging.INFO):
        net = built(stepwise, hidden_size=16).fit(x, y, steps=200)
    assert "windows of 256 steps" in caplog.text and "Nothing was held out" not in caplog.text
    error = np.mean((net(new_x)[0] - new_y) ** 2)
    assert error < 0.1
    assert net.record_.valid_loss == pytest.approx(error, abs=0.03)


def test_the_state_is_carried_from_window_to_window():
    x, y = echo(4000, 0)  # within a window of four, three targets of four lie before its start
    net = built(stepwise, hidden_size=16).fit(x, y, window=4, batch_size=64, steps=400)
    assert net.record_.valid_loss < 0.3


def test_windows_take_tokens_and_several_losses_and_resume(tmp_path):
    def both(p, ids):
        h = p.recurrent("block", p.conv("front", p.embedding("table", ids, 3)))
        return p.linear("class", h, size=3), p.linear("value", h, size=1)

    data = list(CLASSES), (CLASSES, CLASSES / 2), ("cross_entropy", "mse")
    options = {"window": 4, "steps": 60, "seed": 0}
    whole, paused = built(both).fit(*data, **options), built(both)
    options["checkpoint"] = tmp_path / "run"
    paused.fit(*data, **options, callback=lambda progress: progress.step == 7)
    assert same_weights(whole, built(both).fit(*data, **options, resume=True))
    assert whole.record_.valid_loss < 0.5


@pytest.mark.parametrize(
    ("function", "stride", "reason"),
    [
        (strided, 2, "lacks a target for each step"),
        (lambda p, x: p.conv("c", x, size=3, causal=False), 1, "causal=False"),
    ],
)
def test_what_cannot_be_truncated_is_learned_whole_only_if_asked(function, stride, reason):
    x, y = echo(40_000, 0)
    with pytest.raises(InputError, match=f"{reason}.*window=40000"):
        built(function).fit(x, y[:, ::stride])
    assert built(function).fit(x, y[:, ::stride], window=40_000, steps=1).record_.steps == 1


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_recurrent_goes_on_from_its_weights_and_keeps_its_history(tmp_path, precision):
    layer = Recurrent("gru", 2, 3, seed=0, threads=1, precision=precision)
    y, seen = np.tanh(X.cumsum(axis=1)[..., [0, 1, 1]]) / 2, []

    def error(*_):
        seen.append(np.mean((layer(X)[0] - y) ** 2))

    layer.fit(X, y, steps=60, callback=error, log=tmp_path / "log.jsonl")
    assert seen[-1] < seen[0] / 2
    assert json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])["step"] == 60
    layer.fit(X, -y, valid=(X, y), steps=5)  # which can only do harm
    error()
    assert (layer.record_.best_step, seen[-1]) == (0, pytest.approx(seen[-2], rel=1e-5))
    layer.save(tmp_path / "model")
    for twin in (load(tmp_path / "model"), pickle.loads(pickle.dumps(layer))):
        assert twin.info()["history"] == layer.info()["history"] != []
    assert layer.inspect(X[:1]).data["training"] == layer.info()["history"]


def test_an_imported_network_is_fine_tuned(tmp_path):
    pytest.importorskip("onnx")
    built(lambda p, x: p.linear("out", p.recurrent("block", x), size=2)).export(tmp_path / "a.onnx")
    net = greycells.import_model(tmp_path / "a.onnx").fit(X, X / 4, steps=100, threads=1)
    assert np.mean((net(X)[0] - X / 4) ** 2) < 0.01


def test_a_paused_run_resumes_bit_for_bit(tmp_path):
    run = {"steps": 12, "checkpoint": tmp_path / "run", "loss": "mae"}
    whole = built(stepwise).fit(X, STEPS, steps=12, loss="mae")
    built(stepwise).fit(X, STEPS, callback=lambda progress: progress.step == 5, **run)
    assert load(tmp_path / "run").info()["steps"] == 5
    for function, y, changed, message in [
        (stepwise, STEPS + 1, {}, "data has changed"),
        (stepwise, STEPS, {"loss": "mse"}, "began with loss='mae'"),
        (lambda p, x: relu(stepwise(p, x)), STEPS, {}, "another network"),
    ]:
        with pytest.raises(InputError, match=message):
            built(function).fit(X, y, resume=True, **run | changed)
    assert same_weights(whole, Network(stepwise, 2, 8, threads=1).fit(X, STEPS, resume=True, **run))


def changed(array, place, value):
    array = array.astype(type(value))
    array[place] = value
    return array


ENTROPY, CTC = {"loss": "cross_entropy"}, {"loss": "ctc"}
MISTAKES = [
    (stepwise, X, STEPS[..., 0], {}, r"shape \(24, 9\).* \(24, 9, 3\)"),
    (stepwise, X, STEPS[..., :1], {}, r"shape \(24, 9, 1\)"),
    (stepwise, X, STEPS[:, :1], {}, r"shape \(24, 1, 3\)"),
    (stepwise, X, STEPS[:5], {}, "5 examples, but X has 24"),
    (stepwise, X, CLASSES[:, 0], ENTROPY, "end it with pool"),
    (stepwise, X, [y[: 8 + i % 2] for i, y in enumerate(STEPS)], {}, r"y\[0\] has 8 steps"),
    (pooled, X, STEPS, {}, r"for each sequence: \(24, 3\)"),
    (pooled, X, np.eye(3)[CLASSES[:, 0]], ENTROPY, "argmax"),
    (pooled, X, ["a"] * 24, ENTROPY, "real numbers"),
    (pooled, X, None, {}, "real numbers"),
    (strided, X, STEPS, {}, r"stride 2: \(24, 5, 3\)"),
    (stepwise, X[..., :1], STEPS, {}, r"\(batch, time, 2\)"),
    (stepwise, X[0], STEPS, {}, r"\(batch, time, 2\)"),
    (stepwise, [], [], {}, "a sequence for each example"),
    (stepwise, [X[0], X[1, :3, :1]], STEPS[:2], {}, r"X\[1\] has shape \(3, 1\)"),
    (stepwise, [X[0], X[1, :0]], STEPS[:2], {}, r"X\[1\] has no steps"),
    (stepwise, changed(X, (3, 4, 1), np.nan), STEPS, {}, r"X\[3, 4, 1\] is nan"),
    (stepwise, X, changed(STEPS, (2, 0, 1), 1e39), {}, r"y\[2, 0, 1\] is 1e\+39"),
    (stepwise, X, changed(CLASSES, (7, 1), 3), ENTROPY, r"y\[7, 1\] is 3.* 0 to 2"),
    (stepwise, X, changed(CLASSES, (7, 1), -1), ENTROPY, r"y\[7, 1\] is -1"),
    (stepwise, X, changed(CLASSES, (7, 1), 0.5), ENTROPY, "whole number"),
    (stepwise, X, STEPS, {"loss": "binary_cross_entropy"}, "from 0 to 1"),
    (stepwise, X, [[1]] * 23 + [[1, 0]], CTC, r"y\[23, 1\] is 0.* blank"),
    (strided, X, [[1]] * 23 + [[1, 1, 2, 2]], CTC, r"y\[23\] need 6 steps.* has 5"),
    (pooled, X, [[1]] * 24, CTC, "pooled"),
    (two_heads, X, STEPS, {}, "tuple of 2"),
    (stepwise, X, STEPS, {"loss": ("mse", "mae")}, "2 parts"),
    (stepwise, X, STEPS, {"loss": "l2"}, "one of mse, mae"),
    (stepwise, X, STEPS, {"loss": lambda outputs, y: y * 2}, "does not read the outputs"),
    (stepwise, X, STEPS, {"loss": lambda outputs, y: 1.0}, "returns a constant"),
    (stepwise, X, CLASSES, {"loss": lambda outputs, y: abs(outputs - y)}, "3 wide, but y is 1"),
    (stepwise, X, STEPS, {"lengths": LENGTHS + 5}, r"lengths\[0\] is"),
    (stepwise, X, STEPS, {"valid": (X, STEPS[:5])}, "In valid: y has 5"),
    (stepwise, X, STEPS, {"valid": X}, "valid must be"),
    (stepwise, X, STEPS, {"lr": 0.1}, "learning_rate.* but got 'lr'"),
    (stepwise, X, STEPS, {"steps": 0}, "steps must be"),
    (lambda p, x: relu(x), X, X, {}, "no weights"),
]


@pytest.mark.parametrize(("function", "x", "y", "options", "message"), MISTAKES)
def test_a_mistake_is_refused_and_changes_nothing(function, x, y, options, message):
    net = built(function)
    with pytest.raises(InputError, match=message):
        net.fit(x, y, **options)
    assert net.record_ is None and same_weights(net, built(function))


def test_a_mistake_in_a_loss_points_at_its_line():
    def uneven(outputs, y):
        return outputs[:2] - y

    def with_numpy(outputs, y):
        return np.mean(outputs - y)

    for function, message in ((uneven, "different widths"), (with_numpy, "NumPy")):
        line = function.__code__.co_firstlineno + 1
        with pytest.raises(InputError, match=message) as caught:
            built(stepwise).fit(X, STEPS, function)
        assert re.search(rf"test_fit.py\W+(line )?{line}\b", str(caught.value))
