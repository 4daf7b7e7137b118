"""Dates with the month names of other languages, rewritten with English ones."""

import re
from functools import cache
from pathlib import Path

import pandas as pd

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_LONGEST_DATE = 100  # characters
_WORD = re.compile(r"[^\W\d_]{3,}(?:-feira)?")
_BETWEEN_PARTS = r"\b(?:del?|le|den|г|р|r)\b|(?<=\d)(?:er|º|°)"
_WITH_YEAR = re.compile(
    r"[^\W\d_]{3}.*\b(?:19|20)\d\d\b|^(?:19|20)\d\d\b|^\d\d?\W.*\W\d\d$|[-.]\d\d$"
)


def in_english(days: pd.Series) -> pd.Series:
    """Lower-case dates, translated if the languages that know all their words agree on them."""
    dated = (day for day in days if len(day) <= _LONGEST_DATE and _WITH_YEAR.search(day))
    words = {word for day in dated for word in _WORD.findall(day)}
    words -= {"del", "den"}
    if not 0 < len(words) <= 24:
        return days
    known = [names for names in _languages() if words <= names.keys()]
    if len({tuple(names[word] for word in words) for names in known}) != 1:
        return days
    days = days.str.replace(re.compile(_BETWEEN_PARTS), "", regex=True)
    return days.str.replace(_WORD, lambda word: known[0].get(word[0], word[0]), regex=True)


@cache
def _languages() -> list[dict[str, str]]:
    lines = Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines()
    return [_names(*line.split(";")[1:]) for line in lines if not line.startswith("#")]


def _names(*spellings: str) -> dict[str, str]:
    """The English for each month, and nothing for each day of the week."""
    names = dict.fromkeys(spellings[-1].split(), "")
    for english, words in zip(MONTHS, spellings, strict=False):
        names |= dict.fromkeys(words.split(), english)
    # Programs often cut a name to three letters, which the language itself may not do.
    months = [(word[:3], month) for word, month in names.items() if month]
    cut = dict(months)
    return {
        start: cut[start] for start in cut if len({m for s, m in months if s == start}) == 1
    } | names
