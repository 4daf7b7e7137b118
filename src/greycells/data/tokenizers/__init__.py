"""Text to token ids and back: characters, bytes, words, subwords and published vocabularies."""

from greycells.data.tokenizers.base import Tokenizer
from greycells.data.tokenizers.kinds import (
    learn_tokenizer,
    published_tokenizer,
    tokenizer_from_json,
)

__all__ = ["Tokenizer", "learn_tokenizer", "published_tokenizer", "tokenizer_from_json"]
