"""Files of format version 1, which every later release must open whole. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest

from greycells import LanguageModel, load

FOLDER = Path(__file__).parent / "version_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))
LAYERS = json.loads((FOLDER / "layers.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_model_gives_the_answers_that_it_gave(name):
    model, case = load(FOLDER / f"{name}.safetensors"), EXPECTED[name]
    result = model.evaluate(*case["data"])
    assert {key: result[key] for key in case["scores"]} == pytest.approx(case["scores"], rel=1e-4)
    if "probabilities" in case:
        assert model.predict_proba(case["data"][0])[0] == pytest.approx(
            case["probabilities"], abs=1e-5
        )


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_the_outputs_that_it_gave(name):
    case = LAYERS[name]
    outputs, _ = load(FOLDER / f"{name}.safetensors")(case["x"], lengths=case["lengths"])
    np.testing.assert_allclose(outputs, case["outputs"], atol=1e-5)


def test_a_checkpoint_resumes(tmp_path):
    checkpoint = tmp_path / "run"
    checkpoint.write_bytes((FOLDER / "language.checkpoint").read_bytes())
    text = EXPECTED["language"]["data"][0]
    resumed = LanguageModel().fit(text, checkpoint=checkpoint, resume=True)
    loss = EXPECTED["language"]["scores"]["loss"]
    assert resumed.evaluate(text)["loss"] == pytest.approx(loss, rel=0.05)
