"""A changed .ts or CoNLL file is refused, or gives data that the tasks take as it is."""

import contextlib

import numpy as np

from greycells import InputError
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.labelled import read_examples
from greycells.readers.tag_columns import TagLayout
from greycells.readers.tagged import read_tagged, read_untagged
from greycells.readers.unlabelled import read_inputs

TS_FILES = [
    "# A comment\n@problemName waves\n@timeStamps false\n@classLabel true up down\n@data\n"
    + "1.5,2,?,4e-3:5,6,7,8:up\n-1,0:3,NaN:down\n" * 3,
    "@problemName level\n@targetLabel true\n@data\n" + "1,2,3:0.5\n4,5:1.25\n" * 3,
]
REST = "\t_" * 5
CONLL_FILES = [
    f"# text = du vin\n1-2\tdu\t_\t_\t_{REST}\n1\tde\t_\tADP\tP{REST}\n2\tle\t_\tDET\tD{REST}\n"
    f"2.1\tx\t_\tX\tX{REST}\n3\t10 000\t_\tNUM\tN{REST}\n\n" * 2,
    "-DOCSTART- -X- O\n\n" + "Hercule NNP B-per\nPoirot NNP I-per\nthinks VBZ O\n\n" * 3,
    "#\tO\nRome\tB-loc\n\t\nhi\tO\n\n" * 3,
    'Sentence #,Word,Tag\n1,Rome,B-loc\n,",",O\n2,hi,O\n,,\n3,Ada,B-per\n',
    "It's 3.5, see http://example.org/a.\n\nGo on...\n",
]


def test_ts_files(fuzz, changed_text, tmp_path):
    def attempt(rng):
        (path := tmp_path / "data.ts").write_bytes(changed_text(rng, rng.choice(TS_FILES)))
        examples = None
        with contextlib.suppress(InputError):
            examples = read_examples(path, numeric=rng.random() < 0.3)
        sequences = list(read_inputs(path, layout=ExampleLayout("ts")))
        assert len({sequence.shape[1] for sequence in sequences}) == 1
        assert all(s.size and s.dtype == np.float64 and not np.isinf(s).any() for s in sequences)
        if examples:
            assert len(examples.labels or examples.values) == len(sequences)
            for whole, streamed in zip(examples.inputs, sequences, strict=True):
                np.testing.assert_array_equal(whole, streamed)

    fuzz(attempt, 300, once_failed=[118_407])


def test_conll_files(fuzz, changed_text, tmp_path):
    def attempt(rng):
        path = tmp_path / rng.choices(["words", "words.conllu"], [9, 1])[0]
        path.write_bytes(changed_text(rng, rng.choice(CONLL_FILES)))
        label = rng.choices([None, "2", "xpos"], [8, 1, 1])[0]
        with contextlib.suppress(InputError):
            for part in read_untagged(path, layout=TagLayout(label)):
                assert all(map(all, part.sentences))
                tags = [["@TAG@"] * len(words) for words in part.sentences]
                assert part.with_tags(tags).count("@TAG@") == sum(map(len, tags))
        tagged = read_tagged(path, label=label)
        assert list(map(len, tagged.sentences)) == list(map(len, tagged.tags))
        assert tagged.tags and all(map(all, tagged.sentences + tagged.tags))

    fuzz(attempt, 300, once_failed=[235_229])
