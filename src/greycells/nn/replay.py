"""A call that keeps coming with the same shapes is recorded once, and replayed without Python.

For a small network, a call's thirty or forty launches take longer than its arithmetic. A recording,
which on a GPU is a CUDA graph, has fixed addresses, so inputs are copied in and results out. The
weights are read where they lie, so every change to them is seen.
"""

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from greycells.backends.cuda.replay import may_replay
from greycells.backends.protocol import Backend
from greycells.nn.batches import Packed
from greycells.nn.function import Call
from greycells.nn.weights import ModuleStack

REPEATS = 10  # equal calls in a row before one is recorded, which costs about as much as they do
SHARE_OF_MEMORY = 1 / 32  # for all recordings together: of the GPU's memory, or else of 4 GB
MOST_PRODUCTS = 2**22  # on the CPU; in a larger call, Python's share of the time is small
PACKING_STEPS = 16  # packing the weights and copying their gradients cost about so many steps

Result = TypeVar("Result")


def is_small(x: Tensor, weights: Sequence[Tensor]) -> bool:
    """Whether a call on the CPU is fastest when it is replayed, on one thread."""
    products = (x.shape[:-1].numel() + PACKING_STEPS) * sum(map(Tensor.numel, weights))
    return x.dtype is not torch.float64 and x.numel() > 0 and products <= MOST_PRODUCTS


class _Recorded(Generic[Result]):
    """A function of tensors. Each replay fills the tensors in `result` anew."""

    def __init__(
        self, backend: Backend, function: Callable[[Any], Result], like: Sequence[Tensor | None]
    ) -> None:
        with torch.inference_mode(False):  # or they could not be written outside that mode
            self.inputs = [t if t is None else t.new_empty(t.shape) for t in like]
            self._repeat = backend.repeatable(
                lambda: setattr(self, "result", function(self.inputs))
            )
        self.result: Result

    def replay(self, tensors: Sequence[Tensor | None]) -> None:
        for place, tensor in zip(self.inputs, tensors, strict=True):
            if place is not None and tensor is not None:
                place.copy_(tensor.detach())
        self._repeat(1)


class _Replay:
    """A forward pass, and a backward pass for each set of results that get gradients."""

    def __init__(
        self, call: Call, tensors: Sequence[Tensor], wanted: Sequence[bool], key: Hashable
    ) -> None:
        def forward(inputs: Sequence[Tensor]) -> tuple[Any, Sequence[Tensor]]:
            done = Call.run(call, [*inputs, *tensors[len(inputs) :]], wanted)
            return done, Call.results(call, done)

        self.key, self.bytes = key, _bytes_kept(call, tensors, wanted)
        self.forward = _Recorded(call.layers.backend, forward, tensors[: 1 + call.states])
        self.backward: dict[Hashable, _Recorded[Sequence[Tensor | None]]] = {}
        self.user: Callable[[], _Lease | None] = lambda: None


@dataclass
class _Lease:
    """While this lives, the replay's buffers hold its pass, and other calls run from Python."""

    replay: _Replay


@dataclass
class _History:
    key: Hashable = None
    repeats: int = 0
    replay: _Replay | None = None


# For each stack, the calls that want gradients and those that do not.
_histories: weakref.WeakKeyDictionary[ModuleStack, dict[bool, _History]] = (
    weakref.WeakKeyDictionary()
)
_lock = threading.Lock()


class ReplayedCall(Call):
    def run(self, tensors: Sequence[Tensor], wanted: Sequence[bool] = ()) -> Any:
        with _lock:
            replay = self._replay(tensors, wanted)
            lease = _Lease(replay) if replay and not replay.user() else None
            if lease:
                lease.replay.user = weakref.ref(lease)
        if not lease:
            return super().run(tensors, wanted)
        lease.replay.forward.replay(tensors[: 1 + self.states])
        return lease

    def results(self, done: Any) -> tuple[Tensor, ...]:
        if not isinstance(done, _Lease):
            return super().results(done)
        return tuple(tensor.clone() for tensor in done.replay.forward.result[1])

    def gradients(
        self, done: Any, d_results: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        if not isinstance(done, _Lease):
            return super().gradients(done, d_results, wanted)
        replay, absent = done.replay, tuple(d is None for d in d_results)
        if absent not in replay.backward:
            gradients = partial(super().gradients, replay.forward.result[0], wanted=wanted)
            replay.backward[absent] = _Recorded(self.layers.backend, gradients, d_results)
        replay.backward[absent].replay(d_results)
        return [d if d is None else d.clone() for d in replay.backward[absent].result]

    def _replay(self, tensors: Sequence[Tensor], wanted: Sequence[bool]) -> _Replay | None:
        x, weights = tensors[0], tensors[1 + self.states :]
        varies = self.seed is not None or self.resets is not None or isinstance(self.batch, Packed)
        if varies or not may_replay(x.device) or not all(map(Tensor.is_contiguous, weights)):
            return None
        layout = x.shape, self.batch.batch_first, self.states
        key = *layout, *wanted, *map(Tensor.data_ptr, weights)
        history = _histories.setdefault(self.layers, {}).setdefault(any(wanted), _History())
        history.key, history.repeats = key, history.repeats + 1 if key == history.key else 1
        if history.replay and history.replay.key == key:
            return history.replay
        if history.repeats != REPEATS:
            return None
        history.replay = None
        if _bytes_kept(self, tensors, wanted) <= _bytes_free(self.layers):
            history.replay = _Replay(self, tensors, wanted, key)
        return history.replay


def _bytes_kept(call: Call, tensors: Sequence[Tensor], wanted: Sequence[bool]) -> int:
    """An estimate: each matrix's inputs and outputs at each position, and copies of the weights.

    A forward pass alone keeps a third of that.
    """
    positions, weights = call.batch.sequences.positions, tensors[1 + call.states :]
    floats = sum(positions * sum(weight.shape) + 4 * weight.numel() for weight in weights)
    return 4 * floats // (1 if any(wanted) else 3)


def _bytes_free(layers: ModuleStack) -> float:
    replays = (history.replay for both in _histories.values() for history in both.values())
    total: int = getattr(layers.backend, "gpu_bytes", None) or 2**32
    return SHARE_OF_MEMORY * total - sum(replay.bytes for replay in replays if replay)
