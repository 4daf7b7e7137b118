"""Files of labelled texts or sequences, which the classifier and the regressor read alike."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

from greycells.errors import InputError
from greycells.tasks.commands import logs
from greycells.tasks.commands.training import Training
from greycells.terminal.options import option, refuse_unused
from greycells.terminal.requests import EvaluateRequest, PredictRequest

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

_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".jsonl", ".parquet")


def train(training: Training, model: Any, path: Path, **given: Any) -> None:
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
    model: Any,
    request: PredictRequest,
    text: str | None,
    predictions: Callable[[list[Any]], Any],
    answer: Callable[[Any], logs.Answer],
) -> Iterator[str]:
    """`predictions` gives an item for each input, which `answer` puts into words."""
    if logs.is_log(model.layout_, request) and not text:
        yield from logs.predict(model.layout_, request, predictions, answer)
        return
    inputs = _inputs(model, request.source, request.encoding, text, request.sheet)
    for batch in request.batches(inputs):
        for item, (plain, fields) in zip(batch, map(answer, predictions(batch)), strict=True):
            source = {"file": str(item.path)} if model.reader_.sound else {}
            yield request.line(plain, **source, **fields)


def _inputs(
    model: Any, path: Path, encoding: str | None, text: str | None, sheet: str | None
) -> Iterator[Any]:
    from greycells.readers.clips import read_recordings_to_predict
    from greycells.readers.example_layout import ExampleLayout
    from greycells.readers.unlabelled import read_inputs

    if model.reader_.sound:
        refuse_unused({"text": text}, read_recordings_to_predict, "sound")
        return iter(read_recordings_to_predict(path, model.layout_, encoding, sheet))
    layout = model.layout_ or ExampleLayout("table" if model.info()["input"] == "text" else "ts")
    return read_inputs(
        path, layout=layout, text=text, labels=_class_names(model), encoding=encoding, sheet=sheet
    )


def evaluate(
    model: Any,
    request: EvaluateRequest,
    text: str | None = None,
    label: str | list[str] | None = None,
    sheet: str | None = None,
) -> Any:
    from greycells.readers.labelled import read_examples

    examples = read_examples(
        request.path,
        text=text,
        label=label,
        numeric=model.kind == "regress",
        encoding=request.encoding,
        sheet=sheet,
        layout=model.layout_,
        classes=_class_names(model),
        multilabel=getattr(model, "multilabel_", False),
    )
    if examples.labels is None:
        return model.evaluate(*examples.pair)
    if examples.multilabel:
        lists = [_as_classes(list(own), model.classes_) for own in examples.labels]
        return model.evaluate(examples.inputs, list(map(set, lists)))
    return model.evaluate(examples.inputs, _as_classes(examples.labels, model.classes_))


def _class_names(model: Any) -> list[str]:
    return list(map(str, getattr(model, "classes_", ())))


def _as_classes(labels: list[str], classes: Any) -> list[Any]:
    """A model that was fitted in Python may have numbers or booleans for its classes."""
    if classes.dtype.kind == "U":
        return labels
    known = {str(name).lower(): name for name in classes.tolist()}
    try:
        return [
            known[label.lower()] if label.lower() in known else float(label) for label in labels
        ]
    except ValueError as error:
        raise InputError(
            f"The model's classes are not texts, but a label is ({error}). Correct that label."
        ) from None


def read_inspected(
    model: Any, path: Path, encoding: str | None, text: str | None = None, sheet: str | None = None
) -> Any:
    if model.reader_.sound:
        return list(_inputs(model, path, encoding, text, sheet))
    if model.info()["input"] == "text" or (model.layout_ and model.layout_.inputs):
        return _inputs(model, path, encoding, text, sheet)
    refuse_unused({"text": text}, read_numbers, model.kind)
    return read_numbers(model, path, encoding, sheet)


def read_numbers(model: Any, path: Path, encoding: str | None, sheet: str | None = None) -> Any:
    """A recording, a .ts file, a table, a NumPy array, or text with one step on each line."""
    import numpy as np

    from greycells.readers.audio import is_audio
    from greycells.readers.line_stream import LineStream
    from greycells.readers.tables import read_table
    from greycells.readers.ts_files import is_ts, ts_cases

    suffix = path.suffix.lower()
    if is_audio(path):
        return _recording(model, path)
    if suffix in _TABLES or sheet:
        table = read_table(path, encoding=encoding, sheet=sheet)
        table = table.with_decimal(dict.fromkeys(table.columns, "plain"))
        return [np.column_stack([table.numbers(column) for column in table.columns])]
    if suffix != ".npy":
        lines = LineStream.read(path, encoding)
        if is_ts("\n".join(lines.opening)):
            return (case.sequence for case in ts_cases(lines.name, lines))
        return "\n".join(lines)
    try:
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path} as an array of numbers: {error}") from None


def _recording(model: Any, path: Path) -> Any:
    """Its beginning, which is more than a page shows. For one input, each channel is an example."""
    from greycells.readers.audio import sound_blocks

    with sound_blocks(path, getattr(model, "sample_rate_", None)) as (_, blocks):
        samples = next(blocks)
    features = model.info().get("features") or model.input_size
    return samples.T[..., None] if features == 1 else samples[None]
