"""The setting `embeddings`, which the classifier and the tagger share."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from msgspec.structs import replace

from greycells.data.pretrained import load_pretrained
from greycells.errors import InputError, spelled
from greycells.networks.executor import Executor
from greycells.tasks.supervised.task import Data, Supervised
from greycells.tasks.supervised.words import PRETRAINED
from greycells.training.ensemble import Examples
from greycells.training.estimator import Layout, Schema


@dataclass(kw_only=True, eq=False, repr=False)
class WithEmbeddings(Supervised[Data, Schema, Layout]):
    """`embeddings` is a .vec or GloVe file, or a published model's folder or name.

    Its table becomes one of the network's weights, so a saved model needs it no longer.
    """

    unsaved: ClassVar[tuple[str, ...]] = (*Supervised.unsaved, "embeddings")

    embeddings: str | Path | None = None

    def check(self) -> None:
        super().check()
        if not isinstance(self.embeddings, str | PathLike | None):
            raise InputError(f"embeddings must be a name or a path, not {self.embeddings!r:.60}.")

    def _begin(self, earlier: Self | None) -> None:
        super()._begin(earlier)
        if earlier and self.embeddings and PRETRAINED not in earlier.executor_.graph.names:
            raise InputError(
                f"The earlier model has no pretrained vectors. Leave out {spelled('embeddings')}, "
                "or train a new model."
            )

    def _with_pretrained(self, schema: Any) -> Schema:
        """For `_study`: the schema, with the table's tokens added to its `words`."""
        if self.embeddings is not None:
            if schema.words is None:
                raise InputError(
                    f"{spelled('embeddings')} is for texts, not numbers. Leave it out."
                )
            vocabulary, self._table = load_pretrained(self.embeddings)
            schema = replace(schema, words=replace(schema.words, pretrained=vocabulary))
        return schema

    def _initialise(
        self, learner: Executor, rng: np.random.Generator, encoded: Examples, earlier: Self | None
    ) -> None:
        super()._initialise(learner, rng, encoded, earlier)
        if self.embeddings is not None and not earlier:
            weights = learner.parameters.named(learner.parameters.values)
            weights[f"{PRETRAINED}.weight"][...] = vars(self).pop("_table")
