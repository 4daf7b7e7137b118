"""Lay tokens out on a plane by their embeddings, and find each one's nearest neighbours."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.inspector.activations import norms

MOST_TOKENS, NEIGHBOURS = 3_000, 8
MOST_PAIRS = 12_000_000


def embedding_map(
    table: Array,
    label: Callable[[int], str],
    used: Sequence[int] | Array = (),
    hidden: Sequence[int] = (),
) -> dict[str, Any] | None:
    """Of a large vocabulary, the map has the tokens `used` and then the first.

    Neighbours are by cosine, and come from all of the vocabulary but its `hidden` markers.
    """
    tokens = np.setdiff1d(np.arange(len(table)), hidden)
    if len(tokens) < 2:
        return None
    room = min(MOST_TOKENS, MOST_PAIRS // len(tokens))
    shown = np.argsort(~np.isin(tokens, used), kind="stable")[:room]
    directions = np.nan_to_num(table[tokens] / norms(table[tokens])[:, None]).astype(np.float32)

    distances = 1 - directions[shown] @ directions.T
    distances[np.arange(len(shown)), shown] = np.inf
    count = min(NEIGHBOURS, len(tokens) - 1)
    nearest = np.argpartition(distances, range(count), axis=1)[:, :count]
    labelled = list(dict.fromkeys([*shown.tolist(), *nearest.ravel().tolist()]))
    place = {token: index for index, token in enumerate(labelled)}
    return {
        "labels": [label(int(tokens[token])) for token in labelled],
        "points": _principal_plane(directions[shown]),
        "neighbours": [[place[token] for token in row] for row in nearest.tolist()],
        "distances": np.take_along_axis(distances, nearest, axis=1),
        "vocabulary": len(tokens),
    }


def _principal_plane(vectors: Array) -> Array:
    centred = np.pad(vectors - vectors.mean(axis=0), ((0, 0), (0, 1)))  # so there are two axes
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
