"""A forged figure is named, and whatever training writes is let through."""

from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from greycells import Classifier, Forecaster, InputError, load
from greycells.migration import open_model
from greycells.storage.model_file import write_model

RELEASED = Path(__file__).parent / "version_1"
SMALL = {"hidden_size": 4, "members": 1, "steps": 1}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("classify", {"counts": [1, 0]}, r"schema.counts\[1\]"),
        ("classify", {"classes": ["a", 1]}, "all texts, all numbers or all booleans"),
        ("classify", {"classes": ["a", "a"]}, "Each class needs one count"),
        ("classify", {"words": None}, "words or numbers"),
        ("tag", {"words": {}}, "missing required field `known`"),
        ("tag", {"tags": ["B-b", "I-a", "O"]}, "do not fit their `scheme`"),
        ("regress", {"targets": {"centre": [0], "spread": [0]}}, r"targets.spread\[0\]"),
        ("regress", {"targets": {"centre": [0, 0], "spread": [1]}}, "one spread"),
        ("language", {"opening": 10**6}, "opening token"),
        ("translate", {"growth": 1e30}, "schema.growth"),
        ("forecast", {"seasons": []}, "seasons"),
    ],
)
def test_a_forged_figure_is_named(tmp_path, name, changes, message):
    file = open_model(RELEASED / f"{name}.safetensors")
    file.description["schema"] |= changes
    write_model(tmp_path / "model", file.kind, file.description, file.tensors)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("training.schedule.learning_rate", -1.0),
        ("training.precision", "float16"),
        ("hyperparameters.window", 0),
        ("checkpoint.trainer.state.winding_down", 0.0),
        ("checkpoint.trainer.state.step", "7"),
    ],
)
def test_a_forged_figure_of_training_is_named(tmp_path, place, value):
    file, (*path, key) = open_model(RELEASED / "language.checkpoint"), place.split(".")
    reduce(getitem, path, file.description)[key] = value
    write_model(tmp_path / "model", file.kind, file.description, file.tensors)
    with pytest.raises(InputError, match=place):
        load(tmp_path / "model")


@pytest.mark.parametrize("step", ["250ms", "15min", "h", "B", "W", "ME", "QS", "YS"])
def test_a_forecaster_on_any_calendar_opens_again(tmp_path, step):
    rng, rows = np.random.default_rng(0), np.arange(90)
    frame = pd.DataFrame(
        {
            "date": pd.date_range("1931-03-01 06:00", periods=90, freq=step).repeat(2),
            "store": [7, 8] * 90,
            "sold": (np.exp(rows / 20) * (3 + np.sin(rows))).repeat(2) + rng.random(180),
            "price": rng.random(180),
        }
    ).drop(index=range(1, 120, 2))
    frame.loc[frame.index[-4:], "sold"] = np.nan
    model = Forecaster(horizon=2, target="sold", known="price", series="store", **SMALL).fit(frame)
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(load(tmp_path / "model").predict(), model.predict())


@pytest.mark.parametrize("labels", [[True, False], [1, 2.5], [-1, 10**12], ["", "a"]])
def test_a_classifier_with_any_labels_opens_again(tmp_path, labels):
    Classifier(**SMALL).fit(["", "?"], labels).save(tmp_path / "model")
    assert load(tmp_path / "model").classes_.tolist() == sorted(labels)
