"""The tagger on the command line: its files, its options and its answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from greycells.errors import InputError
from greycells.tasks.commands import examples, logs, signals
from greycells.tasks.commands.training import Training, with_training_options
from greycells.terminal import options
from greycells.terminal.options import file, option, refuse_options
from greycells.terminal.output import as_json
from greycells.terminal.requests import EvaluateRequest, PredictRequest

if TYPE_CHECKING:
    from greycells.readers.example_layout import ExampleLayout
    from greycells.readers.tagged import RawText, WordLines
    from greycells.tasks.tag.model import Tagger

_LONGEST_LONE_SENTENCE = 500  # words


@with_training_options
def train(
    training: Training,
    path: Annotated[Path, file("CoNLL-U, a word and its tag on each line, or a log.")],
    label: Annotated[str | None, option("The tags' column: a name, or a number.", "COLUMN")] = None,
    series: examples.Series = None,
    input: examples.Input = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    members: options.Members = None,
    embeddings: options.Embeddings = None,
    causal: examples.Causal = False,
) -> None:
    """Train a tagger of named entities, words or a log's steps."""
    from greycells.readers.tagged import read_tagged
    from greycells.tasks.tag.model import Tagger

    model = training.model(Tagger, {"members": members, "embeddings": embeddings, "causal": causal})
    encoding, valid, of_table = training.encoding, None, {"decimal": decimal, "sheet": sheet}
    if series or input:
        _train_on_log(
            training, model, path, label=label, series=series or (), inputs=input or (), **of_table
        )
        return
    refuse_options("word-tagging", **of_table)
    data = read_tagged(path, label=label, encoding=encoding)
    if len(data.sentences) == 1 and len(data.sentences[0]) > _LONGEST_LONE_SENTENCE:
        raise InputError(
            f"{path} is one sentence of {len(data.sentences[0]):,} words. Put a blank line after "
            "each sentence, or number the sentences in a column headed `sentence`. If it is a log "
            "of measurements, name its series with --series, or its channels with --input."
        )
    model.layout_, known = data.layout, set().union(*data.tags)
    if training.valid:
        held_out = read_tagged(training.valid, layout=data.layout, known=known, encoding=encoding)
        valid = held_out.sentences, held_out.tags
    training.run(model, (data.sentences, data.tags), valid, [path, embeddings])


def _train_on_log(training: Training, model: "Tagger", path: Path, **given: Any) -> None:
    from greycells.readers.labelled import read_examples
    from greycells.readers.tag_columns import TagLayout

    given |= {"encoding": training.encoding, "per_step": True}
    log, valid = read_examples(path, **given), None
    model.layout_ = TagLayout(log=log.layout)
    if training.valid:
        known = {tag for tags in log.steps or () for tag in set(tags)} - {None}
        valid = read_examples(training.valid, layout=log.layout, classes=known, **given).pair
    training.run(model, log.pair, valid, [path])


def _log_layout(model: "Tagger") -> "ExampleLayout":
    if not (model.layout_ and model.layout_.log):
        raise InputError(
            "This tagger learned from arrays, so it knows no columns to read. Use it from Python, "
            "or train it with `greycells train tag`."
        )
    return model.layout_.log


def predict(model: "Tagger", request: PredictRequest) -> Iterator[str]:
    if model.schema_.numbers:
        import numpy as np

        def tags_of(sequences: list[Any]) -> list[Any]:
            return [np.array(own, object) for own in model.predict(sequences)]

        layout = _log_layout(model)
        yield from logs.predict(layout, request, tags_of, lambda tag: (str(tag), {"tag": tag}))
        return
    for part in _untagged(model, request.source, request.encoding):
        tags = model.predict(sentences := part.sentences)
        if request.json:
            pairs = zip(sentences, tags, strict=True)
            yield from (as_json({"words": words, "tags": own}) + "\n" for words, own in pairs)
        else:
            yield part.with_tags(tags)


def evaluate(
    model: "Tagger", request: EvaluateRequest, label: str | None = None, sheet: str | None = None
) -> dict[str, Any]:
    from greycells.readers.labelled import read_examples
    from greycells.readers.tagged import read_tagged

    if model.schema_.numbers:
        log = read_examples(
            request.path,
            label=label,
            encoding=request.encoding,
            sheet=sheet,
            layout=_log_layout(model),
            classes=model.tags_,
        )
        return model.evaluate(*log.pair)
    refuse_options("word-tagging", sheet=sheet)
    data = read_tagged(
        request.path,
        label=label,
        layout=model.layout_,
        known=model.tags_,
        encoding=request.encoding,
    )
    return model.evaluate(data.sentences, data.tags)


def read_inspected(model: "Tagger", path: Path, encoding: str | None) -> Any:
    from greycells.readers.unlabelled import read_log

    if model.schema_.numbers and model.layout_:
        return read_log(path, _log_layout(model), encoding, None).sequences
    if model.schema_.numbers:
        return signals.read_numbers(model, path, encoding)
    parts = _untagged(model, path, encoding)
    return (sentence for part in parts for sentence in part.sentences if sentence)


def _untagged(model: "Tagger", path: Path, encoding: str | None) -> Iterator["WordLines | RawText"]:
    from greycells.readers.tagged import read_untagged

    assert model.schema_.segmentation
    return read_untagged(
        path,
        layout=model.layout_,
        known=model.tags_,
        segmentation=model.schema_.segmentation,
        encoding=encoding,
    )
