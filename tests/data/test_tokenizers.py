import json
import pickle
import string

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from greycells.data.tokenizers import (
    learn_tokenizer,
    published_tokenizer,
    span_cache,
    tokenizer_from_json,
)
from greycells.errors import InputError
from greycells.readers.corpus import Corpus
from greycells.readers.word_boundaries import split_words

POIROT = "It is the brain, the little grey cells on which one must rely"
PROMPT = 'well, "she" said'
TEXT = f"{POIROT}.\n\n{PROMPT} so\n  naïve\tПривет 🙂 a▁b 灰色の脳細胞 <unk> <|endoftext|>\r\n" * 3
KINDS = ["char", "byte", "word", "subword"]


def learn(kind, text=TEXT, **options):
    return learn_tokenizer(kind, Corpus.from_text(text), **options)


@pytest.fixture(scope="module")
def gpt2():
    try:
        return published_tokenizer("openai-community/gpt2")
    except InputError:
        pytest.skip("GPT-2's tokeniser cannot be downloaded")


@pytest.fixture(scope="module", params=[*KINDS, "gpt2"])
def tokenizer(request):
    return request.getfixturevalue("gpt2") if request.param == "gpt2" else learn(request.param)


class TestEveryKind:
    def test_decoding_gives_the_text_back(self, tokenizer):
        ids = tokenizer.encode(TEXT)
        assert ids.dtype == np.int32
        assert tokenizer.decode(ids) == TEXT
        assert tokenizer.unknown(TEXT) == []
        assert not set(ids.tolist()) & set(tokenizer.unsampleable)
        assert tokenizer.encode("").shape == (0,)

    def test_a_line_end_is_a_token_of_its_own(self, tokenizer):
        assert (tokenizer.encode(TEXT) == tokenizer.newline).sum() == TEXT.count("\n")
        assert tokenizer.label(tokenizer.newline) == "\\n"

    def test_a_decoder_continues_any_context(self, tokenizer):
        ids = tokenizer.encode(TEXT[: len(TEXT) // 3]).tolist()
        for cut in range(len(ids)):
            continuation = "".join(map(tokenizer.decoder(ids[:cut]), ids[cut:]))
            assert tokenizer.decode(ids[:cut]) + continuation == tokenizer.decode(ids)

    def test_random_tokens_give_valid_text_and_printable_labels(self, tokenizer):
        ids = np.random.default_rng(0).integers(min(tokenizer.size, 400), size=2000)
        assert "\ufffd" not in tokenizer.decode(ids).encode().decode()
        assert all(tokenizer.label(token).isprintable() for token in ids)

    def test_it_survives_json_and_pickling(self, tokenizer):
        data = json.dumps(tokenizer.to_json())
        assert POIROT not in data
        for copy in tokenizer_from_json(json.loads(data)), pickle.loads(pickle.dumps(tokenizer)):
            assert (copy.kind, copy.size) == (tokenizer.kind, tokenizer.size)
            assert copy.encode(TEXT).tolist() == tokenizer.encode(TEXT).tolist()

    def test_growth_keeps_old_ids_and_covers_the_new_text(self, tokenizer):
        grown = tokenizer.grown(Corpus.from_text("Ωmega the Zebra!"))
        assert grown.decode(tokenizer.encode(TEXT)) == TEXT
        assert grown.decode(grown.encode("Ωmega the Zebra!")) == "Ωmega the Zebra!"

    def test_a_lone_surrogate_is_reported(self, tokenizer):
        assert tokenizer.unknown("\udce9") == ["\udce9"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("text", ["a", "hello world", "x" * 5000])
def test_tiny_corpora_are_learned_the_same_way_each_time(kind, text):
    tokenizer = learn(kind, text, lines=True)
    assert tokenizer.decode(tokenizer.encode(text + "\n")) == text + "\n"
    assert tokenizer.to_json() == learn(kind, text, lines=True).to_json()


def test_characters_are_exactly_those_seen():
    tokenizer = learn("char", POIROT.lower())
    assert tokenizer.decode(range(tokenizer.size)) == " ,abceghilmnorstuwy"
    assert tokenizer.newline is None
    assert tokenizer.decode(tokenizer.encode("a🙂zdb")) == "ab"
    assert tokenizer.unknown("a🙂zdbz") == ["🙂", "z", "d"]
    assert tokenizer.find("z") is None


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        (PROMPT, ["well", ', "', "she", '" ', "said"]),
        (" don't go.\n\nNo ", [" ", "don't", "go", ".", "\n", "\n", "No", " "]),
        ("cafe\u0301 हिन्दी", ["cafe\u0301", "हिन्दी"]),
        ("脳細胞。ok ที่นี่", ["脳", "細", "胞", "。", "ok", " ", "ที่", "นี่"]),
        ("x" * 40, ["x" * 32, "", "x" * 8]),
    ],
)
def test_word_boundaries(text, tokens):
    assert split_words(text) == tokens


@given(st.text(" a'\n_\u0301脳") | st.text())
def test_words_lose_nothing(text):
    tokenizer = learn("word", text + "\nend")
    assert tokenizer.decode(tokenizer.encode(text + "\nend")) == text + "\nend"


def test_rare_words_share_one_token_ranked_by_its_frequency():
    tokenizer = learn("word", "b a a a a a b c d e", vocabulary_size=5)
    assert [tokenizer.label(token) for token in range(3)] == ["a", "<unk>", "b"]
    assert (tokenizer.size, tokenizer.unsampleable) == (5, (1,))
    assert tokenizer.unknown("a c b zoo") == ["c", "zoo"]
    assert (tokenizer.find("b"), tokenizer.find("c")) == (2, None)
    assert tokenizer.decoder(tokenizer.encode("a zoo"))(2) == " b"


def test_words_seen_once_are_left_out_of_a_large_vocabulary():
    repeated = " ".join(f"w{i}" for i in range(6000))
    assert learn("word", f"{repeated} {repeated} once").find("once") is None


def test_learned_subwords_cover_any_text():
    tokenizer = learn("subword")
    text = string.printable + "\0 Ωμέγα ▁▁ \ufffd"
    assert tokenizer.decode(tokenizer.encode(text)) == text
    assert tokenizer.label(tokenizer.find("the")) == " the"


def test_gpt2_cuts_as_published(gpt2):
    assert len(gpt2.encode(POIROT)) == 14
    assert len(gpt2.encode("submarine")) == 2
    assert (gpt2.size, gpt2.newline, gpt2.unsampleable) == (50257, 198, (50256,))


def test_a_sentencepiece_file_gains_a_line_end_and_adds_no_spaces(tmp_path):
    from sentencepiece import SentencePieceTrainer

    with (tmp_path / "usual.model").open("wb") as file:
        SentencePieceTrainer.Train(
            sentence_iterator=iter([POIROT]), model_writer=file, model_type="bpe", vocab_size=40
        )
    tokenizer = published_tokenizer(tmp_path / "usual.model")
    assert (tokenizer.size, tokenizer.newline, tokenizer.unsampleable) == (41, 40, (0, 1, 2))
    assert tokenizer.decode(tokenizer.encode("the cells\nmust rely")) == "the cells\nmust rely"
    assert tokenizer.unknown("the zoo") == ["z"]


def test_a_published_vocabulary_without_a_line_end_gains_one(tmp_path):
    import tokenizers

    vocabulary = {"[UNK]": 0, "grey": 1, "cell": 2, "##s": 3}
    source = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary))
    source.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    source.decoder = tokenizers.decoders.WordPiece()
    source.save(str(tmp_path / "tokenizer.json"))
    tokenizer = published_tokenizer(tmp_path / "tokenizer.json")
    assert (tokenizer.size, tokenizer.newline, tokenizer.unsampleable) == (5, 4, (0,))
    assert tokenizer.decode(tokenizer.encode("grey cells\ncell")) == "grey cells\ncell"


