"""What `inspect` takes and refuses, from Python and from the command line."""

import pickle

import numpy as np
import pytest
import soundfile
import typer
from typer.testing import CliRunner

from greycells import (
    LanguageModel,
    Network,
    Recurrent,
    cell,
    load,
    network,
    pool,
    rms_norm,
    sigmoid,
)
from greycells.cells import CELLS
from greycells.cli.inspect import inspect
from greycells.errors import InputError
from greycells.graph.operations import stop_gradient
from greycells.inspector.diagram import diagram
from greycells.inspector.equations import equations
from greycells.tasks.registry import Entry

TS = "@problemName two\n@classLabel false\n@data\n1,3:2,4\n"


def tokens(report):
    return report.data["strands"][0]["tokens"]


def written(cell):
    def text(*pieces):
        return "".join(p.text + (f"_{p.subscript}" if p.subscript else "") for p in pieces)

    return [f"{text(left)} = {text(*right)}" for left, right in equations(cell)]


def test_the_equations_read_as_the_cell_was_written():
    assert written(CELLS["gru_classic"]) == [
        "keep = σ(W_keep[x_t, h_t−1] + b_keep)",
        "reset = σ(W_reset[x_t, h_t−1] + b_reset)",
        "candidate = tanh(W_candidate[x_t, reset ⊙ h_t−1] + b_candidate)",
        "h_t = keep ⊙ h_t−1 + (1 − keep) ⊙ candidate",
    ]

    @cell
    def awkward(p, x, h, last):
        shared = x - (h - last)
        return sigmoid(shared) / (shared * p.vector("gain")), x

    assert written(awkward) == [
        "last_t = x_t",
        "a_1 = x_t − (h_t−1 − last_t−1)",
        "h_t = σ(a_1) / (a_1 ⊙ v_gain)",
    ]


def test_the_diagram_wires_the_gates_to_what_they_act_on():
    shapes = diagram(CELLS["gru_classic"])

    def upstream(shape):
        """Back to the named values; a star marks a wire through learned weights."""
        parts = [
            "*" * learned + (shapes[i]["name"] or upstream(shapes[i]))
            for i, learned in shape["from"]
        ]
        return f"{shape['symbol']}({', '.join(parts)})"

    assert {s["name"]: upstream(s) for s in shapes if s["role"] in ("gate", "state")} == {
        "reset": "σ(*x, *h)",
        "keep": "σ(*x, *h)",
        "candidate": "tanh(*x, *×(reset, h))",
        "h": "+(×(keep, h), ×(1−(keep), candidate))",
    }


def test_norms_and_stopped_gradients_are_written_and_drawn():
    @cell
    def guarded(p, x, h):
        keep = p.gate("keep", sigmoid(p.linear("keep", rms_norm(x))))
        return stop_gradient(keep) * h + rms_norm(keep)

    assert written(guarded) == [
        "keep = σ(W_keep[rms_norm(x_t)] + b_keep)",
        "h_t = stop_gradient(keep) ⊙ h_t−1 + rms_norm(keep)",
    ]
    assert [shape["symbol"] for shape in diagram(guarded)][-4:] == ["σ", "stop", "×", "+"]


def test_a_task_without_a_report_of_its_own_gets_the_generic_one(case, monkeypatch):
    model, x, _ = case("regress")
    monkeypatch.setattr(Entry, "optional", lambda entry, name: None)
    data = model.inspect(x).data
    np.testing.assert_allclose(data["predictions"]["values"][-1], model.predict([x])[0], 1e-4)
    assert data["role"] == "network" and data["training"] == model.info()["history"]


def test_a_body_is_shown_under_its_own_names(case):
    data = case("own body")[2].data
    assert [strand["name"] for strand in data["strands"]] == ["slow", "mixed"]
    assert data["strands"][0]["tokens"] == ["the", "cell", "must", "on"]


def test_a_language_model_without_an_input_reads_its_own_sample(case):
    model = case("language")[0]
    report = model.inspect(seed=3)
    assert "".join(tokens(report)).endswith(model.generate(length=300, seed=3, temperature=0.8))
    assert "a sample of its own" in report.html


