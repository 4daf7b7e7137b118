"""RNN, GRU and LSTM against torch.nn's."""

import copy
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from greycells import nn
from greycells.backends.cpu import openmp
from greycells.backends.cpu.backend import CpuBackend
from greycells.backends.cpu.cores import usable_cores
from greycells.nn import function

KINDS = ["RNN", "GRU", "LSTM"]


def pair(kind="LSTM", *sizes, **options):
    """Ours and PyTorch's, from one seed."""
    modules = []
    for home in (nn, torch.nn):
        torch.manual_seed(1)
        modules.append(getattr(home, kind)(*(sizes or (5, 7)), **options))
    return modules


def floats(result):
    return [t for t in tree_leaves(result) if t is not None and t.is_floating_point()]


def loss_of(result):
    return sum((t * torch.arange(t.numel()).view(t.shape).cos()).sum() for t in floats(result))


def answers(module, *inputs, call=None):
    """The results, and the gradient of everything that takes one."""
    result = (module if call is None else call)(*inputs)
    leaves = [t for t in (*floats(inputs), *module.parameters()) if t.requires_grad]
    return floats(result), torch.autograd.grad(loss_of(result), leaves)


def same(ours, theirs, tolerance=1e-4):
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.fixture
def x():
    return torch.randn(6, 3, 5, requires_grad=True)


@pytest.fixture
def no_fallback(monkeypatch):
    for kind in KINDS:
        monkeypatch.setattr(getattr(nn, kind), "_plain_class", None)


@pytest.fixture
def calls(monkeypatch):
    """The arguments of the backend's scans and products."""
    seen = {"scan": [], "matmul": []}

    def noting(name, real):
        return lambda self, *args, **named: seen[name].append(args) or real(self, *args, **named)

    for name in seen:
        monkeypatch.setattr(CpuBackend, name, noting(name, getattr(CpuBackend, name)))
    return seen


