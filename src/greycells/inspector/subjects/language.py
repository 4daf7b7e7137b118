"""A language model reading a text."""

from dataclasses import replace
from typing import Any

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.data.tokenizers import Tokenizer
from greycells.inspector.embeddings import embedding_map
from greycells.inspector.influence import Questions, in_windows, of_log_probability
from greycells.inspector.strand import MOST_STEPS, Strand, Text
from greycells.inspector.subject import Request, Subject
from greycells.layers.softmax import Softmax
from greycells.tasks.language.text import Source
from greycells.tasks.supervised.calibration import log_softmax

SAMPLE = 300  # tokens
SUCCESSORS = 8
TEMPERATURES = (0.1, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 3.0)
ENOUGH = 50 * MOST_STEPS  # characters, which make more tokens than are shown
ROWS = 128  # of logits at a time


class Reading(Subject):
    role = "language model"
    wanted = "a text with something that it can read"

    def run(self) -> None:
        network, tokenizer = self.model.network_, self.model.tokenizer_
        given = self.request.input
        is_blank = given is None or (isinstance(given, str) and not given)
        self.text = self._sample() if is_blank else self._beginning()
        self.ids = self.cut(self.model.writer(self.text).context(self.text), network.stack)
        if unknown := tokenizer.unknown(self.text):
            self.notes.append(f"The model never saw, and cannot read: {' '.join(unknown[:20])}")
        self.table = network.embedding.weight.of(network.parameters.values)
        text = spelled(tokenizer, self.ids)
        self.strands = [Strand("network", network.stack, self.table[self.ids], text)]

    def _sample(self) -> str:
        self.notes.append("No text was given, so the model reads a sample of its own.")
        return self.model.generate(length=SAMPLE, seed=self.request.seed, temperature=0.8)

    def _beginning(self) -> str:
        given, text = self.request.input, ""
        source = Source(given)
        corpus, is_examples = source.corpus, source.is_examples
        if is_examples or self.model.schema_.lines:  # each line was learned from a fresh state
            return self.one_of([line for line in corpus.lines() if line] or [""])[:ENOUGH]
        for chunk in corpus.chunks():
            if len(text := text + chunk) >= ENOUGH:
                break
        return text[:ENOUGH]

    def for_others(self) -> Request:
        return replace(self.request, input=self.text, example=0)

    def influence(self) -> dict[str, Any]:
        (strand,), softmax = self.strands, self.model.network_.softmax
        outputs = strand.outputs
        last = softmax.logits(outputs[-1:]).argmax()
        names = [f"“{self.model.tokenizer_.label(t)}” coming next" for t in [*self.ids[1:], last]]
        slopes = through_softmax(softmax, outputs, np.append(self.ids[1:], last))
        steps = np.arange(len(names))
        return in_windows(strand, Questions("the log-probability of", names, steps, slopes, True))

    def predictions(self) -> dict[str, Any]:
        """Row t is about the token after step t.

        `surprise` is in nats. `gaps` are logits less the row's highest, and `costs` that token's
        loss at each temperature: so a successor's probability is exp(gap / T - cost).
        """
        network, tokenizer = self.model.network_, self.model.tokenizer_
        outputs, following = self.strands[0].outputs, np.roll(self.ids, -1)
        count = min(SUCCESSORS, tokenizer.size - len(tokenizer.unsampleable))
        pieces = []
        for first in range(0, len(outputs), ROWS):
            logits = network.softmax.logits(outputs[first : first + ROWS])
            best = logits.argmax(axis=1).astype(np.int32)
            logits -= logits.max(axis=1, keepdims=True)
            costs = [network.backend.cross_entropy(logits / t, best) for t in TEMPERATURES]
            actual = logits[np.arange(len(logits)), following[first : first + ROWS]]
            logits[:, list(tokenizer.unsampleable)] = -np.inf
            pieces.append((np.stack(costs, axis=1), actual, *_highest(logits, count)))
        costs_by_row, actual, tokens, gaps = map(np.concatenate, zip(*pieces, strict=True))
        distinct, places = np.unique(np.column_stack([tokens, following]), return_inverse=True)
        places = places.reshape(len(tokens), -1).astype(np.int32)
        return {
            "kind": "successors",
            "surprise": (costs_by_row[:, TEMPERATURES.index(1.0)] - actual)[:-1],
            "labels": [tokenizer.label(token) for token in distinct.tolist()],
            "successors": places[:, :-1],
            "gaps": gaps,
            "actual": places[:-1, -1],
            "actual_gaps": actual[:-1],
            "temperatures": TEMPERATURES,
            "costs": costs_by_row,
        }

    def embeddings(self) -> dict[str, Any] | None:
        tokenizer = self.model.tokenizer_
        return embedding_map(self.table, tokenizer.label, self.ids, tokenizer.unsampleable)


def spelled(tokenizer: Tokenizer, ids: Indices) -> Text:
    """Each token as it reads in the text; or by its label, if it adds nothing by itself."""
    decode = tokenizer.decoder()
    return Text([decode(token) or tokenizer.label(token) for token in ids.tolist()], "running")


def through_softmax(softmax: Softmax, x: Array, answers: Array) -> Array:
    """The gradient of each answer's log-probability, for the row that the softmax read."""
    weight = softmax.weight.of(softmax.parameters.values)
    slopes = np.empty_like(x)
    for first in range(0, len(x), ROWS):
        rows = slice(first, first + ROWS)
        d_logits = of_log_probability(log_softmax(softmax.logits(x[rows])), answers[rows])
        slopes[rows] = softmax.parameters.backend.matmul(d_logits, weight)
    return slopes


def _highest(values: Array, count: int) -> tuple[Array, Array]:
    """Each row's highest few: where they are, and what."""
    places = np.argpartition(values, -count, axis=1)[:, -count:]
    order = np.argsort(-np.take_along_axis(values, places, axis=1), axis=1)
    places = np.take_along_axis(places, order, axis=1)
    return places, np.take_along_axis(values, places, axis=1)
