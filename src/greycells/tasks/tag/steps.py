"""Tags for the steps of numeric sequences, some of which may be unlabelled.

pandas is imported where it is used, since a tagger of words has no need of it.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.errors import InputError
from greycells.tasks.classify.metrics import macro_f1
from greycells.tasks.summary import counted, listed_counts
from greycells.tasks.supervised.reading import Items, as_steps, same_length
from greycells.tasks.supervised.unseen import note_unseen, refuse_unseen

UNLABELLED = -1


def as_sequences(sequences: Any, name: str = "X") -> Items:
    if not isinstance(sequences, Iterable) or hasattr(sequences, "columns"):
        raise InputError(f"{name} must be a list of (time, features) arrays. For one, pass [x].")
    return [as_steps(item, f"{name}[{index}]") for index, item in enumerate(sequences)]


def are_numeric(sequences: Any) -> bool:
    """Whether a tagger's inputs hold numbers, by the first step that they have."""
    if not _is_indexed(sequences):
        return False
    listed = filter(_is_indexed, sequences)
    first = next(filter(len, listed), None)
    if first is None or isinstance(first, str):
        return False
    step = np.asarray(first[:1], object).ravel()
    return all(isinstance(value, int | float | np.number) for value in step)


def _is_indexed(value: Any) -> bool:
    """A list, an array or pandas' kind of either; looking into an iterator would use it up."""
    return isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0


def tagged_steps(sequences: Any, tags: Any) -> tuple[Items, list[Array]]:
    """The sequences, and for each an array of objects in which None is an unlabelled step."""
    import pandas as pd

    items = as_sequences(sequences)
    rows = [np.array(own, object) for own in (tags if isinstance(tags, Iterable) else [tags])]
    same_length(items, rows, "sequences and tags")
    for index, (item, own) in enumerate(zip(items, rows, strict=True)):
        if own.shape != item.shape[:1]:
            raise InputError(
                f"Sequence {index} has the shape {item.shape}, read as (time, features), but its "
                f"tags have {own.shape}. Give a tag for each step, or None if it is unlabelled."
            )
        own[pd.isna(own)] = None
        own[own == ""] = None
    return items, rows


def tag_names(tags: Sequence[Array]) -> list[Any]:
    """The distinct tags, in order. 1.0 is 1, since pandas makes floats of a column with blanks."""
    import pandas as pd

    found = [np.asarray(tag).item() for tag in pd.unique(np.concatenate(tags)) if tag is not None]
    names = [int(tag) if isinstance(tag, float) and tag.is_integer() else tag for tag in found]
    if len(kinds := set(map(type, names))) > 1 or kinds - {str, int, bool}:
        odd = next(tag for tag in names[::-1] if type(tag) is not type(names[0]) or len(kinds) == 1)
        raise InputError(
            f"Tags must be all strings or all whole numbers, but one is {odd!r:.60}. To predict a "
            "number for each step, train a regressor."
        )
    if len(names) < 2:
        seen = f"Every labelled step has the tag {names[0]!r}" if names else "No step has a tag"
        raise InputError(f"{seen}, so there is nothing to tell apart. Label steps of two kinds.")
    return sorted(names)


def _ids(tags: Sequence[Array], names: Sequence[Any]) -> tuple[Indices, list[Any]]:
    """Each step's place among the names; and the tags that are not there, which follow them."""
    import pandas as pd

    codes, found = pd.factorize(np.concatenate(tags))
    if not len(found):
        raise InputError("No step has a tag. Label some.")
    unseen = [tag for tag in found if tag not in names]
    index = {name: place for place, name in enumerate([*names, *unseen])}
    return np.array([*map(index.get, found), UNLABELLED], np.int32)[codes], unseen


def known_ids(tags: Sequence[Array], names: Sequence[Any]) -> Indices:
    ids, unseen = _ids(tags, names)
    refuse_unseen("tag", unseen, names)
    return ids


def scores(given: Indices, tags: Sequence[Array], names: Sequence[Any]) -> dict[str, Any]:
    wanted, unseen = _ids(tags, names)
    note_unseen("tag", unseen)
    wanted, given = wanted[wanted != UNLABELLED], given[wanted != UNLABELLED]
    return {"accuracy": float(np.mean(wanted == given)), "macro_f1": macro_f1(wanted, given)}


def described(items: Items, ids: Indices, names: Sequence[Any]) -> list[str]:
    counts = Counter(dict(zip(names, np.bincount(ids[ids != UNLABELLED]).tolist(), strict=False)))
    return [
        f"{counted(len(items), 'series', 'series')}, {counted(len(ids), 'step')} with "
        f"{counted(items[0].shape[1], 'feature')} at each; {counts.total():,} have a tag.",
        f"{counted(len(counts), 'tag')}: {listed_counts(counts)}.",
    ]
