"""`predict` holds a little of its input at a time, and every command survives its output."""

import gzip
import io
import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import soundfile
from typer.testing import CliRunner

from greycells import InputError, Regressor
from greycells.cli import app
from greycells.readers import line_stream, text_file

MODELS = Path(__file__).parents[1] / "storage" / "version_1"
PROGRAM = [sys.executable, "-m", "greycells"]
WORDS = ["the goodly film", "dull", "a cat", "it is the brain", "good"]
REST = "\t_" * 6

# The model, the top of the file, and its nth record.
FORMATS = {
    "prompts": ("language", "", lambda n: f"{WORDS[n % 5]}\n"),
    "texts": ("classify", "", lambda n: f"{WORDS[n % 5] * (n % 7 > 0)}\n"),
    "a.csv": (
        "classify",
        "A title;;\n;;\nid;text;note\n",
        lambda n: f'{n};"{WORDS[n % 5]}\n;{n}";\n' if n % 9 else ";;\n",
    ),
    "one column.csv": ("classify", "text\n", lambda n: f"{WORDS[n % 5] * (n % 8 < 5)}\n"),
    "a.tsv": ("classify", "text\tid\n", lambda n: '"' * (n > 100) + f"{WORDS[n % 5]}\t{n}\n"),
    "jsonl": ("classify", "", lambda n: json.dumps({"id": n, "text": WORDS[n % 5]}) + "\n"),
    "fasttext": ("classify", "", lambda n: f"__label__up {WORDS[n % 5]}\n"),
    "ts": ("regress", "@problemName x\n@data\n", lambda n: f"{n % 5},1,{n % 3}\n"),
    "sentences": ("tag", "", lambda n: f"Hercule Poirot thinks, {WORDS[n % 5]}\n"),
    "conll": ("tag", "", lambda n: "Hercule\tO\n" * (1 + n % 3) + "thinks\tO\n\n"),
    "conllu": ("tag", "", lambda n: f"# {n}\n1\tPoirot\t_\t_{REST}\n2\tthinks\t_\t_{REST}\n\n"),
    "sources": ("translate", "", lambda n: ["a cat\n", "a dog\tun chien\n"][n % 2]),
    "sources.csv": ("translate", "en,fr\n", lambda n: ["a cat,x\n", "a dog,y\n"][n % 2]),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shrink_batches(monkeypatch):
    monkeypatch.setattr(line_stream, "MOST_ITEMS", 32)
    for name in ("_BLOCK_BYTES", "_DETECTION_BYTES", "_PIPE_DETECTION_BYTES"):
        monkeypatch.setattr(text_file, name, 256)


def predict(model, *arguments, stdin=None):
    command = ["predict", str(MODELS / f"{model}.safetensors"), *arguments]
    return CliRunner().invoke(app, command, input=stdin, catch_exceptions=False).stdout


def write(name, records):
    model, top, record = FORMATS[name]
    Path(name).write_text(top + "".join(map(record, range(records))))
    return model


def assert_same(found, expected):
    """But for the last digits, which depend on what shares a batch."""
    numbers = [[], []]
    for output, own in zip((found, expected), numbers, strict=True):
        own.append(json.loads(f"[{','.join(output.splitlines())}]", parse_float=own.append))
    assert numbers[0].pop() == numbers[1].pop()
    np.testing.assert_allclose(*map(np.float64, numbers), rtol=1e-4, atol=1e-5)


def peak(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", FORMATS)
def test_answers_do_not_depend_on_where_the_input_is_cut(name, monkeypatch):
    model = write(name, 201)
    whole = predict(model, name, "--json")
    assert len(whole.splitlines()) == 201
    layout = predict(model, name) if model == "tag" else None
    shrink_batches(monkeypatch)
    assert_same(predict(model, name, "--json"), whole)
    if layout:
        assert predict(model, name) == layout
    if "." not in name:
        assert_same(predict(model, "--json", stdin=gzip.compress(Path(name).read_bytes())), whole)


@pytest.mark.parametrize("name", FORMATS)
def test_the_first_answers_are_written_before_the_rest_is_read(name, monkeypatch):
    shrink_batches(monkeypatch)
    model, read, written = write(name, 300), [0], []
    blocks = text_file.TextFile.blocks

    def counted(file):
        for block in blocks(file):
            read[0] += len(block)
            yield block

    class Output(io.StringIO):
        def writelines(self, pieces):
            written.extend(read[0] for _ in pieces)

    monkeypatch.setattr(text_file.TextFile, "blocks", counted)
    monkeypatch.setattr(sys, "stdout", Output())
    app(["predict", str(MODELS / f"{model}.safetensors"), name], standalone_mode=False)
    assert np.diff([0, *written]).max() < 0.45 * Path(name).stat().st_size


@pytest.mark.parametrize("name", ["a.csv", "ts", "conll"])
def test_a_longer_input_takes_no_more_memory(name, monkeypatch):
    shrink_batches(monkeypatch)
    peaks = []
    for records in (300, 300, 4000):  # the first run imports and compiles
        model = write(name, records)
        peaks.append(peak(lambda model=model: predict(model, name, "-o", "out", "--force")))
    assert peaks[2] < peaks[1] + 150_000


def test_a_workbook_is_read_in_parts(monkeypatch):
    book = openpyxl.Workbook()
    for row in [[], [None, "id", "text"], *([None, n, WORDS[n % 5]] for n in range(100))]:
        book.active.append(row)
    book.save("a.xlsx")
    shrink_batches(monkeypatch)
    expected = predict("classify", "--json", stdin="\n".join(WORDS * 20))
    assert_same(predict("classify", "a.xlsx", "--json"), expected)


@pytest.mark.parametrize(
    ("name", "fault"),
    [("a.csv", "1;2;3;4"), ("jsonl", "{"), ("ts", "1,x"), ("conll", "a"), ("conllu", "a")],
)
def test_a_late_fault_is_placed_and_leaves_the_output_as_it_was(name, fault, monkeypatch):
    shrink_batches(monkeypatch)
    model, text = write(name, 150), Path(name).read_text()
    Path(name).write_text(f"{text}{fault}\n")
    Path("out").write_text("old")
    with pytest.raises(InputError, match=rf"line {len(text.splitlines()) + 1}\b"):
        predict(model, name, "-o", "out", "--force")
    assert Path("out").read_text() == "old" and len(list(Path().iterdir())) == 2


@pytest.mark.parametrize("channels", [(), (2,)])
def test_an_effect_carries_its_state_through_a_long_recording(channels):
    dry = np.random.default_rng(0).normal(size=(600_000, *channels)).astype(np.float32) / 4
    model = Regressor(hidden_size=4, members=1, steps=3, seed=0, per_step=True)
    model.fit([dry[:50]], [dry[1:51]])
    model.sample_rate_ = 8000
    model.save("effect")
    peaks = []
    for samples in (dry[:100], dry[:140_000], dry):
        soundfile.write("dry.wav", samples, 8000, "FLOAT")
        command = ["predict", "effect", "dry.wav", "-o", "wet.wav", "--force"]
        peaks.append(peak(lambda command=command: app(command, standalone_mode=False)))
    assert peaks[2] < 1.2 * peaks[1]
    wet = soundfile.read("wet.wav")[0]
    np.testing.assert_allclose(wet[:140_000], model.predict([dry[:140_000]])[0], atol=1e-5)
    if channels:
        piped = [*PROGRAM, "predict", "effect", "-o", "piped.wav"]
        subprocess.run(piped, input=Path("dry.wav").read_bytes(), check=True)
        np.testing.assert_array_equal(soundfile.read("piped.wav")[0], wet)


def test_an_endless_pipe_is_answered_until_the_reader_leaves():
    command = [*PROGRAM, "predict", MODELS / "classify.safetensors"]
    endless = [sys.executable, "-c", "while True: print('a dull film')"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        subprocess.Popen(endless, **pipes) as source,
        subprocess.Popen(command, stdin=source.stdout, **pipes) as process,
    ):
        try:
            assert process.stdout.readline() in (b"up\n", b"down\n")
            process.stdout.close()
            assert process.wait(60) == 0 and b"Error" not in process.stderr.read()
        finally:
            source.kill()


LANGUAGE = MODELS / "language.safetensors"
COMMANDS = {
    "help": ["--help"],
    "info": ["info", LANGUAGE],
    "tokens": ["tokens", "grey cells"],
    "sample": ["sample", LANGUAGE, "--length", "9"],
    "predict": ["predict", LANGUAGE, "--prompt", "the"],
    "evaluate": ["evaluate", LANGUAGE, "text"],
    "neighbours": ["neighbours", LANGUAGE, "e"],
}


def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    return os.fdopen(writing, "wb")


def full_disk():
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    return Path("/dev/full").open("wb")


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_results_that_have_nowhere_to_go(command):
    Path("text").write_text("the grey cells")
    for outlet, status in ((closed_pipe, 0), (full_disk, 2)):
        with outlet() as stdout:
            result = subprocess.run([*PROGRAM, *command], stdout=stdout, stderr=subprocess.PIPE)
        said = [line for line in result.stderr.splitlines() if not line.startswith(b"Compiling")]
        assert result.returncode == status
        assert [line[:38] for line in said] == [b"Error: Cannot write to standard output"][:status]


@pytest.mark.parametrize("outlet", [closed_pipe, full_disk])
def test_training_goes_on_when_its_progress_has_nowhere_to_go(outlet):
    Path("text").write_text("the grey cells")
    with outlet() as both:
        command = [*PROGRAM, "train", "text", "text", "-o", "model", "--steps", "3"]
        assert subprocess.run(command, stdout=both, stderr=both).returncode == 0
    assert Path("model").exists()
