"""Sequential networks: gradients against finite differences, padding, streams and the file."""

import pickle

import numpy as np
import pytest

from greycells import InputError, Network, Recurrent, load
from greycells.cells import CELLS
from greycells.graph.serialising import cell_to_json
from greycells.migration.chain import (
    Activation,
    AddInput,
    Affine,
    FinalOutput,
    Flip,
    LastStep,
    Lookup,
    Recurrence,
    Softmax,
    graph_of,
    links_of,
)
from greycells.storage.structs import to_plain

GRU, LSTM = cell_to_json(CELLS["gru"]), cell_to_json(CELLS["lstm"])
CHAINS = {
    "pedal": [Recurrence(LSTM, 5), Affine(2), Activation("elu", (0.7,)), AddInput()],
    "tagger": [Lookup(7, 3), Recurrence(GRU, 4, 2, "both"), Affine(3), Softmax(log=True)],
    "mixed": [Flip(), Recurrence(GRU, 4, 1, "reverse"), Recurrence(LSTM, 2), LastStep(), Affine(2)],
    "classifier": [Lookup(7, 3), Recurrence(GRU, 4, 1, "both"), FinalOutput(), Softmax()],
}
LENGTHS = [4, 0, 2]


def random_chain(links, **options):
    rng, chain = (
        np.random.default_rng(0),
        Network(graph_of(links_of(to_plain(links)), 3), seed=0, **options),
    )
    return chain, rng.integers(7, size=(3, 4)) if chain.tokens else rng.normal(size=(3, 4, 3))


@pytest.mark.parametrize("name", CHAINS)
def test_gradients_match_finite_differences(name):
    chain, x = random_chain(CHAINS[name], precision="float64")
    rng, weights = np.random.default_rng(1), chain.state_dict()
    state = [rng.normal(size=part.shape) for part in chain(x)[1]]
    outputs, final, backward = chain.vjp(x, state, LENGTHS)
    seeds = [rng.normal(size=array.shape) for array in (outputs, *final)]
    d_x, d_state, gradients = backward(seeds[0], seeds[1:])
    fast = chain.with_precision("float32").vjp(x, state, LENGTHS)[2](seeds[0], seeds[1:])
    for key, gradient in gradients.items():
        np.testing.assert_allclose(fast[2][key], gradient, atol=1e-5)

    def loss():
        chain.load_state_dict(weights)
        outputs, final = chain(x, state, LENGTHS)
        return sum(np.vdot(a, b) for a, b in zip((outputs, *final), seeds, strict=True))

    pairs = [*zip(state, d_state, strict=True), *((weights[k], gradients[k]) for k in weights)]
    for array, gradient in pairs if chain.tokens else [(x, d_x), *pairs]:
        before, step = loss(), 1e-7 * rng.normal(size=array.shape)
        array += step
        assert loss() - before == pytest.approx(np.vdot(gradient, step), rel=1e-3, abs=1e-12)
        array -= step


@pytest.mark.parametrize("name", CHAINS)
def test_a_padded_row_is_as_if_alone(name):
    chain, x = random_chain(CHAINS[name])
    outputs, final = chain(x, lengths=LENGTHS)
    alone, its_final = chain(x[2:, :2])
    np.testing.assert_allclose(outputs[2:, : alone.shape[1]], alone, atol=1e-6)
    np.testing.assert_allclose(final[-1][:, 2:], its_final[-1], atol=1e-6)


@pytest.mark.parametrize("name", CHAINS)
def test_survives_a_file_and_a_pickle(name, tmp_path):
    chain, x = random_chain(CHAINS[name])
    chain.save(tmp_path / "chain")
    for twin in load(tmp_path / "chain"), pickle.loads(pickle.dumps(chain)):
        assert twin.info() == chain.info()
        np.testing.assert_array_equal(twin(x)[0], chain(x)[0])


def test_a_plain_stack_is_a_layer_in_all_but_name():
    layer = Recurrent("lstm", 3, 4, 2, True, seed=0)
    chain = Network(graph_of([Recurrence(LSTM, 4, 2, "both")], 3), weights=layer.state_dict())
    x = np.random.default_rng(0).normal(size=(3, 4, 3))
    np.testing.assert_equal(chain.trace(x, lengths=LENGTHS), layer.trace(x, lengths=LENGTHS))


@pytest.mark.parametrize(
    ("name", "x", "message"),
    [
        ("pedal", np.zeros((1, 2, 4)), "expects 3 features"),
        ("tagger", np.zeros((1, 2)), "whole numbers"),
        ("tagger", [[0, 7]], r"x\[0, 1\] is 7"),
        ("tagger", [[-1]], "from 0 to 6"),
    ],
)
def test_wrong_input_is_refused(name, x, message):
    with pytest.raises(InputError, match=message):
        random_chain(CHAINS[name])[0](x)


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ([], "length >= 1"),
        ([Recurrence(GRU, 2, layers=2**60)], "<= 256"),
        ([Recurrence(GRU, 2), LastStep(), Recurrence(GRU, 2)], "needs a value for each step"),
        ([Recurrence(GRU, 2), Affine(2), FinalOutput()], "must follow a recurrent layer"),
        ([Recurrence(GRU, 4), AddInput()], "not a part of this value's 3 features"),
    ],
)
def test_impossible_chains_are_refused(links, message):
    with pytest.raises(InputError, match=message):
        random_chain(links)


@pytest.mark.parametrize(
    "links",
    [
        CHAINS["pedal"],
        [Lookup(7, 3), Recurrence(GRU, 4, 2), Activation("tanh"), Recurrence(LSTM, 2), Softmax()],
        [Affine(2), Recurrence(GRU, 4), FinalOutput(), Affine(2), Softmax(log=True)],
    ],
)
def test_a_stream_gives_what_a_call_does(links):
    chain, x = random_chain(links)
    x, stream = x if chain.tokens else x.astype(np.float32), chain.stream(batch=3)
    found = np.hstack([stream.process(x[:, :1]), stream.process(x[:, 1:])])
    outputs, final = chain(x)
    np.testing.assert_allclose(found[:, -1] if chain.is_pooled else found, outputs, atol=1e-5)
    for ours, theirs in zip(stream.state, final, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("name", ["tagger", "mixed"])
def test_a_chain_that_reads_backwards_cannot_stream(name):
    with pytest.raises(InputError, match=r"cannot stream: .*(flip time|bidirectional)"):
        random_chain(CHAINS[name])[0].stream()
