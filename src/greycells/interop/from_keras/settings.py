"""A Keras layer's configuration, of which every setting is read, ignored or refused."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from greycells.backends.protocol import Array
from greycells.checks import whole_number
from greycells.errors import InputError
from greycells.networks.activations import Activation, Softmax

# These change how a layer trains or is compiled, but not what it gives.
_IGNORED = {"name", "trainable", "seed", "dropout", "recurrent_dropout", "unit_forget_bias"}
_IGNORED |= {"unroll", "implementation", "use_cudnn", "input_length", "batch_input_shape"}
_IGNORED |= {"momentum", "synchronized", "renorm", "renorm_clipping", "renorm_momentum"}
_IGNORED_ENDINGS = ("_initializer", "_regularizer", "_constraint")

ACTIVATION_LAYERS = ("Activation", "Softmax", "ReLU", "LeakyReLU", "ELU")
_SAME_NAME = ("linear", "sigmoid", "tanh", "relu", "softplus", "softsign", "silu", "mish")
_ACTIVATIONS: dict[str, Activation | Softmax] = {
    **{name: Activation(name) for name in (*_SAME_NAME, "hard_silu", "gelu")},
    "swish": Activation("silu"),
    "hard_swish": Activation("hard_silu"),
    "exponential": Activation("exp"),
    "hard_sigmoid": Activation("hard_sigmoid", (1 / 6, 0.5)),
    "hard_tanh": Activation("clip", (-1, 1)),
    "relu6": Activation("clip", (0, 6)),
    "leaky_relu": Activation("leaky_relu", (0.2,)),
    "elu": Activation("elu", (1,)),
    "selu": Activation("selu", (1.6732632423543772, 1.0507009873554805)),
    "softmax": Softmax(),
    "log_softmax": Softmax(log=True),
}
_IN_KERAS_2 = {"hard_sigmoid": Activation("hard_sigmoid", (0.2, 0.5))}


class KerasVersion(NamedTuple):
    """The version of Keras that wrote a file."""

    version: tuple[int, int]

    @property
    def is_keras_2(self) -> bool:
        return self.version < (3, 0)

    @property
    def passes_masks_on(self) -> bool:
        """Whether a mask outlives a recurrent layer or a TimeDistributed."""
        return self.version < (3, 16)


@dataclass
class Weight:
    """A tensor that a layer will need. A size of None in its `shape` may be any."""

    path: str  # in a .keras file
    shape: tuple[int | None, ...]
    trainable: bool
    array: Array = field(init=False)

    def fill(self, name: str, tensor: Array) -> None:
        sizes = zip(self.shape, tensor.shape, strict=False)
        fits = all(size and wanted in (None, size) for wanted, size in sizes)
        if tensor.ndim != len(self.shape) or not fits:
            raise InputError(f"{name!r} has the shape {tensor.shape}, and not {self.shape}.")
        if tensor.dtype.kind != "f" and self.shape:
            raise InputError(f"{name!r} has the dtype {tensor.dtype}. Save it unquantised.")
        self.array = tensor.astype(np.promote_types(tensor.dtype, np.float32))


@dataclass
class Layer:
    """A layer or a model, as far as its settings describe it.

    apply:  adds it to a network, given the importer's `Layers` and its inputs
    tokens: the vocabulary size of each input that is token ids, by the input's position
    """

    title: str
    apply: Callable[..., Any] = field(init=False)
    weights: list[Weight] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    tokens: dict[int, int] = field(default_factory=dict)


class Settings:
    """Use it in a `with`, at whose end a setting that nothing has taken is refused.

    Refusals and weights are collected in `layer`, so that all of a file's can be listed at once.
    """

    def __init__(
        self, saved: Any, keras: KerasVersion, layer: Layer, folder: str, trainable: bool = True
    ) -> None:
        self.kind: str = saved["class_name"]
        self.keras, self.layer, self._folder, self._count = keras, layer, folder, 0
        self._left = dict(saved["config"])
        self._trainable = trainable and self._left.get("trainable", True)
        # A user's class may have the name of one of Keras's. Older files name no modules.
        self.is_stock = str(saved.get("module", "keras")).split(".")[0] in ("keras", "tf_keras")
        if not self.is_stock:
            self.refuse_layer(f"{self.kind} is a custom layer, whose forward pass is code")

    def inner(self, saved: Any, folder: str) -> Settings:
        """The settings of a layer or a cell that this one wraps."""
        place = f"{self._folder}/{folder}"
        return Settings(saved, self.keras, self.layer, place, self._trainable)

    def take(self, name: str, default: Any = None) -> Any:
        return self._left.pop(name, default)

    def size(self, name: str, default: int | None = None) -> int:
        """A whole number, which may be saved as a list of one."""
        value = self.take(name) or default
        (value,) = value if isinstance(value, list) else [value]
        return whole_number(name, value, most=2**24)

    def one_of(self, name: str, *allowed: Any) -> Any:
        """The setting, which is the first of those allowed if it is left out."""
        if (value := self.take(name, allowed[0])) in allowed:
            return value
        self.refuse(name, value)
        return allowed[0]

    def refuse(self, name: str, value: object) -> None:
        self.layer.refused.append(f"{name}={value!r:.60} in {self.layer.title}")

    def refuse_layer(self, reason: str | None = None) -> None:
        """Refuse the whole layer, whatever its settings are."""
        if self.is_stock or reason:
            self.layer.refused.append(reason or f"{self.kind} layers")
        self._left.clear()

    def weight(self, *shape: int | None, trainable: bool = True) -> Weight:
        """Declare the layer's next weight, in the order in which Keras makes them."""
        weight = Weight(f"{self._folder}/vars/{self._count}", shape, trainable and self._trainable)
        self.layer.weights.append(weight)
        self._count += 1
        return weight

    def activation(self, name: str) -> Activation | Softmax:
        value = self.take(name, "linear")
        if isinstance(value, str) and value in _ACTIVATIONS:
            return (_ACTIVATIONS | (_IN_KERAS_2 if self.keras.is_keras_2 else {}))[value]
        if isinstance(value, dict) and value["class_name"] in ACTIVATION_LAYERS:
            with self.inner(value, name) as layer:
                return layer.as_activation()
        self.refuse(name, value.get("config") if isinstance(value, dict) else value)
        return Activation("linear")

    def elementwise(self, name: str) -> Activation:
        if isinstance(activation := self.activation(name), Activation):
            return activation
        self.refuse(name, str(activation))
        return Activation("linear")

    def as_activation(self) -> Activation | Softmax:
        """The function of a layer that is only an activation."""
        if self.kind == "Activation":
            return self.activation("activation")
        if self.kind == "Softmax":
            self.one_of("axis", -1, [-1])
            return Softmax()
        if self.kind == "ELU":
            return Activation("elu", (self.take("alpha", 1.0),))
        self.one_of("threshold", 0)
        if slope := self.take("negative_slope") or self.take("alpha"):
            return Activation("leaky_relu", (slope,))
        most = self.take("max_value")
        return Activation("relu") if most is None else Activation("clip", (0, most))

    def __enter__(self) -> Settings:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            return
        policy = self.take("dtype") or "float32"
        policy = policy if isinstance(policy, str) else policy["config"].get("name", policy)
        if policy not in ("float32", "float64"):
            self.refuse("dtype", policy)
        for name, value in self._left.items():
            if not (value is None or name in _IGNORED or name.endswith(_IGNORED_ENDINGS)):
                self.refuse(name, value)
