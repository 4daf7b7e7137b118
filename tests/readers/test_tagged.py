import pytest

from greycells.errors import InputError
from greycells.readers.splitting import Segmentation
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


ADA = Tagged([["Ada", ",", "Oslo"], ["Go"]], [["B-PER", "O", "B-LOC"], ["O"]])


def retagged(path, **settled):
    parts = read_untagged(path, **settled)
    return "".join(p.with_tags([["T"] * len(words) for words in p.sentences]) for p in parts)


@pytest.mark.parametrize(
    "text",
    [
        'Word,Tag\nAda,B-PER\n",",O\nOslo,B-LOC\n\nGo,O\n',
        'Ada, B-PER\n",", O\nOslo, B-LOC\n,\nGo, O\n',
        "Names;\n;\nWORD;TAG;\nAda;B-PER;\n,;O;\nOslo;B-LOC;\n;;\nGo;O;\n",
        '"Wort","Klasse"\n"Ada","B-PER"\n",","O"\n"Oslo","B-LOC"\n"",""\n"Go","O"\n',
        "1\tAda\tB-PER\n2\t,\tO\n3\tOslo\tB-LOC\n\n1\tGo\tO\n",
        "B-PER\tAda\nO\t,\nB-LOC\tOslo\n\nO\tGo\n",
        "tag word\nB-PER Ada\nO ,\nB-LOC Oslo\n\nO Go\n",
        'Sentence #,Word,POS,Tag\nS: 1,Ada,N,B-PER\n,",",",",O\n,Oslo,N,B-LOC\nS: 2,Go,V,O\n',
        "sentence_id|words|labels\n0|Ada|B-PER\n0|,|O\n0|Oslo|B-LOC\n1|Go|O\n",
    ],
)
def test_every_layout_gives_the_same_sentences_and_comes_back(write, text):
    tagged = read_tagged(path := write(text))
    assert tagged == ADA
    again = read_tagged(write(retagged(path, layout=tagged.layout)), layout=tagged.layout)
    assert again == Tagged(ADA.sentences, [["T"] * 3, ["T"]])


def test_the_column_of_training_is_replaced_and_no_other(write):
    text = "Ada per 0\nlives none 0\n\nBo per 1\n"
    settled = {"layout": read_tagged(write(text), label="2").layout, "known": ["per", "none"]}
    assert retagged(write(text), **settled) == "Ada T 0\nlives T 0\n\nBo T 1\n"
    assert retagged(write("Ada _ 0\nBo _ 1\n"), **settled) == "Ada T 0\nBo T 1\n"
    assert retagged(write("Ada\t0\nBo\t1\n"), **settled) == "Ada\t0\tT\nBo\t1\tT\n"
    assert (
        retagged(write("Ada is here\nBo is too\n"), **settled)
        == "Ada/T is/T here/T\nBo/T is/T too/T\n"
    )
    assert read_tagged(write("Ada x y per\nis x y none\n"), **settled).tags == [["per", "none"]]


def test_a_table_to_be_tagged_may_lack_its_tags(write):
    layout = read_tagged(write("Word,Tag\nAda,B-PER\nis,O\n")).layout
    assert retagged(write("Word,Tag\nAda,\nis,\n"), layout=layout) == "Word,Tag\nAda,T\nis,T\n"
    assert retagged(write("Word\nAda\nis\n"), layout=layout) == "Word\ttag\nAda\tT\nis\tT\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('""""\tO\nAda\tB-PER\n""\tO\n', "line 3, has no word"),
        ("Tag\nB-PER\nO\n", "line 2, has no tag"),
        ("Ada\tB-PER\n\tO\n", "line 2, has no word"),
        ("Word,Tag\nAda,B-PER\nis,\n", "line 3, has no tag"),
        ("".join(f"w{n}\tlemma{n}\n" for n in range(100)), "too many for tags.*--label"),
    ],
)
def test_what_is_no_word_or_tag_is_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        read_tagged(write(text))


def test_a_broken_row_does_not_turn_columns_into_sentences(write):
    with pytest.raises(InputError, match="line 3"):
        retagged(write("Ada B-PER\nis O\nNew York B-LOC\n"))


@pytest.mark.parametrize(
    ("trained", "raw", "tokens"),
    [
        ("我 住 在 北 京 。", "我住在上海。2024\n北京\n", "我 住 在 上 海 。 2 0 2 4|北 京"),
        ("我 用 Python 3.5 写", "他用Python写3.5版\n", "他 用 Python 写 3.5 版"),
        ("กิ น ข้ า ว", "ข้าวดี\nกินน้ำ\n", "ข้ า ว ดี|กิ น น้ ำ"),
        ("我 住 在 北京 。", "他 住 在 上海。\n", "他 住 在 上海 。"),
    ],
)
def test_raw_text_is_cut_as_the_training_data_was(write, trained, raw, tokens):
    (part,) = read_untagged(write(raw), segmentation=Segmentation.of(trained.split()))
    assert part.sentences == [sentence.split() for sentence in tokens.split("|")]


def test_a_clause_is_not_taken_for_a_word(write):
    with pytest.raises(InputError, match="no spaces between its words"):
        read_untagged(write("他住在上海。\n"), segmentation=Segmentation.of(["我", "住", "北京"]))


@pytest.mark.parametrize(
    ("text", "label", "seen"),
    [
        ("The/DET cat/NOUN\nA/DET dog/NOUN\n", None, "after slashes"),
        ('{"tokens": ["a", "b"], "tags": ["X", "Y"]}\n' * 2, None, "is JSON"),
        ("activity,x,y\nsit,0.1,0.2\nwalk,0.3,0.1\n", "activity", "--series"),
    ],
)
def test_other_layouts_are_refused_with_what_was_seen(write, text, label, seen):
    with pytest.raises(InputError, match=seen):
        read_tagged(write(text), label=label)
