"""Convert to and from PyTorch's modules."""

from typing import Any

from greycells.cells import CELLS
from greycells.errors import InputError
from greycells.exports.blocks import Weights, side_suffixes, stacked
from greycells.exports.variants import stock_name
from greycells.extras import require
from greycells.graph.cell import Cell
from greycells.interop.gates import TORCH_CELLS, TORCH_ORDERS, TORCH_TENSORS, torch_weights
from greycells.models.network import Network
from greycells.models.recurrent import Recurrent
from greycells.networks.operations import Recurrence
from greycells.networks.outline import outline


def from_torch(module: Any, example: Any = None, **options: Any) -> Network:
    """A network that computes what the module does, from a copy of its weights.

    An RNN, GRU or LSTM gives a `Recurrent`. Any other module needs an `example` of its input, on
    which its forward pass is run. The result is batch first, whatever the module was, and gets
    the `options`.
    """
    torch = require("torch", "torch")
    is_stock = isinstance(module, torch.nn.RNNBase) and type(module).__module__.startswith("torch.")
    if example is not None and isinstance(module, torch.nn.Module) and not is_stock:
        require("onnx", "onnx")
        from greycells.interop.from_module import traced_network

        return traced_network(module, example, **options)
    if not isinstance(module, torch.nn.RNNBase):
        raise InputError(
            f"from_torch takes a torch.nn.RNN, GRU or LSTM, but got a {type(module).__name__}. "
            "Pass the recurrent module itself, such as model.lstm; or for the whole module, an "
            "example= of its input."
        )
    if not all(isinstance(w, torch.nn.Parameter) for side in module.all_weights for w in side):
        # Pruning and weight norm renew such a weight only when the module is called.
        with torch.no_grad(), torch.random.fork_rng([]):
            module(next(module.parameters()).new_zeros(1, 1, module.input_size))
    cell = TORCH_CELLS[module.mode]
    weights: Weights = {}
    for at in _directions(module.num_layers, module.bidirectional):
        # By attribute, since a pruned or normalised weight has another name in the state dict.
        names = [f"{name}_{at}" for name in (*TORCH_TENSORS, "weight_hr")]
        tensors = {
            name: getattr(module, name).detach().cpu().double().numpy()
            for name in names
            if hasattr(module, name)
        }
        weights |= {f"{at}.{k}": a for k, a in torch_weights(cell, tensors, f"_{at}").items()}
    options = {"projection_size": module.proj_size or None, "dropout": module.dropout} | options
    return Recurrent(
        cell,
        module.input_size,
        module.hidden_size,
        module.num_layers,
        module.bidirectional,
        weights=weights,
        **options,
    )


def to_torch(layer: Network) -> Any:
    """The stock torch.nn module with a copy of the weights: batch first, and in evaluation mode."""
    recurrence = _only_recurrence(layer)
    if recurrence.heads > 1:
        raise InputError(
            f"torch.nn has no module with heads={recurrence.heads}. Use greycells.nn.Recurrent."
        )
    weights = {k.removeprefix(f"{recurrence.name}."): a for k, a in layer.state_dict().items()}
    projection = len(weights.get("l0.projection.weight", ()))
    cell = _torch_cell(recurrence.projected_cell, projection, recurrence.size)
    torch, both = require("torch", "torch"), recurrence.direction == "both"
    options: dict[str, Any] = {"proj_size": projection} if projection else {}
    options |= {"nonlinearity": "relu"} if cell == "rnn_relu" else {}
    module = getattr(torch.nn, cell.removesuffix("_relu").upper())(
        layer.input_size,
        recurrence.size,
        recurrence.layers,
        batch_first=True,
        bidirectional=both,
        dropout=recurrence.dropout if recurrence.layers > 1 else 0.0,
        dtype=torch.float64 if layer.precision == "float64" else torch.float32,
        **options,
    )
    tensors: dict[str, Any] = {}
    for at in _directions(recurrence.layers, both):
        blocks = stacked(
            TORCH_ORDERS[cell], weights, at, getattr(module, f"weight_ih_{at}").shape[1]
        )
        tensors |= {f"{name}_{at}": a for name, a in zip(TORCH_TENSORS, blocks, strict=True)}
        if projection:
            tensors[f"weight_hr_{at}"] = weights[f"{at}.projection.weight"]
    module.load_state_dict({name: torch.tensor(array) for name, array in tensors.items()})
    return module.eval()


def _only_recurrence(layer: object) -> Recurrence:
    if isinstance(layer, Network):
        match [vertex.operation for vertex in layer.graph.vertices]:
            case [_, Recurrence(direction="forward" | "both") as recurrence]:
                return recurrence
    given = outline(layer.graph) if isinstance(layer, Network) else f"a {type(layer).__name__}"
    raise InputError(
        f"torch.nn has no one module for {given}. "
        "Give to_torch a Recurrent, or export the whole network as ONNX."
    )


def _torch_cell(cell: Cell, projection: int, hidden_size: int) -> str:
    if 0 < projection < hidden_size and cell.states == CELLS["lstm"].projected(projection).states:
        return "lstm"
    if (name := stock_name(cell)) in TORCH_ORDERS:
        return str(name)
    reason = f"torch.nn has only {', '.join(TORCH_ORDERS)}"
    if projection:
        reason = "torch.nn projects only an LSTM, and only to fewer units"
    elif name == "gru_classic":
        reason = "it resets the state before the product, and torch.nn.GRU after it"
    raise InputError(
        f"The cell {cell.name} has no torch.nn module: {reason}. "
        "Use greycells.nn.Recurrent, which takes any cell, or export it as ONNX."
    )


def _directions(layers: int, both: bool) -> list[str]:
    """Names such as "l0" and "l0_reverse", in PyTorch's order."""
    return [f"l{index}{side}" for index in range(layers) for side in side_suffixes(both)]
