"""An imported network. Each of its recurrent links is a strand."""

from dataclasses import replace
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.errors import InputError
from greycells.inspector.embeddings import embedding_map
from greycells.inspector.influence import Questions, Watch, by_copies, in_windows, of_length
from greycells.inspector.strand import Strand, Text
from greycells.inspector.subject import Subject
from greycells.inspector.subjects.inputs import numeric_sequences
from greycells.inspector.subjects.sequences import MOST_LINES, beginnings, output_lines
from greycells.layers.chain_pass import ChainPass
from greycells.layers.tape import Flow, Tape
from greycells.networks.activations import Activation
from greycells.networks.sequential import Affine, Flip, Recurrence, Softmax


class Imported(Subject):
    role = "imported network"
    wanted = "token ids, or numbers of the shape (time, features)"

    def run(self) -> None:
        self.model = chain = self.model.with_precision("float32")
        self.steps = self._read()
        self.rows = chain._batch(self.steps[None], None, None).rows
        self.stages = [
            replace(stage, layer=Watch(stage.layer))
            if isinstance(stage.link, Recurrence)
            else stage
            for stage in chain.stages
        ]
        self.outputs = self.forward(Tape(chain._backend), np.zeros(1, int)).value

        text = Text.of_numbers(self.steps.reshape(len(self.steps), -1))
        tokens = list(map(str, self.steps)) if chain.lookup else text.tokens
        self.strands = []
        for stage in self.stages:
            if isinstance(stage.link, Flip):
                tokens = tokens[::-1]
            elif isinstance(stage.link, Recurrence):
                order = -1 if stage.link.direction == "reverse" else 1  # shown as it is read
                name = f"link {len(self.strands)}, {stage.link}"
                x = np.ascontiguousarray(stage.layer.x[::order])
                self.strands.append(
                    Strand(name, stage.layer.stack, x, Text(tokens[::order], "numbers"))
                )

    def _read(self) -> Array:
        lookup = self.model.lookup
        steps = self.one_of(numeric_sequences(self.given, 1 if lookup else self.model.input_size))
        if lookup:
            if (steps != np.round(steps)).any():
                raise InputError("This network starts with an embedding. Give it whole token ids.")
            steps = steps[:, 0].astype(np.int64)
            steps = steps[steps != 0] if lookup.skips_zero else steps
        return self.cut(steps, *self.model.stacks)

    def forward(self, tape: Tape, which: Array) -> Flow:
        x = np.tile(self.rows, (len(which), 1))
        sequences = Sequences.equal(len(which), len(self.rows))
        initial = [part for stack in self.model.stacks for part in stack.start(len(which))]
        return ChainPass(tape, self.stages, Flow(x), sequences, initial).outputs

    def influence(self) -> dict[str, Any]:
        links, questions = self.model.links, self._questions()
        first = next(place for place, link in enumerate(links) if isinstance(link, Recurrence))
        link, rest = links[first], links[first + 1 :]
        is_stepwise = all(isinstance(later, Affine | Activation | Softmax) for later in rest)
        if link.direction == "forward" and is_stepwise:
            return in_windows(self.strands[0], self._through_the_rest(first + 1, questions))
        in_order = link.direction != "reverse" and rest.count(Flip()) % 2 == 0
        questions = questions._replace(by_step=questions.by_step and in_order)
        found = by_copies(self.forward, self.stages[first].layer, self.strands, questions)
        return found | {"sizes": found["sizes"][:, :: -1 if link.direction == "reverse" else 1]}

    def _questions(self) -> Questions:
        if not self.model.last_step_only:
            return of_length(self.outputs)
        largest = np.argsort(-self.outputs[0])[:MOST_LINES]
        slopes = largest[:, None] == np.arange(self.outputs.shape[1])
        return Questions("", [f"output {i}" for i in largest], np.zeros(len(largest), int), slopes)

    def _through_the_rest(self, first: int, questions: Questions) -> Questions:
        """The same questions of the stack's outputs, where what follows takes each step alone."""
        tape = Tape(self.model._backend, self.model._parameters.zeros())
        x = Flow(self.strands[0].outputs)
        done = ChainPass(tape, self.stages[first:], x, Sequences.equal(1, len(self.rows)), [])
        tape.send(done.outputs, questions.slopes.astype(np.float32))
        tape.backward()
        return questions._replace(slopes=done.gradient_of(x))

    def predictions(self) -> dict[str, Any]:
        if not self.model.last_step_only:
            return output_lines(self.outputs)
        steps = beginnings(len(self.steps), self.model.stacks)
        copies = np.repeat(self.steps[None], len(steps), axis=0)
        return output_lines(self.model(copies, lengths=steps + 1)[0], steps)

    def embeddings(self) -> dict[str, Any] | None:
        if not self.model.lookup:
            return None
        table = self.stages[0].layer.weight.of(self.model._parameters.values)
        return embedding_map(table, str, self.steps)
