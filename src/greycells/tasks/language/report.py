"""A language model's page: what surprised it, and what it expected."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.inspector.activations import as_sequence
from greycells.inspector.budget import flops
from greycells.inspector.embeddings import embedding_map
from greycells.inspector.gradients import STEPS, affordable_windows
from greycells.inspector.inputs import Labels
from greycells.inspector.saliency import Targets, of_log_probability
from greycells.inspector.subject import Request, Subject
from greycells.inspector.traces import MOST_STEPS, LayerTrace
from greycells.networks.tape import Tensor
from greycells.tasks.language.model import LanguageModel
from greycells.tasks.language.text import Source

SAMPLE = 300  # tokens
SAMPLING_WORK = 2e9  # floating-point operations, for the text on which gradients are measured
SUCCESSORS = 8
TEMPERATURES = (0.1, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 3.0)
ENOUGH = 50 * MOST_STEPS  # characters, which make more tokens than are shown


class TaskSubject(Subject[LanguageModel]):
    role = "language model"
    wanted = "a text with something that it can read"

    def read(self) -> tuple[Sequence[Tensor], Sequence[Labels]]:
        tokenizer, given = self.model.tokenizer_, self.request.input
        is_blank = given is None or (isinstance(given, str) and not given)
        self.text = self._sample() if is_blank else self._beginning()
        self.ids = self.cut(self._ids(self.text))
        if unknown := tokenizer.unknown(self.text):
            self.notes.append(f"The model never saw, and cannot read: {' '.join(unknown[:20])}")
        return [as_sequence(self.ids)], [Labels.of_tokens(tokenizer, self.ids)]

    def _ids(self, text: str) -> Array:
        return np.asarray(self.model.writer(text).context(text), np.int32)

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

    def gradient_windows(self, trace: LayerTrace) -> tuple[Array, str]:
        """Its own text is like what it learned from, and is the same whatever the prompt."""
        ids = self._own_ids
        windows = self.probe(trace, lambda value, rows: self.table(value)[np.resize(ids, rows)])
        return windows, "the model's own sample, whatever the input"

    @cached_property
    def _own_ids(self) -> Array:
        affordable = int(SAMPLING_WORK / flops(self.executor, self.graph.needed(self.outputs)))
        windows = min(max(map(affordable_windows, self.traces)), max(1, affordable // STEPS))
        return self._ids(self.model.generate(length=STEPS * windows, seed=0))

    def targets(self) -> list[Targets]:
        ((*_, last),) = self.activations.head(self.outputs[0], np.array([len(self.ids) - 1]))
        following, label = np.append(self.ids[1:], last.value.argmax()), self.model.tokenizer_.label
        names = [f"“{label(token)}” coming next" for token in following.tolist()]
        quantity, rows = "the token's log-probability", np.arange(len(names))
        return [Targets(self.outputs[0], quantity, names, rows, of_log_probability(following))]

    def predictions(self) -> dict[str, Any]:
        """Row t is about the token after step t.

        `surprise` is in nats. `gaps` are logits less the row's highest, and `costs` that token's
        loss at each temperature: so a successor's probability is exp(gap / T - cost).
        """
        tokenizer, following = self.model.tokenizer_, np.roll(self.ids, -1)
        count = min(SUCCESSORS, tokenizer.size - len(tokenizer.unsampleable))
        pieces = []
        for rows, tape, _, output in self.activations.head(
            self.outputs[0], np.arange(len(self.ids))
        ):
            logits = output.value
            best = logits.argmax(axis=1).astype(np.int32)
            logits -= logits.max(axis=1, keepdims=True)
            costs = [tape.backend.cross_entropy(logits / t, best) for t in TEMPERATURES]
            actual = logits[np.arange(len(logits)), following[rows]]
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
        tokenizer, table = self.model.tokenizer_, self.table(self.embedding())
        return embedding_map(table, tokenizer.label, self.ids, tokenizer.unsampleable)


def _highest(values: Array, count: int) -> tuple[Array, Array]:
    """Each row's highest few: where they are, and what."""
    places = np.argpartition(values, -count, axis=1)[:, -count:]
    order = np.argsort(-np.take_along_axis(values, places, axis=1), axis=1)
    places = np.take_along_axis(places, order, axis=1)
    return places, np.take_along_axis(values, places, axis=1)
