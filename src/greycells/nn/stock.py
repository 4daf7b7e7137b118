"""torch.nn's RNN, GRU and LSTM, and their cells, with another `forward`.

Their arguments, parameters and initialisation are inherited. So is the answer, or the error, for
any call that the kernels do not cover.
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
from greycells.interop.pytorch import LAYOUTS
from greycells.nn.batches import Batch, Packed, checked_resets, is_one_step
from greycells.nn.checked import Checked, Hidden, Sequential, as_hidden, as_sequence
from greycells.nn.function import uncompiled
from greycells.nn.stepping import Step, captured_step
from greycells.nn.tracing import Leaf
from greycells.nn.weights import Sizes, TorchWeights, weight_of

Model = TypeVar("Model", bound=torch.nn.Module)

# With more weights for each row, comparing them costs a captured step more than it saves.
STEP_WEIGHTS = 50_000
_CELL_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _Stock(Leaf):
    # Not looked up in torch.nn when needed, since a program may put our class in its place there.
    _plain_class: ClassVar[type[torch.nn.Module]]
    mode: str

    def _network(self, backend: Backend) -> TorchWeights:
        raise NotImplementedError

    def _step(self, input: Any, hx: Any, weights: list[Tensor], resets: Any) -> Step | None:
        """A step with gradients is PyTorch's, so that it has second derivatives too."""
        given = input, *as_sequence(hx)
        if torch.is_grad_enabled() or (hx is not None and isinstance(hx, Tensor) == self._is_pair):
            return None
        is_large = weights[0].numel() + weights[1].numel() > STEP_WEIGHTS * input.shape[:-1].numel()
        if is_large and not isinstance(self, LSTM):  # PyTorch's LSTM packs them on every call
            return None
        return captured_step(
            self, given, weights, resets, partial(self._covered, input, hx, weights, resets)
        )

    @property
    def _is_pair(self) -> bool:
        return self.mode == "LSTM"

    def _covered(
        self, input: Sequential, hx: Hidden | None, weights: list[Tensor], resets: Any = None
    ) -> Checked | None:
        if getattr(weights[0], "dtype", None) is not torch.float32:
            return None
        if hx is not None and isinstance(hx, Tensor) == self._is_pair:
            return None
        try:
            return Checked(self, self._network, input, hx, weights, resets)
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


def _cleared(hx: Any, resets: Tensor) -> Any:
    """The state, with zeros in the rows that a single step resets."""
    cleared = [part.masked_fill(resets.unsqueeze(-1), 0) for part in as_sequence(hx)]
    return as_hidden(cleared) if cleared else None


class _Kernels(_Stock, torch.nn.RNNBase):
    @uncompiled
    def forward(
        self, input: Sequential, hx: Hidden | None = None, resets: Sequential | None = None
    ) -> Any:
        """Where `resets` is true, the state starts afresh before the step."""
        weights = [weight_of(self, name) for name in self._flat_weights_names]
        dropout = self.dropout if self.training and self.num_layers > 1 else 0.0
        checked = None
        if is_one_step(input, self.batch_first) and not self.bidirectional:
            if not dropout and (step := self._step(input, hx, weights, resets)):
                outputs, *final = step.forward((input, *as_sequence(hx)), resets)  # type: ignore[arg-type]
                return outputs, as_hidden(final)
            if resets is not None:
                hx = _cleared(hx, checked_resets(resets, input).flatten())
        elif resets is not None:  # which PyTorch's implementation does not have
            checked = Checked(self, self._network, input, hx, weights, resets)
        elif (checked := self._covered(input, hx, weights)) and checked.batch.sequences.steps < 2:
            checked = None
        if checked is None:
            return self._plain_class.forward(self, input, hx)
        return checked.run((dropout, 0.0, 0.0), self._result_dtype(checked), self._twin)

    def _network(self, backend: Backend) -> TorchWeights:
        name, blocks = LAYOUTS[self.mode]
        cell = find_cell(name).projected(self.proj_size) if self.proj_size else find_cell(name)
        sizes = Sizes(self.input_size, self.hidden_size, self.num_layers, bool(self.bidirectional))
        return TorchWeights(backend, cell, sizes, blocks, self.bias)

    def _result_dtype(self, checked: Checked) -> torch.dtype:
        x = checked.x
        if not checked.autocast:
            return x.dtype
        lowered = torch.get_autocast_dtype(x.device.type)
        if self.mode == "GRU" and x.is_cpu:  # PyTorch blends the old state in as it is
            return torch.promote_types(lowered, (checked.initial or [x])[0].dtype)
        return lowered

    def _twin(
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
        is_rollout = not (torch.is_grad_enabled() or torch.compiler.is_compiling())
        if is_rollout and type(input) is Tensor and 0 < input.dim() < 3:
            weights = [weight_of(self, name) for name in _CELL_WEIGHTS[: 4 if self.bias else 2]]
            if step := self._step(input, hx, weights, resets):
                return as_hidden(step.forward((input, *as_sequence(hx)), resets, first=1))
        if resets is not None:
            hx = _cleared(hx, checked_resets(resets, input))
        return self._plain_class.forward(self, input, hx)

    def _network(self, backend: Backend) -> TorchWeights:
        name, blocks = LAYOUTS[self.mode]
        sizes = Sizes(self.input_size, self.hidden_size, 1, False)
        return TorchWeights(backend, find_cell(name), sizes, blocks, self.bias)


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
