"""One node as its operator's rule sees it, and the table of those rules."""

from collections.abc import Callable
from typing import Any

import onnx

from greycells.errors import InputError, spelled
from greycells.interop.from_onnx.file import Attributes, OnnxFile
from greycells.interop.limits import Budget
from greycells.interop.symbolic.symbol import Symbol, Value

Rule = Callable[..., Any]  # from a `Call` and the node's inputs to its output, or a list of them

RULES: dict[str, Rule] = {}


def rule(*operators: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


class Call(Attributes):
    def __init__(self, node: onnx.NodeProto, file: OnnxFile, budget: Budget) -> None:
        super().__init__(node)
        self.node, self.operator, self.file, self.budget = node, node.op_type, file, budget

    def argument(self, name: str, given: Value, default: Any = None) -> Any:
        """As Python's numbers. What is an input in newer opsets is an attribute in older ones."""
        return self(name, default) if given is None else constant(name, given).tolist()

    def check_size(self, *shape: int) -> None:
        self.budget.check("Its result", shape)

    def is_weight(self, place: int, value: Value) -> bool:
        """Whether an input is a stored tensor, and neither one number nor a mask of huge ones."""
        is_stored = self.node.input[place] in self.file.stored and not isinstance(value, Symbol)
        return is_stored and value.size > 1 and bool((abs(value) < 1e4).all())


def constant(name: str, value: Value) -> Any:
    if isinstance(value, Symbol):
        raise InputError(
            f"Its {name} is computed from an input, but must be constant. If that input never "
            f"changes, give its value with {spelled('fix')}."
        )
    return value
