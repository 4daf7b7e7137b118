"""`import`, `export`, and `predict` and `inspect` with what was imported."""

import json

import numpy as np
import onnxruntime
import pytest
import soundfile
import torch
from typer.testing import CliRunner

from greycells import InputError, Recurrent, load
from greycells.cli import app
from greycells.readers import line_stream


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_real_pedal_sounds_as_it_does_in_pytorch(shared_data, folder):
    source = shared_data / "models/guitarml/TS9_HighDrive.json"
    assert "lstm(40) -> dense(1) -> add input" in run("import", source, "-o", "pedal")
    net = torch.nn.ModuleDict({"rec": torch.nn.LSTM(1, 40), "lin": torch.nn.Linear(40, 1)})
    weights = json.loads(source.read_text())["state_dict"]
    net.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})

    time = np.arange(70_000)[:, None] / 44_100  # more than one block
    plucked = 0.4 * np.exp(-2 * time) * np.sin(2 * np.pi * time * [110, 330])
    soundfile.write("dry.wav", plucked, 44_100, "PCM_24")
    run("predict", "pedal", "dry.wav", "-o", "wet.wav")
    dry = torch.tensor(soundfile.read("dry.wav", dtype="float32")[0])[..., None]
    with torch.no_grad():
        expected = (net.lin(net.rec(dry)[0]) + dry)[..., 0]
    wet, rate = soundfile.read("wet.wav")
    assert rate == 44_100
    np.testing.assert_allclose(wet, expected, 0, 1e-5)

    run("inspect", "pedal", "dry.wav", "-o", "report.html")
    assert "forget" in (folder / "report.html").read_text(encoding="utf-8")


def test_nodes_are_listed_and_taken_by_name(shared_data):
    source = shared_data / "models/gtcrn/gtcrn.onnx"
    _, *rows = run("import", source, "--list").splitlines()
    assert len(rows) == 14
    assert rows[3].split() == ["GRU_700", "GRU", "bidirectional", "8", "4"]
    assert "gru(4, bidirectional)" in run("import", source, "--node", "GRU_700", "-o", "node")


def test_a_graph_for_one_frame_is_imported_with_its_options(shared_data):
    source = shared_data / "models/silero/silero_vad.onnx"
    with pytest.raises(InputError, match=r"--shape.*--fix"):
        run("import", source, "-o", "vad")
    options = "--fix sr=8000 --shape input=1,288 --state state=stateN"
    assert "288" in run("import", source, *options.split(), "-o", "vad")
    assert load("vad").stream().step(np.zeros(288, np.float32)) < 0.1


