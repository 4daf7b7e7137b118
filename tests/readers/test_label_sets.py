"""Several labels for an example, in the forms that files have them."""

import pandas as pd
import pytest

from greycells.errors import InputError
from greycells.readers.labelled import read_examples

TEXTS = ["the meal was cold", "a superb room", "nothing to say", "what a view"]
LISTS = [("a", "z"), ("z",), (), ("a",)]


def table(tmp_path, **columns):
    pd.DataFrame({"text": TEXTS, **columns}).to_csv(tmp_path / "texts.csv", index=False)
    return tmp_path / "texts.csv"


@pytest.mark.parametrize(
    "cells",
    [
        ['["z", "a"]', '["z"]', "[]", '["a", "a"]'],
        ["['a', 'z']", "['z']", "[]", "a"],
        ["['a' 'z']", "['z']", "", "['a']"],
        ["('a', 'z')", "('z',)", "()", "{'a'}"],
        ["{'z', 'a'}", "{'z'}", "set()", "{'a'}"],
        ["[a, z]", "[z]", "[]", "[a]"],
        ["z|a", "z", "", "a"],
        ["a, z", "z", "", "a"],
    ],
)
def test_lists_in_cells(tmp_path, cells):
    path = table(tmp_path, labels=cells)
    assert read_examples(path).labels == LISTS
    with pytest.raises(InputError, match=r"line 2.*a list of labels"):
        read_examples(path, multilabel=False)


def test_parquet_json_and_fasttext(tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "labels": list(map(list, LISTS))})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    prefixes = ("".join(f"__label__{label} " for label in own) for own in LISTS)
    (tmp_path / "a.txt").write_text("\n".join(map(str.__add__, prefixes, TEXTS)))
    suffixes = ("".join(f" __label__{label}" for label in own) for own in LISTS)
    (tmp_path / "b.txt").write_text("\n".join(map(str.__add__, TEXTS, suffixes)))
    for name in ("a.parquet", "a.jsonl", "a.txt", "b.txt"):
        assert read_examples(tmp_path / name).pair == (TEXTS, LISTS)


def test_a_comma_alone_makes_no_list(tmp_path):
    cells = ["Food, Drink", "Food", "Law, Order", "[spam]"]
    path = table(tmp_path, label=cells)
    assert read_examples(path).labels == cells
    assert read_examples(path, multilabel=True, classes=["Law, Order"]).labels[:3] == [
        ("Drink", "Food"),
        ("Food",),
        ("Law, Order",),
    ]


def test_spaces_separate_labels_only_where_the_words_are_labels_too(tmp_path):
    def labels(cells, **options):
        (tmp_path / "a.csv").write_text("text,tags\n" + "".join(f"so so,{c}\n" for c in cells))
        return read_examples(tmp_path / "a.csv", **options).labels

    cells = ["haze", "road", "water", "road haze", "haze water", "mine road"]
    assert labels(cells) == [tuple(sorted(cell.split())) for cell in cells]
    assert labels(cells, classes=cells, multilabel=False) == cells
    assert labels(["road haze"], classes=cells[:3], multilabel=True) == [("haze", "road")]
    for classes in (["science", "fiction", "science fiction"], ["red", "dark red", "pale red"]):
        assert labels(classes) == classes
    compass = ["north", "east", "south", "west", "north east", "north west", "south east"]
    assert labels(compass) == compass


def test_intervals_are_no_lists(tmp_path):
    cells = ["[0,10]", "(10,20]", "(20,30]", "[0,10]"]
    assert read_examples(table(tmp_path, label=cells)).labels == cells


def test_indicator_columns_are_kept_in_the_layout(tmp_path):
    path = table(tmp_path, z=["yes", "yes", "no", "no"], a=[1, 0, 0, 1])
    examples = read_examples(path, label=["Z", "a"])
    assert examples.labels == read_examples(path, layout=examples.layout).labels == LISTS
    with pytest.raises(InputError, match=r"line 3, column a: '2' is not 0 or 1"):
        read_examples(table(tmp_path, z=[1] * 4, a=[0, 2, 0, 0]), label=["z", "a"])


def test_no_indicator_is_read_as_a_channel(tmp_path):
    rows = [f"{row // 3},{row * row % 7}.5,{row // 3 % 2},{row // 6}" for row in range(12)]
    (tmp_path / "log.csv").write_text("\n".join(["id,level,hot,loud", *rows]))
    examples = read_examples(tmp_path / "log.csv", label=["hot", "loud"], series=["id"])
    assert examples.layout.inputs == ("level",)
    assert examples.labels == [(), ("hot",), ("loud",), ("hot", "loud")]


def test_a_nested_list_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 3.*is no list of labels"):
        read_examples(table(tmp_path, labels=["[]", '[["a"], 1]', "[]", "[]"]))
