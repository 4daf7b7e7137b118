"""The transcriber's export, which gives each step's probability of each of its `labels`."""

from typing import Any

from greycells.exports.exportable import Exportable
from greycells.exports.feeding import Feed
from greycells.tasks.supervised.exporting import feed_items, input_metadata
from greycells.tasks.transcribe.model import Transcriber


def exportable(model: Transcriber) -> Exportable:
    metadata = {"labels": model.labels_, "tokens": model.schema_.tokens}
    return Exportable(model.kind, model.executor_, input_metadata(model.reader_) | metadata)


def feed(model: Transcriber, inputs: Any) -> Feed:
    return feed_items(model.reader_, model.executor_.graph, inputs)
