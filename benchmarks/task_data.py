"""The public data sets, read by greycells' own readers and split as their papers split them."""

import zlib

import pandas as pd

from greycells.readers.labelled import read_examples
from greycells.readers.pairs import read_pairs
from greycells.readers.tagged import read_tagged

CLASSES = {
    "trec": ("trec/TREC.train", "trec/TREC.test"),
    "sst2": ("sst2/stsa.binary.train", "sst2/stsa.binary.test"),
    "vowels": [f"JapaneseVowels/JapaneseVowels_{part}.ts" for part in ("TRAIN", "TEST")],
    "motions": [f"BasicMotions/BasicMotions_{part}.ts" for part in ("TRAIN", "TEST")],
}
TAGS = {
    "atis": [f"ud-english-atis/en_atis-ud-{part}.conllu" for part in ("train", "test")],
    "ewt": [f"ud-english-ewt/en_ewt-ud-{part}.conllu" for part in ("dev", "test")],
    "wnut": ("wnut17/wnut17train.conll", "wnut17/emerging.test.annotated"),
}
SERIES = {
    "airline": ("airline-passengers.csv", 24),
    "temperature": ("daily-min-temperatures.csv", 365),
}


def classes(folder, name):
    parts = (read_examples(folder / "classify" / file) for file in CLASSES[name])
    return [(part.inputs, part.labels) for part in parts]


def tags(folder, name):
    parts = (read_tagged(folder / "tag" / file) for file in TAGS[name])
    return [(part.sentences, part.tags) for part in parts]


def series(folder, name):
    file, horizon = SERIES[name]
    frame = pd.read_csv(folder / "forecast" / file)
    frame[frame.columns[0]] = pd.to_datetime(frame.iloc[:, 0])
    return frame, horizon


def ett(folder):
    """The first 14,400 rows, standardised on the 8,640 that are for training."""
    frame = pd.read_csv(folder / "forecast" / "ETTh1.csv", parse_dates=["date"], index_col="date")[
        :14_400
    ]
    return (frame - frame[:8640].mean()) / frame[:8640].std(ddof=0)


def pairs(folder):
    """A fiftieth of the English sentences is for testing, each with its first translation."""
    train, test = [], {}
    for source, target in zip(
        *read_pairs(folder / "translate" / "eng-fra-first50k.tsv")[:2], strict=True
    ):
        if zlib.crc32(source.encode()) % 50:
            train.append((source, target))
        else:
            test.setdefault(source, target)
    return [*map(list, zip(*train, strict=True))], (list(test), list(test.values()))
