"""A computation on tensors of fixed shapes, done once for each step, with states fed back."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.graph.node import CellError
from greycells.layers.parameters import Parameter, Parameters, uniform
from greycells.networks.operations.base import dotted
from greycells.networks.operations.instructions import FrameProgram, Map, Matrices, add_at
from greycells.networks.tape import Tape, Tensor
from greycells.networks.types import SHARED, State, Type, require_kind
from greycells.storage.structs import require, require_array

if TYPE_CHECKING:
    from greycells.backends.frames import FrameStage

FEWEST_COMPILED = 500  # instructions that NumPy would run one after another
MAX_ADDRESSES, MAX_GROUPS = 2**24, 2**15
MOST_AT_ONCE = 2**22  # numbers, of rows that do not depend on each other


class FrameWeights(NamedTuple):
    parameters: Parameters
    vectors: list[Parameter]
    matrices: dict[str, Parameter]


class Frame(FrameProgram, frozen=True):
    """A call with no backward pass uses the stream's kernels, if it repays compiling them."""

    recordable: ClassVar[bool] = False

    def type(self, x: Type) -> Type:
        require_kind("A frame", "numbers", x)
        require(x.axis.is_time or not self.carried, "A frame with states needs steps.")
        require(x.width == self.input_size and x.axis != SHARED, "A frame's input does not fit.")
        require_array("constants", self.constants, np.float32, None)
        require(self.constants[:1].tolist() == [0], "A frame's first constant is not zero.")
        require_array("results", self.results, np.int32, None)
        for each in self.instructions:
            require_array("operands", each.operands, np.int32, None, None, None)
            require(each.operands.size, "An index map is empty.")
            fits = isinstance(each, Map) or each.matrix_shape == self.matrix_shapes[each.matrix]
            require(each.nodes if isinstance(each, Map) else fits, "A matrix has two shapes.")
        groups = sum(len(i.operands) for i in self.instructions if not isinstance(i, Map))
        require(groups <= MAX_GROUPS, f"A frame has more than {MAX_GROUPS:,} matrix products.")
        if self.starts[-1] > MAX_ADDRESSES:
            raise CellError(
                f"A frame computes {self.starts[-1]:,} numbers, and the limit is {MAX_ADDRESSES:,}."
            )
        maps = [*(each.operands for each in self.instructions), self.results]
        for addresses, end in zip(maps, self.starts, strict=True):
            is_inside = addresses.size and 0 <= addresses.min() <= addresses.max() < end
            require(is_inside, "An index map reads what has not been computed.")
        return Type(self.output_size, x.axis)

    def declare(self, parameters: Parameters, x: Type) -> FrameWeights:
        if not isinstance(parameters.backend.empty(0), np.ndarray):
            raise CellError("The Frame operation of an imported graph runs only on the CPU.")
        vectors = [
            parameters.vector({dotted(self.name, name): uniform(0, 0)}, size)
            for name, size in self.vectors.items()
        ]
        matrices = {}
        for name, (groups, columns, depth) in self.matrix_shapes.items():
            pieces = {dotted(self.name, name): uniform(-(depth**-0.5), depth**-0.5)}
            matrices[name] = parameters.matrix(pieces, groups * columns, depth)
        return FrameWeights(parameters, vectors, matrices)

    def states(self, x: Type) -> list[State]:
        return [State(dotted(self.name, name), 1, size) for name, size in self.carried.items()]

    def arrays(self, weights: FrameWeights) -> tuple[Array, Matrices]:
        """All that lies before the input, in float64; and the matrices."""
        values = weights.parameters.values
        vectors = [vector.of(values)[0] for vector in weights.vectors]
        matrices = {
            name: matrix.of(values).reshape(self.matrix_shapes[name])
            for name, matrix in weights.matrices.items()
        }
        return np.concatenate([self.constants, *vectors], dtype=np.float64), matrices

    def stage(self, weights: FrameWeights, source: int = 0) -> "FrameStage":
        from greycells.networks.operations.frame_stage import frame_stage  # for a quick start-up

        return frame_stage(self, *self.arrays(weights), source)

    def forward(self, tape: Tape, weights: FrameWeights, x: Tensor, *state: Tensor) -> Tensor:
        sequences = x.steps.sequences
        passes = sequences.steps if self.carried else len(x.value) * self.starts[-1] // 2**12
        is_plain = not tape.records and tape.traces is None and x.steps.resets is None
        is_long = passes * len(self.instructions) >= FEWEST_COMPILED
        if is_plain and is_long and tape.backend.dtype == np.float32:
            return self._compiled(weights, x, state)
        run, dtype = _Run(self, weights, x, tape.traces is not None), tape.backend.dtype
        outputs, final = run.forward([part.value for part in state], tape.records)
        result = Tensor(outputs.astype(dtype), x.steps)
        result.state = [Tensor(part.astype(dtype)) for part in run.parts(final)]
        if tape.traces is not None:
            for name, (rows,) in zip(self.carried, run.parts(run.trace), strict=True):
                trace = Tensor(rows.astype(dtype), x.steps, row_shape=rows.shape[1:])
                tape.traces[dotted(self.name, name)] = trace

        def backward() -> None:
            d_final = [tape.gradient_of(part) for part in result.state]
            d_x, d_initial = run.backward(tape.gradient_of(result), d_final, tape.gradients)
            for tensor, gradient in zip((x, *state), (d_x, *run.parts(d_initial)), strict=False):
                tape.send(tensor, gradient.astype(dtype, order="C"))

        tape.record_step((result, *result.state), backward)
        return result

    def _compiled(self, weights: FrameWeights, x: Tensor, state: Sequence[Tensor]) -> Tensor:
        from greycells.backends.cpu.backend import CpuBackend
        from greycells.backends.cpu.frame import FrameRows

        backend = weights.parameters.backend
        assert isinstance(backend, CpuBackend)
        run = weights.parameters.derived(
            id(self), lambda: FrameRows(backend, self.stage(weights), "float32")
        )
        sequences = x.steps.sequences if self.carried else Sequences.equal(len(x.value), 1)
        final = [np.array(part.value[0], order="C") for part in state] or [
            np.zeros((sequences.batch, size), np.float32) for size in self.carried.values()
        ]
        outputs = run(sequences, x.value, final)
        return Tensor(outputs, x.steps, state=[Tensor(part[None]) for part in final])


