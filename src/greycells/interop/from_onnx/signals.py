"""Fourier transforms and resampling, as products with fixed matrices and as index maps."""

from typing import Any

import numpy as np

from greycells.errors import InputError
from greycells.interop.from_onnx.calls import Call, constant, rule
from greycells.interop.symbolic.functions import is_time, matmul
from greycells.interop.symbolic.symbol import Value, moved
from greycells.interop.symbolic.windows import Window, taps


def _transformed(call: Call, x: Value, basis: Any, parts: int = 2) -> Value:
    """(..., n, 1 or 2) real or complex numbers times a complex (n, bins) matrix."""
    rows = np.stack([basis, 1j * basis][: x.shape[-1]], axis=1).reshape(-1, basis.shape[1])
    matrix = np.stack([rows.real, rows.imag][:parts], axis=-1).reshape(len(rows), -1)
    call.budget.spend("Its product", [x.size * matrix.shape[1] // 256])
    call.check_size(*x.shape[:-2], matrix.shape[1])
    y = matmul(x.reshape(*x.shape[:-2], -1), matrix.astype(np.float32))
    return y.reshape(*y.shape[:-1], -1, parts)


def _dft_matrix(call: Call, inputs: int, outputs: int, length: int) -> Any:
    call.budget.spend("Its matrix", (inputs, outputs, 8))
    return np.exp(-2j * np.pi * np.outer(range(inputs), range(outputs)) / length)


@rule("DFT")
def _dft(call: Call, x: Value, length: Value = None, axis: Value = None) -> Value:
    axis = call.argument("axis", axis, -2 if call.file.opset >= 20 else 1) % x.ndim
    is_inverse, is_half, size = call("inverse"), call("onesided"), x.shape[axis]
    is_to_real = is_inverse and is_half
    length = call.argument("dft_length", length, 2 * size - 2 if is_to_real else size)
    inputs = min(size, length // 2 + 1 if is_to_real else length)
    basis = _dft_matrix(
        call, inputs, length // 2 + 1 if is_half and not is_inverse else length, length
    )
    if is_inverse:
        basis = basis.conj() / length
    if is_to_real:  # each frequency stands for its mirror image too
        basis[1 : (length + 1) // 2] *= 2
    y = _transformed(call, moved(x, axis, -2)[..., :inputs, :], basis, 1 if is_to_real else 2)
    return moved(y, -2, axis)


@rule("STFT")
def _stft(call: Call, x: Value, step: Value, window: Value = None, length: Value = None) -> Value:
    length = call.argument("frame_length", length) or len(window)
    x = x.reshape(*x.shape[:2], -1).swapaxes(1, 2)
    frames = taps(call.budget, x, [Window(length, constant("frame_step", step).item())])
    frames = frames.transpose(0, 2, 3, 1)
    basis = _dft_matrix(call, length, length // 2 + 1 if call("onesided", 1) else length, length)
    if window is not None and window.shape != (length,):
        raise InputError(f"Its window is {window.shape}, but a frame is {length} long.")
    if isinstance(window, np.ndarray):
        return _transformed(call, frames, basis * window[:, None])
    return _transformed(call, frames if window is None else frames * window[:, None], basis)


_ROUNDINGS = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_COORDINATES = "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"


@rule("Resize")
def _resize(call: Call, x: Value, *operands: Value) -> Value:
    is_old = call.file.opset < 11
    scales, sizes = (*operands[not is_old :], None, None)[:2]
    mode, axes = call.one_of("mode", "nearest", "linear"), call("axes", range(x.ndim))
    coordinates = call.one_of("coordinate_transformation_mode", *_COORDINATES[2 * is_old :])
    rounded: Any = _ROUNDINGS[call.one_of("nearest_mode", *list(_ROUNDINGS)[2 * is_old :])]
    call.one_of("antialias", 0)
    call.one_of("keep_aspect_ratio_policy", "stretch")
    for unused in "cubic_coeff_a", "exclude_outside", "extrapolation_value":
        call(unused)
    for place, axis in enumerate(axes):
        size = x.shape[axis]
        count = None if sizes is None else int(constant("sizes", sizes)[place])
        scale = float(constant("scales", scales)[place]) if count is None else count / size
        if scale == 1:
            continue
        if is_time(x, axis):
            raise InputError("It changes the number of steps of time.")
        call.budget.spend("Its result", (x.size // size, count := count or int(size * scale), 2))
        at: Any = (np.arange(count) + 0.5) / scale - 0.5
        if coordinates == "asymmetric":
            at = np.arange(count) / scale
        elif coordinates != "half_pixel" and (count == 1 or coordinates == "align_corners"):
            at = np.arange(count) * (size - 1) / max(count - 1, 1)
        at = (rounded(at) if mode == "nearest" else at).clip(0, size - 1)
        x, below = moved(x, axis, -1), at.astype(int)
        y = x[..., below]
        if mode == "linear":
            y = y + (x[..., np.minimum(below + 1, size - 1)] - y) * (at - below)
        x = moved(y, -1, axis)
    return x
