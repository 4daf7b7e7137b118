"""Past each limit of docs/limits.md, the refusal comes within a cap on memory and on CPU time."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import soundfile
from onnx import helper

from greycells import (
    Classifier,
    Forecaster,
    InputError,
    LanguageModel,
    Network,
    Recurrent,
    Transcriber,
    import_model,
    load,
    pool,
    tanh,
)
from greycells.migration import open_model
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.labelled import read_examples
from greycells.readers.tables import read_table
from greycells.readers.unlabelled import read_inputs
from greycells.storage.model_file import write_model
from greycells.training import memory

TEXT = "the little grey cells " * 10
RELEASED = Path(__file__).parents[1] / "storage" / "version_1"


def deep(p, x, h):
    for _ in range(3000):
        h = tanh(h)
    return h


def written(name, data):
    Path(name).write_bytes(data)
    return name


def forged(name, operation, **changes):
    file = open_model(RELEASED / f"{name}.safetensors")
    for vertex in file.description["graph"]["vertices"]:
        if vertex["operation"]["op"] == operation:
            vertex["operation"] |= changes
    write_model("model", file.kind, file.description, file.tensors)
    return "model"


def forged_layer(**changes):
    Recurrent("lstm", 2, 2).save("model")
    file = open_model("model")
    file.description["settings"] |= changes
    write_model("model", file.kind, file.description, file.tensors)
    return "model"


def workbook(rows, repeats=1):
    """A workbook whose sheet holds this XML."""
    openpyxl.Workbook().save("blank.xlsx")
    with (
        zipfile.ZipFile("blank.xlsx") as blank,
        zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=4) as book,
    ):
        for name in blank.namelist():
            above, is_sheet, below = blank.read(name).partition(b"</sheetData>")
            with book.open(name, "w") as part:
                part.writelines([above, *[rows] * (repeats if is_sheet else 0), is_sheet, below])
    return "a.xlsx"


def bomb(start=b""):
    return written("a.csv.gz", gzip.compress(start) + gzip.compress(b"a" * 2**20) * 10_000)


def stacked(p, x):
    for place in range(5000):
        x = p.linear(f"layer{place}", x)
    return x


def silence(seconds, rate=8000):
    soundfile.write("a.flac", np.zeros(seconds * rate, np.int16), rate)
    return [Path("a.flac")] * 2


def onnx_chain(count):
    nodes = [helper.make_node("Relu", [f"v{i}"], [f"v{i + 1}"]) for i in range(count)]
    x, y = (helper.make_tensor_value_info(f"v{i}", 1, [1, 4]) for i in (0, count))
    graph = helper.make_graph(nodes, "chain", [x], [y])
    return written("a.onnx", helper.make_model(graph).SerializeToString())


def dense(p, x):
    return p.linear("output", x)


CASES = {
    "heads": (lambda: Recurrent("gru", 1, 1, heads=65_537), "65,536"),
    "a matrix state": (lambda: Recurrent("gated_deltanet", 1, 4096), "67,108,864"),
    "a network's operations": (lambda: Network(stacked, 1, 1), "4,096"),
    "a convolution's past": (
        lambda: Network(lambda p, x: p.conv("a", x, dilation=40_000), 1, 1),
        "65,536 steps",
    ),
    "streams": (lambda: Recurrent("gru", 1, 1).stream(batch=2**20 + 1), "1,048,576"),
    "groups in a stream": (
        lambda: Network(lambda p, x: p.conv("a", x, groups=2048), 4096, 4096).stream(),
        "33,554,432",
    ),
    "ctc": (
        lambda: Network(dense, 1, 3).fit(np.ones((1, 50_000, 1)), [[1, 2] * 5000], "ctc"),
        "4,194,304",
    ),
    "a transcript": (
        lambda: Transcriber(hidden_size=4).fit(silence(100), ["abcde" * 300] * 2),
        "4,194,304",
    ),
    "a recording": (lambda: Classifier().fit(silence(3601, rate=100), [0, 1]), "60 minutes"),
    "a sample rate": (lambda: Classifier().fit(silence(9, rate=50), [0, 1]), "too few"),
    "an imported graph": (lambda: import_model(onnx_chain(20_001)), "20,000"),
    "weights in C": (lambda: Network(dense, 4096, 4097).export("a.h"), "16,777,216"),
    "a plug-in's layer": (lambda: Network(dense, 1, 2049).export("a.json"), "2,048"),
    "long sequences before a pool": (
        lambda: Network(lambda p, x: pool(p.recurrent("a", x), "last"), 1, 64).fit(
            np.ones((32, 200_000, 1), np.float32), np.ones((32, 64))
        ),
        "need at least",
    ),
    "hidden_size": (lambda: Recurrent("gru", 1, 65_537), "65,536"),
    "layers": (lambda: Recurrent("gru", 1, 1, 257), "256"),
    "parameters": (lambda: Recurrent("lstm", 1, 65_536), "2,147,483,648"),
    "graph nodes": (lambda: Recurrent(deep, 1, 1), "2,000"),
    "vocabulary": (
        lambda: LanguageModel(tokens="word", vocabulary_size=2**24 + 1).fit(TEXT),
        "16,777,216",
    ),
    "batch_size": (lambda: LanguageModel(batch_size=2**20 + 1).fit(TEXT), "1,048,576"),
    "horizon": (lambda: Forecaster(horizon=10_001).fit(np.arange(99)), "10,000"),
    "weights to train": (
        lambda: LanguageModel(hidden_size=10_000, layers=1).fit(TEXT),
        "need at least",
    ),
    "a batch to train": (
        lambda: Classifier(hidden_size=1024, batch_size=8192).fit(
            np.ones((8192, 60)), [0, 1] * 4096
        ),
        "need at least",
    ),
    "a model's sizes": (
        lambda: load(forged("classify", "Recurrence", size=9000)),
        "shape",
    ),
    "a language model's sizes": (
        lambda: load(forged("language", "Embedding", size=9000)),
        "size|shape",
    ),
    "a layer's sizes": (lambda: load(forged_layer(hidden_size=20_000)), "shape"),
    "gzip": (lambda: read_table(bomb()), "200 times"),
    "a line": (
        lambda: list(read_inputs(bomb(b"text\n"), layout=ExampleLayout())),
        "line 2.*67,108,864",
    ),
    "an unpacked workbook": (lambda: read_table(workbook(b" " * 2**20, 130)), "200 times"),
    "a sheet's rows": (
        lambda: read_table(workbook(b'<row r="999999999"><c><v>1</v></c></row>')),
        "1,048,576",
    ),
    "a sheet's far corner": (
        lambda: read_table(workbook(b'<row r="9000"><c r="XFD9000"><v>1</v></c></row>')),
        "empty cells",
    ),
    "a sheet's far column": (
        lambda: read_table(workbook(b'<row><c r="XFD1"><v>1</v></c></row>', 50_000)),
        "empty cells",
    ),
    "one long row": (
        lambda: read_table(written("a.csv", b"a,b\n" * 9000 + b"," * 10**5 + b"c")),
        "empty cells",
    ),
    "nested JSON": (lambda: read_table(written("a", b'{"a":' + b"[" * 10**5)), "too deeply"),
    "ragged channels": (
        lambda: read_examples(written("a.ts", b"@data\n" + b"1," * 50_000 + b"1:" * 50_000 + b"1")),
        "50,001 channels",
    ),
}


@pytest.mark.parametrize(("attempt", "message"), CASES.values(), ids=CASES)
def test_past_a_limit(attempt, message, capped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message), capped(seconds=10):
        attempt()


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": "50000000"}),
        ("0::/jobs/7", {"jobs/memory.max": "50000000", "jobs/7/memory.max": "max"}),
        ("5:cpu:/\n4:memory:/docker/7", {"memory/memory.limit_in_bytes": "50000000"}),
    ],
)
def test_a_containers_limit_stops_a_run_before_it_starts(groups, files, tmp_path, monkeypatch):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    limits = list(memory.memory_limits(tmp_path))
    monkeypatch.setattr(memory, "memory_limits", lambda: limits)
    with pytest.raises(InputError, match="this container has"):
        LanguageModel(hidden_size=1024, steps=1).fit(TEXT)
    LanguageModel(hidden_size=8, steps=1).fit(TEXT)
