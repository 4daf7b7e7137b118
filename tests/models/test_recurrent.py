"""`Recurrent`: lengths, state, options, ownership of arrays, threads and errors."""

import multiprocessing
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from greycells import InputError, Recurrent, load, tanh
from greycells.backends.cpu import compiler
from greycells.backends.cpu.cores import usable_cores
from greycells.migration import open_model


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def stack(**options):
    return Recurrent("lstm", 5, 19, layers=2, bidirectional=True, seed=0, **options)


def everything(layer, x, *arguments, **options):
    """Outputs, states and gradients, as a list."""
    outputs, state, backward = layer.vjp(x, *arguments, **options)
    d_x, d_state, gradients = backward(normal(*outputs.shape), [normal(*s.shape) for s in state])
    return [outputs, *state, d_x, *d_state, *gradients.values()]


def assert_same(found, expected, tolerance=0.0):
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, tolerance, tolerance, equal_nan=False)


def peak_memory(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_each_row_runs_as_if_alone():
    layer, x, state = stack(), normal(3, 4, 5), normal(2, 4, 3, 19)
    outputs, final = layer(x, list(state), [0, 3, 2])
    assert_array_equal(np.array(final)[:, :, 0], state[:, :, 0])
    for row, length in enumerate([0, 3, 2]):
        alone, last = layer(x[[row], :length], list(state[:, :, [row]]))
        assert_same([outputs[[row], :length], np.array(final)[:, :, [row]]], [alone, last], 1e-6)
        assert not outputs[row, length:].any()


@pytest.mark.parametrize("filler", [np.nan, 1e6])
def test_padding_is_never_read(filler):
    real = (np.arange(4) < np.c_[[0, 3, 2]])[..., None]

    def run(filler):
        x = np.where(real, normal(3, 4, 5), filler)
        outputs, state, backward = stack().vjp(x, lengths=[0, 3, 2])
        d_x, d_state, gradients = backward(np.where(real, normal(3, 4, 38), filler))
        return [outputs, *state, d_x, *d_state, *gradients.values()]

    assert_same(run(filler), run(0))


def test_a_new_shape_compiles_nothing():
    everything(Recurrent("gru", 8, 80), normal(32, 20, 8))
    compiled = set(compiler._addresses)
    for batch, steps, features, hidden in [(7, 20, 8, 80), (1, 300, 40, 300), (70, 1, 3, 9)]:
        everything(Recurrent("gru", features, hidden), normal(batch, steps, features))
    assert set(compiler._addresses) == compiled


@pytest.mark.parametrize("cell", ["gru_classic", "lstm", "slstm"])
def test_pieces_with_the_state_carried(cell):
    layer, x = Recurrent(cell, 5, 70, layers=2, seed=0), normal(2, 100, 5)
    whole, state = layer(x)[0], None
    for piece in (slice(0, 1), slice(1, 8), slice(8, 100)):
        outputs, state = layer(x[:, piece], state)
        assert_allclose(outputs, whole[:, piece], atol=1e-5)


@pytest.mark.parametrize("scale", [1, 100])
def test_vanishing_gradients_are_never_subnormal(scale):
    outputs, _, backward = Recurrent("lstm", 5, 32, seed=0).vjp(scale * normal(4, 2000, 5))
    d_outputs = np.zeros_like(outputs)
    d_outputs[:, -1] = 1
    d_x, d_state, gradients = backward(d_outputs)
    assert d_x[:, -1].any()
    assert not d_x[:, 0].any()
    tiny = np.finfo(np.float32).tiny
    for gradient in (d_x, *d_state, *gradients.values()):
        assert ((gradient == 0) | (abs(gradient) >= tiny)).all()
    assert tiny / np.float32(4) > 0  # the caller's own arithmetic still has subnormals


def test_more_threads_than_cores():
    many, enough = (Recurrent("gru", 5, 96, threads=n, seed=0) for n in (999, usable_cores()))
    assert many.executor.backend.threads == usable_cores()
    assert_same(everything(many, normal(32, 20, 5)), everything(enough, normal(32, 20, 5)))


def test_resets_separate_sequences_in_both_directions():
    layer, x, resets = stack(), normal(2, 7, 5), np.zeros((2, 7), bool)
    resets[0, 3] = resets[1, [1, 4, 6]] = True
    outputs, _ = layer(x, lengths=[7, 5], resets=resets)
    for row, start, stop in [(0, 0, 3), (0, 3, 7), (1, 0, 1), (1, 1, 4), (1, 4, 5)]:
        assert_allclose(outputs[[row], start:stop], layer(x[[row], start:stop])[0], atol=1e-6)


@pytest.mark.parametrize("option", ["dropout", "recurrent_dropout", "zoneout"])
def test_noise_acts_only_in_training_and_follows_the_seed(option):
    layer, twin, x = stack(**{option: 0.3}), stack(**{option: 0.3}), normal(3, 6, 5)
    assert_array_equal(layer(x)[0], stack()(x)[0])
    first = layer(x, training=True)[0]
    assert_array_equal(first, twin(x, training=True)[0])
    assert not np.allclose(first, layer(x, training=True)[0])


def test_dropout_acts_between_layers():
    layer = Recurrent(lambda p, x, h: x, 50, 50, layers=2, dropout=0.2, seed=0)
    outputs, (state,) = layer(np.ones((20, 20, 50)), training=True)
    assert (state[0] == 1).all()
    assert np.unique(outputs).tolist() == [0, 1.25]
    assert (outputs == 0).mean() == pytest.approx(0.2, abs=0.01)


def test_recurrent_dropout_keeps_one_mask_and_spares_the_memory():
    layer = Recurrent(lambda p, x, h=1, c=0: (h, tanh(h)), 1, 500, recurrent_dropout=0.5, seed=0)
    outputs, _, traces = layer.trace(np.ones((8, 5, 1)), training=True)
    seen = traces["l0.c"]
    assert (outputs == 1).all()
    assert (seen == seen[:, :1]).all()
    assert_allclose(np.unique(seen), [0, np.tanh(2)], 1e-6)
    assert (seen == 0).mean() == pytest.approx(0.5, abs=0.03)


def test_zoneout_keeps_units_at_their_previous_value():
    layer = Recurrent(lambda p, x, h: h + 1, 1, 100, zoneout=0.3, seed=0)
    changes = np.diff(layer(np.ones((10, 20, 1)), training=True)[0], axis=1)
    assert np.unique(changes).tolist() == [0, 1]
    assert (changes == 0).mean() == pytest.approx(0.3, abs=0.02)


def test_a_trace_holds_the_values_that_made_the_outputs():
    layer = Recurrent("lstm", 5, 19, projection_size=4, seed=0)
    outputs, _, traces = layer.trace(normal(2, 6, 5), lengths=[6, 4])
    names = ["input", "forget", "candidate", "output", "c", "h"]
    i, f, g, o, c, h = (traces.pop(f"l0.{name}") for name in names)
    assert not traces
    assert_array_equal(h, outputs)
    assert_allclose(c[:, 1:], f[:, 1:] * c[:, :-1] + (i * g)[:, 1:], atol=1e-6)
    assert_allclose(h, o * np.tanh(c) @ layer.state_dict()["l0.projection.weight"].T, atol=1e-6)


@pytest.mark.parametrize("every", [1, 4])
def test_recomputation_gives_the_same_gradients(every):
    noise = {"dropout": 0.2, "recurrent_dropout": 0.2, "zoneout": 0.2}
    call = {"lengths": [11, 0, 5], "resets": normal(3, 11) > 1, "training": True}
    found = everything(stack(recompute_every=every, **noise), normal(3, 11, 5), **call)
    assert_same(found, everything(stack(**noise), normal(3, 11, 5), **call), 1e-5)


def test_memory_is_saved_by_a_forward_pass_and_by_recomputation():
    x, d_outputs = normal(8, 1024, 4), normal(8, 1024, 64)

    def peak(work, **options):
        work(Recurrent("lstm", 4, 64, **options))  # compiling takes memory too
        return peak_memory(lambda: work(Recurrent("lstm", 4, 64, **options)))

    def both_ways(layer):
        layer.vjp(x)[2](d_outputs)

    assert peak(lambda layer: layer(x)) < 2 * d_outputs.nbytes
    assert peak(both_ways, recompute_every=32) < peak(both_ways) / 3


@pytest.mark.parametrize("every", [None, 4])
def test_arrays_belong_to_the_caller(every):
    layer, x, state = stack(recompute_every=every), normal(16, 30, 5), list(normal(2, 4, 16, 19))
    kept = everything(layer, x, state)
    copies = [array.copy() for array in kept]
    outputs, final, backward = layer.vjp(x, state)
    for array in (x, outputs, *state, *final, *layer.state_dict().values()):
        array[...] = 7
    layer.load_state_dict({key: 2 * value for key, value in layer.state_dict().items()})
    everything(layer, x)
    d_x, d_state, gradients = backward(normal(*outputs.shape), [normal(*s.shape) for s in final])
    assert_same(kept, copies)
    assert_same([d_x, *d_state, *gradients.values()], copies[3:])


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize(("batch", "steps"), [(0, 4), (3, 0), (0, 0)])
@pytest.mark.parametrize("with_lengths", [False, True])
def test_nothing_to_run(batch, steps, with_lengths, precision):
    state, lengths = list(normal(2, 4, batch, 19)), [0] * batch if with_lengths else None
    x = normal(batch, steps, 5)
    found = everything(stack(precision=precision), x, state, lengths)
    outputs, h, c, d_x, d_h, _, *gradients = found
    assert (outputs.shape, d_x.shape) == ((batch, steps, 38), x.shape)
    assert_same([h, c, d_h], [*state, normal(*h.shape)])
    assert not any(gradient.any() for gradient in gradients)


LAYOUTS = {
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "unaligned": lambda a: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "big-endian": lambda a: a.astype(">f4"),
    "fortran": np.asfortranarray,
    "backwards": lambda a: np.flip(np.flip(a).copy()),
    "gaps": lambda a: np.repeat(a, 2, axis=2)[..., ::2],
    "new axes": lambda a: a.squeeze()[tuple(None if n == 1 else slice(None) for n in a.shape)],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_in_memory(layout):
    def run(arrange, batch, steps, features, hidden):
        x, h = normal(batch, steps, features), normal(1, batch, hidden)
        layer = Recurrent("gru", features, hidden, seed=0)
        outputs, state, backward = layer.vjp(arrange(x), [arrange(h)])
        d_x, d_state, gradients = backward(arrange(outputs), [arrange(h)])
        return [layer(arrange(x))[0], outputs, *state, d_x, *d_state, *gradients.values()]

    for shape in [(3, 4, 5, 6), (1, 4, 5, 6), (3, 1, 5, 1), (3, 4, 1, 6), (1, 1, 1, 1)]:
        assert_same(run(layout, *shape), run(np.array, *shape))
        reference = Recurrent("gru", *shape[2:], seed=0, precision="float64")
        assert_allclose(run(layout, *shape)[0], reference(normal(*shape[:3]))[0], atol=1e-6)


def test_bfloat16_is_near_float32():
    x = normal(9, 6, 5)
    pairs = zip(everything(stack(precision="bfloat16"), x), everything(stack(), x), strict=True)
    assert 1e-4 < max(abs(a - b).max() / abs(b).max() for a, b in pairs) < 3e-2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"l2.forget.bias": np.zeros(19)}, "no place for 'l2.forget.bias'"),
        ({"l1_reverse.forget.bias": None}, "lacks 'l1_reverse.forget.bias'"),
        ({"l1.input.bias": np.zeros(3)}, r"l1.input.bias has shape \(3,\)"),
        ({"l1.input.bias": [None] * 19}, "l1.input.bias must hold real numbers"),
        ({"l1.input.bias": np.ones(19, complex)}, "l1.input.bias must hold real numbers"),
    ],
)
def test_a_state_dict_that_does_not_fit_changes_nothing(change, message):
    layer = stack()
    weights = {key: value + 1 for key, value in layer.state_dict().items()} | change
    with pytest.raises(InputError, match=message):
        layer.load_state_dict({key: value for key, value in weights.items() if value is not None})
    assert_same(layer.state_dict().values(), stack().state_dict().values())


