"""What each Keras layer adds to a chain."""

import logging
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.exports.blocks import Blocks, Weights, unstacked
from greycells.exports.limits import check_count
from greycells.exports.variants import GRU_ORDERS, Variant
from greycells.interop.draft import WIDEST_SCALING, Draft, at
from greycells.interop.from_keras.settings import ACTIVATION_LAYERS, Settings, check_stock
from greycells.interop.pytorch import ORDERS
from greycells.networks.sequential import FinalOutput, Flip, Lookup

_FAMILIES = {"SimpleRNN": "rnn", "GRU": "gru", "LSTM": "lstm"}
_OF_TRAINING = ["Dropout", "SpatialDropout1D", "GaussianDropout", "GaussianNoise", "AlphaDropout"]
_OF_TRAINING += ["ActivityRegularization", "Identity"]
_FOLDERS = {
    "SimpleRNN": "simple_rnn",
    "TimeDistributed": "time_distributed",
    "BatchNormalization": "batch_normalization",
}

logger = logging.getLogger("greycells")


class _Side(NamedTuple):
    variant: Variant
    input_size: int
    returns_sequences: bool
    goes_backwards: bool
    weights: Weights


class Importer:
    """Removes from `tensors` those that it uses."""

    def __init__(self, tensors: Weights) -> None:
        self.draft, self._tensors = Draft(), tensors

    def add_all(self, layers: list[dict[str, Any]], parent: str = "layers") -> None:
        seen: Counter[str] = Counter()
        for layer in layers:
            kind, name = layer["class_name"], layer["config"].get("name")
            # A layer's tensors are filed under its class and its number, not under its name.
            folder = _FOLDERS.get(kind, kind.lower()) + (f"_{seen[kind]}" if seen[kind] else "")
            seen[kind] += 1
            with at(f"the {kind} layer {name!r}"):
                self._add(layer, f"{parent}/{folder}")

    def _add(self, layer: dict[str, Any], folder: str) -> None:
        check_stock(layer)
        if layer["class_name"] == "InputLayer":
            if len(shape := layer["config"]["batch_shape"]) > 3:
                raise InputError(f"Its shape is {shape}, but must be (batch, time, features).")
        elif layer["class_name"] == "Sequential":
            self.add_all(layer["config"]["layers"], f"{folder}/layers")
        elif layer["class_name"] in (*_FAMILIES, "RNN"):
            self._recurrent(self._side(layer, folder))
        elif layer["class_name"] not in _OF_TRAINING:
            with Settings(layer) as settings:
                self._other(settings, folder)

    def _other(self, settings: Settings, folder: str) -> None:
        match settings.kind:
            case "Embedding":
                shape = settings.take("input_dim"), settings.take("output_dim")
                table = self._tensor(folder, 0, shape)
                self.draft.embedding(table, bool(settings.take("mask_zero")))
            case "Dense":
                units, has_bias = settings.take("units"), settings.take("use_bias", True)
                bias = self._tensor(folder, 1, (units,)) if has_bias else None
                self.draft.dense(self._tensor(folder, 0, (None, units)).T, bias)
                self.draft.add(settings.activation("activation"))
            case "TimeDistributed":
                if self._has_mask:
                    raise InputError(
                        "It drops the mask of mask_zero=True, so that the padding is read. "
                        "Save the model without the mask, or without the TimeDistributed."
                    )
                inner = settings.take("layer")
                if inner["class_name"] not in ("Dense", *ACTIVATION_LAYERS, *_OF_TRAINING):
                    raise InputError(f"A {inner['class_name']} within it cannot be imported.")
                self._add(inner, f"{folder}/layer")
            case "Bidirectional":
                self._bidirectional(settings, folder)
            case "BatchNormalization":
                self._batch_normalisation(settings, folder)
            case kind if kind in ACTIVATION_LAYERS:
                self.draft.add(settings.as_activation())
            case kind:
                hint = " Leave it out, and pass lengths." if kind == "Masking" else ""
                raise InputError(f"A chain has no such layer as {kind}.{hint}")

    @property
    def _has_mask(self) -> bool:
        """Whether the next layer is given an embedding's mask."""
        return any(isinstance(link, Lookup) and link.skips_zero for link in self.draft.links[-1:])

    def _recurrent(self, side: _Side) -> None:
        if side.goes_backwards and side.returns_sequences:  # which Keras leaves reversed
            self.draft.add(Flip())
        reverse = side.goes_backwards and not side.returns_sequences
        self.draft.recurrent(side.variant.cell(), [side.weights], side.input_size, reverse)
        if not side.returns_sequences:
            self.draft.add(FinalOutput())

    def _bidirectional(self, settings: Settings, folder: str) -> None:
        first = self._side(settings.take("layer"), f"{folder}/forward_layer")
        second = self._side(settings.take("backward_layer"), f"{folder}/backward_layer")
        shapes = [[array.shape for array in side.weights.values()] for side in (first, second)]
        if first.goes_backwards or not second.goes_backwards:
            raise InputError("go_backwards=True cannot be honoured for its forward layer.")
        if first[:3] != second[:3] or shapes[0] != shapes[1]:
            raise InputError("A backward_layer unlike the forward layer cannot be honoured.")
        self.draft.recurrent(
            first.variant.cell(), [first.weights, second.weights], first.input_size
        )
        if not first.returns_sequences:
            self.draft.add(FinalOutput())
        if (mode := settings.insist("merge_mode", "concat", "sum", "ave")) != "concat":
            check_count("units to merge", self.draft.width // 2, WIDEST_SCALING)
            both = np.tile(np.eye(self.draft.width // 2, dtype=np.float32), 2)
            self.draft.dense(both / 2 if mode == "ave" else both)

    def _side(self, layer: dict[str, Any], folder: str) -> _Side:
        with Settings(layer) as settings:
            settings.insist("return_state", False)
            if settings.take("stateful"):
                logger.warning("A layer is stateful: pass its state on, or use a stream.")
            flags = bool(settings.take("return_sequences")), bool(settings.take("go_backwards"))
            if settings.take("zero_output_for_mask") and self._has_mask and not flags[0]:
                raise InputError(
                    "zero_output_for_mask=True cannot be honoured: a padded sequence would give "
                    "zeros. Save the model without it."
                )
            if settings.kind == "RNN":
                with Settings(settings.take("cell")) as cell:
                    variant, blocks = self._cell(cell, f"{folder}/cell")
            else:
                variant, blocks = self._cell(settings, f"{folder}/cell")
        order = (ORDERS | GRU_ORDERS)[variant.family]
        return _Side(variant, blocks.input_weight.shape[1], *flags, unstacked(order, blocks))

    def _cell(self, settings: Settings, folder: str) -> tuple[Variant, Blocks]:
        if not (family := _FAMILIES.get(settings.kind.removesuffix("Cell"))):
            raise InputError(f"A chain has no such cell as {settings.kind}.")
        units = settings.take("units")
        columns = len(ORDERS[family]) * int(units)
        if family == "gru" and not settings.take("reset_after", True):
            family = "gru_classic"
        biases: Any = ()
        if settings.take("use_bias", True):
            shape = (2, columns) if family == "gru" else (columns,)
            biases = np.atleast_2d(self._tensor(folder, 2, shape))
        kernel = self._tensor(folder, 0, (None, columns))
        recurrent_kernel = self._tensor(folder, 1, (units, columns))
        gate, activation = map(settings.elementwise, ("recurrent_activation", "activation"))
        variant = Variant(family, gate, activation, activation)
        return variant, Blocks(kernel.T, recurrent_kernel.T, *biases)

    def _batch_normalisation(self, settings: Settings, folder: str) -> None:
        settings.insist("axis", -1, 1 if FinalOutput() in self.draft.links else 2)
        names = [name for name in ("scale", "center") if settings.take(name)]
        own = {
            name: self._tensor(folder, index, (self.draft.width or None,)).astype(np.float64)
            for index, name in enumerate([*names, "mean", "variance"])
        }
        factor = own.get("scale", 1.0) / np.sqrt(own["variance"] + settings.take("epsilon"))
        self.draft.scale(factor, own.get("center", 0.0) - own["mean"] * factor)

    def _tensor(self, folder: str, index: int, shape: tuple[int | None, ...]) -> Array:
        name = f"{folder}/vars/{index}"
        if name not in self._tensors:
            raise InputError(f"The file lacks its tensor {name!r}.")
        tensor = self._tensors.pop(name)
        sizes = zip(shape, tensor.shape, strict=False)
        if tensor.ndim != len(shape) or any(wanted not in (None, size) for wanted, size in sizes):
            raise InputError(f"{name!r} has the shape {tensor.shape}, and not {shape}.")
        if tensor.dtype.kind != "f":
            raise InputError(f"{name!r} has the dtype {tensor.dtype}. Save it unquantised.")
        return tensor
