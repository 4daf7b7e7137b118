"""Find the chain in a graph, whatever plumbing its exporter has put between the layers.

The graph is run on serial numbers in place of values. Transposing, reshaping and slicing then just
happen, and where a layer reads, the numbers that arrive say exactly what it is reading.
"""

from itertools import permutations
from typing import Any

import numpy as np
import onnx

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.interop.draft import Draft, at
from greycells.interop.from_onnx.file import Attributes, OnnxFile, called, declared_shape
from greycells.interop.from_onnx.plumbing import FOLDS, MOVES, Constants, slices
from greycells.interop.from_onnx.recurrent import OPERATORS, RecurrentNode, check_start
from greycells.interop.from_onnx.rowwise import ROWWISE, add_rowwise
from greycells.networks.sequential import AddInput, FinalOutput, LastStep, Link

_TO_THE_END = 2**31 - 1
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
_WHOLE = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)


class Walk:
    """One run of the graph, with its input `x` read as a `layout` such as "tbf".

    `current` numbers the chain's output so far: (batch, time, width), or (batch, width).
    """

    def __init__(
        self, file: OnnxFile, x: onnx.ValueInfoProto, layout: str, sizes: dict[str, int]
    ) -> None:
        self.file, self.x, self.layout, self.sizes = file, x, layout, dict(sizes)
        self.constants, self.draft = Constants(file), Draft()
        self.serials: dict[str, Array] = {}
        self.states: list[Array] = []  # every final state
        self.has_lengths: set[bool] = set()  # for each recurrent node
        self.count = self.progress = 0

    def finish(self) -> Draft:
        self._number_inputs()
        for node in self.file.nodes:
            self.progress += 1
            with at(called(node)):
                try:
                    self._visit(node)
                except (IndexError, ValueError) as error:
                    raise InputError(f"{error}".removesuffix(".") + ".") from error
        self.progress += 1
        self._read_outputs()
        reads_padding = False in self.has_lengths or LastStep() in self.draft.links
        if True in self.has_lengths and reads_padding:
            raise InputError("It has sequence_lens, yet reads the padding, which a chain cannot.")
        return self.draft

    def _fresh(self, name: str, *shape: int) -> Array:
        first = self.count
        self.count += self.constants.budget.spend(name, shape)
        return np.arange(first, self.count, dtype=np.int32).reshape(shape)

    def _number_inputs(self) -> None:
        """The main input gets the first numbers; then come the caller's states and lengths."""
        layout, declared = self.layout, dict(zip(self.layout, declared_shape(self.x), strict=True))
        first = next(node for node in self.file.nodes if node.op_type in OPERATORS)
        with at(called(first)):
            self.sizes["f"] = RecurrentNode(first, self.constants.find).input_size
        self.sizes = {axis: declared.get(axis, 1) or self.sizes[axis] for axis in "btf"}
        self.reads_tokens = self.x.type.tensor_type.elem_type in _WHOLE
        self.input = self.current = self._fresh(f"The input {self.x.name!r}", *self.sizes.values())
        self.ends: Array | None = None  # the last recurrent node's final output, while it is last
        axes = [*layout, *(axis for axis in "btf" if axis not in layout)]
        arranged = self.input.transpose(["btf".index(axis) for axis in axes])
        self.serials[self.x.name] = arranged.reshape(arranged.shape[: len(layout)])
        for other in self.file.inputs:
            if other.name != self.x.name:
                shape = [size or self.sizes["b"] for size in declared_shape(other)]
                self.serials[other.name] = self._fresh(f"The input {other.name!r}", *shape)
        self.callers = range(self.input.size, self.count)

    def _visit(self, node: onnx.NodeProto) -> None:
        operator, numbered = node.op_type, [name in self.serials for name in node.input]
        if operator in OPERATORS:
            return self._recurrent(node)
        if operator not in {*FOLDS, *ROWWISE}:
            raise InputError("A chain has no such operator.")
        inputs = [self._value(name) for name in node.input]
        if operator == "Shape" or (operator in FOLDS and not any(numbered)):
            self.constants.known |= zip(node.output, self.constants.run(node, inputs), strict=False)
            return None
        if operator in MOVES and (all(numbered) if operator == "Concat" else not any(numbered[1:])):
            results = self._moved(node, inputs)
        elif operator == "Cast":
            results = [self._cast(node, inputs[0])]
        elif operator == "Gather" and numbered == [False, True]:
            results = [self._embedding(node, *inputs)]
        elif operator == "Add" and all(numbered):
            results = [self._skip(*inputs)]
        elif operator in ROWWISE and sum(numbered) == 1:
            results = [self._rowwise(node, inputs, numbered.index(True))]
        else:
            raise InputError("It combines values in a way that a chain cannot.")
        self.serials |= zip(node.output, results, strict=False)
        return None

    def _value(self, name: str) -> Any:
        value = self.serials[name] if name in self.serials else self.constants.find(name)
        if name and value is None:
            raise InputError(f"Nothing before it gives {name!r}.")
        return value

    def _moved(self, node: onnx.NodeProto, inputs: list[Any]) -> list[Array]:
        if node.op_type == "Slice":  # x[:, :100] would leave a short trial whole
            for axis, part in slices(Attributes(node), *inputs[1:]):
                size = inputs[0].shape[axis]
                cuts = any(size < abs(n) < _TO_THE_END for n in (part.start, part.stop))
                if cuts or abs(part.step) > size:
                    raise InputError("It cuts at a fixed length, which a chain cannot.")
        return self.constants.run(node, inputs)

    def _cast(self, node: onnx.NodeProto, x: Array) -> Array:
        with Attributes(node) as attribute:
            attribute("saturate")
            is_whole = self._is_callers(x) or (self.reads_tokens and not self.draft.links)
            attribute.one_of("to", *(_FLOATS + _WHOLE if is_whole else _FLOATS))
        return x

    def _is_callers(self, x: Array) -> bool:
        self.constants.budget.spend("Its input", x.shape)
        return int(x.min()) in self.callers and int(x.max()) in self.callers

    def _embedding(self, node: onnx.NodeProto, table: Array, tokens: Array) -> Array:
        with Attributes(node) as attribute:
            attribute.one_of("axis", 0)
        rows = self._rows(tokens[..., None])
        if self.draft.links or table.ndim != 2 or table.dtype.kind != "f":
            raise InputError("It is not an embedding of the input.")
        self.draft.embedding(table)
        return self._advance(table.shape[1], rows)

    def _rowwise(self, node: onnx.NodeProto, inputs: list[Any], place: int) -> Array:
        rows, width = self._rows(inputs[place]), inputs[place].shape[-1]
        self.draft.width, self.draft.input_size = width, self.draft.input_size or width
        add_rowwise(self.draft, node, inputs, place, self.file.opset)
        return self._advance(self.draft.width, rows)

    def _skip(self, first: Array, second: Array) -> Array:
        x, y = sorted((first, second), key=np.max)
        rows = self._rows(y)
        features = self.input.reshape(-1, self.input.shape[-1])[:, : y.shape[-1]]
        if self.current.ndim != 3 or not np.array_equal(x, features[rows]):
            raise InputError("A chain can add only its input to a layer's output.")
        self.draft.add(AddInput())
        return self._advance(y.shape[-1], rows)

    def _candidates(self) -> list[tuple[Link | None, Array]]:
        """What the next layer may read, and the link that would lead to it."""
        found: list[tuple[Link | None, Array]] = [(None, self.current)]
        if self.current.ndim == 3:
            found.append((LastStep(), self.current[:, -1]))
        if self.ends is not None:
            found.append((FinalOutput(), self.ends))
        return found

    def _rows(self, x: Array) -> Array:
        """Move on to the candidate whose rows `x` holds. Returns which of them lies where."""
        rows = x.reshape(-1, x.shape[-1])
        order = np.argsort(rows[:, 0])
        for link, candidate in self._candidates():
            if np.array_equal(rows[order], candidate.reshape(-1, candidate.shape[-1])):
                if link:
                    self.draft.add(link)
                self.current = candidate
                return np.argsort(order).reshape(x.shape[:-1])
        raise InputError("It does not read the features of the layer before it.")

    def _advance(self, width: int, rows: Array) -> Array:
        self.current, self.ends = self._fresh("Its result", *self.current.shape[:-1], width), None
        return self.current.reshape(-1, width)[rows]

    def _recurrent(self, node: onnx.NodeProto) -> None:
        layer = RecurrentNode(node, self.constants.find)
        x = self._value(layer.x)
        x = x if layer.is_batch_first else x.swapaxes(0, 1)
        if layer.x not in self.serials or not np.array_equal(x, self.current):
            raise InputError("It does not read the sequence that the layer before it gives.")
        if x.shape[2] != layer.input_size:
            raise InputError(f"It reads {layer.input_size} features, but is given {x.shape[2]}.")
        self.progress += 1
        self._check_state_and_lengths(layer)
        self.has_lengths.add(layer.lengths in self.serials)
        layer.add_to(self.draft)

        batch, time, _ = x.shape
        y = self._fresh("Its result", batch, time, layer.directions, layer.hidden_size)
        states = [self._fresh("Its state", *y[:, 0].shape) for _ in ("h", "c")]
        self.current, self.ends = y.reshape(batch, time, -1), states[0].reshape(batch, -1)
        self.by_direction = y.transpose(1, 2, 0, 3)
        self.states += states
        results = [y, *states]
        if not layer.is_batch_first:
            results = [self.by_direction, *(state.swapaxes(0, 1) for state in states)]
        self.serials |= {name: r for name, r in zip(node.output, results, strict=False) if name}

    def _check_state_and_lengths(self, layer: RecurrentNode) -> None:
        for role, name in [*layer.starts.items(), ("sequence_lens", layer.lengths)]:
            value = self._value(name)
            if role in layer.starts:
                layer.check_state_shape(role, self.constants.shape_of(name))
            if name in self.serials:
                if not self._is_callers(value):
                    raise InputError(f"Its {role} is computed, which a chain cannot do.")
            elif role != "sequence_lens":
                check_start(role, value)
            elif name and (value != self.sizes["t"]).any():
                raise InputError("Fixed sequence_lens cannot be honoured. Make them an input.")

    def _is_state(self, name: str) -> bool:
        states = np.concatenate([state.ravel() for state in self.states])
        self.constants.budget.spend(f"The output {name!r}", [states.size + self._value(name).size])
        return name in self.serials and bool(np.isin(self.serials[name], states).all())

    def _read_outputs(self) -> None:
        """One output is the chain's, in any order of axes. Any others must be final states."""
        outputs = {out.name: self._value(out.name) for out in self.file.model.graph.output}
        others = [name for name in outputs if not self._is_state(name)]
        if not others:
            return self._read_states(outputs)
        value = outputs[others[0]]
        forms: list[tuple[Link | None, Array]] = []
        if self.ends is not None:
            forms.append((None, self.by_direction))
        forms += [
            (link, candidate.transpose(axes))
            for link, candidate in self._candidates()
            for axes in permutations(range(candidate.ndim))
        ]
        fitting = [(link, f) for link, f in forms if np.array_equal(f.ravel(), value.ravel())]
        if len(others) > 1 or not fitting or others[0] not in self.serials:
            raise InputError(f"Its output {others[-1]!r} is neither its last layer's nor a state.")
        link = min(fitting, key=lambda fit: fit[1].shape != value.shape)[0]
        if link:
            self.draft.add(link)
        return None

    def _read_states(self, outputs: dict[str, Array]) -> None:
        """With only final states for outputs, the chain's is the last layer's h."""
        ends, (name, first) = self.ends, next(iter(outputs.items()))
        if ends is None or not any(np.isin(ends, value).all() for value in outputs.values()):
            raise InputError("None of its outputs is its last layer's sequence or whole final h.")
        if len(outputs) == 1:
            by_direction = ends.reshape(len(ends), len(self.by_direction[0]), -1).swapaxes(0, 1)
            if not any(np.array_equal(first.ravel(), h.ravel()) for h in (ends, by_direction)):
                raise InputError(
                    f"Its only output, {name!r}, is not just its last layer's final h. "
                    "Export h_n[-1], or the sequence too."
                )
        self.draft.add(FinalOutput())
