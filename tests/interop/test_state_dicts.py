"""State dicts in each kind of file, against the modules that they came from."""

import json
import pickle
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from greycells import InputError, Recurrent, import_model

WRITERS = {
    ".pt": torch.save,
    ".safetensors": safetensors.torch.save_file,
    ".json": lambda state, path: path.write_text(
        json.dumps({k: t.tolist() for k, t in state.items()})
    ),
}


@pytest.fixture
def imported(tmp_path):
    def through_a_file(state, suffix=".pt", **answers):
        state = state.state_dict() if isinstance(state, nn.Module) else state
        WRITERS[suffix](state, path := tmp_path / f"model{suffix}")
        return import_model(path, **answers)

    return through_a_file


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    ("make", "cell"),
    [
        (lambda: nn.RNN(3, 5, 2), "rnn"),
        (lambda: nn.RNN(3, 5, nonlinearity="relu", bias=False), "rnn_relu"),
        (lambda: nn.GRU(3, 5, 11, bidirectional=True), None),
        (lambda: nn.LSTM(3, 5, 2, bidirectional=True, proj_size=2), "lstm"),
    ],
)
def test_a_bare_module(make, cell, suffix, imported, agree):
    module, x = make(), torch.randn(6, 2, 3)
    outputs, final = imported(module, suffix, cell=cell)(x.transpose(0, 1))
    with torch.no_grad():
        expected, state = module(x)
    agree(outputs.swapaxes(0, 1), expected)
    for ours, theirs in zip(final, state if len(final) == 2 else [state], strict=True):
        agree(ours, theirs)


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_chain_whose_modules_are_declared_in_any_order(suffix, imported, agree):
    net = nn.ModuleDict(
        {
            "answer": nn.Linear(7, 9, bias=False),
            "second": nn.GRUCell(8, 6),
            "words": nn.Embedding(9, 3),
            "first": nn.LSTM(3, 4, batch_first=True, bidirectional=True),
            "hidden": nn.Linear(6, 7),
        }
    )
    x, h = torch.randint(9, (2, 5)), None
    for step in net.first(net.words(x))[0].unbind(1):
        h = net.second(step, h)
    with pytest.raises(InputError, match=r"'hidden', 'answer'.*activation="):
        imported(net, suffix)
    chain = imported(net, suffix, activation="relu", last_step=True)
    agree(chain(x)[0], net.answer(net.hidden(h).relu()).detach())


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_dense_layer_that_would_fit_on_either_side(suffix, imported):
    net = nn.ModuleDict({"rec": nn.GRU(1, 4), "lin": nn.Linear(4, 1)})
    assert imported(net, suffix, skip=True).info()["network"] == "gru(4) -> dense(1) -> add input"
    turned = imported(net, suffix, order=["lin", "rec"], activation="linear")
    assert turned.info()["network"] == "dense(1) -> gru(4)"


def run_in_order(net, order, x):
    """With a ReLU after each dense layer but the last module."""
    for name in order:
        module = net.get_submodule(name)
        x = module(x)[0] if isinstance(module, nn.RNNBase) else module(x)
        x = x.relu() if isinstance(module, nn.Linear) and name != order[-1] else x
    return x.detach()


def tables(*names):
    first, last = names
    return {first: nn.Embedding(9, 4), "rnn": nn.GRU(4, 4), last: nn.Linear(4, 9, bias=False)}


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    "make",
    [
        lambda: {"encoder": nn.GRU(4, 4), "decoder": nn.GRU(4, 4)},
        lambda: {"encoder": nn.GRU(4, 6), "decoder": nn.GRU(6, 4)},
        lambda: {"project": nn.Linear(4, 4), "rnn": nn.LSTM(4, 4)},
        lambda: {"rnn": nn.GRU(4, 5), "mix": nn.Linear(5, 5), "head": nn.Linear(5, 5)},
        lambda: {f"rnn_{letter}": nn.GRU(4, 4) for letter in "zyxwvutsrq"},
        lambda: tables("source_embedding", "output_embedding"),
    ],
)
def test_sorted_keys_that_fit_several_orders_are_asked_about(make, suffix, imported, agree):
    net = nn.ModuleDict(make())
    order, state = list(net), dict(sorted(net.state_dict().items()))
    has_inner_dense = any(isinstance(net[name], nn.Linear) for name in order[:-1])
    answers = {"activation": "relu"} if has_inner_dense else {}
    with pytest.raises(InputError, match=r"in which order.*order="):
        imported(state, suffix, **answers)
    x = torch.randint(9, (5,)) if "source_embedding" in net else torch.randn(5, 4)
    expected = run_in_order(net, order, x)
    agree(imported(state, suffix, order=order, **answers)(x[None])[0][0], expected)
    agree(imported(net, ".pt", **answers)(x[None])[0][0], expected)


