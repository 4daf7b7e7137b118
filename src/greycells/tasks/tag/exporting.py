"""The tagger's export, which gives each word or step a score for each of its `labels`."""

from typing import Any

from greycells.exports.exportable import Exportable
from greycells.exports.feeding import Feed, feed_words
from greycells.storage.structs import to_plain
from greycells.tasks.exporting import listed_examples
from greycells.tasks.supervised.exporting import channel_metadata, feed_items
from greycells.tasks.tag.model import Tagger, lists_of_strings


def exportable(model: Tagger) -> Exportable:
    words = {"words": to_plain(model.schema_.words)} if model.schema_.words else {}
    metadata = words | {"labels": model.tags_}
    metadata |= channel_metadata(model.layout_.log if model.layout_ else None)
    return Exportable(model.kind, model.executor_, metadata)


def feed(model: Tagger, inputs: Any) -> Feed:
    if model.schema_.numbers:
        return feed_items(model.reader_, model.executor_.graph, inputs)
    sentences = lists_of_strings(listed_examples(inputs), "inputs")
    return feed_words(model.words_.encode(sentences))
