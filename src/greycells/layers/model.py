"""What every layer, imported network and task can do, through packages that lie above them."""

from pkgutil import resolve_name
from typing import Any

from greycells.errors import InputError


class Model:
    def stream(self, **options: Any) -> Any:
        """Run a sample at a time. Only a causal network can, and it overrides this."""
        raise bidirectional(f"A {type(self).__name__}")

    def inspect(self, *inputs: Any, **options: Any) -> Any:
        """A report on the gates, memory and gradients, to `save` or to show in a notebook."""
        return resolve_name("greycells.inspector:inspect")(self, *inputs, **options)


def bidirectional(subject: str) -> InputError:
    return InputError(
        f"{subject} is bidirectional: it reads each sequence from its end too, so it cannot "
        "stream. Give it whole sequences, or use a network of one direction."
    )
