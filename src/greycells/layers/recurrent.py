"""`Recurrent`, the layer that users call: it checks their arrays and hides the padding."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from greycells.backends import make_backend
from greycells.backends.arrays import copied
from greycells.backends.protocol import Array
from greycells.cells import CellLike, find_cell
from greycells.checks import rate, whole_number
from greycells.errors import InputError
from greycells.graph.cell import MAX_SIZE, Cell
from greycells.graph.serialising import cell_from_json, cell_to_json
from greycells.graph.widths import Widths
from greycells.layers.arguments import checked_gradient, checked_input, checked_state
from greycells.layers.direction import Input
from greycells.layers.model import Model
from greycells.layers.noise import Noise
from greycells.layers.padding import Padding, as_floats, as_numbers
from greycells.layers.parameters import Parameters
from greycells.layers.route import Route
from greycells.layers.stack import MAX_LAYERS, Pass, Stack
from greycells.layers.stream import Stream
from greycells.storage.model_file import ModelFile, write_model

State = tuple[Array, ...]
Backward = Callable[..., tuple[Array, State, dict[str, Array]]]


class Recurrent(Model):
    """A stack of recurrent layers of any cell.

    `dropout` acts between layers, `recurrent_dropout` on the previous output with one mask for a
    whole sequence, and `zoneout` keeps units at their previous value; all three only in a call
    with `training=True`. `projection_size` passes the output through one more matrix. With
    `recompute_every`, `vjp` holds only so many steps at a time, and runs them again going back.
    `weights` is a state dict to start from. On any `device`, arrays come and go as NumPy's.
    """

    kind = "recurrent"

    def __init__(
        self,
        cell: CellLike,
        input_size: int,
        hidden_size: int,
        layers: int = 1,
        bidirectional: bool = False,
        *,
        projection_size: int | None = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        zoneout: float = 0.0,
        recompute_every: int | None = None,
        threads: int | None = None,
        precision: str = "float32",
        device: str = "cpu",
        seed: int | None = None,
        weights: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.cell = find_cell(cell)
        self.input_size = whole_number("input_size", input_size, most=MAX_SIZE)
        self.hidden_size = whole_number("hidden_size", hidden_size, most=MAX_SIZE)
        self.layers = whole_number("layers", layers, most=MAX_LAYERS)
        self.bidirectional = bool(bidirectional)
        self.projection_size = self.recompute_every = None
        if projection_size is not None:
            self.projection_size = whole_number("projection_size", projection_size, most=MAX_SIZE)
        if recompute_every is not None:
            self.recompute_every = whole_number("recompute_every", recompute_every)
        self.dropout = rate("dropout", dropout)
        self.recurrent_dropout = rate("recurrent_dropout", recurrent_dropout)
        self.zoneout = rate("zoneout", zoneout)
        self.threads, self.precision, self.device = threads, precision, device

        self._rng = np.random.default_rng(seed if seed is None else whole_number("seed", seed, 0))
        self._backend = make_backend(precision, threads, device)
        self._parameters = Parameters(self._backend)
        sizes = self.input_size, self.hidden_size, self.layers
        self._stack = Stack(self._parameters, self._projected_cell(), *sizes, self.bidirectional)
        if weights is None:
            self._parameters.initialise(self._rng)
        else:
            self._parameters.load(weights)
        self.output_size = self._stack.output_size

    def _projected_cell(self) -> Cell:
        if self.projection_size is None:
            return self.cell
        cell, sizes = self.cell.projected(self.projection_size), (self.input_size, self.hidden_size)
        Widths(self.cell).resolve(*sizes)  # the cell's own mistakes are not the projection's
        try:
            Widths(cell).resolve(*sizes)
        except InputError as error:
            raise InputError(
                f"The cell {cell.name} uses its previous output elementwise, so it cannot have "
                f"projection_size={self.projection_size}. Leave that out, or choose a cell that "
                "reads its output only through p.linear, such as lstm."
            ) from error
        return cell

    def __call__(
        self,
        x: ArrayLike,
        state: Sequence[ArrayLike] | None = None,
        lengths: ArrayLike | None = None,
        *,
        resets: ArrayLike | None = None,
        training: bool = False,
    ) -> tuple[Array, State]:
        """The outputs, (batch, time, output_size), and the state after each row's last step.

        x:       (batch, time, input_size)
        state:   one (layers * directions, batch, width) array for each of the cell's states
        lengths: (batch,), in any order. Outputs past a row's length are zero.
        resets:  (batch, time), true where the state starts afresh before the step
        """
        padding, result = self._run(x, state, lengths, resets, training)
        return np.asarray(padding.restore(result.outputs)), _on_host(result.final)

    def trace(
        self,
        x: ArrayLike,
        state: Sequence[ArrayLike] | None = None,
        lengths: ArrayLike | None = None,
        *,
        resets: ArrayLike | None = None,
        training: bool = False,
    ) -> tuple[Array, State, dict[str, Array]]:
        """As a call, and then every gate and state as (batch, time, width): "l0.forget", "l0.c"."""
        padding, result = self._run(x, state, lengths, resets, training, trace=True)
        traces = {name: np.asarray(padding.restore(rows)) for name, rows in result.traces.items()}
        return np.asarray(padding.restore(result.outputs)), _on_host(result.final), traces

    def vjp(
        self,
        x: ArrayLike,
        state: Sequence[ArrayLike] | None = None,
        lengths: ArrayLike | None = None,
        *,
        resets: ArrayLike | None = None,
        training: bool = False,
    ) -> tuple[Array, State, Backward]:
        """As a call, and then `backward(d_outputs, d_state=None) -> d_x, d_state, gradients`."""
        padding, result = self._run(x, state, lengths, resets, training, saving=True)
        way_back, shape = result.backward, (*padding.shape, self.output_size)

        def backward(
            d_outputs: ArrayLike, d_state: Sequence[ArrayLike] | None = None
        ) -> tuple[Array, State, dict[str, Array]]:
            d_outputs = checked_gradient(d_outputs, shape, self._backend)
            d_final = checked_state("d_state", d_state, [self._stack], shape[0])
            gradients = self._parameters.zeros()
            d_x, d_initial = way_back(padding.strip(d_outputs), d_final, gradients)
            named = self._parameters.named(np.asarray(gradients))
            return np.asarray(padding.restore(d_x)), _on_host(d_initial), named

        return np.asarray(padding.restore(result.outputs)), _on_host(result.final), backward

    def _run(
        self,
        x: ArrayLike,
        state: Sequence[ArrayLike] | None,
        lengths: ArrayLike | None,
        resets: ArrayLike | None,
        training: bool,
        trace: bool = False,
        saving: bool = False,
    ) -> tuple[Padding, Pass]:
        x = checked_input(x, self.input_size, self._backend)
        padding = Padding(self._backend, x.shape[0], x.shape[1], lengths)
        rows, initial = padding.strip(x), checked_state("state", state, [self._stack], len(x))
        if resets is not None:
            resets = as_floats("resets", as_numbers("resets", resets) != 0, self._backend)
            if resets.shape != padding.shape:
                raise InputError(f"resets has shape {resets.shape}, not x's {padding.shape}.")
            resets = padding.strip(resets[..., None])
        if saving:  # the way back reads these again, by when the caller may have reused them
            rows = copied(self._backend, rows) if lengths is None else rows
            initial = initial and [part.copy() for part in initial]
        rates = self.dropout, self.recurrent_dropout, self.zoneout
        return padding, self._stack(
            Input(rows),
            padding.sequences,
            initial,
            saving=saving,
            noise=Noise(self._rng, *rates) if training else None,
            resets=resets,
            trace=trace,
            segment=self.recompute_every,
        )

    def stream(self, **options: Any) -> Stream:
        """Today's weights, to be run a sample or a block at a time. `Stream` has the options."""
        route = Route(self.input_size)
        route.recurrent(self._stack)
        return Stream(route, **options)

    def state_dict(self) -> dict[str, Array]:
        """Copies of the weights, by names such as "l0.forget.weight"."""
        return self._parameters.named(np.array(self._parameters.values))

    def load_state_dict(self, arrays: Mapping[str, ArrayLike]) -> None:
        """Replace every weight. A missing or stray key, or a wrong shape, changes nothing."""
        self._parameters.load(arrays)

    def info(self) -> dict[str, Any]:
        settings = self._description()["settings"]
        return {"cell": self.cell.name, **settings, "parameters": self._parameters.count}

    def save(self, path: str | Path) -> None:
        write_model(path, self.kind, self._description(), self.state_dict())

    @classmethod
    def from_file(cls, file: ModelFile, threads: int | None = None) -> Recurrent:
        cell, settings = cell_from_json(file.description["cell"]), file.description["settings"]
        return cls(cell, **settings, threads=threads, weights=file.tensors)

    def _description(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in _SETTINGS}
        return {"cell": cell_to_json(self.cell), "settings": settings}

    def __reduce__(self) -> tuple[Any, ...]:
        file = ModelFile(self.kind, self._description(), self.state_dict())
        return Recurrent.from_file, (file, self.threads), {"_rng": self._rng}

    def __repr__(self) -> str:
        changed = [f"{name}={getattr(self, name)!r}" for name in _SETTINGS if getattr(self, name)]
        return f"Recurrent({self.cell.name!r}, {', '.join(changed)})"


def _on_host(state: Sequence[Array]) -> State:
    return tuple(map(np.asarray, state))


_SETTINGS = (
    *("input_size", "hidden_size", "layers", "bidirectional", "projection_size"),
    *("dropout", "recurrent_dropout", "zoneout", "recompute_every", "precision"),
)
