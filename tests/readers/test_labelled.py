"""Each form of labelled file gives its examples, and one input for each prediction."""

import numpy as np
import pytest

from greycells.errors import InputError
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.labelled import read_examples
from greycells.readers.unlabelled import read_inputs

TEXTS = ['"so good, really', "a dull film", "", "what a treat"]
LABELS = ["pos", "neg", "neg", "pos"]
TS = "# motions\n@problemName x\n@classLabel true a b\n@data\n1,2,3:4,?,6:a\n7:8:b\n"


def lines(form):
    return "".join(form.format(x=x, y=y) + "\n" for x, y in zip(TEXTS, LABELS, strict=True))


@pytest.fixture
def write(tmp_path):
    def write(text, name="data.txt"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        lines("{y}\t{x}"),
        lines("{x}\t{y}"),
        "Review\tSentiment\n" + lines("{x}\t{y}"),
        "v1\tv2\n" + lines("{y}\t{x}"),
        lines("{y} {x}"),
        lines("{y}:fine {x}"),
        lines("__label__{y} {x}"),
    ],
)
def test_every_form_gives_the_same_examples(write, text):
    examples = read_examples(write(text))
    assert (examples.inputs, examples.labels) == (TEXTS, LABELS)
    assert read_examples(write(text), layout=examples.layout).labels == LABELS
    assert list(read_inputs(write(text), layout=examples.layout, labels=LABELS)) == TEXTS


def test_full_labels_are_remembered(write):
    path = write(lines("{y}:fine {x}"))
    layout = read_examples(path, label="full").layout
    assert read_examples(path, layout=layout).labels[0] == "pos:fine"


def test_values_from_json_lines(write):
    path = write('{"text": "a", "stars": 1.5}\n{"text": "b", "stars": 4}\n')
    assert read_examples(path, numeric=True).values.tolist() == [1.5, 4]


def test_a_folder_for_each_class(write, tmp_path):
    write("good\nfilm\n", "pos/1.txt")
    write("", "neg/1.txt")
    examples = read_examples(tmp_path)
    assert (examples.inputs, examples.labels) == (["", "good\nfilm"], ["neg", "pos"])


def test_sequences_of_unequal_length(write):
    examples = read_examples(write(TS))
    assert examples.labels == ["a", "b"]
    np.testing.assert_equal(examples.inputs[0], [[1, 4], [2, np.nan], [3, 6]])
    np.testing.assert_equal(examples.inputs[1], [[7, 8]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text,label\ngood,pos\nbad,\n", "line 3, column label: the label is empty"),
        ("text,label,class\ngood,a,b\n", "'label', 'class'. Choose one with --label"),
        ("__label__a x\ny\n", "line 2, has 0 labels"),
        ("".join(f"word{i} and more\n" for i in range(30)), "seems to have no labels"),
        (TS + "1:b\n", "line 7: expected 2 channels"),
        (TS + "1:x:b\n", "line 7, channel 2"),
        ("@timeStamps true\n" + TS, "@timestamps"),
    ],
)
def test_mistakes_name_their_place(write, text, message):
    with pytest.raises(InputError, match=message):
        read_examples(write(text))


def test_a_value_that_is_no_number(write):
    with pytest.raises(InputError, match="line 3, column score"):
        read_examples(write("text,score\ngood,1\nbad,NA\n"), numeric=True)


@pytest.mark.parametrize("layout", [ExampleLayout("lines"), ExampleLayout(text="text")])
def test_plain_lines_keep_their_commas_blanks_and_first_words(write, layout):
    inputs = read_inputs(
        write("pos, i say\n\nneg or not, who knows\n"), layout=layout, labels=LABELS
    )
    assert list(inputs) == ["pos, i say", "", "neg or not, who knows"]


def test_a_column_of_texts_alone(write):
    path = write("text\ngood, very good\n\nbad, so bad\n", "new.csv")
    inputs = read_inputs(path, layout=ExampleLayout(text="text"))
    assert list(inputs) == ["good, very good", "", "bad, so bad"]


@pytest.mark.parametrize("mark", ".,")
def test_values_that_open_lines_are_no_part_of_their_texts(write, mark):
    path = write(f"4{mark}5 a good film\n1{mark}25 dull\n")
    examples = read_examples(path, numeric=True)
    assert (examples.inputs, examples.values.tolist()) == (["a good film", "dull"], [4.5, 1.25])
    assert list(read_inputs(path, layout=examples.layout)) == examples.inputs
    plain = read_inputs(write("12 angry men\ndull\n"), layout=examples.layout)
    assert list(plain) == ["12 angry men", "dull"]


def test_a_label_is_one_class_however_its_accent_is_written(write):
    assert read_examples(write("caf\u00e9 hot\ncafe\u0301 black\n")).labels == ["caf\u00e9"] * 2


@pytest.mark.parametrize("layout", [ExampleLayout("lines"), ExampleLayout(text="review")])
def test_a_table_is_known_by_its_header_whatever_the_file_is_called(write, layout):
    assert list(read_inputs(write("id,text\n1,good\n2,bad\n"), layout=layout)) == ["good", "bad"]
    lines = ["no, comment", "yes, please"]
    assert list(read_inputs(write("\n".join(lines)), layout=layout)) == lines
