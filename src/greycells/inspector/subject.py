"""A model with one input, whatever its task: what the report needs to know of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

from greycells.errors import InputError
from greycells.inspector.strand import Strand, most_steps
from greycells.layers.stack import Stack

S = TypeVar("S", bound=Any)


@dataclass(frozen=True)
class Request:
    input: Any  # None if there is none
    example: int = 0
    member: int = 0
    seed: int = 0


class Subject(ABC):
    """`notes` tell the reader what was cut or chosen. Influence is on the first strand's input."""

    role: ClassVar[str]
    wanted: ClassVar[str]  # the input, as an error asks for it

    strands: list[Strand]

    def __init__(self, model: Any, request: Request) -> None:
        if hasattr(model, "fit"):
            # A copy on the CPU, in which stacks can be watched without the user's noticing.
            model = type(model).from_file(model.to_file(), model.threads)
        self.model, self.request = model, request
        self.notes: list[str] = []
        members = model.info().get("members", 1)
        if request.member >= members:
            raise InputError(
                f"member is {request.member}, but this model has {members} network(s), "
                "counted from 0."
            )
        if members > 1:
            self.notes.append(
                f"This model is an ensemble of {members} networks. Predictions and training are "
                f"those of them all; the other views look inside member {request.member}."
            )
        self.run()

    @abstractmethod
    def run(self) -> None:
        """Read the input, and set `strands`."""

    @abstractmethod
    def influence(self) -> dict[str, Any]:
        """How much each input mattered to each prediction; see `influence.py`."""

    @abstractmethod
    def predictions(self) -> dict[str, Any]:
        """The answers, with the `kind` of picture that suits them."""

    def embeddings(self) -> dict[str, Any] | None:
        return None

    def for_others(self) -> Request:
        """The request that makes another model read what this one did."""
        return replace(self.request, member=0)

    @property
    def given(self) -> Any:
        if self.request.input is None:
            raise InputError(
                f"To inspect this {self.role}, give it {self.wanted}: as a FILE or --prompt on "
                "the command line, or as the argument of inspect."
            )
        return self.request.input

    @property
    def network(self) -> Any:
        return self.model.ensemble_.members[self.request.member]

    def one_of(self, examples: Sequence[S]) -> S:
        index = self.request.example
        if index >= len(examples):
            raise InputError(
                f"example is {index}, but the input has {len(examples):,} example(s), counted "
                f"from 0. This {self.role} needs {self.wanted}."
            )
        if len(examples) > 1:
            self.notes.append(f"The input has several examples. This is number {index}, from 0.")
        return examples[index]

    def cut(self, steps: S, *stacks: Stack) -> S:
        """As much of a sequence as a page can hold."""
        if not len(steps):
            raise InputError(f"The input is empty. Give {self.wanted}.")
        if len(steps) > (most := most_steps(stacks)):
            self.notes.append(f"The input was cut: only its first {most:,} steps are shown.")
        return steps[:most]
