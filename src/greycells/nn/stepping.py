"""A single step whose shapes come again, captured once and replayed on the CPU.

From Python, checking a step and packing its weights take many times longer than its arithmetic.
Here the weights stay packed. A change made through `.data` leaves no trace, so each call compares
them with a copy, byte for byte.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from greycells.backends import make_backend
from greycells.backends.protocol import Array, Backend
from greycells.layers.direction import Input
from greycells.layers.stack import Pass
from greycells.nn.checked import PLAIN, CheckedCall, is_eager
from greycells.nn.devices import as_array
from greycells.nn.function import NO_FALLBACK, needs_fallback, uncompiled, wants_gradients

MOST_SHAPES = 8  # for each module
MOST_PRODUCTS = 2**24  # a larger step gains more from threads than it loses by packing

_steps: WeakKeyDictionary[torch.nn.Module, dict[Hashable, "Step | None"]] = WeakKeyDictionary()


def captured_step(
    module: torch.nn.Module,
    given: Sequence[Any],
    weights: Sequence[Any],
    resets: Any,
    check: Callable[[], CheckedCall | None],
) -> "Step | None":
    """The captured step for the `given` input and states; None if the call is not to be replayed.

    `check` is called once for each set of shapes, when it comes for the second time.
    """
    key: list[Hashable] = []
    for tensor in given:
        if type(tensor) not in PLAIN or tensor.dtype is not torch.float32 or not tensor.is_cpu:
            return None
        key += tensor.shape, tensor.layout
    if not is_eager() or torch.is_autocast_enabled("cpu"):
        return None
    for weight in weights:
        if type(weight) is not torch.nn.Parameter or not weight.is_contiguous():
            return None
        key.append(weight.data_ptr())
    if resets is not None:
        if type(resets) is not Tensor:
            return None
        key += resets.shape, resets.dtype
    steps, shapes = _steps.get(module) or _steps.setdefault(module, {}), tuple(key)
    if step := steps.get(shapes):
        return step
    if shapes not in steps:
        if len(steps) >= MOST_SHAPES:
            steps.clear()
        steps[shapes] = None
    elif 0 < prod(given[0].shape[:-1]) * sum(map(Tensor.numel, weights)) <= MOST_PRODUCTS:
        checked = check()
        steps[shapes] = step = None if checked is None else Step(checked, given)
    return step


class _Captured:
    """Work that runs from Python the first time, which packs the weights, and is then replayed."""

    def __init__(self, backend: Backend, work: Callable[[], Any]) -> None:
        self._backend, self._work = backend, work
        self._replay: Callable[[int], None] | None = None
        self._result: Any = None

    def __call__(self) -> Any:
        if self._result is None:
            self._run()
            return self._result
        self._replay = self._replay or self._backend.repeatable(self._run)
        self._replay(1)
        return self._result

    def _run(self) -> None:
        self._result = self._work()


class Step:
    """Tensors have the user's shapes here. Nothing is saved: the backward pass steps once more."""

    def __init__(self, checked: CheckedCall, given: Sequence[Tensor]) -> None:
        # One thread, since any more of ours would compete with PyTorch's.
        self._layers = layers = checked.build(make_backend(threads=1))
        self._sequences, stack, x = checked.batch.sequences, layers.stack, given[0]
        rows, self._has_resets = self._sequences.batch, checked.resets is not None
        self._shapes = [(*x.shape[:-1], stack.output_size), *checked.state_shapes]
        states = [(stack.depth, rows, width) for width in stack.state_widths]
        self._given = _arrays((rows, x.shape[-1]), *states[: len(given) - 1])
        self._d_results = _arrays((rows, stack.output_size), *states)
        self._resets = _arrays((rows, 1))
        self._given_tensors = _tensors(self._given, [tensor.shape for tensor in given])
        self._d_tensors = _tensors(self._d_results, self._shapes)
        (self._resets_tensor,) = _tensors(self._resets, [x.shape[:-1]])
        self._weights = list(map(as_array, checked.weights))
        self._memory = [weight.data.cast("B") for weight in self._weights]
        self._copies: list[bytearray] = []
        self._lock = threading.Lock()

    def __call__(
        self, given: Sequence[Tensor], weights: Sequence[Tensor], resets: Tensor | None
    ) -> Sequence[Tensor]:
        """The output, and then the new states."""
        if wants_gradients(*given, *weights):
            return _Stepping.apply(self, resets, *given, *weights)  # type: ignore[no-untyped-call]
        return self.forward(given, resets)

    def forward(
        self, given: Sequence[Tensor], resets: Tensor | None, first: int = 0
    ) -> tuple[Tensor, ...]:
        """The results from the `first` on."""
        with self._lock:
            self._take(given, resets)
            return tuple(map(Tensor.clone, self._forward()[first:]))

    def backward(
        self, given: Sequence[Tensor], resets: Tensor | None, d_results: Sequence[Tensor]
    ) -> list[Tensor]:
        """The gradients of what was given, and then of the weights."""
        with self._lock:
            self._take(given, resets)
            for own, d_result in zip(self._d_tensors, d_results, strict=True):
                own.copy_(d_result)
            return list(map(Tensor.clone, self._backward()))

    def _take(self, given: Sequence[Tensor], resets: Tensor | None) -> None:
        if self._copies != self._memory:
            self._copies = list(map(bytearray, self._memory))
            self._values = self._layers.values(self._weights)
            self._packed: dict[Hashable, Any] = {}
            self._forward = _Captured(self._layers.backend, self._forward_work)
            self._backward = _Captured(self._layers.backend, self._backward_work)
        for own, tensor in zip(self._given_tensors, given, strict=False):
            own.copy_(tensor)
        if resets is not None:
            self._resets_tensor.copy_(resets)

    def _run(self, saving: bool) -> Pass:
        x, *state = self._given
        resets = self._resets[0] if self._has_resets else None
        with self._layers.bound(self._values, self._packed) as stack:
            return stack(Input(x), self._sequences, state or None, saving=saving, resets=resets)

    def _forward_work(self) -> list[Tensor]:
        done = self._run(saving=False)
        return _tensors([done.outputs, *done.final], self._shapes)

    def _backward_work(self) -> list[Tensor]:
        gradients, (d_outputs, *d_final) = self._layers.zeros(), self._d_results
        d_x, d_initial = self._run(saving=True).backward(d_outputs, d_final, gradients)
        d_given = _tensors([d_x, *d_initial], [tensor.shape for tensor in self._given_tensors])
        return d_given + _tensors(self._layers.gradients(gradients), self._layers.shapes.values())


def _arrays(*shapes: tuple[int, ...]) -> list[Array]:
    return [np.empty(shape, np.float32) for shape in shapes]


def _tensors(arrays: Sequence[Array], shapes: Iterable[Sequence[int]]) -> list[Tensor]:
    """The same memory, in these shapes."""
    with torch.inference_mode(False):  # or they could not be written outside that mode
        return [torch.from_numpy(a).view(shape) for a, shape in zip(arrays, shapes, strict=False)]


class _Stepping(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: Step, resets: Tensor | None, *tensors: Tensor) -> Any:
        ctx.step = step
        ctx.save_for_backward(resets, *tensors)
        return step.forward(tensors, resets)

    @staticmethod
    @uncompiled
    def backward(ctx: Any, *d_results: Tensor) -> tuple[Tensor | None, ...]:
        resets, *tensors = ctx.saved_tensors  # which refuses if one has been changed in place
        if needs_fallback(d_results):
            raise RuntimeError(NO_FALLBACK)
        return None, None, *ctx.step.backward(tensors, resets, d_results)
