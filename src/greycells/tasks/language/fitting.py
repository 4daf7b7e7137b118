"""Get a language model ready to train: its vocabulary, its data, its first weights and its plan."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from greycells.backends.protocol import Array
from greycells.cells import find_cell
from greycells.data.batches import Spans, lines_of, whole
from greycells.data.tokenizers import Tokenizer, learn_tokenizer, published_tokenizer
from greycells.data.tokens import TokenStream
from greycells.errors import InputError
from greycells.readers.corpus import Corpus
from greycells.tasks.language import defaults
from greycells.tasks.language.defaults import Plan
from greycells.tasks.language.network import Network
from greycells.tasks.language.objective import LanguageObjective, hold_out
from greycells.tasks.language.writing import Writer
from greycells.training.loop import Run
from greycells.training.memory import check_memory
from greycells.training.ranks import current_ranks

if TYPE_CHECKING:
    from greycells.tasks.checkpoints import Checkpoints
    from greycells.tasks.language.model import LanguageModel

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class Fitting:
    writer: Writer  # its network is the float32 one
    plan: Plan
    run: Run
    tokens: int  # in the training text


def spans_of(corpus: Corpus, tokenizer: Tokenizer, lines: bool) -> tuple[Spans, TokenStream]:
    stream = TokenStream.encode(corpus, tokenizer, lines=lines)
    if len(stream.ids) < 2:
        raise InputError(
            f"There is nothing to predict in {corpus.name}: it has {len(stream.ids)} known "
            "token(s), and at least 2 are needed. Give a longer text."
        )
    assert tokenizer.newline is not None or not lines
    return lines_of(stream.ids, tokenizer.newline or 0) if lines else whole(stream.ids), stream


def new_tokenizer(model: LanguageModel, corpus: Corpus, lines: bool) -> Tokenizer:
    if model.tokenizer is not None:
        return published_tokenizer(model.tokenizer)
    kind, size = model.tokens or "char", model.vocabulary_size
    return learn_tokenizer(kind, corpus, vocabulary_size=size, lines=lines)


def prepare(
    model: LanguageModel,
    corpus: Corpus,
    valid: Corpus | None,
    lines: bool,
    earlier: LanguageModel | None,
    checkpoints: Checkpoints,
) -> Fitting:
    """`earlier` is the model to start from: the one in the checkpoint, or the one in `init`."""
    resumed = earlier if checkpoints.resumed else None
    if earlier is None:
        tokenizer = new_tokenizer(model, corpus, lines)
    else:
        lines = earlier.plan_.lines if resumed else lines or earlier.plan_.lines
        tokenizer = earlier.tokenizer_ if resumed else earlier.tokenizer_.grown(corpus)
    spans, stream = spans_of(corpus, tokenizer, lines)
    valid_spans, valid_stream = spans_of(valid, tokenizer, lines) if valid else (None, None)
    checkpoints.insist_on_data(stream.digest + (valid_stream.digest if valid_stream else ""))

    if earlier is None:
        cell = find_cell(model.cell or defaults.CELL)
        shape = defaults.choose_shape(model, tokenizer.size, spans.tokens)
    else:
        cell = earlier.network_.cell
        shape = replace(earlier.network_.shape, vocabulary_size=tokenizer.size)
    precision = resumed.training_["precision"] if resumed else model.precision
    network = Network(cell, shape, model._backend(precision))
    judge = Network(cell, shape, model._backend("float32"))
    plan = (
        resumed.plan_
        if resumed
        else defaults.choose_plan(model, network, spans, lines, bool(valid))
    )
    train, held_out = hold_out(spans, valid_spans, plan)
    positions = plan.batch_size * min(plan.window, train.tokens // len(train))
    check_memory(network.parameters, positions // checkpoints.ranks.size)
    _first_weights(network, plan.seed, stream.counts, earlier)

    objective = LanguageObjective(network, judge, train, held_out, plan, stream.counts)
    schedule = defaults.choose_schedule(
        model, network, plan, train, held_out, objective.steps_per_epoch
    )
    novel = stream.counts[earlier.tokenizer_.size :].sum() if earlier else 0
    schedule = model._scheduled(schedule, earlier, checkpoints, novel / stream.counts.sum())

    has_lines = tokenizer.newline is not None and stream.counts[tokenizer.newline] > 0
    opening = tokenizer.newline if has_lines else stream.ids[0]
    on_cpu = (
        judge if model.device == "cpu" else Network(cell, shape, model._backend("float32", "cpu"))
    )
    writer = Writer(on_cpu, tokenizer, lines, int(opening or 0))
    _announce(network, plan, spans.tokens, model.device)
    return Fitting(writer, plan, Run(objective, schedule, plan.seed), spans.tokens)


def _first_weights(
    network: Network, seed: int, counts: Array, earlier: LanguageModel | None
) -> None:
    parameters = network.parameters
    parameters.initialise(np.random.default_rng([seed, 0]))
    # Knowing how common each token is from the start spares the first steps from learning it.
    network.softmax.bias.of(parameters.values)[...] = np.log(
        (counts + 0.1) / counts.sum() * len(counts)
    )
    if earlier:
        views, known = parameters.named(parameters.values), earlier.network_.parameters
        for name, weights in known.named(known.values).items():
            views[name][: len(weights)] = weights  # new tokens come last


def _announce(network: Network, plan: Plan, tokens: int, device: str) -> None:
    shape, backend, ranks = network.shape, network.backend, current_ranks.get().size
    where = f"{backend.threads} thread(s)" if device == "cpu" else device
    logger.info(
        f"{tokens + 1:,} tokens of {shape.vocabulary_size:,} kinds; {network.cell.name}, "
        f"{shape.layers} x {shape.hidden_size} units, {network.parameters.count:,} parameters; "
        f"{backend.precision} on {where}{f' in each of {ranks} ranks' * (ranks > 1)}."
    )
    if not plan.held_out and plan.dropout == 0 and tokens < defaults.FEWEST_TO_HOLD_OUT:
        logger.info("The text is too short to hold any out, so the model learns it by heart.")
