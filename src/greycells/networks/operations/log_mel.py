"""The front end for sound: from samples to the logarithm of the power in each mel band."""

from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from greycells.backends.protocol import Array
from greycells.forking import cached_property
from greycells.networks.history import History, in_blocks
from greycells.networks.operations.base import Operation
from greycells.networks.operations.convolution import Stride
from greycells.networks.operations.inputs import require_scaling
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.networks.types import State, Type, require_steps
from greycells.storage.structs import Struct, require

FLOOR = 1e-10  # of power, 100 dB below full scale; it keeps the logarithm of silence finite
LOWEST = 20.0  # hertz
FRAMES_AT_ONCE = 1024

Samples = Annotated[int, Meta(ge=1, le=4096)]


class MelSpectrogram(Struct, frozen=True, dict=True):
    """A frame is the latest `window` samples, under a Hann window, at every `stride`th sample."""

    sample_rate: Annotated[int, Meta(ge=100, le=384_000)]
    window: Samples
    stride: Samples
    bands: Annotated[int, Meta(ge=1, le=512)]

    def __post_init__(self) -> None:
        require(self.window > 1 == self.window.bit_count(), "A window must be a power of two")

    @cached_property
    def hann(self) -> Array:
        """(window,), with a sum of 1."""
        return (1 - np.cos(2 * np.pi * np.arange(self.window) / self.window)) / self.window

    @cached_property
    def filters(self) -> Array:
        """(window / 2, bands): triangles that lie evenly on HTK's mel scale."""
        mels = np.log1p(np.fft.rfftfreq(self.window, 1 / self.sample_rate) / 700)
        edges, width = np.linspace(np.log1p(LOWEST / 700), mels[-1], self.bands + 2, retstep=True)
        return np.maximum(0, 1 - np.abs(mels[:-1, None] - edges[1:-1]) / width)

    def spectrum(self, frames: Array) -> Array:
        return np.fft.rfft(frames * self.hann.astype(frames.dtype))[:, :-1]

    def power(self, spectrum: Array) -> Array:
        power = spectrum.real**2 + spectrum.imag**2
        # Not BLAS, whose threads spin afterwards.
        return np.einsum("tf,fb->tb", power, self.filters.astype(power.dtype)) + FLOOR

    def of(self, samples: Array) -> Array:
        """From one recording, (time,), to its (frames, bands), before they are standardized."""
        padded = np.pad(samples, (self.window - 1, 0))
        frames = np.lib.stride_tricks.sliding_window_view(padded, self.window)[:: self.stride]
        blocks = np.split(frames, range(FRAMES_AT_ONCE, len(frames), FRAMES_AT_ONCE))
        return np.concatenate([np.log(self.power(self.spectrum(block))) for block in blocks])


class LogMel(Operation, frozen=True):
    """(log power - centre) / spread. Its arguments are the samples, and the frames' `Stride`.

    Its state is the latest samples, as a convolution's is.
    """

    recordable: ClassVar[bool] = False

    mel: MelSpectrogram
    centre: np.ndarray
    spread: np.ndarray

    @property
    def history(self) -> int:
        return self.mel.window - 1 + self.mel.stride

    def type(self, x: Type, stride: Type) -> Type:
        require_steps("A spectrogram", x)
        fits = x.width == 1 and stride == Stride(self.mel.stride).type(x)
        require(fits, "A spectrogram reads one channel, with its own stride.")
        require_scaling(self.centre, self.spread, self.mel.bands)
        return Type(self.mel.bands, stride.axis)

    def states(self, x: Type, stride: Type) -> list[State]:
        return [State("log_mel.past", self.history, 1)]

    def forward(
        self, tape: Tape, weights: None, x: Tensor, stride: Tensor, past: Tensor | None = None
    ) -> Tensor:
        history, steps, window = History(tape, x, past), stride.steps, self.mel.window

        def features(rows: slice) -> Tensor:
            offsets = np.arange(1 - window, 1)
            places = history.places(steps.sequences.owners[rows], stride.value[rows], offsets)
            return self._features(tape, history.take(places), steps)

        result = in_blocks(tape, steps, window, features)
        if tape.keeps_state:
            result.state = [history.latest(self.history)]
        return result

    def _features(self, tape: Tape, samples: Tensor, steps: Steps) -> Tensor:
        """From (frames * window, 1) to (frames, bands)."""
        mel, backend = self.mel, tape.backend
        spectrum = mel.spectrum(np.asarray(samples.value).reshape(-1, mel.window))
        power = mel.power(spectrum)

        def backward(gradient: Array) -> None:
            d_spectrum = (np.asarray(gradient) / self.spread / power) @ mel.filters.T * spectrum
            d_frames = np.fft.irfft(d_spectrum, mel.window, norm="forward") * mel.hann
            tape.send(samples, backend.asarray(d_frames.astype(backend.dtype).reshape(-1, 1)))

        features = ((np.log(power) - self.centre) / self.spread).astype(backend.dtype)
        return tape.record(backend.asarray(features), steps, backward)
