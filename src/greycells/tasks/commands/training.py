"""What every `train` command shares: its options, its checks on outputs, and how it ends."""

import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from greycells.errors import TrainingError
from greycells.terminal import options
from greycells.terminal.options import option
from greycells.terminal.output import say

if TYPE_CHECKING:  # so that --help need not import NumPy
    from greycells.tasks.task import Task

Model = TypeVar("Model", bound="Task")


@dataclass(frozen=True, kw_only=True)
class Training:
    output: Annotated[Path, option("Where to save the model.", "MODEL", "-o", "--output")]
    cell: Annotated[
        str | None,
        option("The cell: gru (the default), lstm, mamba, ... or file.py:function.", "NAME"),
    ] = None
    network: Annotated[
        str | None, option("Your own layers, in place of the recurrent ones.", "FILE.py:FUNCTION")
    ] = None
    hidden_size: Annotated[int | None, option("The size of each layer's hidden state.", "N")] = None
    embedding_size: Annotated[int | None, option("The size of each token's embedding.", "N")] = None
    layers: Annotated[int | None, option("The number of recurrent layers.", "N")] = None
    heads: Annotated[int | None, option("Split each layer into N heads.", "N")] = None
    dropout: Annotated[float | None, option("The dropout rate, against overfitting.", "P")] = None
    recurrent_dropout: Annotated[
        float | None, option("The dropout rate of the hidden state.", "P")
    ] = None
    zoneout: Annotated[
        float | None, option("The probability that a unit keeps its previous value.", "P")
    ] = None
    projection_size: Annotated[
        int | None, option("Project each layer's output to this size.", "N")
    ] = None
    recompute_every: Annotated[
        int | None,
        option("Gradient checkpointing: hold N time steps, and recompute the rest.", "N"),
    ] = None
    batch_size: Annotated[
        int | None, option("The number of sequences in each training step.", "N")
    ] = None
    learning_rate: Annotated[
        float | None, option("The peak learning rate, reached after the warmup.", "RATE")
    ] = None
    valid: Annotated[
        Path | None, option("Validate on this file, and hold no training data out.", "FILE")
    ] = None
    epochs: Annotated[float | None, option("Stop after N passes over the data.", "N")] = None
    steps: Annotated[int | None, option("Stop after N training steps.", "N")] = None
    max_time: Annotated[float | None, option("Fit the training into this time.", "SECONDS")] = None
    seed: options.Seed = None
    threads: options.Threads = None
    precision: Annotated[
        str, option("The precision of products: auto (default), float32, bfloat16 or int8.", "KIND")
    ] = "auto"
    device: Annotated[str, option("Where to train: cpu (the default) or cuda.", "KIND")] = "cpu"
    init: Annotated[Path | None, option("Fine-tune this model or imported network.", "MODEL")] = (
        None
    )
    resume: Annotated[bool, option("Resume training from MODEL.checkpoint.", None, "--resume")] = (
        False
    )
    log: Annotated[Path | None, option("Write the training history as JSON Lines.", "FILE")] = None
    encoding: options.Encoding = None
    force: options.Force = False

    @contextmanager
    def started(self) -> Iterator[None]:
        """Meet the other ranks, if there are any. The first takes the output and reports."""
        from greycells.tasks.commands.outputs import claimed
        from greycells.training.torchrun import joined_ranks

        with joined_ranks() as ranks:
            if ranks.leads:
                with claimed(self.output):
                    yield
            else:
                logging.getLogger("greycells").setLevel(logging.ERROR)
                yield

    def model(self, task: type[Model], own: dict[str, Any]) -> Model:
        """The task, with these settings and the command's own, checked before any file is read."""
        model, given = task(), vars(self) | own
        model.set_params(
            **{name: given[name] for name in given.keys() & model.get_params()}
        ).check()
        model.check_device()
        return model

    def run(
        self, model: "Task", data: Sequence[Any], valid: Any, inputs: Sequence[Path | str | None]
    ) -> None:
        """Check every output first. However training ends, keep the best model that it found."""
        from greycells.tasks.commands.outputs import Outputs, checkpoint_of, is_checkpoint_of
        from greycells.tasks.commands.progress import showing_progress
        from greycells.training.ranks import current_ranks
        from greycells.training.signals import interrupts_deferred
        from greycells.training.torchrun import LostRankError

        ranks, checkpoint = current_ranks.get(), checkpoint_of(self.output)
        # torchrun starts the very same command again, so a restart needs no --resume.
        goes_on = ranks.leads and ranks.restarted and is_checkpoint_of(model, checkpoint)
        resume = ranks.leaders(self.resume or goes_on)
        outputs = Outputs(self.output, self.log, self.force, resume)
        if ranks.leads:
            code = ((given or "").rpartition(":")[0] for given in (self.cell, self.network))
            names = *inputs, self.valid, self.init, *code
            outputs.check([Path(name) for name in names if name])

        def save_best() -> None:
            with interrupts_deferred():
                if ranks.leads and model.is_fitted:
                    outputs.save_best(model)

        try:
            with showing_progress(model) if ranks.leads else nullcontext() as callback:
                run = {"callback": callback, "log": self.log, "checkpoint": checkpoint}
                model.fit(*data, valid=valid, resume=resume, **run)
        except LostRankError:
            raise  # the checkpoint has the best model, and a restart must find no output
        except (KeyboardInterrupt, TrainingError) as error:
            save_best()
            if ranks.leads and checkpoint.exists() and isinstance(error, KeyboardInterrupt):
                say("To go on, run the same command with --resume.")
            raise
        save_best()


def with_training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Spread a command's first parameter, a `Training`, into options after its own."""
    shared = [field.name for field in fields(Training)]

    @wraps(command)
    def spread(**given: Any) -> None:
        training = Training(**{name: given.pop(name) for name in shared})
        with training.started():
            command(training, **given)

    parameters = [
        *list(inspect.signature(command).parameters.values())[1:],
        *inspect.signature(Training).parameters.values(),
    ]
    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread
