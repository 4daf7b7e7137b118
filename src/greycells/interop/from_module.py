"""Import a whole PyTorch module by tracing its forward pass, and check the result against it."""

import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import torch

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.interop.from_onnx.file import OnnxFile
from greycells.interop.from_onnx.whole_graph import whole_graph
from greycells.models.network import Network

MOST_AXES = 4
TOLERANCE = 1e-4  # as a share of the largest output, or of 1

Run = tuple[Array, list[Array]]  # an input, and every tensor that the module gave for it


def traced_network(module: torch.nn.Module, example: Any, **options: Any) -> Network:
    """PyTorch records the pass as ONNX, in which every axis that may have another size is free."""
    example = _as_tensor(module, example)
    with _evaluating(module), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        try:
            runs = [_run(module, example)]
        except Exception as error:
            raise InputError(f"The module cannot run the example: {error}") from error
        free = []
        for axis in range(example.ndim):
            with suppress(Exception):  # a module may fail in any way at a size that it cannot take
                runs.append(_run(module, _longer(example, axis)))
                free.append(axis)
        network = _imported(module, example, free, options)
    if not any(_agrees(network, runs, order) for order in permutations(range(example.ndim))):
        raise InputError(
            f"The network that was traced from {type(module).__name__} does not give its outputs "
            "on the example and at other sizes. Its forward pass may be random, keep a state, or "
            "branch on its input. Take that out, or import its state dict."
        )
    return network


def _as_tensor(module: torch.nn.Module, example: Any) -> torch.Tensor:
    if isinstance(example, np.ndarray):
        like = next(module.parameters(), torch.zeros(0))
        dtype = like.dtype if example.dtype.kind == "f" else torch.int64
        example = torch.as_tensor(example, dtype=dtype, device=like.device)
    if not (isinstance(example, torch.Tensor) and example.numel() and example.ndim <= MOST_AXES):
        raise InputError(
            f"example must be one tensor of up to {MOST_AXES} axes, as the module is called with. "
            "For a module with several inputs, export it as ONNX and import that."
        )
    return example.detach()


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def _longer(example: torch.Tensor, axis: int) -> torch.Tensor:
    """The example, resampled along an axis so that token ids stay valid. Floats get noise too."""
    rng, size = np.random.default_rng(0), example.shape[axis]
    x = example.index_select(
        axis, torch.tensor(rng.integers(size, size=2 * size + 1)).to(example.device)
    )
    return x + torch.tensor(rng.random(tuple(x.shape))).to(x) if x.is_floating_point() else x


def _run(module: torch.nn.Module, x: torch.Tensor) -> Run:
    return x.cpu().numpy(), list(_arrays(module(x.clone())))


def _arrays(result: Any) -> Iterator[Array]:
    if isinstance(result, torch.Tensor):
        yield result.cpu().double().numpy()
    elif isinstance(result, tuple | list | dict):
        for part in result.values() if isinstance(result, dict) else result:
            yield from _arrays(part)


def _imported(
    module: torch.nn.Module, example: torch.Tensor, free: Sequence[int], options: dict[str, Any]
) -> Network:
    axes = {"x": {axis: f"axis_{axis}" for axis in free}}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "module.onnx"
        try:
            # The newer exporter unrolls some recurrent layers, and loses an LSTM's projection.
            torch.onnx.export(
                module, (example.clone(),), path, input_names=["x"], dynamic_axes=axes, dynamo=False
            )
        except Exception as error:
            raise InputError(
                f"PyTorch cannot record the forward pass of {type(module).__name__} "
                f"({error!s:.300}). Import its state dict."
            ) from error
        try:
            return whole_graph(OnnxFile(path), options=None).network(**options)
        except InputError as error:
            raise InputError(f"Cannot import {type(module).__name__}. {error}") from error


def _agrees(network: Network, runs: Sequence[Run], order: Sequence[int]) -> bool:
    """Whether the network gives the module's outputs, with the input's axes in this `order`."""
    for x, expected in runs:
        x, size = x.transpose(order), 1 if network.tokens else network.input_size
        if x.size % size:
            return False
        batch = len(x) if x.ndim > 1 and x[0].size % size == 0 else 1
        layouts = {(batch, -1, size), (1, -1, size)}  # the second has no axis for the batch
        inputs = (x.reshape(shape[:2] if network.tokens else shape) for shape in layouts)
        if not any(_is_among(network(each)[0], expected) for each in inputs):
            return False
    return True


def _is_among(ours: Any, expected: Sequence[Array]) -> bool:
    """Each of our outputs must be one of theirs, with its axes in any order."""
    return all(
        any(
            np.allclose(y.ravel(), theirs.transpose(order).ravel(), 0, TOLERANCE * largest, True)
            for theirs in expected
            if theirs.size == y.size and theirs.ndim <= MOST_AXES
            for largest in [np.abs(theirs).max(initial=1, where=np.isfinite(theirs))]
            for order in permutations(range(theirs.ndim))
        )
        for y in (ours if isinstance(ours, tuple) else [ours])
    )
