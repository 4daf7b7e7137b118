"""A model file with a valid checksum and changed contents is refused, or does all a model does."""

import contextlib
import copy
import json
import pickle
import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import greycells
from greycells import InputError, Network, Recurrent, TrainingError, load, pool
from greycells.cli import app
from greycells.migration import open_model
from greycells.readers.example_layout import ExampleLayout
from greycells.storage import model_file
from greycells.storage.model_file import read_model, write_model
from greycells.storage.structs import to_plain

write_tones = runpy.run_path(str(Path(__file__).parents[1] / "tones.py"))["write_tones"]

RNG = np.random.default_rng(0)
TEXTS = ["the grey cells", "a little brain", "one must rely", "on the brain"]
WORDS = [text.split() for text in TEXTS]
STEPS = RNG.normal(size=(4, 5, 2))
SALES = pd.DataFrame(
    {
        "date": pd.date_range("2020-01-01", periods=40).repeat(2),
        "store": ["a", "b"] * 40,
        "sold": RNG.random(80) + 1,
        "rain": RNG.random(80),
    }
)
CSV = "text,label\n" + "".join(f"{text},{i % 2}\n" for i, text in enumerate(TEXTS))
TS = "@targetLabel true\n@data\n1,2,3:4,5,6:1\n"
CONLL = "the\tB-a\ngrey\tO\n"
LOG = "id,a,b,label\n" + "".join(f"{i // 3},{i},{i % 4},{i % 2}\n" for i in range(6))
LOG_LAYOUT = ExampleLayout(label="label", inputs=("a", "b"), series=("id",), per_step=True)
SOUNDS = [Path(f"{place}.wav") for place in range(4)]
SPOKEN = ["one two", "two", "two one", "one"]
CLIPS = "file,label\n" + "".join(f"{place}.wav,{text}\n" for place, text in enumerate(SPOKEN))
CLIPS_LAYOUT = ExampleLayout(label="label", sound="file")
VECTORS = "the 1 0\ngrey 0 1\nbrain 1 1\n"
PAIRS = {"source": "1", "target": "2", "width": 2, "source_is_code": False}

# The task, its settings, its data, a file for the command line, and how such a file was read.
TASKS = [
    ("LanguageModel", {}, (" ".join(TEXTS),), TEXTS[0], None),
    ("LanguageModel", {"cell": "gated_deltanet", "heads": 2}, (TEXTS,), TEXTS[0], None),
    ("LanguageModel", {"tokens": "word"}, (TEXTS,), TEXTS[0], None),
    ("Classifier", {}, (TEXTS, ["a", "b"] * 2), CSV, ExampleLayout(text="text")),
    (
        "Classifier",
        {"embeddings": "vectors.txt"},
        (TEXTS, [["a", "b"], ["b"], [], ["a"]]),
        CSV,
        None,
    ),
    ("Classifier", {"causal": True}, (SOUNDS, ["a", "b"] * 2), CLIPS, CLIPS_LAYOUT),
    ("Classifier", {}, (STEPS, [0, 1] * 2), TS, ExampleLayout("ts")),
    ("Regressor", {}, (TEXTS, [1, 2, 3, 4]), CSV, ExampleLayout(label="label")),
    ("Regressor", {}, (STEPS, STEPS), TS, None),
    ("Regressor", {"per_step": True}, (STEPS, STEPS[..., 0]), LOG, LOG_LAYOUT),
    (
        "Tagger",
        {"causal": True},
        (STEPS, [["0", "0", None, "1", "1"]] * 4),
        LOG,
        {"log": to_plain(LOG_LAYOUT)},
    ),
    ("Transcriber", {}, (SOUNDS, SPOKEN), CLIPS, CLIPS_LAYOUT),
    ("Transcriber", {"tokens": "word", "causal": True}, (SOUNDS, SPOKEN), CLIPS, None),
    ("Tagger", {}, (WORDS, [["B-a", "I-a", "O"]] * 4), CONLL, {"label": "2"}),
    ("Translator", {}, (TEXTS, TEXTS[::-1]), "the grey\ta little\n", PAIRS),
    ("Forecaster", {"horizon": 2, "series": "store"}, (SALES,), SALES.to_csv(index=False), None),
    ("Forecaster", {"horizon": 3}, (SALES[["sold"]],), SALES[["sold"]].to_csv(index=False), None),
]


