"""Why a model cannot stream."""

from greycells.errors import InputError


def bidirectional(subject: str) -> InputError:
    return InputError(
        f"{subject} is bidirectional: it reads each sequence from its end too, so it cannot "
        "stream. Give it whole sequences, or use a network of one direction."
    )
