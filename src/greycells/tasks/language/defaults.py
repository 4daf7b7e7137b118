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
    """A minute for a million tokens, and more for more, up to ten minutes."""
    return float(given.max_time or 60 * np.clip(math.sqrt(tokens / 1.1e6), 0.5, 10))


def choose_shape(given: Settings, vocabulary_size: int, tokens: int, flops: float) -> Shape:
    """As many units as the time can train and the text can fill."""
    by_time = 400 * (flops / 1.2e13) ** 0.28
    # With time for many epochs, a second layer generalises better than a wider first one.
    has_time = flops / (18 * by_time**2 * tokens) >= 8
    layers = given.layers or (2 if has_time and not given.network else 1)
    by_text = 96 * (tokens / 5e4) ** 0.3 * math.sqrt(3)
    units = min(by_time, by_text, 1024) / math.sqrt(2 * layers - 1)
    multiple = 64 if units > 112 else 32
    units = max(64, round(units / multiple) * multiple)
    hidden_size = given.hidden_size or in_whole_heads(units, given.heads)
    large = vocabulary_size > MOST_IN_TABLE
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
) -> LanguageHyperparameters:
    tokens, vocabulary_size = spans.tokens, shape.vocabulary_size
    # Characters need a longer window than words, and their steps are short beside the optimiser's.
    is_characters = vocabulary_size <= MOST_IN_TABLE and tokens >= 1e5 and not lines
    is_long = is_characters and flops >= 1.2e12  # or there would be too few steps
    window, stride = choose_windows(tokens, given.window or (64 if is_long else None), given.stride)
    if lines:
        window, stride = int(given.window or LONGEST_EXAMPLE), None
    per_row = min(window, tokens / len(spans))
    per_step = 1536 if is_long else np.clip(tokens / 128, 256, 1024)
    batch_size = 2 * max(1, round(per_step / per_row / 2))
    samples = given.softmax == "sampled" or (
        given.softmax == "auto" and vocabulary_size >= FEWEST_TO_SAMPLE
    )
    sampled = usual_draws(vocabulary_size) if samples else 0
    # One validation, which is exact but has no backward pass, may take a 200th of the run.
    affordable = flops / 200 / (flops_per_token(network, 0) / 3)
    validated = int(np.clip(min(max(tokens / 50, 8_192), affordable), 2_048, 65_536))
    holds_out = (
        not has_valid and tokens >= FEWEST_TO_HOLD_OUT and len(spans) >= (10 if lines else 1)
    )
    epochs = given.epochs or flops / flops_per_token(network, sampled) / tokens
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
    return Schedule(
        steps=int(steps),
        seconds=given.max_time and float(given.max_time),
        learning_rate=float(given.learning_rate or (0.012 if hparams.sampled else 0.007)),
        weight_decay=float(np.clip(0.05 * math.sqrt(expected_steps / steps_per_epoch), 0.05, 0.2)),
        max_precondition_size=int(min(1024, max(per_step, 256))),
        validations=affordable_validations(trained, validated, usual=4, most=20),
        momentum=SHORT_MOMENTUM,
        nesterov=True,
    )


def flops_per_token(network: Executor, sampled: int) -> float:
    """For training: each weight takes part in three products."""
    tokens, width = (network.graph.type_of(name).width for name in ("outputs", "hidden"))
    body = sum(math.prod(p.shape) for p in network.parameters.declared if not p.by_token)
    return 6.0 * (body + min(tokens, 1.3 * sampled or math.inf) * width)
