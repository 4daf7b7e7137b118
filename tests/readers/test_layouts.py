"""A file of examples is read in a layout that it shows evidence of, or refused with the option."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from greycells.errors import InputError
from greycells.readers import line_stream
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.labelled import read_examples
from greycells.readers.unlabelled import read_inputs

WAVES = np.random.default_rng(0).normal(size=(8, 6)).round(2)
LABELS = ["1", "2"] * 4
CASES = pd.DataFrame(WAVES).add_prefix("t").assign(kind=LABELS)
STEPS = pd.DataFrame(
    {
        "id": np.repeat(range(8), 6),
        "time": np.tile(range(6), 8),
        "x": WAVES.ravel(),
        "z": -WAVES.ravel(),
        "activity": np.repeat(["walk", "run"] * 4, 6),
    }
)
ARFF = "% waves\n@RELATION w\n" + "".join(f"@attribute 't{i}' numeric\n" for i in range(6))
ARFF += "@attribute kind {1,2}\n@data\n" + CASES.to_csv(index=False, header=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="data.csv", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str) else content.to_csv(index=False, **options)
    Path(name).write_text(text, encoding="utf-8")
    return name


@pytest.mark.parametrize("sep", [",", "\t", " "])
@pytest.mark.parametrize("header", [True, False])
def test_a_row_for_each_sequence(sep, header):
    frame = CASES[["kind", *CASES.columns[:-1]]]
    examples = read_examples(saved(frame, "data.txt", sep=sep, header=header))
    np.testing.assert_equal(examples.inputs, WAVES[..., None])
    assert examples.labels == LABELS
    for new in (frame, frame.drop(columns="kind")):
        inputs = read_inputs(saved(new, sep=sep, header=header), layout=examples.layout)
        np.testing.assert_equal(list(inputs), examples.inputs)


@pytest.mark.parametrize("name", ["kind", 6])
def test_a_header_of_bare_numbers_is_no_example(name):
    examples = read_examples(saved(CASES.set_axis([*range(6), name], axis="columns")))
    np.testing.assert_equal(examples.pair, (WAVES[..., None], LABELS))


def test_arff_holds_sequences_or_texts():
    examples = read_examples(saved(ARFF, "a.arff"))
    np.testing.assert_equal(examples.inputs, WAVES[..., None])
    assert examples.labels == LABELS
    text = "@relation r\n@attribute text string\n@attribute c {a,b}\n@data\n'it\\'s, ok',a\nno,b\n"
    assert read_examples(saved(text, "a.arff")).pair == (["it's, ok", "no"], ["a", "b"])


def test_a_short_sequence_ends_at_its_last_value():
    frame = CASES.copy()
    frame.loc[0, ["t1", "t4", "t5"]] = np.nan
    first = read_examples(saved(frame)).inputs[0]
    np.testing.assert_equal(first[:, 0], [WAVES[0, 0], np.nan, *WAVES[0, 2:4]])


@pytest.mark.parametrize("order", [["id", "time"], ["time", "id"]])
def test_a_row_for_each_step(order, caplog):
    path = saved(STEPS.assign(note="ok").sort_values(order))
    with caplog.at_level(logging.INFO, "greycells"):
        examples = read_examples(path, series=["id"], label="activity")
    np.testing.assert_equal(examples.inputs, np.stack([WAVES, -WAVES], axis=2))
    assert examples.labels == ["walk", "run"] * 4
    assert "'time'; channels in 'x', 'z'; labels in 'activity'; ignoring 'note'" in caplog.text
    new = saved(STEPS[["z", "x", "id"]].rename(columns=str.upper))
    np.testing.assert_equal(list(read_inputs(new, layout=examples.layout)), examples.inputs)


def test_several_keys_and_chosen_channels():
    frame = STEPS.assign(user=STEPS["id"] // 2, id=STEPS["id"] % 2, activity=STEPS["id"] / 4)
    options = {"label": "activity", "inputs": ["z"], "numeric": True}
    examples = read_examples(saved(frame), series=["user", "id"], **options)
    np.testing.assert_equal(examples.inputs, -WAVES[..., None])
    np.testing.assert_equal(examples.values, np.arange(8) / 4)
    with pytest.raises(InputError, match=r"line 8.*out of time order.*line 7"):
        read_examples(saved(frame), series=["user"], **options)
    with pytest.raises(InputError, match=r"line 8.*label changes within a sequence.*train tag"):
        read_examples(saved(frame.drop(columns="time")), series=["user"], label="activity")


@pytest.mark.parametrize(
    "ids",
    [
        range(8),
        [f"run_{i}" for i in range(8)],
        [f"Subject {i}" for i in range(8)],
        ["ann", "bob", "cy", "di", "ed", "flo", "gus", "hal"],
        [f"{name} on the stairs" for name in "abcdefgh"],
    ],
)
@pytest.mark.parametrize("label", [None, "activity"])
def test_a_sensor_log_is_pointed_to_its_option(ids, label):
    frame = STEPS.assign(id=np.repeat(ids, 6)).rename(columns={"id": "who"})
    with pytest.raises(InputError, match="--series"):
        read_examples(saved(frame), label=label)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("label", [None, "7"])
def test_numbered_channels_are_not_taken_for_steps(header, label):
    frame = pd.DataFrame(np.tile(WAVES, (3, 1))).add_prefix("s").assign(s0=np.repeat(range(4), 6))
    path = saved(frame.assign(**{"7": 1.5}), "engines.txt", sep=" ", header=header)
    with pytest.raises(InputError, match="--series"):
        read_examples(path, numeric=True, label=label)


@pytest.mark.parametrize("code", ["a{}f3", "2024-01-0{} 10:00", "Order number {}"])
def test_codes_are_texts_only_if_they_are_named(code):
    path = saved(pd.DataFrame({"key": map(code.format, range(1, 9)), "kind": ["a", "b"] * 4}))
    for label in (None, "kind"):
        with pytest.raises(InputError, match=r"--text|--label"):
            read_examples(path, label=label)
    assert read_examples(path, text="key").inputs[0] == code.format(1)


@pytest.mark.parametrize(
    ("last", "values"),
    [("Total,6", [1, 2, 3]), ("total waste of time,1", [1, 2, 3, 1]), ("fair,2", [1, 2, 3, 2])],
)
def test_a_total_is_no_example(last, values):
    path = saved(f"text,score\na,1\nb,2\nc,3\n{last}\n")
    assert read_examples(path, numeric=True).values.tolist() == values


def test_ids_are_no_values_to_learn():
    with pytest.raises(InputError, match="no column that looks like labels"):
        read_examples(saved("id,text\n1,good\n2,bad\n3,fair\n"), numeric=True)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["train/pos/1", "train/neg/1", "test/pos/1"], r"hold more folders.*reviews/train\."),
        (["train/pos/1", "train/neg/1", "train/urls"], "hold more folders"),
        (["train/all", "test/all"], "parts of a data set"),
    ],
)
def test_folders_that_are_no_classes(files, message):
    for file in files:
        saved("some text", f"reviews/{file}.txt")
    with pytest.raises(InputError, match=message):
        read_examples("reviews")


def test_a_whole_number_is_one_class_however_it_is_written():
    path = saved("text,label\na,1.0\nb,1\nc,0.0\nd,1.10\ne,1.1\n")
    assert read_examples(path).labels == ["1", "1", "0.0", "1.10", "1.1"]
    assert read_examples(path, classes=["0", "1.0"]).labels[:3] == ["1.0", "1.0", "0"]
    assert read_examples(path, classes=["1", "1.0"]).labels[:2] == ["1.0", "1"]


@pytest.mark.parametrize(
    "text",
    [
        "The cat sat\nThe dog ran\n" * 20 + "Then it rained\nSo we left\nNobody came\n",
        "good\nbad\n" * 20,
        "1 1:0.5 2:0.25\n-1 3:1e-3\n" * 5,
    ],
)
def test_first_words_are_labels_only_on_evidence(text):
    with pytest.raises(InputError, match="seems to have no labels"):
        read_examples(saved(text, "data.txt"))


@pytest.mark.parametrize("lines", [["good", "bad"] * 15, ["good film", "bad acting"]])
def test_texts_that_start_with_a_label_stay_whole(lines):
    training = saved("good it was good\nbad it was bad\n" * 10, "data.txt")
    options = {"layout": read_examples(training).layout, "labels": ["good", "bad"]}
    assert list(read_inputs(saved("\n".join(lines), "new.txt"), **options)) == lines
    assert list(read_inputs(training, **options)) == ["it was good", "it was bad"] * 10


def test_large_values_in_a_ts_file_keep_their_differences():
    path = saved("@classLabel true a\n@data\n1700000001,1700000002.5:a\n", "a.ts")
    assert read_examples(path).inputs[0].ravel().tolist() == [1700000001, 1700000002.5]


def test_columns_cannot_be_chosen_where_there_are_none():
    with pytest.raises(InputError, match="no columns to choose from"):
        read_examples(saved("__label__a x\n__label__b y\n", "a.txt"), series=["id"])


@pytest.mark.parametrize("at", [0, 3, 90])
@pytest.mark.parametrize(
    ("top", "row", "empty"),
    [
        ("id,text\n", "{0},word {0}", ","),
        ("id,text\n", "{0},word {0}", ""),
        ("text\n", "word {0}", '""'),
        ('{"text": "first"}\n', '{{"text": "word {0}"}}', ""),
    ],
)
def test_an_empty_row_keeps_its_place(top, row, empty, at, monkeypatch):
    monkeypatch.setattr(line_stream, "MOST_ITEMS", 32)
    rows = [empty if i == at else row.format(i) for i in range(100)]
    inputs = read_inputs(saved(top + "\n".join(rows) + "\n\n"), layout=ExampleLayout(text="text"))
    expected = ["" if i == at else f"word {i}" for i in range(100)]
    assert list(inputs) == ["first"] * ("first" in top) + expected


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_binary_tables_give_what_csv_does(suffix):
    texts = pd.DataFrame({"text": ["a good film", "dull"], "label": [1, 0]})
    for frame in (texts, CASES):
        {"parquet": frame.to_parquet, "xlsx": frame.to_excel}[suffix](f"a.{suffix}", index=False)
        found = read_examples(f"a.{suffix}")
        np.testing.assert_equal(found.pair, read_examples(saved(frame)).pair)
        np.testing.assert_equal(list(read_inputs(f"a.{suffix}", layout=found.layout)), found.inputs)
