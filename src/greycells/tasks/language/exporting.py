"""The language model's export, which gives the logits of each next token."""

from typing import Any

from greycells.data.ragged import Ragged
from greycells.exports.exportable import Exportable
from greycells.exports.feeding import Feed, feed_tokens
from greycells.tasks.exporting import listed_examples, tokenizer_metadata
from greycells.tasks.language.model import LanguageModel


def exportable(model: LanguageModel) -> Exportable:
    metadata = tokenizer_metadata(model.tokenizer_)
    metadata |= {"opening": model.schema_.opening, "lines": model.schema_.lines}
    return Exportable(
        model.kind, model.executor_, metadata, importable=True, aliases={"recurrent": ""}
    )


def feed(model: LanguageModel, inputs: Any) -> Feed:
    prompts = listed_examples(inputs)
    return feed_tokens(Ragged.of(list(map(model.writer(*prompts).context, prompts))))
