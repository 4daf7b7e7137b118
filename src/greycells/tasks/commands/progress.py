"""Show a run as it goes: a bar on a terminal, plain lines in a pipe, and now and then a sample."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from greycells.tasks.language.model import LanguageModel
from greycells.tasks.task import Task
from greycells.terminal.output import printable, say
from greycells.training.progress import Callback, Progress

SAMPLES = 5  # in a whole run


@contextmanager
def showing_progress(model: Task) -> Iterator[Callback]:
    valid_loss: float | None = None
    samples = 0
    with (_bar if sys.stderr.isatty() else _lines)() as show:

        def callback(progress: Progress) -> None:
            nonlocal valid_loss, samples
            valid_loss = valid_loss if progress.valid_loss is None else progress.valid_loss
            show(progress, _figures(progress, valid_loss, model))
            # The first sample comes at once, to show the noise that the model starts from.
            if isinstance(model, LanguageModel) and progress.done * SAMPLES >= samples:
                samples = int(progress.done * SAMPLES) + 1
                say(f"  > {printable(_sample(model))}")

        yield callback


def _sample(model: LanguageModel) -> str:
    if model.schema_.lines:
        return " | ".join(model.generate(length=60, count=8, temperature=0.8))[:140]
    return str(model.generate(length=140, temperature=0.8)).strip()[:140]


def _figures(progress: Progress, valid_loss: float | None, model: Task) -> str:
    train, valid = (
        "-" if loss is None else f"{loss:#.4g}" for loss in (progress.train_loss, valid_loss)
    )
    checked = "valid" if model.record_.is_held_out else "all training data"
    left = round(progress.seconds * (1 - progress.done) / progress.done)
    return (
        f"step {progress.step:,}  train {train}  {checked} {valid}  "
        f"{progress.items_per_second:,.0f} {model.items}/s  {left // 60}:{left % 60:02} left"
    )


@contextmanager
def _lines() -> Iterator[Callable[[Progress, str], None]]:
    def show(progress: Progress, figures: str) -> None:
        if progress.valid_loss is not None:
            say(f"{progress.done:4.0%}  {figures}")

    yield show


@contextmanager
def _bar() -> Iterator[Callable[[Progress, str], None]]:
    from rich import progress as rich
    from rich.console import Console

    columns = rich.BarColumn(bar_width=None), rich.TextColumn("{task.description}", markup=False)
    console = Console(stderr=True, soft_wrap=True, markup=False, highlight=False, emoji=False)
    bar = rich.Progress(*columns, console=console, auto_refresh=False)
    task, shown_at = bar.add_task("", total=1.0), -1.0

    def show(progress: Progress, figures: str) -> None:
        nonlocal shown_at
        if progress.seconds > shown_at + 0.25 or progress.done == 1:
            shown_at = progress.seconds
            bar.update(task, completed=progress.done, description=figures)
            bar.start()
            bar.refresh()

    try:
        yield show
    finally:
        bar.stop()
