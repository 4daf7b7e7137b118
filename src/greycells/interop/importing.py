"""Open another library's file as a `Network`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from greycells.errors import InputError, spelled
from greycells.extras import require
from greycells.interop.from_nam import read_nam
from greycells.interop.from_rtneural import is_rtneural, read_rtneural
from greycells.interop.from_state_dict import StateDictOptions, files, read_state_dict
from greycells.interop.layers import Imported
from greycells.interop.limits import MAX_BYTES, check_count
from greycells.models.network import Network

_STATE_DICTS = {
    **dict.fromkeys((".pt", ".pth", ".tar", ".ckpt", ".bin"), files.read_pickle),
    ".safetensors": files.read_safetensors,
}
_JSON = ".json", ".aidax", ".nam"
_KERAS = ".keras", ".h5", ".hdf5"
_SUFFIXES = (*_STATE_DICTS, *_JSON, *_KERAS, ".onnx")


def import_model(
    path: str | Path,
    *,
    cell: str | None = None,
    skip: bool = False,
    activation: str | Sequence[str] | None = None,
    order: Sequence[str] | None = None,
    last_step: bool = False,
    readout: str | None = None,
    ignore: str | Sequence[str] | None = None,
    node: str | None = None,
    state: Mapping[str, str] | None = None,
    fix: Mapping[str, Any] | None = None,
    shape: Mapping[str, Sequence[int]] | None = None,
    threads: int | None = None,
    precision: str = "float32",
) -> Network:
    """The network in a file of PyTorch, Keras, ONNX, NAM or RTNeural. Nothing in it is run.

    For a state dict, which does not say:
    cell:       "rnn" or "rnn_relu"
    skip:       whether the input is added to the output
    activation: what comes between a dense layer and the next layer; or a list, of what follows each
    order:      the modules' names, from the input to the output
    last_step:  whether the dense layers read only the last step of a network of one direction
    readout:    what they read of a bidirectional one: "last_output" or "final_state"
    ignore:     keys or whole modules to leave out

    For ONNX, each by the names of the graph's inputs:
    state: the output that is an input's next value; inferred where only one pairing fits
    fix:   the value of an input that is constant
    shape: an input's shape, where the graph leaves any of it free

    Or `node` takes one recurrent node by name; `onnx_nodes` lists them.
    """
    path, options = (
        Path(path),
        StateDictOptions(cell, skip, activation, order, last_step, readout, ignore),
    )
    for_onnx = {"node": node, "state": state, "fix": fix, "shape": shape}
    for_onnx = {name: value for name, value in for_onnx.items() if value is not None}
    with _reading(path):
        return _read(path, options, for_onnx).network(threads=threads, precision=precision)


def onnx_nodes(path: str | Path) -> list[dict[str, Any]]:
    """Each recurrent node's `name`, `operator`, `direction`, `input_size` and `hidden_size`."""
    with _reading(path := Path(path)):
        if path.suffix.lower() != ".onnx":
            raise InputError("Only an .onnx file has nodes to list.")
        require("onnx", "onnx")
        from greycells.interop.from_onnx.nodes import listed

        return listed(path)


def _read(path: Path, options: StateDictOptions, for_onnx: dict[str, Any]) -> Imported:
    suffix = path.suffix.lower()
    if for_onnx and suffix != ".onnx":
        raise InputError(f"It is not an .onnx file. Leave out {spelled(min(for_onnx))}.")
    if suffix in _STATE_DICTS:
        return read_state_dict(_STATE_DICTS[suffix](path), options)
    document: Any = files.read_json(path) if suffix in _JSON else None
    if suffix == ".json" and not is_rtneural(document):
        return read_state_dict(files.state_dict_in(document), options)
    if given := [name for name, value in vars(options).items() if value]:
        raise InputError(f"It describes its whole network. Leave out {spelled(given[0])}.")
    if suffix in _JSON:
        return read_nam(document) if suffix == ".nam" else read_rtneural(document)
    if suffix in _KERAS:
        require("h5py", "keras")
        from greycells.interop.from_keras import read_keras

        return read_keras(path)
    require("onnx", "onnx")
    from greycells.interop import from_onnx

    return from_onnx.read_onnx(path, **for_onnx)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Name the file in any error. Five libraries parse these files, and each fails its own way."""
    try:
        if not path.is_file():
            raise InputError("There is no such file. Check the path.")
        if path.suffix.lower() not in _SUFFIXES:
            raise InputError(f"Its name must end with one of {', '.join(_SUFFIXES)}.")
        check_count("bytes", path.stat().st_size, MAX_BYTES)
        with np.errstate(all="ignore"):  # a weight that is not finite is refused by name
            yield
    except InputError as error:
        raise InputError(f"Cannot import {path}. {_printable(error)}") from error
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except MemoryError as error:
        raise InputError(f"Cannot import {path}. There is not enough memory for it.") from error
    except Exception as error:
        raise InputError(
            f"Cannot import {path}. It is damaged, or is not the {path.suffix} file that its name "
            f"says ({type(error).__name__}: {_printable(error):.120}). Check it, or save it again."
        ) from error


def _printable(error: Exception) -> str:
    """Messages quote the file, whose control characters must not reach a terminal."""
    return "".join(c if c.isprintable() else " " for c in str(error)[:2_000])
