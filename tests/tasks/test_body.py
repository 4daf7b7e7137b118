"""A user's network in a task, and the graph that a task saves."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from typer.testing import CliRunner

from greycells import (
    Classifier,
    InputError,
    Regressor,
    Tagger,
    concat,
    dropout,
    layer_norm,
    load,
    pool,
    tanh,
)
from greycells.cli import app
from greycells.networks import operations as ops
from greycells.storage.model_file import write_model
from greycells.training import ensemble

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 9, 2)) * [1, 50] + [0, 1e6]
LABELS, SUMS = (X[:, 0, 0] > 0).astype(int), X[..., :1].cumsum(axis=1) + 300
WORDS, TAGS = [["a", "b"], ["b", "c", "a"]], [["B-X", "O"], ["O", "B-X", "I-X"]]
TINY = {"hidden_size": 6, "steps": 3, "members": 2, "seed": 0}


def causal(p, x):
    return p.recurrent("context", dropout(tanh(p.conv("front", x, kernel=3)), 0.25), size=5)


def strided(p, x):
    x = p.conv("front", x, stride=2)  # strided
    return p.recurrent("context", x)


def both_ways(p, x):
    x = p.recurrent("context", x, bidirectional=True)  # both_ways
    return tanh(x)


def pooled(p, x):
    return pool(x, "mean")  # pooled


def two_inputs(p, x, y):  # two_inputs
    return x + y


def two_outputs(p, x):  # two_outputs
    return x, x


@pytest.mark.parametrize(
    ("task", "data", "body", "message"),
    [
        (Classifier, (X, LABELS), pooled, "Leave out pool"),
        (Classifier, (X, LABELS), two_inputs, "one input"),
        (Classifier, (X, LABELS), two_outputs, "one value"),
        (Tagger, (WORDS, TAGS), strided, "stride=1"),
        (Regressor, (X, SUMS), strided, "stride=1"),
        (Regressor, (X, SUMS), both_ways, "'context' is bidirectional"),
    ],
)
def test_a_network_that_does_not_fit_is_refused_at_its_line(task, data, body, message):
    with pytest.raises(InputError, match=message) as caught:
        task(network=body, **TINY).fit(*data)
    assert f"# {body.__name__}" in str(caught.value)


@pytest.mark.parametrize("body", [strided, both_ways, lambda p, x: x])
def test_a_classifier_takes_any_network_of_steps(body):
    model = Classifier(network=body, **TINY).fit(X, LABELS)
    np.testing.assert_allclose(model.network_(X)[0], model.predict_proba(X), atol=1e-6)


def everything(p, x):
    x = p.conv("front", x, stride=2) * p.vector("gain", 1.0)
    inner = causal(p.scope("inner"), layer_norm(x))
    return concat(x[:2], inner - pool(inner, "mean"))


def test_a_clone_of_a_loaded_model_trains_the_same_network_anew(tmp_path):
    model = Classifier(network=everything, **TINY).fit(X, LABELS)
    model.save(tmp_path / "model")
    again = pickle.loads(pickle.dumps(clone(load(tmp_path / "model")))).fit(X, LABELS)
    np.testing.assert_equal(again.network_.state_dict(), model.network_.state_dict())


def test_settings_that_a_network_replaces_are_refused():
    with pytest.raises(InputError, match=r"layers= is a setting .* network= replaces"):
        Classifier(network=causal, layers=2).fit(X, LABELS)
    model = Classifier(network=causal, **TINY).fit(X, LABELS)
    assert not model.info().keys() & {"cell", "layers"}
    with pytest.raises(InputError, match=r"zoneout= is a setting .* causal, replaces"):
        Classifier(init=model, zoneout=0.1).fit(X, LABELS)
    with pytest.raises(InputError, match="has network='causal', not 'strided'"):
        Classifier(init=model, network=strided).fit(X, LABELS)


def test_fine_tuning_changes_only_the_tasks_own_dropout():
    def rates(model):
        return [layer.rate for _, layer in model.network_.graph.all(ops.Dropout)]

    model = Regressor(network=causal, **TINY).fit(X, SUMS)
    assert rates(model) == [0.25, 0] * 2
    assert rates(Regressor(init=model, dropout=0.5, steps=1).fit(X, SUMS)) == [0.25, 0.5] * 2
    tuned = Regressor(init=Regressor(**TINY).fit(X, SUMS), zoneout=0.1, steps=1).fit(X, SUMS)
    assert tuned.info()["zoneout"] == 0.1


@pytest.mark.parametrize("body", [None, causal])
def test_the_network_the_stream_and_chunks_all_give_the_predictions(body, monkeypatch):
    model = Regressor(network=body, **TINY).fit(X, SUMS)
    whole = model.predict(X)
    np.testing.assert_allclose(model.network_(X)[0], whole, atol=1e-5, rtol=0)
    np.testing.assert_allclose(model.stream().process(X[0]), whole[0], atol=1e-4, rtol=0)
    monkeypatch.setattr(ensemble, "CHUNK", 2)
    for given, wanted in zip(model.predict([X[0], X[1, :3]]), whole, strict=False):
        np.testing.assert_allclose(given, wanted[: len(given)], atol=1e-5, rtol=0)


def test_a_users_network_learns_a_long_signal():
    x = np.random.default_rng(0).normal(size=(1, 6000, 1))
    y = np.roll(x, 2, axis=1)
    model = Regressor(network=causal, hidden_size=8, steps=150, learning_rate=0.03, seed=0)
    assert model.fit(x, y).score(x, y) > 0.8


def test_the_calibration_in_the_graph_is_the_arithmetic_on_the_members_mean():
    labels = np.arange(40) % 8 // 6
    model = Classifier(**TINY, reservoir_size=0).fit(X, labels)
    weights, executor = model.network_.state_dict(), model.network_.executor
    calibration = {"calibration.log_temperature": [0.3], "calibration.logit_adjustment": [0.5]}
    model.network_.load_state_dict(weights | calibration)
    examples = ensemble.Examples(model.reader_.encode(list(X)))
    each = [model._ensemble(executor).values(examples, [f"m{i}.outputs"]) for i in (0, 1)]
    odds = np.exp(np.mean(each, axis=0) / np.exp(0.3)) * np.array([1, 3]) ** 0.5
    np.testing.assert_allclose(model.predict_proba(X), odds / odds.sum(1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize(
    "forge",
    [
        lambda d: d["schema"].update(classes=[0, 1, 2], counts=[1, 1, 1]),
        lambda d: d["schema"].update(numbers={"centre": [0.0], "spread": [1.0]}),
        lambda d: d["hyperparameters"].update(members=3),
        lambda d: d["graph"]["names"].update(standardized=d["graph"]["names"]["m0.recurrent"]),
        lambda d: d["graph"]["names"].pop("logits"),
        lambda d: d["graph"].update(outputs=[d["graph"]["names"]["m0.recurrent"]]),
    ],
)
def test_a_graph_that_does_not_fit_the_schema_is_refused(forge, tmp_path):
    file = Classifier(**TINY).fit(X, LABELS).to_file()
    forge(description := copy.deepcopy(file.description))
    write_model(tmp_path / "model", file.kind, description, file.tensors)
    with pytest.raises(InputError, match=r"not fit its schema|no value named"):
        load(tmp_path / "model")


def test_the_command_line_takes_a_network_from_a_file_that_it_never_replaces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "def body(p, x):\n    return p.conv('front', x, size=7)\n"
    (tmp_path / "own.py").write_text(source)
    (tmp_path / "data.csv").write_text("text,label\n" + "good film,yes\nbad film,no\n" * 5)

    def run(command):
        return CliRunner().invoke(app, command.split(), catch_exceptions=False)

    train = "train classify data.csv --network own.py:body --steps 2 --members 1"
    with pytest.raises(InputError, match="input"):
        run(f"{train} -o own.py --force")
    with pytest.raises(InputError, match=r"cell.* is a setting"):
        run(f"{train} -o model --cell lstm")
    assert run(f"{train} -o model").exit_code == 0
    assert (tmp_path / "own.py").read_text() == source
    (tmp_path / "own.py").unlink()
    assert "conv(7, kernel 3)" in run("info model").output
    assert run("predict model data.csv").exit_code == 0


def test_a_fitted_task_pickles_though_its_functions_are_local():
    def local(p, x):
        return causal(p, x)

    def leaky(p, x, h):
        return 0.5 * h + tanh(p.linear("input", x))

    for settings in ({"network": local}, {"cell": leaky}):
        model = Regressor(**settings, **TINY).fit(X, SUMS)
        copied = pickle.loads(pickle.dumps(model))
        np.testing.assert_equal(copied.predict(X), model.predict(X))
        np.testing.assert_equal(clone(copied).fit(X, SUMS).predict(X), model.predict(X))
