"""Fine-tuning a network that was trained elsewhere, as a task's `init`."""

import json

import numpy as np
import pytest

from greycells import (
    Classifier,
    InputError,
    LanguageModel,
    Network,
    Recurrent,
    Regressor,
    Tagger,
    import_model,
    load,
    pool,
    sigmoid,
    softmax,
)

X = (3 + 2 * np.random.default_rng(0).standard_normal((40, 12, 2))).astype(np.float32)
STILL = {"steps": 1, "learning_rate": 1e-12, "threads": 1, "seed": 0}


def effect(p, x):
    return p.linear("out", p.recurrent("rec", x, "lstm", size=4), size=1) + x[:1]


def spotter(classes, ending):
    def network(p, x):
        steps = p.recurrent("rec", p.conv("front", x, size=3, stride=2), size=4)
        return ending(p.linear("out", pool(steps, "mean"), size=classes))

    return Network(network, input_size=2, seed=0)


def test_a_regressor_starts_from_the_network_s_answers(agree, tmp_path):
    network, y = Network(effect, input_size=2, seed=0), 5 + X[..., :1] / 2
    network.save(path := tmp_path / "pedal.safetensors")
    still = Regressor(init=path, **STILL).fit(X, y)
    agree(still.predict(X), network(X)[0])
    tuned = Regressor(init=path, steps=40, learning_rate=0.05, threads=1, seed=0).fit(X, y)
    assert tuned.evaluate(X, y)["mse"] < still.evaluate(X, y)["mse"] / 2
    tuned.save(path := tmp_path / "tuned.safetensors")
    agree(load(path).stream().process(X[0]), tuned.predict(X)[0])
    agree(Regressor(init=path, **STILL).fit(X, y).predict(X), tuned.predict(X))
    agree(Regressor(init=tuned.network_, **STILL).fit(2 * X, -y).predict(X), tuned.predict(X))


@pytest.mark.parametrize(("classes", "ending"), [(3, softmax), (1, sigmoid)])
def test_a_classifier_keeps_a_head_that_fits(classes, ending, agree):
    network = spotter(classes, ending)
    model = Classifier(init=network, **STILL).fit(X, np.arange(40) % max(classes, 2))
    weights = model.network_.state_dict()
    model.network_.load_state_dict({k: a * ("calibration" not in k) for k, a in weights.items()})
    agree(model.predict_proba(X)[:, -classes:], network(X)[0])


@pytest.mark.parametrize(
    ("task", "y", "make", "layer"),
    [
        (Classifier, np.arange(40) % 2, lambda: spotter(5, softmax), "rec.l0.keep.weight"),
        (Classifier, np.arange(40) % 2, lambda: Network(effect, 2), "rec.l0.input.weight"),
        (Regressor, X, lambda: Recurrent("gru", 2, 4), "l0.keep.weight"),
        (
            Tagger,
            (X[..., 0] > 3).astype(int).tolist(),
            lambda: Network(effect, 2),
            "rec.l0.input.bias",
        ),
    ],
)
def test_other_outputs_get_a_new_head(task, y, make, layer, agree):
    network = make()
    weights = task(init=network, **STILL).fit(X, y).network_.state_dict()
    agree(weights[f"m0.body.{layer}"], network.state_dict()[layer])
    assert "m0.output.weight" in weights and "m0.body.out.weight" not in weights


def test_a_published_pedal_goes_back_to_its_plug_in(shared_data, agree, tmp_path):
    pedal = import_model(shared_data / "models/guitarml/TS9_HighDrive.json")
    dry = np.random.default_rng(0).uniform(-0.5, 0.5, (1, 4_000, 1))
    model = Regressor(init=pedal, **STILL).fit(dry, np.tanh(dry))
    agree(model.predict(dry), pedal(dry)[0])
    model.export(path := tmp_path / "pedal.json")
    assert json.loads(path.read_text())["in_skip"] == 1
    agree(import_model(path)(dry)[0], pedal(dry)[0])


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: Recurrent("gru", 3, 4), {}, "reads 3 number.* has 2"),
        (lambda: Recurrent("gru", 2, 4, bidirectional=True), {}, "reads only forward"),
        (lambda: spotter(3, softmax), {}, "leaves steps out"),
        (lambda: Network(lambda p, x: p.embedding("e", x, 5, 2)), {}, "token ids"),
        (lambda: Recurrent("gru", 2, 4), {"hidden_size": 9}, "Leave out hidden_size="),
        (lambda: Recurrent("gru", 2, 4), {"members": 2}, "Leave out members="),
    ],
)
def test_a_network_that_does_not_suit_is_refused(make, options, message):
    with pytest.raises(InputError, match=message):
        Regressor(init=make(), **STILL, **options).fit(X, X)


def test_tasks_on_text_take_no_bare_network():
    with pytest.raises(InputError, match="not sequences of numbers"):
        Classifier(init=Recurrent("gru", 2, 4), **STILL).fit(["a b", "b c"] * 5, [0, 1] * 5)
    with pytest.raises(InputError, match="init must be a language model"):
        LanguageModel(init=Recurrent("gru", 2, 4), **STILL).fit("abc" * 100)