class _Run:
    """One pass over a batch. Only the states are kept, and the backward pass computes the rest."""

    def __init__(self, frame: Frame, weights: FrameWeights, x: Tensor, traces: bool) -> None:
        self.frame, self.weights, self.x, self.steps = frame, weights, x.value, x.steps
        self.fixed, self.matrices = frame.arrays(weights)
        self.backend = weights.parameters.backend
        self.states_before: list[Array] = []
        self.trace = self._joined([], len(x.value) * traces)  # the states after each step

    def parts(self, state: Array) -> list[Array]:
        """From (rows, all the states) to a (1, rows, size) array for each."""
        return np.split(state[None], np.cumsum([*self.frame.carried.values()], dtype=int), 2)[:-1]

    def _joined(self, parts: list[Array], rows: int) -> Array:
        if parts:
            return np.concatenate(parts, axis=2, dtype=np.float64)[0]
        return np.zeros((rows, sum(self.frame.carried.values())))

    def _row_groups(self) -> Iterator[tuple[Array, Array, Array]]:
        """The positions that are computed together, their sequences, and where no reset is."""
        sequences, resets = self.steps.sequences, self.steps.resets
        if not self.frame.carried:
            largest = max((each.operands.size for each in self.frame.instructions), default=0)
            rows = 1 + MOST_AT_ONCE // (self.frame.starts[-1] + largest)
            for first in range(0, len(self.x), rows):
                positions = np.arange(first, min(first + rows, len(self.x)))
                yield positions, 0 * positions, np.ones((len(positions), 1))
            return
        for step in range(sequences.steps):
            running = np.flatnonzero(sequences.lengths > step)
            positions = sequences.starts[running] + step * sequences.stride
            keeps_state = np.ones((len(running), 1), bool)
            yield positions, running, keeps_state if resets is None else resets[positions] <= 0

    def _memory(self, positions: Array, state: Array) -> Array:
        frame = self.frame
        memory = np.empty((frame.starts[-1], len(positions)))
        memory[: frame.input_start] = self.fixed[:, None]
        memory[frame.input_start : frame.starts[0]] = np.hstack([self.x[positions], state]).T
        for start, each in zip(frame.starts, frame.instructions, strict=False):
            memory[start : start + each.size] = each.forward(self.backend, memory, self.matrices)
        return memory

    @np.errstate(all="ignore")
    def forward(self, initial: list[Array], saving: bool) -> tuple[Array, Array]:
        frame, state = self.frame, self._joined(initial, self.steps.sequences.batch)
        outputs = np.empty((len(self.x), frame.output_size))
        for positions, running, keeps_state in self._row_groups():
            before = np.where(keeps_state, state[running], 0)
            results = self._memory(positions, before)[frame.results].T
            outputs[positions], state[running] = np.hsplit(results, [frame.output_size])
            if saving:
                self.states_before.append(before)
            if self.trace.size:
                self.trace[positions] = state[running]
        return outputs, state

    @np.errstate(all="ignore")
    def backward(
        self, d_outputs: Array, d_final: list[Array], gradients: Array | None
    ) -> tuple[Array, Array]:
        frame, d_state = self.frame, self._joined(d_final, self.steps.sequences.batch)
        d_x, d_fixed = np.empty(self.x.shape), np.zeros_like(self.fixed)
        d_matrices = {name: np.zeros_like(matrix) for name, matrix in self.matrices.items()}
        passes = list(zip(self._row_groups(), self.states_before, strict=True))
        for (positions, running, keeps_state), before in reversed(passes):
            d_memory = np.zeros_like(memory := self._memory(positions, before))
            add_at(d_memory, frame.results, np.hstack([d_outputs[positions], d_state[running]]).T)
            for start, each in zip(frame.starts[-2::-1], frame.instructions[::-1], strict=True):
                gradient = d_memory[start : start + each.size]
                shares = each.backward(self.backend, memory, self.matrices, gradient, d_matrices)
                add_at(d_memory, each.operands, shares)
            d_fixed += d_memory[: frame.input_start].sum(axis=1)
            d_x[positions] = d_memory[frame.input_start : frame.state_start].T
            d_state[running] = keeps_state * d_memory[frame.state_start : frame.starts[0]].T
        if gradients is not None:
            ends = np.cumsum([len(frame.constants), *frame.vectors.values()])
            shares_of = dict(zip(self.weights.vectors, np.split(d_fixed, ends)[1:], strict=False))
            shares_of |= {self.weights.matrices[name]: d for name, d in d_matrices.items()}
            for parameter, share in shares_of.items():
                parameter.of(gradients)[...] += share.reshape(parameter.shape)
        return d_x, d_state
