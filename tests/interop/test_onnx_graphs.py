"""Whole graphs as torch.onnx.export writes them, against the modules that they came from."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

from greycells import InputError, import_model, onnx_nodes

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters have much to say


class Net(nn.Module):
    """`head(self, x, y, h)` gets the input, the outputs and the final h."""

    def __init__(self, rnn, head, width=4, front=None):
        super().__init__()
        self.front, self.rnn, self.head = front or nn.Identity(), rnn, head
        self.first, self.second = nn.Linear(width, 3), nn.Linear(3, 2)

    def forward(self, x, *state):
        y, final = self.rnn(self.front(x), (state[0] if len(state) == 1 else state) or None)
        final = final if isinstance(final, tuple) else (final,)
        return (self.head(self, x, y, final[0]), *final[: len(state)])


def gru(**options):
    return nn.GRU(3, 4, **{"batch_first": True} | options)


CHAINS = {
    "embedding(9 x 3) -> lstm(4, 2 layers, bidirectional) -> final output -> dense(3) -> softmax": (
        lambda: Net(
            nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
            lambda m, x, y, h: m.first(torch.cat([h[-2], h[-1]], 1)).softmax(1),
            8,
            nn.Embedding(9, 3),
        )
    ),
    "gru(4, 2 layers) -> last step -> dense(3) -> relu -> dense(2) -> log_softmax": lambda: Net(
        gru(num_layers=2), lambda m, x, y, h: m.second(m.first(y[:, -1]).relu()).log_softmax(-1)
    ),
    "gru(4, bidirectional) -> dense(3) -> last step": lambda: Net(
        gru(bidirectional=True), lambda m, x, y, h: m.first(y)[:, -1, :], 8
    ),
    "gru(4) -> last step": lambda: Net(gru(), lambda m, x, y, h: h[-1]),
    "gru(4) -> last step -> dense(3)": lambda: Net(gru(), lambda m, x, y, h: m.first(h.squeeze(0))),
    "gru(4) -> dense(3) -> add input": lambda: Net(gru(), lambda m, x, y, h: x + m.first(y)),
    "dense(3) -> rnn_relu(4) -> tanh -> dense(3) -> clip(-0.5, 0.25)": lambda: Net(
        nn.RNN(3, 4, nonlinearity="relu", bias=False, batch_first=True),
        lambda m, x, y, h: (
            (1 - 2 * m.first(y.tanh().reshape(-1, 4))).clamp(-0.5, 0.25).view(x.shape[0], -1, 3)
        ),
        front=nn.Linear(3, 3),
    ),
}


def example(net, batch, time):
    is_text = isinstance(net.front, nn.Embedding)
    return torch.randint(9, (batch, time)) if is_text else torch.randn(batch, time, 3)


def export(net, path, *arguments, free=True, **options):
    axes = {"x": {0: "first", 1: "second"}} if free else None
    torch.onnx.export(
        net.eval(), arguments, path, input_names=["x"], dynamic_axes=axes, dynamo=False, **options
    )
    return path


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("outline", CHAINS)
def test_a_chain_imports_whole(outline, free, agree, runtime, tmp_path):
    torch.manual_seed(0)
    net = CHAINS[outline]()
    chain = import_model(export(net, tmp_path / "net.onnx", example(net, 1, 6), free=free))
    assert chain.info()["network"] == outline
    x = example(net, 3, 8)
    agree(chain(x.numpy())[0], net(x)[0].detach())
    chain.export(path := tmp_path / "again.onnx")
    lengths = np.array([8, 0, 3])
    agree(runtime(path)(x=x.numpy(), lengths=lengths)["outputs"], chain(x, lengths=lengths)[0])
    assert import_model(path).info() == chain.info()


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 2, 3), (5, 2, 3)])
def test_time_first_with_the_state_as_inputs(shape, agree, tmp_path):
    net = Net(nn.LSTM(3, 4, 2), lambda m, x, y, h: m.first(y))
    state = torch.zeros(2, 2, shape[1], 4).unbind()
    chain = import_model(export(net, tmp_path / "net.onnx", torch.zeros(shape), *state, free=False))
    x, state = torch.randn(7, 3, 3), torch.randn(2, 2, 3, 4).unbind()
    outputs, final = chain(x.transpose(0, 1), state)
    for ours, theirs in zip([outputs.swapaxes(0, 1), *final], net(x, *state), strict=True):
        agree(ours, theirs.detach())


def test_the_newer_exporter_with_weights_in_a_second_file(agree, tmp_path):
    """At this size it leaves the reordering of the gates in the graph."""
    rnn = nn.LSTM(3, 64, 2, batch_first=True)
    net = Net(rnn, lambda m, x, y, h: m.first(y[:, -1]), 64, nn.Embedding(9, 3)).eval()
    torch.onnx.export(net, (example(net, 2, 4),), path := tmp_path / "net.onnx", verbose=False)
    x = example(net, 3, 8)
    agree(import_model(path)(x.numpy())[0], net(x)[0].detach())
    (tmp_path / "net.onnx.data").unlink()
    with pytest.raises(InputError, match=r"net.onnx.data', which is missing"):
        import_model(path)


class Convolved(nn.Module):
    """Channels first, with any layers before its GRU."""

    def __init__(self, *layers):
        super().__init__()
        self.front, self.rnn = nn.Sequential(*layers), gru()

    def forward(self, x):
        return self.rnn(self.front(x.transpose(1, 2)).transpose(1, 2))


class Chomp(nn.Module):
    def forward(self, x):
        return x[..., :-4]


class DualPath(nn.Module):
    """A GRU across each step's three bands, and then one over time for each band."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 3, (2, 3), padding=(0, 1))
        self.across, self.along = gru(bidirectional=True), nn.LSTM(8, 2, batch_first=True)

    def forward(self, x):
        y = self.conv(nn.functional.pad(x[:, None], (0, 0, 1, 0))).permute(0, 2, 3, 1)
        y = self.across(y.reshape(-1, 3, 3))[0].reshape(x.shape[0], -1, 3, 8).transpose(1, 2)
        y = self.along(y.reshape(-1, x.shape[1], 8))[0].reshape(x.shape[0], 3, -1, 2)
        return (y.transpose(1, 2).flatten(2),)


