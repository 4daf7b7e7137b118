"""The front end for sound: against PyTorch's transform, finite differences, and in a stream."""

import numpy as np
import pytest

from greycells import InputError
from greycells.backends.stages import Stage
from greycells.networks.front_end import with_front_end, without_front_end
from greycells.networks.operations.log_mel import MelSpectrogram
from greycells.networks.streaming.lowering import lowered
from greycells.storage.structs import to_plain

X = np.random.default_rng(0).standard_normal((2, 64, 1), np.float32)


def test_frames_agree_with_pytorch_and_htks_triangles():
    torch = pytest.importorskip("torch")
    x, hann = np.random.default_rng(0).normal(size=90_000), torch.hann_window(256).double()
    padded = torch.tensor(np.pad(x, (255, 0)))
    power = torch.stft(padded, 256, 80, window=hann / 128, center=False, return_complex=True)
    mels = 2595 * np.log10(1 + np.array([20, *np.arange(129) * 8000 / 256]) / 700)
    edges = np.linspace(mels[0], mels[-1], 42)
    filters = np.array([np.interp(mels[1:], edges[i : i + 3], (0, 1, 0)) for i in range(40)])
    expected = np.log(filters @ power.abs().numpy() ** 2 + 1e-10).T
    np.testing.assert_allclose(MelSpectrogram(8000, 256, 80, 40).of(x), expected, atol=1e-4)


def test_the_gradient_reaches_the_samples(listener):
    net, direction = listener.with_precision("float64"), X[::-1].astype(float)
    outputs, _, backward = net.vjp(X.astype(float))
    above, below = (net(X + step * direction)[0].sum() for step in (1e-6, -1e-6))
    found = (backward(np.ones_like(outputs))[0] * direction).sum()
    assert found == pytest.approx((above - below) / 2e-6, rel=1e-5)


@pytest.mark.parametrize("batch", [None, 2])
def test_a_stream_agrees_with_a_call_and_goes_on_from_any_state(listener, batch):
    x, rows = X[: batch or 1], slice(None) if batch else 0
    expected = np.stack([listener(x[:, : t + 1])[0] for t in range(64)], axis=1)
    stream = listener.stream(batch=batch)
    np.testing.assert_allclose(stream.process(x[rows]), expected[rows], atol=1e-5)
    stream.state = listener(x[:, :23])[1]
    steps = np.stack([stream.step(x[rows, t]) for t in range(23, 64)], axis=-2)
    np.testing.assert_allclose(steps, expected[rows, 23:], atol=1e-5)


def test_no_product_is_taken_for_each_sample(listener):
    stages = lowered(listener.executor).builder.stages
    products = [stage for stage in stages if isinstance(stage, Stage) and stage.matrices]
    assert len(products) == 3 and all(stage.due for stage in products)


def test_it_comes_off_as_it_went_on(listener):
    mel = MelSpectrogram(1000, 16, 5, 3)
    again = with_front_end(without_front_end(listener.graph, mel), mel)
    np.testing.assert_equal(to_plain(again), to_plain(listener.graph))
    with pytest.raises(InputError, match="schema's spectrogram"):
        without_front_end(listener.graph, MelSpectrogram(2000, 16, 5, 3))
