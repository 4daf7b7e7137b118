"""Settings that follow from the size of the text and the time that there is."""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np

from greycells.data.batches import LONGEST_EXAMPLE, Spans
from greycells.networks.executor import Executor
from greycells.networks.operations.embedding import MOST_IN_TABLE
from greycells.networks.tracing import NetworkLike
from greycells.tasks.body import in_whole_heads
from greycells.tasks.language.network import Shape
from greycells.tasks.language.objective import LanguageObjective
from greycells.tasks.language.schema import LanguageHyperparameters
from greycells.training.sampled_softmax import FEWEST_TO_SAMPLE, usual_draws
from greycells.training.schedule import SHORT_MOMENTUM, Schedule, affordable_validations

FEWEST_TO_HOLD_OUT = 1_000  # tokens; a shorter text is learned by heart
MOST_EPOCHS, FEWEST_STEPS = 14, 300
USUAL_STEPS = 1_400  # a character model's batch grows only once there is time for so many
UNIT = 768  # tokens, of which such a batch has a multiple: two tiles of rows, of a long window
TOKENS_A_THREAD = 256  # four rows of a long window, with which a thread's tiles are nearly full


class Settings(Protocol):
    """What the user gave, with None for what is left to the data."""

    network: NetworkLike | None
    hidden_size: int | None
    embedding_size: int | None
    layers: int | None
    heads: int | None
    tied: bool | None
    dropout: float | None
    batch_size: int | None
    learning_rate: float | None
    window: int | None
    stride: int | None
    softmax: str
    epochs: float | None
    max_time: float | None


def seconds_to_spend(given: Settings, tokens: int) -> float:
    """On a slow CPU: a minute for a million tokens, and more for more, up to ten minutes."""
    return float(given.max_time or 60 * np.clip(math.sqrt(tokens / 1.1e6), 0.5, 10))


def choose_shape(given: Settings, vocabulary_size: int, tokens: int, flops: float) -> Shape:
    """As many units as the time can train and the text can fill."""
    large = vocabulary_size > MOST_IN_TABLE  # its input and its softmax then cost as much again
    by_time = (300 if large else 400) * (flops / 1.2e13) ** 0.28
    by_text = 96 * (tokens / 5e4) ** 0.3 * math.sqrt(3)
    units = min(by_time, by_text, 1024)
    # With time for many epochs, a second layer generalises better than a wider first one.
    has_time = flops / (18 * units**2 * tokens) >= 12
    layers = given.layers or (2 if has_time and not given.network else 1)
    units /= math.sqrt(2 * layers - 1)
    multiple = 64 if units > 112 else 32
    units = max(64, round(units / multiple) * multiple)
    hidden_size = given.hidden_size or in_whole_heads(units, given.heads)
    tied = given.tied
    if tied is None:  # sharing helps where examples are scarce, and hinders where time is
        tied = large and tokens < 1e6 and given.embedding_size in (None, hidden_size)
    is_wide = tied or large or given.network  # whose residual connections need equal widths
    embedding_size = given.embedding_size or (hidden_size if is_wide else min(hidden_size, 64))
    return Shape(vocabulary_size, int(embedding_size), int(hidden_size), int(layers), bool(tied))


