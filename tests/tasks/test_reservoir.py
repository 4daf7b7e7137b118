"""The reservoir, its readout, and the causal classifier."""

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.linear_model import Ridge

from greycells import Classifier, InputError, Regressor
from greycells.data.ragged import Ragged
from greycells.tasks.supervised.continuous import after_others
from greycells.tasks.supervised.defaults import USUAL, for_numbers
from greycells.tasks.supervised.ridge import ridge
from greycells.training.ensemble import Examples

SMALL = {"members": 1, "hidden_size": 8, "steps": 5, "seed": 0, "threads": 1, "reservoir_size": 96}


def tones(count, steps, seed):
    rng = np.random.default_rng(seed)
    y = rng.permutation(count) % 3
    phases = 0.2 * (1 + y[:, None]) * np.arange(steps) + rng.uniform(0, 7, (count, 1))
    return (np.sin(phases) + 0.3 * rng.normal(size=phases.shape))[..., None], y


@pytest.mark.parametrize(("width", "group"), [(40, 1), (40, 3), (4, 1), (4, 9)])
def test_ridge_agrees_with_refitting_without_each_group(width, group):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(25, width)) / width**0.5, rng.uniform(0.5, 2, 25)
    y, groups = x[:, :2] + 0.2 * rng.normal(size=(25, 2)), rng.permutation(25) // group
    found = ridge(x, y, groups, weights)

    def refitted(rows):
        return Ridge(found.penalty).fit(x[rows], y[rows], weights[rows] / weights.mean())

    whole = refitted(slice(None))
    np.testing.assert_allclose(x @ found.weight.T + found.bias, whole.predict(x), atol=1e-6)
    for own in groups == np.unique(groups)[:, None]:
        np.testing.assert_allclose(found.held_out[own], refitted(~own).predict(x[own]), atol=1e-4)


@pytest.fixture(scope="module")
def causal():
    return Classifier(causal=True, **SMALL).fit(*tones(45, 80, 0))


def test_the_filters_are_laguerre_filters(causal):
    x, weights = tones(1, 50, 1)[0][0], causal.network_.state_dict()
    examples = causal._encode(([x], [0]))
    found = causal._forward(examples, ["reservoir.filters"])
    for unit in range(4):
        own = {name.split(".")[3]: a[unit] for name, a in weights.items() if "filters" in name}
        smoothing, pole = own["smoothing"], own["pole"]
        signal = examples.inputs.values @ own["channels"]
        level = own["settled"] * signal[0]
        taps = [lfilter([1 - smoothing], [1, -smoothing], signal - level)]
        for _ in range(7):
            taps.append(lfilter([-pole, 1], [1, -pole], taps[-1]))
        wanted = (
            sum(own[f"tap{k}"] * (tap + level) for k, tap in enumerate(taps)) - own["threshold"]
        )
        np.testing.assert_allclose(found[:, unit], wanted, atol=1e-4)


def test_few_long_sequences_are_learned_before_the_network_is():
    (X, y), (new, wanted) = tones(21, 600, 0), tones(30, 600, 1)
    assert Classifier(**SMALL).fit(X, y).score(new, wanted) == 1
    assert Regressor(**SMALL).fit(X, y * 10.0).score(new, wanted * 10.0) > 0.8


def test_the_validation_score_of_random_labels_is_near_chance():
    X, y = np.random.default_rng(0).normal(size=(120, 20, 1)), np.arange(120) % 2
    assert Classifier(**SMALL | {"members": 5}).fit(X, y).record_.comparison.score < 0.7


def test_a_stream_follows_events_with_no_reset(causal):
    X, y = tones(40, 80, 2)
    streamed = causal.stream().process(joined := np.concatenate(X))
    assert np.mean(streamed[79::80].argmax(axis=1) == y) > 0.9
    np.testing.assert_allclose(streamed[250], causal.predict_proba([joined[:251]])[0], atol=1e-4)


def test_an_example_comes_whole_after_the_end_of_another():
    items = [100 * index + np.arange(3 + index) for index in range(6)]
    joined = after_others(Ragged.of(items), np.arange(6), 4, seed=1).split()
    for item, whole in zip(items, joined, strict=True):
        before, own = np.split(whole, [-len(item)])
        assert np.array_equal(own, item) and 2 <= len(before) <= 4
        assert np.array_equal(before, items[before[0] // 100][-len(before) :])


def test_refusals_name_the_option(tmp_path):
    model = Classifier(**SMALL).fit(*tones(6, 9, 0))
    for use in (model.stream, lambda: model.export(tmp_path / "model.h")):
        with pytest.raises(InputError, match="causal=True"):
            use()
    with pytest.raises(InputError, match="reservoir_size"):
        Classifier(**SMALL).fit(["a b", "c d"], [0, 1])


def test_channels_before_time_get_a_notice(caplog):
    X, y = tones(6, 40, 0)
    Classifier(**SMALL).fit(X, y)
    assert "transpose" not in caplog.text
    Classifier(**SMALL).fit(X.transpose(0, 2, 1), y)
    assert "transpose(0, 2, 1)" in caplog.text


def test_a_very_long_sequence_gets_fewer_filters_than_as_many_steps_in_short_ones():
    for count, units in ((500, 2_048), (2, 512)):
        examples = Examples(Ragged.of(list(np.zeros((count, 250_000 // count, 1)))))
        assert for_numbers(USUAL, examples, False, False).reservoir_size == units


def test_labels_may_be_a_table_of_one_column():
    X, y = tones(20, 30, 0)
    models = (Classifier(**SMALL).fit(X, labels) for labels in (y, y[:, None]))
    np.testing.assert_equal(*(model.predict_proba(X) for model in models))
