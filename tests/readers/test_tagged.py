import pytest

from greycells.errors import InputError
from greycells.readers.tagged import Tagged, read_tagged, read_untagged

REST = "\t_" * 5
CONLLU = (
    f"# text\n1-2\tdu\t_\t_\t_{REST}\n1\tde\t_\tADP\tP{REST}\n"
    f"1.1\tx\t_\tX\tX{REST}\n2\t10 000\t_\tNUM\tN{REST}\n\n"
)


@pytest.fixture
def write(tmp_path):
    def write(text):
        (path := tmp_path / "words").write_text(text, encoding="utf-8")
        return path

    return write


def test_conllu_has_only_words_as_tokens(write):
    assert read_tagged(write(CONLLU)) == Tagged([["de", "10 000"]], [["ADP", "NUM"]])
    assert read_tagged(write(CONLLU), label="XPOS").tags == [["P", "N"]]


@pytest.mark.parametrize(
    "text", ["#\tO\nRome\tB-loc\n\t\nhi\tO", "-DOCSTART- X O\n\n# X O\nRome  X B-loc\n\nhi X O\n"]
)
def test_token_per_line(write, text):
    assert read_tagged(write(text)) == Tagged([["#", "Rome"], ["hi"]], [["O", "B-loc"], ["O"]])


def test_a_missing_tag_is_placed(write):
    with pytest.raises(InputError, match="line 2"):
        read_tagged(write("a\tO\nb\nc\tO\n"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CONLLU, CONLLU.replace("ADP", "T").replace("NUM", "T")),
        ("a O\nb B-x\n", "a T\nb T\n"),
        ("a\nb\n\nc\n", "a\tT\nb\tT\n\nc\tT\n"),
        ("It's 3.5, ok.\n\nGo on\n", "It's/T 3.5/T ,/T ok/T ./T\n\nGo/T on/T\n"),
        ("dogs bark\ncats purr\n", "dogs/T bark/T\ncats/T purr/T\n"),
    ],
)
def test_tags_come_in_the_layout_of_the_input(write, text, expected):
    parts = read_untagged(write(text))
    tagged = [part.with_tags([["T"] * len(words) for words in part.sentences]) for part in parts]
    assert "".join(tagged) == expected


@pytest.mark.parametrize(
    "text",
    [
        '"\tP\nGo\tV\n,\tP\n',
        '""""\tP\nGo\tV\n","\tP\n',
        '""""\t"P"\n"Go"\t"V"\n","\t"P"\n',
    ],
)
def test_a_spreadsheets_quotes_are_no_part_of_the_words(write, text):
    assert read_tagged(write(text)) == Tagged([['"', "Go", ","]], [["P", "V", "P"]])
    assert next(read_untagged(write(text))).sentences == [['"', "Go", ","]]


def test_vowel_signs_and_accents_stay_in_their_words(write):
    (part,) = read_untagged(write("हिन्दी बोलो। cafe\u0301s, it's 3.5"))
    assert part.sentences == [["हिन्दी", "बोलो", "।", "cafe\u0301s", ",", "it's", "3.5"]]


def test_a_header_is_no_word(write):
    path = write("Token\tNER_tag\nRome\tB-loc\nfell\tO\n")
    assert read_tagged(path) == Tagged([["Rome", "fell"]], [["B-loc", "O"]])
    assert next(read_untagged(path)).with_tags([["T", "T"]]) == "Token\tNER_tag\nRome\tT\nfell\tT\n"
