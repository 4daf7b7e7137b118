"""A PyTorch language model, tuned as its users would: fused AdamW, clipping, the state carried."""

import time

import numpy as np
import torch
from torch.nn import functional

MODULES = {"rnn": torch.nn.RNN, "gru": torch.nn.GRU, "lstm": torch.nn.LSTM}


class TorchModel(torch.nn.Module):
    def __init__(self, cell, vocabulary, embedding, hidden, layers=1, cutoffs=None):
        super().__init__()
        self.embedding = torch.nn.Embedding(vocabulary, embedding)
        self.recurrent = MODULES[cell](embedding, hidden, layers)
        self.adaptive = bool(cutoffs)
        if cutoffs:
            self.output = torch.nn.AdaptiveLogSoftmaxWithLoss(hidden, vocabulary, cutoffs)
        else:
            self.output = torch.nn.Linear(hidden, vocabulary)

    def forward(self, tokens, targets, state=None):
        """The mean loss of (time, batch) tokens, and the state. A target of -100 is padding."""
        outputs, state = self.recurrent(self.embedding(tokens), state)
        outputs, targets = outputs.flatten(0, 1), targets.flatten()
        state = tuple(s.detach() for s in state) if isinstance(state, tuple) else state.detach()
        if self.adaptive:
            return self.output(outputs, targets).loss, state
        return functional.cross_entropy(self.output(outputs), targets), state


def stepper(model, learning_rate=0.008, weight_decay=0.15):
    """A function that takes one training step."""
    weights = list(model.parameters())
    optimiser = torch.optim.AdamW(
        weights, learning_rate, (0.9, 0.99), weight_decay=weight_decay, fused=True
    )

    def step(tokens, targets, state=None, scale=1.0):
        optimiser.param_groups[0]["lr"] = learning_rate * scale
        loss, state = model(tokens, targets, state)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimiser.step()
        return state

    return step


def train(model, batches, seconds, carries=True, **settings):
    """Warm up over 2% of the time, and decay over the last 60%."""
    step, state, start = stepper(model, **settings), None, time.perf_counter()
    for tokens, targets in batches:
        done = (time.perf_counter() - start) / seconds
        if done >= 1:
            return
        state = step(
            tokens, targets, state if carries else None, min(done / 0.02, 1, (1 - done) / 0.6)
        )


def lanes(ids, batch, window):
    """Endless (window, batch) tokens and targets, each row reading on from its own place."""
    ids, size = torch.tensor(np.asarray(ids, np.int64)), len(ids) - 1
    places = torch.arange(window)[:, None] + torch.arange(batch) * (size // batch)
    while True:
        yield ids[places], ids[places + 1]
        places = (places + window) % size


@torch.inference_mode()
def carried_loss(model, ids):
    ids, state, total = torch.tensor(np.asarray(ids, np.int64))[:, None], None, 0.0
    for tokens, targets in zip(ids[:-1].split(1024), ids[1:].split(1024), strict=True):
        loss, state = model(tokens, targets, state)
        total += float(loss) * len(tokens)
    return total / (len(ids) - 1)