def test_every_other_model_asks_for_an_input(case, any_kind):
    if any_kind not in ("language", "blocks"):
        with pytest.raises(InputError, match=r"To inspect this .*, give it"):
            case(any_kind)[0].inspect()


def test_inspecting_leaves_the_model_as_it_was(case, any_kind):
    model, given, report = case(any_kind)
    before = pickle.dumps(model)
    assert model.inspect(given).html == report.html
    assert pickle.dumps(model) == before


def test_inputs_come_in_the_forms_that_people_try(case, tmp_path):
    model = case("language")[0]
    (tmp_path / "text").write_text("the cell")
    for report in model.inspect(prompt="the cell"), model.inspect(tmp_path / "text"):
        assert tokens(report) == list("the cell")
    assert tokens(case("classify")[0].inspect(["one", "the cell"], example=1)) == ["the", "cell"]
    for given in "the cell", ["the", "cell"], [["the", "cell"], ["one"]]:
        assert tokens(case("tag")[0].inspect(given)) == ["the", "cell"]
    composed, apart = (case("translate")[0].inspect(text) for text in ("caf\u00e9", "cafe\u0301"))
    assert tokens(apart) == tokens(composed)
    layer = Recurrent("lstm", 1, 5)
    for given in [1, 0, 2], "1, 0 2", [[1], [0], [2]], [[1, 0, 2]], np.array([[[1], [0], [2]]]):
        assert tokens(layer.inspect(given)) == ["1", "0", "2"]


@pytest.mark.parametrize(
    ("kind", "inputs", "options", "message"),
    [
        ("language", ["a", "b"], {}, "one input"),
        ("language", [3], {}, "Expected a string"),
        ("language", ["a"], {"compare": ["other.safetensors"]}, "compare takes models"),
        ("classify", ["a"], {"member": 2}, "has 2 network"),
        ("classify", [["a"]], {"example": 1}, "has 1 example"),
        ("classify", [[[1.0, 2.0]]], {}, "reads text"),
        ("tag", [" "], {}, "empty"),
        ("tag", [[1, 2]], {}, "list of strings"),
        ("translate", [""], {}, "empty"),
        ("layer", [np.ones((4, 3))], {}, "expects 2 feature"),
        ("layer", ["not numbers"], {}, "numbers of the shape"),
        ("layer", [{"x": 1}], {}, "numbers of the shape"),
        ("layer", [[]], {}, "numbers of the shape"),
        ("layer", [[[1, np.nan]]], {}, "missing"),
        ("tokens", [[1, 7]], {}, "from 0 to 6"),
        ("two inputs", [([[1, 2]],)], {}, "has 2 inputs"),
        ("two inputs", [([[1, 2]], [1, 2])], {}, "2 steps"),
        ("tokens", [[1.5]], {}, "whole token ids"),
    ],
)
def test_bad_input_is_refused(case, kind, inputs, options, message):
    with pytest.raises(InputError, match=message):
        case(kind)[0].inspect(*inputs, **options)


def test_an_untrained_model_says_so():
    with pytest.raises(InputError, match="has not been trained"):
        LanguageModel().inspect("text")


def test_other_models_share_the_gradients_axes(case):
    (layer, x, alone), (other, _, its_own) = case("layer"), case("both ways")
    first, second = layer.inspect(x, other).data["gradients"]
    np.testing.assert_array_equal(first["sizes"], alone.data["gradients"][0]["sizes"])
    np.testing.assert_array_equal(second["sizes"], its_own.data["gradients"][0]["sizes"])
    named = layer.inspect(x, name="mine", compare={"yours": other}).data["gradients"]
    assert [each["name"] for each in named] == ["mine", "yours"]


def test_an_ensembles_page_names_its_member(case):
    model, text, first = case("classify")
    second = model.inspect(text, member=1)
    assert "inside member 0" in first.html and "inside member 1" in second.html
    assert not np.allclose(first.data["strands"][0]["x"], second.data["strands"][0]["x"])


