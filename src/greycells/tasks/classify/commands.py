"""The classifier on the command line: its files, its options and its answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from greycells.errors import InputError
from greycells.tasks.commands import examples
from greycells.tasks.commands.training import Training, with_training_options
from greycells.terminal import options
from greycells.terminal.options import file, option
from greycells.terminal.requests import Answer, EvaluateRequest, PredictRequest

if TYPE_CHECKING:
    from greycells.tasks.classify.model import Classifier


@with_training_options
def train(
    training: Training,
    path: Annotated[Path, file("A table, labelled lines, a folder of classes, .ts or ARFF.")],
    text: options.Text = None,
    label: options.Labels = None,
    series: examples.Series = None,
    input: examples.Input = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    members: options.Members = None,
    embeddings: options.Embeddings = None,
    svm: Annotated[
        bool | None,
        option("Whether to blend in a linear SVM on the texts' TF-IDF.", None, "--svm/--no-svm"),
    ] = None,
    reservoir_size: examples.ReservoirSize = None,
    causal: examples.Causal = False,
) -> None:
    """Train a classifier of texts, recordings or numeric sequences."""
    from greycells.tasks.classify.model import Classifier

    own = {"members": members, "reservoir_size": reservoir_size, "causal": causal}
    model = training.model(Classifier, own | {"embeddings": embeddings, "svm": svm})
    reading = {"text": text, "label": label, "series": series, "input": input}
    examples.train(training, model, path, **reading, decimal=decimal, sheet=sheet)


def predict(model: "Classifier", request: PredictRequest, text: str | None = None) -> Iterator[str]:
    if not (request.json or model.multilabel_):
        return examples.predict(model, request, text, model.predict, lambda label: (str(label), {}))
    classes = model.classes_.tolist()

    def answer(row: Any) -> Answer:
        probabilities = dict(zip(classes, row.tolist(), strict=True))
        if model.multilabel_:
            labels = [label for label, share in probabilities.items() if share > 0.5]
            return ", ".join(map(str, labels)), {"labels": labels, "probabilities": probabilities}
        label = classes[row.argmax()]
        return str(label), {"label": label, "probabilities": probabilities}

    return examples.predict(model, request, text, model.predict_proba, answer)


def evaluate(
    model: "Classifier",
    request: EvaluateRequest,
    text: str | None = None,
    label: str | list[str] | None = None,
    sheet: str | None = None,
) -> dict[str, Any]:
    given = {"text": text, "label": label, "sheet": sheet, "multilabel": model.multilabel_}
    found = examples.read_scored(model, request, **given)
    inputs, labels = found.inputs, found.labels or []
    if found.multilabel:
        return model.evaluate(inputs, [set(_as_classes(list(own), model)) for own in labels])
    return model.evaluate(inputs, _as_classes(labels, model))


def _as_classes(labels: list[str], model: "Classifier") -> list[Any]:
    """A model that was fitted in Python may have numbers or booleans for its classes."""
    if model.classes_.dtype.kind == "U":
        return labels
    known = {str(name).lower(): name for name in model.classes_.tolist()}
    try:
        return [
            known[label.lower()] if label.lower() in known else float(label) for label in labels
        ]
    except ValueError as error:
        raise InputError(
            f"The model's classes are not texts, but a label is ({error}). Correct that label."
        ) from None


read_inspected = examples.read_inspected
