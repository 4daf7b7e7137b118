import json

import pytest

from greycells.errors import InputError
from greycells.readers.pair_columns import PairColumns
from greycells.readers.pairs import read_pairs, read_sources

NESTED = "".join(
    json.dumps({"id": i, "translation": {"en": en, "fr": fr}}) + "\n"
    for i, (en, fr) in enumerate([("Go.", "Va !"), ("Run.", "Cours !")])
)


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (path := tmp_path / name).write_bytes(text.encode())
        return path

    return write


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.tsv", '"Go\tVa\tcredit\n\nNA\tNon\n'), ("a.csv", 'en,fr\n"""Go",Va\nNA,Non\n')],
)
def test_pairs_are_read_as_written(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    assert read_pairs(path)[:2] == (['"Go', "NA"], ["Va", "Non"])
    assert list(filter(None, read_sources(path))) == ['"Go', "NA"]


def test_a_blank_side_is_kept_and_reported(tmp_path, caplog):
    (path := tmp_path / "a.tsv").write_text("Go\tVa\nRun\t\n")
    assert read_pairs(path)[:2] == (["Go", "Run"], ["Va", ""])
    assert "1 half-blank" in caplog.text


def test_mistakes_are_placed(tmp_path):
    (source := tmp_path / "en").write_text("a\tb\nc\n")
    (target := tmp_path / "fr").write_text("a\nb\nc\n")
    with pytest.raises(InputError, match="line 2, has no tab"):
        read_pairs(source)
    with pytest.raises(InputError, match=r"has 2 lines but .* has 3"):
        read_pairs(source, target)


@pytest.mark.parametrize("title", ["Phrases\t\n\t\n", "Phrases\t\n", "# Exported\n# 2 rows\n\n"])
def test_a_title_is_no_pair(tmp_path, caplog, title):
    (path := tmp_path / "a.tsv").write_text(title + "Go\tVa\nRun\tCours\n")
    assert read_pairs(path)[:2] == (["Go", "Run"], ["Va", "Cours"])
    assert "Skipping the title" in caplog.text


@pytest.mark.parametrize(("name", "separator"), [("a.tsv", "\t"), ("a.csv", ",")])
def test_a_title_of_two_cells_needs_a_header_below_it(write, name, separator):
    text = "Phrases,2020\n\nen,fr\nGo,Va\nRun,Cours\n".replace(",", separator)
    assert (
        read_pairs(write(name, text))[0] == list(read_sources(write(name, text))) == ["Go", "Run"]
    )
    with pytest.raises(InputError, match="line 1, may be a title or a pair"):
        read_pairs(write(name, text.replace(f"en{separator}fr\n", "")))
    spaced = write(name, "Sit,Assis\n\nGo,Va\n\nRun,Cours\n".replace(",", separator))
    assert read_pairs(spaced)[0] == ["Sit", "Go", "Run"]


@pytest.mark.parametrize(
    ("text", "sources"),
    [
        ('"Go"\t"Va"\n"Run"\t"Cours"\n', ["Go", "Run"]),
        ('"Say ""go"""\tDis va\nRun\tCours\n', ['Say "go"', "Run"]),
        ('"Go, now"\tVa\nRun\t"Cours, vite"\n', ["Go, now", "Run"]),
        ('"Go, now"\tVa\nRun\tCours, vite\n', ['"Go, now"', "Run"]),
        ('"Go"\t"Va"\nRun\tCours\n', ['"Go"', "Run"]),
    ],
)
def test_only_a_spreadsheets_quotes_are_taken_off(tmp_path, text, sources):
    (path := tmp_path / "a.tsv").write_text(text)
    assert read_pairs(path)[0] == list(read_sources(path)) == sources


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "Go.,Va !\nRun.,Cours !\n"),
        ("a.csv", "Some phrases.,\nen,fr\nGo.,Va !\nRun.,Cours !\n"),
        ("a.csv", ",en,fr\n0,Go.,Va !\n1,Run.,Cours !\n"),
        ("a.csv", "id;en;fr\n7;Go.;Va !\n9;Run.;Cours !\n"),
        ("a.tsv", "101\tGo.\t900\tVa !\n105\tRun.\t907\tCours !\n"),
        ("a.tsv", "s-1\t0.93\tGo.\tVa !\tAnn\ns-2\t0.5\tRun.\tCours !\tBo\n"),
        ("a.tsv", "English\tFrench\nGo.\tVa !\nRun.\tCours !\n"),
        ("a.tsv", "Phrases\n\nsource_text\ttarget_text\nGo.\tVa !\nRun.\tCours !\n"),
        ("a.csv", "n/a,Go.,Va !\n102,Run.,Cours !\n"),
        ("a.csv", "101,Go.,Va !\n102,Run.,Cours !\n"),
        ("a.csv", "Nr,Satz,Übersetzung\n101,Go.,Va !\n102,Run.,Cours !\n"),
        ("a.csv", "old,new\nGo.,Va !\nRun.,Cours !\n"),
        ("a.csv", "en,id\nGo.,Va !\nRun.,Cours !\n"),
        ("a.csv", "English words/sentences,French words/sentences\nGo.,Va !\nRun.,Cours !\n"),
        ("a.jsonl", NESTED),
        ("a.jsonl", '{"en": "Go.", "fr": "Va !"}\n{"en": "Run.", "fr": "Cours !"}\n'),
    ],
)
def test_every_table_gives_the_same_pairs(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    assert read_pairs(path)[:2] == (["Go.", "Run."], ["Va !", "Cours !"])
    assert list(read_sources(path)) == ["Go.", "Run."]


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize(
    "text",
    [
        "cat,chat\ndog,chien\nthank you,merci\ngood morning,bonjour\n",
        "of,de\nand,et\nin,en\n",
        "Hello,Bonjour\nI see a cat.,Je vois un chat.\nWe go home.,Nous rentrons.\n",
        "12,twelve\n7,seven\n",
        "cat,猫\nI see a dog.,我看见狗。\nWe go.,我们走。\n",
        "cat,chat\n",
    ],
)
def test_a_first_row_like_the_others_is_a_pair(write, text, separator):
    path = write("a.csv" if separator == "," else "a.tsv", text.replace(",", separator))
    sources, targets = map(list, zip(*(row.split(",") for row in text.splitlines()), strict=True))
    assert read_pairs(path)[:2] == (sources, targets)
    assert list(read_sources(path)) == sources


def test_ids_and_languages_are_no_sentences_and_the_columns_are_stated(write, caplog):
    caplog.set_level("INFO")
    rows = [f"{7 * n}\teng\tI see {n} cats.\t{n}\tfra\tJe vois {n} chats.\n" for n in range(5)]
    pairs = read_pairs(write("a.tsv", "".join(rows)))
    assert (pairs.sources[1], pairs.targets[1]) == ("I see 1 cats.", "Je vois 1 chats.")
    assert "from column '3' to column '6'" in caplog.text


def test_columns_that_are_not_evident_are_asked_for(write):
    path = write("a.tsv", "1\t2020-01-02\tthe second\n2\t2020-01-03\tthe third\n")
    with pytest.raises(InputError, match=r"2020-01-02.*--text.*--label"):
        read_pairs(path)
    pairs = read_pairs(path, columns=PairColumns("2", "3"))
    assert pairs[:2] == (["2020-01-02", "2020-01-03"], ["the second", "the third"])
    assert list(read_sources(path, columns=PairColumns(trained=pairs.layout))) == pairs.sources


def test_the_columns_of_training_are_found_again(write):
    trained = read_pairs(write("a.csv", "Vorher,Nachher\nGo,Va\n"), columns=PairColumns("nachher"))
    assert trained[:2] == (["Va"], ["Go"])
    columns = PairColumns(trained=trained.layout)
    other = write("b.csv", "Note,Nachher,Vorher\nfine,Cours,Run\n")
    assert read_pairs(other, columns=columns)[:2] == (["Cours"], ["Run"])
    assert list(read_sources(write("c.csv", "Nachher\nCours\n"), columns=columns)) == ["Cours"]
    assert list(read_sources(write("d.tsv", "7\tCours\n9\tVa\n"), columns=columns)) == [
        "Cours",
        "Va",
    ]


@pytest.mark.parametrize(
    ("name", "top", "row"),
    [("a.txt", "", "{}"), ("a.tsv", "", "{}\tx y"), ("a.csv", "en,fr\n", "{},x y")],
)
def test_every_row_has_its_source(write, name, top, row):
    sources = ["" if n in (3, 4500) else f"Cat {n} sat." for n in range(5000)]
    path = write(name, top + "".join(f"{row.format(s) if s else ''}\n" for s in sources))
    assert list(read_sources(path)) == sources


def test_a_stray_tab_or_carriage_return_cuts_no_line(write):
    source, target = write("en", "One\rcat\nTwo\tcats\nGo\nRun\n"), write("fr", "Un\nDeux\nVa\n\n")
    pairs = read_pairs(source, target)
    for sources in (pairs.sources, read_sources(source)):
        assert [" ".join(text.split()) for text in sources] == ["One cat", "Two cats", "Go", "Run"]
    assert pairs.targets == ["Un", "Deux", "Va", ""]


def test_a_tab_inside_a_sentence_is_placed(write):
    with pytest.raises(InputError, match="line 2, has 4 columns where most have 3"):
        read_pairs(write("a.tsv", "1\tGo.\tVa !\n2\tRun\toff.\tCours !\n3\tSit.\tAssis !\n"))
    path = write("a.tsv", "Go.\tVa !\nRun\toff.\tCours !\nSit.\tAssis !\n")
    with pytest.raises(InputError, match=r"line 2, has 3 columns where most have 2.*--text 1"):
        read_pairs(path)
    assert read_pairs(path, columns=PairColumns("1", "2")).targets == ["Va !", "off.", "Assis !"]


@pytest.mark.parametrize(
    "text",
    [
        "Go.\tVa !\t\nRun.\tCours !\tby Ann\nSit.\tAssis !\t\n",
        "en\tfr\tnote\nGo.\tVa !\nRun.\tCours !\tby Ann\nSit.\tAssis !\n",
        "Go.\tVa !\nRun.\tCours !\t\nSit.\tAssis !\n",
    ],
)
def test_a_mostly_empty_last_column_is_no_stray_tab(write, text):
    assert read_pairs(write("a.tsv", text)).targets == ["Va !", "Cours !", "Assis !"]


@pytest.mark.parametrize("text", ["en,fr\n", "en,fr\n,Va\n,Cours\n"])
def test_a_table_without_pairs_is_refused(write, text):
    with pytest.raises(InputError, match=r"no rows|blank on one side"):
        read_pairs(write("a.csv", text))
