"""`greycells evaluate`: score a model on a file like the one that it was trained on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from greycells.cli import options
from greycells.cli.options import file, option, refuse_unused
from greycells.cli.output import as_json, print_fields, print_table, printable
from greycells.errors import InputError


@dataclass(frozen=True)
class _Request:
    path: Path
    encoding: str | None
    json: bool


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
    if loaded.kind not in _SCORES:
        raise InputError(f"{model} holds a {loaded.kind} layer, which has no task to be scored on.")
    own = {"target": target, "context": context, "per_line": per_line or None, "text": text}
    own |= {"label": label, "beam_size": beam_size, "sheet": sheet}
    score = _SCORES[loaded.kind]
    result = score(loaded, _Request(path, encoding, json), **refuse_unused(own, score, loaded.kind))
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


def _text(model: Any, request: _Request, context: int | None = None, per_line: bool = False) -> Any:
    from greycells.data.corpus import Corpus

    corpus = Corpus.from_paths([request.path], request.encoding)
    if not per_line:
        return model.evaluate(corpus, context)
    if context is not None:
        raise InputError("--per-line restarts the state at every line. Leave out --context.")
    for score in model.score_lines(corpus):
        print(
            as_json(score) if request.json else f"{score['loss']:.4f}\t{printable(score['line'])}"
        )
    return None


def _examples(
    model: Any,
    request: _Request,
    text: str | None = None,
    label: str | None = None,
    sheet: str | None = None,
) -> Any:
    from greycells.data.labelled import read_examples

    numeric = model.kind == "regress"
    examples = read_examples(
        request.path,
        text=text,
        label=label,
        numeric=numeric,
        encoding=request.encoding,
        sheet=sheet,
        layout=model.layout_,
    )
    if numeric:
        return model.evaluate(examples.inputs, examples.values)
    return model.evaluate(examples.inputs, _as_classes(examples.labels or [], model.classes_))


def _as_classes(labels: list[str], classes: Any) -> list[Any]:
    """A model that was fitted in Python may have numbers or booleans for its classes."""
    if classes.dtype.kind == "U":
        return labels
    known = {str(name).lower(): name for name in classes.tolist()}
    try:
        return [
            known[label.lower()] if label.lower() in known else float(label) for label in labels
        ]
    except ValueError as error:
        raise InputError(
            f"The model's classes are not texts, but a label is ({error}). Correct that label."
        ) from None


def _numbers(
    model: Any,
    request: _Request,
    target: Path | None = None,
    text: str | None = None,
    label: str | None = None,
    sheet: str | None = None,
) -> Any:
    from greycells.data.audio import read_recordings

    if not target and (model.layout_ or {}).get("format") != "audio":
        return _examples(model, request, text, label, sheet)
    dry, wet = read_recordings(request.path, target, (model.layout_ or {}).get("rate"))
    return model.evaluate([dry.samples], [wet.samples])


def _tags(model: Any, request: _Request, label: str | None = None) -> Any:
    from greycells.data.tagged import read_tagged

    tagged = read_tagged(
        request.path, label=label or (model.layout_ or {}).get("label"), encoding=request.encoding
    )
    return model.evaluate(tagged.sentences, tagged.tags)


def _backtest(model: Any, request: _Request, sheet: str | None = None) -> Any:
    from greycells.data.tables import read_table

    return model.evaluate(read_table(request.path, encoding=request.encoding, sheet=sheet))


def _translations(
    model: Any,
    request: _Request,
    target: Path | None = None,
    beam_size: int = 4,
    sheet: str | None = None,
) -> Any:
    from greycells.data.pairs import read_pairs

    return model.evaluate(
        *read_pairs(request.path, target, encoding=request.encoding, sheet=sheet), beam_size
    )


_SCORES: dict[str, Any] = {
    "language": _text,
    "classify": _examples,
    "regress": _numbers,
    "tag": _tags,
    "forecast": _backtest,
    "translate": _translations,
}
