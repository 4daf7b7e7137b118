"""What a language model's file says of its text, its sizes and how it learned."""

from typing import Annotated, Any

from msgspec import Meta

from greycells.storage.structs import Count, Rate, Size, Struct
from greycells.tasks.hyperparameters import Layers, Seed, Width


class LanguageSchema(Struct, frozen=True, kw_only=True):
    tokenizer: dict[str, Any]  # `tokenizer_from_json` checks it
    lines: bool  # whether each line is an example
    opening: Count  # the token that a text starts from when there is no prompt
    tokens_seen: Annotated[int, Meta(ge=1, le=2**60)]  # in the training text


class LanguageHyperparameters(Struct, frozen=True, kw_only=True):
    embedding_size: Width
    hidden_size: Width
    layers: Layers
    tied: bool  # whether the softmax uses the embedding's weights
    seed: Seed
    batch_size: Size
    window: Size
    stride: Size | None  # between overlapping windows; None carries the state instead
    dropout: Rate
    sampled: Annotated[int, Meta(ge=0, le=2**24)]  # tokens drawn for a sampled softmax, or 0
    held_out: Count  # tokens
    validated: Size  # the most tokens that a validation reads
