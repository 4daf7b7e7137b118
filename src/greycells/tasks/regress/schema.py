"""What a regressor learns from its data before training, and how it reads `y`."""

from typing import Any, NamedTuple

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.storage.structs import require
from greycells.tasks.supervised.reading import InputSchema, Items, as_float64, as_items, same_length
from greycells.tasks.supervised.scaling import Scaling

MOST_OUTPUTS = 2_048  # that a row of y is suspected of holding; a longer one is a signal


class RegressSchema(InputSchema, frozen=True, kw_only=True):
    per_step: bool
    scalar: bool  # whether y had no axis for the outputs
    targets: Scaling

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.numbers or not self.per_step, "Texts have no steps to predict for")
        require(not (self.sound and self.per_step), "A recording has one answer")


class Paired(NamedTuple):
    """Each input, and its item of y."""

    items: Items
    answers: list[Array]

    @classmethod
    def of(cls, X: Any, y: Any) -> "Paired":
        items = as_items(X)
        try:
            rows = np.asarray(y) if hasattr(y, "columns") else y
            answers = [as_float64(row) for row in rows]
        except (TypeError, ValueError) as error:
            raise InputError(
                f"y must hold numbers: {error}. To predict labels, train a classifier."
            ) from None
        same_length(items, answers)
        return cls(items, answers)

    def is_per_step(self) -> bool:
        """Whether y has values for each step, where its shape can mean only one thing."""
        if self._first_misfit() is not None:
            return False
        shape, *others = {answer.shape for answer in self.answers}
        if not others and len(shape) == 1 and 1 < shape[0] <= MOST_OUTPUTS:
            raise InputError(
                f"y has the shape {(len(self.answers), *shape)}, and each sequence has {shape[0]} "
                "steps. Pass per_step=True if y has a value for each step, or per_step=False if "
                f"it has {shape[0]} outputs for each sequence."
            )
        return True

    def values(self, per_step: bool) -> Array:
        """(examples, outputs); or (positions, outputs) if per step, with NaN where unlabelled."""
        answers = self.answers
        if per_step and (index := self._first_misfit()) is not None:
            raise InputError(
                f"y[{index}] has the shape {answers[index].shape}, but this model predicts for "
                "each step. Give numeric sequences, and a value or a row of them for each step."
            )
        wanted = answers[0].shape[per_step:]
        for index, answer in enumerate(answers):
            if answer.shape[per_step:] != wanted or len(wanted) > 1 or not answer.size:
                raise InputError(
                    f"y[{index}] has the shape {answer.shape}. Each sequence needs as many values, "
                    "or as many rows of them as it has steps."
                )
        values = np.concatenate(answers) if per_step else np.array(answers)
        may_miss = per_step and not np.isnan(values).all(axis=0).any()
        is_wrong = np.isinf if may_miss else lambda answer: ~np.isfinite(answer)
        if is_wrong(values).any():
            index = next(i for i, answer in enumerate(answers) if is_wrong(answer).any())
            raise InputError(f"y[{index}] is missing or infinite. Leave that example out.")
        return values.reshape(len(values), -1)

    def _first_misfit(self) -> int | None:
        """The first item of y that is not as long as its sequence."""
        for index, (item, answer) in enumerate(zip(self.items, self.answers, strict=True)):
            if not isinstance(item, np.ndarray) or answer.shape[:1] != item.shape[:1]:
                return index
        return None
