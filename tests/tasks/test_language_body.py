"""A language model whose body is a user's network, against the same network in PyTorch."""

import itertools

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from greycells import InputError, LanguageModel, load
from greycells.cli import app
from greycells.networks.graph import Graph, Vertex
from greycells.storage.model_file import write_model
from greycells.storage.structs import to_plain
from greycells.tasks.language.network import with_vocabulary

SOURCE = """
from greycells import layer_norm, relu

def body(p, x):
    x = x + relu(p.conv("front", x, kernel=3, dilation=2))
    x = x + p.recurrent("block", layer_norm(x), cell="rnn")
    return p.conv("back", x, size=12, kernel=2)
"""
SMALL = {"hidden_size": 16, "seed": 0, "threads": 1}


@pytest.fixture(scope="module")
def body(tmp_path_factory):
    (path := tmp_path_factory.mktemp("body") / "mine.py").write_text(SOURCE)
    return f"{path}:body"


@pytest.fixture(scope="module")
def trained(body, text):
    return LanguageModel(network=body, steps=60, **SMALL).fit(text)


def in_pytorch(model, ids):
    """(time, vocabulary) log-probabilities, in float64."""
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    w = {name: torch.tensor(a).double() for name, a in model.network_.state_dict().items()}

    def conv(name, x, dilation=1):
        weight, bias = w[f"body.{name}.weight"], w[f"body.{name}.bias"]
        padded = functional.pad(x.T, (dilation * (weight.shape[2] - 1), 0))
        return functional.conv1d(padded, weight, bias, dilation=dilation).T

    x = w["embedding.weight"][np.asarray(ids, np.int64)]
    x, states = x + conv("front", x, 2).relu(), [torch.zeros(16).double()]
    weight, bias = w["body.block.l0.hidden.weight"], w["body.block.l0.hidden.bias"]
    for row in functional.layer_norm(x, [16]):
        states.append((weight @ torch.cat([row, states[-1]]) + bias).tanh())
    hidden = conv("back", x + torch.stack(states[1:]))
    return (hidden @ w["softmax.weight"].T + w["softmax.bias"]).log_softmax(1).numpy()


def log_probability(model, ids):
    return in_pytorch(model, ids[:-1])[np.arange(len(ids) - 1), ids[1:]].sum()


def test_a_text_that_is_read_in_pieces_has_pytorchs_loss(trained, text):
    ids = trained.tokenizer_.encode(text * 2)
    loss = trained.evaluate(text * 2)["loss"]
    assert loss == pytest.approx(-log_probability(trained, ids) / (len(ids) - 1), rel=1e-4)
    assert loss < 2  # from 3.0


def test_prompts_of_any_length_have_pytorchs_next_tokens(trained):
    prompts = ["t", "one", "a little brain, one mu"]
    for prompt, found in zip(prompts, trained.predict(prompts, top_k=3), strict=True):
        expected = np.exp(in_pytorch(trained, trained.tokenizer_.encode(prompt))[-1])
        assert [chance for _, chance in found] == pytest.approx(sorted(expected)[:-4:-1], rel=1e-3)


def test_greedy_text_and_the_stream_are_pytorchs(trained):
    written = trained.generate("the gr", 40, temperature=0)
    expected = in_pytorch(trained, ids := trained.tokenizer_.encode(written))
    assert list(expected.argmax(1)[5:-1]) == list(ids[6:])
    stream = trained.stream()
    chances = np.vstack([stream.process(written[:9]), *map(stream.step, written[9:])])
    np.testing.assert_allclose(chances, np.exp(expected), atol=1e-5)


def test_a_wide_enough_beam_finds_the_likeliest_text(trained):
    tokenizer = trained.tokenizer_
    prompt, pairs = (
        tokenizer.encode("is, ").tolist(),
        itertools.product(*[range(tokenizer.size)] * 2),
    )
    best = max(([*prompt, *pair] for pair in pairs), key=lambda ids: log_probability(trained, ids))
    assert trained.generate("is, ", 2, beam_size=tokenizer.size) == tokenizer.decode(best)


