"""From a prompt to text: the options, where a sample ends, and which samples count."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from greycells.backends.protocol import Indices, Sampling
from greycells.backends.stages import WEIGHT_FORMATS
from greycells.checks import number, one_of, whole_number
from greycells.data.batches import LONGEST_EXAMPLE
from greycells.data.tokenizers import Tokenizer
from greycells.errors import InputError
from greycells.networks.executor import Executor
from greycells.tasks.language.decoding import drawn, searched

LENGTH = 300  # tokens, unless the model writes lines, which end by themselves
SAMPLES_AT_ONCE = 256
MOST_TRIES = 100  # for each sample that is wanted

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class Options:
    """How to write. Making one checks it."""

    length: int | None = None
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    beam_size: int | None = None
    stop: str | Sequence[str] = ()
    seed: int | None = None
    count: int = 1
    weights: str = "float32"

    def __post_init__(self) -> None:
        number("temperature", self.temperature, zero=True)
        whole_number("count", self.count, most=10**8)
        one_of("weights", self.weights, WEIGHT_FORMATS)
        limits = {
            "length": (0, 10**9),
            "top_k": (1, 2**31),
            "beam_size": (1, 4096),
            "seed": (0, np.inf),
        }
        for name, (least, most) in limits.items():
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), int(least), most)
        if self.top_p is not None and number("top_p", self.top_p) > 1:
            raise InputError(f"top_p must be above 0 and at most 1, but got {self.top_p!r}.")
        if not all(isinstance(stop, str) and stop for stop in self.stops):
            raise InputError(
                f"stop must be one or more strings, none empty, but got {self.stop!r}."
            )
        if self.beam_size and (self.top_k or self.top_p or self.temperature not in (0, 1)):
            raise InputError("Beam search draws nothing: leave out temperature, top_k and top_p.")
        if self.beam_size and self.weights != "float32":
            raise InputError("Beam search runs in float32. Leave out weights.")
        if self.beam_size and self.count > self.beam_size:
            raise InputError(f"count is {self.count}, but the beam holds only {self.beam_size}.")

    @property
    def stops(self) -> list[str]:
        return list(self.stop) if isinstance(self.stop, list | tuple) else [self.stop]  # type: ignore[list-item]

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.temperature, self.top_k or 0, self.top_p or 1.0)


class _Sample:
    """One continuation, as its tokens come. Text that may begin a stop string is held back."""

    def __init__(self, writer: "Writer", context: Indices, stops: list[str]) -> None:
        self._decode = writer.tokenizer.decoder(context[-16:])
        self._last = writer.tokenizer.newline if writer.lines else None
        self._stops, self._held = stops, ""
        self.ended = False

    def add(self, token: int) -> str:
        """The text that is now certain."""
        if self.ended or token == self._last:
            self.ended = True
            return ""
        if not self._stops:
            return self._decode(token)
        text = self._held + self._decode(token)
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.ended, self._held = True, ""
            return text[: min(found)]
        starts = (i for i in range(len(text)) if any(s.startswith(text[i:]) for s in self._stops))
        certain = next(starts, len(text))
        self._held = text[certain:]
        return text[:certain]

    def extend(self, tokens: list[int]) -> str:
        return "".join(map(self.add, tokens))

    def rest(self) -> str:
        return self._held


@dataclass(frozen=True)
class Writer:
    """`opening` is the token that a text starts from when there is no prompt."""

    executor: Executor
    tokenizer: Tokenizer
    lines: bool
    opening: int

    def context(self, prompt: str) -> Indices:
        """The tokens that the network reads for a prompt; never none."""
        ids = self.tokenizer.encode(prompt)
        return np.insert(ids, 0, self.opening) if self.lines or not len(ids) else ids

    def name_unknown(self, prompts: Sequence[str]) -> None:
        for prompt in prompts:
            if not isinstance(prompt, str):
                raise InputError(f"A prompt must be a string, but got a {type(prompt).__name__}.")
        unknown = list(dict.fromkeys(chain.from_iterable(map(self.tokenizer.unknown, prompts))))
        if unknown:
            names = ", ".join(map(repr, unknown[:10])) + " and more" * (len(unknown) > 10)
            logger.warning("The prompt has %s, which the model never saw and cannot read.", names)

    def pieces(self, prompt: str, options: Options) -> Iterator[str]:
        """One continuation, a token at a time."""
        context = self.context(prompt)
        if options.beam_size:
            bursts = iter(self._beams(context, options)[:1])
        else:
            rng = np.random.default_rng(options.seed)
            bursts = (burst[:, 0].tolist() for burst in self._drawn(context, 1, options, rng))
        sample = _Sample(self, context, options.stops)
        for token in chain.from_iterable(bursts):
            piece = sample.add(token)
            if piece or not sample.ended:
                yield piece
            if sample.ended:
                break
        if sample.rest():
            yield sample.rest()

    def samples(self, prompt: str, options: Options, known: set[str] | None) -> Iterator[str]:
        """`count` texts, each the prompt and a continuation; with `known`, new and distinct."""
        found = 0
        for text in self._attempts(prompt, options, filtered=known is not None):
            if known is None or text.strip() not in known:
                if known is not None:
                    known.add(text.strip())
                yield text
                found += 1
                if found == options.count:
                    return
        logger.warning(
            "Found only %d of %d samples. Try a higher temperature.", found, options.count
        )

    def _attempts(self, prompt: str, options: Options, filtered: bool) -> Iterator[str]:
        context = self.context(prompt)
        if options.beam_size:
            for beam in self._beams(context, options):
                sample = _Sample(self, context, options.stops)
                yield prompt + sample.extend(beam) + sample.rest()
            return
        rng = np.random.default_rng(options.seed)
        batch = min(options.count, SAMPLES_AT_ONCE)
        for _ in range(0, options.count * (MOST_TRIES if filtered else 1), batch):
            samples = [_Sample(self, context, options.stops) for _ in range(batch)]
            texts = [[prompt] for _ in samples]
            for burst in self._drawn(context, batch, options, rng):
                for sample, text, tokens in zip(samples, texts, burst.T.tolist(), strict=True):
                    if not sample.ended:
                        text.append(sample.extend(tokens))
                if all(sample.ended for sample in samples):
                    break
            yield from ("".join(text) + s.rest() for s, text in zip(samples, texts, strict=True))

    def _length(self, options: Options) -> int:
        default = LONGEST_EXAMPLE if self.lines else LENGTH
        return default if options.length is None else int(options.length)

    def _drawn(
        self, context: Indices, count: int, options: Options, rng: np.random.Generator
    ) -> Iterator[Indices]:
        banned, length = self.tokenizer.unsampleable, self._length(options)
        return drawn(
            self.executor, context, count, options.sampling, banned, rng, length, options.weights
        )

    def _beams(self, context: Indices, options: Options) -> list[list[int]]:
        recent = 4 * max(map(len, options.stops), default=0) + 1  # tokens that may hold a stop

        def has_ended(beam: Indices) -> bool:
            if not options.stops:
                return self.lines and bool(beam[-1] == self.tokenizer.newline)
            before = beam[:-recent][-16:] if len(beam) > recent else context
            sample = _Sample(self, before, options.stops)
            sample.extend(beam[-recent:].tolist())
            return sample.ended

        banned, length = self.tokenizer.unsampleable, self._length(options)
        return searched(self.executor, context, options.beam_size or 1, banned, length, has_ended)
