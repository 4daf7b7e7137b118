"""A bare `Recurrent`, which has outputs but no task."""

from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.inspector.influence import Watch, by_copies, in_windows, of_length
from greycells.inspector.strand import Strand, Text
from greycells.inspector.subject import Subject
from greycells.inspector.subjects.inputs import numeric_sequences
from greycells.inspector.subjects.sequences import output_lines
from greycells.layers.encoding import run_stack
from greycells.layers.tape import Flow, Tape


class Layer(Subject):
    role = "recurrent layer"
    wanted = "numbers of the shape (time, features)"

    def run(self) -> None:
        stack = self.model.executor.weights[1]
        steps = self.cut(self.one_of(numeric_sequences(self.given, self.model.input_size)), stack)
        x = np.ascontiguousarray(steps, np.float32)
        self.strands = [Strand("network", stack, x, Text.of_numbers(steps))]

    def influence(self) -> dict[str, Any]:
        (strand,) = self.strands
        questions = of_length(strand.outputs)
        if strand.is_one_way:
            return in_windows(strand, questions)
        watch: Any = Watch(strand.stack)

        def forward(tape: Tape, which: Array) -> Flow:
            x = Flow(np.tile(strand.x, (len(which), 1)))
            return run_stack(tape, watch, x, Sequences.equal(len(which), len(strand.x)))[0]

        return by_copies(forward, watch, self.strands, questions)

    def predictions(self) -> dict[str, Any]:
        return output_lines(self.strands[0].outputs)
