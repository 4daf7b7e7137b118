"""The translator's export: one graph, which can be cut into the encoder and the decoder."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from greycells.exports.exportable import Exportable
from greycells.exports.feeding import Feed, feed_tokens
from greycells.tasks.exporting import listed_examples, tokenizer_metadata
from greycells.tasks.translate.model import Translator, checked_sentences, encoded

if TYPE_CHECKING:
    from greycells.exports.onnx.writer import Writer


def exportable(model: Translator) -> Exportable:
    source, target = model.tokenizers_
    metadata = tokenizer_metadata(source, "source_") | tokenizer_metadata(target, "target_")
    return Exportable(
        model.kind,
        model.executor_,
        metadata | {"end": target.newline},
        carried={"written"},
        aliases={"lower_decoder": "asking", "upper_decoder": "answering"},
        unpadded={"written"},
        onnx_outputs=_outputs,
    )


def _outputs(writer: Writer) -> None:
    """The decoder reads the encoder only through the four outputs that are written before it."""
    source = writer.axes[writer.graph.type_of("x").axis]
    writer.value("encoder_summary")  # from the encoder's final state, and not from `values`
    writer.output("keys", "keys")
    writer.output("values", "values")
    source.attention_mask = writer.onnx.output("mask", source.attention_mask, ["batch", 1, "time"])
    writer.output("gist", "encoder_summary")
    writer.network_outputs()


def feed(model: Translator, inputs: Any) -> Feed:
    source, target = model.tokenizers_
    sentences = checked_sentences(listed_examples(inputs), "inputs")
    written = np.full((len(sentences), 1), target.newline, np.int64)
    return feed_tokens(encoded(source, sentences)) | {"written": written}
