import pytest

from greycells.data.pairs import read_pairs, read_sources
from greycells.errors import InputError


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
