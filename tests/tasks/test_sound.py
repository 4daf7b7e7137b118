"""Recordings, from folders and tables to classes and transcripts, streams and exports."""

import json
from collections import Counter
from itertools import groupby, product
from pathlib import Path

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from greycells import Classifier, InputError, Regressor, Transcriber, load, onnx_inputs
from greycells.cli import app
from greycells.readers.clips import read_clips
from greycells.readers.labelled import read_examples
from greycells.tasks.transcribe.decoding import decoded
from greycells.tasks.transcribe.metrics import error_rates

WORDS = ["one", "two", "three"]
TEXTS = [" ".join(words) for count in (1, 2, 3) for words in product(WORDS, repeat=count)]
SMALL = "--hidden-size 16 --layers 1 --learning-rate 0.02 --seed 0 --threads 1 --causal"


def run(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def data(tmp_path_factory, write_tones):
    folder = tmp_path_factory.mktemp("sound")
    for word, take in product(WORDS, range(8)):
        rate, suffix = [(16_000, "wav"), (44_100, "flac")][take % 2]
        write_tones(folder / f"sounds/{word}/{take}.{suffix}", [word], rate, 1 + take % 2)
    for number, text in enumerate(TEXTS):
        write_tones(folder / f"clips/{number}.wav", text.split())
    rows = (f"clips/{number}.wav,{text}\n" for number, text in enumerate(TEXTS))
    (folder / "clips.csv").write_text("file,text\n" + "".join(rows))
    run(f"train classify {folder}/sounds -o {folder}/spotter --steps 60 --members 2 {SMALL}")
    run(f"train transcribe {folder}/clips.csv -o {folder}/writer --steps 200 {SMALL}")
    return folder


def test_a_folder_at_any_rate_trains_a_classifier_for_any_other(data, write_tones, tmp_path):
    assert json.loads(run(f"evaluate {data}/spotter {data}/sounds --json"))["accuracy"] == 1
    new = write_tones(tmp_path / "new.ogg", ["two"], 22_050)
    (tmp_path / "list.txt").write_text(f"new.ogg\n{data}/sounds/one/0.wav\n")
    assert run(f"predict {data}/spotter {tmp_path}/list.txt").split() == ["two", "one"]
    found = json.loads(run(f"predict {data}/spotter {new} --json"))
    assert (found["file"], found["label"]) == (str(new), "two")
    assert run(f"predict {data}/spotter {data}/sounds/three").split() == ["three"] * 8
    assert load(data / "spotter").info()["sample_rate"] == 16_000


def test_a_table_trains_a_transcriber(data):
    scores = json.loads(run(f"evaluate {data}/writer {data}/clips.csv --json"))
    assert scores.keys() == {"wer", "cer"} and scores["wer"] < 0.1
    for beam in (1, 8):
        assert run(f"predict {data}/writer {data}/clips/5.wav --beam-size {beam}") == "one three\n"


@pytest.mark.parametrize(
    ("name", "clip"), [("spotter", "sounds/two/0.wav"), ("writer", "clips/5.wav")]
)
def test_samples_go_into_the_network_its_stream_and_its_exports(
    data, name, clip, runtime, tmp_path
):
    model, samples = load(data / name), soundfile.read(data / clip, dtype="float32")[0]
    whole = model.network_(samples[None, :, None])[0]
    assert model.predict([samples])[0] == model.predict([data / clip])[0]
    if name == "spotter":
        np.testing.assert_allclose(model.predict_proba([data / clip]), whole, atol=1e-5)
    last = model.stream().process(samples)[-1]
    np.testing.assert_allclose(last, whole.reshape(-1, len(last))[-1], atol=1e-4)
    model.export(tmp_path / "m.onnx")
    outputs = runtime(tmp_path / "m.onnx")(**onnx_inputs(model, [data / clip]))["outputs"]
    np.testing.assert_allclose(outputs, whole, atol=1e-3)
    run(f"export {data}/{name} -o {tmp_path}/m.h")
    assert f"#define M_SAMPLE_RATE {model.sample_rate_}" in (tmp_path / "m.h").read_text()
    run(f"inspect {data}/{name} {data}/{clip} -o {tmp_path}/m.html")
    assert model.predict([samples])[0] in (tmp_path / "m.html").read_text("utf-8")


def test_a_regressor_gives_a_number_for_each_recording(data):
    paths = [data / f"clips/{number}.wav" for number in range(len(TEXTS))]
    counts = [len(text.split()) for text in TEXTS]
    model = Regressor(hidden_size=16, members=1, steps=150, seed=0)
    model.fit(paths, counts, valid=(paths, counts))
    assert model.score(paths, counts) > 0.8


@pytest.mark.parametrize(
    "table",
    [
        "clips/0.wav,one\nclips/1.wav,two\n",
        "Clips\n\nid;Label;Path\n7;one;clips\\0.wav\n\n9;two; clips/1.wav\n",
        '{"audio": "clips/0.wav", "label": "one"}\n{"audio": "clips/1.wav", "label": "two"}\n',
    ],
)
def test_sound_files_are_found_relative_to_a_table_however_it_is_saved(table, tmp_path):
    (path := tmp_path / "table.csv").write_text(table)
    for recordings, answers in (read_clips(path)[:2], read_examples(path).pair):
        assert [each.path for each in recordings] == [tmp_path / f"clips/{i}.wav" for i in (0, 1)]
        assert answers == ["one", "two"]


def test_file_names_beside_texts_leave_a_classifier_of_texts(tmp_path):
    (path := tmp_path / "table.csv").write_text("file,text,label\na.wav,so good,1\nb.wav,bad,0\n")
    assert read_examples(path).inputs == ["so good", "bad"]
    assert read_examples(path, inputs=["file"]).inputs[1].path == tmp_path / "b.wav"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("gone.wav,one", r"bad.csv, line 3: Cannot read .*gone.wav: No such file"),
        ("clips.csv,one", r"bad.csv, line 3: Cannot read .*clips.csv as sound"),
        (",one", r"bad.csv, line 3, column file, names no sound file"),
        ("clips/1.wav," + "two " * 9, r"1.wav \(.*bad.csv, line 3\) is too long for its sound"),
    ],
)
def test_a_bad_row_is_named(data, row, message, tmp_path):
    (data / "bad.csv").write_text(f"file,text\nclips/0.wav,one\n{row}\nclips/2.wav,three\n")
    with pytest.raises(InputError, match=message):
        run(f"train transcribe {data}/bad.csv -o {tmp_path}/m")
    assert not list(tmp_path.iterdir())


