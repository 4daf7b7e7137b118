import tracemalloc

import numpy as np
import pytest

from greycells.data import batches
from greycells.data.tokenizers import learn_tokenizer
from greycells.data.tokens import TokenStream
from greycells.readers import corpus as corpus_module
from greycells.readers import scratch
from greycells.readers.corpus import Corpus

ABC = learn_tokenizer("char", Corpus.from_text("abc"))


def test_a_stream_counts_its_tokens_and_names_what_it_left_out(caplog):
    stream = TokenStream.encode(Corpus.from_text("abéaéz"), ABC)
    assert stream.ids.tolist() == [0, 1, 0]
    assert stream.ids.dtype == np.uint8
    assert stream.counts.tolist() == [2, 1, 0]
    assert (stream.characters, stream.dropped) == (3, 3)
    assert len(caplog.records) == 1
    assert "'é', 'z'" in caplog.text


@pytest.mark.parametrize(("size", "dtype"), [(256, np.uint8), (257, np.uint16)])
def test_ids_take_the_smallest_type(size, dtype):
    corpus = Corpus.from_text("".join(map(chr, range(size))))
    ids = TokenStream.encode(corpus, learn_tokenizer("char", corpus)).ids
    np.testing.assert_array_equal(ids, np.arange(size, dtype=dtype), strict=True)


def test_a_large_stream_is_mapped_from_a_nameless_file(monkeypatch, tmp_path):
    corpus = Corpus.from_text("abcab" * 100)
    in_memory = TokenStream.encode(corpus, ABC)
    monkeypatch.setattr(scratch, "IN_MEMORY_BYTES", 100)
    monkeypatch.setattr(scratch, "scratch_folder", lambda: tmp_path)
    mapped = TokenStream.encode(corpus, ABC)
    assert isinstance(mapped.ids, np.memmap)
    assert mapped.ids.tolist() == in_memory.ids.tolist()
    assert mapped.digest == in_memory.digest
    assert not list(tmp_path.iterdir())


def test_the_digest_notices_a_change_of_order():
    first, second = (TokenStream.encode(Corpus.from_text(text), ABC) for text in ("abc", "acb"))
    assert first.digest != second.digest


@pytest.mark.parametrize("kind", ["char", "byte", "word", "subword"])
@pytest.mark.parametrize("ending", ["", "\n", "\n\n  "])
@pytest.mark.parametrize("chunk_characters", [20, 1000])
def test_examples_lie_between_single_line_ends(monkeypatch, kind, ending, chunk_characters):
    monkeypatch.setattr(corpus_module, "CHUNK_CHARACTERS", chunk_characters)
    corpus = Corpus.from_text("\n\nann b.\n \n\n  bob\n" * 5 + "cy" + ending)
    tokenizer = learn_tokenizer(kind, corpus, lines=True)
    stream = TokenStream.encode(corpus, tokenizer, lines=True)
    expected = "\n" + "ann b.\n  bob\n" * 5 + "cy\n"
    assert tokenizer.decode(stream.ids) == expected
    assert stream.counts[tokenizer.newline] == expected.count("\n")
    assert stream.characters == len(expected)


def test_the_index_of_many_lines_stays_on_disk(monkeypatch):
    monkeypatch.setattr(scratch, "IN_MEMORY_BYTES", 10_000)
    monkeypatch.setattr(batches, "_PART", 2_000)
    lengths = np.random.default_rng(0).integers(2, 9, 300_000)
    ids = np.ones(lengths.sum() + 1, np.uint8)
    ids[0] = ids[np.cumsum(lengths)] = 0

    tracemalloc.start()
    lines = batches.lines_of(ids, newline=0)
    chosen = lines.spread(1_000)
    pieces = lines.without(chosen).cut(5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 2.5 * len(lengths)  # bytes, where the index alone has 8 a line
    np.testing.assert_array_equal(lines.lengths, lengths)
    assert pieces.lengths.max() == 5 and pieces.tokens == lengths[~chosen].sum()
    assert set(lines.starts[~chosen].tolist()) <= set(pieces.starts.tolist())