@pytest.mark.parametrize("both", [False, True])
def test_from_a_state_dict_to_a_table_and_to_onnx(both, folder):
    module = torch.nn.RNN(2, 3, nonlinearity="relu", bidirectional=both)
    torch.save(module.state_dict(), "rnn.pt")
    with pytest.raises(InputError, match="--cell"):
        run("import", "rnn.pt", "-o", "model")
    assert not (folder / "model").exists()
    run("import", "rnn.pt", "-o", "model", "--cell", "rnn_relu")
    assert "rnn_relu(3" in run("info", "model")

    x = torch.randn(5, 2)
    expected = module(x)[0].detach()
    np.savetxt("x.csv", x, delimiter=",", header="a,b", comments="")
    found = np.loadtxt(run("predict", "model", "x.csv").splitlines(), delimiter=",")
    np.testing.assert_allclose(found, expected, 0, 1e-5)
    run("export", "model", "-o", "model.onnx")
    (outputs,) = onnxruntime.InferenceSession("model.onnx").run(["outputs"], {"x": x[None].numpy()})
    np.testing.assert_allclose(outputs[0], expected, 0, 1e-5)
    if both:
        with pytest.raises(InputError, match="no state to carry"):
            run("export", "model", "-o", "web.onnx", "--stateful")
    else:
        run("export", "model", "-o", "web.onnx", "--stateful")
        required = onnxruntime.InferenceSession("web.onnx").get_inputs()
        assert [port.name for port in required] == ["x", "initial_h"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("import layer.onnx", "-o MODEL"),
        ("import layer.onnx -o layer", "already exists"),
        ("import layer.onnx -o layer.onnx --force", "also an input"),
        ("import layer.onnx -o new --skip", "Leave out --skip"),
        ("import layer.onnx -o new --node GRU", "no recurrent node 'GRU'"),
        ("import layer.onnx -o new --fix sr", "as in --fix sr=16000"),
        ("import layer.onnx -o new --shape x=1,a", "Cannot read --shape 'x=1,a'"),
        ("import layer.onnx -o new --list", "only lists"),
        ("import layer.onnx -o new.onnx", "End its name with .safetensors"),
        ("inspect layer gap.csv -o new.pdf", "End its name with .html"),
        ("import wide.csv -o new", "must end with one of"),
        ("import absent.pt -o new", "no such file"),
        ("export layer -o layer.onnx", "already exists"),
        ("export layer -o layer.pt", "End its name with .onnx"),
        ("predict layer wide.csv", "3 column"),
        ("predict layer gap.csv", "line 3, column b"),
        ("predict layer mono.wav -o new.wav", "1 channel.*2 features"),
        ("predict layer gap.csv -o new.wav", "as sound"),
        ("predict layer mono.wav -o new.mp3", "written as .wav"),
        ("evaluate layer gap.csv", "layer"),
    ],
)
def test_mistakes_are_refused_and_change_nothing(arguments, message, folder):
    Recurrent("gru", 2, 3).save("layer")
    load("layer").export("layer.onnx")
    (folder / "wide.csv").write_text("1,2,3\n4,5,6\n")
    (folder / "gap.csv").write_text("a,b\n1,2\n3,\n")
    soundfile.write("mono.wav", np.zeros(9), 8_000)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match=message):
        run(*arguments.split())
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_long_table_is_one_sequence_and_each_ts_case_another(folder, monkeypatch):
    def predicted(name):
        return np.loadtxt(run("predict", "layer", name).splitlines(), delimiter=",")

    monkeypatch.setattr(line_stream, "MOST_ITEMS", 32)
    layer = Recurrent("gru", 2, 3, seed=0)
    layer.save("layer")
    x = np.random.default_rng(0).standard_normal((2, 100, 2), np.float32)
    rows = [f";{a};{b}".replace(".", ",") for a, b in x[0]]
    (folder / "x.csv").write_text("\n".join([";a;b", *rows[:70], ";;", *rows[70:]]))
    with pytest.raises(InputError, match=r"line 72.*remove the row"):
        predicted("x.csv")
    (folder / "x.csv").write_text("\n".join([";a;b", *rows, ";;"]))
    np.testing.assert_allclose(predicted("x.csv"), layer(x)[0][0], 0, 1e-5)

    cases = (":".join(",".join(map(str, channel)) for channel in case.T) for case in x)
    (folder / "x.ts").write_text("\n".join(["@problemName x", "@data", *cases]))
    np.testing.assert_allclose(predicted("x.ts"), layer(x)[0].reshape(-1, 3), 0, 1e-5)

    (folder / "x.csv").write_text("\n".join([";a;b", *rows, ";1;"]))
    with pytest.raises(InputError, match="line 102, column b"):
        predicted("x.csv")


def test_a_bidirectional_state_dict_names_both_readouts():
    rnn, x = torch.nn.GRU(3, 4, batch_first=True, bidirectional=True), torch.randn(2, 5, 3)
    torch.save(rnn.state_dict(), "both.pt")
    with pytest.raises(InputError, match=r"--readout last_output.*--readout final_state"):
        run("import", "both.pt", "-o", "both", "--last-step")
    run("import", "both.pt", "-o", "both", "--readout", "last_output")
    np.testing.assert_allclose(load("both")(x)[0], rnn(x)[0][:, -1].detach(), atol=1e-5)
