"""Single RNN, GRU and LSTM nodes against ONNX Runtime, ONNX's own cases and a real model."""

from importlib import import_module

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases

from greycells import InputError, import_model, onnx_nodes

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ATTRIBUTES = [
    ("RNN", {}),
    ("RNN", {"activations": ["Relu"], "clip": 0.4}),
    ("RNN", {"activations": ["Elu"], "activation_alpha": [0.6]}),
    ("GRU", {}),
    ("GRU", {"linear_before_reset": 1, "clip": 0.5}),
    ("GRU", {"activations": ["HardSigmoid", "Softsign"]}),
    ("GRU", {"activations": ["Sigmoid", "LeakyRelu"], "activation_alpha": [0.3], "clip": 0.9}),
    ("LSTM", {}),
    ("LSTM", {"peepholes": True}),
    ("LSTM", {"peepholes": True, "clip": 0.3}),
    ("LSTM", {"peepholes": True, "input_forget": 1}),
    (
        "LSTM",
        {"activations": ["Sigmoid", "ThresholdedRelu", "Softplus"], "activation_alpha": [0.1]},
    ),
    (
        "LSTM",
        {
            "activations": ["HardSigmoid", "ScaledTanh", "Affine"],
            "activation_alpha": [0.3, 1.2, 0.5],
            "activation_beta": [0.4, 0.7, 0.1],
        },
    ),
]


def model_of(node, inputs, constants):
    """With inputs shaped like those given."""
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in inputs.items()
    ]
    outputs = [helper.make_tensor_value_info(name, 1, None) for name in node.output if name]
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph([node], "one", described, outputs, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def random_node(operator, direction="forward", peepholes=False, **attributes):
    rng, sides = np.random.default_rng(0), 1 + (direction == "bidirectional")
    rows, states = 5 * GATES[operator], ["h", "c"][: 1 + (operator == "LSTM")]

    def random(*shape):
        return rng.uniform(-0.8, 0.8, shape).astype(np.float32)

    constants = {"W": random(sides, rows, 3), "R": random(sides, rows, 5)}
    constants |= {"B": random(sides, 2 * rows)} | ({"P": random(sides, 15)} if peepholes else {})
    inputs = {"X": random(6, 4, 3), "lengths": np.array([6, 1, 3, 6], np.int32)}
    inputs |= {name: random(sides, 4, 5) for name in states}
    attributes = {k: v * sides if isinstance(v, list) else v for k, v in attributes.items()}
    node = helper.make_node(
        operator,
        ["X", "W", "R", "B", "lengths", *states, *"P" * peepholes],
        ["Y", *(f"Y_{name}" for name in states)],
        "only",
        **{"hidden_size": 5, "direction": direction} | attributes,
    )
    return model_of(node, inputs, constants), inputs


def as_onnx_gives(chain, x, state=None, lengths=None):
    outputs, final = chain(x.swapaxes(0, 1), state, lengths)
    return [outputs.reshape(*outputs.shape[:2], len(final[0]), -1).transpose(1, 2, 0, 3), *final]


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("operator", "attributes"), ATTRIBUTES, ids=str)
def test_attributes_are_followed(operator, attributes, direction, runtime, agree, tmp_path):
    model, inputs = random_node(operator, direction, **attributes)
    onnx.save(model, path := tmp_path / "node.onnx")
    x, lengths, *state = inputs.values()
    expected = runtime(model)(**inputs).values()
    precision = "float32" if direction == "bidirectional" else "float64"
    for name in None, "only":
        chain = import_model(path, node=name, precision=precision)
        for ours, theirs in zip(as_onnx_gives(chain, x, state, lengths), expected, strict=True):
            agree(ours, theirs)
    chain.export(path)
    agree(runtime(path)(x=x.swapaxes(0, 1))["outputs"], chain(x.swapaxes(0, 1))[0])


@pytest.mark.parametrize(
    ("attributes", "named"),
    [
        ({"activations": ["Sigmoid", "Gelu"]}, "Gelu"),
        ({"activations": ["Sigmoid"]}, "activations"),
        ({"activations": ["Sigmoid", "ScaledTanh"]}, "activation_alpha"),
        ({"activation_beta": [0.5]}, "activation_beta"),
        ({"direction": "sideways"}, "direction"),
        ({"hidden_size": 6}, "hidden_size"),
        ({"clip": -1.0}, "clip"),
        ({"input_forget": 1}, "input_forget"),
        ({"zoneout": 0.1}, "zoneout"),
    ],
)
def test_other_attributes_are_refused_by_name(attributes, named, tmp_path):
    onnx.save(random_node("GRU", **attributes)[0], path := tmp_path / "node.onnx")
    for name in None, "only":
        with pytest.raises(InputError, match=f"GRU node 'only'.*{named}"):
            import_model(path, node=name)


@pytest.mark.parametrize(("frozen", "named"), [("h", "initial_h"), ("lengths", "sequence_lens")])
def test_a_fixed_state_or_fixed_lengths_are_refused(frozen, named, tmp_path):
    model, inputs = random_node("GRU")
    model.graph.input.pop(list(inputs).index(frozen))
    model.graph.initializer.append(numpy_helper.from_array(inputs[frozen], frozen))
    onnx.save(model, path := tmp_path / "node.onnx")
    for name in None, "only":
        with pytest.raises(InputError, match=named):
            import_model(path, node=name)


