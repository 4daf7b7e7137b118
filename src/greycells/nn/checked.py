"""What the modules share: from a user's arguments to a checked call of the kernels, and back."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.utils.rnn import PackedSequence

from greycells.backends import DEVICES
from greycells.backends.protocol import Backend
from greycells.errors import InputError
from greycells.nn.batches import Batch, OneStep, batch_of, checked_resets
from greycells.nn.devices import is_captured, placement_of
from greycells.nn.function import Call, Fallback, Rates
from greycells.nn.replay import ReplayedCall, is_small
from greycells.nn.weights import ModuleStack

Sequential = Tensor | PackedSequence
Hidden = Tensor | Sequence[Tensor]  # a tensor if the cell has one state, else one for each

# Beside the modules and not in them, so that those pickle and copy as any other does.
_stacks: WeakKeyDictionary[torch.nn.Module, dict[Hashable, ModuleStack]] = WeakKeyDictionary()


class CheckedCall:
    """A module's arguments, once it is sure that the kernels may be given them.

    `build` makes the module's stack, and is called again only for another backend.
    """

    def __init__(
        self,
        module: Any,
        build: Callable[[Backend], ModuleStack],
        x: Sequential,
        hx: Hidden | None,
        weights: Sequence[Tensor],
        resets: Sequential | None = None,
    ) -> None:
        _check_eager()
        given, self.build, state = x, build, as_sequence(hx)
        if isinstance(module, torch.nn.RNNCellBase) and isinstance(x, Tensor):
            self.batch: Batch = OneStep(x)
        else:
            x, self.batch = batch_of(x, module.batch_first)
        self.resets = None if resets is None else checked_resets(resets, given)
        self.autocast = torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu")
        _check_alike([x, *state, *weights], self.autocast)
        if is_captured(x):  # every replay would drop the same units, and might read freed memory
            raise InputError("The kernels do not run in a CUDA graph. Call the module outside it.")
        placement = placement_of(x, self.autocast)
        self._call = Call if placement.device == "cpu" else ReplayedCall
        is_stock = isinstance(module, torch.nn.RNNBase)  # only a `TorchStack` records on the CPU
        if is_stock and placement.device == "cpu" and is_small(x, weights):
            placement, self._call = placement._replace(threads=1), ReplayedCall
        stacks = _stacks.get(module) or _stacks.setdefault(module, {})
        if placement not in stacks:
            stacks[placement] = build(placement.backend())
        self.layers = stacks[placement]

        if x.shape[-1] != module.input_size:
            raise InputError(
                f"input has {x.shape[-1]} features, but this module expects {module.input_size}. "
                f"Put the features on the last axis, or build it with input_size={x.shape[-1]}."
            )
        depth, shapes = self.layers.stack.depth, self.layers.state_shapes
        self.state_shapes = [self.batch.state_shape(depth, *shape) for shape in shapes]
        if hx is not None:
            _check_state(self.layers, self.state_shapes, state)
        _check_weights(self.layers, weights)
        self.x, self.initial, self.weights = x, list(map(self.batch.initial, state)), weights

    def run(
        self, rates: Rates, dtype: torch.dtype, fallback: Fallback | None = None
    ) -> tuple[Sequential, Hidden]:
        """The outputs and final state, as `dtype`. `rates` are the kinds of dropout in force."""
        # From PyTorch's generator, so that manual_seed and activation checkpointing repeat it.
        seed = int(torch.randint(2**62, (), device="cpu")) if any(rates) else None
        call = self._call(self.layers, self.batch, len(self.initial), rates, seed, fallback)
        if self.resets is not None:
            backend = self.layers.backend
            flags = self.resets.numpy(force=True).astype(backend.dtype, order="C")[..., None]
            call.resets = self.batch.strip(backend, flags)
        working = torch.float64 if self.x.dtype is torch.float64 else torch.float32
        initial = [state.flatten(2) for state in self.initial]
        first, *rest = _cast(call(*_cast([self.x, *initial, *self.weights], working)), dtype)
        rest = list(map(_unflattened, rest, self.layers.state_shapes))
        outputs, final = self.batch.result(first, rest)
        return outputs, as_hidden(final)


def as_sequence(hx: Hidden | None) -> Sequence[Tensor]:
    if hx is None:
        return ()
    return hx if isinstance(hx, tuple | list) else (hx,)


def as_hidden(states: Sequence[Tensor]) -> Hidden:
    return states[0] if len(states) == 1 else tuple(states)


def _unflattened(state: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The kernels hold each sequence's matrices in one row."""
    return state.reshape(*state.shape[:2], *shape) if len(shape) > 1 else state


def _cast(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    return [tensor if tensor.dtype is dtype else tensor.to(dtype) for tensor in tensors]


def is_eager() -> bool:
    return not (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._get_tracing_state()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    )


def _check_eager() -> None:
    if not is_eager():
        raise InputError(
            "The kernels do not run under torch.func, forward-mode differentiation or tracing. "
            "Call the module directly, and differentiate it with torch.autograd."
        )


PLAIN = (Tensor, torch.nn.Parameter)
_SINGLE_OR_LESS = {torch.float32, torch.bfloat16, torch.float16}


def _check_alike(tensors: Sequence[Tensor], autocast: bool) -> None:
    device = tensors[0].device
    for tensor in tensors:
        if type(tensor) not in PLAIN or tensor.layout is not torch.strided:
            raise InputError(f"The kernels read dense tensors, not this {type(tensor).__name__}.")
        if tensor.device != device:
            raise InputError(
                f"input is on {device}, but the state or a weight is on {tensor.device}. "
                "Move them to one device."
            )
    dtypes = {tensor.dtype for tensor in tensors}
    if dtypes <= _SINGLE_OR_LESS and (autocast or len(dtypes) == 1) and device.type in DEVICES:
        return
    if dtypes == {torch.float64} and device.type == "cpu":
        return
    raise InputError(
        f"The input, state and weights are {' and '.join(sorted(map(str, dtypes)))} on {device}. "
        "Give them all one floating-point dtype, on the CPU or, but for float64, on CUDA."
    )


def _check_state(
    layers: ModuleStack, expected: list[tuple[int, ...]], state: Sequence[Tensor]
) -> None:
    stack = layers.stack
    if [part.shape for part in state] != expected:
        raise InputError(
            f"hx must have a tensor for each of {', '.join(s.name for s in stack.cell.states)}, "
            f"with the shapes {expected}, but has {[tuple(part.shape) for part in state]}."
        )


def _check_weights(layers: ModuleStack, weights: Sequence[Tensor]) -> None:
    for (name, shape), weight in zip(layers.shapes.items(), weights, strict=True):
        if weight.shape != shape:
            raise InputError(
                f"{name} has shape {tuple(weight.shape)}, but the module was built for {shape}."
            )