def test_numbered_modules_keep_their_order_in_any_file(imported, agree):
    head = nn.Sequential(*(nn.Linear(5, 5) for _ in range(12)))
    net, x = nn.ModuleDict({"rnn": nn.GRU(3, 5), "head": head}), torch.randn(6, 3)
    chain = imported(net, ".safetensors", activation="linear")
    agree(chain(x[None])[0][0], head(net.rnn(x)[0]).detach())


def test_an_unembedding_is_not_taken_for_the_embedding(imported, agree):
    net, x = nn.ModuleDict(tables("words", "unembed")), torch.randint(9, (5,))
    agree(imported(net)(x[None])[0][0], run_in_order(net, list(net), x))
    with pytest.raises(InputError, match="order="):
        imported(net, ".safetensors")


def test_what_follows_a_dense_layer_before_a_recurrent_one_is_asked(imported, agree):
    net = nn.ModuleDict({"front": nn.Linear(3, 5), "rnn": nn.GRU(5, 4), "head": nn.Linear(4, 2)})
    with pytest.raises(InputError, match=r"'front', 'rnn'.*activation="):
        imported(net)
    x = torch.randn(6, 3)
    agree(imported(net, activation="relu")(x[None])[0][0], run_in_order(net, list(net), x))
    net["last"] = nn.Linear(2, 7)
    with pytest.raises(InputError, match="Name what follows each"):
        imported(net, activation="relu")


def test_the_last_step_of_a_bidirectional_layer_is_asked(imported, agree):
    rnn = nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True)
    net, x = nn.ModuleDict({"rnn": rnn, "fc": nn.Linear(8, 2)}), torch.randn(2, 6, 3)
    with pytest.raises(InputError, match=r"readout='last_output'.*readout='final_state'"):
        imported(net, last_step=True)
    out, (h, _) = rnn(x)
    agree(imported(net, readout="last_output")(x)[0], net.fc(out[:, -1]).detach())
    agree(imported(net, readout="final_state")(x)[0], net.fc(torch.hstack([h[2], h[3]])).detach())


@pytest.mark.parametrize("suffix", WRITERS)
def test_an_embedding_is_told_from_a_dense_layer_without_bias(suffix, imported):
    net = nn.ModuleDict({"rnn": nn.GRU(4, 4), "decoder": nn.Linear(4, 9, bias=False)})
    assert imported(net, suffix).info()["network"] == "gru(4) -> dense(9)"
    net["encoder"] = nn.Embedding(9, 4)
    table = imported(net, suffix).state_dict()["embedding.weight"]
    np.testing.assert_array_equal(table, net.encoder.weight.detach())


def test_a_tied_embedding(imported):
    net = nn.ModuleDict(
        {"encoder": nn.Embedding(9, 4), "rnn": nn.GRU(4, 4), "decoder": nn.Linear(4, 9)}
    )
    net.decoder.weight = net.encoder.weight
    assert imported(net).info()["network"] == "embedding(9 x 4) -> gru(4) -> dense(9)"


def test_a_tied_weight_that_safetensors_stores_once(agree, tmp_path):
    net = nn.ModuleDict(
        {"emb": nn.Embedding(9, 4), "rnn": nn.GRU(4, 4), "head": nn.Linear(4, 9, bias=False)}
    )
    net.head.weight, x = net.emb.weight, torch.randint(9, (5,))
    safetensors.torch.save_model(net, path := tmp_path / "tied.safetensors")
    agree(import_model(path)(x[None])[0][0], net.head(net.rnn(net.emb(x))[0]).detach())


def test_an_activation_after_each_dense_layer(imported, agree):
    net = nn.Sequential(nn.Linear(3, 5), nn.GRU(5, 4), nn.Linear(4, 6), nn.Linear(6, 2))
    x = torch.randn(7, 3)
    chain = imported(net, activation=["leaky_relu", "elu", "softmax"])
    hidden = net[2](net[1](nn.functional.leaky_relu(net[0](x)))[0])
    agree(chain(x[None])[0][0], net[3](nn.functional.elu(hidden)).softmax(1).detach())
    assert imported(net[1:3], activation="sigmoid").info()["network"].endswith("(6) -> sigmoid")
    with pytest.raises(InputError, match=r"2 name.*'0', '2', '3'"):
        imported(net, activation=["relu", "relu"])


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_precisions(dtype, suffix, imported, agree):
    module, x = nn.GRU(3, 5, batch_first=True).to(dtype), torch.randn(2, 6, 3)
    agree(imported(module, suffix)(x)[0], module.float()(x)[0].detach())


