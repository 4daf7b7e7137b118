"""Take the weights of torch.nn.RNN, GRU and LSTM."""

from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.layers.recurrent import Recurrent

# PyTorch's mode: our cell, and the linear that each block of its stacked matrices belongs to.
# Where there are two, the block's input half and its state half are linears of their own.
LAYOUTS: dict[str, tuple[str, list[tuple[str, ...]]]] = {
    "RNN_TANH": ("rnn", [("hidden",)]),
    "RNN_RELU": ("rnn_relu", [("hidden",)]),
    "GRU": ("gru", [("reset",), ("keep",), ("candidate", "recall")]),
    "LSTM": ("lstm", [("input",), ("forget",), ("candidate",), ("output",)]),
}


def from_torch(module: Any, **options: Any) -> Recurrent:
    """A layer that computes what the module does, from a copy of its weights.

    The layer is batch first, whatever the module was. `options` go to `Recurrent`.
    """
    if getattr(module, "mode", None) not in LAYOUTS:
        raise InputError(
            f"from_torch takes a torch.nn.RNN, GRU or LSTM, but got a {type(module).__name__}. "
            "Pass the recurrent module itself, such as model.lstm."
        )
    cell, blocks = LAYOUTS[module.mode]
    layer = Recurrent(
        *(cell, module.input_size, module.hidden_size, module.num_layers, module.bidirectional),
        **{"projection_size": module.proj_size or None, "dropout": module.dropout} | options,
    )

    def split(name: str) -> list[Array]:
        if name.startswith("bias") and not module.bias:
            return [np.zeros(module.hidden_size)] * len(blocks)
        tensor = getattr(module, name).detach().cpu().double().numpy()
        return [tensor] if name.startswith("weight_hr") else np.split(tensor, len(blocks))

    weights: dict[str, Array] = {}
    for index in range(module.num_layers):
        for at in [f"l{index}", f"l{index}_reverse"][: 1 + module.bidirectional]:
            for kind, merge in (("weight", np.hstack), ("bias", np.add.reduce)):
                halves = zip(
                    blocks, split(f"{kind}_ih_{at}"), split(f"{kind}_hh_{at}"), strict=True
                )
                for names, *pair in halves:
                    arrays = pair if len(names) == 2 else [merge(pair)]
                    weights |= {f"{at}.{n}.{kind}": a for n, a in zip(names, arrays, strict=True)}
            if module.proj_size:
                (weights[f"{at}.projection.weight"],) = split(f"weight_hr_{at}")
    layer.load_state_dict(weights)
    return layer
