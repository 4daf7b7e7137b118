"""One contract, which every task keeps."""

import pickle
import runpy
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from greycells import (
    Classifier,
    Forecaster,
    InputError,
    LanguageModel,
    Regressor,
    Tagger,
    Transcriber,
    Translator,
    layer_norm,
    load,
    network,
    relu,
)
from greycells.backends import make_backend
from greycells.migration import open_model
from greycells.networks.executor import Executor
from greycells.networks.operations import Recurrence
from greycells.networks.tape import Tape
from greycells.training.ensemble import Batch

RNG = np.random.default_rng(0)
NUMBERS = {"one": "un", "two": "deux", "three": "trois", "four": "quatre", "five": "cinq"}
WORDS = [list(map(str, RNG.choice(list(NUMBERS), RNG.integers(1, 5)))) for _ in range(300)]
TEXTS = [" ".join(words) for words in WORDS]
STEPS = [RNG.normal(size=(RNG.integers(2, 9), 2)) for _ in range(300)]
DRIVER = RNG.normal(size=600)
FRAME = pd.DataFrame({"y": np.abs(np.roll(DRIVER, 1)), "driver": DRIVER})
FOLDER = tempfile.TemporaryDirectory()
write_tones = runpy.run_path(str(Path(__file__).parents[1] / "tones.py"))["write_tones"]
CLIPS = [write_tones(Path(FOLDER.name, f"{i}.wav"), words) for i, words in enumerate(WORDS[:80])]


@dataclass
class Case:
    task: object
    data: tuple
    least: float  # the score that learning must reach

    def fitted(self, **options):
        return clone(self.task).fit(*self.data, **options)


SMALL = {"hidden_size": 24, "steps": 150, "seed": 0, "learning_rate": 0.01}
CASES = {
    "language": Case(LanguageModel(**SMALL), (TEXTS,), -0.7),
    "texts": Case(Classifier(members=2, **SMALL), (TEXTS, [words[0] for words in WORDS]), 0.95),
    "sequences": Case(
        Classifier(members=1, **SMALL), (STEPS, [int(s[0, 0] > 0) for s in STEPS]), 0.9
    ),
    "sums": Case(Regressor(members=1, **SMALL), (STEPS, [s.sum() for s in STEPS]), 0.9),
    "steps": Case(Regressor(members=1, **SMALL), (STEPS, [s.cumsum(0) for s in STEPS]), 0.9),
    "tags": Case(
        Tagger(members=1, **SMALL | {"steps": 400}),
        (WORDS, [["start", *words[:-1]] for words in WORDS]),
        0.9,
    ),
    "series": Case(
        Forecaster(horizon=1, target="y", members=1, **SMALL | {"steps": 300}), (FRAME,), -0.3
    ),
    "clips": Case(Transcriber(batch_size=8, **SMALL), (CLIPS, TEXTS[:80]), 0.9),
    "pairs": Case(
        Translator(embedding_size=24, **SMALL | {"steps": 400, "dropout": 0.0}),
        (TEXTS, [" ".join(NUMBERS[word] for word in words) for words in WORDS]),
        85,
    ),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture(scope="module")
def trained(case):
    return case.fitted()


def answers(model, inputs):
    """Predictions as plain data, with probabilities where the model has them."""
    if model.kind == "forecast":
        return model.predict(inputs).to_numpy().tolist()
    predict = getattr(model, "predict_proba", model.predict)
    return [a.tolist() if isinstance(a, np.ndarray) else a for a in predict(inputs[:40])]


def test_it_learns(case, trained):
    data = (
        (FRAME[::-1].assign(y=np.abs(np.roll(DRIVER[::-1], 1))),)
        if case is CASES["series"]
        else case.data
    )
    assert trained.score(*data) > case.least


def test_saving_and_pickling_keep_it_whole(case, trained, tmp_path):
    trained.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(trained))):
        assert answers(copy, case.data[0]) == answers(trained, case.data[0])
        assert copy.get_params() == trained.get_params()
        assert copy.info() == trained.info()
    assert max(TEXTS, key=len) not in str(open_model(tmp_path / "model").description)


def test_a_clone_has_the_settings_and_nothing_learned(case, trained):
    assert clone(trained).get_params() == case.task.get_params()
    with pytest.raises(InputError, match="Call fit first"):
        clone(trained).predict(case.data[0])


