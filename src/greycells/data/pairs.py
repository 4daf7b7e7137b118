"""Sentences and their translations, from one file of pairs or two parallel files."""

import logging
from collections.abc import Iterator
from pathlib import Path

from greycells.data.corpus import Corpus
from greycells.data.tables import Table, read_table
from greycells.errors import InputError

Pairs = tuple[list[str], list[str]]

_TABLE_SUFFIXES = (".csv", ".csv.gz", ".xlsx")

logger = logging.getLogger("greycells")


def read_pairs(
    path: str | Path,
    target: str | Path | None = None,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Pairs:
    """Sources and targets: the first two columns of `path`, or its lines and those of `target`."""
    if target is not None:
        pairs = _parallel(*(Corpus.from_paths([file], encoding) for file in (path, target)))
    elif _is_table(path, sheet):
        pairs = _first_columns(read_table(path, encoding=encoding, sheet=sheet))
    else:
        pairs = _tab_separated(Corpus.from_paths([path], encoding))
    if halves := [pair for pair in zip(*pairs, strict=True) if not all(pair)]:
        logger.warning("%s has %d half-blank pair(s), such as %r.", path, len(halves), halves[0])
    return pairs


def read_sources(
    path: str | Path, *, encoding: str | None = None, sheet: str | None = None
) -> Iterator[str]:
    """What to translate: a table's first column, or each line up to any tab."""
    if not _is_table(path, sheet):
        return (line.partition("\t")[0] for line in Corpus.from_paths([path], encoding).lines())
    table = read_table(path, encoding=encoding, sheet=sheet)
    logger.info("Translating from column %r.", table.columns[0])
    return iter(table.texts(table.columns[0]))


def _is_table(path: str | Path, sheet: str | None) -> bool:
    return sheet is not None or str(path).lower().endswith(_TABLE_SUFFIXES)


def _parallel(source: Corpus, target: Corpus) -> Pairs:
    sources, targets = _sentences(source), _sentences(target)
    if len(sources) != len(targets):
        raise InputError(
            f"{source.name} has {len(sources):,} lines but {target.name} has {len(targets):,}. "
            "Parallel files need a sentence and its translation on the same line of each."
        )
    return sources, targets


def _sentences(corpus: Corpus) -> list[str]:
    """Every line up to the last that is not blank."""
    lines = [line.strip() for line in corpus.lines()]
    while not lines[-1]:
        lines.pop()
    return lines


def _first_columns(table: Table) -> Pairs:
    if len(table.columns) < 2:
        raise InputError(
            f"{table.name} has only one column. Put the translations in a second column, "
            "or give them as a second file."
        )
    source, target = table.columns[:2]
    logger.info("Translating from column %r to column %r.", source, target)
    return table.texts(source), table.texts(target)


def _tab_separated(corpus: Corpus) -> Pairs:
    """Quotation marks belong to the sentences, so a line is cut at its tabs and nothing else."""
    sources, targets = [], []
    for number, line in enumerate(corpus.lines(), start=1):
        if not line.strip():
            continue
        if "\t" not in line:
            raise InputError(
                f"{corpus.name}, line {number}, has no tab: {line[:60]!r}. Put a tab between a "
                "sentence and its translation, or give the translations as a second file."
            )
        source, target, *_ = line.split("\t")
        sources.append(source.strip())
        targets.append(target.strip())
    return sources, targets
