"""A user's own cell, from their Python file."""

import inspect
import runpy
import traceback
from pathlib import Path

from greycells.graph.cell import Cell, located
from greycells.graph.node import CellError
from greycells.graph.tracing import cell


def cell_from_file(path: Path, function: str) -> Cell:
    """Run a user's Python file, and take one of its cells."""
    if not path.is_file():
        raise CellError(f"There is no file {path}. Write the cell as file.py:function.")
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
    if inspect.isfunction(found):
        return cell(found)
    if not isinstance(found, Cell):
        cells = ", ".join(name for name, value in names.items() if isinstance(value, Cell))
        raise CellError(f"{path} has no cell {function!r}. Its cells: {cells or 'none'}.")
    return found
