"""The classifier's, the regressor's and the tagger's ensembles."""

from typing import Any

import numpy as np
from onnx import helper

from greycells.exports.blocks import Weights
from greycells.interop.to_onnx import stacks
from greycells.interop.to_onnx.graph import Export, Graph, Shape
from greycells.interop.to_onnx.padding import Steps
from greycells.storage.structs import to_plain


class _Ensemble:
    """The inputs that these tasks share: numbers, or bags of word features."""

    def __init__(self, model: Any) -> None:
        self.graph = graph = Graph()
        self.weights: Weights = model.to_file().tensors
        self.members = {f"m{i}": member for i, member in enumerate(model.ensemble_.members)}
        schema = to_plain(model.schema_)
        self.reads_words = bool(schema["words"])
        if self.reads_words:
            self.facts = {"words": schema["words"]}
            x = graph.input("x", ["batch", "time", "features"], np.int64)
            scales = graph.input("scales", ["batch", "time", "features"])
            self._scales = graph("Unsqueeze", graph.swap(scales), [2])
        else:
            self.facts = {"scaling": schema["numbers"]}
            x = graph.input("x", ["batch", "time", len(self.facts["scaling"]["centre"])])
        self.steps, self._x = Steps.with_lengths(graph, x), graph.swap(x)

    def front(self, name: str) -> str:
        """What a member's first recurrent layer reads."""
        if not self.reads_words:
            return self._x
        rows = self.graph.lookup(self._x, f"{name}.embedding", self.weights)
        return self.graph("Squeeze", self.graph("MatMul", self._scales, rows), [2])

    def judged(self) -> str:
        """(batch, outputs): the mean of the members' answers for each sequence."""
        graph, answers = self.graph, []
        for name, judge in self.members.items():
            result = stacks.run(self.steps, judge.summary.stack, self.weights, self.front(name))
            real = self.steps.masked(result.outputs, judge.summary.pool.cell.states[0].start)
            summary = graph(
                "Concat", graph("ReduceMax", real, axes=[0], keepdims=0), result.ends, axis=1
            )
            answers.append(graph.dense(summary, f"{name}.output", self.weights))
        return graph("Mean", *answers)

    def followed(self) -> str:
        """(time, batch, outputs): the mean of their answers at each step. States go in and out."""
        graph, weights, answers = self.graph, self.weights, []
        for name, follower in self.members.items():
            x = self.front(name)
            result = stacks.run(self.steps, follower.stack, weights, x, f"{name}.")
            stacks.give_states(graph, follower.stack, result, f"{name}.")
            learned = graph.dense(result.outputs, f"{name}.output", weights)
            answers.append(graph("Add", learned, graph.dense(x, f"{name}.skip", weights)))
        return graph("Mean", *answers)

    def give(self, outputs: str, width: int, per_step: bool, dtype: Any = np.float32) -> None:
        if per_step:
            outputs = self.graph.swap(self.steps.masked(outputs, np.zeros((), dtype)))
        shape: Shape = ["batch", "time", width] if per_step else ["batch", width]
        self.graph.output("outputs", outputs, shape, dtype)


def classifier(model: Any) -> Export:
    ensemble, counts = _Ensemble(model), np.array(model.schema_.counts)
    graph, (cooling, lift) = ensemble.graph, model.ensemble_.calibration
    logits = graph("Mul", ensemble.judged(), np.exp(-cooling))
    logits = graph("Add", logits, (lift * np.log(counts.max() / counts)).tolist())
    ensemble.give(graph("Softmax", logits), len(counts), per_step=False)
    return graph, ensemble.facts | {"labels": model.schema_.classes}


def regressor(model: Any) -> Export:
    ensemble, per_step, by = _Ensemble(model), model.schema_.per_step, model.schema_.targets
    graph, standard = ensemble.graph, ensemble.followed() if per_step else ensemble.judged()
    rate = model.sample_rate_
    dtype = np.dtype(np.float32 if rate else np.float64)  # or targets near 1e9 would be all alike
    standard = graph("Cast", standard, to=helper.np_dtype_to_tensor_dtype(dtype))
    spread, centre = np.array(by.spread, dtype), np.array(by.centre, dtype)
    ensemble.give(
        graph("Add", graph("Mul", standard, spread), centre), len(centre), per_step, dtype
    )
    return graph, ensemble.facts | ({"sample_rate": rate} if rate else {})


def tagger(model: Any) -> Export:
    ensemble, answers = _Ensemble(model), []
    graph, (cooling, boldness) = ensemble.graph, model.ensemble_.calibration
    for name, network in ensemble.members.items():
        x = ensemble.front(name)
        context = stacks.run(ensemble.steps, network.stack, ensemble.weights, x).outputs
        both = graph("Concat", x, context, axis=2)
        answers.append(graph.dense(both, f"{name}.output", ensemble.weights))
    scores = graph("LogSoftmax", graph("Mul", graph("Mean", *answers), np.exp(-cooling)))
    outside = model.schema_.scheme and model.schema_.scheme.outside
    scores = graph("Sub", scores, [float(boldness) * (tag == outside) for tag in model.tags_])
    ensemble.give(scores, len(model.tags_), per_step=True)
    return graph, ensemble.facts | {"labels": model.tags_}
