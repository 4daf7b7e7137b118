"""A user's text, as a corpus and as the spans of tokens that a language model reads."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from greycells.data.batches import Spans, lines_of, whole
from greycells.data.tokenizers import Tokenizer
from greycells.data.tokens import TokenStream
from greycells.errors import InputError
from greycells.readers.corpus import Corpus

# A string is the text itself, and a list of strings one example each. Files are given as paths.
Text = str | Path | Iterable[str] | Sequence[Path] | Corpus


class Encoded(NamedTuple):
    spans: Spans
    stream: TokenStream


class Source:
    """A text for one tokeniser. It is encoded only once, since it may be large."""

    def __init__(self, text: Text) -> None:
        self.corpus, self.is_examples = _as_corpus(text)
        self._encoded: Encoded | None = None

    def encoded(self, tokenizer: Tokenizer, lines: bool) -> Encoded:
        if self._encoded is None:
            stream = TokenStream.encode(self.corpus, tokenizer, lines=lines)
            if len(ids := stream.ids) < 2:
                raise InputError(
                    f"There is nothing to predict in {self.corpus.name}: it has {len(ids)} known "
                    "token(s), and at least 2 are needed. Give a longer text."
                )
            spans = lines_of(ids, tokenizer.newline or 0) if lines else whole(ids)
            self._encoded = Encoded(spans, stream)
        return self._encoded


def _as_corpus(text: Text) -> tuple[Corpus, bool]:
    """The text as a corpus, and whether it came as a list of examples."""
    if isinstance(text, Corpus):
        return text, False
    if isinstance(text, str):
        return Corpus.from_text(text), False
    if isinstance(text, bytes) or not isinstance(text, Path | Iterable):
        raise InputError(
            f"Expected a string, a list of strings or a Path, but got a {type(text).__name__}."
        )
    items: list[Any] = [text] if isinstance(text, Path) else list(text)
    if items and all(isinstance(item, Path) for item in items):
        return Corpus.from_paths(items), False
    return Corpus.from_lines(items), True
