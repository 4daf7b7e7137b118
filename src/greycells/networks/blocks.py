"""The residual block that a linear recurrence needs around it to train well."""

from typing import Any, NamedTuple

from greycells.cells import linear_attention, state_space
from greycells.graph.cell import Cell
from greycells.graph.node import Node
from greycells.graph.operations import rms_norm, silu
from greycells.networks.language import NetworkParameters

HEAD_SIZE = 32  # units, so that a head's matrix stays in the processor's first cache


class Block(NamedTuple):
    """Mamba's block (Gu and Dao, 2023, figure 3), which the later cells' papers vary a little.

    expansion:  how many times wider the cell is than the block's input
    normalised: whether the cell's output is normalised before the gate
    has_heads:  whether it has several heads by default
    """

    cell: Cell
    expansion: int = 1
    normalised: bool = True
    has_heads: bool = True

    def __call__(
        self, p: NetworkParameters, x: Node, bidirectional: bool = False, **options: Any
    ) -> Node:
        """What to add to x. The `options` are those of `Recurrent`."""
        width = p.width(x)
        inner = self.expansion * width
        options.setdefault("heads", default_heads(width) if self.has_heads else 1)
        x = rms_norm(x) * p.vector("gain", init=1.0)
        u = p.linear("input", x, size=inner, bias=None)
        u = silu(p.conv("conv", u, inner, kernel=4, groups=inner, causal=not bidirectional))
        y = p.recurrent("scan", u, self.cell, inner, bidirectional=bidirectional, **options)
        gate = silu(p.linear("gate", x, size=p.width(y), bias=None))
        y = rms_norm(y) if self.normalised else y
        return p.linear("output", y * gate, size=width, bias=None)


BLOCKS = {
    block.cell: block
    for block in (
        Block(state_space.mamba, expansion=2, normalised=False),
        Block(state_space.mamba2),
        Block(state_space.lru, has_heads=False),
        Block(linear_attention.gated_deltanet),
        Block(linear_attention.mlstm),
        Block(linear_attention.rwkv7),
    )
}


def default_heads(width: int) -> int:
    """The most that share the units equally, and leave each at least `HEAD_SIZE`."""
    return next((heads for heads in range(width // HEAD_SIZE, 1, -1) if width % heads == 0), 1)
