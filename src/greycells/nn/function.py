"""A whole stack as one node of autograd's graph."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from greycells.backends.arrays import zeros
from greycells.backends.protocol import Array, RuntimeScalar
from greycells.backends.randomness import new_seed
from greycells.layers.direction import Input
from greycells.layers.noise import Noise
from greycells.layers.stack import Pass
from greycells.nn.batches import Batch
from greycells.nn.devices import as_array, as_tensor
from greycells.nn.weights import Network

Rates = tuple[float, float, float]  # dropout, recurrent dropout and zoneout
# The same work in PyTorch's own operations: (batch, x, initial, weights) to (outputs, *final).
Twin = Callable[[Batch, Tensor, Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]

NO_TWIN = (
    "The kernels have no second derivatives (create_graph=True) or batched gradients. "
    "greycells.nn.RNN, GRU and LSTM take them from PyTorch if there are no resets and no dropout; "
    "otherwise use torch.nn's module, or a loop of PyTorch operations."
)

Function = TypeVar("Function", bound=Callable[..., Any])


def uncompiled(function: Function) -> Function:
    """Have torch.compile call this as it is, and not try to trace the NumPy in it."""
    disabled = _disable_dynamo(function)  # its first call imports the compiler, slowly

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        return (disabled if "torch._dynamo" in sys.modules else function)(*arguments, **options)

    return cast(Function, call)


def wants_gradients(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def needs_twin(d_results: Sequence[Tensor | None]) -> bool:
    """Whether this backward pass is to be differentiated again, or is batched by vmap."""
    is_vmapped = not all(d is None or torch._C._has_storage(d) for d in d_results)
    return torch.is_grad_enabled() or is_vmapped


@dataclass(slots=True)
class Call:
    """All of a call but its tensors, which are x, any initial states, and the weights."""

    network: Network
    batch: Batch
    states: int
    rates: Rates
    seed: int | None  # None if nothing is dropped
    twin: Twin | None
    resets: Array | None = None  # (positions, 1)

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        """The outputs, and then the final states."""
        if wants_gradients(*tensors):
            return Recurrence.apply(self, *tensors)  # type: ignore[no-untyped-call]
        return self.results(self.run(tensors))

    def run(self, tensors: Sequence[Tensor], wanted: Sequence[bool] = ()) -> Pass:
        """`wanted` says which of the tensors will get a gradient."""
        network, (x, *rest) = self.network, map(as_array, tensors)
        noise = (
            None
            if self.seed is None
            else Noise(RuntimeScalar(new_seed(np.random.default_rng(self.seed))), *self.rates)
        )
        with network.lent(network.values(rest[self.states :]), {}) as stack:
            return stack(
                Input(self.batch.strip(network.backend, x)),
                self.batch.sequences,
                rest[: self.states] or None,
                saving=any(wanted),
                noise=noise,
                resets=self.resets,
                to_input=any(wanted[:1]),
            )

    def results(self, done: Pass) -> tuple[Tensor, ...]:
        outputs = self.batch.restore(self.network.backend, done.outputs)
        return as_tensor(outputs), *map(as_tensor, done.final)

    def gradients(
        self, done: Pass, d_results: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        network, backend = self.network, self.network.backend
        d_outputs, *d_final = (
            zeros(backend, *result.shape) if d is None else as_array(d)
            for d, result in zip(d_results, (done.outputs, *done.final), strict=True)
        )
        if d_results[0] is not None:
            d_outputs = self.batch.strip(backend, d_outputs)
        to_weights = any(wanted[1 + self.states :])
        added = network.zeros() if to_weights else None
        d_x, d_initial = done.backward(d_outputs, d_final, added)
        arrays = [
            self.batch.restore(backend, d_x) if wanted[0] else d_x,
            *d_initial[: self.states],
            *(() if added is None else network.gradients(added)),
        ]
        return [as_tensor(arrays[i]) if wants else None for i, wants in enumerate(wanted)]

    def gradients_by_twin(
        self, tensors: Sequence[Tensor], d_results: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """Slower, but these can be differentiated again, and batched by vmap."""
        if self.twin is None or self.seed is not None or self.resets is not None:
            raise RuntimeError(NO_TWIN)
        # Views, so that a tensor that is given twice, or computed from another, counts once.
        with torch.enable_grad():
            x, *rest = views = [tensor.view_as(tensor) for tensor in tensors]
            results = self.twin(self.batch, x, rest[: self.states], rest[self.states :])
        used = [(result, d) for result, d in zip(results, d_results, strict=True) if d is not None]
        found = iter(
            torch.autograd.grad(
                [result for result, _ in used],
                [view for view, wants in zip(views, wanted, strict=True) if wants],
                [d for _, d in used],
                create_graph=torch.is_grad_enabled(),
                allow_unused=True,
            )
        )
        return [next(found) if wants else None for wants in wanted]


class _Tape(bytearray):
    """What a pass keeps for the way back, tied to the memory of a one-byte tensor.

    Saving that tensor lets autograd free the pass when it frees all else: after the backward pass
    unless the graph is retained, and at once under activation checkpointing.
    """

    done: Pass
    addresses: list[int]  # of the tensors that it reads


_tapes: WeakValueDictionary[int, _Tape] = WeakValueDictionary()


class Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        tape = _Tape(1)
        tape.done = call.run(tensors, ctx.needs_input_grad[1:])
        tape.addresses = [tensor.data_ptr() for tensor in tensors]
        token = torch.frombuffer(tape, dtype=torch.uint8)
        _tapes[token.data_ptr()] = tape
        ctx.call = call
        ctx.save_for_backward(token, *tensors)
        ctx.set_materialize_grads(False)
        return call.results(tape.done)

    @staticmethod
    @uncompiled
    def backward(ctx: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        call, wanted = ctx.call, ctx.needs_input_grad[1:]
        token, *tensors = ctx.saved_tensors  # which refuses if one has been changed in place
        if needs_twin(d_results):
            return None, *call.gradients_by_twin(tensors, d_results, wanted)
        tape = _tapes.get(token.data_ptr())
        if tape is not None and tape.addresses == [tensor.data_ptr() for tensor in tensors]:
            done = tape.done
        else:  # hooks have moved the saved tensors, so the pass is gone
            done = call.run(tensors, wanted)
        return None, *call.gradients(done, d_results, wanted)