def test_saved_and_pickled(tmp_path):
    layer, x = stack(projection_size=4, dropout=0.5), normal(2, 3, 5)
    layer.save(tmp_path / "layer")
    loaded = Recurrent.from_file(open_model(tmp_path / "layer"))
    assert repr(loaded) == repr(layer)
    assert_array_equal(loaded(x)[0], layer(x)[0])
    twin = pickle.loads(pickle.dumps(layer))
    assert_array_equal(twin(x, training=True)[0], layer(x, training=True)[0])


def test_one_layer_on_several_threads():
    layer, inputs = Recurrent("lstm", 5, 96, seed=0), normal(12, 16, 20, 5)
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(lambda x: everything(layer, x), inputs))
    for found, x in zip(together, inputs, strict=True):
        assert_same(found, everything(layer, x))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_fork():
    layer, x = Recurrent("lstm", 5, 96, seed=0), normal(16, 20, 5)
    expected = everything(layer, x)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same(everything(layer, x), expected), daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": normal(3, 5)}, r"pass x\[None\]"),
        ({"x": normal(2, 3, 8)}, "expects 5 features.*input_size=8"),
        ({"x": [[[1] * 5], [[1] * 5] * 2]}, "Pad the sequences"),
        ({"x": normal(2, 3, 5) * 1j}, "real numbers"),
        ({"lengths": [1]}, "2 whole numbers"),
        ({"lengths": [1.5, 2]}, "2 whole numbers"),
        ({"lengths": [[1], 2]}, "lengths"),
        ({"lengths": [1, 4]}, r"lengths\[1\] is 4"),
        ({"lengths": [-1, 2]}, r"lengths\[0\] is -1"),
        ({"state": normal(4, 2, 19)}, r"each of h, c.*\(4, 2, 19\)"),
        ({"resets": [True, False]}, r"resets has shape \(2,\)"),
        ({"resets": [[True], False]}, "resets"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        stack()(**{"x": normal(2, 3, 5)} | arguments)


def test_a_cell_that_cannot_be_projected():
    with pytest.raises(InputError, match=r"gru uses its previous output.*projection_size=3"):
        Recurrent("gru", 4, 4, projection_size=3)


def test_bad_gradient():
    with pytest.raises(InputError, match=r"d_outputs has shape \(2, 3, 5\)"):
        stack().vjp(normal(2, 3, 5))[2](normal(2, 3, 5))


@pytest.mark.parametrize(
    "option",
    [{"hidden_size": 0}, {"layers": 1.5}, {"dropout": 1}, {"precision": "half"}, {"threads": 0}],
    ids=str,
)
def test_bad_settings(option):
    ((name, value),) = option.items()
    with pytest.raises(InputError, match=f"{name} must be .*{value}"):
        Recurrent(**{"cell": "gru", "input_size": 2, "hidden_size": 2} | option)


def test_a_layer_in_int8_is_saved_and_opened_as_such(tmp_path):
    layer = Recurrent("gru", 5, 70, precision="int8", seed=0)
    x = np.random.default_rng(0).normal(size=(3, 4, 5))
    layer.save(tmp_path / "layer.safetensors")
    opened = load(tmp_path / "layer.safetensors")
    assert opened.precision == "int8"
    np.testing.assert_array_equal(opened(x)[0], layer(x)[0])
