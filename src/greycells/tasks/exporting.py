"""A task's export, and the arrays that it reads, by way of the `exporting.py` in its folder."""

from collections.abc import Iterable, Sized
from typing import Any

from greycells.data.tokenizers import Tokenizer
from greycells.errors import InputError
from greycells.exports.feeding import Feed
from greycells.models.network import Network
from greycells.tasks.registry import TASKS
from greycells.tasks.task import Task


def onnx_inputs(model: Task | Network, inputs: Any = None) -> Feed:
    """By name, the inputs of a model's export for what its `predict` would be given."""
    if not isinstance(model, Task):
        raise InputError("A network's input needs no preparing. Pass it as x.")
    model.info()  # which refuses a model that has not been fitted
    if (own := TASKS[model.kind].optional("exporting")) is None:
        raise InputError(
            f"A {type(model).__name__}'s export reads what its network_ is called with."
        )
    feed: Feed = own.feed(model, inputs)
    return feed


def listed_examples(inputs: Any) -> Any:
    is_many = isinstance(inputs, Iterable) and not isinstance(inputs, str)
    if is_many and not isinstance(inputs, Sized):
        inputs = list(inputs)
    if not (is_many and len(inputs)):
        raise InputError("inputs must be a list of examples, at least one. For one, pass [item].")
    return inputs


def tokenizer_metadata(tokenizer: Tokenizer, prefix: str = "") -> dict[str, Any]:
    vocabulary = [tokenizer.decode([i]) or tokenizer.label(i) for i in range(tokenizer.size)]
    return {
        f"{prefix}vocabulary": vocabulary,
        f"{prefix}tokenizer": tokenizer.to_json(),
        f"{prefix}banned": list(map(int, tokenizer.unsampleable)),
    }
