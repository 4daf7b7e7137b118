"""`greycells inspect`: read the input as its kind of model does, and write the report."""

from pathlib import Path
from typing import Annotated

from greycells.errors import InputError
from greycells.tasks.commands.signals import read_numbers
from greycells.tasks.registry import TASKS
from greycells.terminal import options
from greycells.terminal.options import file, option, options_for
from greycells.terminal.output import say


def inspect(
    model: options.Model,
    output: Annotated[Path, option("The page to write.", "REPORT.html", "-o", "--output")],
    paths: Annotated[
        list[Path] | None, file("The input; and any .safetensors models to compare.", "[FILE]...")
    ] = None,
    prompt: Annotated[str | None, option("The input, in place of a FILE.", "TEXT")] = None,
    compare: Annotated[
        list[Path] | None, option("Draw this model's gradients too; may be repeated.", "MODEL")
    ] = None,
    example: Annotated[int, option("Which of the file's examples; the first is 0.", "N")] = 0,
    member: Annotated[int, option("Which network of an ensemble; the first is 0.", "N")] = 0,
    text: options.Text = None,
    seed: options.Seed = None,
    threads: options.Threads = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    force: options.Force = False,
) -> None:
    """Write a page that shows a model's gates, memory and gradients."""
    from greycells.storage.atomic import check_output
    from greycells.tasks.loading import load

    files = [path for path in paths or () if path.suffix != ".safetensors"]
    others = [path for path in paths or () if path not in files] + (compare or [])
    if len(files) + (prompt is not None) > 1:
        raise InputError("There is more than one input. Give one FILE, or --prompt.")
    check_output(output, inputs=[model, *files, *others], force=force)
    if output.suffix.lower() not in ("", ".html", ".htm"):
        raise InputError(f"Cannot write {output}: a report is a web page. End its name with .html.")

    loaded = load(model, threads)
    read = TASKS[loaded.kind].commands.read_inspected if loaded.kind in TASKS else read_numbers
    given = options_for(read, loaded.kind, text=text, sheet=sheet)
    loaded.inspect(
        read(loaded, files[0], encoding, **given) if files else prompt,
        name=model.name,
        compare=[(path.name, load(path, threads)) for path in others],
        example=example,
        member=member,
        seed=seed or 0,
        path=output,
    )
    say(f"Wrote {output}. Open it in a browser.")
