"""The commands that show what is in a model, and how a text becomes training data."""

from pathlib import Path
from typing import Annotated, Any

import typer

from greycells.cli.language import language_model
from greycells.errors import InputError
from greycells.terminal import options
from greycells.terminal.options import option
from greycells.terminal.output import as_json, print_fields, printable

MOST_SHOWN, WINDOWS_SHOWN = 100, 5


def info(model: options.Model, json: options.AsJson = False) -> None:
    """Describe a model's network, settings and training."""
    from greycells.storage.model_file import FORMAT_VERSION
    from greycells.tasks.loading import load

    loaded = load(model)
    fields = {"kind": loaded.kind, "format_version": FORMAT_VERSION, **loaded.info()}
    if json:
        print(as_json(fields))
    else:
        print_fields({k: v for k, v in fields.items() if k != "history" and v is not None})


def tokens(
    text: Annotated[str, typer.Argument(help="The text itself, a file, or -.")],
    tokens: options.Tokens = None,
    tokenizer: options.Tokenizer = None,
    vocabulary_size: options.VocabularySize = None,
    model: Annotated[Path | None, option("Use this model's tokeniser.", "MODEL")] = None,
    window: options.Window = None,
    stride: options.Stride = None,
    encoding: options.Encoding = None,
) -> None:
    """Show a text's tokens, vocabulary and first training windows."""
    from os.path import exists

    import numpy as np

    from greycells.data.tokens import TokenStream
    from greycells.readers.corpus import Corpus
    from greycells.tasks.language.defaults import choose_windows
    from greycells.tasks.language.model import LanguageModel

    if model and (tokens or tokenizer or vocabulary_size):
        raise InputError(
            "--model brings its own tokeniser. Leave out the other ways to choose one."
        )
    untrained = LanguageModel(
        tokens=tokens,
        tokenizer=tokenizer,
        vocabulary_size=vocabulary_size,
        window=window,
        stride=stride,
    )
    untrained.check()
    is_file = text == "-" or exists(text)  # noqa: PTH110  # Path.exists fails on a long text
    corpus = Corpus.from_paths([text], encoding) if is_file else Corpus.from_text(text)
    chosen = language_model(model).tokenizer_ if model else untrained.new_tokenizer(corpus)
    stream = TokenStream.encode(corpus, chosen)

    def listed(ids: Any, separator: str, label: Any = chosen.label) -> str:
        labels = [label(token) for token in ids[:MOST_SHOWN].tolist()]
        return separator.join(labels) + " ..." * (len(ids) > MOST_SHOWN)

    used = np.flatnonzero(stream.counts)
    among = f" of {chosen.size:,}" if len(used) < chosen.size else ""
    print(f"{len(stream.ids):,} tokens: {listed(stream.ids, '|')}")
    print(f"ids: {listed(stream.ids, ' ', str)}")
    print(f"vocabulary, {len(used):,} symbols{among}: {listed(used, '|')}")
    if len(stream.ids) > 1:
        window, stride = choose_windows(len(stream.ids) - 1, window, stride)
        print(
            f"windows of {window}, " + (f"{stride} apart:" if stride else "with the state carried:")
        )
        for start in range(0, len(stream.ids) - window, stride or window)[:WINDOWS_SHOWN]:
            seen, wanted = (chosen.decode(stream.ids[i : i + window]) for i in (start, start + 1))
            print(f'  "{printable(seen)}" -> "{printable(wanted)}"')
