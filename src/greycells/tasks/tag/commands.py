"""The tagger on the command line: its files, its options and its answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from greycells.tasks.commands.training import Training, with_training_options
from greycells.terminal import options
from greycells.terminal.options import file, option
from greycells.terminal.output import as_json
from greycells.terminal.requests import EvaluateRequest, PredictRequest


@with_training_options
def train(
    training: Training,
    path: Annotated[Path, file("CoNLL-U, or a word and its tag on each line.")],
    label: Annotated[str | None, option("The tags' column: a name, or a number.", "COLUMN")] = None,
    members: options.Members = None,
) -> None:
    """Learn to tag every word."""
    from greycells.readers.tagged import read_tagged
    from greycells.tasks.tag.model import Tagger

    def read(source: Path) -> tuple[Any, Any]:
        tagged = read_tagged(source, label=label, encoding=training.encoding)
        return tagged.sentences, tagged.tags

    model = training.model(Tagger, {"members": members})
    model.layout_ = {"label": label}
    training.run(model, read(path), training.valid and read(training.valid), [path])


def predict(model: Any, request: PredictRequest) -> Iterator[str]:
    from greycells.readers.tagged import read_untagged

    label = (model.layout_ or {}).get("label")
    for part in read_untagged(request.source, label=label, encoding=request.encoding):
        tags = model.predict(sentences := part.sentences)
        if request.json:
            pairs = zip(sentences, tags, strict=True)
            yield from (as_json({"words": words, "tags": own}) + "\n" for words, own in pairs)
        else:
            yield part.with_tags(tags)


def evaluate(model: Any, request: EvaluateRequest, label: str | None = None) -> Any:
    from greycells.readers.tagged import read_tagged

    tagged = read_tagged(
        request.path, label=label or (model.layout_ or {}).get("label"), encoding=request.encoding
    )
    return model.evaluate(tagged.sentences, tagged.tags)


def read_inspected(model: Any, path: Path, encoding: str | None) -> Any:
    from greycells.readers.tagged import read_untagged

    label = (model.layout_ or {}).get("label")
    parts = read_untagged(path, label=label, encoding=encoding)
    return (sentence for part in parts for sentence in part.sentences if sentence)
