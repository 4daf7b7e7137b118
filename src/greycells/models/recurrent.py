"""`Recurrent`: the network that is only recurrent layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from greycells.cells import CellLike
from greycells.checks import whole_number
from greycells.graph.cell import MAX_SIZE
from greycells.graph.serialising import cell_from_json
from greycells.models.network import Network
from greycells.networks.graph import Graph, Vertex
from greycells.networks.language import recurrence
from greycells.networks.operations import Input
from greycells.storage.model_file import ModelFile
from greycells.storage.structs import from_plain
from greycells.training.records import TrainingRecord

_SETTINGS = (
    *("input_size", "hidden_size", "layers", "bidirectional", "heads", "projection_size"),
    *("dropout", "recurrent_dropout", "zoneout", "recompute_every", "precision"),
)


class Recurrent(Network):
    """A stack of recurrent layers of any cell.

    The `heads` share the hidden size equally, and each has its own weights and state.
    `dropout` acts between layers, `recurrent_dropout` on the previous output with one mask for a
    whole sequence, and `zoneout` keeps units at their previous value; all three only in a call
    with `training=True`. `projection_size` passes the output through one more matrix. With
    `recompute_every`, `vjp` holds only so many steps at a time, and computes them again later.
    `weights` is a state dict to start from. On any `device`, arrays come and go as NumPy's.
    """

    kind: ClassVar[str] = "recurrent"

    def __init__(
        self,
        cell: CellLike,
        input_size: int,
        hidden_size: int,
        layers: int = 1,
        bidirectional: bool = False,
        *,
        heads: int = 1,
        projection_size: int | None = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        zoneout: float = 0.0,
        recompute_every: int | None = None,
        threads: int | None = None,
        precision: str = "float32",
        device: str = "cpu",
        seed: int | None = None,
        weights: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.recurrence = layer = recurrence(
            "",
            cell,
            hidden_size,
            layers,
            bidirectional,
            heads=heads,
            projection_size=projection_size,
            dropout=dropout,
            recurrent_dropout=recurrent_dropout,
            zoneout=zoneout,
            recompute_every=recompute_every,
        )
        x = Input(whole_number("input_size", input_size, most=MAX_SIZE))
        graph = Graph((Vertex(x), Vertex(layer, (0,))), outputs=(1,), names={"x": 0})
        super().__init__(
            graph, threads=threads, precision=precision, device=device, seed=seed, weights=weights
        )
        self.cell, self.hidden_size, self.layers = layer.cell, layer.size, layer.layers
        self.bidirectional, self.projection_size = layer.direction == "both", layer.projection_size
        self.dropout, self.recurrent_dropout = layer.dropout, layer.recurrent_dropout
        self.zoneout, self.recompute_every = layer.zoneout, layer.recompute_every
        self.heads = layer.heads

    @property
    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SETTINGS}

    def info(self) -> dict[str, Any]:
        return {
            "cell": self.cell.name,
            **self._settings,
            "parameters": self.executor.parameters.count,
            **(self.record_.facts() if self.record_ else {}),
        }

    def to_file(self) -> ModelFile:
        description = {"cell": self.recurrence.equations, "settings": self._settings}
        training = {"training": self.training_} if self.record_ else {}
        return ModelFile(self.kind, description | training, self.state_dict())

    @classmethod
    def from_file(cls, file: ModelFile, threads: int | None = None) -> Self:
        cell, settings = cell_from_json(file.description["cell"]), file.description["settings"]
        layer = cls(cell, **settings, threads=threads, weights=file.tensors)
        if "training" in file.description:
            layer.record_ = from_plain(file.description["training"], TrainingRecord)
        return layer

    def __repr__(self) -> str:
        settings = self._settings | {"heads": self.heads if self.heads > 1 else None}
        changed = [f"{name}={value!r}" for name, value in settings.items() if value]
        return f"Recurrent({self.cell.name!r}, {', '.join(changed)})"