def run(*arguments):
    app = typer.Typer()
    app.command()(inspect)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("kind", "name", "content", "given"),
    [
        ("language", "a.txt", "the grey cell", "the grey cell"),
        ("classify", "a.csv", "text\nthe grey cell\n", "the grey cell"),
        ("regress", "a.txt", "1, 2\n3, 4\n", [[1, 2], [3, 4]]),
        ("regress", "a.csv", "a;b\n1,5;2\n3;4\n", [[1.5, 2], [3, 4]]),
        ("regress", "a.ts", TS, [[1, 2], [3, 4]]),
        ("layer", "a.csv", "a,b\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("layer", "a.ts", TS, [[1, 2], [3, 4]]),
        ("tag", "a.txt", "the grey cell\n", "the grey cell"),
        ("forecast", "a.csv", None, None),
        ("translate", "a.txt", "the grey cell\n", "the grey cell"),
        ("layer", "a.npy", None, None),
        ("two inputs", "a.csv", "a,b,id\n1,2,3\n3,4,6\n", ([[1, 2], [3, 4]], [3, 6])),
        ("tokens", "a.txt", "3 1 4", [3, 1, 4]),
    ],
)
def test_the_command_writes_the_page_that_python_does(case, tmp_path, kind, name, content, given):
    model, usual, _ = case(kind)
    saved, source, page = tmp_path / "m.safetensors", tmp_path / name, tmp_path / "r.html"
    model.save(saved)
    if kind == "forecast":
        given = usual.round({"load": 2})
        given.to_csv(source, index=False)
    elif name == "a.npy":
        np.save(source, given := usual)
    else:
        source.write_text(content)
    assert run(saved, source, "-o", page).exit_code == 0
    assert page.read_text("utf-8") == load(saved).inspect(given, name=saved.name).html


@pytest.mark.parametrize(("features", "name"), [(1, "a.wav"), (2, "a.wav"), (1, "a.flac")])
def test_a_recordings_channels_are_examples_or_features(features, name, tmp_path):
    layer, page = Recurrent("gru", features, 3), tmp_path / "r.html"
    layer.save(saved := tmp_path / "m.safetensors")
    samples = np.arange(20).reshape(10, 2) / 32
    soundfile.write(tmp_path / name, samples, 8_000)
    run(saved, tmp_path / name, "-o", page)
    examples = [samples] if features == 2 else [samples[:, :1], samples[:, 1:]]
    assert page.read_text("utf-8") == layer.inspect(examples, name=saved.name).html


def test_a_network_with_a_huge_state_is_asked_at_few_steps():
    windowed = network(lambda p, x: pool(p.linear("wide", x, size=64), "mean", window=65_536))
    data = Network(windowed, 1).inspect(np.ones((200, 1))).data
    assert data["predictions"]["steps"] == [0, 199]


def test_a_column_with_decimal_commas_is_not_read_as_twice_as_many_steps():
    layer = Recurrent("gru", 1, 3)
    with pytest.raises(InputError, match="'0,5', which may be one number or two"):
        layer.inspect("0,5\n1,25\n")
    for text in "1,2,3", "1, 2,\n3", "1\n2\n3":
        assert layer.inspect(text).data["inputs"][0]["tokens"] == ["1", "2", "3"]


def test_the_command_compares_models_and_replaces_nothing_unasked(case, tmp_path):
    paths, page = [tmp_path / f"{name}.safetensors" for name in "abc"], tmp_path / "r.html"
    for path in paths:
        case("language")[0].save(path)
    arguments = *paths[:2], "--compare", paths[2], "--prompt", "the cell", "-o"
    run(*arguments, page)
    assert all(f'"name":"{path.name}"' in page.read_text("utf-8") for path in paths)
    with pytest.raises(InputError, match="already exists"):
        run(*arguments, page)
    with pytest.raises(InputError, match="also an input"):
        run(*arguments, paths[2], "--force")
    with pytest.raises(InputError, match="more than one input"):
        run(*arguments, page, "--force", tmp_path / "text.txt")
