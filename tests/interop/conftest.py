import os

import numpy as np
import onnxruntime
import pytest

os.environ["KERAS_BACKEND"] = "torch"


@pytest.fixture(scope="session")
def runtime():
    """Gives a function that runs an ONNX file or model in ONNX Runtime, with results by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3

    def opened(model):
        source = model.SerializeToString() if hasattr(model, "graph") else str(model)
        session = onnxruntime.InferenceSession(source, options)
        names = [output.name for output in session.get_outputs()]
        return lambda **feed: dict(zip(names, session.run(None, feed), strict=True))

    return opened


@pytest.fixture(scope="session")
def agree():
    def check(ours, theirs):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5)

    return check
