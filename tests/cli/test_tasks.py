"""Every task from files: train, predict, evaluate."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
import soundfile
from typer.testing import CliRunner

from greycells import Classifier, InputError
from greycells.cli import app

QUICK = "--steps 80 --hidden-size 16 --seed 0 -o model"


def run(command, stdin=None):
    result = CliRunner().invoke(app, command.split(), input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_classify(folder):
    rows = [("a good film", "=1+1"), ("a dull, bad film", "down")] * 30
    pd.DataFrame(rows, columns=["Review", "Sentiment"]).to_csv("reviews.csv", sep=";", index=False)
    run(f"train classify reviews.csv {QUICK} --members 2 --valid reviews.csv")
    (folder / "new.txt").write_text("good\n\ndull\n")
    labels = run("predict model new.txt").splitlines()
    assert (len(labels), labels[0], labels[2]) == (3, "=1+1", "down")
    assert (
        json.loads(run("predict model new.txt --json").splitlines()[2])["probabilities"]["down"]
        > 0.5
    )
    assert run("predict model new.txt -o -").splitlines() == labels
    run("predict model new.txt -o labels.csv")
    assert (folder / "labels.csv").read_text().startswith("'=1+1\n")
    assert json.loads(run("evaluate model reviews.csv --json"))["accuracy"] == 1
    assert run("evaluate model reviews.csv").splitlines()[-1].split() == ["down", "0", "30"]
    with pytest.raises(InputError, match="--context means nothing"):
        run("evaluate model reviews.csv --context 5")
    with pytest.raises(InputError, match="needs a language model"):
        run("sample model")


def test_regress(folder):
    (folder / "stars.csv").write_text("text,rating\n" + "so good,5\nso bad,1\n" * 30)
    run(f"train regress stars.csv {QUICK} --members 1")
    assert np.float64(run("predict model stars.csv").split()[:2]) == pytest.approx([5, 1], abs=0.6)
    assert json.loads(run("evaluate model stars.csv --json"))["mae"] < 0.6


def test_an_audio_effect():
    dry = 0.3 * np.random.default_rng(0).normal(size=20_000)
    for name, samples, rate in (
        ("dry", dry, 8000),
        ("wet", np.tanh(3 * dry) / 2, 8000),
        ("fast", dry, 16_000),
    ):
        soundfile.write(f"{name}.wav", samples, rate, "FLOAT")
    run(f"train regress dry.wav wet.wav {QUICK} --learning-rate 0.02")
    run("predict model dry.wav -o out.wav")
    out, rate = soundfile.read("out.wav")
    assert rate == 8000 and np.mean((out - np.tanh(3 * dry) / 2) ** 2) < 1e-3
    assert json.loads(run("evaluate model dry.wav wet.wav --json"))["mse"] < 1e-3
    with pytest.raises(InputError, match="16,000 Hz, not 8,000"):
        run("predict model fast.wav -o other.wav")


def test_tag(folder):
    tagged = "Hercule\tB-per\nPoirot\tI-per\nthinks\tO\n\nin\tO\nLondon\tB-loc\n\n" * 20
    (folder / "names.conll").write_text(tagged)
    run(f"train tag names.conll {QUICK} --members 1")
    assert run("predict model names.conll").strip() == tagged.strip()
    (folder / "raw.txt").write_text("Hercule Poirot thinks in London\n")
    assert run("predict model raw.txt").startswith("Hercule/B-per Poirot/I-per thinks/O")
    assert json.loads(run("evaluate model names.conll --json")) == {"accuracy": 1, "span_f1": 1}


def test_forecast_from_transactions(folder):
    days = pd.date_range("2015-01-01", "2021-12-31")
    sales = pd.DataFrame({"Date": days.strftime("%d.%m.%Y"), "Amount": 2.5}).sample(
        frac=1, random_state=0
    )
    sales[days[sales.index].year < 2021].to_csv("early.csv", sep=";", decimal=",", index=False)
    sales.to_csv("all.csv", index=False)
    run(f"train forecast early.csv --horizon 3 --every month --aggregate sum {QUICK}")
    rows = list(csv.DictReader(io.StringIO(run("predict model --plot plot.svg"))))
    assert list(rows[0]) == ["Date", "Amount", "Amount_q10", "Amount_q90", "Amount_mean"]
    assert [row["Date"] for row in rows] == ["2021-01-01", "2021-02-01", "2021-03-01"]
    assert [float(row["Amount"]) for row in rows] == pytest.approx([77.5, 70, 77.5], abs=1.5)
    assert json.loads(run("predict model all.csv --json").splitlines()[0])["Date"] == "2022-01-01"
    assert json.loads(run("evaluate model all.csv --json"))["origins"] == 10
    assert (folder / "plot.svg").exists() and "rows of each series" in run("info model")


def test_translate(folder):
    pairs = {"I see a cat.": "Je vois un chat gris.", "You see a dog!": "Tu vois un chien noir !"}
    (folder / "en").write_text("\n".join(pairs))
    (folder / "fr").write_text("\n".join(pairs.values()))
    run(f"train translate en fr {QUICK.replace('80', '150')}")
    assert run("predict model en").splitlines() == list(pairs.values())
    assert json.loads(run("evaluate model en fr --json")) == pytest.approx(
        {"bleu": 100, "chrf": 100}
    )
    (folder / "fr").write_text("Un seul.")
    with pytest.raises(InputError, match="2 lines but"):
        run("evaluate model en fr")


@pytest.mark.parametrize(
    ("classes", "written"),
    [([1.0, 2.0], "1 2 3"), ([1, 2], "1.0 2 3"), ([True, False], "TRUE 0 3")],
)
def test_classes_that_are_not_texts_are_scored_from_a_file(folder, classes, written):
    texts = ["good", "bad", "good"]
    Classifier(members=1, steps=60, seed=0).fit(texts[:2] * 20, classes * 20).save("model")
    rows = "".join(f"{text},{label}\n" for text, label in zip(texts, written.split(), strict=True))
    (folder / "a.csv").write_text("text,label\n" + rows)
    assert json.loads(run("evaluate model a.csv --json"))["accuracy"] == pytest.approx(2 / 3)
