"""`greycells predict`: each kind of model reads its own kind of file, and has its own answers."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from greycells.cli import options, signals
from greycells.cli.options import file, option, refuse_unused
from greycells.cli.output import as_json
from greycells.errors import InputError


@dataclass(frozen=True)
class _Request:
    path: Path | None
    output: Path | None
    encoding: str | None
    sheet: str | None
    json: bool

    @property
    def source(self) -> Path:
        if self.path is None and sys.stdin.isatty():
            raise InputError("There is nothing to predict from. Give a FILE, or pipe one in.")
        return self.path or Path("-")

    def batches(self, inputs: Iterable[Any]) -> Iterator[list[Any]]:
        """The answers to one batch go out before the next is read."""
        from greycells.data.line_stream import batches

        for batch in batches(inputs, lambda item: getattr(item, "size", len(item))):
            yield batch
            sys.stdout.flush()

    def line(self, plain: str, **fields: Any) -> str:
        """One answer, which stays text if it is bound for a spreadsheet; or its fields, as JSON."""
        if self.json:
            return as_json(fields) + "\n"
        if self.output and self.output.suffix.lower() in (".csv", ".tsv"):
            from greycells.data.tables import csv_text

            return csv_text([[plain]])
        return plain + "\n"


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
        list[float] | None, option("To forecast; 0.1 and 0.9 by default.", "Q")
    ] = None,
    plot: Annotated[Path | None, option("Draw the forecast, as .svg or .html.", "FILE")] = None,
    threads: options.Threads = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    force: options.Force = False,
    json: options.AsJson = False,
) -> None:
    """Print each input's label, number, tags, translation or next tokens; or a forecast."""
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
    request = _Request(path, output, encoding, sheet, json)
    if effect := _effect(loaded, output):
        effect(loaded, request, **refuse_unused(own, effect, loaded.kind))
        return
    answer = _ANSWERS[loaded.kind]
    pieces = answer(loaded, request, **refuse_unused(own, answer, loaded.kind))
    if not output:
        sys.stdout.writelines(pieces)
        return
    with replacing(output) as written:
        written.writelines(piece.encode(errors="replace") for piece in pieces)


def _next_tokens(
    model: Any, request: _Request, prompt: str | None = None, top_k: int = 10
) -> Iterator[str]:
    from greycells.data.line_stream import LineStream

    if request.path and prompt is not None:
        raise InputError("There is both a FILE of prompts and --prompt. Give one of them.")
    prompts = LineStream.read(request.source, request.encoding) if prompt is None else [prompt]
    for batch in request.batches(prompts):
        for text, tokens in zip(batch, model.predict(batch, top_k), strict=True):
            listed = [{"token": token, "probability": p} for token, p in tokens]
            plain = "  ".join(f"{token!r} {p:.3f}" for token, p in tokens)
            yield request.line(plain, prompt=text, next=listed)


def _inputs(model: Any, request: _Request, text: str | None, labels: Any = ()) -> Iterator[Any]:
    from greycells.data.labelled import read_inputs

    layout = model.layout_ or {"format": "table" if model.info()["input"] == "text" else "ts"}
    reading = {"encoding": request.encoding, "sheet": request.sheet}
    inputs = read_inputs(request.source, layout=layout, text=text, labels=labels, **reading)
    return request.batches(inputs)


def _labels(model: Any, request: _Request, text: str | None = None) -> Iterator[str]:
    classes = model.classes_.tolist()
    for batch in _inputs(model, request, text, list(map(str, classes))):
        for row in model.predict_proba(batch):
            label = classes[row.argmax()]
            probabilities = dict(zip(classes, row.tolist(), strict=True))
            yield request.line(str(label), label=label, probabilities=probabilities)


def _numbers(model: Any, request: _Request, text: str | None = None) -> Iterator[str]:
    for batch in _inputs(model, request, text):
        for value in model.predict(batch):
            plain = ",".join(f"{number:.12g}" for number in value.ravel())
            yield (as_json({"value": value.tolist()}) if request.json else plain) + "\n"


def _effect(model: Any, output: Path | None) -> Any:
    """What writes the answer, if that is sound."""
    from greycells.data.audio import is_audio

    if model.kind in ("chain", "recurrent") and output and is_audio(output):
        return signals.sound
    if model.kind == "regress" and (model.layout_ or {}).get("format") == "audio":
        return _apply_effect
    return None


def _apply_effect(model: Any, request: _Request) -> None:
    from greycells.data.audio import sound_blocks, write_wav

    if not request.output or request.json:
        raise InputError("An effect writes a WAV file. Name it with -o, and leave out --json.")
    with sound_blocks(request.source, model.layout_["rate"]) as (rate, blocks):
        write_wav(request.output, map(model.stream().process, blocks), rate)


def _tags(model: Any, request: _Request) -> Iterator[str]:
    from greycells.data.tagged import read_untagged

    label = (model.layout_ or {}).get("label")
    for part in read_untagged(request.source, label=label, encoding=request.encoding):
        tags = model.predict(sentences := part.sentences)
        if request.json:
            pairs = zip(sentences, tags, strict=True)
            yield from (as_json({"words": words, "tags": own}) + "\n" for words, own in pairs)
        else:
            yield part.with_tags(tags)


def _forecast(
    model: Any, request: _Request, quantile: list[float] | None = None, plot: Path | None = None
) -> Iterator[str]:
    from greycells.data.tables import csv_text, read_table

    history = request.path and read_table(
        request.path, encoding=request.encoding, sheet=request.sheet
    )
    asked = {"quantiles": quantile} if quantile else {}
    if plot:
        model.plot(plot, history, **asked)
    frame, calendar = model.predict(history, **asked), model.layout.calendar
    header = list(frame.columns)
    if model.layout.date:
        frame[header[0]] = calendar.iso(
            calendar.steps(frame[header[0]].dt.tz_localize(None).to_numpy())
        )
    rows = [
        [float(f"{v:.12g}") if isinstance(v, float) else v for v in row]
        for row in frame.itertuples(index=False)
    ]
    if request.json:
        yield from (as_json(dict(zip(header, row, strict=True))) + "\n" for row in rows)
    else:
        yield csv_text([header, *rows])


def _translations(model: Any, request: _Request, beam_size: int = 4) -> Iterator[str]:
    from greycells.data.pairs import read_sources

    unread = read_sources(request.source, encoding=request.encoding, sheet=request.sheet)
    for sources in request.batches(unread):
        for source, text in zip(sources, model.predict(sources, beam_size), strict=True):
            yield request.line(text, source=source, translation=text)


_ANSWERS: dict[str, Any] = {
    "language": _next_tokens,
    "classify": _labels,
    "regress": _numbers,
    "tag": _tags,
    "forecast": _forecast,
    "translate": _translations,
    "chain": signals.numbers,
    "recurrent": signals.numbers,
}
