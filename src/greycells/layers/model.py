"""What every layer, imported network and task can do, through packages that lie above them."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any


class Model:
    def inspect(self, *inputs: Any, **options: Any) -> Any:
        """A report on the gates, memory and gradients, to `save` or to show in a notebook."""
        return resolve_name("greycells.inspector:inspect")(self, *inputs, **options)

    def export(self, path: str | Path) -> None:
        """Write the network as an ONNX file."""
        resolve_name("greycells.interop:export")(self, path)
