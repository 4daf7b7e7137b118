import pytest

from greycells.errors import InputError
from greycells.readers.pairs import read_pairs, read_sources


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.tsv", '"Go\tVa\tcredit\n\nNA\tNon\n'), ("a.csv", 'en,fr\n"""Go",Va\nNA,Non\n')],
)
def test_pairs_are_read_as_written(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    assert read_pairs(path) == (['"Go', "NA"], ["Va", "Non"])
    assert list(filter(None, read_sources(path))) == ['"Go', "NA"]


def test_a_blank_side_is_kept_and_reported(tmp_path, caplog):
    (path := tmp_path / "a.tsv").write_text("Go\tVa\nRun\t\n")
    assert read_pairs(path) == (["Go", "Run"], ["Va", ""])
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
    assert read_pairs(path) == (["Go", "Run"], ["Va", "Cours"])
    assert "Skipping the title" in caplog.text


def test_what_may_be_a_title_is_kept_and_named(tmp_path, caplog):
    (path := tmp_path / "a.tsv").write_text("Phrases\t2020\n\nGo\tVa\nRun\tCours\n")
    assert read_pairs(path)[0] == ["Phrases", "Go", "Run"]
    assert "line 1, looks like a title" in caplog.text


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
        ("a.jsonl", '{"en": "Go.", "fr": "Va !"}\n{"en": "Run.", "fr": "Cours !"}\n'),
    ],
)
def test_every_table_gives_the_same_pairs(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    assert read_pairs(path) == (["Go.", "Run."], ["Va !", "Cours !"])
    assert list(read_sources(path)) == ["Go.", "Run."]
