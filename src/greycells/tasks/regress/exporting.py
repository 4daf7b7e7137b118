"""The regressor's export, which gives values in the targets' units, or an effect's sound."""

from typing import Any

import numpy as np

from greycells.exports.exportable import Exportable
from greycells.exports.feeding import Feed
from greycells.tasks.regress.model import Regressor
from greycells.tasks.supervised.exporting import channel_metadata, feed_items, input_metadata


def exportable(model: Regressor) -> Exportable:
    rate, members = model.sample_rate_, range(model.hyperparameters_.members)
    metadata = input_metadata(model.reader_) | channel_metadata(model.layout_)
    return Exportable(
        model.kind,
        model.executor_,
        metadata | ({"sample_rate": rate} if rate else {}),
        aliases={f"m{index}.recurrent": f"m{index}" for index in members},
        raw_dtype=np.float32 if rate else np.float64,
    )


def feed(model: Regressor, inputs: Any) -> Feed:
    return feed_items(model.reader_, model.executor_.graph, inputs)