def spotter(p, x):
    return pool(p.recurrent("layer", p.conv("front", x, stride=2)), "mean")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The working directory, which has the sound files and the pretrained vectors."""
    with contextlib.chdir(tmp_path_factory.mktemp("originals")):
        for path, text in zip(SOUNDS, SPOKEN, strict=True):
            write_tones(path, text.split())
        Path("vectors.txt").write_text(VECTORS)
        yield Path.cwd()


@pytest.fixture(scope="module")
def originals(folder):
    """A checkpoint of each task and of a network, which is a model file with more in it."""
    path, files = folder / "file", []
    interrupted = {"checkpoint": path, "callback": lambda progress: progress.step == 2}
    for name, settings, data, text, layout in TASKS:
        settings = settings | ({} if name == "LanguageModel" else {"members": 1})
        task = getattr(greycells, name)(hidden_size=4, layers=1, steps=6, seed=0, **settings)
        task.layout_ = layout
        task.fit(*data, **interrupted)
        files.append((open_model(path), task, data, text))
    network = Network(spotter, 2, 2, seed=0).fit(STEPS, STEPS[:, 0], steps=6, **interrupted)
    files.append((open_model(path), network, (STEPS, STEPS[:, 0]), TS))
    for layer in (network, Recurrent("lstm", 2, 4, bidirectional=True, projection_size=3)):
        layer.save(path)
        files.append((open_model(path), None, (STEPS,), TS))
    return files


def changed_tensors(rng, tensors):
    tensors, name = dict(tensors), rng.choice(list(tensors))
    old = tensors.pop(name)
    others = [old[..., :0], old.T, old.ravel(), old.astype(np.int8), old.astype(np.complex64)]
    wild = [np.full_like(old, value) for value in (np.nan, np.inf, -np.inf, 3e38)]
    return tensors | {rng.choices([name, "stray"], [9, 1])[0]: rng.choice(others + wild)}


def listed(array):
    """So that the values in a description's arrays are changed as any others are."""
    return {"dtype": array.dtype.name, "values": array.tolist()}


def as_array(fields):
    if str(fields.get("dtype")) in ("bool", "int32", "uint32", "int64", "float32", "float64"):
        with contextlib.suppress(KeyError, OverflowError, TypeError, ValueError):
            return np.array(fields["values"], fields["dtype"])
    return fields


def uses(path, task, data, file):
    """Everything that can be done with the file, each of which may still refuse."""
    model = load(path)

    def command(*words):
        CliRunner().invoke(app, [words[0], str(path), *map(str, words[1:])], catch_exceptions=False)

    def stop(_):
        return True

    yield lambda: command("info")
    yield lambda: pickle.loads(pickle.dumps(model))
    yield lambda: command("predict", file)
    if hasattr(model, "stream"):
        yield model.stream
    if isinstance(model, Network):
        yield lambda: model.vjp(STEPS, training=True)[2](model(STEPS)[0])
        if isinstance(task, Network):
            yield lambda: task.fit(*data, steps=6, checkpoint=path, resume=True, callback=stop)
        return
    yield lambda: model.evaluate(*data)
    yield lambda: model.predict() if model.kind == "forecast" else model.predict(data[0][:2])
    yield lambda: command("evaluate", file)
    if model.kind == "language":
        yield lambda: model.generate("the", 5, seed=0, top_k=3)
    yield lambda: copy.copy(task).set_params(init=path).fit(*data, callback=stop)
    yield lambda: copy.copy(task).fit(*data, checkpoint=path, resume=True, callback=stop)


def test_model_files(fuzz, changed_json, originals, folder):
    path, file = folder / "model", folder / "input"

    def attempt(rng):
        original, task, data, text = rng.choice(originals)
        kind, description, tensors = original.kind, dict(original.description), original.tensors
        if (choice := rng.random()) < 0.02:
            kind = rng.choice(originals)[0].kind
        elif choice < 0.15:
            tensors = changed_tensors(rng, tensors)
        else:  # graphs have a fuzzer of their own, and each new one would have to be compiled
            graph = dict(description.pop("graph", {}))
            kept = {"cell": description.pop("cell")} if kind == "recurrent" else {}
            vertices = graph.pop("vertices", None)
            description |= {"graph": graph} if graph else {}  # its names and outputs may change
            plain = json.loads(json.dumps(description, default=listed))
            changed = json.loads(json.dumps(changed_json(rng, plain)), object_hook=as_array)
            description = kept | changed
            if isinstance(description.get("graph"), dict):
                description["graph"]["vertices"] = vertices
        write_model(path, kind, description, tensors)
        file.write_text(text)
        with warnings.catch_warnings(action="ignore"):  # overflows, where the weights are wild
            for use in uses(path, task, data, file):
                with contextlib.suppress(InputError, TrainingError):
                    use()

    fuzz(attempt, 80, once_failed=[1296, 1686, 3289])


def test_files_of_version_1(fuzz, changed_json, tmp_path, monkeypatch):
    folder = Path(__file__).parents[1] / "storage" / "version_1"
    released = sorted([*folder.glob("*.safetensors"), *folder.glob("*.checkpoint")])
    files = [file for file in map(read_model, released) if "training" in file.description]

    def attempt(rng):
        file = rng.choice(files)
        description = dict(file.description)
        description = {"cell": description.pop("cell")} | changed_json(rng, description)
        with monkeypatch.context() as patch:
            patch.setattr(model_file, "FORMAT_VERSION", 1)
            write_model(tmp_path / "old", file.kind, description, file.tensors)
        with warnings.catch_warnings(action="ignore"):
            load(tmp_path / "old").save(tmp_path / "new")
            load(tmp_path / "new").info()

    fuzz(attempt, 100)
