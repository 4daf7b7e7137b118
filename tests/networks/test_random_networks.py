"""Random networks: kernels against the float64 reference, and that against finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from greycells import load

LENGTHS = [9, 4, 0, 7]


def flat(arrays):
    return np.concatenate(
        [np.ravel(a) for a in (arrays if isinstance(arrays, tuple) else [arrays])] or [[]]
    )


def like(arrays, rng):
    if isinstance(arrays, tuple):
        return tuple(like(a, rng) for a in arrays)
    return rng.standard_normal(arrays.shape)


def close(found, wanted, tolerance=2e-4):
    found, wanted = flat(found), flat(wanted)
    np.testing.assert_allclose(found, wanted, atol=tolerance * (1 + np.abs(wanted).max(initial=0)))


def other_state(case):
    """From other weights, so that a pooled maximum in it ties with no new value."""
    return case.network(seed=1, precision="float64")(case.inputs(len(LENGTHS), 5))[1]


@settings(max_examples=25)
@given(data=st.data())
def test_kernels_agree_with_the_reference(random_networks, data):
    case = data.draw(random_networks())
    net, rng = case.network(), np.random.default_rng(1)
    exact, x = net.with_precision("float64"), case.inputs(len(LENGTHS), max(LENGTHS))
    start = other_state(case)
    outputs, state, backward = net.vjp(x, start, LENGTHS)
    wanted, wanted_state, exact_backward = exact.vjp(x, start, LENGTHS)
    close(outputs, wanted)
    close(state, wanted_state)
    d_outputs, d_state = like(wanted, rng), like(wanted_state, rng)
    found, expected = backward(d_outputs, d_state), exact_backward(d_outputs, d_state)
    close(found[0], expected[0])
    close(found[1], expected[1])
    close(tuple(found[2].values()), tuple(expected[2].values()))


@settings(max_examples=60)
@given(data=st.data())
def test_gradients_agree_with_finite_differences(random_networks, data):
    case = data.draw(random_networks())
    net, rng = case.network(precision="float64"), np.random.default_rng(1)
    x, weights = case.inputs(len(LENGTHS), max(LENGTHS)), net.state_dict()
    start = other_state(case)
    outputs, state, backward = net.vjp(x, start, LENGTHS)
    d_outputs, d_state = like(outputs, rng), like(state, rng)
    d_x, _, gradients = backward(d_outputs, d_state)
    direction = {name: rng.standard_normal(array.shape) for name, array in weights.items()}
    shift = rng.standard_normal(x.shape) if x.dtype.kind == "f" else 0

    def loss(step):
        net.load_state_dict({name: weights[name] + step * direction[name] for name in weights})
        outputs, state = net(x + step * shift if np.ndim(shift) else x, start, LENGTHS)
        return flat(outputs) @ flat(d_outputs) + flat(state) @ flat(d_state)

    slope = sum(np.vdot(gradients[name], direction[name]) for name in weights) + np.sum(d_x * shift)
    assert (loss(1e-7) - loss(-1e-7)) / 2e-7 == pytest.approx(slope, rel=1e-4, abs=1e-5)


@settings(max_examples=25)
@given(data=st.data(), batch=st.sampled_from([None, 2]))
def test_a_stream_gives_what_a_call_on_the_steps_so_far_gives(random_networks, data, batch):
    case = data.draw(random_networks(causal=True))
    net, x = case.network(), case.inputs(batch or 1, 11)
    exact, stream = net.with_precision("float64"), net.stream(batch=batch)

    def process(stream, block):
        results = stream.process(block if batch else block[0])
        results = results if isinstance(results, tuple) else (results,)
        return [result if batch else result[None] for result in results]

    first = process(stream, x[:, :4])
    close(stream.state, exact(x[:, :4])[1])
    results = map(np.hstack, zip(first, process(stream.fork(), x[:, 4:]), strict=True))
    prefixes = [exact(x[:, : t + 1])[0] for t in range(11)]
    for place, found in enumerate(results):
        each = [own[place] if isinstance(own, tuple) else own for own in prefixes]
        close(found, np.stack([own[:, -1] if own.ndim == 3 else own for own in each], axis=1))


@settings(max_examples=40)
@given(data=st.data(), cut=st.integers(1, 9))
def test_the_state_carries_a_call_on(random_networks, data, cut):
    case = data.draw(random_networks(causal=True))
    net, x = case.network(precision="float64"), case.inputs(2, 14)
    (whole, state), (_, middle) = net(x), net(x[:, :cut])
    rest, final = net(x[:, cut:], middle)
    close(final, state, 1e-9)
    for a, b in zip(*(r if isinstance(r, tuple) else (r,) for r in (rest, whole)), strict=True):
        close(a, b[:, b.shape[1] - a.shape[1] :] if a.ndim == 3 else b, 1e-9)


@settings(max_examples=20)
@given(data=st.data())
def test_a_saved_network_opens_whole(random_networks, tmp_path_factory, data):
    case, path = data.draw(random_networks()), tmp_path_factory.mktemp("saved") / "network"
    net, x = case.network(precision="float64"), case.inputs(2, 6)
    net.save(path)
    close(load(path)(x)[0], net(x)[0], 0)


@settings(max_examples=25)
@given(data=st.data())
def test_a_repeated_call_is_replayed_on_its_own_input_and_weights(random_networks, data):
    case = data.draw(random_networks())
    net, state, results = case.network(), None, []
    for turn in range(7):
        if turn == 5:
            net.load_state_dict(case.network(seed=1).state_dict())
        x = case.inputs(2, 5)
        results.append((net(x, state), net(x, state, lengths=[5, 5])))
        state = results[-1][0][1]
    np.testing.assert_equal(*zip(*results, strict=True))
