"""Read back a chain that greycells exported, whose `Scan` nodes no other exporter would write."""

import json

from greycells.errors import InputError
from greycells.exports.blocks import Weights, side_suffixes
from greycells.exports.limits import Budget, check_count
from greycells.exports.onnx_layout import NATIVE, from_operands
from greycells.exports.variants import stock_name
from greycells.interop.draft import Draft
from greycells.interop.from_onnx.file import OnnxFile
from greycells.interop.to_onnx.chains import chain_graph
from greycells.networks.sequential import MAX_LINKS, Link, Recurrence, link_from_json, prefixes


def own_export(file: OnnxFile) -> Draft | None:
    """The chain that the metadata describes, if exporting that gives this very graph."""
    facts = {entry.key: entry.value for entry in file.model.metadata_props}
    if file.model.producer_name != "greycells" or "kind" not in facts:
        return None
    if "chain" not in facts:
        raise InputError(
            f"It is the export of a {facts['kind']:.20} model, which is no chain. "
            "Use the file that it was exported from."
        )
    described, draft, budget = json.loads(facts["chain"]), Draft(), Budget(file.size)
    check_count("layers", len(described["links"]), MAX_LINKS)
    links = list(map(link_from_json, described["links"]))
    bodies = [a.g for node in file.nodes for a in node.attribute if a.name == "body"]
    stored = [tensor for graph in (file.model.graph, *bodies) for tensor in graph.initializer]
    check_count("tensors", len(stored))
    tensors = {tensor.name: file.array(tensor, budget) for tensor in stored}
    try:
        for link, prefix in zip(links, prefixes(links), strict=True):
            draft.links.append(link)
            draft.weights.append(_weights(link, prefix, tensors))
        draft.input_size = described["input_size"]
        again, graph = chain_graph(draft.chain()).finished(), file.model.graph
    except (KeyError, ValueError):
        return None
    parts = ("node", "initializer", "input", "output")
    same = all(list(getattr(again, part)) == list(getattr(graph, part)) for part in parts)
    return draft if same else None


def _weights(link: Link, prefix: str, tensors: Weights) -> Weights:
    if not isinstance(link, Recurrence):
        return {
            name: tensors[prefix + name] for name in ("weight", "bias") if prefix + name in tensors
        }
    weights: Weights = {}
    for layer in range(link.layers):
        names = [f"l{layer}{side}." for side in side_suffixes(link.direction == "both")]
        sides = [_starting(prefix + name, tensors) for name in names]
        if native := NATIVE.get(stock_name(link.cell)):
            sides = from_operands(native[0], sides[0], len(names))
        weights |= {
            at + k: a for at, side in zip(names, sides, strict=True) for k, a in side.items()
        }
    return weights


def _starting(start: str, tensors: Weights) -> Weights:
    return {name.removeprefix(start): a for name, a in tensors.items() if name.startswith(start)}
