"""The module for any cell, against a loop of PyTorch operations and finite differences."""

import copy
import pickle

import pytest
import torch
from torch.nn.functional import linear
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

import greycells
from greycells import InputError, nn, sigmoid, tanh


def peephole(p, x, h, c=0.5):
    forget = sigmoid(p.linear("forget", x, h, bias=1.0) + p.vector("peek", init=(0.0, 1.0)) * c)
    c = forget * c + (1 - forget) * tanh(p.linear("candidate", x, h))
    return sigmoid(p.linear("output", x, h)) * tanh(c), c


def peephole_loop(weights, x):
    h, c, outputs = torch.zeros(x.shape[1], 7), torch.full((x.shape[1], 7), 0.5), []
    for step in x:
        forget, candidate, output = (
            linear(torch.cat([step, h], 1), part.weight, part.bias)
            for part in (weights.forget, weights.candidate, weights.output)
        )
        forget = (forget + weights.peek * c).sigmoid()
        c = forget * c + (1 - forget) * candidate.tanh()
        outputs.append(h := output.sigmoid() * c.tanh())
    return torch.stack(outputs), (h[None], c[None])


@pytest.fixture
def x():
    return torch.randn(6, 3, 5, requires_grad=True)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_custom_cell_matches_its_loop(x, compiled):
    module = nn.Recurrent(peephole, 5, 7)
    call = torch.compile(lambda x: module(x + 0), backend="eager") if compiled else module
    found = []
    for outputs, (h, c) in (call(x), peephole_loop(module.l0, x)):
        loss = outputs.sin().sum() + (h * c).sum()
        found.append((outputs, h, c, torch.autograd.grad(loss, [x, *module.parameters()])))
    assert_close(*found, rtol=1e-4, atol=1e-4)


def test_weights_and_results_are_those_of_the_layer(x):
    module = nn.Recurrent("lstm", 5, 7, 2, bidirectional=True, proj_size=3, batch_first=True)
    layer = greycells.Recurrent("lstm", 5, 7, 2, bidirectional=True, projection_size=3)
    layer.load_state_dict(module.state_dict())
    lengths = [2, 3, 1, 3, 2, 1]
    packed, state = module(pack_padded_sequence(x, lengths, True, enforce_sorted=False))
    found = pad_packed_sequence(packed, batch_first=True)[0], state
    outputs, state = layer(x.detach(), lengths=lengths)
    assert_close(found, (torch.tensor(outputs), tuple(map(torch.tensor, state))))


def test_float64_passes_gradcheck_with_every_dropout_on():
    rates = {"dropout": 0.3, "recurrent_dropout": 0.3, "zoneout": 0.3}
    module = nn.Recurrent("gru_classic", 2, 3, 2, dtype=torch.float64, **rates)
    x, h = (torch.randn(n, 2, w, dtype=torch.float64).requires_grad_() for n, w in [(3, 2), (2, 3)])

    def run(x, h, bias):
        torch.manual_seed(0)
        return torch.func.functional_call(module, {"l1.keep.bias": bias}, (x, h))

    assert torch.autograd.gradcheck(run, (x, h, module.l1.keep.bias.detach().requires_grad_()))
    assert not torch.equal(module(x)[0], module(x)[0])
    assert torch.equal(module.eval()(x)[0], module(x)[0])


def test_the_seed_decides_the_weights_and_copies_are_independent(x):
    torch.manual_seed(3)
    module = nn.Recurrent(peephole, 5, 7)
    expected = module(x)
    copies = [copy.deepcopy(module), pickle.loads(pickle.dumps(module))]
    module.reset_parameters()
    assert not torch.equal(module(x)[0], expected[0])
    torch.manual_seed(3)
    module.reset_parameters()
    assert_close([m(x) for m in (module, *copies)], [expected] * 3, rtol=0, atol=0)


def test_one_sequence_no_steps_and_half_precision(x):
    module = nn.Recurrent("gru", 5, 7)
    outputs, h = module(x)
    assert_close(module(x[:, 1]), (outputs[:, 1], h[:, 1]))
    assert_close(module(x[:0], h), (outputs[:0], h))
    with torch.autocast("cpu"):
        assert_close(module(x.bfloat16())[0], outputs.bfloat16(), rtol=0.03, atol=0.03)
    assert_close(module.half()(x.half())[0], outputs.half(), rtol=0.01, atol=0.01)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m, x: m(x[..., :4]), "has 4 features"),
        (lambda m, x: m(x[None]), r"must be \(time, batch, features\)"),
        (lambda m, x: m(x.double()), "torch.float32 and torch.float64"),
        (lambda m, x: m(x.to("meta")), "on meta"),
        (lambda m, x: m(x, torch.zeros(1, 3, 7)), "each of h, c"),
        (lambda m, x: m(x, [torch.zeros(1, 2, 7)] * 2), r"shapes \[\(1, 3, 7\)"),
        (lambda m, x: m(PackedSequence(x[0], torch.tensor([1, 2]))), "do not describe"),
        (lambda m, x: m(PackedSequence(x[0], torch.tensor([3]), torch.arange(2))), "indices"),
        (lambda m, x: torch.func.functional_call(m, {"l0.peek": x[0, 0]}, x), "l0.peek has shape"),
        (lambda m, x: torch.func.grad(lambda x: m(x)[0].sum())(x), "torch.func"),
        (lambda m, x: nn.Recurrent("gru", 5, 0), "hidden_size"),
        (lambda m, x: nn.Recurrent(lambda p, x, h: p.linear("train", x, h), 5, 7), "'train'"),
    ],
)
def test_mistakes_are_named(x, use, message):
    with pytest.raises(InputError, match=message):
        use(nn.Recurrent(peephole, 5, 7), x)


def test_second_derivatives_are_refused(x):
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.grad(nn.Recurrent("gru", 5, 7)(x)[0].sum(), x, create_graph=True)


def test_fx_keeps_the_module_as_one_node():
    model, x = torch.nn.Sequential(nn.Recurrent("gru", 3, 4)), torch.randn(5, 2, 3)
    traced = torch.fx.symbolic_trace(model)
    assert [node.op for node in traced.graph.nodes] == ["placeholder", "call_module", "output"]
    assert_close(traced(x), model(x))
