"""Files of labelled texts or sequences, which the classifier and the regressor read alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from greycells.tasks.commands import logs
from greycells.tasks.commands.signals import read_numbers
from greycells.tasks.commands.training import Training
from greycells.terminal.options import option, refuse_options
from greycells.terminal.requests import Answer, EvaluateRequest, PredictRequest

if TYPE_CHECKING:  # so that --help need not import NumPy
    from greycells.readers.labelled import Examples
    from greycells.tasks.classify.model import Classifier
    from greycells.tasks.regress.model import Regressor
    from greycells.tasks.transcribe.model import Transcriber

Series = Annotated[
    list[str] | None, option("The column that names the sequence to which a row belongs.", "COLUMN")
]
Input = Annotated[
    list[str] | None,
    option("A column to read as input; by default, the other numeric ones.", "COLUMN"),
]
ReservoirSize = Annotated[
    int | None, option("The number of frozen recurrences for numeric sequences; 0 for none.", "N")
]
Causal = Annotated[
    bool,
    option("Read only forward, so that the model can stream and export to C.", None, "--causal"),
]


def train(training: Training, model: Classifier | Regressor, path: Path, **given: Any) -> None:
    from greycells.readers.labelled import read_examples

    given |= {"series": given["series"] or (), "inputs": given.pop("input") or ()}
    given |= {"numeric": model.kind == "regress", "encoding": training.encoding}
    examples, valid = read_examples(path, **given), None
    model.layout_ = examples.layout
    if examples.steps:
        model.set_params(per_step=True)
    if training.valid:
        labels, given["multilabel"] = examples.labels or (), examples.multilabel
        classes = set().union(*labels) if examples.multilabel else set(labels)
        valid = read_examples(training.valid, layout=examples.layout, classes=classes, **given)
    read = [path, model.get_params().get("embeddings")]
    training.run(model, examples.pair, valid and valid.pair, read)


def predict(
    model: Classifier | Regressor | Transcriber,
    request: PredictRequest,
    text: str | None,
    predictions: Callable[[list[Any]], Any],
    answer: Callable[[Any], Answer],
) -> Iterator[str]:
    """`predictions` gives an item for each input, which `answer` puts into words."""
    layout = model.layout_
    # A model that learned from a log also reads .ts files.
    if layout and layout.is_log and not text and ".ts" not in request.source.suffixes:
        yield from logs.predict(layout, request, predictions, answer)
        return
    inputs = _inputs(model, request.source, request.encoding, text, request.sheet)
    for batch in request.batches(inputs):
        answers = map(answer, predictions(batch))
        if model.reader_.sound:
            pairs = zip(batch, answers, strict=True)
            yield request.lines((a, {"file": str(item.path), **b}) for item, (a, b) in pairs)
        else:
            yield request.lines(answers)


def _inputs(
    model: Classifier | Regressor | Transcriber,
    path: Path,
    encoding: str | None,
    text: str | None,
    sheet: str | None,
) -> Iterator[Any]:
    from greycells.readers.clips import read_recordings_to_predict
    from greycells.readers.example_layout import ExampleLayout
    from greycells.readers.unlabelled import read_inputs

    if model.reader_.sound:
        refuse_options("sound", text=text)
        return iter(read_recordings_to_predict(path, model.layout_, encoding, sheet))
    layout = model.layout_ or ExampleLayout("table" if model.reader_.words else "ts")
    return read_inputs(
        path, layout=layout, text=text, labels=_class_names(model), encoding=encoding, sheet=sheet
    )


def read_scored(model: Classifier | Regressor, request: EvaluateRequest, **given: Any) -> Examples:
    """The file of `evaluate`, in the layout of the training file."""
    from greycells.readers.labelled import read_examples

    return read_examples(
        request.path,
        numeric=model.kind == "regress",
        encoding=request.encoding,
        layout=model.layout_,
        classes=_class_names(model),
        **given,
    )


def _class_names(model: Classifier | Regressor | Transcriber) -> list[str]:
    return list(map(str, getattr(model, "classes_", ())))


def read_inspected(
    model: Classifier | Regressor | Transcriber,
    path: Path,
    encoding: str | None,
    text: str | None = None,
    sheet: str | None = None,
) -> Any:
    if model.reader_.sound:
        return list(_inputs(model, path, encoding, text, sheet))
    if model.reader_.words or (model.layout_ and model.layout_.inputs):
        return _inputs(model, path, encoding, text, sheet)
    refuse_options(model.kind, text=text)
    return read_numbers(model, path, encoding, sheet)
