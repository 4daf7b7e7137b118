"""`greycells train`: one command for each task."""

from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from greycells.cli import options
from greycells.cli.options import option
from greycells.cli.output import say
from greycells.errors import InputError, TrainingError

if TYPE_CHECKING:
    from greycells.tasks.task import Task

app = typer.Typer(help="Train a model.", no_args_is_help=True)


@app.command()
def text(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Text files, folders, .gz files, or -.")
    ],
    output: Annotated[Path, option("Where to save the model.", "MODEL", "-o", "--output")],
    tokens: options.Tokens = None,
    tokenizer: options.Tokenizer = None,
    vocabulary_size: options.VocabularySize = None,
    lines: Annotated[bool, option("Each line is an example.", None, "--lines")] = False,
    window: options.Window = None,
    stride: options.Stride = None,
    tied: Annotated[bool | None, option("Share the embedding with the softmax.")] = None,
    softmax: Annotated[str, option("auto, full or sampled.", "KIND")] = "auto",
    cell: Annotated[str | None, option("gru, lstm, rnn, ... or file.py:function.", "NAME")] = None,
    hidden_size: Annotated[int | None, option("Units in each layer.", "N")] = None,
    embedding_size: Annotated[int | None, option("Numbers for each token.", "N")] = None,
    layers: Annotated[int | None, option("Recurrent layers.", "N")] = None,
    dropout: Annotated[float | None, option("The share of values to drop.", "P")] = None,
    batch_size: Annotated[int | None, option("Sequences in each step.", "N")] = None,
    learning_rate: Annotated[float | None, option("At its peak.", "RATE")] = None,
    valid: Annotated[Path | None, option("Validate on this, and hold nothing out.", "FILE")] = None,
    epochs: Annotated[float | None, option("Stop after so many passes.", "N")] = None,
    steps: Annotated[int | None, option("Stop after so many steps.", "N")] = None,
    max_time: Annotated[float | None, option("Fit the training into this time.", "SECONDS")] = None,
    seed: options.Seed = None,
    threads: options.Threads = None,
    precision: Annotated[str, option("auto, float32 or bfloat16.", "KIND")] = "auto",
    init: Annotated[Path | None, option("Start from this model's weights.", "MODEL")] = None,
    resume: Annotated[bool, option("Go on from MODEL.checkpoint.", None, "--resume")] = False,
    log: Annotated[Path | None, option("Write the history as JSON Lines.", "FILE")] = None,
    encoding: options.Encoding = None,
    force: options.Force = False,
) -> None:
    """Learn to write like a text. Every option that is left out follows from the text's size."""
    given = locals()
    from greycells.cli.progress import showing_progress
    from greycells.data.corpus import Corpus
    from greycells.tasks.language.model import LanguageModel

    model = LanguageModel()
    model.set_params(**{name: given[name] for name in model.get_params()}).check()
    corpus = Corpus.from_paths(files, encoding)
    valid_corpus = Corpus.from_paths([valid], encoding) if valid else None
    inputs = [*corpus.paths, *(valid_corpus.paths if valid_corpus else ())]
    inputs += [Path(name) for name in (init, tokenizer, (cell or "").rpartition(":")[0]) if name]

    def fit(checkpoint: Path) -> None:
        with showing_progress(model) as callback:
            model.fit(
                corpus,
                valid=valid_corpus,
                callback=callback,
                log=log,
                checkpoint=checkpoint,
                resume=resume,
            )

    _train_and_save(model, fit, output, log, inputs, resume, force)


def _train_and_save(
    model: "Task",
    fit: Callable[[Path], None],
    output: Path,
    log: Path | None,
    inputs: Sequence[Path],
    resume: bool,
    force: bool,
) -> None:
    """Check every output first; and however training ends, keep the best model that it found."""
    from greycells.storage.atomic import check_output

    checkpoint = Path(f"{output}.checkpoint")
    if checkpoint.exists() and not (resume or force):
        raise InputError(
            f"{checkpoint} holds an unfinished run. Pass --resume to go on, "
            "or --force to start again."
        )
    if log and log.resolve() in (output.resolve(), checkpoint.resolve()):
        raise InputError(f"The log and the model would both be {log}. Choose another name.")
    # An output that is there already is this run's own, or else gives way only to a finished one.
    is_ours = not output.exists() or (resume and _is_unfinished(output))
    check_output(output, inputs=inputs, force=force or is_ours)
    for path in filter(None, (checkpoint, log)):
        check_output(path, inputs=inputs, force=force or resume)

    try:
        fit(checkpoint)
    except (KeyboardInterrupt, TrainingError) as error:
        if hasattr(model, "training_"):
            place = output if is_ours else _free_name(output)
            model.save(place)
            say(f"Stopped. The best model so far is in {place}: {_summary(model.training_)}.")
        if checkpoint.exists() and isinstance(error, KeyboardInterrupt):
            say("To go on, run the same command with --resume.")
        raise
    model.save(output)
    checkpoint.unlink(missing_ok=True)
    say(f"Saved {output}: {_summary(model.training_)}.")


def _free_name(output: Path) -> Path:
    names = (Path(f"{output}.best{number or ''}") for number in count())
    return next(name for name in names if not name.exists())


def _is_unfinished(path: Path) -> bool:
    from greycells.storage.model_file import read_model

    try:
        return not read_model(path).description["training"]["finished"]
    except (InputError, KeyError):
        return False


def _summary(training: dict[str, Any]) -> str:
    loss, steps = training["valid_loss"], f"{training['best_step']:,} of {training['steps']:,}"
    shown = "no finite loss" if loss is None else f"loss {loss:.3f}"
    return f"{shown} at step {steps}, in {training['seconds']:.0f} s"
