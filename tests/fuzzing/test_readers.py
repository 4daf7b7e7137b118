"""A changed data file is refused, or gives data that the tasks take as it is."""

import contextlib
import gzip
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
import soundfile
from safetensors.numpy import save
from sentencepiece import SentencePieceTrainer

from greycells import InputError
from greycells.data.pretrained import load_pretrained
from greycells.data.tokenizers import published_tokenizer, tokenizer_from_json
from greycells.readers import large_logs
from greycells.readers.audio import read_audio
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.labelled import read_examples
from greycells.readers.pair_columns import PairColumns
from greycells.readers.pairs import read_pairs, read_sources
from greycells.readers.recordings import Recording
from greycells.readers.series import read_series, reread_series
from greycells.readers.series_layout import SeriesOptions
from greycells.readers.series_summary import summary
from greycells.readers.tables import read_table
from greycells.readers.tag_columns import TagLayout
from greycells.readers.tagged import read_tagged, read_untagged
from greycells.readers.unlabelled import read_inputs


def rows(header, row, count=8):
    return header + "".join(row.format(i=i, odd=i % 2, half=i // 2) for i in range(2, count + 2))


SERIES = [
    (rows("date,sales\n", "2024-01-0{i},{i}.5\n"), {}),
    (rows("Umsatz\n\nDatum;Wert\n", "2{i}. März 2024;1.20{i},5 €\n"), {}),
    (rows("time\tload\n", "2021-10-31T0{i}:00+01:00\t{i}e3\n"), {}),
    (rows("Date,Time,kW\n", '10/31/21,{i}:00 PM EST,"(${i},200.50)"\n'), {}),
    (rows("year,week,cases\n", "2020,4{i},1{odd}\n") + "Total,,84\n", {}),
    (rows("", '{{"timestamp": 170000{i}000, "a": {{"b": 0.{odd}}}}}\n'), {}),
    (rows("name,2001,2002,2003,2004\n", "n{i},1,{i},..,4\n", 3), {}),
    (rows("", " {i}.5  -{odd}\n"), {}),
    (rows("ds,y\n", "{i},{odd}\n"), {}),
    (rows("month,shop,sales\n", "2020Q{half},s{odd},{i}%\n"), {"series": ["shop"]}),
    (rows("date,y,promo\n", "2024010{i},{i},p{odd}\n"), {"target": ["y"], "known": ["promo"]}),
    (rows("date,y\n", "2024-01-0{half} 0{odd}:30,{i}\n"), {"every": "day", "aggregate": "sum"}),
]
LOG = {"series": ["id"], "label": "y"}
EXAMPLES = [
    (rows("", "DESC:{odd} what is number {i} ?\n"), {}),
    (rows("", "{i},5 a fine film\n"), {"numeric": True}),
    (rows("", "__label__{odd} __label__x text {i}\n"), {}),
    (rows("id,text,label\n", '{i},"a ""fine"",\nfilm {i}",{odd}.0\n'), {}),
    (rows("review\tlabels\n", "very good {i}\t['a' 'b{odd}']\n"), {}),
    (rows("text;a;b\n", "so so;{odd};yes\n"), {"label": ["a", "b"]}),
    (rows("", '{{"text": "caf\\u00e9 {i}", "label": ["a", {odd}]}}\n'), {}),
    (rows("", "{odd}\t0.1\t0.{i}\t-3\t4.{half}\t\n"), {"label": "1"}),
    (rows("@relation r\n@attribute text string\n@attribute c {0,1}\n@data\n", "'a b',{odd}\n"), {}),
    (rows("id,time,x,y\n", "u{odd},{i}.5,0.{i},c{odd}\n"), LOG),
    (rows("id,date,time,x,y\n", "{odd},01/02/2024,23:59:5{i},{i},{i}\n"), LOG | {"numeric": True}),
    (
        rows("id,timestamp,x,mode,y\n", "a,2024-01-01T00:0{i}Z,{i},m{odd},c{odd}\n"),
        LOG | {"inputs": ["x", "mode"], "per_step": True},
    ),
]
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
PAIRS = [
    ("a.tsv", rows("", "I see {i} cats.\tJe vois {i} chats.\n")),
    ("a.tsv", rows("Phrases\n\nid\ten\tfr\n", '{i}\t"Say ""{i}"" now"\tDis {i} vite\n')),
    ("a.csv", rows("source,target\n", '"Go, {i} times",Va {i} fois\n')),
    ("a.jsonl", rows("", '{{"translation": {{"en": "Go {i} on", "fr": "Va {i} fois"}}}}\n')),
]
VECTORS = [rows("", "w{i} 0.{i} -1 2e-{odd}\n"), rows("8 2\n", "é{i}\t{i} {odd} \n")]
WORDS = ["grey", "cells", "é", "🙂", "1 2"]


@pytest.fixture(autouse=True)
def arrow_started():
    """Arrow reserves a gigabyte of addresses at its first use, which is no case's memory."""
    pyarrow.csv.read_csv(io.BytesIO(b"a\nb\n")).to_pandas()


@pytest.fixture
def write(tmp_path):
    def write(name, data):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


def one_of(*attempts):
    return lambda rng: rng.choice(attempts)(rng)


def changed_bytes(rng, data):
    """Most changes fall in the first or last bytes, where a format keeps its sizes."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.choice([rng.randrange(64), -1 - rng.randrange(200), rng.randrange(len(data))])
        data[at % len(data)] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


def written(save_to):
    save_to(file := io.BytesIO())
    return file.getvalue()


def test_series_tables(fuzz, changed_text, write):
    frame = pd.DataFrame({"date": pd.date_range("2024", periods=6), "y": 1.5, "note": "a"})
    parquet, workbook = (
        written(frame.to_parquet),
        zipfile.ZipFile(io.BytesIO(written(frame.to_excel))),
    )

    def check(path, options):
        layout, all_series = read_series(read_table(path), SeriesOptions(**options))
        assert summary(layout, all_series)
        for one, again in zip(all_series, reread_series(read_table(path), layout), strict=True):
            assert one.values.shape[1] == len(layout.columns) and not np.isinf(one.values).any()
            np.testing.assert_array_equal(one.values, again.values)

    def text(rng):
        original, options = rng.choice(SERIES)
        check(write("a.csv", changed_text(rng, original)), options)

    def binary(rng):
        if rng.random() < 0.3:
            packed = gzip.compress(SERIES[0][0].encode(), mtime=0)
            name, data = rng.choice([("a.parquet", parquet), ("a.csv.gz", packed)])
            return check(write(name, changed_bytes(rng, data)), {})
        parts = {name: workbook.read(name) for name in workbook.namelist()}
        name = rng.choice(["xl/worksheets/sheet1.xml", "xl/styles.xml", "xl/workbook.xml"])
        values = parts[name].decode().replace("<v>", '<v>"').replace("</v>", '"</v>').split('"')
        at = rng.randrange(1, len(values), 2)  # a cell's or an attribute's, so that the XML holds
        values[at] = changed_text(rng, values[at]).decode(errors="ignore")
        parts[name] = '"'.join(values).replace('<v>"', "<v>").replace('"</v>', "</v>")
        with zipfile.ZipFile(path := write("a.xlsx", b""), "w") as archive:
            for name, part in parts.items():
                archive.writestr(name, part)
        return check(path, {})

    fuzz(one_of(text, text, text, binary), 100, once_failed=[384, 387])


def test_labelled_examples(fuzz, changed_text, write, monkeypatch):
    def table_or_lines(rng):
        original, options = rng.choice(EXAMPLES)
        path = write(rng.choice(["a.txt", "a.csv"]), changed_text(rng, original))
        monkeypatch.setattr(large_logs, "LARGE", rng.choice([0, 2**23]))
        examples = read_examples(path, **options)
        inputs, answers = examples.pair
        assert len(inputs) == len(answers) > 0
        assert all(isinstance(x, str) or (x.size and not np.isinf(x).any()) for x in inputs)
        "".join(x for x in inputs if isinstance(x, str)).encode()
        assert list(read_inputs(path, layout=examples.layout))

    def ts(rng):
        path = write("data.ts", changed_text(rng, rng.choice(TS_FILES)))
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

    fuzz(one_of(table_or_lines, table_or_lines, ts), 150)


def test_tags_and_pairs(fuzz, changed_text, write):
    def conll(rng):
        name = rng.choices(["words", "words.conllu"], [9, 1])[0]
        path = write(name, changed_text(rng, rng.choice(CONLL_FILES)))
        label = rng.choices([None, "2", "xpos"], [8, 1, 1])[0]
        with contextlib.suppress(InputError):
            for part in read_untagged(path, layout=TagLayout(label)):
                assert all(map(all, part.sentences))
                tags = [["@TAG@"] * len(words) for words in part.sentences]
                assert part.with_tags(tags).count("@TAG@") == sum(map(len, tags))
        tagged = read_tagged(path, label=label)
        assert list(map(len, tagged.sentences)) == list(map(len, tagged.tags))
        assert tagged.tags and all(map(all, tagged.sentences + tagged.tags))

    def pairs(rng):
        name, original = rng.choice(PAIRS)
        path = write(name, changed_text(rng, original))
        with contextlib.suppress(InputError):
            "".join(read_sources(path)).encode()
        sources, targets, layout = read_pairs(path)
        assert len(sources) == len(targets) and any(sources) and any(targets)
        assert any(read_sources(path, columns=PairColumns(trained=layout)))

    fuzz(one_of(conll, pairs), 300)


def test_sounds_and_pretrained_files(fuzz, changed_text, changed_json, write):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    def sound_file(kind):
        wave = np.sin(np.arange(800)).reshape(-1, 2) / 2
        return written(lambda file: soundfile.write(file, wave, 8000, format=kind))

    sounds = {kind: sound_file(kind) for kind in ("wav", "flac", "aiff")}
    pieces = written(
        lambda file: SentencePieceTrainer.Train(
            sentence_iterator=iter(WORDS), model_writer=file, model_type="char", minloglevel=2,
            normalization_rule_name="identity",
        )
    )  # fmt: skip
    vocabulary = {token: i for i, token in enumerate(["?", "g", "r", "gr", "##s", "cell", "\n"])}
    definitions = []
    for model in (
        models.BPE(vocabulary, [("g", "r")]),
        models.WordPiece(vocabulary, unk_token="?"),
    ):
        source = Tokenizer(model)
        source.pre_tokenizer, source.decoder = pre_tokenizers.Whitespace(), decoders.WordPiece()
        source.add_special_tokens(["<s>"])
        definitions.append(json.loads(source.to_str()))
    weights = save({"wte.weight": np.arange(32, dtype=np.float32).reshape(8, 4)})

    def sound(rng):
        kind = rng.choice(list(sounds))
        path = write(f"a.{kind}", changed_bytes(rng, sounds[kind]))
        for samples in (read_audio(path).samples, Recording(path).samples(16_000)):
            assert samples.size and np.isfinite(samples).all()

    def tokenizer(rng):
        if rng.random() < 0.3:
            path = write("a.model", changed_bytes(rng, pieces))
        else:
            path = write("a.json", json.dumps(changed_json(rng, rng.choice(definitions))).encode())
        loaded = tokenizer_from_json(published_tokenizer(path).to_json())
        ids = loaded.encode("\n".join(WORDS))
        assert 0 <= ids.min() <= ids.max() < loaded.size
        assert "\n" in loaded.decode([*ids, *range(loaded.size)])
        assert len(list(map(loaded.label, range(loaded.size)))) == loaded.size

    def vectors(rng):
        path = write("a.vec", changed_text(rng, rng.choice(VECTORS)))
        if rng.random() < 0.3:
            write("tokenizer.json", json.dumps(rng.choice(definitions)).encode())
            path = write("model.safetensors", changed_bytes(rng, weights)).parent
        vocabulary, table = load_pretrained(path)
        assert table.shape == (vocabulary.size, vocabulary.width) and np.isfinite(table).all()
        assert (vocabulary.encode(WORDS).values < len(table)).all()

    fuzz(one_of(sound, tokenizer, vectors), 200, once_failed=[400, 31_991])


def test_long_cells_are_read_in_linear_time(capped, write):
    labels = write("a.csv", b'text,label\na b,"[' + b"a," * 300_000 + b'"\nc d,e\n')
    dates = write("b.csv", b"date,y\n" + b"a" * 300_000 + b",1\n2020-01-02,2\n2020-01-03,3\n")
    with capped(seconds=30):
        assert len(read_examples(labels).labels) == 2
        with pytest.raises(InputError, match="line 2, column date: cannot read"):
            read_series(read_table(dates), SeriesOptions())


def test_files_that_once_failed(write):
    with pytest.raises(InputError, match="line 3"):
        read_examples(write("a.ts", b"@targetLabel true\n@data\n1:5%ta\n1:5%"), numeric=True)
    with pytest.raises(InputError):
        read_tagged(write("words", (" " * 50_000 + "\tO\nRé").encode()))
