"""Each task's network again in PyTorch. `prepare` pads a batch, and is left off the clock."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def layout(sequences):
    """Each (row, step)'s position, whether that is real, and the lengths."""
    lengths, steps = torch.tensor(sequences.lengths), torch.arange(sequences.steps)
    real = steps < lengths[:, None]
    return (torch.tensor(sequences.starts)[:, None] + steps) * real, real, lengths


def recur(module, x, lengths):
    if lengths.min() == lengths.max():
        return module(x)
    outputs, state = module(pack_padded_sequence(x, lengths, True, enforce_sorted=False))
    return pad_packed_sequence(outputs, batch_first=True)[0], state


class Reader(nn.Module):
    """The classifier's and the regressor's network; or, `per_word`, the tagger's."""

    def __init__(self, plan, features, outputs, words, per_word=False):
        super().__init__()
        size = plan.embedding_size if words else features
        units = plan.hidden_size
        self.per_word = per_word
        self.bag = nn.EmbeddingBag(features, size, mode="sum") if words else None
        self.recurrent = nn.GRU(size, units, plan.layers, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(plan.dropout)
        self.output = nn.Linear(2 * units + (size if per_word else 2 * units), outputs)

    def prepare(self, inputs, answers=None):
        if self.bag:
            order = np.argsort(inputs.positions, kind="stable")
            offsets = inputs.positions[order].searchsorted(np.arange(inputs.sequences.positions))
            x = inputs.features[order].astype(np.int64), offsets, inputs.scales[order]
        else:
            x = (inputs.values,)
        answers = getattr(answers, "values", answers)
        return (
            [*map(torch.tensor, x)],
            *layout(inputs.sequences),
            None if answers is None else torch.tensor(answers),
        )

    def forward(self, x, places, real, lengths, answers):
        x = self.dropout(self.bag(*x)) if self.bag else x[0]
        outputs, ends = recur(self.recurrent, x[places], lengths)
        if self.per_word:
            result = self.output(torch.cat([x, self.dropout(outputs[real])], 1))
        else:
            largest = outputs.masked_fill(~real[..., None], -1e30).amax(1)
            result = self.output(self.dropout(torch.cat([largest, ends[-2], ends[-1]], 1)))
        if answers is None:
            return result
        if answers.is_floating_point():
            return functional.mse_loss(result, answers)
        return functional.cross_entropy(result, answers.long())


class ResidualForecaster(nn.Module):
    def __init__(self, plan, framing, features):
        super().__init__()
        self.framing, self.rate = framing, plan.dropout
        self.recurrent = nn.GRU(features, plan.hidden_size, plan.layers, batch_first=True)
        self.heads = nn.Linear(plan.hidden_size, framing.segment + 1)
        self.skip = nn.Linear(framing.lookback + framing.ahead, framing.horizon)

    def prepare(self, batch, answers=None):
        segments = batch.segments.reshape(batch.sequences.batch, -1, batch.segments.shape[1])
        return (
            torch.tensor(segments),
            torch.tensor(batch.line),
            None if answers is None else torch.tensor(answers),
        )

    def forward(self, segments, line, residuals):
        outputs = self.recurrent(functional.dropout(segments, self.rate / 2, self.training))[0]
        heads = self.heads(
            functional.dropout(outputs[:, self.framing.past :], self.rate, self.training)
        )
        forecast = heads[..., 1:].flatten(1)[:, : self.framing.horizon] + self.skip(line)
        return forecast if residuals is None else functional.huber_loss(forecast, residuals)


class Translation(nn.Module):
    def __init__(self, plan, sources, targets, start):
        super().__init__()
        size, self.start = plan.hidden_size, start
        self.source, self.target = nn.Embedding(sources, size), nn.Embedding(targets, size)
        for embedding in (self.source, self.target):
            nn.init.normal_(embedding.weight, std=size**-0.5)
        self.encoder = nn.GRU(size, size // 2, batch_first=True, bidirectional=True)
        self.lower_decoder, self.upper_decoder = (
            nn.GRU(size, size, batch_first=True) for _ in range(2)
        )
        self.summary, self.keys, self.output = (nn.Linear(n * size, size) for n in (1, 1, 3))
        self.bias = nn.Parameter(torch.zeros(targets))
        self.dropout = nn.Dropout(plan.dropout)
        self.scale = size**0.5 / 2

    def prepare(self, sources, targets=None):
        places, real, lengths = layout(sources.sequences)
        batch = [torch.tensor(sources.values).long()[places], real, lengths]
        if targets is not None:
            places, real, _ = layout(targets.sequences)
            ids = torch.tensor(targets.values).long()
            batch += [ids.roll(1)[places], real, ids]
        return batch

    def forward(self, sources, real, lengths, before=None, written=None, targets=None):
        values, ends = recur(self.encoder, self.dropout(self.source(sources) * self.scale), lengths)
        keys, summary = self.keys(values), self.summary(torch.cat([ends[0], ends[1]], 1))[:, None]

        def decode(tokens, first=None, second=None):
            queries, first = self.lower_decoder(
                self.dropout(self.target(tokens) * self.scale) + summary, first
            )
            seen = functional.scaled_dot_product_attention(
                queries, keys, values, real[:, None], scale=1.0
            )
            answers, second = self.upper_decoder(seen, second)
            return torch.cat([queries, seen, answers], 2), first, second

        def logits(joined):
            return functional.linear(
                self.output(self.dropout(joined)), self.target.weight, self.bias
            )

        if targets is not None:
            return functional.cross_entropy(logits(decode(before)[0][written]), targets)
        tokens, state, ended = [torch.full((len(sources), 1), self.start)], (), False
        while len(tokens) < 3 * sources.shape[1] + 10 and not torch.all(torch.as_tensor(ended)):
            joined, *state = decode(tokens[-1], *state)
            tokens.append(logits(joined).argmax(2))
            ended = ended | (tokens[-1] == self.start)
        return torch.cat(tokens[1:], 1).tolist()


def twin_of(model):
    plan, facts = model.hyperparameters_, model._facts()
    match model.kind:
        case "classify" | "regress":
            outputs = facts.get("outputs") or len(facts["classes"])
            return Reader(plan, facts["features"], outputs, facts["input"] == "text")
        case "tag":
            return Reader(plan, facts["features"], len(facts["tags"]), True, per_word=True)
        case "forecast":
            return ResidualForecaster(plan, model.panel_.framing, model.panel_.features)
    return Translation(plan, *facts.values(), model.tokenizers_[1].newline)


def untrained(model, *data):
    """Get a model ready as `fit` would, and return the run that it would have started."""
    runs = []
    model._train = lambda run, *_: runs.append(run)
    model.fit(*data)
    model.executor_.parameters.assign(runs[0].parameters.values)
    model.record_ = runs[0].record()
    return runs[0]


def labelled(examples, which):
    """Some inputs and their answers. A forecaster's windows hold their own."""
    inputs = examples.inputs.take(which)
    if examples.answers is None:
        return inputs, examples.inputs.truth(which, inputs.projection).residuals
    return inputs, examples.answers_of(which)


def stepper(twin, learning_rate=0.003):
    weights = list(twin.parameters())
    optimiser = torch.optim.AdamW(
        weights, learning_rate, (0.9, 0.99), weight_decay=0.05, fused=True
    )

    def step(batch, scale=1.0):
        optimiser.param_groups[0]["lr"] = learning_rate * scale
        optimiser.zero_grad()
        twin.train()(*batch).backward()
        nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimiser.step()

    return step
