import itertools
import json
import re

import numpy as np
import pytest
from typer.testing import CliRunner

from greycells import Tagger
from greycells.backends.sequences import Sequences
from greycells.cli import app
from greycells.tasks.tag.spans import Scheme

# One sentence in each scheme: a span of three words, one of a word next to it, and another type.
SPANS = [(0, 0, 2, "-a"), (0, 3, 3, "-a"), (0, 5, 6, "-b")]
WRITTEN = {
    "IOB2": "B-a I-a I-a B-a O B-b I-b",
    "IOE2": "I-a I-a E-a E-a O I-b E-b",
    "BIOES": "B-a I-a E-a S-a O B-b E-b",
    "BILOU": "B-a I-a L-a U-a O B-b L-b",
    "BMES": "B-a M-a E-a S-a O B-b E-b",
}
VALID_SPAN = {
    "BIIB": "B{0}(I{0})*",
    "IIEE": "(I{0})*E{0}",
    "BIES": "S{0}|B{0}(I{0})*E{0}",
    "BILU": "U{0}|B{0}(I{0})*L{0}",
    "BMES": "S{0}|B{0}(M{0})*E{0}",
}


@pytest.mark.parametrize(
    ("name", "tags"),
    [
        *WRITTEN.items(),
        ("IOB2", "I-a I-a I-a B-a O I-b I-b"),
        ("IOE2", "I-a I-a E-a I-a O I-b I-b"),
    ],
)
def test_every_scheme_marks_the_same_spans(name, tags):
    scheme = Scheme.of(sentences := [tags.split()])
    assert scheme.name == name
    assert list(scheme.spans(sentences)) == SPANS
    for other in WRITTEN.values():
        assert scheme.rewritten([other.split()]) == [WRITTEN[name].split()]


@pytest.mark.parametrize(
    ("tags", "rewritten"),
    [
        ("I-a I-a I-b O", "B-a I-a B-b O"),
        ("a-B a-E a-E a-S O", "a-B a-E a-S a-S O"),
        ("b_a i_a o i_a", "b_a i_a o b_a"),
        ("B E S B M E", "B E S B M E"),
    ],
)
def test_other_spellings_of_spans(tags, rewritten):
    found = Scheme.of([tags.split()]).rewritten([tags.split()])
    assert " ".join(found[0]) == rewritten


@pytest.mark.parametrize("tags", ["NOUN VERB O", "U L L U", "S M L", "I I E E I", "B-a PUNCT"])
def test_other_tags_mark_no_spans(tags):
    assert Scheme.of([tags.split()]) is None


def test_a_span_counts_only_with_its_bounds_and_its_type():
    wanted = [["B-a", "I-a", "O", "B-b", "B-b"], ["I-a"]]
    given = [["B-a", "O", "O", "B-b", "B-a"], ["B-a"]]
    assert Scheme().f1(wanted, given) == 2 * 2 / (4 + 4)


@pytest.mark.parametrize("letters", VALID_SPAN)
def test_viterbi_finds_the_best_valid_tags(letters):
    names = ["O", *sorted({f"{letter}-{kind}" for letter in letters for kind in "ab"})]
    valid = re.compile(f"(O|{'|'.join(map(VALID_SPAN[letters].format, ['-a', '-b']))})*")
    sequences = Sequences.end_to_end([4, 0, 1, 2, 3, 4])
    scores = np.random.default_rng(0).normal(size=(sequences.positions, len(names)))
    found = Scheme(letters).best_valid_tags(scores, sequences, names)
    for start, length in zip(sequences.starts, sequences.lengths, strict=True):
        paths = itertools.product(range(len(names)), repeat=length)
        paths = [path for path in paths if valid.fullmatch("".join(names[t] for t in path))]
        best = max(paths, key=lambda path: sum(scores[start + i, t] for i, t in enumerate(path)))
        assert tuple(found[start : start + length]) == best


def test_a_tagger_learns_and_scores_spans_that_must_close(caplog):
    caplog.set_level("INFO")
    sentences, tags = [list("abcdefg")] * 8, [WRITTEN["BILOU"].split()] * 8
    model = Tagger(members=1, hidden_size=8, steps=60, seed=0).fit(sentences, tags)
    assert "8 sentences, 56 characters" in caplog.text and "BILOU" in caplog.text
    assert model.info()["baseline_score"] == pytest.approx(1 / 7)
    assert model.predict([list("abcdefg")]) == tags[:1]
    assert model.predict([["a"]])[0][0][0] in "UO"
    for written in WRITTEN.values():
        assert model.evaluate(sentences[:1], [written.split()]) == {"accuracy": 1, "span_f1": 1}


def test_the_command_line_keeps_the_column_and_the_unit_of_training(tmp_path, monkeypatch):
    def run(command, stdin=None):
        return CliRunner().invoke(app, command.split(), stdin, catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    text = "我 O 0\n在 O 0\n北 B-LOC 0\n京 E-LOC 0\n\n" * 8
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    run("train tag a.txt --label 2 -o m --members 1 --hidden-size 8 --steps 60 --seed 0")
    assert run("predict m a.txt") == text
    assert run("predict m", "我在北京\n" * 2) == "我/O 在/O 北/B-LOC 京/E-LOC\n" * 2
    assert json.loads(run("evaluate m a.txt --json")) == {"accuracy": 1, "span_f1": 1}
