"""A model reads later files as its training file was read, and no option is dropped."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from greycells import InputError, load
from greycells.cli import app
from greycells.errors import spelled

QUICK = "-o model --steps 3 --hidden-size 8 --members 1 --threads 1 --seed 0"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("train regress a.csv -o m --label anger --label joy", "--label"),
        ("train text a.txt -o m --output=n", "--output"),
        ("train forecast a.csv -o m --horizon 1 --day-first --month-first", "--day-first"),
        ("predict m --text a --text b", "--text"),
        ("sample m --prompt a --prompt b", "--prompt"),
    ],
)
def test_a_repeated_option_is_refused(command, option):
    with pytest.raises(InputError, match=f"{option} .*given 2 times"):
        run(command)


def test_a_sensor_log_from_training_to_prediction():
    X = np.random.default_rng(0).integers(1001, 9999, size=(12, 5, 2))
    frame = pd.DataFrame(X.reshape(-1, 2), columns=["a", "b"]).map(lambda v: f"{v / 1000:.3f}")
    frame = frame.assign(id=np.repeat(range(12), 5), load=np.repeat(range(12), 5) % 3)
    frame.to_csv("log.csv", sep=";", index=False)
    command = f"train regress log.csv --series id --label load --input b --input a {QUICK}"
    with pytest.raises(InputError, match="--decimal ,"):
        run(command)
    assert spelled("decimal", ",") == "decimal=','"
    run(f"{command} --decimal ,")
    expected = load("model").predict(X[..., ::-1])
    frame.drop(columns="load").to_csv("new.csv", sep=";", index=False)
    np.testing.assert_allclose(np.float64(run("predict model new.csv").split()), expected, 1e-5)
    mae = json.loads(run("evaluate model log.csv --json"))["mae"]
    assert mae == pytest.approx(np.abs(expected - np.arange(12) % 3).mean())


def test_signs_as_classes_are_written_as_they_are():
    Path("a.csv").write_text("text,label\n" + "good thing,+\nbad thing,-\n" * 10)
    run(f"train classify a.csv {QUICK}")
    run("predict model a.csv -o out.csv")
    expected = load("model").predict(["good thing", "bad thing"] * 10)
    assert Path("out.csv").read_text().split() == list(expected)
