"""A Keras model's layers, and the calls that connect them. A model within it is one more layer."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from greycells.errors import InputError
from greycells.interop.from_keras import recurrent, rowwise, windows
from greycells.interop.from_keras.settings import ACTIVATION_LAYERS, KerasVersion, Layer, Settings
from greycells.interop.from_keras.values import Apply, Value
from greycells.interop.layers import Layers
from greycells.interop.refusals import at

MODELS = "Sequential", "Functional", "Model"
_TRAINING_ONLY = ["Dropout", "SpatialDropout1D", "GaussianDropout", "GaussianNoise", "AlphaDropout"]
_TRAINING_ONLY += ["ActivityRegularization", "Identity"]


def _unchanged(settings: Settings) -> Apply:
    for name in ("rate", "noise_shape", "stddev", "l1", "l2", "dtype"):
        settings.take(name)
    return lambda layers, value: value


def _time_distributed(settings: Settings) -> Apply:
    saved = settings.take("layer")
    with settings.inner(saved, "layer") as inner:
        rule = _rule(inner)

    def apply(layers: Layers, value: Value) -> Value:
        result = rule(layers, Value(value.node, False, exclusive=value.exclusive))
        if not isinstance(result, Value) or result.has_time:
            raise InputError(f"A {inner.kind} within it is not supported.")
        mask = value.mask if settings.keras.passes_masks_on else None
        return replace(value, node=result.node, mask=mask)

    return apply


RULES: dict[str, Callable[[Settings], Apply]] = {
    **dict.fromkeys((*recurrent.FAMILIES, "RNN"), recurrent.recurrent),
    "Bidirectional": recurrent.bidirectional,
    "Embedding": rowwise.embedding,
    "Masking": rowwise.masking,
    "Dense": rowwise.dense,
    "TimeDistributed": _time_distributed,
    "Conv1D": windows.conv,
    **dict.fromkeys(("MaxPooling1D", "AveragePooling1D"), windows.pooling),
    **dict.fromkeys(("GlobalMaxPooling1D", "GlobalAveragePooling1D"), windows.global_pooling),
    "Flatten": windows.flatten,
    "Reshape": windows.reshape,
    "RepeatVector": windows.repeat_vector,
    "GetItem": rowwise.last_step,
    **dict.fromkeys((*rowwise.MERGES, "Concatenate", "TFOpLambda"), rowwise.merge),
    "BatchNormalization": rowwise.batch_normalization,
    "LayerNormalization": rowwise.layer_normalization,
    "Normalization": rowwise.normalization,
    "Rescaling": rowwise.rescaling,
    **dict.fromkeys(ACTIVATION_LAYERS, rowwise.activation),
    "PReLU": rowwise.prelu,
    **dict.fromkeys(_TRAINING_ONLY, _unchanged),
}


def _rule(settings: Settings) -> Apply:
    if not (settings.is_stock and settings.kind in RULES):
        settings.refuse_layer()
        return _unchanged(settings)
    return RULES[settings.kind](settings)


class TensorId(NamedTuple):
    """One output of one call of a layer."""

    layer: str
    call: int
    output: int


class Call(NamedTuple):
    args: list[Any]  # sources and constants
    options: dict[str, Any]

    @property
    def sources(self) -> list[TensorId]:
        return [arg for arg in self.args if isinstance(arg, TensorId)]


class Model(Layer):
    """`shapes` has the shape of each input, batch first, by its name."""

    def __init__(self, saved: dict[str, Any], keras: KerasVersion, folder: str = "layers") -> None:
        config = saved["config"]
        config = {"layers": config} if isinstance(config, list) else config  # before Keras 2.2
        super().__init__(f"the model {config.get('name')!r}")
        if not Settings(saved | {"config": {}}, keras, self, folder).is_stock:
            return
        self.layers: dict[str, Layer] = {}
        self.calls: dict[tuple[str, int], Call] = {}
        self.shapes: dict[str, Any] = {}
        seen: Counter[str] = Counter()
        for each in config["layers"]:
            kind, own = each["class_name"], each["config"]
            name = each.get("name") or own["name"]
            # In a .keras file, tensors are filed under their layer's class and its number.
            place = f"{folder}/{_snake_case(kind)}" + (f"_{seen[kind]}" if seen[kind] else "")
            seen[kind] += 1
            if kind == "InputLayer":
                self.shapes[name] = own.get("batch_shape") or own["batch_input_shape"]
            else:
                self.layers[name] = _layer(each, name, keras, place)
                self.weights += self.layers[name].weights
        if saved["class_name"] == "Sequential":
            self._connect_in_a_row(config)
        else:
            self._connect(config, keras)
        self._sort_calls()
        self.apply = self._apply

    def _connect_in_a_row(self, config: dict[str, Any]) -> None:
        if not self.shapes:
            first = config["layers"][0]["config"]
            self.shapes["input"] = first.get("batch_input_shape") or config.get("build_input_shape")
        self.inputs = self.outputs = [TensorId(next(iter(self.shapes)), 0, 0)]
        for name in self.layers:
            self.calls[name, 0], self.outputs = Call(self.outputs, {}), [TensorId(name, 0, 0)]

    def _connect(self, config: dict[str, Any], keras: KerasVersion) -> None:
        calls = {
            each["name"]: list(map(_call, each["inbound_nodes"]))
            for each in config["layers"]
            if each["name"] in self.layers
        }
        self.inputs, self.outputs = (list(_flat(config[f"{k}put_layers"])) for k in ("in", "out"))
        # Keras 2 counts a model's own construction as its first call, and so do Keras 3's outputs.
        nested = {each["name"] for each in config["layers"] if each["class_name"] == "Functional"}
        self.outputs = [
            source._replace(call=max(0, source.call - 1))
            if source.layer in nested and not keras.is_keras_2
            else source
            for source in self.outputs
        ]
        read = [*self.outputs, *(s for own in calls.values() for call in own for s in call.sources)]
        first = {source.layer: source.call for source in sorted(read, reverse=True)}
        for name, own in calls.items():
            start = first.get(name, 0) if isinstance(self.layers[name], Model) else 0
            self.calls |= {(name, number): call for number, call in enumerate(own, start)}

    def _sort_calls(self) -> None:
        """Sort the calls that the outputs need, and collect what is unsupported in them."""
        needed: dict[Any, list[Any]] = {}
        pending = [source[:2] for source in self.outputs]
        while pending:
            if (key := pending.pop()) in self.calls and key not in needed:
                needed[key] = [source[:2] for source in self.calls[key].sources]
                pending += needed[key]
        in_file_order = {key: needed[key] for key in self.calls if key in needed}
        self.order = [k for k in TopologicalSorter(in_file_order).static_order() if k in needed]
        self.uses = Counter([*self.outputs, *(s for k in needed for s in self.calls[k].sources)])
        for key in self.order:
            layer, call = self.layers[key[0]], self.calls[key]
            self.refused += layer.refused
            options = (name for name in call.options if name != "mask")
            self.refused += [f"{layer.title} is called with {name}" for name in options]
            for place, tokens in layer.tokens.items():
                if call.args[place] in self.inputs:
                    index = self.inputs.index(call.args[place])
                    self.tokens[index] = min(tokens, self.tokens.get(index, tokens))

    def _apply(self, layers: Layers, *inputs: Value) -> list[Value]:
        values = dict(zip(self.inputs, inputs, strict=True))

        def read(source: TensorId) -> Value:
            value = values[source]
            return replace(value, exclusive=value.exclusive and self.uses[source] == 1)

        for key in self.order:
            layer, call = self.layers[key[0]], self.calls[key]
            args = [read(arg) if isinstance(arg, TensorId) else arg for arg in call.args]
            with at(layer.title):
                layers.count_call(sum(weight.array.size for weight in layer.weights))
                # Keras also notes the masks that it passes on by itself as arguments.
                masks = {mask.layer for mask in _flat(call.options.get("mask")) if mask}
                is_masked = any(values[source].mask is not None for source in call.sources)
                if not is_masked and any(m in self.layers or m in self.shapes for m in masks):
                    raise InputError("It is called with mask. Use Masking or mask_zero=True.")
                results = layer.apply(layers, *args)
            for number, value in enumerate([results] if isinstance(results, Value) else results):
                values[TensorId(key[0], key[1], number)] = value
        return list(map(read, self.outputs))


def _layer(saved: dict[str, Any], name: str, keras: KerasVersion, folder: str) -> Layer:
    if saved["class_name"] in MODELS:
        return Model(saved, keras, f"{folder}/layers")
    layer = Layer(f"the {saved['class_name']} layer {name!r}")
    with at(layer.title), Settings(saved, keras, layer, folder) as settings:
        layer.apply = _rule(settings)
    return layer


def _call(node: Any) -> Call:
    """Keras 3 saves arguments and keywords. Keras 2 lists the sources, each with the keywords."""
    if isinstance(node, dict):
        args, options = node["args"], dict(node["kwargs"])
    else:
        args = entry = node
        while not isinstance(entry[0], str):
            entry = entry[0]
        options = dict(*entry[3:])
    more = [options.pop(name) for name in ("y", "initial_state") if options.get(name) is not None]
    options = {name: given for name, given in options.items() if given}
    return Call(list(_flat([args, more])), options)


def _flat(saved: Any) -> Iterator[Any]:
    """The sources and constants in a nest of lists and dicts, in Keras's order."""
    match saved:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": source}}:
            yield TensorId(*source)
        case {"class_name": "__tuple__", "config": {"value": items}}:
            yield from _flat(items)
        case [str(layer), int(call), int(output), *_]:
            yield TensorId(layer, call, output)
        case list():
            for item in saved:
                yield from _flat(item)
        case dict() if "class_name" not in saved:
            yield from _flat([saved[key] for key in sorted(saved)])
        case _:
            yield saved


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()
