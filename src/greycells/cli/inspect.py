"""`greycells inspect`: read the input as its kind of model does, and write the report."""

from pathlib import Path
from typing import Annotated, Any

from greycells.cli import options
from greycells.cli.options import file, option, refuse_unused
from greycells.cli.output import say
from greycells.errors import InputError

_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".jsonl")


def inspect(
    model: options.Model,
    output: Annotated[Path, option("The page to write.", "REPORT.html", "-o", "--output")],
    paths: Annotated[
        list[Path] | None, file("The input; and any .safetensors models to compare.", "[FILE]...")
    ] = None,
    prompt: Annotated[str | None, option("The input, in place of a FILE.", "TEXT")] = None,
    compare: Annotated[
        list[Path] | None, option("Draw its gradients too; may be repeated.", "MODEL")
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
    """Write a page that shows a model's gates, memory, gradients and predictions."""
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
    read = _READERS.get(loaded.kind, _numbers)
    given = refuse_unused({"text": text, "sheet": sheet}, read, loaded.kind)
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


def _corpus(model: Any, path: Path, encoding: str | None) -> Any:
    from greycells.data.corpus import Corpus

    return Corpus.from_paths([path], encoding)


def _examples(
    model: Any, path: Path, encoding: str | None, text: str | None = None, sheet: str | None = None
) -> Any:
    from greycells.data.labelled import read_inputs

    if model.info()["input"] != "text":
        refuse_unused({"text": text}, _numbers, model.kind)
        return _numbers(model, path, encoding, sheet)
    layout = model.layout_ or {"format": "table"}
    labels = list(map(str, getattr(model, "classes_", ())))
    return read_inputs(
        path, layout=layout, text=text, labels=labels, encoding=encoding, sheet=sheet
    )


def _sentences(model: Any, path: Path, encoding: str | None) -> Any:
    from greycells.data.tagged import read_untagged

    label = (model.layout_ or {}).get("label")
    parts = read_untagged(path, label=label, encoding=encoding)
    return (sentence for part in parts for sentence in part.sentences if sentence)


def _table(model: Any, path: Path, encoding: str | None, sheet: str | None = None) -> Any:
    from greycells.data.tables import read_table

    return read_table(path, encoding=encoding, sheet=sheet)


def _sources(model: Any, path: Path, encoding: str | None, sheet: str | None = None) -> Any:
    from greycells.data.pairs import read_sources

    return read_sources(path, encoding=encoding, sheet=sheet)


def _numbers(model: Any, path: Path, encoding: str | None, sheet: str | None = None) -> Any:
    """A recording, a .ts file, a table, a NumPy array, or text with one step on each line."""
    import numpy as np

    from greycells.data.audio import is_audio
    from greycells.data.line_stream import LineStream
    from greycells.data.ts_files import is_ts, ts_cases

    suffix = path.suffix.lower()
    if is_audio(path):
        return _recording(model, path)
    if suffix in _TABLES or sheet:
        table = _table(model, path, encoding, sheet)
        return [np.column_stack([table.numbers(column) for column in table.columns])]
    if suffix != ".npy":
        lines = LineStream.read(path, encoding)
        if is_ts("\n".join(lines.opening)):
            return (case.sequence for case in ts_cases(lines.name, lines))
        return "\n".join(lines)
    try:
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path} as an array of numbers: {error}") from None


def _recording(model: Any, path: Path) -> Any:
    """Its beginning, which is more than a page shows. For one input, each channel is an example."""
    from greycells.data.audio import sound_blocks

    with sound_blocks(path, (getattr(model, "layout_", None) or {}).get("rate")) as (_, blocks):
        samples = next(blocks)
    features = model.info().get("features") or model.input_size
    return samples.T[..., None] if features == 1 else samples[None]


_READERS: dict[str, Any] = {
    "language": _corpus,
    "classify": _examples,
    "regress": _examples,
    "tag": _sentences,
    "forecast": _table,
    "translate": _sources,
}
