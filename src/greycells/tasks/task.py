"""What every task adds to the fit pipeline: the settings of its network, `network_`, and saving."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from greycells.cells import CELLS, CellLike, find_cell
from greycells.checks import rate, whole_number
from greycells.errors import InputError, spelled
from greycells.exports.exportable import Exportable
from greycells.exports.formats import export
from greycells.graph.cell import MAX_SIZE, Cell
from greycells.layers.stack import MAX_LAYERS
from greycells.models.network import Network
from greycells.networks.graph import Graph
from greycells.networks.outline import outline
from greycells.networks.tracing import NetworkLike, find_network
from greycells.storage.model_file import ModelFile, write_model
from greycells.storage.structs import from_plain
from greycells.tasks.body import Body, SavedNetwork, in_whole_heads, own_recurrences, retuned
from greycells.tasks.registry import TASKS
from greycells.training.estimator import Estimator

if TYPE_CHECKING:
    from greycells.inspector import Report
    from greycells.inspector.subject import Request, Subject

DEFAULT_CELL = "gru"
RECURRENT_OPTIONS = ("heads", "projection_size", "recurrent_dropout", "zoneout", "recompute_every")


@dataclass(kw_only=True, eq=False, repr=False)
class Task(Estimator):
    """`network` is a function `(p, x)` from steps to steps, in place of the recurrent layers."""

    fixed_by_init: ClassVar[tuple[str, ...]] = (
        *("network", "cell", "hidden_size", "embedding_size", "layers", "heads"),
        "projection_size",
    )
    replaced_by_network: ClassVar[tuple[str, ...]] = ("cell", "layers", *RECURRENT_OPTIONS)
    unsaved: ClassVar[tuple[str, ...]] = (*Estimator.unsaved, "tokenizer")

    cell: CellLike | None = None
    network: NetworkLike | None = None
    hidden_size: int | None = None
    embedding_size: int | None = None
    layers: int | None = None
    heads: int | None = None
    dropout: float | None = None
    recurrent_dropout: float | None = None
    zoneout: float | None = None
    projection_size: int | None = None
    recompute_every: int | None = None

    cell_: Cell = field(init=False)  # of the task's own recurrent layers
    network_: Network = field(init=False)  # from the raw inputs to the answers

    def check(self) -> None:
        super().check()
        most = dict.fromkeys(
            ("hidden_size", "embedding_size", "heads", "projection_size"), MAX_SIZE
        )
        most |= {"layers": MAX_LAYERS, "recompute_every": 2**40}
        for name, value in self.given().items():
            if name in most:
                whole_number(name, value, most=most[name])
            elif name in ("dropout", "recurrent_dropout", "zoneout"):
                rate(name, value)
        if self.heads and self.hidden_size and self.hidden_size % self.heads:
            raise InputError(
                f"The heads share the units equally, but {spelled('heads')} is {self.heads} and "
                f"{spelled('hidden_size')} is {self.hidden_size}. Choose a multiple of "
                f"{self.heads}, such as {in_whole_heads(self.hidden_size, self.heads)}."
            )
        if self.network is not None:
            self._refuse_replaced(spelled("network"))

    def _refuse_replaced(self, replacement: str) -> None:
        for name in self.given().keys() & self.replaced_by_network:
            raise InputError(
                f"{spelled(name)} is a setting of the recurrent layers that {replacement} "
                "replaces. Leave it out, and give it to p.recurrent in the network's function."
            )

    def info(self) -> dict[str, Any]:
        facts = super().info()
        graph = self.executor_.graph
        member = next((name for name in ("m0.outputs", "outputs") if name in graph.names), None)
        options = {name: value for name, value in self._recurrent_options().items() if value}
        if options.get("heads") == 1:
            del options["heads"]
        network = outline(graph, None if member is None else [graph.value(member)])
        facts = {"cell": self.cell_.name, "network": network, **options, **facts}
        replaced = self.replaced_by_network if self._network_name else ()
        return {name: value for name, value in facts.items() if name not in replaced}

    def save(self, path: str | Path) -> None:
        """Write the model to one file, which `load` opens."""
        file = self.to_file()
        write_model(path, file.kind, file.description, file.tensors)

    def stream(self, **options: Any) -> Any:
        """Run a sample at a time. Only a causal task can, and it overrides this."""
        raise InputError(
            f"A {type(self).__name__} is bidirectional: it reads each sequence from its end too, "
            "so it cannot stream. Give it whole sequences, or use a network of one direction."
        )

    def inspect(self, *inputs: Any, **options: Any) -> Report:
        """A report on the gates, memory and gradients, to `save` or to show in a notebook."""
        from greycells.inspector import inspect  # only now, which keeps start-up quick

        return inspect(self, *inputs, **options)

    def subject(self, request: Request) -> Subject[Any]:
        """This model with one input, as the inspector reads it."""
        from greycells.inspector.generic import NetworkSubject

        self._require_fitted()
        own = TASKS[self.kind].optional("report") if self.kind in TASKS else None
        subject: type[Subject[Any]] = own.TaskSubject if own else NetworkSubject
        return subject(self, self.executor_, request)

    def export(
        self, path: str | Path, *, weights: str = "float32", stateful: bool = False
    ) -> dict[str, Any]:
        """As `Network.export`, with the vocabulary, scaling and labels as metadata."""
        self._require_fitted()
        own = TASKS[self.kind].optional("exporting")
        model = own.exportable(self) if own else Exportable(self.kind, self.executor_)
        model = replace(model, name=type(self).__name__, stream=self.stream)
        return export(model, path, weights, stateful)

    @classmethod
    def from_file(cls, file: ModelFile, threads: int | None = None) -> Self:
        task = super().from_file(file, threads)
        if task.cell is not None and CELLS.get(task.cell_.name) != task.cell_:
            task.cell = task.cell_  # the user's own, whose file may be gone
        if task.network is not None:
            task.network = SavedNetwork(from_plain(task.network, str), task.executor_.graph)
        return task

    def __getstate__(self) -> tuple[dict[str, Any], ModelFile | None]:
        """Pickle cannot find a local function by its name, so its traced graph takes its place."""
        settings = self.get_params()
        if not self.is_fitted:
            return settings, None
        if _is_local(self.cell):
            settings["cell"] = self.cell_
        if _is_local(self.network) and self._network_name:
            settings["network"] = SavedNetwork(self._network_name, self.executor_.graph)
        return settings, self.to_file()

    def __setstate__(self, state: tuple[dict[str, Any], ModelFile | None]) -> None:
        settings, file = state
        vars(self).update(settings)
        if file:
            self._adopt(file)

    @property
    def _network_name(self) -> str | None:
        """Of the user's network, if the task was trained with one."""
        return self._saved_settings.get("network")

    def _plain(self, name: str, value: Any) -> Any:
        if name == "network":
            return value.rpartition(":")[2] if isinstance(value, str) else find_network(value).name
        return find_cell(value).name if name == "cell" else super()._plain(name, value)

    def _used(self) -> dict[str, Any]:
        return self.info() | self._recurrent_options() | {"network": self._network_name}

    def _recurrent_options(self) -> dict[str, Any]:
        layers = own_recurrences(self.executor_.graph)
        return {name: getattr(layers[0], name) for name in RECURRENT_OPTIONS} if layers else {}

    def _hold(self, graph: Graph) -> None:
        super()._hold(graph)
        self.network_ = Network.around(self.executor_, self.threads)
        layers = own_recurrences(graph)
        self.cell_ = layers[0].cell if layers else find_cell(DEFAULT_CELL)

    def _begin(self, earlier: Self | None) -> None:
        self.cell_ = earlier.cell_ if earlier else find_cell(self.cell or DEFAULT_CELL)
        self._function = None if earlier or self.network is None else find_network(self.network)
        if earlier and earlier._network_name:
            self._refuse_replaced(f"the earlier model's network, {earlier._network_name},")
            self._saved_settings["network"] = earlier._network_name

    def _given_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.given().items() if name in RECURRENT_OPTIONS}

    def _body(self) -> Body:
        """For `_graph`: the user's network, or else the recurrent layers that were asked for."""
        hparams = self.hyperparameters_
        options = {"dropout": hparams.dropout, **self._given_options()}
        return Body(self._function, self.cell_, hparams.hidden_size, hparams.layers, options)

    def _adapted_graph(self, earlier: Self) -> Graph:
        return retuned(
            earlier.executor_.graph, self.hyperparameters_.dropout, self._given_options()
        )


def _is_local(function: object) -> bool:
    """Whether it is a lambda, or was defined inside another function."""
    return "<" in getattr(function, "__qualname__", "")
