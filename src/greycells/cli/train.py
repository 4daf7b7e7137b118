"""`greycells train`: one command for each task."""

import typer

from greycells.cli.parsing import Commands
from greycells.tasks.registry import TASKS

app = typer.Typer(
    cls=Commands,
    help="Train a model. Every option that is left out follows from the data.",
    no_args_is_help=True,
)
for task in TASKS.values():
    app.command(task.command)(task.commands.train)
