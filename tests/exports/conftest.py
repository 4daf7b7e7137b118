import json

import onnx
import pytest


@pytest.fixture(scope="session")
def exported(runtime, tmp_path_factory):
    def export(model, **options):
        model.export(path := tmp_path_factory.mktemp("export") / "model.onnx", **options)
        onnx.checker.check_model(proto := onnx.load(path), full_check=True)
        return runtime(path), {e.key: json.loads(e.value) for e in proto.metadata_props}, path

    return export
