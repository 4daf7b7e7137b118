"""What a user may say of each training example beside its answer: its weight, and its group."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.training.ensemble import Examples, Which


@dataclass(frozen=True)
class Weighting:
    weights: Array | None = None  # with a mean of 1
    groups: Which | None = None

    @classmethod
    def of(cls, count: int, sample_weight: Any, groups: Any) -> Self:
        """For so many examples."""
        for name, values in (("sample_weight", sample_weight), ("groups", groups)):
            if values is not None and (shape := np.asarray(values, object).shape) != (count,):
                raise InputError(
                    f"{name} must have one value for each of the {count:,} examples, but has the "
                    f"shape {shape}."
                )
        return cls(
            None if sample_weight is None else _weights(sample_weight),
            None if groups is None else _groups(groups),
        )

    @property
    def is_given(self) -> bool:
        return self.weights is not None or self.groups is not None

    def on(self, examples: Examples) -> Examples:
        if self.groups is not None:
            examples = replace(examples, groups=self.groups, fewest_groups=2)
        return examples if self.weights is None else replace(examples, weights=self.weights)


def _weights(given: Any) -> Array | None:
    """None if they are all alike."""
    import pandas as pd  # only now, since a model that predicts has no need of it

    weights = pd.to_numeric(pd.Series(list(given)), errors="coerce").to_numpy(float)
    for index in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise InputError(
            f"sample_weight[{index}] is {list(given)[index]}. Give finite numbers of at least 0."
        )
    if not weights.any():
        raise InputError("Every sample_weight is zero. Give some examples a weight above it.")
    weights = weights / weights.max()
    return None if (weights == 1).all() else weights / weights.mean()


def _groups(given: Any) -> Which:
    import pandas as pd

    numbers, _ = pd.factorize(np.asarray(given, object))
    if numbers.min() < 0:
        raise InputError(f"groups[{numbers.argmin()}] is missing. Name each example's group.")
    return numbers.astype(np.int64)
