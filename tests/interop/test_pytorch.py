"""Imported layers against PyTorch's own: outputs, states and every gradient."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from greycells import InputError, Recurrent, from_torch, to_torch

KINDS = {
    "rnn": (torch.nn.RNN, {}),
    "rnn_relu": (torch.nn.RNN, {"nonlinearity": "relu"}),
    "gru": (torch.nn.GRU, {}),
    "lstm": (torch.nn.LSTM, {}),
    "projected": (torch.nn.LSTM, {"proj_size": 2}),
}


def gradients_by_our_names(module):
    """Import a twin whose weights are the gradients. Of two biases that are summed, count one."""
    twin = copy.deepcopy(module)
    for (name, weight), source in zip(twin.named_parameters(), module.parameters(), strict=True):
        weight.data = source.grad.clone()
        if name.startswith("bias_hh"):
            weight.data[: 2 * module.hidden_size if module.mode == "GRU" else None] = 0
    return from_torch(twin, precision="float64").state_dict()


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=12)
@given(seed=st.integers(0, 2**32))
def test_agrees_with_pytorch(kind, seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    batch, steps, features, hidden, layers = rng.integers([1, 1, 1, 3, 1], [20, 9, 40, 150, 4])
    both, bias, uneven = (rng.random(3) < 0.6).tolist()
    make, options = KINDS[kind]
    sizes = map(int, (features, hidden, layers))
    module = make(*sizes, bias=bias, bidirectional=both, batch_first=True, **options)
    layer, module = from_torch(module), module.double()

    def like(array):
        return rng.standard_normal(array.shape, np.float32)

    x = rng.standard_normal((batch, steps, features), np.float32)
    lengths = rng.integers(1, steps + 1, batch) if uneven else None
    initial = list(map(like, layer(x)[1]))
    outputs, final, backward = layer.vjp(x, initial, lengths)
    seeds = list(map(like, [outputs, *final]))
    d_x, d_initial, gradients = backward(seeds[0], seeds[1:])

    inputs, *state = leaves = [torch.tensor(a).double().requires_grad_() for a in [x, *initial]]
    if uneven:
        inputs = pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False)
    result, state = module(inputs, tuple(state) if len(state) == 2 else state[0])
    if uneven:
        result, _ = pad_packed_sequence(result, batch_first=True, total_length=int(steps))
    results = [result, *(state if isinstance(state, tuple) else [state])]
    torch.autograd.backward(results, [torch.tensor(a).double() for a in seeds])

    weights = {k: g for k, g in gradients_by_our_names(module).items() if bias or "bias" not in k}
    found = [outputs, *final, d_x, *d_initial, *map(gradients.get, weights)]
    expected = [r.detach().numpy() for r in results] + [leaf.grad.numpy() for leaf in leaves]
    for ours, theirs in zip(found, [*expected, *weights.values()], strict=True):
        np.testing.assert_allclose(ours, theirs, 0, 1e-5 * np.abs(theirs).max())


@pytest.mark.parametrize("module", [torch.nn.Linear(2, 2), torch.nn.LSTMCell(2, 2), None])
def test_other_modules_are_refused(module):
    with pytest.raises(InputError, match=type(module).__name__):
        from_torch(module)


@pytest.mark.parametrize("kind", KINDS)
def test_a_layer_becomes_the_stock_module(kind, agree):
    make, options = KINDS[kind]
    layer = from_torch(make(3, 5, 2, bidirectional=True, dropout=0.5, **options))
    module, x = to_torch(layer), torch.randn(2, 6, 3)
    assert (type(module), module.dropout) == (make, 0.5)
    agree(layer(x)[0], module(x)[0].detach())


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (lambda: Recurrent("gru_classic", 3, 5), "resets the state before the product"),
        (lambda: Recurrent("lstm_peephole", 3, 5), "has only rnn, rnn_relu, gru, lstm"),
        (lambda: Recurrent("rnn", 3, 5, projection_size=2), "projects only an LSTM"),
        (lambda: Recurrent("lstm", 3, 5, projection_size=5), "only to fewer units"),
        (lambda: "lstm", "no one module for a str"),
    ],
)
def test_a_layer_without_a_stock_module_is_refused(layer, reason):
    with pytest.raises(InputError, match=reason):
        to_torch(layer())


def test_a_pruned_weight_is_read_as_it_is_now(agree):
    module, x = torch.nn.GRU(3, 5, batch_first=True), torch.randn(2, 6, 3)
    prune.l1_unstructured(module, "weight_hh_l0", 0.5)
    module.load_state_dict({name: 2 * tensor for name, tensor in module.state_dict().items()})
    outputs, _ = from_torch(module)(x)
    agree(outputs, module(x)[0].detach())


class Whole(torch.nn.Module):
    """Its forward pass is a function of its modules and its input."""

    def __init__(self, forward, **modules):
        super().__init__()
        self.function, self.parts = forward, torch.nn.ModuleDict(modules)

    def forward(self, x):
        return self.function(self.parts, x)


def spotter():
    def forward(m, x):  # channels first
        y = m.drop(m.batch(m.conv(x))).relu().permute(0, 2, 1)
        return m.head(m.norm(y + m.rnn(y)[0]).mean(1)).log_softmax(1)

    nn = torch.nn
    front = {"conv": nn.Conv1d(3, 4, 3, 2), "batch": nn.BatchNorm1d(4), "drop": nn.Dropout()}
    back = {"norm": nn.LayerNorm(4), "head": nn.Linear(4, 2)}
    return Whole(forward, rnn=nn.GRU(4, 4, batch_first=True), **front, **back)


def pedal():
    def forward(m, x):  # time first, and with the state
        y, state = m.rnn(x)
        return m.head(y) + x, state

    return Whole(forward, rnn=torch.nn.LSTM(1, 4, 2), head=torch.nn.Linear(4, 1))


def sentiment():
    def forward(m, x):
        return m.head(torch.cat(m.rnn(m.words(x))[1].unbind(), 1)).sigmoid()

    rnn = torch.nn.GRU(3, 2, batch_first=True, bidirectional=True)
    return Whole(forward, words=torch.nn.Embedding(9, 3), rnn=rnn, head=torch.nn.Linear(4, 1))


def window():
    rnn = torch.nn.GRU(3, 2, batch_first=True)
    return Whole(lambda m, x: m.head(m.rnn(x)[0].flatten(1)), rnn=rnn, head=torch.nn.Linear(10, 2))


@pytest.mark.parametrize(
    ("make", "example", "x", "order"),
    [
        (spotter, torch.zeros(1, 3, 9), torch.randn(4, 3, 30), (0, 2, 1)),
        (pedal, torch.randn(7, 2, 1), torch.randn(30, 4, 1), (1, 0, 2)),
        (sentiment, np.array([[1, 5, 2]]), torch.randint(9, (4, 30)), (0, 1)),
    ],
)
def test_a_whole_module(make, example, x, order, agree):
    module = make()
    network = from_torch(module, example=example)
    assert all(part.training for part in module.modules())
    with torch.no_grad():
        expected = module.eval()(x)
    agree(network(x.permute(order))[0], expected[0].permute(order) if make is pedal else expected)


def test_a_module_of_one_fixed_length_takes_it_as_one_step(agree):
    module, x = window(), torch.randn(4, 5, 3)
    network = from_torch(module, example=x[:1])
    agree(network(x.reshape(4, 1, 15))[0][:, 0], module(x).detach())


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda m, x: m.rnn(x)[0] * int(x.shape[1]), "does not give its outputs"),
        (lambda m, x: m.rnn(x)[0] * (2 if x.sum() > 0 else 3), "does not give its outputs"),
        (lambda m, x: m.rnn(x)[0].sort(1)[0], "Cannot import Whole"),
        (lambda m, x: m.rnn(x - x[:, -1:])[0], r"Whole\. In the GRU node(?!.*shape=)"),
        (lambda m, x: x.cumsum(1), r"Whole\. It has no RNN"),
        (lambda m, x: m.rnn(x[..., :1]), "cannot run the example"),
    ],
)
def test_a_forward_pass_that_a_graph_cannot_hold_is_refused(forward, message):
    module = Whole(forward, rnn=torch.nn.GRU(3, 2, batch_first=True))
    with pytest.raises(InputError, match=message):
        from_torch(module, example=torch.zeros(1, 5, 3))
