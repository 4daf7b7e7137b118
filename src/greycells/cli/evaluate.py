"""`greycells evaluate`: score a model on a file like the one that it was trained on."""

from heapq import nlargest
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

from greycells.errors import InputError
from greycells.tasks.registry import TASKS
from greycells.terminal import options
from greycells.terminal.options import file, option, options_for
from greycells.terminal.output import as_json, print_fields, print_table
from greycells.terminal.requests import EvaluateRequest

MOST_CLASSES_SHOWN, MISTAKES_SHOWN = 100, 20


def evaluate(
    model: options.Model,
    path: Annotated[Path, file("Inputs with their answers, or - for standard input.")],
    target: Annotated[
        Path | None, file("The answers, if they are in a file of their own.", "[TARGET]")
    ] = None,
    context: Annotated[int | None, option("Reset the hidden state every N tokens.", "N")] = None,
    per_line: Annotated[bool, option("Score each line of a text.", None, "--per-line")] = False,
    text: options.Text = None,
    label: options.Labels = None,
    beam_size: options.BeamSize = None,
    backtest: Annotated[
        Path | None, option("Write every forecast beside what happened, as CSV.", "FILE")
    ] = None,
    quantile: Annotated[
        list[float] | None, option("A quantile for --backtest; 0.1 and 0.9 by default.", "Q")
    ] = None,
    by: Annotated[
        list[str] | None, option("Also score a forecaster by series, or by distance.", "WHAT")
    ] = None,
    threads: options.Threads = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    force: options.Force = False,
    json: options.AsJson = False,
) -> None:
    """Measure how well a model does on data that it has not seen."""
    from greycells.storage.atomic import check_output
    from greycells.tasks.loading import load

    if backtest:
        check_output(backtest, inputs=[model, path], force=force)
    loaded = load(model, threads)
    if loaded.kind not in TASKS:
        raise InputError(f"{model} holds a {loaded.kind} layer, which has no task to be scored on.")
    if label and len(label) > 1 and loaded.kind != "classify":
        raise InputError(f"--label is given {len(label)} times, but takes one value. Give it once.")
    own: dict[str, Any] = {"target": target, "context": context, "per_line": per_line or None}
    own |= {"label": label[0] if label and len(label) == 1 else label}
    own |= {"text": text, "beam_size": beam_size, "sheet": sheet}
    own |= {"backtest": backtest, "quantile": quantile, "by": by}
    score = TASKS[loaded.kind].commands.evaluate
    request = EvaluateRequest(path, encoding, json)
    result = score(loaded, request, **options_for(score, loaded.kind, **own))
    if result and json:
        print(as_json(result))
    elif result:
        confusion = result.pop("confusion", None)
        print_fields(result)
        if confusion:
            print()
            _print_confusion(confusion)


def _print_confusion(confusion: dict[Any, dict[Any, int]]) -> None:
    """The whole matrix; or, where nobody could read that, its commonest mistakes."""
    if len(confusion) <= MOST_CLASSES_SHOWN:
        rows = [[name, *row.values()] for name, row in confusion.items()]
        print_table(["label \\ predicted", *confusion], rows)
        return
    mistakes = ((a, b, n) for a, row in confusion.items() for b, n in row.items() if n and a != b)
    print_table(["label", "predicted", "count"], nlargest(MISTAKES_SHOWN, mistakes, itemgetter(2)))
