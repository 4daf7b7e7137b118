"""The two ways in which greycells fails on purpose, and how its messages name an option."""

import shlex
from contextvars import ContextVar

on_command_line = ContextVar("on_command_line", default=False)


class InputError(ValueError):
    """Something that the user gave is wrong. The message names the cause, the place and the fix."""


class TrainingError(RuntimeError):
    """Training could not go on."""


def spelled(option: str, value: object = None) -> str:
    """An option as the caller writes it: `--every day` in a shell, `every='day'` in Python."""
    if not on_command_line.get():
        return f"{option}=" if value is None else f"{option}={value!r}"
    flag = "--" + option.replace("_", "-")
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"
