"""The program as a user runs it: in a process of its own, with its status and both its streams."""

import gzip
import json
import os
import pty
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from greycells import load

POIROT = "It is the brain, the little grey cells on which one must rely"
TEXT = " ".join(np.random.default_rng(0).choice(["grey", "cells", "Grüße", "мир.\n", "🙂"], 1500))
PROGRAM = [sys.executable, "-m", "greycells"]
SMALL = ["--hidden-size", "16", "--seed", "1"]


def run(*arguments, status=0, stdin="", **environment):
    result = subprocess.run(
        [*PROGRAM, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | environment,
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    (folder / "text.txt").write_text(TEXT, encoding="utf-8")
    (folder / "empty.txt").touch()
    (folder / "binary").write_bytes(np.random.default_rng(0).bytes(5000))
    trained = run(
        "train",
        "text",
        folder / "text.txt",
        "-o",
        folder / "model",
        *SMALL,
        "--steps",
        80,
        LC_ALL="C",
    )
    assert trained.stdout == ""
    assert (
        "tokens/s" in trained.stderr and "  > " in trained.stderr and "\x1b" not in trained.stderr
    )
    (folder / "damaged").write_bytes((folder / "model").read_bytes()[:-4] + b"oops")
    return folder


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_sample_prints_what_the_library_writes():
    printed = run("sample", "model", "--prompt", "мир", "--length", 90, "--seed", 4, LC_ALL="C")
    assert printed.stdout == load("model").generate("мир", 90, seed=4) + "\n"
    assert printed.stderr == "" or "Compiling" in printed.stderr


def test_evaluate_info_predict_and_neighbours():
    model = load("model")
    assert json.loads(
        run("evaluate", "model", "-", "--context", 9, "--json", stdin=TEXT).stdout
    ) == model.evaluate(TEXT, 9)
    assert json.loads(run("info", "model", "--json").stdout)["hidden_size"] == 16
    assert run("predict", "model", stdin="gre\ncel\n").stdout.splitlines()[1].startswith("'l' 0.")
    assert run("evaluate", "model", "-", "--per-line", stdin="grey\nyerg\n").stdout.count("\t") == 2
    assert len(run("neighbours", "model", "e", "--count", 3).stdout.splitlines()) == 3


def test_tokens_shows_the_vocabulary_and_the_first_windows():
    shown = run("tokens", POIROT, "--window", 15).stdout
    assert "61 tokens: I|t| |i|s" in shown
    assert (
        '"It is the brain" -> "t is the brain,"\n  "t is the brain," -> " is the brain, "' in shown
    )
    assert "19 symbols" in run("tokens", POIROT.lower()).stdout


def test_lines_from_several_sources_and_novel_samples(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"anna\r\nemma\r\n"))
    run(
        "train",
        "text",
        tmp_path / "a.gz",
        "-",
        "--lines",
        "-o",
        tmp_path / "m",
        "--seed",
        0,
        stdin="mia\n",
    )
    known = run("sample", tmp_path / "m", "--count", 60, "--temperature", 0.3, "--seed", 0)
    assert set(known.stdout.splitlines()) == {"anna", "emma", "mia"}
    novel = run(
        "sample",
        tmp_path / "m",
        "--count",
        1,
        "--temperature",
        0.3,
        "--novel",
        tmp_path / "a.gz",
        "--seed",
        0,
    )
    assert novel.stdout == "mia\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train text missing.txt -o new", "missing.txt"),
        ("train text empty.txt -o new", "empty"),
        ("train text binary -o new", "binary"),
        ("train text text.txt -o new --layers 0", "layers"),
        ("train text text.txt -o new --layers two", "--layers"),
        ("train text text.txt -o nowhere/new", "no folder"),
        ("train text text.txt -o model", "--force"),
        ("train text text.txt -o text.txt --force", "also an input"),
        ("train text text.txt -o new --log text.txt --force", "also an input"),
        ("train text text.txt -o new --resume", "no checkpoint"),
        ("train text text.txt -o new --init damaged", "damaged"),
        ("sample damaged", "damaged"),
        ("sample text.txt", "not a model"),
        ("sample missing --temperature -1", "temperature"),
        ("evaluate model text.txt --context 0", "context"),
    ],
)
def test_a_mistake_gets_a_short_message_and_status_2(folder, command, message):
    result = run(*command.split(), status=2)
    assert message in result.stderr
    assert "step " not in result.stderr and len(result.stderr) < 400
    assert not list(folder.glob("new*"))


def test_divergence_is_status_1_and_spares_an_older_model(folder, tmp_path):
    output = tmp_path / "m"
    output.write_bytes(before := (folder / "model").read_bytes())
    result = run(
        "train",
        "text",
        "text.txt",
        "-o",
        output,
        *SMALL,
        "--learning-rate",
        1e6,
        "--force",
        status=1,
    )
    assert "diverged at step" in result.stderr
    assert output.read_bytes() == before
    assert load(f"{output}.best").evaluate(TEXT)["loss"] < 4


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, how):
    train = ["train", "text", "text.txt", *SMALL, "--steps", "1500", "--dropout", "0.1", "-o"]
    often = "from greycells import cli, training; import greycells.training.loop;"
    often += "training.loop.CHECKPOINT_SECONDS = 0; cli.main()"
    output, checkpoint = tmp_path / "m", tmp_path / "m.checkpoint"
    with subprocess.Popen(
        [sys.executable, "-c", often, *train, output],
        stderr=subprocess.PIPE,
        encoding="utf-8",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not checkpoint.exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(how)
        said = process.stderr.read()
    if how != signal.SIGKILL:
        assert process.returncode == 130
        assert f"The best model so far is in {output}" in said
        assert not load(output).training_["finished"]
    assert "--resume" in run(*train, output, status=2).stderr
    run(*train, output, "--resume")
    assert not checkpoint.exists()
    run(*train, tmp_path / "whole")
    resumed, whole = (load(path).to_file().tensors for path in (output, tmp_path / "whole"))
    assert all(np.array_equal(resumed[name], whole[name]) for name in whole)


def test_a_closed_pipe_ends_sampling_quietly():
    command = [*PROGRAM, "sample", "model", "--length", "100000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert b"Error" not in process.stderr.read()


def test_the_demo_draws_a_bar_on_a_terminal_and_says_what_to_try():
    screen, terminal = pty.openpty()
    command, environment = [*PROGRAM, "demo", "--max-time", "1"], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment) as process:
        shown = b""
        while b"--window 15" not in shown and b"Traceback" not in shown:
            shown += os.read(screen, 4096)
    assert process.returncode == 0
    assert "━" in shown.decode() and b"left" in shown and b"It now writes" in shown


def test_help_and_sampling_import_nothing_heavy():
    assert "numpy" not in run("--help", PYTHONPROFILEIMPORTTIME="1").stderr
    imported = run("sample", "model", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "llvmlite" in imported
    assert not any(
        f" {name}\n" in imported for name in ("torch", "pandas", "chardet", "sentencepiece", "rich")
    )
