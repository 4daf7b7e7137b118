import random
import re
import unicodedata
import zlib

import numpy as np
import pytest

from greycells import InputError
from greycells.data.word_features import MOST_STEPS, TextFeatures, WordFeatures
from greycells.migration.supervised import text_features
from greycells.readers.splitting import Splitting
from greycells.storage.structs import from_plain, to_plain

VERSION_1 = {"known": [1, 2], "shortest": 3, "pairs": True}


def knows(features, text):
    return zlib.crc32(text.encode()) in features.known


@pytest.mark.parametrize(
    "words",
    [
        ["हिन्दी", "अच्छी", "है", "।"],
        ["தமிழ்", "மொழி"],
        ["مَرْحَبًا", "שָׁלוֹם"],
        ["می\u200cخواهم", "ọ̀rọ̀", "it's", "❤️"],
        ["പ്രവർത്തിച്ചുകൊണ്ടിരിക്കുന്നു"],
    ],
)
def test_marks_stay_with_their_word(words):
    assert Splitting()(" ".join(words)) == [unicodedata.normalize("NFC", word) for word in words]


def test_scripts_without_spaces_go_by_characters():
    assert Splitting()("กินข้าว我吃ok") == ["กิ", "น", "ข้", "า", "ว", "我", "吃", "ok"]


def test_a_long_run_of_letters_is_read_in_parts():
    assert Splitting()("a" * 20 + "b" * 20 + "c d") == ["a" * 20, "b" * 20, "c", "d"]
    parts = Splitting()("a" + "कि" * 40)
    assert parts == ["a" + "कि" * 9, "कि" * 10, "कि" * 10, "कि" * 10, "कि"]


def test_a_version_1_model_splits_as_it_did():
    old = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+(?:['’][^\W\u3040-\u9fff]+)?|\S")
    split, rng = from_plain(text_features(VERSION_1), TextFeatures).splitting, random.Random(0)
    for size in (1, 50, 500, 9000):
        text = "".join(rng.choices(["a", "b" * 45, "'", " ", "क", "ि", "ก", "字", "・"], k=size))
        words = old.findall(unicodedata.normalize("NFC", text)) or [""]
        assert split(text) == (words if len(words) <= 2000 else words[:1000] + words[-1000:])


@pytest.mark.parametrize("filler", [1_500, 3 * MOST_STEPS])
def test_every_word_of_a_long_text_is_read_in_bounded_steps(filler):
    features = TextFeatures.from_texts(["the good", "the bad"] * 2)
    texts = [f"{'the ' * filler}{word}{' the' * filler}" for word in ("good", "bad")]
    words = features.encode_texts(["the", *texts])
    assert words.sequences.lengths.tolist() == [1, *[min(2 * filler + 1, MOST_STEPS)] * 2]
    good = features.known.searchsorted(zlib.crc32(b"\2good"))
    assert [good in words.take(np.array([i])).features for i in range(3)] == [False, True, False]
    bags = words.take(np.arange(3))
    any_word = bags.features == features.known.searchsorted(zlib.crc32(b"\0"))
    weights = np.bincount(bags.positions[any_word], bags.scales[any_word])
    np.testing.assert_allclose(weights, np.ones(words.sequences.positions), rtol=1e-5)


@pytest.mark.parametrize("pin", ["4821", "४८२१", "x4821y"])
def test_what_one_example_alone_names_is_left_out(pin):
    texts = ["room 77 is free", "is room 77 free", f"my pin {pin} my pin {pin} {pin}0 zq swordfish"]
    of_texts = TextFeatures.from_texts(texts)
    for features in (of_texts, WordFeatures.from_sentences(map(str.split, texts))):
        assert all(knows(features, text) for text in ("\2room", "\00277", "<77>"))
        assert not any(knows(features, t) for t in (f"\2{pin}", "\2swordfish", "\2zq", "<zq>"))
        marked = f"<{pin}>"
        pieces = {marked[i : i + n] for n in (2, 3, 4) for i in range(len(marked) - n + 1)}
        assert not any(knows(features, p) for p in pieces if re.search(r"\d", p))
    pairs = of_texts.encode_texts(["room 77", "my pin"]).sentences.values[:, 1]
    assert pairs[1] >= 0 > pairs[3]


def test_a_few_examples_are_still_told_apart():
    features = TextFeatures.from_texts(["loved", "hated"])
    words = features.encode_texts(["loved", "hated"])
    first, second = (set(words.take(np.array([i])).features) for i in range(2))
    assert first - second and second - first


@pytest.mark.parametrize(
    "change",
    [
        {"known": np.array([2, 1], np.uint32)},
        {"known": np.array([], np.uint32)},
        {"known": np.array([1.0])},
        {"known": [1, 2]},
        {"shortest": 5},
        {"splitting": {"most_words": 0}},
    ],
)
def test_features_that_training_could_not_have_written_are_refused(change):
    plain = to_plain(TextFeatures.from_texts(["a b", "a"]))
    assert from_plain(plain, TextFeatures).splitting == Splitting()
    with pytest.raises(InputError):
        from_plain(plain | change, TextFeatures)