@pytest.mark.parametrize("key", ["model_state_dict", "net"])
def test_a_training_checkpoint_says_what_was_not_read(key, imported, caplog):
    state = nn.GRU(3, 5).state_dict()
    imported({"epoch": 3, "settings": {"weight_decay": 0.1}, key: state})
    assert "not from 'epoch', 'settings'" in caplog.text


@pytest.mark.parametrize("zipped", [False, True])
def test_a_checkpoint_with_settings_and_numpy_numbers(zipped, agree, tmp_path):
    module, x = nn.GRU(3, 5), torch.randn(6, 3)
    checkpoint = {"args": Namespace(data=Path("a"), rate=np.float32(1)), "best": np.float64(0.5)}
    checkpoint |= {"losses": np.ones(3), "state_dict": module.state_dict()}
    torch.save(checkpoint, tmp_path / "best.pth.tar", _use_new_zipfile_serialization=zipped)
    agree(import_model(tmp_path / "best.pth.tar")(x[None])[0][0], module(x)[0].detach())
    with pytest.raises(pickle.UnpicklingError):  # PyTorch is as strict as it was
        torch.load(tmp_path / "best.pth.tar")


@pytest.mark.parametrize("suffix", WRITERS)
def test_keys_and_modules_can_be_ignored(suffix, imported):
    net = nn.ModuleDict({"rec": nn.GRU(3, 5), "lin": nn.Linear(5, 2), "lin2": nn.Linear(5, 9)})
    state = net.state_dict() | {"steps": torch.tensor(3)}
    assert imported(state, suffix, ignore=["steps", "lin"]).output_size == 9
    with pytest.raises(InputError, match="no key or module 'li'"):
        imported(state, suffix, ignore="li")


@pytest.mark.filterwarnings("ignore")  # the first spelling is deprecated
@pytest.mark.parametrize("dim", [0, 1, None])
@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_weight_norm(norm, dim, imported, agree):
    rec, lin = norm(nn.GRU(3, 5), "weight_hh_l0", dim), norm(nn.Linear(5, 2), dim=dim)
    net, x = nn.ModuleDict({"rec": rec, "lin": lin}), torch.randn(6, 3)
    for parameter in net.parameters():
        parameter.data.uniform_(-1, 1)
    agree(imported({"model": net.state_dict()})(x[None])[0][0], lin(rec(x)[0]).detach())


@pytest.mark.parametrize("suffix", WRITERS)
def test_batch_norm(suffix, imported, agree):
    norms = nn.BatchNorm1d(3, affine=False), nn.BatchNorm1d(4)
    net = nn.Sequential(norms[0], nn.GRU(3, 5), nn.Linear(5, 4), norms[1], nn.Linear(4, 2)).eval()
    for tensor in net.state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) - 0.5 * (tensor.ndim > 1))
    hidden = net[2](net[1](net[0](x := torch.randn(6, 3)))[0])
    after = imported(net, suffix, activation="relu")
    agree(after(x[None])[0][0], net[4](net[3](hidden).relu()).detach())
    between = imported(net, suffix, activation=["linear", "tanh", "linear", "linear"])
    agree(between(x[None])[0][0], net[4](net[3](hidden.tanh())).detach())


def test_a_checkpoint_of_several_modules_is_refused(imported):
    with pytest.raises(InputError, match=r"several state dicts: \['rec', 'lin'\]"):
        imported({"rec": nn.GRU(3, 5).state_dict(), "lin": nn.Linear(5, 1).state_dict()})
    with pytest.raises(InputError, match=r"several state dicts: \['model', 'head'\]"):
        imported({"model": nn.GRU(3, 5).state_dict(), "head": nn.Linear(5, 1).state_dict()})


def test_a_moving_average_beside_the_model_is_left_aside(imported, agree):
    module, x = nn.GRU(3, 5), torch.randn(6, 3)
    average = torch.optim.swa_utils.AveragedModel(nn.GRU(3, 5))
    loss = nn.CrossEntropyLoss(torch.ones(5))
    parts = {"average": average, "model": module, "loss": loss}
    chain = imported({key: part.state_dict() for key, part in parts.items()})
    agree(chain(x[None])[0][0], module(x)[0].detach())


