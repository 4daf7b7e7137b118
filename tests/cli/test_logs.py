"""Logs with a row for each step, from the file to answers that match its rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from greycells import InputError, load
from greycells.cli import app
from greycells.readers import large_logs
from greycells.readers.labelled import read_examples

QUICK = "-o model --steps 3 --hidden-size 8 --members 1 --threads 1 --seed 0"
X = np.random.default_rng(0).normal(size=(4, 6, 2)).round(4)
LOG = pd.DataFrame(X.reshape(-1, 2), columns=["x", "y"]).assign(
    user=np.repeat(["007", "bo", "=cy()", "di"], 6),
    time=np.tile(np.arange(6) / 2, 4),
    activity=["sit", None, "run"] * 8,
    wear=[1.5, None, 4.0] * 8,
)
COLUMNS = {"series": ["user"], "inputs": ["x", "y"], "label": "activity", "per_step": True}


@pytest.fixture(autouse=True, params=["small", "large"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param == "large":
        monkeypatch.setattr(large_logs, "LARGE", 0)


def run(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def read(frame, **options):
    frame.to_csv("log.csv", index=False)
    return read_examples("log.csv", **COLUMNS | options)


@pytest.mark.parametrize(("task", "label"), [("tag", "activity"), ("regress", "wear")])
def test_answers_match_interleaved_rows(task, label):
    mixed = LOG.sort_values("time", kind="stable")
    mixed.to_csv("log.csv", index=False)
    run(f"train {task} log.csv --series user --label {label} --input x --input y {QUICK}")
    model = load("model")
    wanted = np.concatenate(model.predict(list(X)))[mixed.index]
    mixed.drop(columns=label).to_csv("new.csv", index=False)
    printed = np.array(run("predict model new.csv").split(), wanted.dtype)
    assert printed.tolist() == pytest.approx(wanted.tolist())

    lines = map(json.loads, run("predict model new.csv --json").splitlines())
    assert [line["keys"]["user"] for line in lines] == list(mixed["user"])
    run("predict model new.csv -o out.csv")
    written = pd.read_csv("out.csv", dtype={"user": str})
    assert list(written) == ["user", "time", label] and written["user"][2] == "'=cy()"
    assert list(written["time"]) == list(mixed["time"])
    scores = json.loads(run("evaluate model log.csv --json"))
    assert scores == pytest.approx(model.evaluate(X, list(LOG[label].to_numpy().reshape(4, 6))))


def test_a_series_needs_its_label_on_one_row_only():
    labels = [label if row == 5 else None for label in "abab" for row in range(6)]
    assert read(LOG.assign(activity=labels), per_step=False).labels == list("abab")
    with pytest.raises(InputError, match=r"log.csv, line 20.*has no label"):
        read(LOG.assign(activity=[*labels[:-1], None]), per_step=False)


def test_rows_out_of_time_order_name_their_lines():
    with pytest.raises(InputError, match=r"log.csv, line 10, column time.*order.*line 9"):
        read(LOG.iloc[[*range(7), 8, 7, *range(9, 24)]])
    np.testing.assert_equal(read(LOG[::-1]).inputs[::-1], X)


def test_dates_order_the_rows_and_a_gap_gets_a_notice(caplog):
    times = pd.to_datetime("2024-01-01") + pd.to_timedelta([0, 1, 2, 60, 61, 62] * 4, "s")
    np.testing.assert_equal(read(LOG.assign(time=times)).inputs, X)
    assert "line 5, column time: time jumps" in caplog.text


@pytest.mark.parametrize("day", ["%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"])
def test_dates_in_other_spellings_order_the_rows(day):
    times = pd.to_datetime("2024-02-01 23:59:57") + pd.to_timedelta([*range(6)] * 4, "s")
    joined = LOG.assign(time=times.strftime(f"{day} %H:%M:%S"))
    apart = LOG.drop(columns="time").assign(date=times.strftime(day), time=times.strftime("%X"))
    for frame in (joined, apart):
        np.testing.assert_equal(read(frame[::-1]).inputs[::-1], X)


def test_an_empty_cell_holds_the_reading_before_it_in_its_series():
    found = read(LOG.assign(x=LOG["x"].mask(LOG.index.isin([2, 3, 6])))).inputs
    assert list(found[0][:, 0]) == list(X[0, [0, 1, 1, 1, 4, 5], 0]) and np.isnan(found[1][0, 0])


def test_categories_keep_their_channels_in_later_files(caplog):
    frame = LOG.assign(mode=["low", "high"] * 12)
    layout = read(frame, inputs=["mode", "x"]).layout
    later = read(frame.assign(mode=["low", "off"] * 12), layout=layout).inputs[0]
    np.testing.assert_equal(later, np.column_stack([[0] * 6, [1, 0] * 3, X[0, :, 0]]))
    assert "line 3, column mode: training never saw 'off'" in caplog.text


def test_one_recording_needs_no_series():
    LOG.drop(columns=["user", "time"]).to_csv("log.csv", index=False)
    run(f"train tag log.csv --label activity --input x --causal {QUICK}")
    assert len(run("predict model log.csv").split()) == 24
    run("export model -o model.h")
    assert 'Columns: "x"\n * Labels:  "run", "sit"' in Path("model.h").read_text()
