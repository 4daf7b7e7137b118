"""A small model of every kind, each with an input."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from greycells import (
    Classifier,
    Forecaster,
    LanguageModel,
    Network,
    Recurrent,
    Regressor,
    Tagger,
    Translator,
    concat,
    pool,
    sigmoid,
    tanh,
)
from greycells.cells import find_cell
from greycells.graph.serialising import cell_to_json
from greycells.migration.chain import Affine, FinalOutput, Lookup, Recurrence, graph_of

PHRASES = ["the grey cell", "a little brain", "one must rely", "on which it is"]
TEXT = "the grey cell, a little brain, one must rely.\non which it is, the grey cell.\n" * 2
IDS = np.array([3, 1, 4, 0, 5, 2, 6])
SMALL = {"hidden_size": 12, "steps": 20, "seed": 0}


def sentences(count=60):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(PHRASES, 2)) for _ in range(count)]


def signals():
    return np.random.default_rng(0).normal(2, 3, (40, 9, 2))


def history():
    days = pd.date_range("2020-01-01", periods=200)
    noise = np.random.default_rng(0).normal(size=200)
    return pd.DataFrame({"day": days, "load": 5 * np.sin(np.arange(200) / 3) ** 3 + noise})


def imported(*links):
    """As an importer lists a network: these links, which read 4 numbers, and a dense layer."""
    return Network(graph_of([*links, Affine(3)], 4), seed=0)


def strided(p, x):
    """Its layers have half of the input's steps, and it has two outputs."""
    x = p.conv("front", x, kernel=3, stride=2)
    x = x + p.recurrent("block", x, "gru") * p.gate("share", sigmoid(p.linear("share", x)))
    x = p.recurrent("top", x, "lstm")
    return p.linear("out", x, size=2), p.gate("mean", pool(x, "mean"))


def body(p, x):
    return p.gate("mixed", p.recurrent("slow", p.conv("front", x, stride=2), "gru"))


def residual(p, x):
    x = p.linear("front", x)
    for name in "first", "second":
        x = x + p.recurrent(name, tanh(x), "gru")
    return x


def two_inputs(p, x, ids):
    return p.recurrent("both", concat(x, p.embedding("words", ids, 7)), "gru")


def convolutions(p, x):
    return p.linear("out", pool(tanh(p.conv("front", x, causal=False)), "max"), size=2)


def _language():
    model = LanguageModel(cell="lstm", layers=2, hidden_size=12, steps=60, seed=0)
    return model.fit(TEXT * 20), TEXT


def _classify():
    labels = ["</script><b>" if "grey" in text else "=1+1" for text in sentences()]
    return Classifier(members=2, **SMALL).fit(sentences(), labels), "the grey cell one must rely"


def _regress():
    model = Regressor(members=1, reservoir_size=0, **SMALL)
    return model.fit(signals(), signals().sum(axis=1)), signals()[0]


def _follow():
    model = Regressor(members=1, per_step=True, **SMALL)
    return model.fit(signals(), signals()[..., 0].cumsum(1)), signals()[0]


def _tag():
    words = [text.split() for text in sentences()]
    tags = [["SHORT" if len(word) < 4 else "<LONG>" for word in own] for own in words]
    return Tagger(members=1, **SMALL).fit(words, tags), words[0]


def _forecast():
    return Forecaster(horizon=8, members=1, **SMALL).fit(history()), history()


def _baseline():
    """An autoregression, on which no network can improve."""
    noise = np.random.default_rng(0).normal(size=600)
    load = np.convolve(noise, 0.6 ** np.arange(50))[:600]
    frame = pd.DataFrame({"day": pd.date_range(end="2020-07-18", periods=600), "load": load})
    model = Forecaster(horizon=8, members=1, **SMALL | {"steps": 1, "learning_rate": 1e-30})
    return model.fit(frame), frame


def _own_body():
    labels = ["grey" in text for text in sentences()]
    model = Classifier(network=f"{__file__}:body", members=2, **SMALL).fit(sentences(), labels)
    return model, "the grey cell one must rely on"


def _translate():
    targets = [text.upper() for text in sentences()]
    return Translator(embedding_size=12, **SMALL).fit(sentences(), targets), sentences()[0]


GRU, LSTM = (
    Recurrence(cell_to_json(find_cell("gru")), 4),
    Recurrence(cell_to_json(find_cell("lstm")), 4, direction="reverse"),
)
CASES = {
    "language": _language,
    "classify": _classify,
    "regress": _regress,
    "follow": _follow,
    "tag": _tag,
    "forecast": _forecast,
    "translate": _translate,
    "layer": lambda: (Recurrent("lstm", 2, 5, layers=2, seed=0), signals()[0]),
    "both ways": lambda: (Recurrent("gru", 2, 5, 2, bidirectional=True, seed=0), signals()[0]),
    "matrices": lambda: (Recurrent("mlstm", 2, 6, 2, heads=2, seed=0), signals()[0]),
    "blocks": lambda: (LanguageModel(cell="mamba", layers=1, **SMALL).fit(TEXT), TEXT[:40]),
    "imported": lambda: (imported(LSTM, GRU, FinalOutput()), signals()[:2].reshape(9, 4) / 3),
    "tokens": lambda: (imported(Lookup(7, 4), GRU), IDS),
    "strided": lambda: (Network(strided, 2, 5, seed=0), signals()[0]),
    "residual": lambda: (Network(residual, 2, 5, seed=0), signals()[0]),
    "two inputs": lambda: (Network(two_inputs, (2, None), 5, seed=0), (signals()[0, :7], IDS)),
    "convolutions": lambda: (Network(convolutions, 2, 5, seed=0), signals()[0] / 4),
    "own body": _own_body,
    "baseline": _baseline,
}


@pytest.fixture(scope="session")
def case():
    """Gives the model of a kind, its input, and its report."""

    @cache
    def case(kind):
        model, given = CASES[kind]()
        return model, given, model.inspect(given)

    return case


def pytest_generate_tests(metafunc):
    if "any_kind" in metafunc.fixturenames:
        metafunc.parametrize("any_kind", CASES)
