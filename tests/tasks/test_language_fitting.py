import logging
import pickle
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from greycells import InputError, LanguageModel, load
from greycells.backends import make_backend
from greycells.backends.cpu.target import chosen_target
from greycells.backends.sequences import Sequences
from greycells.cells import CELLS
from greycells.migration import open_model
from greycells.networks.executor import Executor
from greycells.networks.operations.losses import Candidates, SampledTargets
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.storage.model_file import write_model
from greycells.tasks.body import Body
from greycells.tasks.language.network import Shape, language_graph, with_loss
from greycells.training.sampled_softmax import CandidateSampler

POIROT = "It is the brain, the little grey cells on which one must rely"


def weights(model):
    return model.to_file().tensors


def learner_of(cell, shape, precision="float32", dropout=0.0):
    body = Body(None, CELLS[cell], shape.hidden_size, shape.layers, {"dropout": dropout})
    return with_loss(Executor(language_graph(shape, body, dropout), make_backend(precision)))


def losses_and_gradients(learner, *inputs):
    tape = Tape(learner.backend, learner.parameters.zeros(), np.random.default_rng(1))
    (losses,) = learner.plan()(tape, *inputs).outputs
    tape.backward()
    return losses.value, tape.gradients


def test_poirots_sentence_is_learned_from_its_windows(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "poirot.py"))
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "17 letters (a b c e g h i l m n o r s t u w y), 19 symbols"
    assert lines[1] == '"It is the brain" -> "t is the brain,"'
    assert lines[-1] == POIROT


def test_a_single_sentence_needs_no_settings():
    model = LanguageModel(seed=0).fit(POIROT)
    assert model.generate(POIROT[:15], len(POIROT) - 15, temperature=0) == POIROT


@pytest.mark.parametrize("size", [2, 11, 100, 600, 2048])
def test_short_texts_train_with_the_batch_and_window_shrunk(text, size):
    model = LanguageModel(steps=40, seed=0).fit(text[:size])
    assert model.hyperparameters_.window < size
    assert model.evaluate(text[:size])["loss"] < np.log(len(set(text[:size]))) / 2


@pytest.mark.parametrize("text", ["", " \n", "a", [], 3, b"bytes"])
def test_what_is_no_text_is_refused(text):
    with pytest.raises(InputError, match=r"nothing to|Expected a string"):
        LanguageModel().fit(text)


@pytest.mark.parametrize(
    "setting",
    [
        {"hidden_size": 0},
        {"steps": 1.5},
        {"dropout": 1},
        {"learning_rate": float("nan")},
        {"max_time": -1},
        {"precision": "half"},
        {"tokens": "letters"},
        {"cell": "transformer"},
        {"window": 0},
        {"tied": True, "embedding_size": 7},
        {"hidden_size": 10_000, "batch_size": 1_000_000},
    ],
)
def test_a_bad_setting_is_named(text, setting):
    with pytest.raises(InputError, match=f"(?i){next(iter(setting))}"):
        LanguageModel(**setting).fit(text)


@pytest.mark.parametrize("cell", CELLS)
def test_every_cell_learns(text, cell):
    model = LanguageModel(cell=cell, hidden_size=32, steps=160, seed=0).fit(text)
    assert model.evaluate(text)["loss"] < 0.8  # from 3.0


def test_bfloat16_learns_as_well_and_is_judged_in_float32(text, model):
    rounded = LanguageModel(hidden_size=32, layers=1, steps=150, seed=0, precision="bfloat16").fit(
        text
    )
    assert rounded.info()["precision"] == "bfloat16"
    assert rounded.network_.precision == "float32"
    assert rounded.evaluate(text)["loss"] == pytest.approx(model.evaluate(text)["loss"], abs=0.01)


def test_a_wide_network_learns_in_int8_as_in_float32(text):
    settings = {"hidden_size": 128, "layers": 1, "steps": 100, "seed": 0}
    usual, exact = (LanguageModel(precision=p, **settings).fit(text) for p in ("auto", "float32"))
    assert (usual.info()["precision"] == "int8") == chosen_target().int8_pays
    assert usual.network_.precision == "float32"
    assert usual.evaluate(text)["loss"] == pytest.approx(exact.evaluate(text)["loss"], abs=0.01)


