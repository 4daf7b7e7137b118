"""A user's own cell or network, from their Python file."""

import inspect
import runpy
import traceback
from pathlib import Path
from typing import Any

from greycells.graph.mistakes import located
from greycells.graph.node import CellError


def defined_in(path: Path, function: str, kind: type, noun: str) -> Any:
    """Run a user's Python file, and take a plain function from it, or one of this kind."""
    if not path.is_file():
        raise CellError(f"There is no file {path}. Write the {noun} as file.py:function.")
    try:
        names = runpy.run_path(str(path))
    except CellError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise located(f"{type(error).__name__}: {error}", (str(path), line or 1)) from error
    found = names.get(function)
    if not (inspect.isfunction(found) or isinstance(found, kind)):
        others = ", ".join(name for name, value in names.items() if isinstance(value, kind))
        raise CellError(f"{path} has no {noun} {function!r}. Its {noun}s: {others or 'none'}.")
    return found
