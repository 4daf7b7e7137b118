"""The PyTorch module for any cell."""

from functools import partial
from operator import attrgetter

import torch

from greycells.backends.protocol import Backend
from greycells.cells import CellLike, find_cell
from greycells.errors import InputError
from greycells.models.recurrent import Recurrent as Layer
from greycells.nn.batches import is_one_step
from greycells.nn.checked import CheckedCall, Hidden, Sequential, as_hidden, as_sequence
from greycells.nn.function import uncompiled
from greycells.nn.stepping import captured_step
from greycells.nn.tracing import Leaf
from greycells.nn.weights import NamedStack, Sizes, weight_of


class Recurrent(Leaf):
    """A stack of any cell, which takes its inputs and returns its results as `torch.nn.GRU` does.

    A cell with several states takes and returns a tuple of them, as `torch.nn.LSTM` does. The
    parameters have the names, shapes and initialisation of `greycells.Recurrent`'s weights, such as
    `l0.forget.weight`, and the three kinds of dropout are as there.
    """

    heads = 1  # of a module that was pickled without them

    def __init__(
        self,
        cell: CellLike,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        heads: int = 1,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        recurrent_dropout: float = 0.0,
        zoneout: float = 0.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.cell = find_cell(cell)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.bidirectional, self.proj_size = batch_first, bidirectional, proj_size
        self.dropout, self.recurrent_dropout, self.zoneout = dropout, recurrent_dropout, zoneout
        self.heads = heads
        layer = self._new_layer()
        self.output_size = layer.output_size
        weights = layer.state_dict()
        self._names = list(weights)
        declared = layer.executor.parameters.declared
        frozen = {name for each in declared if not each.trainable for name in each.pieces}
        for name, values in weights.items():
            initial = torch.tensor(values, device=device, dtype=dtype or torch.get_default_dtype())
            self._register(name, torch.nn.Parameter(initial.contiguous(), name not in frozen))

    def _new_layer(self) -> Layer:
        """A layer checks the settings and draws the weights, from PyTorch's seed."""
        return Layer(
            *(self.cell, self.input_size, self.hidden_size, self.num_layers, self.bidirectional),
            heads=self.heads,
            projection_size=self.proj_size or None,
            dropout=self.dropout,
            recurrent_dropout=self.recurrent_dropout,
            zoneout=self.zoneout,
            seed=int(torch.randint(2**62, (), device="cpu")),
        )

    def _register(self, name: str, parameter: torch.nn.Parameter) -> None:
        *path, last = name.split(".")
        if taken := [part for part in (*path, last) if hasattr(torch.nn.Module(), part)]:
            raise InputError(
                f"The cell calls a weight {taken[0]!r}, a name that every torch.nn.Module has "
                "already. Give it another."
            )
        owner: torch.nn.Module = self
        for part in path:
            if not hasattr(owner, part):
                owner.add_module(part, torch.nn.Module())
            owner = getattr(owner, part)
        owner.register_parameter(last, parameter)

    def reset_parameters(self) -> None:
        with torch.no_grad():
            for name, values in self._new_layer().state_dict().items():
                attrgetter(name)(self).copy_(torch.from_numpy(values))

    def flatten_parameters(self) -> None:
        """Programs written for torch.nn's modules call this. Here there is nothing to do."""

    @uncompiled
    def forward(
        self, input: Sequential, hx: Hidden | None = None, resets: Sequential | None = None
    ) -> tuple[Sequential, Hidden]:
        """Where `resets` is true, the state starts afresh before the step."""
        weights = [weight_of(self, name) for name in self._names]
        check = partial(CheckedCall, self, self._new_stack, input, hx, weights, resets)
        rates = (self.dropout, self.recurrent_dropout, self.zoneout)
        rates = rates if self.training else (0.0, 0.0, 0.0)
        if is_one_step(input, self.batch_first) and not any(rates) and not self.bidirectional:
            given = input, *as_sequence(hx)
            if step := captured_step(self, given, weights, resets, check):
                outputs, *final = step(given, weights, resets)  # type: ignore[arg-type]
                return outputs, as_hidden(final)
        checked = check()
        return checked.run(rates, checked.x.dtype)

    def _new_stack(self, backend: Backend) -> NamedStack:
        cell = self.cell.projected(self.proj_size // self.heads) if self.proj_size else self.cell
        sizes = self.input_size, self.hidden_size, self.num_layers, bool(self.bidirectional)
        return NamedStack(backend, cell, Sizes(*sizes, self.heads))

    def __repr__(self) -> str:
        changed = [f"{name}={getattr(self, name)!r}" for name in _SETTINGS if getattr(self, name)]
        changed += [f"heads={self.heads}"] * (self.heads > 1)
        sizes = f"{self.input_size}, {self.hidden_size}, {self.num_layers}"
        return f"Recurrent({', '.join([repr(self.cell.name), sizes, *changed])})"


_SETTINGS = ("batch_first", "dropout", "bidirectional", "proj_size", "recurrent_dropout", "zoneout")
