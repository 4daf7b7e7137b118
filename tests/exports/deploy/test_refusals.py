"""What cannot run a step at a time is refused by name, and nothing is written."""

import numpy as np
import pandas as pd
import pytest

import greycells as gc
from greycells.errors import InputError

BRIEFLY = {"hidden_size": 8, "steps": 2, "seed": 0, "threads": 1}
TEXTS = ["a good film", "a bad plot"] * 10


def test_what_aida_x_cannot_load_says_how_to_train_it(tmp_path):
    assert "layers=1" in gc.Recurrent("gru", 1, 1, layers=2).export(tmp_path / "a.json")["AIDA-X"]
    assert gc.Recurrent("gru", 1, 1).export(tmp_path / "a.json")["AIDA-X"] == "yes"


@pytest.mark.parametrize("name", ["a.h", "a.nam", "a.json"])
def test_too_many_weights_to_write_as_text(tmp_path, name):
    with pytest.raises(InputError, match=r"limit is 16,777,216\. Export it as ONNX"):
        gc.Recurrent("lstm", 1, 2048).export(tmp_path / name)
    assert not list(tmp_path.iterdir())


def forecaster():
    days = pd.DataFrame({"day": pd.date_range("2020", periods=90), "y": np.sin(np.arange(90.0))})
    return gc.Forecaster(horizon=2, members=1, **BRIEFLY).fit(days)


MODELS = {
    "Forecaster cannot": forecaster,
    "Classifier cannot.*reads text": lambda: gc.Classifier(members=1, **BRIEFLY).fit(TEXTS, TEXTS),
    "Tagger cannot.*reads text": lambda: gc.Tagger(members=1, **BRIEFLY).fit(
        *[[text.split() for text in TEXTS]] * 2
    ),
    "Train it with causal=True": lambda: gc.Classifier(members=1, **BRIEFLY).fit(
        np.random.default_rng(0).normal(size=(20, 6, 2)), TEXTS
    ),
    "Recurrent cannot.*bidirectional": lambda: gc.Recurrent("gru", 2, 3, bidirectional=True),
}


@pytest.mark.parametrize("message", MODELS)
def test_a_model_that_does_not_stream(message, tmp_path):
    model = MODELS[message]()
    for name, target in {"m.h": "as C", "m.mjs": "as JavaScript", "m.html": "page"}.items():
        with pytest.raises(InputError, match=message) as refusal:
            model.export(tmp_path / name)
        assert target in str(refusal.value) and ".onnx" in str(refusal.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "weights", "message"),
    [("m.c", "float32", r"\.h"), ("m.onnx", "int8", "Leave out weights="), ("m.h", "int4", "int8")],
)
def test_a_format_that_does_not_exist(name, weights, message, tmp_path):
    with pytest.raises(InputError, match=message):
        gc.Recurrent("gru", 2, 3).export(tmp_path / name, weights=weights)