class Spectrogram(nn.Module):
    """Frequency comes before time, and both are padded, as in DeepSpeech 2."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 2, (3, 5), stride=(1, 2), padding=(1, 2))
        self.back, self.rnn = nn.ConvTranspose2d(2, 1, (2, 3), padding=(1, 1)), nn.GRU(2, 4)

    def forward(self, x):
        y = self.back(self.conv(x.transpose(1, 2)[:, None]).relu())
        return (self.rnn(y.flatten(1, 2).permute(2, 0, 1))[0].transpose(0, 1),)


def headed(head, rnn=None):
    return lambda: Net(rnn or gru(), head)


BRANCHED = {
    "mean": headed(lambda m, x, y, h: m.first(torch.cat([y.mean(1)[:, :2], y.amax(1)[:, 2:]], 1))),
    "attention": headed(lambda m, x, y, h: (m.first(y)[..., :1].softmax(1) * y).sum(1)),
    "features": headed(lambda m, x, y, h: m.first(y.flip(2)) * x + m.second(y[..., :3])[..., :1]),
    "norm": headed(lambda m, x, y, h: nn.functional.layer_norm(y, [4]) * torch.arange(4.0)),
    "flipped": headed(lambda m, x, y, h: m.rnn(m.first(y).flip(1))[0].flip(1)),
    "every h": headed(lambda m, x, y, h: h.transpose(0, 1).flatten(1), gru(num_layers=2)),
    "reverse h": headed(lambda m, x, y, h: h[-1], gru(bidirectional=True)),
    "same": lambda: Convolved(nn.Conv1d(3, 6, 3, padding=1, groups=3), nn.Conv1d(6, 3, 1)),
    "valid": lambda: Convolved(nn.Conv1d(3, 3, 5, 2), nn.BatchNorm1d(3), nn.MaxPool1d(2)),
    "causal": lambda: Convolved(nn.Conv1d(3, 3, 3, padding=4, dilation=2), nn.ReLU(), Chomp()),
    "dual path": DualPath,
    "spectrogram": Spectrogram,
}


@pytest.mark.parametrize("name", BRANCHED)
def test_a_graph_over_time_takes_any_length(name, runtime, agree, tmp_path):
    torch.manual_seed(0)
    net, x, lengths = BRANCHED[name](), torch.randn(2, 23, 3), np.array([23, 14])
    network = import_model(export(net, tmp_path / "net.onnx", torch.zeros(1, 12, 3)))
    outputs = network.with_precision("float64")(x.numpy(), lengths=lengths)[0]
    for ours, row, length in zip(outputs, x, lengths, strict=True):
        theirs = net(row[None, :length])[0][0].detach()
        agree(ours[: len(theirs)], theirs)
    network.export(path := tmp_path / "again.onnx")
    agree(runtime(path)(x=x.numpy(), lengths=lengths)["outputs"], outputs)
    if name in ("norm", "causal", "dual path"):
        agree(network.stream().process(x[0].numpy()), outputs[0])


@pytest.mark.parametrize(
    ("head", "named"),
    [
        (lambda m, x, y, h: m.first(y[:, 0]), "Gemm"),
        (lambda m, x, y, h: m.first(y[:, 4]), "Gemm|Gather"),
        (lambda m, x, y, h: m.first(y[:, :100]), "Slice"),
        (lambda m, x, y, h: m.first(y[:, -100:]), "Slice"),
        (lambda m, x, y, h: m.first(y[:, : x.shape[1] - x.shape[1] // 10]), "Slice.*length"),
        (lambda m, x, y, h: m.first(y[:, x.shape[1] // 8 :]), "Slice.*length"),
        (lambda m, x, y, h: m.first(y[:, (x.shape[1] - 1) % 9]), "Gather.*length"),
        (lambda m, x, y, h: m.first(y) + x.flip(1), "Add"),
        (lambda m, x, y, h: m.first(y) - m.first(y).mean(0), "ReduceMean"),
        (lambda m, x, y, h: m.first(y).flip(0), "out of order"),
        (lambda m, x, y, h: m.first(y) / x.shape[1], "size or length"),
        (lambda m, x, y, h: m.first(y) * (1 + x.shape[1] // 50), "size or length"),
        (lambda m, x, y, h: m.rnn(x, h)[0], "GRU"),
    ],
)
def test_what_a_sequence_model_cannot_do_is_refused_by_name(head, named, tmp_path):
    path = export(Net(gru(), head), tmp_path / "net.onnx", torch.zeros(1, 5, 3))
    with pytest.raises(InputError, match=rf"({named}).*onnx_nodes.*node="):
        import_model(path)


def test_tensorflows_padding_with_a_stride(runtime, agree, tmp_path):
    net = Convolved(nn.Conv1d(3, 3, 4, 3))
    model = onnx.load(path := export(net, tmp_path / "net.onnx", torch.zeros(1, 12, 3)))
    conv = next(node for node in model.graph.node if node.op_type == "Conv")
    pads = next(attribute for attribute in conv.attribute if attribute.name == "pads")
    pads.CopyFrom(helper.make_attribute("auto_pad", "SAME_UPPER"))
    onnx.save(model, path)
    network = import_model(path)
    for x in (torch.randn(2, length, 3).numpy() for length in (9, 10, 11)):
        agree(network(x)[0], next(iter(runtime(path)(x=x).values())))


def test_the_last_step_of_an_example_of_one_step(tmp_path):
    net = Net(gru(), lambda m, x, y, h: m.first(y[:, -1]))
    path = export(net, tmp_path / "net.onnx", torch.zeros(1, 1, 3), free=False)
    assert import_model(path).is_pooled


def test_with_a_shape_it_is_a_frame_instead(agree, tmp_path):
    net, x = Net(gru(), lambda m, x, y, h: m.first(y[:, 1])), torch.randn(4, 5, 3)
    network = import_model(export(net, tmp_path / "net.onnx", x[:1]), shape={"x": (1, 5, 3)})
    agree(network(x.reshape(1, 4, 15).numpy())[0][0], net(x)[0].detach())


@pytest.mark.parametrize("opset", [9, 17])
def test_a_slice_of_a_free_time_axis_is_refused_however_wide_the_features(opset, tmp_path):
    net = Net(nn.GRU(3, 24, batch_first=True), lambda m, x, y, h: y[:, :20])
    path = export(net, tmp_path / "net.onnx", torch.zeros(1, 30, 3), opset_version=opset)
    with pytest.raises(InputError, match=r"Slice.*fixed length"):
        import_model(path)


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_h_n_as_the_only_output(kind, bidirectional, agree, runtime, tmp_path):
    net = Net(kind(3, 4, batch_first=True, bidirectional=bidirectional), lambda m, x, y, h: h)
    path, x = export(net, tmp_path / "net.onnx", torch.zeros(1, 5, 3)), torch.randn(3, 8, 3).numpy()
    (h_n,) = runtime(path)(x=x).values()
    agree(import_model(path)(x)[0], np.hstack(list(h_n)))


def test_a_final_c_as_the_only_output_is_refused(tmp_path):
    net = Net(nn.LSTM(3, 4, batch_first=True), lambda m, x, y, h: m.rnn(x)[1][1])
    with pytest.raises(InputError, match="final c"):
        import_model(export(net, tmp_path / "net.onnx", torch.zeros(1, 5, 3)))


def test_a_layer_that_leads_to_no_output_is_not_applied(tmp_path):
    net = Net(gru(), lambda m, x, y, h: y.tanh())
    model = onnx.load(path := export(net, tmp_path / "net.onnx", torch.zeros(1, 5, 3)))
    model.graph.output[0].name = next(n for n in model.graph.node if n.op_type == "GRU").output[0]
    onnx.save(model, path)
    assert import_model(path).info()["network"] == "gru(4)"


def test_a_projection_that_the_exporter_loses_is_refused(runtime, tmp_path):
    x, path = torch.zeros(5, 2, 3), tmp_path / "net.onnx"
    torch.onnx.export(nn.LSTM(3, 4, proj_size=2).eval(), (x,), path, verbose=False)
    with pytest.raises(Exception, match="initial_c"):
        runtime(path)(input=x.numpy())
    for node in None, onnx_nodes(path)[0]["name"]:
        with pytest.raises(InputError, match=r"initial_c has the shape \(1, 2, 4\)"):
            import_model(path, node=node)


@pytest.fixture
def plain(tmp_path):
    net = Net(gru(), lambda m, x, y, h: y)
    return onnx.load(export(net, tmp_path / "net.onnx", torch.zeros(1, 5, 3)))


def test_lengths_that_the_last_step_disregards_are_refused(tmp_path):
    net = Net(gru(), lambda m, x, y, h: y[:, -1])
    model = onnx.load(path := export(net, tmp_path / "net.onnx", torch.zeros(1, 5, 3)))
    model.graph.input.append(helper.make_tensor_value_info("n", onnx.TensorProto.INT32, ["batch"]))
    next(node for node in model.graph.node if node.op_type == "GRU").input[4] = "n"
    refused(model, path, "sequence_lens")


def refused(model, path, message):
    path.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match=message):
        import_model(path)


@pytest.mark.parametrize("name", ["../outside.data", "notes.txt", "link.data", "{}/outside.data"])
def test_only_a_data_file_beside_the_model_is_read(name, plain, tmp_path):
    (folder := tmp_path / "inner").mkdir()
    tensor = plain.graph.initializer[0]
    for file in tmp_path / "outside.data", folder / "notes.txt":
        file.write_bytes(tensor.raw_data)
    (folder / "link.data").symlink_to(tmp_path / "outside.data")
    onnx.external_data_helper.set_external_data(tensor, name.format(tmp_path))
    refused(plain, folder / "net.onnx", "Only a plain file beside the model")


def test_a_huge_declared_tensor_is_refused(plain, tmp_path):
    plain.graph.initializer[0].dims[1] = 2**40
    refused(plain, tmp_path / "net.onnx", "past the limit")


def test_a_huge_declared_input_is_refused(plain, tmp_path):
    plain.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 2**40
    refused(plain, tmp_path / "net.onnx", "past the limit")


def test_a_large_fixed_example_is_refused_with_the_fix(plain, tmp_path):
    for axis in plain.graph.input[0].type.tensor_type.shape.dim[:2]:
        axis.dim_value = 3_000
    refused(plain, tmp_path / "net.onnx", "limit.*export it with free axes")


def test_a_huge_computed_tensor_is_refused(plain, tmp_path):
    plain.graph.initializer.append(numpy_helper.from_array(np.array([2**20, 2**20]), "shape"))
    plain.graph.node.insert(0, helper.make_node("ConstantOfShape", ["shape"], ["huge"]))
    refused(plain, tmp_path / "net.onnx", "past the limit")


def test_too_many_nodes_are_refused(plain, tmp_path):
    plain.graph.node.extend([helper.make_node("Identity", ["x"], ["y"])] * 20_000)
    refused(plain, tmp_path / "net.onnx", "nodes, and the limit is 20,000")
