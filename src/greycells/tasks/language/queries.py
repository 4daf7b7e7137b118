"""Ask a trained model what comes next, which lines are odd, and which words are alike."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from greycells.data.batches import Spans
from greycells.data.tokenizers import Tokenizer
from greycells.data.tokens import TokenStream
from greycells.errors import InputError
from greycells.networks.tape import Tape
from greycells.tasks.finite import require_finite
from greycells.tasks.language.scoring import (
    UnknownCost,
    log_probabilities,
    read,
    span_losses,
)
from greycells.tasks.language.text import Encoded
from greycells.tasks.language.writing import Writer


def likeliest(
    writer: Writer, prompts: Sequence[str], count: int
) -> Iterator[list[tuple[str, float]]]:
    """For each prompt, the likeliest next tokens and their probabilities."""
    executor, tokenizer = writer.executor, writer.tokenizer
    count = min(count, tokenizer.size - len(tokenizer.unsampleable))
    for first in range(0, len(prompts), 64):
        contexts = [writer.context(prompt) for prompt in prompts[first : first + 64]]
        hidden, _ = read(executor, contexts)
        (logits,) = executor.plan(None, ["hidden"])(Tape(executor.backend), hidden).outputs
        rows = log_probabilities(executor, logits)
        rows[:, list(tokenizer.unsampleable)] = -np.inf
        for row in rows:
            best = sorted(np.argpartition(-row, count - 1)[:count].tolist(), key=lambda t: -row[t])
            yield [(tokenizer.decode([t]) or tokenizer.label(t), math.exp(row[t])) for t in best]


def text_scores(
    writer: Writer, text: Encoded, context: int | None, cost: UnknownCost
) -> dict[str, Any]:
    """The loss per token, and what follows from it."""
    tokenizer, (spans, stream) = writer.tokenizer, text
    losses = span_losses(writer.executor, spans.cut(context or len(stream.ids)), cost.floors)
    require_finite(losses)
    nats, tokens = float(losses.sum()) + stream.dropped * cost.nats, spans.tokens + stream.dropped
    unknown = int(stream.counts[list(tokenizer.unsampleable)].sum())
    # The unknown token does not say which word came, so per character it is also spelled out.
    lost = _characters_lost(tokenizer, stream) if unknown and tokenizer.kind == "word" else 0
    bits = nats / math.log(2) + 8 * lost
    given = len(tokenizer.decode(stream.ids[:1]))  # the first token is not predicted
    return {
        "loss": nats / tokens,
        "perplexity": math.exp(min(nats / tokens, 700)),
        "bits_per_character": bits / max(stream.characters + stream.dropped - given, 1),
        "tokens": tokens,
        "unknown": stream.dropped + unknown,
    }


def _characters_lost(tokenizer: Tokenizer, stream: TokenStream) -> int:
    """How many characters of the text lie in words that became the unknown token."""
    lengths, is_word = np.zeros(tokenizer.size, np.int64), np.zeros(tokenizer.size, bool)
    for token in np.flatnonzero(stream.counts).tolist():
        decode = tokenizer.decoder()
        lengths[token] = length = len(decode(token))
        is_word[token] = len(decode(token)) > length  # a space is implied between two words
    lengths[list(tokenizer.unsampleable)] = 0
    words = is_word[stream.ids]
    spaces = np.count_nonzero(words[1:] & words[:-1])
    return max(0, stream.characters - int(stream.counts @ lengths) - int(spaces))


def line_scores(
    writer: Writer, lines: Iterable[str], cost: UnknownCost
) -> Iterator[dict[str, Any]]:
    """Each line's loss per token."""
    tokenizer, lines = writer.tokenizer, iter(lines)
    end = [] if tokenizer.newline is None else [tokenizer.newline]
    while batch := list(islice(lines, 1024)):
        encoded = [tokenizer.encode(line) for line in batch]
        ids = [np.concatenate([[writer.opening], line, end]).astype(np.int32) for line in encoded]
        lengths = np.array(list(map(len, ids)))
        spans = Spans(np.concatenate(ids), np.cumsum(lengths) - lengths, lengths - 1)
        require_finite(losses := span_losses(writer.executor, spans, cost.floors))
        for line, own, nats, tokens in zip(
            batch, encoded, losses.tolist(), spans.lengths.tolist(), strict=True
        ):
            unknown = tokenizer.count_left_out(line, own)
            nats += unknown * cost.nats
            yield {
                "line": line,
                "loss": nats / max(tokens + unknown, 1),
                "tokens": tokens + unknown,
            }


def neighbours(writer: Writer, word: str, count: int, metric: str) -> list[tuple[str, float]]:
    """The tokens whose embeddings are nearest to the word's, and how far they are."""
    executor, tokenizer = writer.executor, writer.tokenizer
    token = tokenizer.find(word)
    if token is None:
        raise InputError(
            f"{word!r} is not one token of this model, whose tokens are of the kind "
            f"{tokenizer.kind!r}. `greycells tokens TEXT --model MODEL` shows how it cuts a text."
        )
    table = executor.parameters.named(executor.parameters.values)["embedding.weight"]
    if metric == "cosine":
        lengths = np.linalg.norm(table, axis=1)
        distances = 1 - table @ table[token] / np.maximum(lengths * lengths[token], 1e-30)
    else:
        distances = np.linalg.norm(table - table[token], axis=1)
    others = np.setdiff1d(np.arange(len(table)), [token, *tokenizer.unsampleable])
    nearest = others[np.argsort(distances[others], kind="stable")[:count]]
    return [(tokenizer.label(t), float(distances[t])) for t in nearest.tolist()]
