"""The classifier on the command line: its files, its options and its answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from greycells.tasks.commands import examples, logs
from greycells.tasks.commands.training import Training, with_training_options
from greycells.terminal import options
from greycells.terminal.options import file, option
from greycells.terminal.requests import PredictRequest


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


def predict(model: Any, request: PredictRequest, text: str | None = None) -> Iterator[str]:
    classes = model.classes_.tolist()

    def answer(row: Any) -> logs.Answer:
        probabilities = dict(zip(classes, row.tolist(), strict=True))
        if model.multilabel_:
            labels = [label for label, share in probabilities.items() if share > 0.5]
            return ", ".join(map(str, labels)), {"labels": labels, "probabilities": probabilities}
        label = classes[row.argmax()]
        return str(label), {"label": label, "probabilities": probabilities}

    return examples.predict(model, request, text, model.predict_proba, answer)


evaluate = examples.evaluate
read_inspected = examples.read_inspected
