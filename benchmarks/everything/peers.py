"""The same jobs in PyTorch, on networks as large, with greycells' own tokens and features."""

import os
from itertools import islice

import numpy as np
import torch
import torch_language
from torch_tasks import labelled, stepper, twin_of, untrained

from greycells.training.ensemble import Examples


def save(state, path):
    with open(path, "wb") as file:  # noqa: PTH123
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())


class Language:
    def __init__(self, model):
        self.plan = shape = model.hyperparameters_
        self.encode, self.steps = model.tokenizer_.encode, model.steps
        sizes = model.tokenizer_.size, shape.embedding_size, shape.hidden_size, shape.layers
        self.network = torch_language.TorchModel(model.cell_.name, *sizes)

    def fit(self, text):
        ids, step = self.encode(text), torch_language.stepper(self.network)
        batches = torch_language.lanes(ids, self.plan.batch_size, self.plan.window)
        for batch in islice(batches, self.steps):
            step(*batch)
        with torch.inference_mode():  # one validation, where greycells makes a dozen
            rows = max(1, self.plan.held_out // 256)
            self.network(*next(torch_language.lanes(ids, rows, min(256, len(ids) // 2))))

    def evaluate(self, text):
        return torch_language.carried_loss(self.network, self.encode(text))

    @torch.inference_mode()
    def generate(self, length, count=1):
        network, tokens, state = self.network, torch.zeros(1, count, dtype=torch.long), None
        for _ in range(length):
            outputs, state = network.recurrent(network.embedding(tokens), state)
            tokens = torch.multinomial(network.output(outputs[0]).softmax(-1), 1).T
            tokens.tolist()

    @torch.inference_mode()
    def lines(self, lines):
        ids = sorted((torch.tensor(self.encode(line)).long() for line in lines), key=len)
        for first in range(0, len(ids), 128):
            padded = torch.nn.utils.rnn.pad_sequence(ids[first : first + 128])
            self.network(padded, padded)


class Supervised:
    def __init__(self, model, *data):
        self.model, self.data, self.twin = model, data, twin_of(model)

    def fit(self):
        objective = untrained(type(self.model)(**self.model.get_params()), *self.data).objective
        examples, step, rng = objective.examples, stepper(self.twin), np.random.default_rng(0)
        for _ in range(self.model.steps):
            which = rng.choice(len(examples), objective.batch_size)
            step(self.twin.prepare(*labelled(examples, which)))
        self._forward(examples, np.arange(min(len(examples) // 10, 2000)), answers=True)

    def predict(self, *data):
        reader = getattr(self.model, "reader_", None)
        examples = Examples(reader.encode(data[0])) if reader else self.model._encode(data)
        self._forward(examples, np.arange(len(examples)), answers=False)

    @torch.inference_mode()
    def _forward(self, examples: Examples, which, answers):
        ranked = which[np.argsort(examples.inputs.sequences.lengths[which])]
        for piece in np.array_split(ranked, -(-len(ranked) // 128)):
            batch = labelled(examples, piece) if answers else [examples.inputs.take(piece)]
            self.twin.eval()(*self.twin.prepare(*batch))


@torch.inference_mode()
def effect(model, samples):
    units = model.hyperparameters_.hidden_size
    recurrent, output, state = torch.nn.LSTM(1, units), torch.nn.Linear(units, 1), None
    for block in torch.from_numpy(samples).split(16_384):
        outputs, state = recurrent(block, state)
        output(outputs).add_(block)
