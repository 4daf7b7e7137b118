"""Made-up data of any size, with words as unevenly used as a language's."""

import numpy as np
import pandas as pd

LETTERS = np.array(list("etaoinshrdlucmfwypvbgk"))


def sentences(count, seed, words=14):
    spelling, rng = np.random.default_rng(0), np.random.default_rng(seed)
    lexicon = np.array(
        [
            "".join(spelling.choice(LETTERS, 2 + min(8, rank.bit_length() // 2)))
            for rank in range(30_000)
        ],
        object,
    )
    chances = 1 / np.arange(3, 3 + len(lexicon))
    lengths = 1 + rng.poisson(words - 1, max(40, int(count)))
    drawn = rng.choice(lexicon, lengths.sum(), p=chances / chances.sum())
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
