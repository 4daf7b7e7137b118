"""How an importer says what it does not support, and where in the file that is."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from greycells.errors import InputError
from greycells.graph.node import CellError


@contextmanager
def at(place: str) -> Iterator[None]:
    """Name the layer or the node in any `InputError` that is raised within."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {place}: {without_line(error)}") from error


def without_line(error: BaseException) -> BaseException:
    """Tracing names the line that caused an error, which here would be the importer's own."""
    return (isinstance(error, CellError) and error.is_located and error.__cause__) or error


def is_caused_by(error: BaseException | None, kind: type[Exception]) -> bool:
    """Whether the error is of this kind, or was before `at` named its place."""
    return error is not None and (isinstance(error, kind) or is_caused_by(error.__cause__, kind))


def refuse_all(unsupported: Sequence[str], fix: str = "") -> None:
    """One error for all of a file's unsupported layers and settings, if it has any."""
    if unsupported:
        listed = "; ".join(dict.fromkeys(unsupported))
        raise InputError(f"These are not supported: {listed}. {fix}".rstrip())
