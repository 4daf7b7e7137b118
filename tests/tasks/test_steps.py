"""An answer for each step of a numeric sequence, with unlabelled stretches."""

import numpy as np
import pytest

from greycells import InputError, Regressor, Tagger, load, onnx_inputs
from greycells.data.ragged import Ragged
from greycells.tasks.tag import windows

SMALL = {"members": 1, "hidden_size": 8, "steps": 60, "seed": 0, "threads": 1}
SMALL |= {"learning_rate": 0.03}


def log(series, runs, seed):
    rng = np.random.default_rng(seed)
    tags = rng.integers(2, size=(series, runs)).repeat(30, axis=1)
    return (2.0 * tags + rng.normal(size=tags.shape))[..., None], tags


@pytest.fixture(scope="module", params=[True, False])
def tagger(request):
    X, tags = log(4, 20, 0)
    is_hidden = (tags == 1) & (np.arange(600) % 3 > 0)  # as a class, it would take these steps
    return Tagger(causal=request.param, **SMALL).fit(X, np.where(is_hidden, None, tags))


def test_unlabelled_steps_are_neither_learned_nor_scored(tagger, tmp_path):
    X, tags = log(2, 20, 1)
    tagger.save(tmp_path / "model")
    given = np.array(load(tmp_path / "model").predict(X))
    assert tagger.tags_ == [0, 1] and np.mean(given == tags) > 0.9
    partly = np.where(np.arange(600) < 100, tags, np.nan)
    assert tagger.score(X, partly) == np.mean((given == tags)[:, :100])


def test_only_a_causal_tagger_streams(tagger):
    (x,), _ = log(1, 5, 1)
    if tagger.causal:
        assert tagger.stream().process(x).argmax(axis=1).tolist() == tagger.predict([x])[0]
    else:
        with pytest.raises(InputError, match="causal=True"):
            tagger.stream()


def test_it_is_exported_and_inspected(tagger, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    X, _ = log(2, 2, 1)
    tagger.export(tmp_path / "model.onnx")
    scores = runtime.InferenceSession(tmp_path / "model.onnx").run(None, onnx_inputs(tagger, X))[0]
    assert scores.argmax(axis=2).tolist() == tagger.predict(X)
    tagger.inspect(X[0]).save(tmp_path / "page.html")
    assert "step 59" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_long_series_are_read_in_pieces_that_line_up():
    inputs = Ragged.of([np.arange(20_000), np.arange(5), np.arange(3_000)])

    def forward(examples):
        assert examples.inputs.sequences.steps < 4_000
        return examples.inputs.take(np.arange(len(examples))).values

    assert np.array_equal(windows.in_pieces(forward, inputs), inputs.values)


@pytest.mark.parametrize("series", [1, 3, 12])
def test_validation_shares_no_step_with_training_and_takes_whole_series(series):
    places, tags = np.arange(series * 3_000).reshape(series, -1), log(series, 100, 0)[1]
    examples = windows.in_windows(Ragged.of(list(places)), tags.ravel().astype(np.int32))
    training = windows.overlapping(examples)
    shares, held_out = windows.hold_out_groups(training, examples, None, 4, seed=0)
    for share, which in zip(shares, held_out.which, strict=True):
        learned = training.inputs.take(share).values
        validated = held_out.examples.inputs.take(which).values
        assert np.array_equal(np.setdiff1d(places, learned), validated)
        assert series == 1 or not set(learned // 3_000) & set(validated // 3_000)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ([[0, 1]], "a tag for each step"),
        ([[0.5, 1, 2]], "train a regressor"),
        ([["a", 1, 2]], "all strings or all whole numbers"),
        ([[None] * 3], "No step has a tag"),
        ([["a", None, "a"]], "nothing to tell apart"),
    ],
)
def test_bad_tags_are_refused(tags, message):
    with pytest.raises(InputError, match=message):
        Tagger(**SMALL).fit(np.zeros((1, 3, 2)), tags)


@pytest.mark.parametrize("shape", [(30, 20, 1), (6, 2_100, 1)])
def test_a_regressor_ignores_missing_targets(shape):
    X = np.random.default_rng(0).normal(size=shape)
    y = np.where(np.random.default_rng(1).random(shape) < 0.7, np.nan, 3 * X + 5)
    model = Regressor(**SMALL).fit(X, y)
    assert model.score(X, 3 * X + 5) > 0.98 and model.record_.comparison.score < 0.2
    wanted = np.nanmean(np.abs(model.predict(X) - y))
    assert model.evaluate(X, y)["mae"] == pytest.approx(wanted)


def test_pretrained_vectors_are_refused_for_a_log():
    with pytest.raises(InputError, match="is for texts, not numbers"):
        Tagger(embeddings="vectors.vec", **SMALL).fit(*log(2, 5, 0))


def test_a_held_out_block_is_scored_from_a_warm_hidden_state():
    """The target is a slow mean, which no network knows at the first steps of a block."""
    x = np.random.default_rng(0).normal(size=40).repeat(500)
    x += np.random.default_rng(1).normal(size=len(x))
    y = np.convolve(x, 0.02 * 0.98 ** np.arange(400))[: len(x)]
    model = Regressor(**SMALL | {"steps": 150}).fit([x], [y])
    errors = np.square(model.predict([x])[0] - y).reshape(40, 500)
    assert model.record_.comparison.score == pytest.approx(errors[5::10].mean(), rel=0.01)
