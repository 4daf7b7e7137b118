"""`LanguageModel`, as users call it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self, Unpack

import numpy as np

from greycells.backends import make_backend
from greycells.checks import one_of, whole_number
from greycells.data.tokenizers import (
    Tokenizer,
    learn_tokenizer,
    published_tokenizer,
    tokenizer_from_json,
)
from greycells.errors import InputError
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph
from greycells.readers.corpus import Corpus
from greycells.storage.model_file import ModelFile
from greycells.storage.structs import require
from greycells.tasks.body import Body
from greycells.tasks.language import defaults, queries
from greycells.tasks.language.network import Shape, check_graph, language_graph, with_vocabulary
from greycells.tasks.language.objective import LanguageObjective, log_frequencies
from greycells.tasks.language.schema import LanguageHyperparameters, LanguageSchema
from greycells.tasks.language.scoring import UnknownCost
from greycells.tasks.language.stream import TextStream
from greycells.tasks.language.text import Encoded, Source, Text
from greycells.tasks.language.writing import Options, Writer
from greycells.tasks.summary import counted
from greycells.tasks.task import Task
from greycells.training.estimator import RunOptions
from greycells.training.ranks import current_ranks
from greycells.training.schedule import Schedule

TOKENS_SHOWN = 24


@dataclass(kw_only=True, eq=False, repr=False)
class LanguageModel(Task):
    """An embedding, recurrent layers and a softmax, which learn to predict the next token.

    network:         a causal function `(p, x)`, in place of the recurrent layers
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
    schema_type: ClassVar[Any] = LanguageSchema
    hyperparameters_type: ClassVar[Any] = LanguageHyperparameters
    items: ClassVar[str] = "tokens"
    quantises: ClassVar[bool] = True
    fixed_by_init: ClassVar[tuple[str, ...]] = (*Task.fixed_by_init, "tokens", "tied")

    tokens: str | None = None
    tokenizer: str | Path | None = None
    vocabulary_size: int | None = None
    lines: bool = False
    window: int | None = None
    stride: int | None = None
    tied: bool | None = None
    softmax: str = "auto"

    schema_: LanguageSchema = field(init=False)
    hyperparameters_: LanguageHyperparameters = field(init=False)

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
        **options: Unpack[RunOptions],
    ) -> Self:
        """Train. After Ctrl-C or a `TrainingError`, the model holds the best weights so far.

        valid:      text to validate on, in place of blocks held out from `text`
        callback:   gets a `Progress` after every step, and may return True to pause the run
        log:        a file for the history, as JSON Lines
        checkpoint: a file kept up to date every few seconds, from which `resume` goes on
        """
        self.check()
        return self._fit(Source(text), None if valid is None else Source(valid), options)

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
        checked, writer = Options(length, **options), self.writer(prompt)
        known = None if novel is None else {line.strip() for line in Source(novel).corpus.lines()}
        return writer.samples(prompt, checked, known)

    def iter_tokens(
        self, prompt: str = "", length: int | None = None, **options: Any
    ) -> Iterator[str]:
        """As `generate`, but the text of each new token as it comes, without the prompt."""
        checked = Options(length, **options)
        return self.writer(prompt).pieces(prompt, checked)

    def stream(self, **options: Any) -> TextStream:
        """From each token, as an id or as text, to every token's chance of coming next."""
        return TextStream(self.writer(), **options)

    def predict(self, prompts: str | Iterable[str], top_k: int = 10) -> list[Any]:
        """The likeliest next tokens as (text, probability) pairs; for many prompts, a list each."""
        if isinstance(prompts, str):
            return self.predict([prompts], top_k)[0]
        top_k, prompts = whole_number("top_k", top_k), list(prompts)
        return list(queries.likeliest(self.writer(*prompts), prompts, top_k))

    def evaluate(self, text: Text, context: int | None = None) -> dict[str, Any]:
        """The loss in nats per token, and what follows from it.

        The state is carried through the text, or through each line for a model of lines, unless
        `context` restarts it every so many tokens.
        """
        context = None if context is None else whole_number("context", context)
        writer = self.writer()
        return queries.text_scores(writer, self._encode(Source(text)), context, self._unknown_cost)

    def score(self, text: Text, y: None = None) -> float:
        """Minus the loss, since scikit-learn looks for the highest score."""
        return -float(self.evaluate(text)["loss"])

    def score_lines(self, lines: Text) -> Iterator[dict[str, Any]]:
        """For each line on its own, its end included: `line`, `loss` per token, and `tokens`."""
        return queries.line_scores(self.writer(), Source(lines).corpus.lines(), self._unknown_cost)

    def neighbours(
        self, word: str, count: int = 10, metric: str = "cosine"
    ) -> list[tuple[str, float]]:
        """The tokens whose embeddings are nearest, with their "cosine" or "euclidean" distances."""
        one_of("metric", metric, ("cosine", "euclidean"))
        return queries.neighbours(self.writer(), word, whole_number("count", count), metric)

    @property
    def tokenizer_(self) -> Tokenizer:
        self._require_fitted()
        return self._tokenizer

    def writer(self, *prompts: str) -> Writer:
        """What reads prompts and continues them. It names what these hold that is unknown."""
        self._require_fitted()
        writer = Writer(self.executor_, self.tokenizer_, self.schema_.lines, self.schema_.opening)
        writer.name_unknown(prompts)
        return writer

    def new_tokenizer(self, corpus: Corpus, lines: bool = False) -> Tokenizer:
        """The tokeniser that these settings give for a corpus."""
        if self.tokenizer is not None:
            return published_tokenizer(self.tokenizer)
        kind, size = self.tokens or "char", self.vocabulary_size
        return learn_tokenizer(kind, corpus, vocabulary_size=size, lines=lines)

    def _study(self, text: Source) -> LanguageSchema:
        lines = self._reads_lines(text)
        return _schema_of(text, self.new_tokenizer(text.corpus, lines), lines)

    def _adapted(self, schema: LanguageSchema, text: Source) -> LanguageSchema:
        tokenizer = tokenizer_from_json(schema.tokenizer).grown(text.corpus)
        return _schema_of(text, tokenizer, self._reads_lines(text) or schema.lines)

    def _reads_lines(self, text: Source) -> bool:
        if (lines := bool(self.lines) or text.is_examples) and self.stride:
            raise InputError("Each line is one example, so there are no windows. Leave out stride.")
        return lines

    def _use(self, schema: LanguageSchema) -> None:
        super()._use(schema)
        self._tokenizer = tokenizer_from_json(schema.tokenizer)
        require(
            schema.opening < self._tokenizer.size, "Its opening token is not in its vocabulary."
        )
        self._unknown_cost = UnknownCost(self._tokenizer, schema.tokens_seen)

    def _adopt(self, file: ModelFile) -> None:
        super()._adopt(file)
        held_out = self.hyperparameters_.held_out
        require(2 * held_out <= self.schema_.tokens_seen, "It holds out most of its text.")

    def _digest(self, text: Source) -> str:
        return self._encode(text).stream.digest

    def _encode(self, text: Source) -> Encoded:
        return text.encoded(self._tokenizer, self.schema_.lines)

    def _choose(
        self, text: Encoded, valid: Encoded | None, earlier: Self | None
    ) -> LanguageHyperparameters:
        flops = self._flops_to_spend(text.spans.tokens)
        if earlier:
            shape = self._shape(earlier.hyperparameters_)
            graph = with_vocabulary(earlier.executor_.graph, shape.vocabulary_size)
        else:
            shape = self._tied_where_possible(
                defaults.choose_shape(self, self._tokenizer.size, text.spans.tokens, flops)
            )
            graph = self._graph_of(shape)
        network, lines = Executor(graph, make_backend()), self.schema_.lines  # to count its weights
        has_valid, threads = valid is not None, self._threads_to_fill()
        return defaults.choose_hyperparameters(
            self, shape, network, text.spans, lines, has_valid, self._seed(), flops, threads
        )

    def _flops_to_spend(self, tokens: int) -> float:
        """Without `max_time`, a large machine is given more work, which it still ends sooner."""
        more = 1 if self.max_time else max(1, self._threads_to_fill() / 4)
        return more * self._flops_a_second() * defaults.seconds_to_spend(self, tokens)

    def _threads_to_fill(self) -> int:
        """A run of a given number of steps or epochs has the same defaults on every machine."""
        if self.steps or self.epochs:
            return 1
        ranks, own = current_ranks.get(), self._backend("float32", "cpu").threads
        threads: int = ranks.leaders(own * ranks.on_this_machine if self.device == "cpu" else 1)
        return threads

    def _tied_where_possible(self, shape: Shape) -> Shape:
        """Tying needs an embedding as wide as the body's output, which only tracing it shows."""
        if not shape.tied:
            return shape
        width = self._graph_of(shape._replace(tied=False)).type_of("hidden").width
        if self.tied:
            return shape._replace(embedding_size=int(self.embedding_size or width))
        return shape._replace(tied=width == shape.embedding_size)

    def _shape(self, hparams: LanguageHyperparameters) -> Shape:
        sizes = hparams.embedding_size, hparams.hidden_size, hparams.layers
        return Shape(self._tokenizer.size, *sizes, hparams.tied)

    def _graph(self) -> Graph:
        return self._graph_of(self._shape(self.hyperparameters_), self.hyperparameters_.dropout)

    def _graph_of(self, shape: Shape, dropout: float = 0.0) -> Graph:
        options = {"dropout": dropout, **self._given_options()}
        body = Body(self._function, self.cell_, shape.hidden_size, shape.layers, options)
        return language_graph(shape, body, dropout)

    def _adapted_graph(self, earlier: Self) -> Graph:
        return with_vocabulary(super()._adapted_graph(earlier), self._tokenizer.size)

    def _check_graph(self, graph: Graph) -> None:
        check_graph(graph, self._tokenizer.size)

    def _positions_at_once(self, text: Encoded) -> int:
        hparams, spans = self.hyperparameters_, text.spans
        return hparams.batch_size * min(hparams.window, spans.tokens // len(spans))

    def _initialise(
        self, learner: Executor, rng: np.random.Generator, text: Encoded, earlier: Self | None
    ) -> None:
        parameters, counts = learner.parameters, text.stream.counts
        parameters.initialise(rng)
        views = parameters.named(parameters.values)
        # Knowing how common each token is from the start spares the first steps from learning it.
        views["softmax.bias"][...] = log_frequencies(counts) + np.log(len(counts))
        if earlier:
            known = earlier.executor_.parameters
            for name, weights in known.named(known.values).items():
                views[name][: len(weights)] = weights  # new tokens come last

    def _objective(
        self, learner: Executor, text: Encoded, valid: Encoded | None
    ) -> LanguageObjective:
        on_cpu = self.device == "cpu"
        return LanguageObjective(
            learner,
            self.executor_ if on_cpu else Executor(learner.graph, self._backend("float32")),
            text.spans,
            None if valid is None else valid.spans,
            self.hyperparameters_,
            self.schema_.lines,
            text.stream.counts,
        )

    def _schedule(self, objective: LanguageObjective) -> Schedule:
        limit = self._step_limit(objective.steps_per_epoch)
        flops = self._flops_to_spend(objective.train.tokens)
        return defaults.choose_schedule(self, objective, limit, flops)

    def _novelty(self, text: Encoded, earlier: Self) -> float:
        counts = text.stream.counts
        return float(counts[earlier.tokenizer_.size :].sum() / counts.sum())

    def _describe(self, source: Source, text: Encoded) -> list[str]:
        ids, tokenizer = text.stream.ids, self._tokenizer
        lines = f", in {counted(len(text.spans), 'line')}" * self.schema_.lines
        first = "|".join(tokenizer.label(token)[:20] for token in ids[:TOKENS_SHOWN].tolist())
        return [
            f"{len(ids):,} tokens of {tokenizer.size:,} kinds{lines}.",
            f"The text begins: {first}" + " ..." * (len(ids) > TOKENS_SHOWN),
        ]

    def _describe_network(self, learner: Executor) -> str:
        hparams, backend, ranks = self.hyperparameters_, learner.backend, current_ranks.get().size
        where = counted(backend.threads, "thread") if self.device == "cpu" else self.device
        layers = f"{self.cell_.name}, {hparams.layers} x {hparams.hidden_size} units"
        return (
            f"{self._network_name or layers}, {learner.parameters.count:,} parameters; "
            f"{backend.precision} on {where}{f' in each of {ranks} ranks' * (ranks > 1)}."
        )

    def _facts(self) -> dict[str, Any]:
        kind, size = self._tokenizer.kind, self._tokenizer.size
        return {"tokens": kind, "vocabulary_size": size, "lines": self.schema_.lines}


def _schema_of(text: Source, tokenizer: Tokenizer, lines: bool) -> LanguageSchema:
    spans, stream = text.encoded(tokenizer, lines)
    newline = tokenizer.newline
    return LanguageSchema(
        tokenizer=tokenizer.to_json(),
        lines=lines,
        opening=int(newline if newline is not None and stream.counts[newline] else stream.ids[0]),
        tokens_seen=spans.tokens,
    )
