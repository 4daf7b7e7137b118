"""Cut long logs into windows, so that training and prediction take bounded memory."""

from collections.abc import Callable, Sequence

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.backends.sequences import Sequences
from greycells.data.batches import Spans, windows_of
from greycells.data.ragged import Ragged
from greycells.tasks.tag.steps import UNLABELLED
from greycells.training.ensemble import CHUNK, FOLDS, Examples, HeldOut, Which

SHORTEST, LONGEST = 128, 512  # steps of a window in training
OVERLAP = 8  # windows that a step is in
FEWEST_SERIES, BLOCKS = 3, 40  # with fewer series, they are cut into about so many blocks
PIECE, MARGIN = 2_048, 512  # steps at a time, in validation and for a bidirectional network
MOST_VALIDATED = 40_000  # steps, for each member


def run_length(tags: Indices) -> int:
    """How long a tag lasts, on average."""
    labelled = tags[tags != UNLABELLED]
    return len(labelled) // (1 + int(np.count_nonzero(np.diff(labelled))))


def window_size(series: Sequences, tags: Indices) -> int:
    """Long enough to see a tag change. Short series stay whole."""
    if series.steps <= LONGEST:
        return series.steps
    return int(np.clip(2 * run_length(tags), SHORTEST, LONGEST))


def in_windows(inputs: Ragged, tags: Indices) -> Examples:
    """Consecutive windows. A group of them is a series, which validation holds out whole.

    Where that would hide all of a tag's steps, or there are too few, a group is a block of one.
    """
    series, size = inputs.sequences, window_size(inputs.sequences, tags)
    parts = Spans(tags, series.starts, series.lengths)
    seen = np.concatenate([np.unique(own) for own in Ragged(tags, series).split()])
    is_confined = (np.bincount(seen[seen != UNLABELLED]) == 1).any()
    if series.batch < FEWEST_SERIES or (is_confined and series.batch < BLOCKS):
        parts = parts.cut(max(series.positions // BLOCKS, size))
    windows = parts.cut(size)
    return _examples(inputs.values, windows, parts.starts.searchsorted(windows.starts, "right") - 1)


def overlapping(examples: Examples) -> Examples:
    """The windows to learn from, which begin at many more places."""
    size, parts = examples.inputs.sequences.steps, _groups(examples)
    return _labelled(examples, parts, windows_of(parts, size, max(1, size // OVERLAP)))


def hold_out_groups(
    training: Examples, examples: Examples, valid: Examples | None, members: int, seed: int
) -> tuple[Sequence[Which], HeldOut]:
    """Each member's share of the `training` windows, and long pieces to validate it on."""
    parts = _groups(valid or examples)
    pieces = _labelled(valid or examples, parts, parts.cut(PIECE))
    assert training.groups is not None and pieces.groups is not None
    groups = np.random.default_rng([seed, 2]).permutation(np.unique(pieces.groups))
    is_split, shares, which = valid is None and len(groups) >= FEWEST_SERIES, [], []
    for member in range(members):
        fold = groups[member % len(groups) :: FOLDS]
        shares.append(np.flatnonzero(~(np.isin(training.groups, fold) & is_split)))
        own = np.flatnonzero(np.isin(pieces.groups, fold) | (not is_split))
        which.append(own[:: pieces.lengths(own).sum() // MOST_VALIDATED + 1])
    return shares, HeldOut(pieces, which, examples, valid is None and not is_split)


def in_pieces(forward: Callable[[Examples], Array], inputs: Ragged) -> Array:
    """A bidirectional network's outputs. It reads a long series in pieces, each with margins."""
    series = inputs.sequences
    if series.steps <= CHUNK:
        return forward(Examples(inputs))
    pieces = Spans(np.empty(0), series.starts, series.lengths).cut(PIECE)
    owners = series.starts.searchsorted(pieces.starts, "right") - 1
    ends = pieces.starts + pieces.lengths
    before = np.minimum(MARGIN, pieces.starts - series.starts[owners])
    after = np.minimum(MARGIN, (series.starts + series.lengths)[owners] - ends)
    read = Sequences(pieces.starts - before, before + pieces.lengths + after, 1)
    outputs = np.split(forward(Examples(Ragged(inputs.values, read))), np.cumsum(read.lengths)[:-1])
    each = zip(outputs, before, pieces.lengths, strict=True)
    return np.concatenate([own[skipped:][:length] for own, skipped, length in each])


def _groups(examples: Examples) -> Spans:
    """The stretch that each group's consecutive windows cover."""
    assert examples.groups is not None
    windows, firsts = examples.inputs.sequences, np.unique(examples.groups, return_index=True)[1]
    lengths = np.add.reduceat(windows.lengths, firsts)
    return Spans(examples.answers.values, windows.starts[firsts], lengths)


def _labelled(examples: Examples, parts: Spans, spans: Spans) -> Examples:
    """Those of the spans that have a tag, each in the group of the part that it lies in."""
    counts = np.append(0, np.cumsum(spans.ids != UNLABELLED))
    spans = spans[counts[spans.starts + spans.lengths] > counts[spans.starts]]
    groups = parts.starts.searchsorted(spans.starts, "right") - 1
    return _examples(examples.inputs.values, spans, groups)


def _examples(values: Array, spans: Spans, groups: Which) -> Examples:
    """They share the log's arrays, however much they overlap."""
    sequences = Sequences(spans.starts, spans.lengths, 1)
    return Examples(Ragged(values, sequences), Ragged(spans.ids, sequences), groups)
