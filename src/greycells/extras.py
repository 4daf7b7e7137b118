"""The libraries that the base install leaves out."""

from importlib import import_module
from typing import Any

from greycells.errors import InputError


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which is not installed. "
            f'In your clone of greycells, run: pip install ".[{extra}]"'
        ) from error
