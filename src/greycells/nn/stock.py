"""torch.nn's RNN, GRU and LSTM, and their cells, with another `forward`.

Their arguments, parameters and initialisation are inherited. So is the answer, or the error, for
any call that the kernels do not support.
"""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from greycells.backends.protocol import Backend
from greycells.cells import find_cell
from greycells.errors import InputError
from greycells.interop.gates import TORCH_CELLS, TORCH_ORDERS, TORCH_TENSORS
from greycells.nn.batches import Batch, Packed, checked_resets, is_one_step
from greycells.nn.checked import CheckedCall, Hidden, Sequential, as_hidden, as_sequence
from greycells.nn.function import uncompiled
from greycells.nn.stepping import captured_step
from greycells.nn.tracing import Leaf
from greycells.nn.weights import Sizes, TorchStack, weight_of

Model = TypeVar("Model", bound=torch.nn.Module)

# With more weights for each row, comparing them costs a captured step more than it saves.
# PyTorch's cells have less overhead than its layers, and its LSTM packs its weights on every call.
CELL_STEP_WEIGHTS, LAYER_STEP_WEIGHTS = 50_000, 150_000


class _Stock(Leaf):
    # Not looked up in torch.nn when needed, since a program may put our class in its place there.
    _plain_class: ClassVar[type[torch.nn.Module]]
    mode: str
    input_size: int
    hidden_size: int
    bias: bool

    def _new_stack(self, backend: Backend) -> TorchStack:
        name = TORCH_CELLS[self.mode]
        cell, sizes = find_cell(name), Sizes(self.input_size, self.hidden_size, 1, False)
        if isinstance(self, torch.nn.RNNBase):
            cell = cell.projected(self.proj_size) if self.proj_size else cell
            sizes = sizes._replace(layers=self.num_layers, bidirectional=bool(self.bidirectional))
        return TorchStack(backend, cell, sizes, TORCH_ORDERS[name], self.bias)

    def _is_narrow(self, input: Tensor, most: int) -> bool:
        """Whether the first layer has at most so many weights for each row of the input."""
        gates, reads = len(TORCH_ORDERS[TORCH_CELLS[self.mode]]), self.input_size + self.hidden_size
        return gates * self.hidden_size * reads * self.input_size <= most * input.numel()

    def _step(self, input: Any, hx: Any, names: Sequence[str], resets: Any) -> Sequence[Tensor]:
        """The results of a captured step, or nothing. A cell module returns only its states."""
        if not self._takes_state(hx):
            return ()
        given, weights = (input, *as_sequence(hx)), [weight_of(self, name) for name in names]
        check = partial(self._supported, input, hx, weights, resets)
        step = captured_step(self, given, weights, resets, check)
        is_cell = isinstance(self, torch.nn.RNNCellBase)
        return step.forward(given, resets, first=is_cell) if step else ()

    def _takes_state(self, hx: Hidden | None) -> bool:
        """An LSTM's state is a pair, and any other's is one tensor."""
        return hx is None or isinstance(hx, Tensor) != (self.mode == "LSTM")

    def _supported(
        self, input: Sequential, hx: Hidden | None, weights: list[Tensor], resets: Any = None
    ) -> CheckedCall | None:
        """None for a call that is left to PyTorch."""
        if getattr(weights[0], "dtype", None) is not torch.float32 or not self._takes_state(hx):
            return None
        try:
            return CheckedCall(self, self._new_stack, input, hx, weights, resets)
        except InputError:
            return None

    def __prepare_scriptable__(self) -> torch.nn.Module:
        """TorchScript gets PyTorch's own module, with these same attributes.

        PyTorch also leaves that in the eager model, so a call of it is sent back to this one.
        """
        plain: torch.nn.Module = object.__new__(self._plain_class)
        plain.__dict__ = vars(self)
        self._compiled_call_impl = self._compiled_call_impl or self._call_impl
        return plain


def _reset_state(hx: Any, resets: Tensor) -> Any:
    """The state, with zeros in the rows that a single step resets."""
    cleared = [part.masked_fill(resets.unsqueeze(-1), 0) for part in as_sequence(hx)]
    return as_hidden(cleared) if cleared else None


