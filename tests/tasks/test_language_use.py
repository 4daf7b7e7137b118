import itertools
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from greycells import InputError, LanguageModel


@pytest.fixture(scope="module")
def rough(text):
    """A model that is still unsure, so that every token has a chance."""
    return LanguageModel(hidden_size=16, layers=1, steps=6, seed=0).fit(text)


def next_tokens(model, **options):
    return Counter(text[-1] for text in model.generate("the", 1, count=20_000, seed=0, **options))


def test_a_token_of_probability_a_fifth_is_drawn_a_fifth_of_the_time():
    file = LanguageModel(hidden_size=4, steps=1).fit("the tea").to_file()
    file.tensors["softmax.weight"][...] = 0
    file.tensors["softmax.bias"][...] = np.log([0.1, 0.2, 0.3, 0.15, 0.25])  # " ", a, e, h, t
    assert next_tokens(LanguageModel.from_file(file))["a"] / 20_000 == pytest.approx(0.2, abs=0.008)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.5},
        {},
        {"temperature": 2},
        {"top_k": 4},
        {"top_p": 0.6},
        {"top_k": 8, "top_p": 0.7},
    ],
)
def test_frequencies_follow_the_softmax(rough, torch_twin, options):
    logits = torch_twin(rough)(rough.tokenizer_.encode("the"))[-1]
    order = np.argsort(-logits)[: options.get("top_k")]
    chances = np.exp(logits[order] / options.get("temperature", 1))
    before = (np.cumsum(chances) - chances) / chances.sum()
    chances = chances[before < options.get("top_p", 1)]
    counts = next_tokens(rough, **options)
    observed = [counts[rough.tokenizer_.decode([token])] for token in order[: len(chances)]]
    assert sum(observed) == 20_000
    assert chisquare(observed, 20_000 * chances / chances.sum()).pvalue > 0.001


def test_greedy_text_is_what_pytorch_would_choose(model, torch_twin):
    ids = model.tokenizer_.encode(model.generate("the ", 100, temperature=0))
    assert len(ids) == 104
    assert list(torch_twin(model)(ids[:-1]).argmax(1)[3:]) == list(ids[4:])


def test_extreme_temperatures_finish(model):
    greedy = model.generate("the", 50, temperature=0)
    assert (
        model.generate("the", 50, temperature=1e-6) == model.generate("the", 50, top_k=1) == greedy
    )
    assert model.generate("the", 50, temperature=1e-300) == greedy
    assert len(model.generate("the", 50, temperature=0.01)) == 53
    assert len(set(model.generate("the", 500, temperature=100, seed=0))) == model.tokenizer_.size


@pytest.mark.parametrize(
    "option",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"top_k": 0},
        {"top_p": 0},
        {"top_p": 1.5},
        {"length": -1},
        {"count": 0},
        {"seed": -1},
        {"stop": ""},
        {"beam_size": 0},
        {"top_k": 2, "beam_size": 2},
    ],
)
def test_options_are_checked_before_any_work(model, option):
    with pytest.raises(InputError, match=next(iter(option))):
        model.iter_samples("the", **option)


def test_the_iterator_gives_the_same_text_a_token_at_a_time(model):
    pieces = list(model.iter_tokens("the", 70, seed=3))
    assert len(pieces) == 70
    assert "the" + "".join(pieces) == model.generate("the", 70, seed=3)
    assert model.generate("the", 0) == "the"
    assert len(list(itertools.islice(model.iter_tokens("the", 10**9), 5))) == 5


@pytest.mark.parametrize("stop", ["brain", ["rely", ".\n"], "never"])
def test_text_ends_before_the_first_stop_string(model, stop):
    whole = model.generate("", 300, seed=1)
    ends = [whole.find(s) for s in ([stop] if isinstance(stop, str) else stop) if s in whole]
    expected = whole[: min(ends, default=300)]
    assert model.generate("", 300, seed=1, stop=stop) == expected
    assert "".join(model.iter_tokens("", 300, seed=1, stop=stop)) == expected


def test_a_wide_enough_beam_finds_the_likeliest_text(rough, torch_twin):
    twin = torch_twin(rough)
    prompt = list(rough.tokenizer_.encode("a"))
    size = rough.tokenizer_.size
    scores = {}
    for first in range(size):
        rows = twin([*prompt, first])
        scores |= {(first, second): rows[0, first] + rows[1, second] for second in range(size)}
    best = [
        rough.tokenizer_.decode([*prompt, *ids]) for ids in sorted(scores, key=scores.get)[::-1]
    ]
    assert rough.generate("a", 2, beam_size=size, count=5) == best[:5]
    assert rough.generate("a", 20, beam_size=1) == rough.generate("a", 20, temperature=0)


def test_an_unknown_character_is_named_and_not_read_as_another(model, caplog):
    written = model.generate("the gé", 20, seed=0)
    assert "'é'" in caplog.text
    assert written == model.generate("the g", 20, seed=0).replace("the g", "the gé", 1)