@settings(max_examples=120)
@given(st.data())
def test_random_configurations_match(data):
    def flag():
        return data.draw(st.booleans())

    kind = data.draw(st.sampled_from(KINDS))
    inputs, hidden, layers, batch = (data.draw(st.integers(1, most)) for most in (20, 80, 3, 9))
    steps = data.draw(st.integers(2, 7))
    options = {"bias": flag(), "batch_first": flag(), "bidirectional": flag()}
    if kind == "RNN":
        options["nonlinearity"] = "relu" if flag() else "tanh"
    if kind == "LSTM":
        options["proj_size"] = data.draw(st.integers(0, hidden - 1))
    ours, theirs = pair(kind, inputs, hidden, layers, **options)
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    same(ours.state_dict(), theirs.state_dict(), 0)

    form = data.draw(st.sampled_from(["batched", "strided", "unbatched", "sorted", "unsorted"]))
    axes = (batch, steps) if options["batch_first"] else (steps, batch)
    x = torch.randn(*((steps,) if form == "unbatched" else axes), inputs, requires_grad=flag())
    if form == "strided":
        x = torch.randn(inputs, *axes[::-1], requires_grad=flag()).permute(2, 1, 0)
    if form.endswith("sorted"):
        lengths = torch.randint(1, steps + 1, (batch,))
        lengths[batch // 2] = steps
        lengths = lengths.sort(descending=True).values if form == "sorted" else lengths
        x = pack_padded_sequence(x, lengths, options["batch_first"], form == "sorted")
    state = [torch.randn_like(s).requires_grad_(flag()) for s in floats(theirs(x)[1])]
    hx = None if flag() else tuple(state) if kind == "LSTM" else state[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(ours), "_plain_class", None)
        same(answers(ours, x, hx), answers(theirs, x, hx), 5e-4)
        with torch.inference_mode() if flag() else torch.no_grad():
            result, expected = ours(x, hx), theirs(x, hx)
    assert list(map(type, result)) == list(map(type, expected))
    same(result, expected)


@pytest.mark.usefixtures("no_fallback")
class TestAutograd:
    @pytest.mark.parametrize(
        "part", [lambda r: r[0][-1], lambda r: r[1][0], lambda r: r[1][1], lambda r: r[0].sum()]
    )
    def test_results_may_go_unused(self, x, part):
        same(*(answers(m, x, call=lambda x, m=m: part(m(x))) for m in pair("LSTM", 5, 7, 2)))

    def test_a_gradient_without_memory_is_zero(self, x):
        nn.GRU(5, 7)(x)[0].sgn().sum().backward()
        assert not x.grad.any()

    def test_a_retained_graph_runs_again_and_a_freed_one_does_not(self, x):
        ours, theirs = pair("GRU")
        for module in (ours, theirs):
            loss = loss_of(module(x))
            module(2 * x)[0].sum().backward()  # which would overwrite anything freed too early
            loss.backward(retain_graph=True)
            loss.backward()
            with pytest.raises(RuntimeError, match="second time"):
                loss.backward()
        same(*([p.grad for p in m.parameters()] for m in (ours, theirs)))

    def test_what_was_saved_is_freed_by_backward_though_the_loss_is_kept(self, x):
        before = set(function._saved_passes)
        loss = nn.LSTM(5, 7)(x)[0].sum()
        (key,) = set(function._saved_passes) - before
        tape = weakref.ref(function._saved_passes[key])
        loss.backward()
        assert tape() is None

    @pytest.mark.parametrize("kind", KINDS)
    def test_results_may_be_changed_in_place(self, x, kind):
        ours, theirs = pair(kind, 5, 7, 2)
        same(
            answers(ours, x, call=lambda x: [t.relu_() for t in floats(ours(x))]),
            answers(theirs, x, call=lambda x: [t.relu() for t in floats(theirs(x))]),
        )

    @pytest.mark.parametrize("changed", ["weight", "input"])
    def test_changing_what_backward_reads_is_refused(self, x, changed):
        module = nn.GRU(5, 7)
        loss = loss_of(module(x))
        with torch.no_grad():
            (x if changed == "input" else module.weight_hh_l0).mul_(2)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()

    def test_only_wanted_gradients_are_computed(self, x, calls):
        ours, theirs = pair()
        products = []
        for frozen, inputs in [(0, x), (0, x.detach()), (4, x), (1, x)]:
            for module in (ours, theirs):
                for index, parameter in enumerate(module.parameters()):
                    parameter.requires_grad_(index >= frozen)
            calls["matmul"].clear()
            same(answers(ours, inputs), answers(theirs, inputs))
            products.append(len(calls["matmul"]))
        assert products == [3, 2, 1, 3]

    def test_training_follows_pytorch_however_the_weights_change(self, x):
        ours, theirs = pair("GRU", 5, 7, 2)
        for module in (ours, theirs):
            optimiser = torch.optim.SGD(module.parameters(), 0.05, momentum=0.9)
            for step in range(6):
                optimiser.zero_grad(set_to_none=step % 2 == 0)
                loss_of(module(x)).backward()
                torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
                optimiser.step()
                with torch.no_grad():
                    module(x)
                module.weight_hh_l0.data.mul_(0.9)
                module.weight_ih_l1.data = module.weight_ih_l1.data.T.contiguous().T + 0.01
        same(ours.state_dict(), theirs.state_dict())

    @pytest.mark.parametrize(
        "change",
        [
            lambda m: parametrizations.weight_norm(m, "weight_hh_l0"),
            lambda m: torch.nn.utils.weight_norm(m, "weight_hh_l0"),
            lambda m: prune.l1_unstructured(m, "weight_ih_l0", 0.5),
            lambda m: setattr(m, "weight_hh_l1", m.weight_hh_l0),
        ],
    )
    @pytest.mark.filterwarnings("ignore::FutureWarning")
    def test_weights_may_be_computed_or_tied(self, x, change):
        ours, theirs = pair("LSTM", 5, 7, 2)
        change(ours), change(theirs)
        same(answers(ours, x), answers(theirs, x))

    @pytest.mark.parametrize("kind", KINDS)
    @pytest.mark.parametrize("packed", [False, True])
    def test_second_derivatives_are_pytorchs(self, x, kind, packed):
        def penalty(module):
            inputs = pack_padded_sequence(x, [2, 6, 3], enforce_sorted=False) if packed else x
            outputs, _ = module(inputs, module(inputs)[1])
            (slope,) = torch.autograd.grad(floats(outputs)[0].sum(), x, create_graph=True)
            return torch.autograd.grad(slope.square().sum(), [x, *module.parameters()])

        same(*map(penalty, pair(kind, 5, 7, 2, bidirectional=True)))

    def test_second_derivatives_through_dropout_are_refused(self, x):
        with pytest.raises(RuntimeError, match="no second derivatives"):
            torch.autograd.grad(loss_of(nn.GRU(5, 7, 2, dropout=0.5)(x)), x, create_graph=True)

    def test_checkpoints_and_hooks_get_the_same_dropout(self, x):
        module = nn.LSTM(5, 7, 2, dropout=0.5)

        def checkpointed(x):
            before = len(function._saved_passes)
            result = checkpoint(module, x, use_reentrant=False)
            assert len(function._saved_passes) <= before
            return result

        def moved(x):
            with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
                return module(x)

        found = []
        for call in (module, checkpointed, moved):
            torch.manual_seed(2)
            found.append(answers(module, x, call=call))
        same(found[1:], [found[0]] * 2, 0)


@pytest.mark.usefixtures("no_fallback")
class TestDropout:
    def test_it_drops_its_share_between_layers_and_scales_the_rest(self):
        module = nn.RNN(40, 40, 2, nonlinearity="relu", bias=False, dropout=0.25)
        for name, weight in module.named_parameters():
            weight.data = torch.eye(40) * ("ih" in name)
        x = torch.ones(50, 8, 40, requires_grad=True)
        outputs = module(x)[0]
        assert outputs.unique().tolist() == pytest.approx([0, 4 / 3])
        assert (outputs == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
        same(torch.autograd.grad(outputs.sum(), x)[0], outputs.detach())
        assert not torch.equal(outputs, module(x)[0])

    @pytest.mark.parametrize(("rate", "training"), [(0.5, False), (1.0, True)])
    def test_where_nothing_is_random_it_matches(self, x, rate, training):
        same(*(answers(m.train(training), x) for m in pair("GRU", 5, 7, 2, dropout=rate)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "arguments",
    [
        lambda state: (torch.zeros(6, 3, 4),),
        lambda state: (torch.zeros(5),),
        lambda state: (torch.zeros(1, 6, 3, 5),),
        lambda state: (torch.zeros(0, 3, 5),),
        lambda state: (torch.zeros(6, 3, 5, dtype=torch.float64),),
        lambda state: (torch.zeros(6, 3, 5, dtype=torch.int64),),
        lambda state: (torch.zeros(6, 3, 5).numpy(),),
        lambda state: (torch.zeros(6, 3, 5), state(1, 2, 7)),
        lambda state: (torch.zeros(6, 3, 5), state(2, 3, 7)),
        lambda state: (torch.zeros(6, 3, 5), state(1, 3, 6)),
        lambda state: (torch.zeros(6, 3, 5), state(1, 7)),
        lambda state: (torch.zeros(6, 3, 5), (torch.zeros(1, 3, 7),)),
        lambda state: (torch.zeros(6, 5), state(1, 1, 7)),
        lambda state: (PackedSequence(torch.zeros(4, 5), torch.tensor([3, 3])),),
    ],
)
def test_bad_arguments_raise_pytorchs_errors(kind, arguments):
    def state(*shape):
        return (torch.zeros(shape),) * 2 if kind == "LSTM" else torch.zeros(shape)

    errors = []
    for module in pair(kind):
        with pytest.raises((RuntimeError, ValueError, AttributeError, IndexError)) as error:
            module(*arguments(state))
        errors.append((error.type, str(error.value)))
    assert errors[0] == errors[1]


def test_a_weight_of_the_wrong_shape_never_reaches_a_kernel(x, calls):
    module = nn.GRU(5, 7)
    module.weight_hh_l0.data = torch.zeros(21, 3)
    with pytest.raises(RuntimeError):
        module(x)
    assert not calls["scan"]


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_dtypes_get_pytorchs_result(x, dtype):
    same(*(answers(m, x.to(dtype)) for m in pair("GRU", dtype=dtype)), 0)


def test_a_loop_of_single_steps_is_left_to_pytorch(x, calls):
    module, state = nn.LSTM(5, 7), None
    for step in x:
        _, state = module(step[None], state)
    assert not calls["scan"]
    same(state, module(x)[1])


def test_an_empty_batch_and_the_meta_device_give_shapes():
    assert nn.LSTM(5, 7)(torch.zeros(6, 0, 5))[0].shape == (6, 0, 7)
    assert nn.GRU(5, 7, device="meta")(torch.zeros(6, 3, 5, device="meta"))[0].shape == (6, 3, 7)


class Around(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "use",
    [
        lambda m, x: torch.func.grad(lambda x: m(x)[0].sum())(x),
        lambda m, x: torch.func.jvp(lambda x: m(x)[0], (x,), (x,)),
        lambda m, x: torch.func.functional_call(m, {"bias_hh_l0": torch.ones(21)}, x),
        lambda m, x: torch.autograd.functional.jacobian(lambda x: m(x)[1], x, vectorize=True),
        lambda m, x: make_fx(m)(x)(2 * x),
        lambda m, x: torch.jit.trace(m, x)(2 * x),
        lambda m, x: torch.jit.script(Around(m))(x),
        lambda m, x: torch.export.export(m, (x,)).module()(2 * x),
    ],
)
def test_transforms_and_exports_get_pytorchs_result(x, use):
    same(*(use(module, x.detach()) for module in pair("GRU")))


@pytest.mark.parametrize("kind", KINDS)
def test_our_class_may_take_the_place_of_pytorchs(x, kind, monkeypatch):
    ours, theirs = pair(kind)
    monkeypatch.setattr(torch.nn, kind, getattr(nn, kind))
    same(ours(x[:1]), theirs(x[:1]))


def test_fx_keeps_the_module_as_one_node(x, calls):
    ours, theirs = pair("GRU")
    for module in ours, theirs:
        module.register_forward_hook(lambda module, given, results: (2 * results[0], results[1]))
    traced, expected = (torch.fx.symbolic_trace(Around(module)) for module in (ours, theirs))
    assert traced.code == expected.code
    same(traced(x), expected(x))
    assert calls["scan"]


@pytest.mark.filterwarnings("ignore")  # TorchScript is deprecated, but programs use it
def test_scripting_leaves_the_eager_model_on_the_kernels(x, calls):
    ours, theirs = map(Around, pair("GRU", 5, 7, 2, dropout=0.5))
    torch.jit.script(ours)
    same(ours.eval()(x), theirs.eval()(x))
    assert calls["scan"]
    same(pickle.loads(pickle.dumps(ours))(x), theirs(x))


@pytest.mark.filterwarnings("ignore")  # as is quantize_dynamic
@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_a_stock_copy_is_quantised_as_pytorchs_module_is(x, kind):
    ours, theirs = map(torch.nn.Sequential, pair(kind))
    quantised, expected = map(torch.ao.quantization.quantize_dynamic, (nn.stock_copy(ours), theirs))
    assert type(quantised[0]) is type(expected[0]) is not type(theirs[0])
    same(quantised(x.detach()), expected(x.detach()))
    assert type(ours[0]) is getattr(nn, kind)


@pytest.mark.usefixtures("no_fallback")
class TestInPrograms:
    @pytest.mark.parametrize("kind", KINDS)
    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
    def test_autocast_gives_pytorchs_dtypes(self, x, kind, dtype):
        ours, theirs = pair(kind)
        x = x.to(dtype)
        with torch.autocast("cpu"):
            results, gradients = answers(ours, x)
        lowered = dtype if kind == "GRU" else torch.bfloat16
        assert {result.dtype for result in results} == {lowered}
        assert [g.dtype for g in gradients] == [dtype] + [torch.float32] * 4
        found = [[t.float() for t in part] for part in (results, gradients)]
        same(found, answers(theirs, x.float()), 0.05)

    def test_compile_leaves_the_kernels_alone(self, x, calls):
        ours, theirs = pair()
        graphs = []

        def step(module):
            module(x.sin())[0].cos().sum().backward()
            return module.weight_hh_l0.grad

        compiled = torch.compile(step, backend=lambda graph, _: graphs.append(graph) or graph)
        same(compiled(ours), step(theirs))
        assert len(calls["scan"]) == 2
        same(answers(ours, x, call=torch.compile(ours, backend="eager")), answers(theirs, x))

    def test_copies_and_state_dicts_go_both_ways(self, x):
        ours, theirs = nn.LSTM(5, 7, proj_size=3), torch.nn.LSTM(5, 7, proj_size=3)
        assert isinstance(ours, torch.nn.LSTM)
        expected, mine = theirs(x), ours(x)
        copies = [copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))]
        ours.load_state_dict(theirs.state_dict())
        theirs.load_state_dict(copies[0].state_dict())
        same(ours(x), expected)
        same([module(x) for module in (*copies, theirs)], [mine] * 3)

    @pytest.mark.parametrize("batch_first", [False, True])
    def test_contiguous_tensors_are_not_copied(self, x, calls, batch_first):
        outputs, _ = nn.GRU(5, 7, batch_first=batch_first)(x)
        d_outputs = torch.randn_like(outputs)
        (d_x,) = torch.autograd.grad(outputs, x, d_outputs)
        (forward,), (backward,) = calls["scan"]
        arrays = [*forward.reads.values(), *forward.writes.values(), *backward.reads.values()]
        assert {t.data_ptr() for t in (x, outputs, d_outputs)} <= {a.ctypes.data for a in arrays}
        assert outputs.is_contiguous()
        assert d_x.is_contiguous()

    def test_results_belong_to_the_caller_and_inputs_can_still_be_resized(self):
        module, x = nn.GRU(5, 64), torch.randn(20, 3, 5)
        with torch.no_grad():
            first = module(x)[0][3:]
            kept = first.clone()
            module(x.resize_(40, 3, 5).normal_()[:20])
        assert torch.equal(first, kept)

    def test_threads_may_share_a_module(self):
        ours, theirs = pair("LSTM", 5, 40, 2)
        inputs = [torch.randn(30, 4, 5, requires_grad=True) for _ in range(24)]
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(lambda x: answers(ours, x), inputs))
        same(found, [answers(theirs, x) for x in inputs])

    @pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
    @pytest.mark.parametrize("batch", [1, 16])  # threads own units, and then rows
    def test_it_runs_on_as_many_of_pytorchs_threads_as_are_set(self, monkeypatch, batch):
        ours, theirs = pair("GRU", 32, 256)
        x = torch.randn(5, batch, 32, requires_grad=True)
        expected, launches, real = answers(theirs, x), [], CpuBackend.launch

        def launch(self, function, parts, *arguments, **options):
            launches.append((parts, type(self)))
            real(self, function, parts, *arguments, **options)

        monkeypatch.setattr(CpuBackend, "launch", launch)
        for threads in (1, 2):
            torch.set_num_threads(threads)
            same(answers(ours, x), expected)
            assert max(parts for parts, _ in launches) == threads
        assert sys.platform != "linux" or launches[-1][1] is openmp.OpenMpBackend


