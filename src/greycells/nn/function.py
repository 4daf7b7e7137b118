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
from greycells.nn.weights import ModuleStack

Rates = tuple[float, float, float]  # dropout, recurrent dropout and zoneout
# The same work in PyTorch's own operations: (batch, x, initial, weights) to (outputs, *final).
Fallback = Callable[[Batch, Tensor, Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]

NO_FALLBACK = (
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


def needs_fallback(d_results: Sequence[Tensor | None]) -> bool:
    """Whether this backward pass is to be differentiated again, or is batched by vmap."""
    is_vmapped = not all(d is None or torch._C._has_storage(d) for d in d_results)
    return torch.is_grad_enabled() or is_vmapped


@dataclass(slots=True)
class Call:
    """A call's settings. Its tensors come separately: x, any initial states, and the weights."""

    layers: ModuleStack
    batch: Batch
    states: int  # how many initial states are among the tensors
    rates: Rates
    seed: int | None  # None if nothing is dropped
    fallback: Fallback | None
    resets: Array | None = None  # (positions, 1)

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        """The outputs, and then the final states."""
        if wants_gradients(*tensors):
            return Recurrence.apply(self, *tensors)  # type: ignore[no-untyped-call]
        return self.results(self.run(tensors))

    def run(self, tensors: Sequence[Tensor], wanted: Sequence[bool] = ()) -> Pass:
        """`wanted` says which of the tensors will get a gradient."""
        layers, (x, *rest) = self.layers, map(as_array, tensors)
        noise = (
            None
            if self.seed is None
            else Noise(RuntimeScalar(new_seed(np.random.default_rng(self.seed))), *self.rates)
        )
        with layers.bound(layers.values(rest[self.states :]), {}) as stack:
            return stack(
                Input(self.batch.strip(layers.backend, x)),
                self.batch.sequences,
                rest[: self.states] or None,
                saving=any(wanted),
                noise=noise,
                resets=self.resets,
                to_input=any(wanted[:1]),
            )

    def results(self, done: Pass) -> tuple[Tensor, ...]:
        outputs = self.batch.restore(self.layers.backend, done.outputs)
        return as_tensor(outputs), *map(as_tensor, done.final)

    def gradients(
        self, done: Pass, d_results: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        layers, backend = self.layers, self.layers.backend
        d_outputs, *d_final = (
            zeros(backend, *result.shape) if d is None else as_array(d)
            for d, result in zip(d_results, (done.outputs, *done.final), strict=True)
        )
        if d_results[0] is not None:
            d_outputs = self.batch.strip(backend, d_outputs)
        to_weights = any(wanted[1 + self.states :])
        gradients = layers.zeros() if to_weights else None
        d_x, d_initial = done.backward(d_outputs, d_final, gradients)
        arrays = [
            self.batch.restore(backend, d_x) if wanted[0] else d_x,
            *d_initial[: self.states],
            *(() if gradients is None else layers.gradients(gradients)),
        ]
        return [as_tensor(arrays[i]) if wants else None for i, wants in enumerate(wanted)]

    def fallback_gradients(
        self, tensors: Sequence[Tensor], d_results: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """Slower, but these can be differentiated again, and batched by vmap."""
        if self.fallback is None or self.seed is not None or self.resets is not None:
            raise RuntimeError(NO_FALLBACK)
        # Views, so that a tensor that is given twice, or computed from another, counts once.
        with torch.enable_grad():
            x, *rest = views = [tensor.view_as(tensor) for tensor in tensors]
            results = self.fallback(self.batch, x, rest[: self.states], rest[self.states :])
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


class _SavedPass(bytearray):
    """What the backward pass needs, tied to the memory of a one-byte tensor.

    Saving that tensor lets autograd free the pass when it frees all else: after the backward pass
    unless the graph is retained, and at once under activation checkpointing.
    """

    done: Pass
    addresses: list[int]  # of the tensors that the pass reads


_saved_passes: WeakValueDictionary[int, _SavedPass] = WeakValueDictionary()


class Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        saved = _SavedPass(1)
        saved.done = call.run(tensors, ctx.needs_input_grad[1:])
        saved.addresses = [tensor.data_ptr() for tensor in tensors]
        token = torch.frombuffer(saved, dtype=torch.uint8)
        _saved_passes[token.data_ptr()] = saved
        ctx.call = call
        ctx.save_for_backward(token, *tensors)
        ctx.set_materialize_grads(False)
        return call.results(saved.done)

    @staticmethod
    @uncompiled
    def backward(ctx: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        call, wanted = ctx.call, ctx.needs_input_grad[1:]
        token, *tensors = ctx.saved_tensors  # which refuses if one has been changed in place
        if needs_fallback(d_results):
            return None, *call.fallback_gradients(tensors, d_results, wanted)
        saved = _saved_passes.get(token.data_ptr())
        if saved is not None and saved.addresses == [tensor.data_ptr() for tensor in tensors]:
            done = saved.done
        else:  # hooks have moved the saved tensors, so the pass is gone
            done = call.run(tensors, wanted)
        return None, *call.gradients(done, d_results, wanted)
