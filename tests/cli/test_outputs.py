"""Whatever befalls a run of `train`, its files load, and its model is not lost."""

import errno
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from greycells import InputError, TrainingError, load
from greycells.cli import app
from greycells.storage.lock import locked
from greycells.tasks.commands import outputs
from greycells.training import loop

TEXT = " ".join(np.random.default_rng(0).choice(["grey", "cells", "little", "brain.\n"], 600))
TRAIN = "train text ../text.txt -o m --hidden-size 16 --dropout 0.1 --seed 1 --threads 1 --steps"
PROGRAM = [sys.executable, "-m", "greycells", *TRAIN.split()]
is_watched = cache(re.compile(r"pathlib|(atomic|outputs|loop|optimiser|progress)\.py").search)


def train(*more, steps=20):
    result = CliRunner().invoke(app, [*TRAIN.split(), str(steps), *more], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def files():
    return sorted(path.name for path in Path().iterdir())


def weights(path="m"):
    return {name: array.tobytes() for name, array in load(path).to_file().tensors.items()}


@pytest.fixture(autouse=True)
def whole(tmp_path, monkeypatch):
    """An empty folder, a checkpoint after every step, and the weights of an undisturbed run."""
    (tmp_path / "text.txt").write_text(TEXT)
    for name in ("run", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "run")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_SHARE", 1e9)
    train()
    expected = weights()
    Path("m").unlink()
    return expected


def calls_in_training(fatal=None):
    """Count the calls that train and write. A kill after the `fatal` one depends on no clock."""
    calls = 0

    def count(frame, event, _):
        nonlocal calls
        if event == "c_return" and is_watched(frame.f_code.co_filename):
            calls += 1
            if calls == fatal:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(count)
    try:
        train("--log", "log")
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_kill_at_any_moment_leaves_files_that_load_and_resume_to_the_same_weights(whole):
    calls, rng, left = calls_in_training(), np.random.default_rng(0), set()
    # Most at random through the run, and the rest among its last calls, as it saves the model.
    moments = [*rng.integers(1, calls, 35), *rng.choice(range(calls - 45, calls), 15, False)]
    for moment in moments:
        for name in files():
            Path(name).unlink()
        child = multiprocessing.get_context("fork").Process(target=calls_in_training, args=[moment])
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        found = {"m", "m.checkpoint"} & set(files())
        left.add((*sorted(found), *("draft" for name in files() if name.endswith(".tmp"))))
        for name in found:
            load(name)
        train("--log", "log", "--resume" if "m.checkpoint" in found else "--force")
        assert weights() == whole
        assert files() == ["log", "m"] and len(Path("log").read_text().splitlines()) == 20
    assert {("m.checkpoint",), ("m.checkpoint", "draft"), ("m", "m.checkpoint")} <= left


def fill_the_disk(monkeypatch, is_full):
    """From now on, a write fails whenever `is_full(path)` says so."""

    def replace(draft, destination, replace=Path.replace):
        if is_full(destination):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(draft, destination)

    monkeypatch.setattr(Path, "replace", replace)


def test_checkpoints_that_do_not_fit_cost_one_notice(whole, monkeypatch, caplog):
    fill_the_disk(monkeypatch, lambda path: path.name == "m.checkpoint")
    train()
    assert weights() == whole and files() == ["m"]
    assert caplog.text.count("No space left") == 1


@pytest.mark.parametrize("elsewhere_too", [False, True])
def test_on_a_full_disk_the_checkpoint_makes_room_for_the_model(whole, monkeypatch, elsewhere_too):
    def is_full(path):
        return Path("m.checkpoint").exists() and (elsewhere_too or path.parent == Path.cwd())

    fill_the_disk(monkeypatch, is_full)
    train()
    assert weights() == whole and files() == ["m"]
    assert not list(Path("../temporary").iterdir())


def test_a_model_that_does_not_fit_goes_to_the_temporary_folder(whole, monkeypatch):
    fill_the_disk(monkeypatch, lambda path: path.parent == Path.cwd())
    with pytest.raises(TrainingError, match="No space left") as raised:
        train()
    (rescued,) = Path(tempfile.gettempdir()).glob("*/*")
    assert str(rescued) in str(raised.value) and weights(rescued) == whole


def test_a_log_that_fails_for_a_while_ends_up_whole(whole, monkeypatch, caplog):
    failures = iter([False, False, True, True])

    def open_(path, mode="r", *rest, open_=Path.open, **options):
        if path.name == "log" and next(failures, False):
            with open_(path, "a") as file:
                file.write('{"step": ')
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open_(path, mode, *rest, **options)

    monkeypatch.setattr(Path, "open", open_)
    train("--log", "log")
    assert weights() == whole and caplog.text.count("Cannot write the log") == 1
    lines = Path("log").read_text().splitlines()
    assert [line.split(",")[0] for line in lines] == [f'{{"step": {n + 1}' for n in range(20)]


def test_a_closed_pipe_does_not_end_training(whole):
    with subprocess.Popen([*PROGRAM, "20"], stderr=subprocess.PIPE) as process:
        process.stderr.close()
    assert process.returncode == 0 and weights() == whole


def test_a_second_run_is_refused_and_sigterm_ends_the_first_even_where_ctrl_c_is_ignored():
    with subprocess.Popen(
        [*PROGRAM, "100000000"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),  # as `&` in a script does
    ) as first:
        try:
            next(line for line in first.stderr if line.startswith(b"  > "))
            with pytest.raises(InputError, match="Another run is writing m"):
                train("--force")
            first.terminate()
            assert first.wait(60) == 130
        finally:
            first.kill()
    assert files() == ["m", "m.checkpoint"] and not load("m").training_["finished"]


def test_ctrl_c_during_the_last_save_waits_for_it(whole, monkeypatch):
    def save(self, model, save=outputs.Outputs._save_finished):
        signal.raise_signal(signal.SIGINT)
        save(self, model)

    monkeypatch.setattr(outputs.Outputs, "_save_finished", save)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        train()
    finally:
        signal.signal(signal.SIGINT, before)
    assert weights() == whole and files() == ["m"]


def test_the_lock_follows_links_and_spares_a_file_of_its_name():
    Path("link").symlink_to("m")
    Path("m.lock").write_text("someone's")
    with locked(Path("link")), pytest.raises(InputError, match="Another run"):
        train()
    assert Path("m.lock").read_text() == "someone's"