def test_a_prediction_is_the_same_alone_and_in_a_batch(case, trained):
    if trained.kind == "forecast":
        model = Forecaster(horizon=3, series="id", steps=5).fit(
            both := FRAME.assign(id=np.arange(600) // 300)
        )
        together, alone = model.predict(both)["y"][3:], model.predict(both[300:])["y"]
        np.testing.assert_allclose(together, alone, rtol=1e-5)
        return
    together = answers(trained, case.data[0])
    for index in (0, 7, 23):
        (alone,) = answers(trained, case.data[0][index : index + 1])
        if trained.kind == "language":
            assert dict(alone) == pytest.approx(dict(together[index]), abs=1e-5)
        elif np.asarray(alone).dtype.kind == "U":
            assert alone == together[index]
        else:
            np.testing.assert_allclose(alone, together[index], atol=1e-5)


def test_a_grid_search_over_a_pipeline_finds_the_setting_that_learns(case):
    task = clone(case.task).set_params(steps=100)
    if "reservoir_size" in task.get_params():
        task.set_params(reservoir_size=0)  # which would answer well at any learning rate
    if "svm" in task.get_params():
        task.set_params(svm=False)  # likewise
    grid = {f"{type(task).__name__.lower()}__learning_rate": [1e-7, 0.01]}
    folds = TimeSeriesSplit(2) if task.kind == "forecast" else KFold(2)
    search = GridSearchCV(
        make_pipeline(FunctionTransformer(), task), grid, cv=folds, refit=False, error_score="raise"
    )
    assert list(search.fit(*case.data).best_params_.values()) == [0.01]


def test_a_resumed_run_is_the_whole_run(case, trained, tmp_path):
    case.fitted(callback=lambda progress: progress.step == 60, checkpoint=tmp_path / "c")
    resumed = case.fitted(checkpoint=tmp_path / "c", resume=True).to_file().tensors
    assert all(np.array_equal(resumed[name], a) for name, a in trained.to_file().tensors.items())
    with pytest.raises(InputError, match="data has changed"):
        clone(case.task).fit(
            *(part[1:] for part in case.data), checkpoint=tmp_path / "c", resume=True
        )


def test_fine_tuning_starts_from_what_is_known(case, trained):
    tuned = clone(case.task).set_params(init=trained, steps=2, learning_rate=1e-9).fit(*case.data)
    before, after = trained.to_file().tensors, tuned.to_file().tensors
    assert all(
        np.allclose(before[name], after[name], atol=1e-6)
        for name in before
        if not name.startswith("calibration")
    )


def test_any_cell_works(case):
    model = clone(case.task).set_params(cell="slstm", layers=2, steps=10).fit(*case.data)
    assert model.info()["cell"] == "slstm" and model.info()["skipped"] == 0
    assert "nan" not in str(answers(model, case.data[0]))


@network
def block(p, x):
    x = relu(p.conv("front", x, size=10, kernel=2))
    return x + p.recurrent("context", layer_norm(x), cell="gru", size=10)


def test_a_users_network_is_the_body_and_is_kept_in_the_file(case, tmp_path):
    own = Case(clone(case.task).set_params(network=block, steps=12), case.data, 0)
    model, inputs = own.fitted(), case.data[0]
    weights = model.network_.state_dict()
    assert any(name.endswith("body.front.weight") for name in weights)
    assert "conv(10, kernel 2)" in model.info()["network"]

    model.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert answers(copy, inputs) == answers(model, inputs) and copy.info() == model.info()
    own.fitted(callback=lambda progress: progress.step == 5, checkpoint=tmp_path / "c")
    plain = Case(clone(case.task).set_params(steps=12), case.data, 0)  # without the function
    resumed = plain.fitted(checkpoint=tmp_path / "c", resume=True).network_.state_dict()
    np.testing.assert_equal(resumed, weights)
    tuned = plain.task.set_params(init=tmp_path / "model").fit(*case.data)
    assert tuned.info()["network"] == model.info()["network"]


def test_the_options_of_recurrent_reach_every_recurrent_layer(case, tmp_path):
    options = {"recurrent_dropout": 0.1, "zoneout": 0.2, "recompute_every": 3, "projection_size": 5}
    model = clone(case.task).set_params(cell="lstm", steps=3, **options).fit(*case.data)
    model.save(tmp_path / "model")
    model = load(tmp_path / "model")
    found = [
        {name: getattr(layer, name) for name in options}
        for _, layer in model.network_.graph.all(Recurrence)
        if not layer.name.startswith("reservoir.")
    ]
    assert found and all(each == options for each in found)
    assert model.info().items() >= options.items() and answers(model, case.data[0])


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("language", "series")])
def test_gradients_agree_with_finite_differences(name, monkeypatch):
    # Label smoothing is in the gradient alone, and is checked against PyTorch elsewhere.
    monkeypatch.setattr("greycells.tasks.translate.model.LABEL_SMOOTHING", 0.0)
    model = clone(CASES[name].task).set_params(hidden_size=6, embedding_size=6, dropout=0.2)
    runs = []
    model._train = lambda run, *_: runs.append(run)
    model.fit(*CASES[name].data)
    examples, which, rng = runs[0].objective.examples, np.arange(5), np.random.default_rng(0)

    def learn(precision, values):
        backend, noise = make_backend(precision), np.random.default_rng(1)
        ensemble = model._ensemble(Executor(model.network_.graph, backend))
        ensemble.parameters.assign(values.astype(backend.dtype))
        tape = Tape(backend, ensemble.parameters.zeros(), noise)
        batch = Batch(examples, which, backend, rng=noise)
        loss = ensemble.mean_loss(tape, ensemble.scopes[-1], batch)
        tape.backward()
        return loss, tape.gradients

    parameters = runs[0].parameters
    values, direction = rng.normal(size=(2, parameters.size)) / 3
    exact, fast = learn("float64", values)[1], learn("float32", values)[1]
    above, below = (learn("float64", values + step * direction)[0] for step in (1e-6, -1e-6))
    assert exact @ direction == pytest.approx((above - below) / 2e-6, rel=1e-5)
    assert np.abs(fast - exact).max() < 2e-5 * np.abs(exact).max()
