"""Write a Triton kernel as text: lines, blocks, and a graph's elementwise operations.

Only numbers go from a graph into the text, and never a name: a cell may come from any file.
"""

import hashlib
import linecache
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from greycells.graph.node import Node

_PRELUDE = """\
import triton
import triton.language as tl
from greycells.backends.cuda.functions import *
from greycells.backends.cuda.kernels import place

"""
_SPELLINGS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "maximum": "tl.maximum({}, {}, propagate_nan=tl.PropagateNan.ALL)",
    "minimum": "tl.minimum({}, {}, propagate_nan=tl.PropagateNan.ALL)",
    "abs": "tl.abs({})",
    "relu": "tl.maximum({}, 0.0, propagate_nan=tl.PropagateNan.ALL)",
    "exp": "tl.exp({})",
    "log": "tl.log({})",
    "sqrt": "tl.sqrt({})",
    "sin": "tl.sin({})",
    "cos": "tl.cos({})",
    "erf": "tl.erf({})",
    "tanh": "tanh({})",
    "sigmoid": "1.0 / (1.0 + tl.exp(-{}))",
    "softplus": "softplus({})",
    "stop_gradient": "{}",
    "if_positive": "tl.where({} > 0.0, {}, {})",
}


class Source:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 1
        self._names = count()

    def line(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    def let(self, expression: str) -> str:
        """The name of a new variable with this value."""
        name = f"v{next(self._names)}"
        self.line(f"{name} = {expression}")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    def evaluate(
        self, nodes: Iterable[Node], known: dict[Node, str], other: Callable[[Node], str]
    ) -> None:
        """Add the nodes, given in order, to `known`. `other` spells what is not elementwise."""
        for node in nodes:
            if node in known:
                continue
            if node.op in _SPELLINGS:
                known[node] = self.let(_SPELLINGS[node.op].format(*map(known.get, node.args)))
            elif node.op == "constant":
                known[node] = self.let(constant(node.detail))
            else:
                known[node] = self.let(other(node))

    def kernel(self, name: str, parameters: Sequence[str], varying: Sequence[str] = ()) -> Any:
        """Triton compiles anew for a number that is 1 or a multiple of 16, unless `varying`."""
        text = (
            f"{_PRELUDE}@triton.jit(do_not_specialize={list(varying)})\n"
            f"def {name}({', '.join(parameters)}):\n" + "".join(f"{line}\n" for line in self._lines)
        )
        # Triton reads a kernel's text through `inspect`, which looks in this cache before the disk.
        file = f"greycells_{hashlib.sha256(text.encode()).hexdigest()[:16]}.py"
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        module: dict[str, Any] = {"__name__": __name__}
        exec(compile(text, file, "exec"), module)
        return module[name]


def constant(value: float) -> str:
    return f"tl.full([1, 1], float('{float(value)}'), tl.float32)"