def test_stray_byte_tokens_of_a_published_vocabulary_are_dropped(tmp_path):
    from tokenizers import Tokenizer, decoders, models

    vocabulary = {f"<0x{value:02X}>": value for value in range(256)} | {"ok": 256}
    source = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    source.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    source.save(str(tmp_path / "tokenizer.json"))
    tokenizer = published_tokenizer(tmp_path / "tokenizer.json")
    assert tokenizer.decode([*"é".encode(), 0xFF, 0xC3, 256, 0xA9, *"🙂".encode()]) == "éok🙂"
    noise = np.random.default_rng(0).bytes(2000)
    assert tokenizer.decode(noise) == noise.decode(errors="ignore")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"type": "BPE", "vocab": {"a": 0, "b": 2**31}, "merges": []}, "far apart"),
        ({"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "?"}, "UNK"),
    ],
)
def test_a_vocabulary_that_cannot_work_is_refused_as_it_is_loaded(tmp_path, model, message):
    (tmp_path / "a.json").write_text(json.dumps({"version": "1.0", "model": model}))
    with pytest.raises(InputError, match=message):
        published_tokenizer(tmp_path / "a.json")


@pytest.mark.parametrize("name", ["bad.json", "bad.model"])
@pytest.mark.parametrize("contents", [None, b"", b"{}", b"\xff nonsense"])
def test_bad_tokeniser_files_are_refused(tmp_path, name, contents):
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    with pytest.raises(InputError, match=name):
        published_tokenizer(tmp_path / name)


