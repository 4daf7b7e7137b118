"""Every way in which a scan runs on a GPU, against the float64 reference."""

import numpy as np
import pytest
import triton
from numpy.testing import assert_allclose, assert_array_equal

from greycells import Recurrent, cell, exp, log, relu, sigmoid, softplus, tanh
from greycells.backends.cuda.tiling import STEPWISE, Chip, LoopMatrix, Tiling, tilings
from greycells.cells import CELLS
from greycells.graph.formula import formula

TILINGS = {
    "resident": Tiling(16, 16, warps=8, resident=True, split=True),
    "streamed": Tiling(32, 16, warps=8, split=True, longest_piece=32),
    "stepwise": Tiling(16, 16, warps=4, whole=False),
}


def results(name, hidden, lengths, resets=False, **options):
    rng = np.random.default_rng(0)
    layer = Recurrent(name, 6, hidden, seed=0, **options)
    x = rng.normal(size=(len(lengths), max(lengths), 6))
    cuts = rng.random(x.shape[:2]) < 0.2 if resets else None
    outputs, state, backward = layer.vjp(x, lengths=lengths, resets=cuts, training=True)
    d_state = [rng.normal(size=part.shape) for part in state]
    d_x, d_state, gradients = backward(rng.normal(size=outputs.shape), d_state)
    return [outputs, *state, d_x, *d_state, *gradients.values()]


def check(*case, precision="float32", tolerance=1e-4, **options):
    found = results(*case, device="cuda", precision=precision, **options)
    for ours, expected in zip(found, results(*case, precision="float64", **options), strict=True):
        assert_allclose(ours, expected, 0, tolerance * abs(expected).max(initial=1))
    return found


@pytest.fixture
def launched(cuda, monkeypatch):
    """The names of the scan kernels that run."""
    from greycells.backends.cuda import scan

    def launch(kernel, *arguments, run=scan.launch, **options):
        names.append(kernel.__name__)
        run(kernel, *arguments, **options)

    names = []
    monkeypatch.setattr(scan, "launch", launch)
    return names


@pytest.mark.parametrize(
    "name", [name for name, c in CELLS.items() if c.readout is None and not c.inits]
)
def test_built_in_cells_take_one_launch_each_way(launched, name):
    check(name, 7, [2, 0, 1])
    kernel = "scan" if name in ("mingru", "indrnn") else "register_scan"  # they have no product
    assert launched == [kernel, kernel]


def test_a_block_for_each_sequence_takes_every_extra(launched):
    options = {"recurrent_dropout": 0.3, "zoneout": 0.2, "projection_size": 3, "resets": True}
    check("lstm_peephole", 19, [3, 0, 2], bidirectional=True, **options)
    assert launched == ["register_scan"] * 4


@pytest.mark.parametrize(
    ("name", "tiling"), [("lstm", "resident"), ("gru_classic", "streamed"), ("gru", "stepwise")]
)
def test_blocks_that_share_rows(cuda, monkeypatch, name, tiling):
    monkeypatch.setattr("greycells.backends.cuda.scan._tilings", lambda *_: [TILINGS[tiling]])
    check(name, 19, [5, 0, *[1] * 15, 2])


@pytest.mark.parametrize("hidden", [5, 130])
def test_a_batch_with_no_steps_keeps_its_states(cuda, hidden):
    state = np.random.default_rng(0).random((1, 2, hidden), np.float32)
    layer = Recurrent("gru", 3, hidden, device="cuda")
    assert_array_equal(layer(np.ones((2, 4, 3)), [state], lengths=[0, 0])[1], [state])


@pytest.mark.parametrize(
    "error",
    [
        triton.OutOfResources(2, 1, "shared memory"),
        RuntimeError("Triton Error [CUDA]: too many blocks in cooperative launch"),
    ],
)
def test_a_kernel_that_is_refused_gives_way_to_the_next(cuda, monkeypatch, error):
    from greycells.backends.cuda import scan

    def launch(*arguments, run=scan.launch, **options):
        if options["launch_cooperative_grid"]:
            refusals.append(error)
            raise error
        run(*arguments, **options)

    refusals = []
    monkeypatch.setattr(scan, "launch", launch)
    monkeypatch.setattr(scan, "_refused", set())
    monkeypatch.setattr(scan, "_tilings", lambda *_: list(TILINGS.values()))
    for _ in range(2):
        check("rnn", 19, [2, 1])
    assert len(refusals) == 4  # two tilings, each way, once


def test_more_blocks_than_the_driver_runs_at_once(cuda, interpreted, monkeypatch):
    if interpreted:
        pytest.skip("needs a GPU: only its driver refuses a launch")
    monkeypatch.setattr("greycells.backends.cuda.scan._refused", refused := set())
    choices = [TILINGS["resident"], STEPWISE]
    monkeypatch.setattr("greycells.backends.cuda.scan._tilings", lambda *_: choices)
    check("rnn", 256, [2] * 16 * cuda.chip.processors)
    assert len(refused) == 2


