"""Audio effects from recordings as people make them: late, with a tail, or in stereo."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import butter, lfilter
from typer.testing import CliRunner

from greycells import InputError, load
from greycells.cli import app
from greycells.readers.alignment import measured_delay, remaining_delay

RNG = np.random.default_rng(0)
NOISE = 0.3 * RNG.normal(size=12_000)
TIME = np.arange(12_000) / 16_000
PLUCKS = np.concatenate(
    [
        sum(np.sin(2 * np.pi * k * hertz * TIME) * np.exp(-3 * k * TIME) / k for k in range(1, 9))
        for hertz in (82, 110, 147, 196)
    ]
)
EFFECTS = {
    "overdrive": lambda x: np.tanh(4 * x),
    "inverted and dull": lambda x: -lfilter(*butter(2, 0.3), np.tanh(2 * x)),
    "echo": lambda x: x + 0.9 * later(x, 700),
}


def later(x, delay):
    return np.pad(x, (delay, 0))[: len(x)] if delay >= 0 else np.pad(x, (0, -delay))[-delay:]


def run(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def write(**recordings):
    for name, samples in recordings.items():
        soundfile.write(f"{name}.wav", samples, 8000, "FLOAT")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("effect", EFFECTS)
@pytest.mark.parametrize("dry", [NOISE, PLUCKS], ids=["noise", "plucks"])
@pytest.mark.parametrize("delay", [0, 300, 2500, -40])
def test_the_delay_is_that_of_the_direct_sound(effect, dry, delay):
    wet = later(EFFECTS[effect](dry), delay) + 1e-3 * np.random.default_rng(1).normal(size=len(dry))
    assert measured_delay(dry[:, None], wet[:, None]) == pytest.approx(delay, abs=2 * bool(delay))


@pytest.mark.parametrize(
    ("dry", "wet"),
    [
        (NOISE, NOISE[::-1]),
        (NOISE, 0 * NOISE),
        (NOISE[:1], NOISE[:1]),
        (np.sin(700 * TIME), np.tanh(3 * np.sin(700 * TIME))),
    ],
)
def test_no_delay_is_made_up(dry, wet):
    assert measured_delay(dry[:, None], wet[:, None]) == 0


def test_an_amplifiers_own_lag_stays_but_a_models_output_is_lined_up_to_the_sample():
    wet = lfilter(*butter(4, 0.06), np.tanh(9 * NOISE))[:, None]  # which peaks 15 samples late
    assert measured_delay(NOISE[:, None], wet) == 0
    assert 300 <= measured_delay(NOISE[:, None], later(wet[:, 0], 300)[:, None]) <= 306
    predicted = wet + 0.01 * NOISE[::-1, None]
    for delay in (0, 3, -5, 300):
        assert remaining_delay(predicted, later(wet[:, 0], delay)[:, None]) == delay


def test_a_late_recording_with_a_tail_trains_an_effect_for_any_channels(caplog):
    write(dry=NOISE, late=np.pad(np.tanh(3 * NOISE), (300, 50)), wet=np.tanh(3 * NOISE))
    run("train regress dry.wav late.wav --steps 80 --hidden-size 8 --learning-rate 0.02 -o m")
    assert "300 samples (37.5 ms) later" in caplog.text and "last 350" in caplog.text
    stereo = np.column_stack([NOISE, -NOISE[::-1] / 2])
    write(stereo=stereo, both=np.tanh(3 * stereo), right=stereo[:, 1], half=NOISE[:6000])
    for pair in ("dry.wav late.wav", "dry.wav wet.wav", "stereo.wav both.wav"):
        assert json.loads(run(f"evaluate m {pair} --json"))["r2"] > 0.95
    run("predict m stereo.wav -o two.wav")
    run("predict m right.wav -o one.wav")
    two, one = (soundfile.read(name)[0] for name in ("two.wav", "one.wav"))
    np.testing.assert_allclose(two[:, 1], one, atol=1e-5)
    with pytest.raises(InputError, match="trim them to one length"):
        run("evaluate m dry.wav half.wav")


def test_a_log_that_links_to_itself_gets_the_message_that_a_model_would():
    write(dry=NOISE)
    Path("loop").symlink_to("loop")
    for outputs in ("-o loop", "-o m --log loop"):
        with pytest.raises(InputError, match="Cannot write loop: Too many levels"):
            run(f"train regress dry.wav dry.wav {outputs}")


def test_an_effect_is_validated_and_scored_by_its_error_to_signal_ratio():
    write(dry=NOISE, wet=later(np.tanh(3 * NOISE), 300))
    write(other=NOISE[::-1], driven=np.tanh(3 * NOISE[::-1]))
    with pytest.raises(InputError, match="its output as --valid-target"):
        run("train regress dry.wav wet.wav --valid other.wav -o m")
    run("train regress dry.wav wet.wav --valid other.wav --valid-target driven.wav --steps 60 -o m")
    run("predict m other.wav -o out.wav")
    out, driven = (soundfile.read(name)[0] for name in ("out.wav", "driven.wav"))
    esr = pytest.approx(np.sum((out - driven) ** 2) / np.sum(driven**2), rel=1e-3)
    assert json.loads(run("evaluate m other.wav driven.wav --json"))["esr"] == esr
    record = load("m").record_
    assert (record.comparison.score, record.precision) == (esr, "float32")


def test_an_imported_amplifier_refuses_sound_at_another_rate():
    write(dry=NOISE, wet=np.tanh(3 * NOISE))
    run("train regress dry.wav wet.wav --steps 2 --hidden-size 8 -o m")
    run("export m -o amp.json")
    run("import amp.json -o amp")
    run("predict amp dry.wav -o out.wav")
    soundfile.write("fast.wav", NOISE, 16_000)
    for output in ("other.wav", "other.csv"):
        with pytest.raises(InputError, match="16,000 Hz, not 8,000"):
            run(f"predict amp fast.wav -o {output}")