@pytest.mark.filterwarnings("ignore")  # TorchScript is deprecated, but its files are about
def test_torchscript_is_refused_as_code(tmp_path):
    torch.jit.script(nn.Linear(3, 5)).save(path := tmp_path / "model.pt")
    with pytest.raises(InputError, match=r"holds code \(TorchScript\)"):
        import_model(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rec.weight_hh_l1": None}, "lacks 'rec.weight_hh_l1'"),
        ({"rec.bias_ih_l0": None}, "lacks 'rec.bias_ih_l0'"),
        ({"lin.weight": None}, "lacks 'lin.weight'"),
        ({"rec.weight_ih_l3": torch.ones(15, 5)}, "lacks 'rec.bias_hh_l2'"),
        ({"rec.gain": torch.ones(5)}, "place for 'rec.gain'"),
        ({"scale": torch.ones(1)}, "place for 'scale'"),
        ({"norm.weight": torch.ones(5)}, "'norm.weight' has the shape"),
        ({"steps": torch.tensor(3)}, "'steps' does not hold floating"),
        ({"rec.weight_ih_l1": torch.ones(15, 4)}, "'rec.weight_ih_l1' has the shape"),
        ({"lin.bias": torch.full((2,), torch.nan)}, "dense.bias is not finite"),
        ({"other.weight": torch.ones(7, 7)}, "do not make one chain.*'other'"),
        ({"lin.weight": torch.ones(1).expand(2**20, 2**20)}, "past the limit"),
    ],
)
def test_a_wrong_key_is_named(change, message, imported):
    state = nn.ModuleDict({"rec": nn.GRU(3, 5, 2), "lin": nn.Linear(5, 2)}).state_dict() | change
    with pytest.raises(InputError, match=message):
        imported({key: tensor for key, tensor in state.items() if tensor is not None})


@pytest.mark.parametrize(
    ("module", "answers", "message"),
    [
        (nn.RNN(3, 5), {}, "tanh or ReLU.*cell='rnn'"),
        (nn.GRU(3, 5), {"cell": "lstm"}, "those of gru"),
        (nn.GRU(3, 5), {"cell": "gru_classic"}, "those of gru"),
        (nn.GRU(3, 5), {"skip": True}, "cannot be added"),
        (nn.GRU(3, 5), {"node": "GRU_1"}, "Leave out node="),
        (nn.GRU(3, 5), {"activation": "relu"}, "dense layers are"),
        (nn.GRU(3, 5), {"order": ["a"]}, "must name each"),
        (nn.GRU(3, 5), {"readout": "mean"}, "last_output, final_state"),
        (nn.Linear(3, 5), {}, "no RNN, GRU or LSTM"),
    ],
)
def test_wrong_answers_are_refused(module, answers, message, imported):
    with pytest.raises(InputError, match=message):
        imported(module, **answers)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_pickle_that_holds_code_is_not_run(zipped, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"weight": Touch()}, tmp_path / "model.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match="holds code"):
        import_model(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", [".pt", ".safetensors", ".json", ".keras", ".onnx"])
def test_a_file_that_is_not_what_its_name_says(suffix, tmp_path):
    path = tmp_path / f"model{suffix}"
    writers = [write for own, write in WRITERS.items() if own != suffix]
    writers += [lambda _, path, data=data: path.write_bytes(data) for data in (b"", b"Hello.\n")]
    for write in writers:
        write(nn.GRU(3, 5).state_dict(), path)
        with pytest.raises(InputError, match=f"is not the {suffix} file that its name says"):
            import_model(path)


def test_our_own_file_needs_no_import(tmp_path):
    Recurrent("gru", 3, 5).save(tmp_path / "layer.safetensors")
    with pytest.raises(InputError, match="greycells model already"):
        import_model(tmp_path / "layer.safetensors")


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("a.pt", "torch", "torch"), ("a.keras", "h5py", "keras"), ("a.onnx", "onnx", "onnx")],
)
def test_a_missing_extra_is_named(name, module, extra, monkeypatch, tmp_path):
    (tmp_path / name).touch()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf'pip install ".\[{extra}\]"'):
        import_model(tmp_path / name)


def test_guitarml_says_whether_the_input_is_added(agree, tmp_path):
    """A model with a knob has two inputs, of which only the first is added."""
    net = nn.ModuleDict({"rec": nn.LSTM(2, 4, batch_first=True), "lin": nn.Linear(4, 1)})
    state, x = {k: t.tolist() for k, t in net.state_dict().items()}, torch.randn(1, 9, 2)

    def imported(**model_data):
        path = tmp_path / "pedal.json"
        path.write_text(json.dumps({"model_data": model_data, "state_dict": state}))
        return import_model(path)

    wet = net.lin(net.rec(x)[0]).detach()
    agree(imported(skip=0)(x)[0], wet)
    agree(imported(skip=1)(x)[0], wet + x[..., :1])
    agree(imported(skip=1).stream().process(np.asarray(x[0])), (wet + x[..., :1])[0])
    for wrong in {"unit_type": "GRU"}, {"hidden_size": 5}, {"skip": 2}, {"oversample": 2}:
        with pytest.raises(InputError, match=next(iter(wrong))):
            imported(**wrong)
