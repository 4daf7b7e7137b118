"""A small model of every kind, each with an input; and Chromium."""

import os
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from greycells.layers.chain import Chain

from greycells import (
    Classifier,
    Forecaster,
    LanguageModel,
    Recurrent,
    Regressor,
    Tagger,
    Translator,
)
from greycells.cells import find_cell
from greycells.networks.sequential import Affine, FinalOutput, Lookup, Recurrence

PHRASES = ["the grey cell", "a little brain", "one must rely", "on which it is"]
TEXT = "the grey cell, a little brain, one must rely.\non which it is, the grey cell.\n" * 2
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


def chain(*links, lookup=None):
    """Recurrent links of 4 units that read 4 numbers, and then a dense layer of 3."""
    rng, weights = np.random.default_rng(0), {"dense.weight": (3, 4), "dense.bias": (3,)}
    for link, prefix in zip(links, ["", "recurrent_1."], strict=False):
        if isinstance(link, Recurrence):
            own = Recurrent(link.cell, 4, 4).state_dict()
            weights |= {prefix + name: array.shape for name, array in own.items()}
    weights |= {"embedding.weight": (lookup, 4)} if lookup else {}
    links = [*([Lookup(lookup, 4)] if lookup else []), *links, Affine(3)]
    return Chain(4, links, {name: rng.uniform(-1, 1, shape) for name, shape in weights.items()})


def _language():
    model = LanguageModel(cell="lstm", layers=2, hidden_size=12, steps=60, seed=0)
    return model.fit(TEXT * 20), TEXT


def _classify():
    labels = ["</script><b>" if "grey" in text else "=1+1" for text in sentences()]
    return Classifier(members=2, **SMALL).fit(sentences(), labels), "the grey cell one must rely"


def _regress():
    return Regressor(members=1, **SMALL).fit(signals(), signals().sum(axis=1)), signals()[0]


def _follow():
    model = Regressor(members=1, per_step=True, **SMALL)
    return model.fit(signals(), signals()[..., 0].cumsum(1)), signals()[0]


def _tag():
    words = [text.split() for text in sentences()]
    tags = [["SHORT" if len(word) < 4 else "<LONG>" for word in own] for own in words]
    return Tagger(members=1, **SMALL).fit(words, tags), words[0]


def _forecast():
    return Forecaster(horizon=8, members=1, **SMALL).fit(history()), history()


def _translate():
    targets = [text.upper() for text in sentences()]
    return Translator(embedding_size=12, **SMALL).fit(sentences(), targets), sentences()[0]


GRU, LSTM = Recurrence(find_cell("gru"), 4), Recurrence(find_cell("lstm"), 4, direction="reverse")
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
    "chain": lambda: (chain(LSTM, GRU, FinalOutput()), signals()[:2].reshape(9, 4) / 3),
    "chain of tokens": lambda: (chain(GRU, lookup=7), np.array([3, 1, 4, 0, 5, 2, 6])),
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


@pytest.fixture(scope="module")
def browser():
    """Where GREYCELLS_NEEDS_BROWSER is set, having no Chromium is a failure and not a skip."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        names = "chromium", "chromium-browser", "google-chrome", playwright.chromium.executable_path
        found = next(filter(None, map(shutil.which, names)), None)
        if not found:
            stop = pytest.fail if os.environ.get("GREYCELLS_NEEDS_BROWSER") else pytest.skip
            stop("needs Chromium: install your system's, or run `playwright install chromium`")
        browser = playwright.chromium.launch(executable_path=found)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens HTML as a file. The test fails on any script error, and on any other request."""
    context, faults = browser.new_context(offline=True), []

    def show(html, ready=True):
        path = Path(tmp_path, f"{len(context.pages)}.html")
        path.write_text(html, "utf-8")
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda message: faults.append(message.text))
        page.on(
            "request", lambda request: request.url == path.as_uri() or faults.append(request.url)
        )
        page.goto(path.as_uri())
        if ready:
            page.wait_for_selector("body.ready", timeout=20_000)
        return page

    yield show
    context.close()
    assert not faults
