"""`greycells import` and `greycells export`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from greycells.errors import InputError
from greycells.terminal import options
from greycells.terminal.options import file, option
from greycells.terminal.output import print_fields, print_table


def import_(
    path: Annotated[Path, file("A state dict (.pt, ...), .keras, .h5, .onnx, .nam or .json.")],
    output: Annotated[Path | None, option("The model to write.", "MODEL", "-o", "--output")] = None,
    cell: Annotated[
        str | None, option("The cell of a state dict's RNN: rnn (tanh) or rnn_relu.", "NAME")
    ] = None,
    skip: Annotated[
        bool, option("Add a state dict's input to its output.", None, "--skip")
    ] = False,
    activation: Annotated[
        str | None,
        option(
            "The activation after a state dict's inner dense layers, or A,B,C for each.", "NAME"
        ),
    ] = None,
    order: Annotated[str | None, option("A state dict's modules, first to last.", "A,B,C")] = None,
    last_step: Annotated[
        bool, option("A state dict gives one result for each sequence.", None, "--last-step")
    ] = False,
    readout: Annotated[
        str | None,
        option("Which result a bidirectional layer gives: last_output or final_state.", "NAME"),
    ] = None,
    ignore: Annotated[
        list[str] | None, option("A state dict's key or module to leave out.", "KEY")
    ] = None,
    listing: Annotated[
        bool, option("List an ONNX file's recurrent nodes.", None, "--list")
    ] = False,
    node: Annotated[str | None, option("Take only this ONNX node.", "NAME")] = None,
    state: Annotated[
        list[str] | None, option("An ONNX input, and the output that is its next value.", "IN=OUT")
    ] = None,
    fix: Annotated[list[str] | None, option("An ONNX input that is constant.", "IN=VALUE")] = None,
    shape: Annotated[
        list[str] | None,
        option("The shape of an ONNX input, where the graph leaves it free.", "IN=1,576"),
    ] = None,
    force: options.Force = False,
) -> None:
    """Import a PyTorch, Keras, ONNX or guitar plug-in model."""
    from greycells.interop.importing import import_model, onnx_nodes
    from greycells.storage.atomic import check_output

    if listing:
        for_state_dicts = cell, skip, activation, order, last_step, readout, ignore
        if any((output, *for_state_dicts, node, state, fix, shape)):
            raise InputError("--list only lists. Leave out the other options.")
        if not (nodes := onnx_nodes(path)):
            raise InputError(f"{path} has no RNN, GRU or LSTM node.")
        print_table([key.replace("_", " ") for key in nodes[0]], [[*n.values()] for n in nodes])
        return
    if output is None:
        raise InputError("There is no model to write. Name one with -o MODEL.")
    check_output(output, inputs=[path, path.with_name(f"{path.name}.data")], force=force)
    if output.suffix.lower() in (".onnx", ".pt", ".pth", ".keras", ".h5", ".nam"):
        raise InputError(
            f"Cannot write {output}: an import is a greycells model. End its name with "
            ".safetensors; `greycells export` then writes other formats."
        )
    network = import_model(
        path,
        cell=cell,
        skip=skip,
        activation=_names(activation),
        order=_names(order),
        last_step=last_step,
        readout=readout,
        ignore=ignore,
        node=node,
        state=_by_input("state", "state=stateN", state, str),
        fix=_by_input("fix", "sr=16000", fix, _numbers),
        shape=_by_input("shape", "input=1,576", shape, _numbers),
    )
    network.save(output)
    print_fields(network.info())


def _by_input(
    name: str, example: str, given: list[str] | None, parse: Callable[[str], Any]
) -> dict[str, Any] | None:
    found = {}
    for text in given or ():
        key, _, value = text.rpartition("=")
        try:
            if not (key and value) or key in found:
                raise ValueError(text)
            found[key] = parse(value)
        except ValueError:
            raise InputError(
                f"Cannot read --{name} {text!r}. Name each input once, as in --{name} {example}."
            ) from None
    return found or None


def _numbers(text: str) -> Any:
    """Numbers with commas between them; or true, or false."""
    numbers = json.loads(f"[{text.lower()}]")
    return numbers[0] if len(numbers) == 1 else numbers


def _names(listed: str | None) -> list[str] | None:
    return None if listed is None else [name.strip() for name in listed.split(",")]


def export(
    model: options.Model,
    output: Annotated[Path, option("The file to write.", "FILE", "-o", "--output")],
    weights: Annotated[
        str,
        option("float32, or quantise to int8 for a quarter of the size; not for ONNX.", "FORMAT"),
    ] = "float32",
    stateful: Annotated[
        bool,
        option(
            "Make ONNX's hidden states required inputs, for onnxruntime-web.", None, "--stateful"
        ),
    ] = False,
    force: options.Force = False,
) -> None:
    """Export a model to run without Python. The suffix is .h, .mjs, .html, .nam, .json or .onnx."""
    from greycells.storage.atomic import check_output
    from greycells.tasks.loading import load

    check_output(output, inputs=[model], force=force)
    if figures := load(model).export(output, weights=weights, stateful=stateful):
        print_fields(figures)
