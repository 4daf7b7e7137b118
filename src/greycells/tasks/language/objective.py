"""The language model's side of training: what is held out, the batches, and one step."""

from collections.abc import Mapping

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.backends.sequences import Sequences
from greycells.data.batches import (
    LONGEST_EXAMPLE,
    BpttBatches,
    Examples,
    Places,
    Spans,
    pairs_at,
    windows_of,
)
from greycells.networks.executor import Executor
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.tasks.language.network import with_loss
from greycells.tasks.language.schema import LanguageHyperparameters
from greycells.tasks.language.scoring import span_losses
from greycells.training.bptt import BpttObjective, own_rows
from greycells.training.objective import StepOutput
from greycells.training.ranks import current_ranks
from greycells.training.sampled_softmax import CandidateSampler, among
from greycells.training.validation import Comparison, Validation

VALIDATION_BLOCK = 256  # tokens
LEAST_GAIN = 0.01  # of the baseline's loss; less may be chance


def hold_out(
    spans: Spans, valid: Spans | None, hparams: LanguageHyperparameters, lines: bool
) -> tuple[Spans, Spans]:
    """The spans to train on, and those to validate on, which are spread from start to end.

    A text too short to spare any is validated on itself.
    """
    if not hparams.held_out and valid is None:
        return spans, spans.cut(LONGEST_EXAMPLE)
    block = LONGEST_EXAMPLE if lines else min(VALIDATION_BLOCK, max(16, hparams.held_out // 4))
    if valid is not None:
        valid = valid.cut(LONGEST_EXAMPLE if lines else VALIDATION_BLOCK)
        return spans, valid[valid.spread(hparams.validated)]
    if lines:
        chosen = spans.spread(hparams.held_out)
        return spans.without(chosen), spans[chosen].cut(block)
    count = max(1, hparams.held_out // block)
    starts = ((np.arange(count) + 0.5) * spans.tokens / count).astype(np.int64) - block // 2
    rest = np.append(0, starts + block)
    return (
        Spans(spans.ids, rest, np.append(starts, spans.tokens) - rest),
        Spans(spans.ids, starts, np.full(count, block)),
    )


def log_frequencies(counts: Array) -> Array:
    """Smoothed a little, so that a token which never came has one too."""
    return np.log((counts + 0.1) / (counts + 0.1).sum())


def _unigram_loss(spans: Spans, counts: Array) -> float:
    logs, bounds = log_frequencies(counts), zip(spans.starts + 1, spans.lengths, strict=True)
    return -float(sum(logs[spans.ids[at : at + n]].sum() for at, n in bounds)) / spans.tokens


class LanguageObjective:
    """`learner` may compute in bfloat16; `evaluator` is the same network in float32.

    Lines and overlapping windows are each read from a fresh state. Other text carries its state.
    """

    def __init__(
        self,
        learner: Executor,
        evaluator: Executor,
        spans: Spans,
        valid: Spans | None,
        hparams: LanguageHyperparameters,
        lines: bool,
        counts: Array,
    ) -> None:
        self.learner, self.parameters = with_loss(learner), learner.parameters
        self.evaluator, self.hparams, self.lines = evaluator, hparams, lines
        self.train, self.valid = hold_out(spans, valid, hparams, lines)
        self.is_held_out = bool(hparams.held_out) or valid is not None
        self.baseline_loss = _unigram_loss(self.valid, counts)
        self.ranks = current_ranks.get()
        self.sampler = CandidateSampler(counts, hparams.sampled) if hparams.sampled else None

        self.bptt: BpttObjective | None = None
        train, window, stride = self.train, hparams.window, hparams.stride
        if lines or stride:
            pieces = windows_of(train, window, stride) if stride else train.cut(window)
            self.examples = Examples(pieces, hparams.batch_size, hparams.seed)
        else:
            batches = BpttBatches(train, hparams.batch_size, window, hparams.seed)
            plans = [self.learner.plan()]
            self.bptt = BpttObjective(self.learner, plans, batches, self._read, self.validate)
        self.steps_per_epoch = (self.bptt or self.examples).steps_per_epoch

    def learn(self, step: int, rng: np.random.Generator, gradients: Array) -> StepOutput:
        if self.bptt:
            return self.bptt.learn(step, rng, gradients)
        batch = self.examples[step]
        lengths = batch.sequences.lengths
        share = self.ranks.share(lengths)
        steps = Steps(Sequences.end_to_end(lengths[share.rows]), lengths[: share.rows.start])
        inputs = own_rows(self._inputs(batch.tokens, batch.targets, rng), steps)
        tape, weight = Tape(self.learner.backend, gradients, rng), share.weight(lengths)
        (losses,) = self.learner.plan()(tape, *inputs).outputs
        tape.backward()
        return StepOutput(
            weight * float(np.asarray(losses.value).mean()),
            len(batch.tokens),
            tape.sparse_rows(),
            dict.fromkeys(self.parameters.declared, weight),
        )

    def _read(self, places: Places, rng: np.random.Generator) -> list[Tensor]:
        return self._inputs(*pairs_at(self.train.ids, places), rng)

    def _inputs(self, tokens: Indices, targets: Indices, rng: np.random.Generator) -> list[Tensor]:
        if not self.sampler:
            return [Tensor(tokens), Tensor(targets)]
        return [Tensor(tokens), among(self.sampler.draw(targets, rng), targets)]

    def validate(self) -> Validation:
        self.evaluator.parameters.assign(self.parameters.values)
        share = self.ranks.share(self.valid.lengths)
        nats = span_losses(self.evaluator, self.valid[share.rows]).sum() if share.counts else 0.0
        loss, baseline = self.ranks.total(nats) / self.valid.tokens, self.baseline_loss
        beats = loss < (1 - LEAST_GAIN) * baseline
        comparison = Comparison("loss", loss, "token frequencies alone", baseline, beats)
        return Validation(loss, comparison, self.is_held_out)

    def carried(self) -> dict[str, Array]:
        return self.bptt.carried() if self.bptt else {}

    def carry(self, arrays: Mapping[str, Array]) -> None:
        if self.bptt:
            self.bptt.carry(arrays)

    def forget(self) -> None:
        if self.bptt:
            self.bptt.forget()
