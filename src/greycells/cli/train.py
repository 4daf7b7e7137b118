"""`greycells train`: one command for each task. Each reads its files, and hands them on."""

from pathlib import Path
from typing import Annotated, Any

import typer

from greycells.cli import options
from greycells.cli.options import file, option
from greycells.cli.training import Training, with_training_options
from greycells.errors import InputError

app = typer.Typer(
    help="Train a model. Every option that is left out follows from the data.",
    no_args_is_help=True,
)


@app.command()
@with_training_options
def text(
    training: Training,
    files: Annotated[list[Path], file("Text files, folders, .gz files, or -.", "FILE...")],
    tokens: options.Tokens = None,
    tokenizer: options.Tokenizer = None,
    vocabulary_size: options.VocabularySize = None,
    lines: Annotated[bool, option("Each line is an example.", None, "--lines")] = False,
    window: options.Window = None,
    stride: options.Stride = None,
    tied: Annotated[bool | None, option("Share the embedding with the softmax.")] = None,
    softmax: Annotated[str, option("auto, full or sampled.", "KIND")] = "auto",
) -> None:
    """Learn to write like a text."""
    own = locals()
    from greycells.data.corpus import Corpus
    from greycells.tasks.language.model import LanguageModel

    model, corpus = training.model(LanguageModel, own), Corpus.from_paths(files, training.encoding)
    valid = Corpus.from_paths([training.valid], training.encoding) if training.valid else None
    training.run(
        model, [corpus], valid, [*corpus.paths, *(valid.paths if valid else ()), tokenizer]
    )


@app.command()
@with_training_options
def classify(
    training: Training,
    path: Annotated[Path, file("A table, labelled lines, a folder of classes, or a .ts file.")],
    text: options.Text = None,
    label: options.Label = None,
    sheet: options.Sheet = None,
    members: options.Members = None,
) -> None:
    """Learn to label texts or numeric sequences."""
    from greycells.tasks.classify import Classifier

    model = training.model(Classifier, {"members": members})
    _from_examples(training, model, path, text=text, label=label, sheet=sheet, numeric=False)


@app.command()
@with_training_options
def regress(
    training: Training,
    path: Annotated[Path, file("Examples with numbers, as for classify; or an effect's input.")],
    target: Annotated[Path | None, file("The effect's output, a WAV file.", "[TARGET]")] = None,
    text: options.Text = None,
    label: options.Label = None,
    sheet: options.Sheet = None,
    members: options.Members = None,
) -> None:
    """Learn a number for each text or sequence, or an audio effect from two recordings."""
    from greycells.data.audio import is_audio, read_recordings
    from greycells.tasks.regress.model import Regressor

    model = training.model(Regressor, {"members": members})
    if not (target or is_audio(path)):
        _from_examples(training, model, path, text=text, label=label, sheet=sheet, numeric=True)
        return
    if training.valid:
        raise InputError("An effect is validated on parts of its recordings. Leave out --valid.")
    dry, wet = read_recordings(path, target)
    model.layout_ = {"format": "audio", "rate": dry.rate}
    training.run(model, [[dry.samples], [wet.samples]], None, [path, target])


def _from_examples(
    training: Training, model: Any, path: Path, numeric: bool, **reading: Any
) -> None:
    from greycells.data.labelled import read_examples

    def read(source: Path, **more: Any) -> tuple[Any, Any]:
        examples = read_examples(
            source, numeric=numeric, encoding=training.encoding, **reading, **more
        )
        model.layout_ = more.get("layout", examples.layout)
        return examples.inputs, examples.values if numeric else examples.labels

    data = read(path)
    training.run(model, data, training.valid and read(training.valid, layout=model.layout_), [path])


@app.command()
@with_training_options
def tag(
    training: Training,
    path: Annotated[Path, file("CoNLL-U, or a word and its tag on each line.")],
    label: Annotated[str | None, option("The tags' column: a name, or a number.", "COLUMN")] = None,
    members: options.Members = None,
) -> None:
    """Learn to tag every word."""
    from greycells.data.tagged import read_tagged
    from greycells.tasks.tag.model import Tagger

    def read(source: Path) -> tuple[Any, Any]:
        tagged = read_tagged(source, label=label, encoding=training.encoding)
        return tagged.sentences, tagged.tags

    model = training.model(Tagger, {"members": members})
    model.layout_ = {"label": label}
    training.run(model, read(path), training.valid and read(training.valid), [path])


@app.command()
@with_training_options
def forecast(
    training: Training,
    path: Annotated[Path, file("A table with a row for each step.")],
    horizon: Annotated[int, option("How many steps to forecast.", "N")],
    target: Annotated[list[str] | None, option("To forecast; by default, all.", "COLUMN")] = None,
    date: Annotated[list[str] | None, option("That holds the time, or part.", "COLUMN")] = None,
    series: Annotated[str | None, option("That names each row's series.", "COLUMN")] = None,
    known: Annotated[list[str] | None, option("Whose future is known.", "COLUMN")] = None,
    missing: Annotated[list[str] | None, option("That means no value.", "VALUE")] = None,
    every: Annotated[str | None, option("Combine rows by day, month, 15min, ...", "STEP")] = None,
    aggregate: Annotated[str | None, option("sum, mean, count, last, min or max.", "HOW")] = None,
    day_first: Annotated[
        bool | None, option("How to read 03/04/2020.", None, "--day-first/--month-first")
    ] = None,
    sheet: options.Sheet = None,
    members: options.Members = None,
) -> None:
    """Learn to continue series."""
    own = locals()
    from greycells.data.tables import read_table
    from greycells.tasks.forecast.model import Forecaster

    def read(source: Path) -> Any:
        return read_table(source, encoding=training.encoding, sheet=sheet)

    model = training.model(Forecaster, own)
    training.run(model, [read(path)], training.valid and read(training.valid), [path])


@app.command()
@with_training_options
def translate(
    training: Training,
    path: Annotated[Path, file("Pairs, with a tab between; or the sources.")],
    target: Annotated[Path | None, file("Their translations, line by line.", "[TARGET]")] = None,
    sheet: options.Sheet = None,
) -> None:
    """Learn to turn one sentence into another."""
    from greycells.data.pairs import read_pairs
    from greycells.tasks.translate.model import Translator

    model, encoding = training.model(Translator, {}), training.encoding
    pairs = read_pairs(path, target, encoding=encoding, sheet=sheet)
    valid = training.valid and read_pairs(training.valid, encoding=encoding, sheet=sheet)
    training.run(model, pairs, valid, [path, target])
