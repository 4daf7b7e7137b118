"""The built-in cells. Each is only its equations, and runs exactly as a user's own would."""

import inspect
from collections.abc import Callable
from pathlib import Path

from greycells.cells.files import defined_in
from greycells.cells.gru import gru, gru_classic, gru_norm, mingru
from greycells.cells.linear_attention import gated_deltanet, mlstm, rwkv7
from greycells.cells.lstm import lstm, lstm_norm, lstm_peephole, slstm
from greycells.cells.rnn import indrnn, rnn, rnn_relu
from greycells.cells.state_space import lmu, lru, mamba, mamba2
from greycells.errors import InputError
from greycells.graph.cell import Cell
from greycells.graph.tracing import cell

CELLS = {
    built_in.name: built_in
    for family in (
        (rnn, rnn_relu, indrnn),
        (gru, gru_classic, gru_norm, mingru),
        (lstm, lstm_peephole, lstm_norm, slstm),
        (mamba, mamba2, lru, lmu),
        (gated_deltanet, mlstm, rwkv7),
    )
    for built_in in family
}

CellLike = Cell | str | Callable[..., object]


def find_cell(wanted: CellLike) -> Cell:
    """What a user means by a cell or its function, a built-in name, or "file.py:function"."""
    if isinstance(wanted, Cell):
        return wanted
    if inspect.isfunction(wanted):
        return cell(wanted)
    if isinstance(wanted, str) and wanted.lower() in CELLS:
        return CELLS[wanted.lower()]
    if isinstance(wanted, str) and ":" in wanted:
        file, _, function = wanted.rpartition(":")
        return find_cell(defined_in(Path(file), function, Cell, "cell"))
    raise InputError(
        f"There is no cell {wanted!r}. Choose one of {', '.join(CELLS)}, "
        "or give your own as file.py:function."
    )
