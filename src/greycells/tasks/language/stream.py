"""A language model as a stream: from each token to the chances of the next."""

from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.networks.language import softmax
from greycells.networks.streaming.lowering import lowered
from greycells.networks.streaming.stream import Stream
from greycells.tasks.language.scoring import stream_state
from greycells.tasks.language.writing import Writer


class TextStream(Stream):
    """It takes text as well as ids. For a model of lines, the start is the start of a line."""

    def __init__(self, writer: Writer, **options: Any) -> None:
        executor, self._writer = writer.executor, writer
        chances = executor.extended(lambda p, logits: softmax(logits), ["outputs"])
        start = stream_state(executor, np.array([writer.opening] * writer.lines, np.int32))
        super().__init__(lowered(chances), **options, start=start)

    def _advance(self, given: Any, out: Array | None, timed: bool) -> Array:
        if isinstance(given, str):
            self._writer.name_unknown([given])
            ids = self._writer.tokenizer.encode(given)
            if not timed and len(ids) != 1:
                raise InputError(
                    f"step takes one token, but {given!r:.40} is {len(ids)}. Give it to process."
                )
            given = ids if timed else ids[0]
        return super()._advance(given, out, timed)
