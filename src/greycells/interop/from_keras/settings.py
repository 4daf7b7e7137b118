"""A Keras layer's configuration, of which every setting is read, harmless or refused."""

from typing import Any

from greycells.errors import InputError
from greycells.networks.activations import Activation
from greycells.networks.sequential import Softmax

# These change how a layer trains or is compiled, but not what it gives.
_HARMLESS = {"name", "trainable", "seed", "dropout", "recurrent_dropout", "unit_forget_bias"}
_HARMLESS |= {"unroll", "implementation", "use_cudnn", "input_length"}
_HARMLESS |= {"momentum", "synchronized", "renorm", "renorm_clipping", "renorm_momentum"}
_HARMLESS_ENDINGS = ("_initializer", "_regularizer", "_constraint")

ACTIVATION_LAYERS = ("Activation", "Softmax", "ReLU", "LeakyReLU", "ELU")
_SAME_NAME = ("linear", "sigmoid", "tanh", "relu", "softplus", "softsign", "silu", "mish")
_ACTIVATIONS: dict[str, Activation | Softmax] = {
    **{name: Activation(name) for name in (*_SAME_NAME, "hard_silu")},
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


def check_stock(layer: dict[str, Any]) -> None:
    """A user's class may have the name of one of Keras's."""
    if str(layer.get("module")).partition(".")[0] != "keras":
        raise InputError(f"{layer['class_name']} is a custom layer, whose forward pass is code.")


class Settings:
    """Use it in a `with`, at whose end a setting that nothing has taken is refused."""

    def __init__(self, layer: dict[str, Any]) -> None:
        self.kind: str = layer["class_name"]
        check_stock(layer)
        self._left = dict(layer["config"])

    def take(self, name: str, default: Any = None) -> Any:
        return self._left.pop(name, default)

    def insist(self, name: str, *allowed: Any) -> Any:
        """The setting, which is the first of those allowed if it is left out."""
        if (value := self.take(name, allowed[0])) not in allowed:
            raise _refusal(name, value)
        return value

    def activation(self, name: str) -> Activation | Softmax:
        value = self.take(name, "linear")
        if isinstance(value, str) and value in _ACTIVATIONS:
            return _ACTIVATIONS[value]
        if isinstance(value, dict) and value["class_name"] in ACTIVATION_LAYERS:
            with Settings(value) as layer:
                return layer.as_activation()
        raise _refusal(name, value.get("config") if isinstance(value, dict) else value)

    def elementwise(self, name: str) -> Activation:
        if isinstance(activation := self.activation(name), Softmax):
            raise _refusal(name, str(activation))
        return activation

    def as_activation(self) -> Activation | Softmax:
        """Of a layer that is nothing else."""
        if self.kind == "Activation":
            return self.activation("activation")
        if self.kind == "Softmax":
            self.insist("axis", -1)
            return Softmax()
        if self.kind == "ELU":
            return Activation("elu", (self.take("alpha", 1.0),))
        self.insist("threshold", 0)
        if slope := self.take("negative_slope"):
            return Activation("leaky_relu", (slope,))
        most = self.take("max_value")
        return Activation("relu") if most is None else Activation("clip", (0, most))

    def __enter__(self) -> "Settings":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            return
        policy = self.take("dtype") or "float32"
        policy = policy if isinstance(policy, str) else policy["config"].get("name", policy)
        if policy not in ("float32", "float64"):
            raise _refusal("dtype", policy)
        for name, value in self._left.items():
            if not (value is None or name in _HARMLESS or name.endswith(_HARMLESS_ENDINGS)):
                raise _refusal(name, value)


def _refusal(name: str, value: object) -> InputError:
    return InputError(f"{name}={value!r:.60} cannot be honoured. Save the model without it.")
