"""What the exports of the classifier and the regressor share: how their inputs are prepared."""

from typing import Any

from greycells.data.ragged import Ragged
from greycells.data.word_features import Words
from greycells.exports.feeding import Feed, feed_numbers, feed_samples, feed_words
from greycells.networks.graph import Graph
from greycells.readers.example_layout import ExampleLayout
from greycells.storage.structs import to_plain
from greycells.tasks.exporting import listed_examples
from greycells.tasks.supervised.reading import Reader, as_items
from greycells.tasks.supervised.sound import samples_of


def input_metadata(reader: Reader) -> dict[str, Any]:
    """The graph has what there is to know of numbers."""
    if reader.sound:
        return {"sample_rate": reader.sample_rate}
    return {"words": to_plain(reader.words)} if reader.words else {}


def channel_metadata(layout: ExampleLayout | None) -> dict[str, Any]:
    return {"channels": layout.channels} if layout and layout.channels else {}


def feed_items(reader: Reader, graph: Graph, inputs: Any) -> Feed:
    items = as_items(listed_examples(inputs))
    if mel := reader.sound:
        return feed_samples(Ragged.of([samples_of(item, mel)[:, None] for item in items]))
    encoded = reader.encode(items)  # which checks numbers too
    return (
        feed_words(encoded) if isinstance(encoded, Words) else feed_numbers(graph, Ragged.of(items))
    )
