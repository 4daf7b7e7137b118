"""`LanguageModel`, as users call it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from greycells.backends import make_backend
from greycells.backends.protocol import Array
from greycells.checks import one_of, whole_number
from greycells.data.tokenizers import Tokenizer, tokenizer_from_json
from greycells.errors import InputError
from greycells.graph.cell import Cell
from greycells.graph.serialising import cell_from_json, cell_to_json
from greycells.layers.parameters import Parameters
from greycells.readers.corpus import Corpus
from greycells.tasks.checkpoints import Checkpoints
from greycells.tasks.language import fitting, queries, scoring
from greycells.tasks.language.defaults import Plan
from greycells.tasks.language.network import Network, Shape
from greycells.tasks.language.stream import TextStream
from greycells.tasks.language.writing import Options, Writer
from greycells.tasks.task import Task
from greycells.training.progress import Callback

# A string is the text itself, and a list of strings one example each. Files are given as paths.
Text = str | Path | Iterable[str] | Sequence[Path] | Corpus


@dataclass(kw_only=True, eq=False, repr=False)
class LanguageModel(Task):
    """An embedding, recurrent layers and a softmax, which learn to predict the next token.

    tokens:          "char" (the default), "byte", "word" or "subword"
    tokenizer:       in place of `tokens`, a published tokeniser's name or file
    vocabulary_size: the most words or subwords to learn
    lines:           whether each line is an example, with its own start and end
    window:          how many steps back the gradient reaches
    stride:          train on overlapping windows this far apart, and carry no state between them
    tied:            whether the softmax shares the embedding's weights
    softmax:         "full", "sampled" or "auto". It affects training alone; losses are exact.
    """

    kind: ClassVar[str] = "language"
    items: ClassVar[str] = "tokens"
    fixed_by_init: ClassVar[tuple[str, ...]] = (*Task.fixed_by_init, "tokens", "tied")

    tokens: str | None = None
    tokenizer: str | Path | None = None
    vocabulary_size: int | None = None
    lines: bool = False
    window: int | None = None
    stride: int | None = None
    tied: bool | None = None
    softmax: str = "auto"

    def check(self) -> None:
        super().check()
        one_of("tokens", self.tokens or "char", ("char", "byte", "word", "subword"))
        one_of("softmax", self.softmax, ("auto", "full", "sampled"))
        for name in {"vocabulary_size", "window", "stride"} & self.given().keys():
            whole_number(name, getattr(self, name), most=2**24)
        if self.tokenizer and (self.vocabulary_size or self.tokens not in (None, "subword")):
            raise InputError(
                "A published tokenizer has its tokens. Leave out tokens and vocabulary_size."
            )
        if self.init is not None and (self.tokenizer or self.vocabulary_size):
            raise InputError(
                "init brings its own vocabulary. Leave out tokenizer and vocabulary_size."
            )

    def fit(
        self,
        text: Text,
        y: None = None,
        *,
        valid: Text | None = None,
        callback: Callback | None = None,
        log: str | Path | None = None,
        checkpoint: str | Path | None = None,
        resume: bool = False,
    ) -> Self:
        """Train. After Ctrl-C or a `TrainingError`, the model holds the best weights so far.

        valid:      text to validate on, in place of blocks held out from `text`
        callback:   gets a `Progress` after every step, and may return True to pause the run
        log:        a file for the history, as JSON Lines
        checkpoint: a file kept up to date every few seconds, from which `resume` goes on
        """
        self.check()
        checkpoints = Checkpoints(checkpoint, resume, self.kind)
        earlier = self._earlier(checkpoints)
        corpus, is_examples = as_corpus(text)
        lines = bool(self.lines) or is_examples
        if lines and self.stride:
            raise InputError("Each line is one example, so there are no windows. Leave out stride.")
        valid_corpus = None if valid is None else as_corpus(valid)[0]
        ready = fitting.prepare(self, corpus, valid_corpus, lines, earlier, checkpoints)
        self._writer, self.plan_, self._tokens_seen = ready.writer, ready.plan, ready.tokens
        self._train(ready.run, checkpoints, callback, log)
        return self

    def generate(
        self,
        prompt: str = "",
        length: int | None = None,
        *,
        count: int | None = None,
        novel: Text | None = None,
        **options: Any,
    ) -> Any:
        """The prompt and its continuation of `length` new tokens; with `count`, a list of them.

        temperature: 0 takes the likeliest token, and above 1 the choice grows wilder
        top_k, top_p: draw only from the k likeliest tokens, or the fewest whose chances sum to p
        beam_size:   search for the likeliest continuations, and draw nothing
        stop:        a string or several, before the first of which the text ends
        seed:        the same seed gives the same text
        weights:     "bfloat16" or "int8", which are less exact, and faster in a large model
        novel:       leave out samples that are lines of this text, or that came before
        """
        samples = list(
            self.iter_samples(
                prompt, length, count=1 if count is None else count, novel=novel, **options
            )
        )
        if count is None and not samples:
            raise InputError("The model wrote nothing that is new. Try a higher temperature.")
        return samples[0] if count is None else samples

    def iter_samples(
        self,
        prompt: str = "",
        length: int | None = None,
        *,
        novel: Text | None = None,
        **options: Any,
    ) -> Iterator[str]:
        """As `generate` with a count, but each sample as soon as its batch is done."""
        checked, writer = Options(length, **options), self._reading(prompt)
        known = None if novel is None else {line.strip() for line in as_corpus(novel)[0].lines()}
        return writer.samples(prompt, checked, known)

    def iter_tokens(
        self, prompt: str = "", length: int | None = None, **options: Any
    ) -> Iterator[str]:
        """As `generate`, but the text of each new token as it comes, without the prompt."""
        checked = Options(length, **options)
        return self._reading(prompt).pieces(prompt, checked)

    def stream(self, **options: Any) -> TextStream:
        """From each token, as an id or as text, to every token's chance of coming next."""
        return TextStream(self._reading(), **options)

    def predict(self, prompts: str | Iterable[str], top_k: int = 10) -> list[Any]:
        """The likeliest next tokens as (text, probability) pairs; for many prompts, a list each."""
        if isinstance(prompts, str):
            return self.predict([prompts], top_k)[0]
        top_k, prompts = whole_number("top_k", top_k), list(prompts)
        return list(queries.likeliest(self._reading(*prompts), prompts, top_k))

    def evaluate(self, text: Text, context: int | None = None) -> dict[str, Any]:
        """The loss in nats per token, and what follows from it.

        The state is carried through the text, or through each line for a model of lines, unless
        `context` restarts it every so many tokens.
        """
        context = None if context is None else whole_number("context", context)
        tokenizer = self.tokenizer_
        spans, stream = fitting.spans_of(as_corpus(text)[0], tokenizer, self.plan_.lines)
        nats = float(
            scoring.span_losses(self.network_, spans.cut(context or len(stream.ids))).sum()
        )
        characters = stream.characters - len(tokenizer.decode(stream.ids[:1]))  # the first is given
        return {
            "loss": nats / spans.tokens,
            "perplexity": math.exp(min(nats / spans.tokens, 700)),
            "bits_per_character": nats / math.log(2) / max(characters, 1),
            "tokens": spans.tokens,
            "unknown": stream.dropped + int(stream.counts[list(tokenizer.unsampleable)].sum()),
        }

    def score(self, text: Text, y: None = None) -> float:
        """Minus the loss, since scikit-learn looks for the highest score."""
        return -float(self.evaluate(text)["loss"])

    def score_lines(self, lines: Text) -> Iterator[dict[str, Any]]:
        """For each line on its own, its end included: `line`, `loss` per token, and `tokens`."""
        self._require_fitted()
        return queries.line_scores(self._writer, as_corpus(lines)[0].lines(), self._tokens_seen)

    def neighbours(
        self, word: str, count: int = 10, metric: str = "cosine"
    ) -> list[tuple[str, float]]:
        """The tokens whose embeddings are nearest, with their "cosine" or "euclidean" distances."""
        one_of("metric", metric, ("cosine", "euclidean"))
        return queries.neighbours(self._reading(), word, whole_number("count", count), metric)

    def info(self) -> dict[str, Any]:
        """What the settings came to, whether they were given or not, and how training went."""
        network, training = self.network_, dict(self.training_)
        return {
            "cell": network.cell.name,
            "tokens": self.tokenizer_.kind,
            **asdict(network.shape),
            "parameters": network.parameters.count,
            **asdict(self.plan_),
            "learning_rate": training.pop("schedule")["learning_rate"],
            **training,
        }

    @property
    def network_(self) -> Network:
        self._require_fitted()
        return self._writer.network

    @property
    def tokenizer_(self) -> Tokenizer:
        self._require_fitted()
        return self._writer.tokenizer

    def _reading(self, *prompts: str) -> Writer:
        self._require_fitted()
        self._writer.name_unknown(prompts)
        return self._writer

    def _description(self) -> dict[str, Any]:
        return {
            "cell": cell_to_json(self.network_.cell),
            "shape": asdict(self.network_.shape),
            "plan": asdict(self.plan_),
            "tokenizer": self.tokenizer_.to_json(),
            "opening": self._writer.opening,
            "tokens_seen": self._tokens_seen,
        }

    def _restore(self, description: dict[str, Any], weights: dict[str, Array]) -> None:
        tokenizer = tokenizer_from_json(description["tokenizer"])
        shape = Shape(**description["shape"])
        if tokenizer.size != shape.vocabulary_size:
            raise InputError("Its vocabulary and its weights differ in size.")
        network = Network(
            cell_from_json(description["cell"]), shape, make_backend("float32", self.threads)
        )
        network.parameters.load(weights)
        self.plan_ = Plan(**description["plan"])
        opening = whole_number("opening", description["opening"], 0, tokenizer.size - 1)
        self._writer = Writer(network, tokenizer, bool(self.plan_.lines), opening)
        self._tokens_seen = whole_number("tokens_seen", description["tokens_seen"])

    def _parameters(self) -> Parameters:
        return self._writer.network.parameters

    def _cell(self) -> Cell:
        return self._writer.network.cell


def as_corpus(text: Text) -> tuple[Corpus, bool]:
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
