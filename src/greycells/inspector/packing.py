"""The report's numbers as the page carries them: JSON, and one compressed block of arrays."""

import base64
import zlib
from typing import Any, NamedTuple

import numpy as np

from greycells.backends.protocol import Array

TRACES = "strands"  # the key of the layers' traces in `Report.data`, which programs rely on
ROOM = 10_000_000  # bytes of gates and states, which base64 makes a third longer
FEW_VALUES = 1_500_000


class Packed(NamedTuple):
    tree: Any  # with a reference in place of each array
    block: str
    levels: int  # to which each unit's range was rounded


def packed(data: dict[str, Any]) -> Packed:
    bits = _bits(data[TRACES])
    traces = [
        trace
        | {
            "tokens": None,  # the page takes them from the input's
            "x": _rounded(trace["x"], bits) if trace["cell"] else None,
            "layers": [
                layer
                | {"signals": [[name, _rounded(a, bits)] for name, a in layer["signals"].items()]}
                for layer in trace["layers"]
            ],
        }
        for trace in data[TRACES]
    ]
    block = bytearray()
    tree = _referring(data | {TRACES: None, "traces": traces}, block)
    # Rounded numbers hold few repeats to search for, but they do not need all eight bits.
    compressor = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    text = base64.b64encode(compressor.compress(block) + compressor.flush()).decode()
    return Packed(tree, text, 2**bits)


def _bits(traces: list[dict[str, Any]]) -> int:
    signals = [a for s in traces for layer in s["layers"] for a in layer["signals"].values()]
    count = sum(array.size for array in signals + [s["x"] for s in traces if s["cell"]])
    return 16 if count <= FEW_VALUES else int(np.clip(8 * ROOM // count, 4, 8))


def _rounded(values: Array, bits: int) -> dict[str, Array]:
    """(time, units) as `low + codes * step`, with each unit's own range. Overflow is held in it."""
    if not np.isfinite(values).all():
        values = np.nan_to_num(values).clip(-1e38, 1e38)
    low, high = values.min(axis=0), values.max(axis=0)
    step = (high / (2**bits - 1)) - (low / (2**bits - 1))
    codes = np.rint((values - low) / np.where(step > 0, step, 1)).clip(0, 2**bits - 1)
    return {"codes": codes.astype(np.uint16 if bits > 8 else np.uint8), "low": low, "step": step}


def _referring(value: Any, block: bytearray) -> Any:
    if isinstance(value, dict):
        return {key: _referring(item, block) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_referring(item, block) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    if not isinstance(value, np.ndarray):
        return value
    block += bytes(-len(block) % 8)
    reference = {"$array": value.dtype.name, "offset": len(block), "shape": value.shape}
    block += value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes()
    return reference
