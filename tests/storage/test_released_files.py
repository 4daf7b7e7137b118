"""Files of each format version, which every later release must open. Never write them again."""

import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from typer.testing import CliRunner

from greycells import LanguageModel, load
from greycells.cli import app

FOLDER = Path(__file__).parent / "version_1"
NUMBER = re.compile(r"((?<![\w:.-])-?\d+\.\d+(?:e[-+]?\d+)?)")


def recorded(name, folder=FOLDER):
    return json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))


EXPECTED, LAYERS = recorded("expected"), recorded("layers")
ANSWERS, PRINTED, RUNS = recorded("answers"), recorded("printed"), recorded("runs")
VERSION_2 = recorded("cases", FOLDER.with_name("version_2"))


def argument(stored):
    """What a stored argument stands for. An object's one key says how it is written."""
    match stored:
        case {"array": values}:
            return np.array(values)
        case {"csv": text}:
            return pd.read_csv(io.StringIO(text), parse_dates=["day"])
        case {"repeated": parts}:
            return "".join(text * count for text, count in parts)
        case {"chirp": steps}:
            return np.sin(np.arange(steps) ** 1.3 / 40)[:, None]
        case {"echo_of_chirp": steps}:
            return np.tanh(2 * np.roll(argument({"chirp": steps}), 2))
        case list():
            return [argument(item) for item in stored]
    return stored


def plain(result):
    """A result as JSON holds it."""
    if isinstance(result, pd.DataFrame):
        return {name: plain(column.tolist()) for name, column in result.items()}
    if isinstance(result, dict):
        return {name: plain(value) for name, value in result.items()}
    if isinstance(result, np.ndarray | np.generic):
        return result.tolist()
    if isinstance(result, list | tuple):
        return [plain(item) for item in result]
    return result.isoformat() if isinstance(result, pd.Timestamp) else result


def ask(model, question):
    arguments, options = argument(question["arguments"]), question.get("options", {})
    if question["method"] == "stream":
        stream = model.stream(**options)
        return plain([np.array(stream.process(block)) for block in arguments])
    return plain(getattr(model, question["method"])(*arguments, **options))


def assert_same(given, wanted, place):
    """To within float32's rounding. A later release may add keys to a result."""
    if isinstance(wanted, dict):
        for key in wanted:
            assert_same(given[key], wanted[key], f"{place}[{key!r}]")
    elif isinstance(wanted, list):
        assert len(given) == len(wanted), place
        for index, pair in enumerate(zip(given, wanted, strict=True)):
            assert_same(*pair, f"{place}[{index}]")
    elif isinstance(wanted, float):
        assert given == pytest.approx(wanted, rel=1e-4, abs=5e-5), place
    else:
        assert given == wanted, place


def words_and_numbers(text):
    return [float(part) if index % 2 else part for index, part in enumerate(NUMBER.split(text))]


@pytest.fixture
def greycells(tmp_path, monkeypatch):
    """Runs a command in a copy of the folder, and returns what it printed."""
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path / "copy"))

    def run(command):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.mark.parametrize("name", EXPECTED)
def test_a_model_gives_the_scores_that_it_gave(name):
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


@pytest.mark.parametrize("name", ANSWERS)
def test_a_model_gives_the_answers_that_it_gave_and_again_once_saved_anew(name, tmp_path):
    model = load(FOLDER / name)
    model.save(tmp_path / "anew.safetensors")
    for opened in (model, load(tmp_path / "anew.safetensors")):
        for question in ANSWERS[name]:
            assert_same(ask(opened, question), question["answer"], question["method"])


@pytest.mark.parametrize("command", PRINTED)
def test_a_command_prints_what_it_printed(command, greycells):
    printed, wanted = greycells(command), PRINTED[command]
    if isinstance(wanted, str):
        assert_same(words_and_numbers(printed), words_and_numbers(wanted), printed)
    else:
        assert_same(json.loads(printed), wanted, printed)


def test_an_audio_effect_sounds_as_it_did(greycells):
    greycells("predict effect.safetensors dry.wav -o new.wav")
    (given, rate), (wanted, old_rate) = map(soundfile.read, ("new.wav", "effect_of_dry.wav"))
    assert rate == old_rate
    np.testing.assert_allclose(given, wanted, atol=2e-5)


def test_a_checkpoint_resumes(tmp_path):
    checkpoint = tmp_path / "run"
    checkpoint.write_bytes((FOLDER / "language.checkpoint").read_bytes())
    text = EXPECTED["language"]["data"][0]
    resumed = LanguageModel().fit(text, checkpoint=checkpoint, resume=True)
    loss = EXPECTED["language"]["scores"]["loss"]
    assert resumed.evaluate(text)["loss"] == pytest.approx(loss, rel=0.05)


def assert_went_on_learning(paused, resumed, run):
    """With the same network, it gains at least half of what the release that wrote it gained."""
    before, after = paused.info(), resumed.info()
    assert not before["finished"] and after["finished"]
    assert after["parameters"] == before["parameters"]
    assert after["steps"] > before["steps"] == run["paused_after"]
    assert after["valid_loss"] < (before["valid_loss"] + run["final_loss"]) / 2


@pytest.mark.parametrize("name", [name for name in RUNS if "data" in RUNS[name]])
def test_a_paused_run_goes_on_learning(name, tmp_path):
    run, paused, steps = RUNS[name], load(FOLDER / name), []
    resumed = type(paused)(**run["settings"]).fit(
        *argument(run["data"]),
        checkpoint=shutil.copy(FOLDER / name, tmp_path),
        resume=True,
        callback=lambda progress: steps.append(progress.step),
    )
    assert steps[0] == run["paused_after"] + 1
    assert_went_on_learning(paused, resumed, run)


@pytest.mark.parametrize("name", [name for name in RUNS if "command" in RUNS[name]])
def test_an_interrupted_command_goes_on_learning(name, greycells):
    greycells(RUNS[name]["command"] + " --resume")
    assert_went_on_learning(load(FOLDER / name), load(Path(name).stem), RUNS[name])


@pytest.mark.parametrize("name", VERSION_2)
def test_a_file_of_version_2_gives_its_answers_and_its_checkpoint_resumes(
    name, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(FOLDER.with_name("version_2"), tmp_path / "copy"))
    case, model = VERSION_2[name], load(f"{name}.safetensors")
    assert_same(ask(model, case), case["answer"], name)
    if "data" in case:
        resumed = type(model)(**case["settings"])
        resumed.fit(*argument(case["data"]), checkpoint=f"{name}.checkpoint", resume=True)
        assert resumed.info()["valid_loss"] == pytest.approx(model.info()["valid_loss"], rel=0.05)
