"""What every `train` command shares: its options, its checks on outputs, and how it ends."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from greycells.cli import options
from greycells.cli.options import option
from greycells.cli.output import say
from greycells.errors import InputError, TrainingError


@dataclass(frozen=True, kw_only=True)
class Training:
    output: Annotated[Path, option("Where to save the model.", "MODEL", "-o", "--output")]
    cell: Annotated[str | None, option("gru, lstm, rnn, ... or file.py:function.", "NAME")] = None
    hidden_size: Annotated[int | None, option("Units in each layer.", "N")] = None
    embedding_size: Annotated[int | None, option("Numbers for each token.", "N")] = None
    layers: Annotated[int | None, option("Recurrent layers.", "N")] = None
    dropout: Annotated[float | None, option("The share of values to drop.", "P")] = None
    batch_size: Annotated[int | None, option("Sequences in each step.", "N")] = None
    learning_rate: Annotated[float | None, option("At its peak.", "RATE")] = None
    valid: Annotated[Path | None, option("Validate on this, and hold nothing out.", "FILE")] = None
    epochs: Annotated[float | None, option("Stop after so many passes.", "N")] = None
    steps: Annotated[int | None, option("Stop after so many steps.", "N")] = None
    max_time: Annotated[float | None, option("Fit the training into this time.", "SECONDS")] = None
    seed: options.Seed = None
    threads: options.Threads = None
    precision: Annotated[str, option("auto, float32 or bfloat16.", "KIND")] = "auto"
    init: Annotated[Path | None, option("Start from this model's weights.", "MODEL")] = None
    resume: Annotated[bool, option("Go on from MODEL.checkpoint.", None, "--resume")] = False
    log: Annotated[Path | None, option("Write the history as JSON Lines.", "FILE")] = None
    encoding: options.Encoding = None
    force: options.Force = False

    def model(self, task: Any, own: dict[str, Any]) -> Any:
        """The task, with these settings and the command's own, checked before any file is read."""
        model, given = task(), vars(self) | own
        model.set_params(
            **{name: given[name] for name in given.keys() & model.get_params()}
        ).check()
        return model

    def run(
        self, model: Any, data: Sequence[Any], valid: Any, inputs: Sequence[Path | str | None]
    ) -> None:
        """Check every output first. However training ends, keep the best model that it found."""
        from greycells.cli.progress import showing_progress

        output, checkpoint = self.output, Path(f"{self.output}.checkpoint")
        # An output that is not this run's own gives way only to a finished model.
        is_ours = not output.exists() or (self.resume and _is_unfinished(output))
        self._check_outputs(checkpoint, inputs, is_ours)
        try:
            with showing_progress(model) as callback:
                run = {"callback": callback, "log": self.log, "checkpoint": checkpoint}
                model.fit(*data, valid=valid, resume=self.resume, **run)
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

    def _check_outputs(
        self, checkpoint: Path, inputs: Sequence[Path | str | None], is_ours: bool
    ) -> None:
        from greycells.storage.atomic import check_output

        if checkpoint.exists() and not (self.resume or self.force):
            raise InputError(
                f"{checkpoint} holds an unfinished run. Pass --resume to go on, "
                "or --force to start again."
            )
        if self.log and self.log.resolve() in (self.output.resolve(), checkpoint.resolve()):
            raise InputError(
                f"The log and the model would both be {self.log}. Choose another name."
            )
        cell_file = (self.cell or "").rpartition(":")[0]
        read = [Path(name) for name in (*inputs, self.valid, self.init, cell_file) if name]
        check_output(self.output, inputs=read, force=self.force or is_ours)
        for path in filter(None, (checkpoint, self.log)):
            check_output(path, inputs=read, force=self.force or self.resume)


def with_training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Spread a command's first parameter, a `Training`, into options after its own."""
    shared = [field.name for field in fields(Training)]

    @wraps(command)
    def spread(**given: Any) -> None:
        command(Training(**{name: given.pop(name) for name in shared}), **given)

    parameters = [
        *list(inspect.signature(command).parameters.values())[1:],
        *inspect.signature(Training).parameters.values(),
    ]
    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread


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
    shown = "no finite loss" if loss is None else f"loss {loss:#.4g}"
    return f"{shown} at step {steps}, in {training['seconds']:.0f} s"
