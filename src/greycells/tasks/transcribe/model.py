"""`Transcriber`: the text of each recording, learned from texts that have no times."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, Unpack

import numpy as np

from greycells.backends.protocol import Array
from greycells.checks import one_of, whole_number
from greycells.data.ragged import Ragged
from greycells.errors import InputError
from greycells.models.losses import ctc
from greycells.networks import operations as ops
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph
from greycells.networks.operations.ctc import LARGEST_LATTICE, fewest_steps
from greycells.networks.streaming.stream import Stream
from greycells.networks.tape import Steps, Tensor
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.recordings import Recording
from greycells.storage.structs import require
from greycells.tasks.summary import counted, excerpt
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.reading import Items, Reader, as_items, same_length
from greycells.tasks.supervised.sound import describe_recordings, feed_sound, study_recordings
from greycells.tasks.supervised.task import Supervised
from greycells.tasks.transcribe import BEAM_SIZE
from greycells.tasks.transcribe.decoding import decoded
from greycells.tasks.transcribe.metrics import compare_with_silence, error_rates
from greycells.tasks.transcribe.network import frames_in_step, require_transcriber, transcriber
from greycells.tasks.transcribe.schema import (
    Tokens,
    TranscriptionSchema,
    as_transcripts,
    study_transcripts,
)
from greycells.training.ensemble import Batch, Ensemble, Examples, HeldOut, Loss, Which
from greycells.training.estimator import RunOptions, read_valid
from greycells.training.validation import Validation

Transcribed = tuple[Items, list[str]]


@dataclass(frozen=True)
class Transcript:
    recording: Recording
    text: str
    classes: Array


@dataclass(kw_only=True, eq=False, repr=False)
class Transcriber(Supervised[Transcribed, TranscriptionSchema, ExampleLayout]):
    """Turns speech into text. It learns by connectionist temporal classification (CTC).

    X is the paths of sound files, and y their texts. Runs of white space count as one space.

    tokens: "char" or "word"; by default words, if there are few and each is common
    causal: whether it reads only forward, so as to stream
    """

    kind: ClassVar[str] = "transcribe"
    fixed_by_init: ClassVar[tuple[str, ...]] = (*Supervised.fixed_by_init, "tokens", "causal")
    schema_type: ClassVar[Any] = TranscriptionSchema
    layout_type: ClassVar[Any] = ExampleLayout
    seconds: ClassVar[float] = 90.0

    tokens: Tokens | None = None
    causal: bool = False

    def check(self) -> None:
        super().check()
        one_of("tokens", self.tokens or "char", ("char", "word"))
        if self.members not in (None, 1):
            raise InputError("A transcriber is one network. Leave members out.")

    def fit(
        self, X: Any, y: Any, *, valid: tuple[Any, Any] | None = None, **options: Unpack[RunOptions]
    ) -> Self:
        """Learn from recordings and their texts. `valid` is a pair of the same kinds."""
        return self._fit(_to_learn_from(X, y), read_valid(valid, _to_learn_from), options)

    def predict(self, X: Any, beam_size: int = BEAM_SIZE) -> list[str]:
        """X may also hold arrays of samples at `sample_rate_`. A `beam_size` of 1 is greedy."""
        self._require_fitted()
        beam_size = whole_number("beam_size", beam_size, most=64)
        if not (items := as_items(X)):
            return []
        examples = Examples(self.reader_.encode(items))
        return [
            self.schema_.decode(decoded(probabilities, beam_size))
            for which in filter(len, examples.pieces())
            for probabilities in self._each(self._forward(examples, None, which), examples, which)
        ]

    def evaluate(self, X: Any, y: Any, beam_size: int = BEAM_SIZE) -> dict[str, Any]:
        """The word and character error rates, `wer` and `cer`, as fractions."""
        items, references = _transcribed(X, y)
        return error_rates(self.predict(items, beam_size), references)

    def score(self, X: Any, y: Any) -> float:
        """One minus the word error rate."""
        return 1 - self.evaluate(X, y)["wer"]

    def stream(self, **options: Any) -> Stream:
        """From each sample to the latest probabilities of the classes that `labels_` spells."""
        return self._causal_stream(**options)

    @property
    def labels_(self) -> list[str]:
        """The blank, as an empty text, and then each token."""
        self._require_fitted()
        return ["", *self.schema_.vocabulary]

    def _each(self, rows: Array, examples: Examples, which: Which) -> list[Array]:
        """The network's outputs for some recordings, cut into those of each."""
        steps = -(-examples.lengths(which) // frames_in_step(self.executor_.graph))
        return np.split(rows, np.cumsum(steps)[:-1])

    def _study(self, data: Transcribed) -> TranscriptionSchema:
        recordings, texts = data
        learned = study_transcripts(texts, self.tokens) | study_recordings(recordings)
        return TranscriptionSchema(**learned)

    def _adapted(self, schema: TranscriptionSchema, data: Transcribed) -> TranscriptionSchema:
        for recording, text in zip(*data, strict=True):
            if unknown := schema.unknown(text):
                raise InputError(
                    f"The transcript of {recording} has {unknown[0]!r}, which the init model "
                    "cannot write. Correct it, or train a new model."
                )
        return schema

    def _use(self, schema: TranscriptionSchema) -> None:
        super()._use(schema)
        self.reader_, self._classes = Reader(schema), 1 + len(schema.vocabulary)
        self.sample_rate_ = self.reader_.sample_rate

    def _encode(self, data: Transcribed) -> Examples:
        recordings, texts = data
        answers = map(Transcript, recordings, texts, map(self.schema_.encode, texts))
        inputs, groups = self.reader_.encode(recordings), self.reader_.groups(recordings)
        return Examples(inputs, np.fromiter(answers, object), groups)

    def _defaults(self, examples: Examples) -> Hyperparameters:
        """A step lasts 40 ms for words, and 20 ms for characters."""
        frames = examples.inputs.sequences.positions
        return Hyperparameters(
            hidden_size=96 if frames < 1e6 else 256,
            embedding_size=1,
            layers=2,
            dropout=0.2,
            batch_size=16,
            learning_rate=0.004,
            weight_decay=0.05,
            passes=30,
            stride=4 if self.schema_.tokens == "word" else 2,
        )

    def _graph(self) -> Graph:
        graph = transcriber(self.reader_.source, self._body(), self.hyperparameters_, self._classes)
        return self.reader_.with_front_end(graph)

    def _check_graph(self, graph: Graph) -> None:
        require(self.hyperparameters_.members == 1, "A transcriber is one network.")
        graph = self.reader_.without_front_end(graph)
        require_transcriber(graph, self.reader_.source, self._classes)

    def _objective(self, learner: Executor, examples: Examples, valid: Examples | None) -> Any:
        self._frames_in_step = frames_in_step(learner.graph)
        for each in filter(None, (examples, valid)):
            steps = -(-each.inputs.sequences.lengths // self._frames_in_step)
            for transcript, count in zip(each.answers, steps.tolist(), strict=True):
                _require_room(transcript, count)
        return super()._objective(learner, examples, valid)

    def _feed(self, batch: Batch) -> dict[str, Tensor]:
        if not (batch.rng and self.hyperparameters_.dropout):
            return feed_sound(replace(batch, rng=None))
        transcripts = batch.examples.answers[np.append(batch.earlier, batch.which)]
        steps = np.array([max(1, fewest_steps(each.classes)) for each in transcripts])
        return feed_sound(batch, shortest=steps * self._frames_in_step)

    def _loss(self) -> Loss:
        def feed(batch: Batch) -> dict[str, Tensor]:
            labels = Ragged.of([each.classes for each in batch.examples.answers[batch.which]])
            return {"y": Tensor(labels.values, Steps(labels.sequences), needs_gradient=False)}

        labels = ops.Input(self._classes, "tokens", "labels")
        return Loss(lambda p, logits, y: ctc(logits, y), {"y": labels}, feed)

    def _validate(self, ensemble: Ensemble, held_out: HeldOut) -> Validation:
        logits = self._each(held_out.outputs(ensemble), held_out.examples, held_out.which[0])
        written = [self.schema_.decode(decoded(each, beam_size=1)) for each in logits]
        comparison = compare_with_silence(written, [each.text for each in held_out.answers()])
        return Validation(held_out.mean_loss(ensemble), comparison)

    def _describe(self, data: Transcribed, examples: Examples) -> list[str]:
        inputs, first = describe_recordings(data[0], examples.inputs.sequences)
        schema = self.schema_
        tokens = counted(len(schema.vocabulary), "word" if schema.tokens == "word" else "character")
        return [
            inputs,
            f"It will write {tokens}.",
            f"For example: {first} -> {excerpt(data[1][0])}",
        ]

    def _facts(self) -> dict[str, Any]:
        schema = self.schema_
        return {
            **self.reader_.facts(),
            "tokens": schema.tokens,
            "vocabulary_size": self._classes - 1,
        }


def _transcribed(X: Any, y: Any) -> Transcribed:
    items, texts = as_items(X), as_transcripts(y)
    same_length(items, texts)
    return items, texts


def _to_learn_from(X: Any, y: Any) -> Transcribed:
    items, texts = _transcribed(X, y)
    if isinstance(items[0], np.ndarray):
        raise InputError("X must be the paths of sound files, since an array has no sample rate.")
    return list(map(Recording.of, items)), texts


def _require_room(transcript: Transcript, steps: int) -> None:
    recording, needed = transcript.recording, fewest_steps(transcript.classes)
    if needed > steps:
        raise InputError(
            f"The transcript of {recording} is too long for its sound: it needs {needed:,} steps, "
            f"and the recording gives {steps:,}. Check that the two belong together."
        )
    if needed * steps > LARGEST_LATTICE:
        raise InputError(
            f"{recording} is too long to learn from in one piece: its {steps:,} steps times its "
            f"{needed:,} tokens are over {LARGEST_LATTICE:,}. Cut it into sentences."
        )
