"""A small call spends its time in Python. One whose shapes come again is captured and replayed."""

from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.networks.calling import Batch
from greycells.networks.executor import Executor
from greycells.networks.tape import Tape, Tensor

MOST_VALUES = 2**16  # of all the network's values together, which stay allocated
MOST_SHAPES = 8


class CapturedCalls:
    """For a network that reads one array of numbers, on the CPU."""

    def __init__(self, executor: Executor) -> None:
        self.executor, graph = executor, executor.graph
        is_suited = (
            executor.backend.dtype == np.float32
            and [graph.types[value].kind for value in graph.inputs] == ["numbers"]
            and isinstance(executor.backend.empty(0), np.ndarray)
            and executor.plan().recordable
        )
        self._most_rows = is_suited * MOST_VALUES // sum(found.width for found in graph.types)

    def __call__(self, x: Any, state: Any) -> tuple[list[Array], tuple[Array, ...]] | None:
        """The outputs and the final state; None if this call is not replayed."""
        given = (x, *state) if type(state) is tuple else (x,) if state is None else ()
        shapes = tuple([a.shape for a in given if type(a) is np.ndarray and a.dtype.kind == "f"])
        if len(shapes) != len(given) or not shapes or x.ndim != 3:
            return None
        if not 0 < x.shape[0] * x.shape[1] <= self._most_rows:
            return None
        # Taken out while it runs, so that no two threads share its arrays.
        # True stands for shapes that have come once, and are captured if they come again.
        calls: dict[object, _Call | bool] = self.executor.parameters.derived(self, dict)
        call = calls.pop(shapes, False)
        if call is True:
            call = _Call(self.executor, x, state)
        results = call(given) if call else None
        if len(calls) >= MOST_SHAPES:
            calls.clear()
        calls[shapes] = call or True
        return results


class _Call:
    def __init__(self, executor: Executor, x: Array, state: tuple[Array, ...] | None) -> None:
        backend, graph, plan = executor.backend, executor.graph, executor.plan()
        x = x.astype(np.float32, order="C")
        batch = Batch(graph, backend, x)
        initial = [part.copy() for part in batch.state("state", state, plan.states)]
        plan(Tape(backend), *batch.inputs)  # so that packing the weights is not captured too
        self._given = [x, *(batch.returned_state(initial, plan.states) if initial else ())]
        self._shapes = [
            (len(x), -1, found.width) if found.axis.is_time else (len(x), found.width)
            for found in map(graph.type_of, plan.wanted)
        ]

        def work() -> None:
            results = plan(Tape(backend), *batch.inputs, state=list(map(Tensor, initial)))
            self._state = batch.returned_state([part.value for part in results.state], plan.states)
            self._outputs = [output.value for output in results.outputs]

        self._replay = backend.repeatable(work)

    def __call__(self, given: tuple[Array, ...]) -> tuple[list[Array], tuple[Array, ...]]:
        for own, array in zip(self._given, given, strict=True):
            own[...] = array
        self._replay(1)
        outputs = [a.copy().reshape(s) for a, s in zip(self._outputs, self._shapes, strict=True)]
        return outputs, tuple([part.copy() for part in self._state])