def test_defaults_grow_with_the_threads_unless_the_steps_are_given(monkeypatch):
    monkeypatch.setattr("greycells.backends.cpu.launcher.usable_cores", lambda: 16)
    monkeypatch.setattr(LanguageModel, "_train", lambda *_: None)
    long = "".join(np.random.default_rng(0).choice(list("grey cls"), 1_000_000))

    def batch(**settings):
        return LanguageModel(**settings).fit(long).hyperparameters_.batch_size

    assert batch(threads=16) > batch(threads=2) == batch(threads=1)
    assert batch(threads=16, steps=5_000) == batch(threads=2, steps=5_000)


def test_the_seed_decides_the_model(text):
    first, again, other = (
        weights(LanguageModel(hidden_size=96, steps=20, dropout=0.2, seed=seed).fit(text))
        for seed in (1, 1, 2)
    )
    assert all(np.array_equal(first[name], again[name]) for name in first)
    assert not np.array_equal(first["recurrent.l0.keep.weight"], other["recurrent.l0.keep.weight"])


@pytest.mark.parametrize(
    ("vocabulary", "tied", "sampled"), [(9, False, False), (1100, True, False), (1100, False, True)]
)
def test_gradients_agree_with_finite_differences_and_the_kernels_with_them(
    vocabulary, tied, sampled
):
    rng = np.random.default_rng(0)
    tokens, targets = rng.integers(9, size=(2, 12), dtype=np.int32)
    steps = Steps(Sequences.end_to_end([5, 0, 7]))
    chosen = Candidates(np.arange(0, 100, 9, dtype=np.int32), rng.random((12, 1), np.float32))
    wanted = SampledTargets(targets, candidates=chosen) if sampled else Tensor(targets)
    networks = [
        learner_of("lstm", Shape(vocabulary, 6, 6, 2, tied), precision, dropout=0.25)
        for precision in ("float64", "float32")
    ]

    def learn(network, values):
        network.parameters.assign(values.astype(network.backend.dtype))
        losses, gradients = losses_and_gradients(network, Tensor(tokens, steps), wanted)
        return losses.mean(), gradients

    values, direction = rng.normal(size=(2, networks[0].parameters.size)) / 2
    exact, fast = (learn(network, values)[1] for network in networks)
    above, below = (learn(networks[0], values + step * direction)[0] for step in (1e-6, -1e-6))
    assert exact @ direction == pytest.approx((above - below) / 2e-6, rel=1e-6)
    assert np.abs(fast - exact).max() < 1e-5 * np.abs(exact).max()


def test_the_sampler_corrects_by_each_tokens_true_chance():
    rng, counts = np.random.default_rng(0), 10_000 // np.arange(1, 201)
    sampler, seen, stated = CandidateSampler(counts, 30), np.zeros(200), np.zeros(200)
    for _ in range(4000):
        targets = rng.choice(200, 20, p=counts / counts.sum())
        tokens, correction = sampler.draw(targets, rng)
        assert set(targets) <= set(tokens)
        seen[tokens] += 1 / 4000
        stated[tokens] = np.exp(-correction[:, 0])
    assert np.abs(seen - stated).max() < 0.035


def test_a_sampled_softmax_comes_close_to_the_full_one():
    rng = np.random.default_rng(0)
    pairs = [f"a{i} b{i}" for i in rng.choice(800, 12_000, p=rng.dirichlet(np.ones(800) * 3))]
    text = " ".join(pairs)
    full, sampled = (
        LanguageModel(tokens="word", softmax=kind, hidden_size=48, steps=700, seed=0).fit(text)
        for kind in ("full", "sampled")
    )
    assert sampled.hyperparameters_.sampled and sampled.info()["tied"]
    assert sampled.evaluate(text)["loss"] < full.evaluate(text)["loss"] + 0.15 < 4.2  # from 7.3


def test_the_loss_never_holds_all_the_logits():
    network = learner_of("gru", Shape(50_000, 8, 8, 1, False))
    network.parameters.initialise(np.random.default_rng(0))
    tokens = Tensor(np.zeros(4096, np.int32), Steps(Sequences.equal(32, 128)))
    tracemalloc.start()
    losses_and_gradients(network, tokens, tokens)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4096 * 50_000 * 4 / 4


