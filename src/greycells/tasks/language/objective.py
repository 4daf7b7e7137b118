"""The language model's side of training: what is held out, the batches, and one step."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from greycells.backends.protocol import Array, Indices, RuntimeScalar
from greycells.backends.randomness import new_seed
from greycells.data.batches import (
    LONGEST_EXAMPLE,
    Batch,
    Batches,
    BpttBatches,
    Examples,
    Spans,
    windows_of,
)
from greycells.layers.embedding import MOST_IN_TABLE
from greycells.layers.encoding import restart
from greycells.layers.noise import Noise
from greycells.layers.parameters import Parameter
from greycells.layers.softmax import Candidates
from greycells.tasks.language.network import Drill, Network
from greycells.tasks.language.schema import LanguageHyperparameters
from greycells.tasks.language.scoring import span_losses
from greycells.training.carrying import OwnRows
from greycells.training.objective import StepOutput
from greycells.training.ranks import current_ranks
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


def batches_of(spans: Spans, hparams: LanguageHyperparameters, lines: bool) -> Batches:
    if lines:
        return Examples(spans.cut(hparams.window), hparams.batch_size, hparams.seed)
    if hparams.stride:
        return Examples(
            windows_of(spans, hparams.window, hparams.stride), hparams.batch_size, hparams.seed
        )
    return BpttBatches(spans, hparams.batch_size, hparams.window, hparams.seed)


def log_frequencies(counts: Array) -> Array:
    """Smoothed a little, so that a token which never came has one too."""
    return np.log((counts + 0.1) / (counts + 0.1).sum())


def _unigram_loss(spans: Spans, counts: Array) -> float:
    logs, bounds = log_frequencies(counts), zip(spans.starts + 1, spans.lengths, strict=True)
    return -float(sum(logs[spans.ids[at : at + n]].sum() for at, n in bounds)) / spans.tokens


class LanguageObjective:
    """`network` learns, perhaps in bfloat16; `evaluator` is the same network in float32."""

    def __init__(
        self,
        network: Network,
        evaluator: Network,
        spans: Spans,
        valid: Spans | None,
        hparams: LanguageHyperparameters,
        lines: bool,
        counts: Array,
    ) -> None:
        self.network, self.evaluator, self.hparams, self.lines = network, evaluator, hparams, lines
        self.train, self.valid = hold_out(spans, valid, hparams, lines)
        self.is_held_out = bool(hparams.held_out) or valid is not None
        self.baseline_loss = _unigram_loss(self.valid, counts)
        self.parameters = network.parameters
        self.batches = batches_of(self.train, hparams, lines)
        self.steps_per_epoch = self.batches.steps_per_epoch
        self.ranks = current_ranks.get()
        self.own = OwnRows(self.ranks, hparams.batch_size)
        self.state = network.stack.start(self.own.count * isinstance(self.batches, BpttBatches))
        self.sampler = CandidateSampler(counts, hparams.sampled) if hparams.sampled else None
        self._drill: Drill | None = None

    def learn(self, step: int, rng: np.random.Generator, gradients: Array) -> StepOutput:
        whole = self.batches[step]
        lengths = whole.sequences.lengths
        share = self.ranks.share(lengths) if whole.carries is None else self.own.share
        candidates = self.sampler.draw(whole.targets, rng) if self.sampler else None
        batch, weight = whole.rows(share.rows), share.weight(lengths)
        losses = self._learn(batch, share.before(lengths), candidates, rng, gradients)
        return StepOutput(
            weight * float(losses.mean()),
            len(whole.tokens),
            self._rows_used(batch, candidates),
            dict.fromkeys(self.parameters.declared, weight),
        )

    def _learn(
        self,
        batch: Batch,
        first_row: int,
        candidates: Candidates | None,
        rng: np.random.Generator,
        gradients: Array,
    ) -> Array:
        network, dropout = self.network, self.hparams.dropout
        if batch.carries is not None:
            restart(network.stack, self.state, ~batch.carries)
            if network.shape.vocabulary_size <= MOST_IN_TABLE and not candidates:
                self._drill = self._drill or Drill(
                    network, batch.sequences, self.state, gradients, dropout, first_row
                )
                return self._drill(batch, rng)

        if candidates:
            places = candidates.tokens.searchsorted(batch.targets)
            batch = replace(batch, targets=places.astype(np.int32))
        noise = Noise(RuntimeScalar(new_seed(rng)), dropout, first_row=first_row)
        if batch.carries is None:
            return network.learn(batch, None, gradients, noise, candidates)[0]
        losses, self.state = network.learn(batch, self.state, gradients, noise, candidates)
        return losses

    def _rows_used(self, batch: Batch, candidates: Candidates | None) -> dict[Parameter, Indices]:
        embedding, softmax = self.network.embedding.weight, self.network.softmax.weight
        rows = {softmax: candidates.tokens} if candidates else {}
        if embedding.shape[0] > MOST_IN_TABLE and (embedding is not softmax or candidates):
            rows[embedding] = np.union1d(batch.tokens, rows.get(embedding, batch.tokens[:0]))
        return rows

    def validate(self) -> Validation:
        self.evaluator.parameters.assign(self.parameters.values)
        share = self.ranks.share(self.valid.lengths)
        nats = span_losses(self.evaluator, self.valid[share.rows]).sum() if share.counts else 0.0
        loss, baseline = self.ranks.total(nats) / self.valid.tokens, self.baseline_loss
        beats = loss < (1 - LEAST_GAIN) * baseline
        comparison = Comparison("loss", loss, "token frequencies alone", baseline, beats)
        return Validation(loss, comparison, self.is_held_out)

    def carried(self) -> dict[str, Array]:
        return self.own.whole(self._named_state())

    def carry(self, arrays: Mapping[str, Array]) -> None:
        self.own.fill(self._named_state(), arrays)

    def _named_state(self) -> dict[str, Array]:
        names = (state.name for state in self.network.cell.states)
        return {name: a for name, a in zip(names, self.state, strict=True) if a.size}

    def forget(self) -> None:
        restart(self.network.stack, self.state, slice(None))


class CandidateSampler:
    """Chooses the tokens that a sampled softmax scores (Jean et al., 2015).

    They are the batch's targets and others drawn by frequency. Lowering each one's logit by the
    log of its chance to be among them makes the small softmax estimate the full one.
    """

    def __init__(self, counts: Array, draws: int) -> None:
        flattened = (counts + 0.1) ** 0.75
        self.shares = counts / counts.sum()
        self.chances = np.minimum(1, draws * flattened / flattened.sum())
        self.bounds = np.cumsum(self.chances)

    def draw(self, targets: Indices, rng: np.random.Generator) -> Candidates:
        # A comb with a random offset hits each token with exactly its chance, in one pass.
        comb = np.arange(rng.random(), self.bounds[-1], 1.0)
        tokens = np.union1d(self.bounds.searchsorted(comb), targets).astype(np.int32)
        missed = (1 - self.chances[tokens]) * (1 - self.shares[tokens]) ** len(targets)
        return Candidates(tokens, -np.log1p(-missed).astype(np.float32)[:, None])
