"""`greycells evaluate`: score a model on a file like the one that it was trained on."""

from pathlib import Path
from typing import Annotated

from greycells.errors import InputError
from greycells.tasks.registry import TASKS
from greycells.terminal import options
from greycells.terminal.options import file, option, refuse_unused
from greycells.terminal.output import as_json, print_fields, print_table
from greycells.terminal.requests import EvaluateRequest


def evaluate(
    model: options.Model,
    path: Annotated[Path, file("Inputs with their answers, or -.")],
    target: Annotated[Path | None, file("The answers, if apart.", "[TARGET]")] = None,
    context: Annotated[int | None, option("Restart the state every N tokens.", "N")] = None,
    per_line: Annotated[bool, option("Score each line of a text.", None, "--per-line")] = False,
    text: options.Text = None,
    label: options.Label = None,
    beam_size: options.BeamSize = None,
    threads: options.Threads = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    json: options.AsJson = False,
) -> None:
    """Measure how well a model does on data that it has not seen."""
    from greycells.tasks.loading import load

    loaded = load(model, threads)
    if loaded.kind not in TASKS:
        raise InputError(f"{model} holds a {loaded.kind} layer, which has no task to be scored on.")
    own = {"target": target, "context": context, "per_line": per_line or None, "text": text}
    own |= {"label": label, "beam_size": beam_size, "sheet": sheet}
    score = TASKS[loaded.kind].commands.evaluate
    result = score(
        loaded, EvaluateRequest(path, encoding, json), **refuse_unused(own, score, loaded.kind)
    )
    if result and json:
        print(as_json(result))
    elif result:
        confusion = result.pop("confusion", None)
        print_fields(result)
        if confusion:
            print()
            print_table(
                ["label \\ predicted", *confusion],
                [[name, *row.values()] for name, row in confusion.items()],
            )