def test_memory_is_flat_in_the_number_of_steps(text):
    used = {}

    def note(progress):
        used[progress.step] = tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    LanguageModel(hidden_size=64, steps=400, seed=0).fit(text, callback=note)
    tracemalloc.stop()
    assert max(used.values()) - max(used[step] for step in range(1, 101)) < 300_000


def test_fine_tuning_grows_the_vocabulary_and_keeps_what_was_known(text, model):
    new_text = text.replace("grey", "grün")
    tuned = LanguageModel(init=model, steps=3, seed=0).fit(new_text)
    assert tuned.tokenizer_.size == model.tokenizer_.size + 1
    assert list(tuned.tokenizer_.encode("the cell")) == list(model.tokenizer_.encode("the cell"))
    assert tuned.evaluate(text)["loss"] < 0.5
    tuned = LanguageModel(init=model, steps=150, seed=0).fit(new_text)
    assert tuned.generate("the gr", 7, temperature=0) == "the grün cell"
    with pytest.raises(InputError, match="hidden_size=32, not 64"):
        LanguageModel(init=model, hidden_size=64).fit(new_text)


def test_a_validation_text_replaces_the_held_out_blocks(text):
    model = LanguageModel(hidden_size=16, steps=30, seed=0).fit(text, valid=text[:200])
    assert model.hyperparameters_.held_out == 0
    assert model.training_["valid_loss"] == pytest.approx(model.evaluate(text[:200])["loss"])


def test_a_saved_or_pickled_model_is_the_same_model(text, model, tmp_path):
    model.save(tmp_path / "m")
    for copy in (load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert copy.generate("the", seed=1) == model.generate("the", seed=1)
        assert copy.info() == model.info()
        assert copy.get_params() == model.get_params()
    assert b"grey cell" not in (tmp_path / "m").read_bytes()


def test_a_model_with_a_users_cell_loads_without_its_file(text, tmp_path):
    source = tmp_path / "mine.py"
    source.write_text(
        "from greycells import tanh\n"
        "def leaky(p, x, h):\n"
        "    return 0.5 * h + 0.5 * tanh(p.linear('new', x, h))\n"
    )
    model = LanguageModel(cell=f"{source}:leaky", hidden_size=8, steps=5).fit(text)
    model.save(tmp_path / "m")
    source.unlink()
    assert load(tmp_path / "m").generate(seed=1) == model.generate(seed=1)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("opening", 999),
        ("graph", {}),
        ("cell", []),
        ("plan", 1),
        ("settings", {"x": 1}),
        ("training", {}),
    ],
)
def test_a_forged_model_file_is_refused(model, tmp_path, key, value):
    model.save(tmp_path / "m")
    file = open_model(tmp_path / "m")
    write_model(tmp_path / "m", file.kind, file.description | {key: value}, file.tensors)
    with pytest.raises(InputError, match=r"Cannot use the model|is not a valid model"):
        load(tmp_path / "m")


def test_scikit_learn_can_clone_and_search(names):
    selection = pytest.importorskip("sklearn.model_selection")
    grid = {"learning_rate": [1e-6, 1e-2]}
    search = selection.GridSearchCV(LanguageModel(hidden_size=8, steps=30), grid, cv=2).fit(names)
    assert search.best_params_ == {"learning_rate": 1e-2}


def test_an_untrained_model_says_so():
    with pytest.raises(InputError, match="Call fit first"):
        LanguageModel().generate()


def test_a_word_that_was_never_seen_is_named(text, caplog):
    model = LanguageModel(tokens="word", hidden_size=8, steps=2).fit(text)
    with caplog.at_level(logging.WARNING):
        assert model.generate("the moustache", 3).startswith("the moustache")
    assert "'moustache'" in caplog.text


def test_only_a_run_that_time_alone_limits_is_sized_by_the_machine(monkeypatch):
    def units(flops_a_second, **limits):
        where = "greycells.training.estimator.measured_flops_a_second"
        monkeypatch.setattr(where, lambda backend: flops_a_second)
        model = LanguageModel(max_time=5, layers=1, **limits)
        model.fit("the little grey cells " * 3000, callback=lambda progress: True)
        return model.info()["hidden_size"]

    assert units(1e9) < units(1e11)
    assert units(1e9, steps=9) == units(1e11, steps=9)
