"""A published vocabulary, run by Hugging Face's `tokenizers`."""

import codecs
import json
from typing import Any, Self

import numpy as np

from greycells.data.tokenizers.base import Decoder, Ids, Tokenizer, without_surrogates
from greycells.forking import cached_property

_UNASSIGNED = "\U0002fffd"  # a character that no vocabulary has


class PublishedTokenizer(Tokenizer):
    """Each line is encoded and decoded as a text of its own, so no token spans a line end.

    A vocabulary with no token for the line end, such as BERT's, gains one after its last.
    """

    kind = "published"
    newline: int

    def __init__(self, definition: str) -> None:
        """`definition` is the contents of a tokenizer.json."""
        import tokenizers

        source = tokenizers.Tokenizer.from_str(definition)
        source.padding = source.truncation = None
        _check_ids(_declared_ids(json.loads(definition)))  # compiling allocates up to the largest
        self._definition = definition
        self._compiled = source.compile()
        self._encode_line(_UNASSIGNED)  # which fails where the unknown token is needed and absent

        _check_ids(ids := set(self._compiled.get_vocab().values()))
        self.newline = self._own_newline(default=max(ids) + 1)
        self.size = max(*ids, self.newline) + 1
        unused = set(range(self.size)) - ids
        self.unsampleable = tuple(sorted((self._markers | unused) - {self.newline}))

    def encode(self, text: str) -> Ids:
        ids: list[int] = []
        for line in without_surrogates(text).split("\n"):
            ids += self._encode_line(line)
            ids.append(self.newline)
        return np.array(ids[:-1], np.int32)

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "definition": json.loads(self._definition)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(json.dumps(data["definition"]))

    def _new_decoder(self) -> Decoder:
        stream = self._compiled.decode_stream()
        utf8 = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        byte_values = {token: value for value, token in self._byte_tokens.items()}

        def whole_characters(token: int) -> list[int]:
            """Hold back or drop stray byte tokens: the stream fails on a run that turns invalid."""
            if token not in byte_values:
                utf8.reset()
                return [token]
            text = utf8.decode(bytes([byte_values[token]]))
            return [self._byte_tokens[value] for value in text.encode()]

        def step(token: int) -> str:
            nonlocal stream
            ids = whole_characters(token)
            if token == self.newline:
                stream = self._compiled.decode_stream()
                return "\n"
            if not ids or token in self._markers:
                return ""
            return (stream.step(ids) or "").replace("\N{REPLACEMENT CHARACTER}", "")

        return step

    def _spelling(self, token: int) -> str:
        return self.decode([token]) or self._compiled.id_to_token(int(token)) or ""

    def _encode_line(self, line: str) -> list[int]:
        # A marker's name in the user's text is text like any other.
        return self._compiled.encode(line, add_special_tokens=False, encode_special_tokens=True).ids

    def _own_newline(self, default: int) -> int:
        ids = self._encode_line("\n")
        return next((token for token in ids if self._compiled.decode([token]) == "\n"), default)

    @cached_property
    def _byte_tokens(self) -> dict[int, int]:
        """The id for each byte value, in vocabularies that fall back on tokens such as <0xE9>."""
        ids = {value: self._compiled.token_to_id(f"<0x{value:02X}>") for value in range(256)}
        return {value: token for value, token in ids.items() if token is not None}

    @cached_property
    def _markers(self) -> frozenset[int]:
        """The special tokens, and the unknown one, which a definition need not list as special."""
        model = json.loads(self._definition)["model"]
        name = model.get("unk_token")
        unknown = self._compiled.token_to_id(name) if name else model.get("unk_id")
        special = [token for token, added in self._compiled.added_tokens.items() if added.special]
        return frozenset(special if unknown is None else [*special, unknown])


def _declared_ids(definition: dict[str, Any]) -> set[int]:
    """A unigram model lists its tokens in order. The other models give each its id."""
    vocabulary = definition["model"]["vocab"]
    ids = vocabulary.values() if isinstance(vocabulary, dict) else range(len(vocabulary))
    return {*ids, *(token["id"] for token in definition.get("added_tokens") or ())}


def _check_ids(ids: set[int]) -> None:
    if not ids or max(ids) >= 2 * len(ids):
        raise ValueError("its ids are missing or far apart")
