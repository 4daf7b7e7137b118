"""The classifier's export, which gives the probability of each of its `labels`."""

from typing import Any

from greycells.exports.exportable import Exportable
from greycells.exports.feeding import Feed
from greycells.tasks.classify.model import Classifier
from greycells.tasks.supervised.exporting import channel_metadata, feed_items, input_metadata


def exportable(model: Classifier) -> Exportable:
    metadata = input_metadata(model.reader_) | {"labels": model.schema_.classes}
    metadata |= {"multilabel": True} if model.multilabel_ else {}
    return Exportable(model.kind, model.executor_, metadata | channel_metadata(model.layout_))


def feed(model: Classifier, inputs: Any) -> Feed:
    return feed_items(model.reader_, model.executor_.graph, inputs)
