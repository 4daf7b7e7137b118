"""Stateful exports in onnxruntime-web, under Node, against the library's own streams.

Node must find the package, as it does when NODE_PATH names the node_modules folder that holds it.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from greycells import LanguageModel, Network, Recurrent, Regressor, layer_norm, pool, relu

BRIEFLY = {"steps": 5, "hidden_size": 8, "seed": 0, "threads": 1, "precision": "float32"}


@pytest.fixture(scope="module")
def node():
    command = ["node", "-e", "require.resolve('onnxruntime-web')"]
    if not shutil.which("node") or subprocess.run(command, capture_output=True).returncode:
        missing = pytest.fail if os.environ.get("GREYCELLS_NEEDS_TOOLS") else pytest.skip
        missing("This needs Node, with the npm package onnxruntime-web on NODE_PATH.")

    def run(jobs):
        command = ["node", Path(__file__).with_name("stream.mjs")]
        done = subprocess.run(command, input=json.dumps(jobs), capture_output=True, text=True)
        assert not done.returncode, done.stderr[-2000:]
        return json.loads(done.stdout)

    return run


def spotter(p, x):
    x = relu(p.conv("front", x, size=4, kernel=3, stride=2))
    x = x + p.recurrent("block", layer_norm(x), cell="mingru", size=4)
    return p.linear("classes", pool(x, "mean", window=3), pool(x, "max"), pool(x, "last"), size=3)


def test_models_stream_as_they_do_here(node, exported):
    x = 20 + 5 * np.random.default_rng(0).standard_normal((4, 12, 2), np.float32)
    regressor = Regressor(members=2, cell="lstm", **BRIEFLY).fit(x, x.cumsum(axis=1))
    language = LanguageModel(**BRIEFLY).fit("a good film, a very bad plot. " * 20)
    cases = [
        (regressor, regressor.stream(), x[0]),
        (net := Network(spotter, 2, seed=0), net.stream(), x[0] - 20),
        (language, language.network_.stream(), np.array([3, 1, 4, 1, 5])),
    ]
    jobs = []
    for model, _, steps in cases:
        _, facts, path = exported(model, stateful=True)
        jobs.append({"path": str(path), "states": facts["states"], "steps": steps.tolist()})
    both_ways = Recurrent("gru", 2, 3, bidirectional=True, seed=0)  # whose defaults are left alone
    jobs.append({"path": str(exported(both_ways)[2]), "states": [], "steps": x[:, 0].tolist()})
    *streamed, each_alone = node(jobs)
    np.testing.assert_allclose(each_alone, both_ways(x[:, :1])[0][:, 0], atol=1e-4)
    for (_, stream, steps), found in zip(cases, streamed, strict=True):
        np.testing.assert_allclose(found, stream.process(steps), rtol=1e-4, atol=1e-4)