def test_a_resumed_run_is_the_unbroken_one(body, text, tmp_path):
    settings, path = {"network": body, "steps": 9, "dropout": 0.1, **SMALL}, tmp_path / "run"
    LanguageModel(**settings).fit(text, checkpoint=path, callback=lambda now: now.step == 4)
    resumed = LanguageModel(threads=1).fit(text, checkpoint=path, resume=True)
    unbroken = LanguageModel(**settings).fit(text)
    assert resumed.training_["best_step"] > 4
    np.testing.assert_equal(resumed.network_.state_dict(), unbroken.network_.state_dict())


def test_fine_tuning_grows_the_tables_around_the_saved_body(trained, text):
    new_text = text + "".join(map(chr, range(0x4E00, 0x4E00 + 1_100)))
    tuned = LanguageModel(init=trained, steps=2, learning_rate=1e-9, seed=0).fit(new_text)
    assert tuned.network_.output_size == trained.tokenizer_.size + 1_100
    for name, weights in trained.network_.state_dict().items():
        found = tuned.network_.state_dict()[name][: len(weights)]
        np.testing.assert_allclose(found, weights, atol=1e-6)


def test_weights_are_tied_only_where_the_widths_agree(text):
    def narrow(p, x):
        return p.conv("only", x, size=8)

    words = " ".join(f"w{n % 1_100}" for n in range(4_000))
    for hidden_size, tied in ((8, True), (16, False)):
        model = LanguageModel(network=narrow, tokens="word", hidden_size=hidden_size, steps=1)
        assert ("softmax.weight" not in model.fit(words).network_.state_dict()) == tied
    assert LanguageModel(network=narrow, tied=True, steps=1).fit(text).info()["embedding_size"] == 8
    with pytest.raises(InputError, match="as wide as the network's output, 8"):
        LanguageModel(network=narrow, tied=True, embedding_size=9).fit(text)


def test_a_body_without_any_state_learns_and_writes(text):
    def bigrams(p, x):
        return p.linear("only", x)

    model = LanguageModel(network=bigrams, steps=60, **SMALL).fit(text)
    assert model.generate("cell,", 1, temperature=0) == "cell, "
    assert model.generate("cell,", 1, beam_size=2) == "cell, "


def test_the_commands_train_with_a_file_and_sample_without_it(text, tmp_path, monkeypatch):
    def run(command):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text(text)
    (tmp_path / "mine.py").write_text(SOURCE)
    run("train text text.txt -o m --network mine.py:body --hidden-size 16 --steps 5 --threads 1")
    (tmp_path / "mine.py").unlink()
    model = load("m")
    assert "body.front.weight" in model.network_.state_dict()
    written = run("sample m --prompt the --length 20 --seed 1")
    assert written.strip() == model.generate("the", 20, seed=1).strip()


def looking_ahead(graph):
    vertices = list(graph.vertices)
    front = vertices[graph.value("body.front")]
    vertices[graph.value("body.front")] = Vertex(replace(front.operation, causal=False), front.args)
    return Graph(tuple(vertices), graph.outputs, graph.names)


@pytest.mark.parametrize(
    ("forge", "fault"),
    [
        (looking_ahead, "reads the tokens that it is to predict"),
        (lambda graph: with_vocabulary(graph, 5), "does not fit its schema"),
        (lambda graph: replace(graph, names=graph.names | {"hidden": 1}), "end with the softmax"),
    ],
)
def test_a_graph_that_is_no_language_models_is_refused(trained, tmp_path, forge, fault):
    file, graph = trained.to_file(), to_plain(forge(trained.network_.graph))
    write_model(tmp_path / "m", file.kind, file.description | {"graph": graph}, file.tensors)
    with pytest.raises(InputError, match=fault):
        load(tmp_path / "m")
