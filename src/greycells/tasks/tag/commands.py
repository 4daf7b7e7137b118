"""The tagger on the command line: its files, its options and its answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from greycells.errors import InputError
from greycells.tasks.commands.training import Training, with_training_options
from greycells.terminal import options
from greycells.terminal.options import file, option
from greycells.terminal.output import as_json
from greycells.terminal.requests import EvaluateRequest, PredictRequest

if TYPE_CHECKING:
    from greycells.readers.tagged import RawText, WordLines
    from greycells.tasks.tag.model import Tagger

_LONGEST_LONE_SENTENCE = 500  # words


@with_training_options
def train(
    training: Training,
    path: Annotated[Path, file("CoNLL-U, or a word and its tag on each line.")],
    label: Annotated[str | None, option("The tags' column: a name, or a number.", "COLUMN")] = None,
    members: options.Members = None,
    embeddings: options.Embeddings = None,
) -> None:
    """Learn to tag every word."""
    from greycells.readers.tagged import read_tagged
    from greycells.tasks.tag.model import Tagger

    model = training.model(Tagger, {"members": members, "embeddings": embeddings})
    encoding, valid = training.encoding, None
    data = read_tagged(path, label=label, encoding=encoding)
    if len(data.sentences) == 1 and len(data.sentences[0]) > _LONGEST_LONE_SENTENCE:
        raise InputError(
            f"{path} is one sentence of {len(data.sentences[0]):,} words. Put a blank line after "
            "each sentence, or number the sentences in a column headed `sentence`."
        )
    model.layout_, known = data.layout, set().union(*data.tags)
    if training.valid:
        held_out = read_tagged(training.valid, layout=data.layout, known=known, encoding=encoding)
        valid = held_out.sentences, held_out.tags
    training.run(model, (data.sentences, data.tags), valid, [path, embeddings])


def predict(model: "Tagger", request: PredictRequest) -> Iterator[str]:
    for part in _untagged(model, request.source, request.encoding):
        tags = model.predict(sentences := part.sentences)
        if request.json:
            pairs = zip(sentences, tags, strict=True)
            yield from (as_json({"words": words, "tags": own}) + "\n" for words, own in pairs)
        else:
            yield part.with_tags(tags)


def evaluate(model: "Tagger", request: EvaluateRequest, label: str | None = None) -> dict[str, Any]:
    from greycells.readers.tagged import read_tagged

    data = read_tagged(
        request.path,
        label=label,
        layout=model.layout_,
        known=model.tags_,
        encoding=request.encoding,
    )
    return model.evaluate(data.sentences, data.tags)


def read_inspected(model: "Tagger", path: Path, encoding: str | None) -> Iterator[list[str]]:
    parts = _untagged(model, path, encoding)
    return (sentence for part in parts for sentence in part.sentences if sentence)


def _untagged(model: "Tagger", path: Path, encoding: str | None) -> Iterator["WordLines | RawText"]:
    from greycells.readers.tagged import read_untagged

    return read_untagged(
        path,
        layout=model.layout_,
        known=model.tags_,
        segmentation=model.schema_.segmentation,
        encoding=encoding,
    )