def choose_hyperparameters(
    given: Settings,
    shape: Shape,
    network: Executor,
    spans: Spans,
    lines: bool,
    has_valid: bool,
    seed: int,
    flops: float,
    threads: int,
) -> LanguageHyperparameters:
    tokens, vocabulary_size = spans.tokens, shape.vocabulary_size
    samples = given.softmax == "sampled" or (
        given.softmax == "auto" and vocabulary_size >= FEWEST_TO_SAMPLE
    )
    sampled = usual_draws(vocabulary_size) if samples else 0
    epochs = given.epochs or flops / flops_per_token(network, sampled) / tokens
    is_characters = _is_characters(vocabulary_size, tokens, lines)
    is_long = is_characters and flops >= 8e11  # or there would be too few rows, or too few steps
    window, stride = choose_windows(tokens, given.window or (64 if is_long else None), given.stride)
    if lines:
        window, stride = int(given.window or LONGEST_EXAMPLE), None
    per_step = np.clip(tokens / 128, 256, 1024)
    if is_characters:
        by_time, by_text = min(epochs, MOST_EPOCHS) * tokens / USUAL_STEPS, tokens / 300
        most = min(by_time, by_text, max(2 * UNIT, TOKENS_A_THREAD * threads))
        per_step = UNIT * max(1, round(most / UNIT))
    batch_size = 2 * max(1, round(per_step / min(window, tokens / len(spans)) / 2))
    # One validation, which is exact but has no backward pass, may take a 200th of the run.
    affordable = flops / 200 / (flops_per_token(network, 0) / 3)
    validated = int(np.clip(min(max(tokens / 50, 8_192), affordable), 2_048, 65_536))
    holds_out = (
        not has_valid and tokens >= FEWEST_TO_HOLD_OUT and len(spans) >= (10 if lines else 1)
    )
    # Dropout grows with each doubling of the epochs. Words are rare, and so are overfitted sooner.
    from_epochs, slope, most = (4, 0.1, 0.12) if is_characters else (1.5, 0.06, 0.12)
    if vocabulary_size > MOST_IN_TABLE:
        from_epochs, slope, most = 1.2, 0.1, 0.3
    dropout = float(np.clip(slope * math.log2(epochs / from_epochs), 0, most))
    dropout *= holds_out or has_valid
    return LanguageHyperparameters(
        embedding_size=shape.embedding_size,
        hidden_size=shape.hidden_size,
        layers=shape.layers,
        tied=shape.tied,
        seed=seed,
        batch_size=int(given.batch_size or batch_size),
        window=window,
        stride=stride,
        dropout=round(dropout, 2) if given.dropout is None else float(given.dropout),
        sampled=sampled,
        held_out=min(validated, tokens // 12) if holds_out else 0,
        validated=validated,
    )


def _is_characters(vocabulary_size: int, tokens: int, lines: bool) -> bool:
    """Running text in small tokens, which needs a longer window and has quick steps."""
    return vocabulary_size <= MOST_IN_TABLE and tokens >= 1e5 and not lines


def choose_windows(tokens: int, window: int | None, stride: int | None) -> tuple[int, int | None]:
    """The window, and the stride where the text is too short to carry a state through."""
    window = int(min(window or (tokens if tokens <= 128 else 32), tokens))
    overlaps = stride or tokens < max(FEWEST_TO_HOLD_OUT, 16 * window)
    return window, int(stride or 1) if overlaps else None


def choose_schedule(
    given: Settings, objective: LanguageObjective, limit: int | None, flops: float
) -> Schedule:
    """`limit` is the number of steps that the user's `steps` and `epochs` allow, if any."""
    network, hparams = objective.evaluator, objective.hparams
    steps_per_epoch = objective.steps_per_epoch
    train, valid = objective.train, objective.valid
    per_step = (
        train.tokens / steps_per_epoch if objective.lines else hparams.batch_size * hparams.window
    )
    step_flops = per_step * flops_per_token(network, hparams.sampled)
    affordable = flops / step_flops
    steps: float | None = limit
    if steps is None:
        steps = max(FEWEST_STEPS, MOST_EPOCHS * train.tokens / per_step)
        steps = math.ceil(steps if given.max_time else min(steps, affordable))
    expected_steps = min(steps, affordable) if given.max_time else steps
    trained, validated = expected_steps * step_flops, valid.tokens * flops_per_token(network, 0)
    epochs = float(np.clip(expected_steps / steps_per_epoch, 1, 16))
    return Schedule(
        steps=int(steps),
        seconds=given.max_time and float(given.max_time),
        learning_rate=float(given.learning_rate or _learning_rate(objective, epochs)),
        weight_decay=0.05 * math.sqrt(epochs),
        max_precondition_size=int(min(1024, max(per_step, 256))),
        validations=affordable_validations(trained, validated, usual=4, most=20),
        momentum=SHORT_MOMENTUM,
        nesterov=True,
    )


def _learning_rate(objective: LanguageObjective, epochs: float) -> float:
    """Over many epochs, a high rate keeps a small character model from overfitting."""
    hparams, tokens = objective.hparams, objective.evaluator.graph.type_of("x").width
    if hparams.sampled:  # a rare word's rows have few updates
        return round(float(np.clip(0.015 / math.sqrt(epochs), 0.007, 0.012)), 4)
    if not _is_characters(tokens, objective.train.tokens, objective.lines):
        return 0.007
    rate = 0.005 * epochs**0.45 * (256 / hparams.hidden_size) ** 0.6
    return round(float(np.clip(rate, 0.004, 0.02)), 4)


def flops_per_token(network: Executor, sampled: int) -> float:
    """For training: each weight takes part in three products."""
    tokens, width = (network.graph.type_of(name).width for name in ("outputs", "hidden"))
    body = sum(math.prod(p.shape) for p in network.parameters.declared if not p.by_token)
    return 6.0 * (body + min(tokens, 1.3 * sampled or math.inf) * width)