@pytest.mark.parametrize("tiling", ["resident", "streamed"])
def test_tf32_factors_are_rounded_to_the_nearest(cuda, monkeypatch, tiling):
    from triton.runtime.interpreter import interpreter_builder

    def as_tensor_cores_do(a, b, *rest, dot=interpreter_builder.create_dot):
        cut = (type(f)((f.data.view("i4") & -(2**13)).view("f4"), f.dtype) for f in (a, b))
        return dot(*cut, *rest)

    monkeypatch.setattr(interpreter_builder, "create_dot", as_tensor_cores_do)
    monkeypatch.setattr("greycells.backends.cuda.scan._tilings", lambda *_: [TILINGS[tiling]])
    unit = 2.0**-10  # in TF32's last place
    given = np.float32([1 + 0.75 * unit, -1 - 0.75 * unit, 1 + 0.25 * unit, 2 - 0.25 * unit])
    rounded = np.float32([1 + unit, -1 - unit, 1, 2])
    layer = Recurrent(product_only, 1, 4, precision="tf32", device="cuda")
    layer.load_state_dict({"l0.next.weight": np.diag(given)})
    nan = np.full(4, 2**31 - 1, np.int32).view(np.float32)  # a GPU's, which a carry would end
    outputs, _ = layer(np.zeros((2, 1, 1)), [np.array([[given, nan]])])
    assert_array_equal(outputs[:, 0], [rounded * rounded, nan])


@cell
def product_only(p, x, h):
    return p.linear("next", h, bias=None)


@cell
def pooled(p, x, h, c):
    """A quasi-recurrent cell (Bradbury et al., 2017), whose output is not linear in c."""
    forget = sigmoid(p.linear("forget", x))
    c = (forget * c - (forget - 1) * tanh(p.linear("candidate", x))) / 1.5
    return sigmoid(p.linear("output", x)) * tanh(c), c


@pytest.mark.parametrize(
    ("name", "options", "kernels"),
    [
        ("mingru", {"zoneout": 0.3, "resets": True}, ["parallel_scan"] * 2),
        (pooled, {}, ["parallel_scan"] * 2),
        ("indrnn", {}, ["scan", "parallel_scan"]),  # relu's gradient is linear
    ],
)
def test_linear_recurrences_take_a_parallel_scan(launched, name, options, kernels):
    check(name, 5, [18, 0, 3], **options)
    assert launched == kernels


def test_functions_are_exact_near_zero_and_pass_nan_on(cuda):
    @formula
    def functions(a, b, c, d, e):
        return tanh(a), sigmoid(b), softplus(c), relu(d), log(exp(e) + 2)

    sizes = np.geomspace(1e-20, 30, 500)
    x = np.float32([*sizes, *-sizes, 0, np.inf, -np.inf, np.nan])
    arrays = [cuda.asarray(x) for _ in range(5)]
    cuda.apply(functions, *arrays)
    x = x.astype(np.float64)
    with np.errstate(all="ignore"):
        expected = np.tanh(x), 1 / (1 + np.exp(-x)), np.logaddexp(0, x), np.maximum(x, 0)
        assert_allclose(arrays, [*expected, np.log(np.exp(x) + 2)], 1e-5)


@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16"])
def test_blocks_that_wait_for_each_other_all_fit_on_the_chip(precision):
    for batch in (1, 16, 33, 256, 5000):
        for hidden in (1, 64, 65, 256, 1000, 4096):
            for tiling in tilings(
                Chip(), precision, batch, hidden, [LoopMatrix(None, hidden, 4, hidden, 1)], False
            ):
                tiles, groups = -(-hidden // tiling.units), -(-batch // tiling.rows)
                assert not tiling.whole or tiles == 1 or tiles * groups <= Chip().processors
    assert next(
        tilings(Chip(), precision, 64, 256, [LoopMatrix(None, 256, 4, 256, 1)], False)
    ).resident


@pytest.mark.parametrize(
    ("name", "hidden", "batch", "precision", "tolerance"),
    [
        ("lstm", 128, 300, "float32", 1e-4),
        ("gru_norm", 50, 30, "float32", 2e-3),
        ("lstm", 64, 1000, "tf32", 2e-2),
        ("lstm", 256, 128, "float32", 1e-4),
        ("gru", 256, 256, "bfloat16", 5e-2),
        ("gru_classic", 333, 67, "float32", 1e-4),
        ("lstm_norm", 200, 32, "float32", 2e-3),
        ("lstm", 200, 32, "float32", 1e-4),
        ("gru", 203, 13, "tf32", 2e-2),
        ("gru", 512, 256, "bfloat16", 5e-2),
        ("lstm", 1024, 64, "tf32", 2e-2),
        ("gru", 768, 400, "float32", 1e-4),
        ("mingru", 300, 16, "float32", 1e-4),
    ],
)
def test_a_full_gpu_is_right_and_the_same_every_time(
    cuda, interpreted, name, hidden, batch, precision, tolerance
):
    if interpreted:
        pytest.skip("needs a GPU: the interpreter has neither its threads nor its graphs")
    case = name, hidden, np.random.default_rng(0).integers(0, 40, batch).tolist()
    first = check(*case, precision=precision, tolerance=tolerance)
    for _ in range(10):
        again = results(*case, device="cuda", precision=precision)
        for ours, expected in zip(again, first, strict=True):
            assert_array_equal(ours, expected)
