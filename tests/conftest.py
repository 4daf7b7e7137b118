"""Settings and fixtures for the whole suite."""

import os
import runpy
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from greycells.backends.cpu.target import host_target

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


def pytest_configure(config):
    """Compute alike on different CPUs, and keep this run's kernels out of the user's cache.

    Under AVX2 or NEON the precision "auto" is float32, here and in the programs that tests start.
    A test of bfloat16 asks for it by name.
    """
    if host_target().has("avx2") and host_target().has("fma"):
        os.environ.setdefault("GREYCELLS_TARGET", "avx2")
    elif host_target().is_arm:
        os.environ.setdefault("GREYCELLS_TARGET", "neon")
    if not os.environ.get("GREYCELLS_CACHE"):
        folder = os.environ["GREYCELLS_CACHE"] = tempfile.mkdtemp(prefix="greycells-kernels-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture(autouse=True)
def kernels_for_this_cpu(request):
    """The backends' own tests are there to try the widest instructions at hand."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name == "backends":
            patch.setenv("GREYCELLS_TARGET", "host")
        yield


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which lies beside the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"needs the data sets in {folder}")
    return folder


@pytest.fixture(scope="session")
def runtime():
    """Gives a function that runs an ONNX file or model in ONNX Runtime, with results by name."""
    import onnxruntime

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


@pytest.fixture(scope="session")
def random_networks():
    """A function that gives the strategy of `random_networks.py`."""
    return runpy.run_path(str(Path(__file__).with_name("random_networks.py")))["networks"]


@pytest.fixture(scope="session")
def random_network_parts():
    """What that strategy draws from: the class of a case, its blocks' names and its endings'."""
    names = runpy.run_path(str(Path(__file__).with_name("random_networks.py")))
    return names["Case"], [*names["CAUSAL"], *names["LOOKING_AHEAD"]], [*names["ENDINGS"]]


@pytest.fixture(scope="module")
def browser():
    """With GREYCELLS_NEEDS_TOOLS, having no Chromium is a failure."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        names = "chromium", "chromium-browser", "google-chrome", playwright.chromium.executable_path
        found = next(filter(None, map(shutil.which, names)), None)
        if not found:
            stop = pytest.fail if os.environ.get("GREYCELLS_NEEDS_TOOLS") else pytest.skip
            stop("needs Chromium: install your system's, or run `playwright install chromium`")
        browser = playwright.chromium.launch(executable_path=found)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens HTML as a file. The test fails on any script error, and on any other request."""
    pages, faults = [], []

    def show(html, ready=True, touch=False):
        path = Path(tmp_path, f"{len(pages)}.html")
        path.write_text(html, "utf-8")
        pages.append(page := browser.new_page(offline=True, has_touch=touch))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda message: faults.append(message.text))
        page.on(
            "request", lambda request: request.url == path.as_uri() or faults.append(request.url)
        )
        page.goto(path.as_uri())
        if ready:
            page.wait_for_selector("body.ready", timeout=20_000)
        return page

    yield show
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture(scope="session")
def listener():
    """A network behind a small front end for sound, with a second stride."""
    from greycells import Network, pool
    from greycells.networks import operations as ops
    from greycells.networks.builder import applied
    from greycells.networks.front_end import with_front_end
    from greycells.networks.operations.log_mel import MelSpectrogram
    from greycells.networks.tracing import trace

    def frames(p, x):
        x = applied(ops.Standardize(np.arange(3.0) - 5, np.arange(3.0) + 2), x)
        return pool(p.recurrent("r", p.conv("c", x, 4, stride=2), size=4), "max", window=3)

    graph = trace(frames, {"x": ops.Input(3, "raw")})
    return Network(with_front_end(graph, MelSpectrogram(1000, 16, 5, 3)), seed=0)


@pytest.fixture(scope="session")
def write_tones():
    return runpy.run_path(str(Path(__file__).with_name("tones.py")))["write_tones"]
