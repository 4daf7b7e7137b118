"""Sound, from the command line: spoken digits, strings of them, and a high-gain amplifier.

    python benchmarks/sound.py digits DIGITS [--causal]
    python benchmarks/sound.py strings DIGITS
    python benchmarks/sound.py amplifier PEDAL.json --max-time 60 [--late 217]

DIGITS has train/ and test/, each with a folder of recordings for each digit, as the Free Spoken
Digit Dataset gives them. PEDAL.json is one of GuitarML's LSTM models. Any other options go to
`greycells train`.
"""

import argparse
import csv
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import butter, lfilter

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
RATE = 44_100


def write_strings(digits, table, count, seed):
    """Strings of 3 to 7 digits by one speaker, with short pauses, and the table that lists them."""
    rng, rows, speakers = np.random.default_rng(seed), [("file", "text")], {}
    for path in sorted(digits.glob("*/*.wav")):
        speakers.setdefault(path.stem.split("_")[1], []).append(path)
    for number in range(count):
        paths = rng.choice(speakers[rng.choice(list(speakers))], rng.integers(3, 8))
        parts = [np.pad(soundfile.read(path)[0], (0, rng.integers(800))) for path in paths]
        name = f"{table.stem}{number}.wav"
        soundfile.write(table.parent / name, np.concatenate(parts), 8000)
        rows.append((name, " ".join(NAMES[int(path.parent.name)] for path in paths)))
    with table.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def playing(seconds, seed):
    """Plucked notes and chords, loud and soft, by the Karplus-Strong string."""
    rng, sound, start = np.random.default_rng(seed), np.zeros(seconds * RATE), 0
    while start < len(sound):
        length, root, level = int(RATE * rng.uniform(0.15, 0.8)), rng.integers(30), rng.random()
        fade = np.minimum(1, np.arange(length)[::-1] / 400)
        for semitones in (0, 7, 12)[: rng.integers(1, 4)]:
            period = int(RATE / (82.4 * 2 ** ((root + semitones) / 12)))
            pluck = lfilter(*butter(2, rng.uniform(0.03, 0.15)), rng.normal(size=period))
            pluck = np.pad(pluck - pluck.mean(), (0, length - period))
            note = lfilter([1], [1, *np.zeros(period - 1), -0.497, -0.497], pluck) * fade
            note *= 0.3 * 10**-level / np.abs(note).max()
            sound[start : start + length] += note[: len(sound) - start]
        start += length
    return sound.astype(np.float32)


def amplified(x, pedal):
    """The pedal, into three clipping stages with their coupling filters, and a tone control."""
    import torch

    weights = {k: torch.tensor(v) for k, v in json.loads(pedal.read_text())["state_dict"].items()}
    lstm = torch.nn.LSTM(1, weights["lin.weight"].shape[1]).requires_grad_(False)
    lstm.load_state_dict({k[4:]: v for k, v in weights.items() if k.startswith("rec.")})
    outputs = lstm(torch.tensor(x)[:, None, None])[0][:, 0]
    y = x + (outputs @ weights["lin.weight"].T + weights["lin.bias"])[:, 0].numpy()
    for gain, bias, corner in ((15, 0.3, 400), (12, -0.2, 120), (8, 0.1, 80)):
        y = np.tanh(gain * lfilter(*butter(1, corner, "high", fs=RATE), y) + bias) - np.tanh(bias)
        y = lfilter(*butter(1, 7000, fs=RATE), y)
    return 0.4 * lfilter(*butter(1, 40, "high", fs=RATE), lfilter(*butter(2, 5000, fs=RATE), y))


def files(task, source, folder, late):
    """The command, the training files and the test files."""
    if task == "digits":
        return "classify", [source / "train"], [source / "test"]
    if task == "strings":
        write_strings(source / "train", folder / "train.csv", 1000, seed=0)
        write_strings(source / "test", folder / "test.csv", 300, seed=1)
        return "transcribe", [folder / "train.csv"], [folder / "test.csv"]
    pairs = []
    for seed, seconds, delay in ((0, 15, late), (1, 10, 0)):
        pairs.append([folder / f"dry{seed}.wav", folder / f"wet{seed}.wav"])
        wet = np.pad(amplified(dry := playing(seconds, seed), source), (delay, 0))
        for path, samples in zip(pairs[-1], (dry, wet[: len(dry)]), strict=True):
            soundfile.write(path, samples, RATE, "FLOAT")
    return "regress", *pairs


def greycells(*words):
    command = [sys.executable, "-m", "greycells", *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("task", choices=["digits", "strings", "amplifier"])
    parser.add_argument("source", type=Path)
    parser.add_argument("--late", type=int, default=0, help="samples by which the amplifier lags")
    given, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        command, train, test = files(given.task, given.source, Path(folder), given.late)
        model, began = Path(folder, "model"), time.perf_counter()
        greycells("train", command, *train, "-o", model, "--seed", 0, *options)
        cpu = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        print(f"Trained in {time.perf_counter() - began:.0f} s, with {cpu:.0f} s of CPU time.")
        for name, score in json.loads(greycells("evaluate", model, *test, "--json")).items():
            if name in ("accuracy", "wer", "cer", "esr"):
                print(f"{name}: {score:.4f}")


if __name__ == "__main__":
    main()
