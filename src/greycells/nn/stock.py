"""torch.nn's RNN, GRU and LSTM with another `forward`.

Their arguments, parameters and initialisation are inherited. So is the answer, or the error, for
any call that the kernels do not cover.
"""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from greycells.backends.protocol import Backend
from greycells.cells import find_cell
from greycells.errors import InputError
from greycells.interop.pytorch import LAYOUTS
from greycells.nn.batches import Batch, Packed
from greycells.nn.checked import Checked, Hidden, Sequential
from greycells.nn.function import uncompiled
from greycells.nn.tracing import Leaf
from greycells.nn.weights import Sizes, TorchWeights

Model = TypeVar("Model", bound=torch.nn.Module)


class _Kernels(Leaf, torch.nn.RNNBase):
    # Not looked up in torch.nn when needed, since a program may put our class in its place there.
    _plain_class: ClassVar[type[torch.nn.RNNBase]]

    @uncompiled
    def forward(self, input: Sequential, hx: Hidden | None = None) -> Any:
        weights = [getattr(self, name) for name in self._flat_weights_names]
        checked = self._covered(input, hx, weights)
        if checked is None:
            return self._plain_class.forward(self, input, hx)
        dropout = self.dropout if self.training and self.num_layers > 1 else 0.0
        return checked.run((dropout, 0.0, 0.0), self._result_dtype(checked), self._twin)

    def _covered(
        self, input: Sequential, hx: Hidden | None, weights: list[Tensor]
    ) -> Checked | None:
        if getattr(weights[0], "dtype", None) is not torch.float32:
            return None
        if hx is not None and isinstance(hx, Tensor) == (self.mode == "LSTM"):
            return None
        try:
            checked = Checked(self, self._network, input, hx, weights)
        except InputError:
            return None
        # A single step would not repay packing the weights.
        return checked if checked.batch.sequences.steps > 1 else None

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

    def __prepare_scriptable__(self) -> torch.nn.Module:
        """TorchScript gets PyTorch's own module, with these same attributes.

        PyTorch also leaves that in the eager model, so a call of it is sent back to this one.
        """
        plain: torch.nn.Module = object.__new__(self._plain_class)
        plain.__dict__ = vars(self)
        self._compiled_call_impl = self._compiled_call_impl or self._call_impl
        return plain


class RNN(_Kernels, torch.nn.RNN):
    """`torch.nn.RNN`, on the kernels."""

    _plain_class = torch.nn.RNN


class GRU(_Kernels, torch.nn.GRU):
    """`torch.nn.GRU`, on the kernels."""

    _plain_class = torch.nn.GRU


class LSTM(_Kernels, torch.nn.LSTM):
    """`torch.nn.LSTM`, on the kernels."""

    _plain_class = torch.nn.LSTM


def stock_copy(model: Model) -> Model:
    """A copy of a model, with torch.nn's own RNN, GRU and LSTM in place of these.

    It is for tools that know a module only by its exact class, such as `quantize_dynamic`.
    """
    model = copy.deepcopy(model)
    for module in model.modules():
        if isinstance(module, _Kernels) and type(module) in (RNN, GRU, LSTM):
            module.__class__ = module._plain_class  # type: ignore[assignment]
    return model
