"""Tokens that stand for bytes of UTF-8."""

import codecs
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from greycells.data.tokenizers.base import Decoder, Ids, Tokenizer


def utf8_decoder(pieces: Sequence[bytes]) -> Decoder:
    """A decoder for tokens that are runs of bytes. Bytes that form no character are dropped."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
    return lambda token: decoder.decode(pieces[token])


class ByteTokenizer(Tokenizer):
    """256 tokens that cover every text: an id is the byte's value."""

    kind = "byte"
    size = 256
    newline = ord("\n")
    _pieces = tuple(bytes([value]) for value in range(size))

    def encode(self, text: str) -> Ids:
        return np.frombuffer(text.encode(errors="ignore"), np.uint8).astype(np.int32)

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls()

    def _new_decoder(self) -> Decoder:
        return utf8_decoder(self._pieces)

    def _spelling(self, token: int) -> str:
        return self._pieces[token].decode(errors="backslashreplace")