@pytest.mark.parametrize(
    ("kind", "size"), [("letters", None), ("char", 10), ("word", 3), ("subword", 100)]
)
def test_bad_options_are_refused(kind, size):
    with pytest.raises(InputError):
        learn(kind, vocabulary_size=size)


@pytest.mark.parametrize(
    "data",
    [
        None,
        {"kind": "other"},
        {"kind": "char", "characters": "aa"},
        {"kind": "char", "characters": ["a"]},
        {"kind": "word", "tokens": ["no", "marker"]},
        {"kind": "subword", "model": "bm9uc2Vuc2U="},
        {"kind": "subword", "model": ""},
        {"kind": "published", "definition": {"model": 3}},
    ],
)
def test_invalid_json_is_refused(data):
    with pytest.raises(InputError, match="tokeniser is invalid"):
        tokenizer_from_json(data)


@pytest.mark.parametrize("kind", ["word", "subword"])
def test_a_long_text_is_looked_up_to_the_ids_that_it_would_get_directly(kind, monkeypatch):
    parts = [*"    \n\nab'_,\t\0\u0301脳▁я×“🙂", "grey", "x" * 7, "x" * 16, "Привет", "7"]
    texts = [
        "".join(np.random.default_rng(seed).choice(np.array(parts, object), 3000))
        for seed in range(8)
    ]
    texts += [" " * 3000, "x" * 3000, "\udce9" * 3000, "a \udce9b " * 900]
    monkeypatch.setattr(span_cache, "_SLOT_BITS", 6)  # so that keys collide
    monkeypatch.setattr(span_cache, "_MOST_IDS", 9000)
    tokenizer = learn(kind, texts[0] + texts[1])
    found = [pickle.loads(pickle.dumps(tokenizer)).encode(texts[0]), *map(tokenizer.encode, texts)]
    monkeypatch.setattr(f"greycells.data.tokenizers.{kind}.SHORT_TEXT", 10**9)
    direct = learn(kind, texts[0] + texts[1])
    assert direct.to_json() == tokenizer.to_json()
    assert [ids.tolist() for ids in found] == [direct.encode(t).tolist() for t in texts[:1] + texts]
