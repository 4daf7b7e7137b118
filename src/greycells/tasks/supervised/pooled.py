"""A task with one answer for each sequence, in which a reservoir answers beside the members."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from greycells.backends.protocol import Array
from greycells.checks import whole_number
from greycells.errors import InputError, spelled
from greycells.networks.executor import Executor
from greycells.tasks.supervised import reservoir
from greycells.tasks.supervised.hyperparameters import MOST_UNITS, Hyperparameters
from greycells.tasks.supervised.network import require_reservoir
from greycells.tasks.supervised.reading import Reader, as_items
from greycells.tasks.supervised.readout import fit_readout, prepare_reservoir
from greycells.tasks.supervised.task import Data, Supervised
from greycells.training.ensemble import Ensemble, Examples, HeldOut, Which
from greycells.training.estimator import Layout, Schema
from greycells.training.validation import Validation

SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)  # of the answer, for the members
USUAL_SHARE, PRIOR_STRENGTH = 0.3, 20.0  # of a normal prior on that share


@dataclass(kw_only=True, eq=False, repr=False)
class Pooled(Supervised[Data, Schema, Layout]):
    """`reservoir_size` is how many frozen filters read numeric sequences; 0 leaves them out."""

    fixed_by_init: ClassVar[tuple[str, ...]] = (*Supervised.fixed_by_init, "reservoir_size")

    reservoir_size: int | None = None

    reader_: Reader = field(init=False)

    def check(self) -> None:
        super().check()
        whole_number("reservoir_size", self.reservoir_size or 0, least=0, most=MOST_UNITS)

    def transform(self, X: Any) -> Array:
        """(examples, features): the vectors that the members make of each, side by side.

        They are what the last linear layers read, and serve for search, clustering or plots.
        """
        self._require_fitted()
        graph, items = self.executor_.graph, as_items(X)
        wanted = [graph.vertices[graph.value(f"{scope}output")].args[0] for scope in self._scopes]
        if graph.types[wanted[0]].axis.is_time:
            raise InputError("This model answers for each step, so a sequence has no one vector.")
        if not items:
            return np.zeros((0, sum(graph.types[value].width for value in wanted)), np.float32)
        return self._forward(Examples(self.reader_.encode(items)), wanted)

    def fit_transform(self, X: Any, y: Any, **options: Any) -> Array:
        """`fit`, and then `transform` the same examples."""
        items = as_items(X)
        return self.fit(items, y, **options).transform(items)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=["float32"])
        return tags

    @property
    def _starts_trained(self) -> bool:
        return bool(self.hyperparameters_.reservoir_size)

    def _choose(self, examples: Examples, valid: object, earlier: Self | None) -> Hyperparameters:
        if self.reservoir_size and not self._defaults(examples).length:
            raise InputError(
                f"{spelled('reservoir_size')} is for one answer to each numeric sequence. "
                "Leave it out."
            )
        return super()._choose(examples, valid, earlier)

    def _initialise(
        self, learner: Executor, rng: np.random.Generator, encoded: Examples, earlier: Self | None
    ) -> None:
        """The readout is solved here, once. Fine-tuning leaves the whole reservoir as it is."""
        super()._initialise(learner, rng, encoded, earlier)
        if not self.hyperparameters_.reservoir_size:
            return
        require_reservoir(learner.graph, self._scopes[0])
        hparams, targets = self.hyperparameters_, partial(self._readout_targets, encoded)
        with self._solving(learner) as ensemble:
            if not earlier:
                prepare_reservoir(ensemble, encoded, hparams)
            self._readout = fit_readout(ensemble, encoded, targets, hparams, bool(earlier))
        self._scale = self._best_scale(self._readout.outputs, encoded.answers[self._readout.which])
        self._on_valid: Array | None = None

    def _validator(self, learner: Executor, held_out: HeldOut) -> Callable[[], Validation]:
        """The loss is the members' own, since beside a good reservoir their progress is hidden."""
        validate = super()._validator(learner, held_out)
        if not self.hyperparameters_.reservoir_size:
            return validate
        return lambda: validate()._replace(loss=self._members_loss)

    def _held_out_outputs(self, ensemble: Ensemble, held_out: HeldOut) -> Array:
        """The members' outputs, blended with the reservoir's in the shares that validate best."""
        members = held_out.outputs(ensemble)
        if not self.hyperparameters_.reservoir_size:
            return members
        frozen, wanted = self._reservoir_outputs(ensemble, held_out), held_out.answers()
        scales = min(1.0, self._best_scale(members, wanted)), self._scale
        self._members_loss = self._mean_loss(scales[0] * members, wanted)
        examples = len(np.unique(np.concatenate(held_out.which))) * (not held_out.is_training_data)

        def blend(share: float) -> Array:
            return share * scales[0] * members + (1 - share) * scales[1] * frozen

        def cost(share: float) -> float:
            prior = PRIOR_STRENGTH * (share - USUAL_SHARE) ** 2
            loss = self._mean_loss(blend(share), wanted)
            return examples * self._negative_log_likelihood(loss) + prior

        share = min(SHARES, key=cost)
        ensemble.calibrate(members=share * scales[0], reservoir=(1 - share) * scales[1])
        return blend(share)

    def _reservoir_outputs(self, ensemble: Ensemble, held_out: HeldOut) -> Array:
        """For an example that the readout was fitted on, what a fit without it gives."""
        examples, which = held_out.examples, np.concatenate(held_out.which)
        if self._on_valid is None:
            known = dict(zip(*self._readout, strict=True)) if examples is held_out.training else {}
            if len(rest := np.setdiff1d(which, list(known))):
                found = ensemble.values(examples, [reservoir.OUTPUTS], rest)
                known.update(zip(rest, found, strict=True))
            self._on_valid = np.array([known[index] for index in which])
        return self._on_valid

    def _describe_network(self, learner: Executor) -> str:
        units, members = self.hyperparameters_.reservoir_size, super()._describe_network(learner)
        return f"{members[:-1]}, with a reservoir of {units:,} filters." if units else members

    @abstractmethod
    def _readout_targets(self, examples: Examples, which: Which) -> Array:
        """(examples, outputs), for least squares."""

    @abstractmethod
    def _mean_loss(self, outputs: Array, wanted: Array) -> float: ...

    def _negative_log_likelihood(self, loss: float) -> float:
        """For each example, and up to a constant, that this mean loss stands for."""
        return loss

    def _best_scale(self, outputs: Array, wanted: Array) -> float:
        """The factor that calibrates these outputs."""
        return 1.0
