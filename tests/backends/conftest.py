"""Backends to test, on each instruction set that this CPU can run."""

import pytest

from greycells import InputError
from greycells.backends import make_backend


@pytest.fixture(params=["host", "avx2", "sse2"])
def cpu(request, monkeypatch):
    monkeypatch.setenv("GREYCELLS_TARGET", request.param)
    try:
        return make_backend()
    except InputError as error:
        pytest.skip(str(error))
