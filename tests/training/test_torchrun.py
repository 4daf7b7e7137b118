"""Real ranks, in processes of their own, that talk over 127.0.0.1."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from greycells import load
from greycells.cli import app

pytest.importorskip("torch")

RNG = np.random.default_rng(0)
WORDS = ["grey", "cells", "little", "brain", "rely"]
LINES = [" ".join(RNG.choice(WORDS, RNG.integers(1, 9))) for _ in range(150)]
FILES = {
    "text.txt": "\n".join(LINES),
    "labels.csv": "text,label\n" + "".join(f"{line},{'grey' in line}\n" for line in LINES),
    "sizes.csv": "text,size\n" + "".join(f"{line},{len(line)}\n" for line in LINES),
    "tags.conll": "\n".join("".join(f"{w}\tT{len(w)}\n" for w in s.split()) for s in LINES),
    "series.csv": "load\n" + "".join(f"{np.sin(i / 3) ** 3 + RNG.random()}\n" for i in range(300)),
    "pairs.tsv": "".join(f"{line}\t{line[::-1]}\n" for line in LINES),
}
SMALL = "--hidden-size 16 --dropout 0.1 --batch-size 7 --seed 0 --threads 1 --precision float32"
COMMANDS = [
    f"train {task} {SMALL} --steps 10"
    for task in (
        "text text.txt",
        "classify labels.csv --members 2",
        "regress sizes.csv --members 1",
        "tag tags.conll --members 1",
        "forecast series.csv --horizon 4 --members 1",
        "translate pairs.tsv",
    )
]

EVERY_COMMAND = """
import sys
from greycells.cli import app
for index, command in enumerate(sys.argv[1:]):
    app([*command.split(), "-o", f"ranks{index}"], standalone_mode=False)
"""

# The program, but in its first attempt rank 1 gets a signal in the middle of step 20.
STRUCK = """
import os, signal
from greycells import cli
from greycells.tasks.language.objective import LanguageObjective
from greycells.training import loop, reducer

reducer.WIDE, reducer.WORTH_MORE_MESSAGES = 16, 0  # so that even this update is shared out

def learn(self, step, *rest, learn=LanguageObjective.learn):
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    if (step, os.environ["RANK"], attempt) == (20, "1", "0"):
        signal.raise_signal(signal.Signals[os.environ["BLOW"]])
    return learn(self, step, *rest)

LanguageObjective.learn, loop.CHECKPOINT_SECONDS, loop.CHECKPOINT_SHARE = learn, 0, 1e9
cli.main()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    for name, content in (FILES | {"every.py": EVERY_COMMAND, "struck.py": STRUCK}).items():
        (tmp_path / name).write_text(content)
    return tmp_path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(*arguments):
    where = f"--master-addr 127.0.0.1 --local-addr 127.0.0.1 --master-port {free_port()}"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    result = subprocess.run(
        [*launcher, *where.split(), *arguments], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result.stderr


def by_hand(*commands):
    """One rank for each command, as on machines of their own: each one's status and messages."""
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    ranks = [
        subprocess.Popen(
            [sys.executable, *command.split()],
            env=os.environ | meeting | {"RANK": str(rank)},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank, command in enumerate(commands)
    ]
    try:
        said = [rank.communicate(timeout=300)[1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert not any("Traceback" in words for words in said), said
    return [rank.returncode for rank in ranks], said


def assert_as_alone(path, command):
    result = CliRunner().invoke(app, [*command.split(), "-o", "alone", "--force"])
    assert result.exit_code == 0, result.output
    ours, alone = load(path), load("alone")
    for name, weights in alone.to_file().tensors.items():
        np.testing.assert_allclose(ours.to_file().tensors[name], weights, atol=5e-4, err_msg=name)
    losses = [[e["train_loss"] for e in model.training_["history"]] for model in (ours, alone)]
    np.testing.assert_allclose(*losses, rtol=1e-4)


def test_every_task_trains_as_in_one_process_and_one_rank_reports():
    said = torchrun("every.py", *COMMANDS)
    assert said.count("Saved ") == said.count("100%") == len(COMMANDS)
    for index, command in enumerate(COMMANDS):
        assert_as_alone(f"ranks{index}", command)


def test_torchrun_restarts_from_the_checkpoint_after_a_rank_is_killed(folder, monkeypatch):
    monkeypatch.setenv("BLOW", "SIGKILL")
    command = f"train text text.txt {SMALL} --steps 40"
    said = torchrun(*f"--max-restarts 1 -- struck.py {command} -o m --log m.log".split())
    assert "Resuming after step 20." in said
    assert sorted(path.name for path in folder.glob("m*")) == ["m", "m.log"]
    assert len((folder / "m.log").read_text().splitlines()) == 40
    assert_as_alone("m", command)


def test_a_signal_to_one_rank_stops_all_with_the_best_model(folder, monkeypatch):
    monkeypatch.setenv("BLOW", "SIGTERM")
    statuses, said = by_hand(*[f"struck.py train text text.txt {SMALL} --steps 40 -o m"] * 2)
    assert statuses == [130, 130] and said[1] == ""
    assert load("m").training_["steps"] == load("m.checkpoint").training_["steps"] == 22


def test_every_rank_hears_why_another_cannot_start(folder):
    train = "-m greycells train text {} -o m"
    statuses, said = by_hand(train.format("text.txt"), train.format("missing.txt"))
    assert statuses == [2, 2]
    assert "Rank 1 stopped" in said[0] and all("missing.txt" in words for words in said)
    assert not list(folder.glob("m*"))
