"""Dates with the month names of other languages, rewritten with English ones."""

import re
from functools import cache

import pandas as pd

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_LANGUAGES = (
    *("de", "de_AT", "fr", "es", "it", "pt", "nl", "ca", "sv", "da", "nb", "fi", "pl", "cs"),
    *("sk", "hr", "sl", "hu", "ro", "tr", "id", "ru", "uk", "bg", "el"),
)
_WORD = re.compile(r"[^\W\d_]{3,}(?:-feira)?")
_BETWEEN_PARTS = r"\b(?:del?|le|den|г|р|r)\b|(?<=\d)(?:er|º|°)"
_WITH_YEAR = re.compile(
    r"[^\W\d_]{3}.*\b(?:19|20)\d\d\b|^(?:19|20)\d\d\b|^\d\d?\W.*\W\d\d$|[-.]\d\d$"
)


def in_english(days: pd.Series) -> pd.Series:
    """Lower-case dates, translated if the languages that know all their words agree on them."""
    words = {word for day in days if _WITH_YEAR.search(day) for word in _WORD.findall(day)}
    words -= {"del", "den"}
    if not 0 < len(words) <= 24:
        return days
    known = [names for names in map(_names, _LANGUAGES) if words <= names.keys()]
    if len({tuple(names[word] for word in words) for names in known}) != 1:
        return days
    days = days.str.replace(re.compile(_BETWEEN_PARTS), "", regex=True)
    return days.str.replace(_WORD, lambda word: known[0].get(word[0], word[0]), regex=True)


@cache
def _names(language: str) -> dict[str, str]:
    """The English for each month, and nothing for each day of the week."""
    from babel.dates import get_day_names, get_month_names

    names = {}
    for get, english in (get_day_names, [""] * 7), (get_month_names, ["", *MONTHS]):
        for width in ("wide", "abbreviated"):
            for context in ("format", "stand-alone"):
                for number, name in get(width, context, language).items():
                    for word in _WORD.findall(name.lower())[-1:]:
                        names[word] = english[number]
    # Programs often cut a name to three letters, which the language itself may not do.
    months = [(word[:3], month) for word, month in names.items() if month]
    cut = dict(months)
    return {
        start: cut[start] for start in cut if len({m for s, m in months if s == start}) == 1
    } | names