RANK = """
import sys, torch, greycells
from torch import distributed

rank, store = int(sys.argv[1]), distributed.FileStore(sys.argv[2], 2)
distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
torch.manual_seed(0)
ours, theirs, x = greycells.nn.LSTM(5, 7, 2), torch.nn.LSTM(5, 7, 2), torch.randn(6, 4, 5)
theirs.load_state_dict(ours.state_dict())
shared = torch.nn.parallel.DistributedDataParallel(ours)
for module, rows in ((shared, x[:, rank::2]), (theirs, x)):
    optimiser = torch.optim.SGD(module.parameters(), 0.5)
    for _ in range(3):
        optimiser.zero_grad()
        module(rows)[0].square().mean().backward()
        optimiser.step()
torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_reach_the_weights_of_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def run(rank):
        command = [sys.executable, "-c", RANK, str(rank), tmp_path / "store"]
        subprocess.run(command, check=True, timeout=180)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, range(2)))


FORKING = """
import os, signal, torch, greycells

torch.set_num_threads(2)
torch.set_grad_enabled(False)
module, x = greycells.nn.GRU(32, 64), torch.randn(20, 16, 32)
expected = module(x)[0]
if not os.fork():
    signal.alarm(20)
    os._exit(0 if torch.equal(module(x)[0], expected) else 1)
assert os.wait()[1] == 0
assert torch.equal(module(x)[0], expected) and torch.get_num_threads() == 2
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_has_threads_of_its_own():
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=180)


def test_without_pytorch_the_import_says_what_to_install():
    program = "import sys; sys.modules['torch'] = None; import greycells.nn"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install ".[torch]"' in result.stderr