def test_inputs_that_declare_no_shape(runtime, agree, tmp_path):
    model, inputs = random_node("LSTM")
    for given in model.graph.input:
        given.type.tensor_type.ClearField("shape")
    onnx.save(model, path := tmp_path / "node.onnx")
    x, lengths, *state = inputs.values()
    agree(as_onnx_gives(import_model(path), x, state, lengths)[0], runtime(model)(**inputs)["Y"])


@pytest.mark.parametrize("node", [None, "only"])
@pytest.mark.parametrize("shape", [(1, 4, 6), (2, 4, 5), (4, 5)])
def test_a_state_input_of_the_wrong_shape_is_refused(shape, node, tmp_path):
    model, _ = random_node("GRU")
    model.graph.input[-1].CopyFrom(helper.make_tensor_value_info("h", 1, shape))
    onnx.save(model, path := tmp_path / "node.onnx")
    with pytest.raises(InputError, match=r"initial_h has the shape .* call for \(1, batch, 5\)"):
        import_model(path, node=node)


def own_cases():
    for name in "rnn", "gru", "lstm":  # importing one makes its cases
        import_module(f"{node_cases.__name__}.{name}")
    return [case for case in node_cases._NodeTestCases if case.model.graph.node[0].op_type in GATES]


def test_all_of_onnxs_own_cases(agree, tmp_path):
    cases = own_cases()
    assert len(cases) >= 12
    for case in cases:
        ((arrays, expected),), (node,) = case.data_sets, case.model.graph.node
        inputs = dict(zip(filter(None, node.input), arrays, strict=True))
        constants = {name: inputs.pop(name) for name in ("W", "R", "B", "P") if name in inputs}
        onnx.save(model_of(node, inputs, constants), path := tmp_path / "case.onnx")
        batch_first = any(a.name == "layout" and a.i for a in node.attribute)
        x = inputs["X"].swapaxes(0, 1) if batch_first else inputs["X"]
        state = [inputs[name] for name in inputs if name.startswith("initial")] or None
        chain, lengths = import_model(path), inputs.get("sequence_lens")
        if not node.output[0]:  # it leaves out Y, so the chain gives the final h
            h = expected[0].swapaxes(0, 1) if batch_first else expected[0]
            agree(chain(x.swapaxes(0, 1), state, lengths)[0], np.hstack(list(h)))
            chain = import_model(path, node=onnx_nodes(path)[0]["name"])
        y, *final = as_onnx_gives(chain, x, state, lengths)
        found = (
            [y.transpose(2, 0, 1, 3), *(s.swapaxes(0, 1) for s in final)]
            if batch_first
            else [y, *final]
        )
        asked = [value for value, name in zip(found, node.output, strict=False) if name]
        for ours, theirs in zip(asked, expected, strict=True):
            agree(ours, theirs)


def test_each_node_of_a_speech_model(shared_data, runtime, agree):
    """With what each node is really given when the whole model runs."""
    path, rng = shared_data / "models/gtcrn/gtcrn.onnx", np.random.default_rng(0)
    model, names = onnx.load(path), [node["name"] for node in onnx_nodes(path)]
    nodes = [node for node in model.graph.node if node.op_type == "GRU"]
    assert [node.name for node in nodes] == names
    assert len(names) == 14
    tapped = {name for node in nodes for name in (node.input[0], node.input[5], *node.output)}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tapped)
    shapes = {
        i.name: [d.dim_value for d in i.type.tensor_type.shape.dim] for i in model.graph.input
    }
    values = runtime(model)(**{k: rng.standard_normal(s, np.float32) for k, s in shapes.items()})
    for node in nodes:
        x, h = values[node.input[0]], values[node.input[5]]
        found = as_onnx_gives(import_model(path, node=node.name), x, [h])
        for ours, name in zip(found, node.output, strict=True):
            agree(ours, values[name])


def test_nodes_within_branches_are_listed_and_taken(runtime, agree, tmp_path):
    """Both branches call their own weights R, and share a W from outside."""
    rng = np.random.default_rng(0)

    def branch(name):
        r = numpy_helper.from_array(rng.uniform(-1, 1, (1, 12, 4)).astype(np.float32), "R")
        node = helper.make_node("GRU", ["X", "W", "R"], ["Y"], name, hidden_size=4)
        return helper.make_graph(
            [node], name, [], [helper.make_tensor_value_info("Y", 1, None)], [r]
        )

    choice = helper.make_node(
        "If", ["wide"], ["outputs"], then_branch=branch("16k"), else_branch=branch("8k")
    )
    x, w = (rng.uniform(-1, 1, shape).astype(np.float32) for shape in [(5, 2, 3), (1, 12, 3)])
    model = model_of(choice, {"X": x, "wide": np.array(True)}, {"W": w})
    onnx.save(model, path := tmp_path / "branches.onnx")
    sizes = {node["name"]: (node["input_size"], node["hidden_size"]) for node in onnx_nodes(path)}
    assert sizes == {"16k": (3, 4), "8k": (3, 4)}
    for name in sizes:
        expected = runtime(model)(X=x, wide=np.array(name == "16k"))["outputs"][:, 0]
        agree(import_model(path, node=name)(x.swapaxes(0, 1))[0].swapaxes(0, 1), expected)
    whole = import_model(path, fix={"wide": False})
    agree(
        whole(x.swapaxes(0, 1))[0].swapaxes(0, 1),
        runtime(model)(X=x, wide=np.array(False))["outputs"][:, 0],
    )