class _Kernels(_Stock, torch.nn.RNNBase):
    @uncompiled
    def forward(
        self, input: Sequential, hx: Hidden | None = None, resets: Sequential | None = None
    ) -> Any:
        """Where `resets` is true, the state starts afresh before the step."""
        dropout = self.dropout if self.training and self.num_layers > 1 else 0.0
        if is_one_step(input, self.batch_first) and not self.bidirectional:
            return self._one_step(input, hx, resets, dropout)
        weights = [weight_of(self, name) for name in self._flat_weights_names]
        checked: CheckedCall | None
        if resets is not None:  # which PyTorch's implementation does not have
            checked = CheckedCall(self, self._new_stack, input, hx, weights, resets)
        elif (
            not (checked := self._supported(input, hx, weights))
            or checked.batch.sequences.steps < 2
        ):
            return self._plain_class.forward(self, input, hx)
        return checked.run((dropout, 0.0, 0.0), self._result_dtype(checked), self._fallback)

    def _one_step(self, input: Any, hx: Hidden | None, resets: Any, dropout: float) -> Any:
        """A step with gradients is PyTorch's, so that it has second derivatives too."""
        may_capture = not (dropout or torch.is_grad_enabled())
        pays = may_capture and (self.mode == "LSTM" or self._is_narrow(input, LAYER_STEP_WEIGHTS))
        if pays and (results := self._step(input, hx, self._flat_weights_names, resets)):
            return results[0], as_hidden(results[1:])
        if resets is not None:
            hx = _reset_state(hx, checked_resets(resets, input).flatten())
        return self._plain_class.forward(self, input, hx)

    def _result_dtype(self, checked: CheckedCall) -> torch.dtype:
        x = checked.x
        if not checked.autocast:
            return x.dtype
        lowered = torch.get_autocast_dtype(x.device.type)
        if self.mode == "GRU" and x.is_cpu:  # PyTorch blends the old state in as it is
            return torch.promote_types(lowered, (checked.initial or [x])[0].dtype)
        return lowered

    def _fallback(
        self, batch: Batch, x: Tensor, initial: Sequence[Tensor], weights: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        depth = 2 * self.num_layers if self.bidirectional else self.num_layers
        widths = (self.proj_size or self.hidden_size, self.hidden_size)
        initial = initial or [x.new_zeros(depth, batch.sequences.batch, width) for width in widths]
        hx = initial if self.mode == "LSTM" else initial[0]
        operation = getattr(torch, self.mode.lower())
        options = weights, self.bias, self.num_layers, 0.0, True, self.bidirectional
        if isinstance(batch, Packed):
            return operation(x, batch.batch_sizes, hx, *options)
        return operation(x, hx, *options, batch.batch_first)


class RNN(_Kernels, torch.nn.RNN):
    """`torch.nn.RNN`, on the kernels."""

    _plain_class = torch.nn.RNN


class GRU(_Kernels, torch.nn.GRU):
    """`torch.nn.GRU`, on the kernels."""

    _plain_class = torch.nn.GRU


class LSTM(_Kernels, torch.nn.LSTM):
    """`torch.nn.LSTM`, on the kernels."""

    _plain_class = torch.nn.LSTM


class _CellKernels(_Stock, torch.nn.RNNCellBase):
    def forward(self, input: Tensor, hx: Hidden | None = None, resets: Tensor | None = None) -> Any:
        """`resets` has a boolean for each row: whether its state starts afresh before the step."""
        may_capture = not torch.is_grad_enabled() and type(input) is Tensor
        pays = may_capture and self._is_narrow(input, CELL_STEP_WEIGHTS)
        if pays and 0 < input.dim() < 3 and not torch.compiler.is_compiling():
            names = TORCH_TENSORS[: 4 if self.bias else 2]
            if states := self._step(input, hx, names, resets):
                return as_hidden(states)
        if resets is not None:
            hx = _reset_state(hx, checked_resets(resets, input))
        return self._plain_class.forward(self, input, hx)


class RNNCell(_CellKernels, torch.nn.RNNCell):
    """`torch.nn.RNNCell`, on the kernels."""

    _plain_class = torch.nn.RNNCell

    @property
    def mode(self) -> str:  # type: ignore[override]
        return f"RNN_{self.nonlinearity.upper()}"


class GRUCell(_CellKernels, torch.nn.GRUCell):
    """`torch.nn.GRUCell`, on the kernels."""

    _plain_class, mode = torch.nn.GRUCell, "GRU"


class LSTMCell(_CellKernels, torch.nn.LSTMCell):
    """`torch.nn.LSTMCell`, on the kernels."""

    _plain_class, mode = torch.nn.LSTMCell, "LSTM"


def stock_copy(model: Model) -> Model:
    """A copy of a model, with torch.nn's own modules in place of these.

    It is for tools that know a module only by its exact class, such as `quantize_dynamic`.
    """
    model = copy.deepcopy(model)
    for module in model.modules():
        if isinstance(module, _Stock) and type(module).__module__ == __name__:
            module.__class__ = module._plain_class  # type: ignore[assignment]
    return model