@pytest.mark.parametrize("tokens", ["char", "byte", "word", "subword"])
def test_every_kind_of_token_gives_back_the_text(tokens):
    sentence = 'well, "she" said: Grüße, мир 🙂!\n'
    model = LanguageModel(tokens=tokens, hidden_size=48, steps=120, seed=0).fit(sentence * 12)
    assert model.generate('well, "she" said', 80, temperature=0).startswith(sentence + "well")
    wild = model.generate('well, "she" said', 300, temperature=50, seed=0)
    assert wild.encode().decode().startswith('well, "she" said')
    assert "<unk>" not in wild and "\ufffd" not in wild


def test_lines_come_whole_and_novel_ones_are_new(line_model, names):
    samples = line_model.generate(count=300, seed=0)
    assert len(samples) == 300
    assert np.mean([len(s) in (2, 4, 6, 8) for s in samples]) > 0.85
    assert set(samples) & set(names)
    novel = line_model.generate("an", count=40, novel=names, seed=0)
    assert len(set(novel) - set(names)) == 40
    assert all(name.startswith("an") for name in novel)


def test_a_search_for_novelty_gives_up_with_a_notice(line_model, caplog):
    assert len(line_model.generate(count=3, novel=["x"], temperature=0)) == 1
    assert "only 1 of 3" in caplog.text


@pytest.mark.parametrize("context", [None, 7, 256])
def test_the_loss_is_pytorchs(model, text, torch_twin, context):
    ids, twin = model.tokenizer_.encode(text * 2), torch_twin(model)  # longer than is read at once
    starts = range(0, len(ids) - 1, context or len(ids))
    rows = np.concatenate([twin(ids[:-1][start : start + starts.step]) for start in starts])
    expected = -rows[np.arange(len(rows)), ids[1:]].mean()
    result = model.evaluate(text * 2, context)
    assert result["loss"] == pytest.approx(expected, rel=1e-5)
    assert result["perplexity"] == pytest.approx(np.exp(expected), rel=1e-5)
    assert result["bits_per_character"] == pytest.approx(expected / np.log(2), rel=1e-5)


def test_a_model_of_lines_counts_each_end_and_starts_each_afresh(line_model, torch_twin):
    twin, nats = torch_twin(line_model), []
    for name in ("anna", "mi"):
        ids = line_model.tokenizer_.encode(f"\n{name}\n")
        nats.append(-twin(ids[:-1])[np.arange(len(ids) - 1), ids[1:]].sum())
    result = line_model.evaluate(["anna", "mi"])
    assert result["loss"] == pytest.approx(sum(nats) / 8, rel=1e-5)
    assert result["bits_per_character"] == pytest.approx(result["loss"] / np.log(2))
    scores = [score["loss"] for score in line_model.score_lines(["anna", "mi"])]
    assert scores == pytest.approx([nats[0] / 5, nats[1] / 3], rel=1e-5)


def test_odd_lines_score_worst(model):
    usual = "the grey cell, one must rely, a little brain."
    lines = [usual, usual.replace("must", "most"), usual.replace("must", "m#@§"), ""]
    scores = list(model.score_lines(lines))
    assert [score["line"] for score in scores] == lines
    assert scores[0]["loss"] < scores[1]["loss"] < scores[2]["loss"]


def test_predict_lists_the_likeliest_tokens_alone_or_in_a_batch(model, torch_twin):
    expected = np.sort(np.exp(torch_twin(model)(model.tokenizer_.encode("one mu"))[-1]))[::-1]
    alone, batch = model.predict("one mu", 3), model.predict(["", "one mu", "the"], 3)
    assert alone[0][0] == "s"
    for listed in (alone, batch[1]):
        assert [chance for _, chance in listed] == pytest.approx(expected[:3], rel=1e-4)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_neighbours_are_the_nearest_embeddings(model, metric):
    from scipy.spatial.distance import cdist

    table = model.to_file().tensors["embedding.weight"]
    distances = cdist(table[model.tokenizer_.encode("e")], table, metric)[0]
    labels, found = zip(*model.neighbours("e", 4, metric), strict=True)
    assert list(labels) == [model.tokenizer_.label(t) for t in distances.argsort()[1:5]]
    assert found == pytest.approx(np.sort(distances)[1:5], rel=1e-4)
    with pytest.raises(InputError, match="not one token"):
        model.neighbours("grey")


def test_numpys_numbers_serve_as_options(model):
    plain = model.generate("the", 20, temperature=0.75, top_k=5, top_p=0.875, seed=1)
    options = {"temperature": np.float32(0.75), "top_k": np.int8(5), "top_p": np.float64(0.875)}
    assert model.generate("the", np.int64(20), seed=np.int32(1), **options) == plain
