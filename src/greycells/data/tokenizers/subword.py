"""SentencePiece subwords, learned from the corpus or read from a .model file."""

import base64
import io
import math
import re
from typing import Any, Self

import numpy as np

from greycells.data.tokenizers.base import Decoder, Ids, Tokenizer, without_surrogates
from greycells.data.tokenizers.byte import utf8_decoder
from greycells.data.tokenizers.span_cache import SHORT_TEXT, SpanCache
from greycells.errors import InputError
from greycells.readers.corpus import Corpus

_SPACE_SIGN = "▁"  # how SentencePiece writes a space
_RESERVED = 256 + 2  # the bytes, the unknown marker and the line end
_SAMPLE_CHARACTERS = 4_000_000
_MOST_MERGES = 16_000
_SENTENCE = re.compile(r".{1,1000}")  # the trainer skips longer ones
_SPELLED_OUT = re.compile(f"([\n{_SPACE_SIGN}])")

# Published models put a space before each text, which would come back at the start of every line.
# This protocol buffer, `normalizer_spec { add_dummy_prefix: false }`, overrides the one before.
_NO_DUMMY_PREFIX = b"\x1a\x02\x18\x00"


class SubwordTokenizer(Tokenizer):
    """Learned subwords lose nothing: what no piece covers is spelled in bytes."""

    kind = "subword"

    def __init__(self, model: bytes) -> None:
        from sentencepiece import SentencePieceProcessor

        self.model = model
        self._processor = processor = SentencePieceProcessor()
        try:
            processor.LoadFromSerializedProto(model + _NO_DUMMY_PREFIX)
        except RuntimeError:
            raise ValueError("it is not a SentencePiece model") from None

        self._pieces = [self._piece(token) for token in range(processor.GetPieceSize())]
        if b"\n" not in self._pieces:
            self._pieces.append(b"\n")
        self.size = len(self._pieces)
        self.newline = self._pieces.index(b"\n")
        self.unsampleable = tuple(
            token
            for token, piece in enumerate(self._pieces)
            if not piece or (b"\n" in piece and token != self.newline)
        )
        # SentencePiece may merge or drop line ends, and reads its own space sign as a space.
        self._spelled_out = {
            "\n": [self.newline],
            _SPACE_SIGN: [processor.PieceToId(f"<0x{byte:02X}>") for byte in _SPACE_SIGN.encode()],
        }
        self._words = SpanCache(self._encode_directly) if self._encodes_word_by_word() else None

    @classmethod
    def learn(cls, corpus: Corpus, vocabulary_size: int | None) -> Self:
        """Learn byte-pair merges. A small corpus may yield fewer tokens than were asked for."""
        from sentencepiece import SentencePieceTrainer

        length = sum(map(len, corpus.chunks()))
        sample = _spread_sample(corpus, share=_SAMPLE_CHARACTERS / length)
        smallest = _RESERVED + len(set(sample))
        if vocabulary_size is None:
            # Distinct words grow about as the square root of a text's length (Heaps' law).
            vocabulary_size = smallest + min(2 * math.isqrt(length), _MOST_MERGES)
        if vocabulary_size < smallest:
            raise InputError(
                f"A vocabulary of {vocabulary_size} cannot hold the bytes and the characters of "
                f"{corpus.name}. Make --vocabulary-size at least {smallest}."
            )
        model = io.BytesIO()
        try:
            SentencePieceTrainer.Train(
                sentence_iterator=iter(_SENTENCE.findall(sample)),
                model_writer=model,
                model_type="bpe",
                vocab_size=min(vocabulary_size, smallest + len(sample)),
                hard_vocab_limit=False,
                byte_fallback=True,
                normalization_rule_name="identity",
                add_dummy_prefix=False,
                remove_extra_whitespaces=False,
                allow_whitespace_only_pieces=True,
                user_defined_symbols=["\n"],
                bos_id=-1,
                eos_id=-1,
                num_threads=1,
                minloglevel=2,
            )
        except RuntimeError:
            raise InputError(
                f"No subwords could be learned from {corpus.name}. Try --tokens char."
            ) from None
        return cls(model.getvalue())

    def encode(self, text: str) -> Ids:
        if len(text) < SHORT_TEXT or not self._words:
            return np.array(self._encode_directly(without_surrogates(text)), np.int32)
        data = text.encode(errors="ignore")
        values = np.frombuffer(data, np.uint8)
        space, line_end = values == ord(" "), values == ord("\n")
        starts = np.flatnonzero(space[1:] & ~space[:-1] | line_end[1:] | line_end[:-1]) + 1
        return self._words.ids(data, np.r_[0, starts, len(data)])

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "model": base64.b64encode(self.model).decode()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(base64.b64decode(data["model"], validate=True))

    def _encode_directly(self, text: str) -> list[int]:
        ids: list[int] = []
        for part in _SPELLED_OUT.split(text):
            ids += self._spelled_out.get(part) or self._processor.EncodeAsIds(part)
        return ids

    def _encodes_word_by_word(self) -> bool:
        """Whether spaces are kept as they are, and no piece runs on from a word into a space."""
        probe = " a\t\u00a0  b "
        kept = b"".join(self._pieces[token] for token in self._processor.EncodeAsIds(probe))
        return kept == probe.encode() and not any(b" " in p.lstrip(b" ") for p in self._pieces)

    def _new_decoder(self) -> Decoder:
        return utf8_decoder(self._pieces)

    def _spelling(self, token: int) -> str:
        spelling = self._pieces[token].decode(errors="backslashreplace")
        return spelling or str(self._processor.IdToPiece(int(token)))

    def _piece(self, token: int) -> bytes:
        """The bytes that a token adds to a text: none, for a marker."""
        processor = self._processor
        name: str = processor.IdToPiece(token)  # which refuses a name that is not UTF-8
        if processor.IsUnknown(token) or processor.IsControl(token) or processor.IsUnused(token):
            return b""
        if processor.IsByte(token):
            return bytes([int(name.strip("<>"), 16)])
        return name.replace(_SPACE_SIGN, " ").encode()


def _spread_sample(corpus: Corpus, share: float) -> str:
    """The opening `share` of every chunk, so that all parts of the corpus have a say."""
    return "\n".join(chunk[: math.ceil(len(chunk) * share)] for chunk in corpus.chunks())
