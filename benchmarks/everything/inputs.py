"""Made-up data of any size, with words as unevenly used as a language's."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

LETTERS = np.array(list("etaoinshrdlucmfwypvbgk"))


@cache
def lexicon():
    letters = np.random.default_rng(0).choice(LETTERS, (30_000, 10)).tolist()
    words = ("".join(row[: 2 + rank.bit_length() // 2]) for rank, row in enumerate(letters))
    return np.array(list(words), object)


def sentences(count, seed, words=14):
    rng, chances = np.random.default_rng(seed), 1 / np.arange(3, 3 + len(lexicon()))
    lengths = 1 + rng.poisson(words - 1, max(40, int(count)))
    drawn = rng.choice(lexicon(), lengths.sum(), p=chances / chances.sum())
    return [list(part) for part in np.split(drawn, np.cumsum(lengths)[:-1])]


def lines(count, seed, words=14):
    return [" ".join(sentence) for sentence in sentences(count, seed, words)]


def series(rows):
    rng, hours = np.random.default_rng(0), np.arange(int(rows))
    columns = {
        name: np.sin(2 * np.pi * hours / period) + 0.2 * rng.standard_normal(len(hours))
        for name, period in (("load", 24), ("price", 168), ("heat", 12))
    }
    return pd.DataFrame({"time": pd.date_range("1990", periods=len(hours), freq="h"), **columns})


def recordings(samples):
    time = np.arange(int(samples)) / 48_000
    dry = np.sin(2 * np.pi * 110 * time) * np.cos(3 * time)
    return np.float32(dry)[:, None], np.float32(np.tanh(4 * dry))[:, None]


def write_embeddings(path, count):
    words = list(dict.fromkeys(lexicon()))[: int(count)]
    vectors = np.random.default_rng(0).standard_normal((len(words), 50))
    pd.DataFrame(vectors, words).to_csv(path, sep=" ", header=False, float_format="%.4f")


def sales(shops, days):
    rng, shop = np.random.default_rng(0), np.arange(shops).repeat(days)
    return pd.DataFrame(
        {
            "day": np.tile(pd.date_range("2020", periods=days), shops),
            "shop": [f"shop {number}" for number in shop],
            "region": np.array(["north", "south"])[shop % 2],
            "sold": rng.poisson(rng.exponential(1.5, shops)[shop]),
        }
    )


def sensor_log(users, steps):
    """The table, its (users, steps, channels) array, and each user's activity."""
    rng, activities = np.random.default_rng(0), np.arange(users) % 3
    X = np.float32(rng.standard_normal((users, steps, 6)) * (1 + activities)[:, None, None])
    labels = np.array(["sit", "walk", "run"])[activities]
    log = pd.DataFrame(X.reshape(-1, 6), columns=["ax", "ay", "az", "gx", "gy", "gz"]).round(3)
    log["user"], log["time"] = np.arange(users).repeat(steps), np.tile(np.arange(steps), users)
    log["activity"], log["motion"] = labels.repeat(steps), np.where(log["ax"] > 0, "up", "down")
    return log, X, labels


def write_clips(count, words):
    """Recordings of half a second for each word, in a folder for each first word; and the texts."""
    rng, pitches = np.random.default_rng(0), {"low": 300, "middle": 900, "high": 2700}
    time, paths, texts = np.arange(11_025) / 22_050, [], []
    for number in range(count):
        said = [list(pitches)[number % 3], *rng.choice(list(pitches), words - 1)]
        sound = np.concatenate([np.sin(2 * np.pi * pitches[word] * time) for word in said])
        paths.append(Path("clips", said[0], f"{number}.wav"))
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(paths[-1], 0.3 * sound + 0.01 * rng.standard_normal(len(sound)), 22_050)
        texts.append(" ".join(said))
    return paths, texts