def test_inputs_of_another_kind_are_refused(data):
    with pytest.raises(InputError, match="no sample rate"):
        Transcriber().fit([np.zeros(800)], ["one"])
    with pytest.raises(InputError, match=r"X\[1\] is None, among the paths"):
        Classifier().fit([Path("a.wav"), None], [0, 1])
    with pytest.raises(InputError, match=r"at 16,000 Hz .* the shape \(800, 2\)"):
        load(data / "spotter").predict([np.zeros((800, 2))])
    with pytest.raises(InputError, match="32768 for 16 bits"):
        load(data / "spotter").predict([np.arange(800, dtype=np.int16)])
    with pytest.raises(InputError, match="'four', which the init model cannot write"):
        Transcriber(init=data / "writer").fit([data / "clips/0.wav"], ["four"])


def test_rare_words_are_spelled_and_validation_may_have_new_letters(data):
    clips = [data / "clips/3.wav", data / "clips/4.wav"]
    model = Transcriber(hidden_size=4, steps=2).fit(clips, ["ab  a", ""], valid=(clips, ["z", "b"]))
    assert model.labels_ == ["", " ", "a", "b"]


@pytest.mark.parametrize("seed", range(8))
def test_a_wide_beam_finds_the_text_whose_paths_sum_highest(seed):
    probabilities, sums = np.random.default_rng(seed).dirichlet([2, 1, 1], 5), Counter()
    for path in product(range(3), repeat=5):
        text = tuple(label for label, _ in groupby(path) if label)
        sums[text] += probabilities[range(5), path].prod()
    assert tuple(decoded(probabilities, 64)) == sums.most_common(1)[0][0]


def test_error_rates_are_edits_over_the_references_length():
    rates = error_rates(["a x c d", "", "e"], ["a b c", "d e", ""])
    assert rates == pytest.approx({"wer": (2 + 2 + 1) / 5, "cer": (3 + 3 + 1) / 8})
