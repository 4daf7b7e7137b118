"""The tagger's export, which gives each word a score for each of its `labels`."""

from typing import Any

from greycells.exports.exportable import Exportable
from greycells.exports.feeding import Feed, feed_words
from greycells.storage.structs import to_plain
from greycells.tasks.exporting import listed_examples
from greycells.tasks.tag.model import Tagger, lists_of_strings


def exportable(model: Tagger) -> Exportable:
    metadata = {"words": to_plain(model.schema_.words), "labels": model.tags_}
    return Exportable(model.kind, model.executor_, metadata)


def feed(model: Tagger, inputs: Any) -> Feed:
    sentences = lists_of_strings(listed_examples(inputs), "inputs")
    return feed_words(model.schema_.words.encode(sentences))
