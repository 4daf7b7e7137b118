import gzip
import io
import sys

import pytest

from greycells.errors import InputError
from greycells.readers import corpus as corpus_module
from greycells.readers import text_file
from greycells.readers.corpus import Corpus

FRENCH = "« C’est déjà l’été », dit-il.\n\nLes élèves étaient très fâchés à Noël.\n"


def text_of(corpus):
    return "".join(corpus.chunks())


@pytest.fixture
def save(tmp_path):
    def save(data, name="text.txt"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        return path

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_files_are_read_as_people_save_them(save, caplog, monkeypatch, encoding, line_end):
    monkeypatch.setattr(text_file, "_BLOCK_BYTES", 5)  # splits characters and line ends
    path = save(FRENCH.replace("\n", line_end).encode(encoding))
    assert text_of(Corpus.from_paths([path])) == FRENCH
    assert ("--encoding" in caplog.text) == (not encoding.startswith("utf-8"))


@pytest.mark.parametrize(
    "text", ["é", "a", "naïve", "да", "🙂", "~{ab~}", "+AOk-t+AOk-", "AB\fCD\n"]
)
def test_short_utf8_is_not_taken_for_something_else(save, text):
    assert text_of(Corpus.from_paths([save(text.encode())])) == text


def test_a_given_encoding_is_obeyed(save):
    assert text_of(Corpus.from_paths([save("да".encode("koi8-r"))], "koi8-r")) == "да"


def test_a_folder_is_read_in_order_without_hidden_or_binary_files(save, tmp_path, caplog):
    save(b"two\n", "b/inner.txt")
    save(b"one", "a.txt")
    save(b"", "a2.txt")
    save(gzip.compress(b"three"), "c.txt.gz")
    save(b"hidden", ".git/config")
    save(bytes(range(256)), "picture.png")
    corpus = Corpus.from_paths([tmp_path])
    assert text_of(corpus) == "one\ntwo\nthree"
    assert "picture.png" in caplog.text
    assert tmp_path / "b" / "inner.txt" in corpus.paths


def test_standard_input_can_be_read_twice(monkeypatch, tmp_path):
    monkeypatch.setattr(text_file, "scratch_folder", lambda: tmp_path)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FRENCH.encode())))
    corpus = Corpus.from_paths(["-"])
    assert text_of(corpus) == text_of(corpus) == FRENCH
    del corpus
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("data", "name", "encoding", "message"),
    [
        (b"", "a.txt", None, "a.txt is empty"),
        (b"\xef\xbb\xbf\n", "a.txt", None, "a.txt is empty"),
        (bytes(range(256)), "a.txt", None, "binary"),
        (gzip.compress(b"some text", mtime=0)[:-6], "a.gz", None, "damaged gzip"),
        (b"plain", "a.gz", None, "damaged gzip"),
        (b"text", "a.txt", "klingon", "no encoding called 'klingon'"),
        (b"text", "a.txt", "base64", "no encoding called 'base64'"),
        (b"one\ntwo\ncaf\xe9 noir", "a.txt", "utf-8", "line 3, is not valid utf-8"),
    ],
)
def test_bad_files_are_refused(save, data, name, encoding, message):
    with pytest.raises(InputError, match=message):
        text_of(Corpus.from_paths([save(data, name)], encoding))


def test_missing_files_and_empty_folders_are_refused(tmp_path):
    with pytest.raises(InputError, match="absent: No such file"):
        Corpus.from_paths([tmp_path / "absent"])
    with pytest.raises(InputError, match="no text files"):
        Corpus.from_paths([tmp_path])


@pytest.mark.parametrize("text", ["ab\n\ncde\n" * 30, "one two " * 30, "x" * 200])
def test_chunks_are_bounded_and_lose_nothing(monkeypatch, text):
    monkeypatch.setattr(corpus_module, "CHUNK_CHARACTERS", 16)
    corpus = Corpus.from_text(text)
    assert text_of(corpus) == text
    assert all(0 < len(chunk) <= 32 for chunk in corpus.chunks())
    assert all(chunk.endswith("\n") == ("\n" in text) for chunk in corpus.chunks())
    assert list(corpus.lines()) == text.splitlines()


def test_each_example_becomes_a_line():
    assert text_of(Corpus.from_lines(iter(["ann", "", "bob\n"]))) == "ann\n\nbob\n"


@pytest.mark.parametrize(
    ("examples", "message"),
    [(["a", "b\nc"], "1 has a line break"), ([3], "int"), ([], "empty"), (["\udce9"], "surrogate")],
)
def test_bad_examples_are_refused(examples, message):
    with pytest.raises(InputError, match=message):
        Corpus.from_lines(examples)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_stray_carriage_return_ends_no_line(save, line_end):
    path = save(f"one\rtwo{line_end}three{line_end}".encode())
    assert list(Corpus.from_paths([path]).lines()) == ["one two", "three"]


@pytest.mark.parametrize("good", [FRENCH, "Привет, мир\n" * 3, "a café\nb\nc\n"])
def test_one_bad_byte_does_not_change_the_encoding(save, good):
    with pytest.raises(InputError, match="line 4, is not valid utf-8"):
        text_of(Corpus.from_paths([save(good.encode() + b"une fen\xeatre\n")]))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("plain words\n" * 50 + "une fenêtre\n", "latin-1"),
        ("今天天气很好，我们一起去公园散步吧。\n" * 9, "gbk"),
        ("Сегодня хорошая погода, пойдём гулять в парк.\n" * 9, "cp1251"),
    ],
)
def test_other_encodings_are_not_taken_for_damaged_utf8(save, text, encoding):
    assert text_of(Corpus.from_paths([save(text.encode(encoding))])) == text
