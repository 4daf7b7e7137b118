"""`greycells predict`: each kind of model reads its own kind of file, and has its own answers."""

import sys
from pathlib import Path
from typing import Annotated

from greycells.errors import InputError
from greycells.tasks.commands import signals
from greycells.tasks.registry import TASKS
from greycells.terminal import options
from greycells.terminal.options import file, option, options_for
from greycells.terminal.requests import PredictRequest


def predict(
    model: options.Model,
    path: Annotated[Path | None, file("The inputs; or, to forecast, a history.", "[FILE]")] = None,
    output: Annotated[Path | None, option("Write to this file.", "FILE", "-o", "--output")] = None,
    prompt: options.Prompt = None,
    top_k: Annotated[
        int | None, option("How many next tokens to list; 10 by default.", "K")
    ] = None,
    text: options.Text = None,
    beam_size: options.BeamSize = None,
    quantile: Annotated[
        list[float] | None, option("A quantile to forecast; 0.1 and 0.9 by default.", "Q")
    ] = None,
    plot: Annotated[Path | None, option("Draw the forecast, as .svg or .html.", "FILE")] = None,
    threads: options.Threads = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    force: options.Force = False,
    json: options.AsJson = False,
) -> None:
    """Print a model's predictions. They are labels, numbers, tags, texts or a forecast."""
    from greycells.storage.atomic import check_output, replacing
    from greycells.tasks.loading import load

    output = None if output == Path("-") else output
    if plot and output and plot.resolve() == output.resolve():
        raise InputError(f"The plot and the forecast would both be {plot}. Choose another name.")
    for place in filter(None, (output, plot)):
        check_output(place, inputs=[model, path or model], force=force)
    loaded = load(model, threads)
    own = {
        "prompt": prompt,
        "top_k": top_k,
        "text": text,
        "beam_size": beam_size,
        "quantile": quantile,
        "plot": plot,
    }
    request = PredictRequest(path, output, encoding, sheet, json)
    answer = TASKS[loaded.kind].commands.predict if loaded.kind in TASKS else signals.predict
    pieces = answer(loaded, request, **options_for(answer, loaded.kind, **own))
    if pieces is None:  # the answer was sound, which has been written
        return
    if not output:
        sys.stdout.writelines(pieces)
        return
    with replacing(output) as written:
        written.writelines(piece.encode(errors="replace") for piece in pieces)
