"""Line up an effect's output with its input: a sound card records it some samples late."""

import logging

import numpy as np

from greycells.readers.audio import Audio

MEASURED = 1 << 18  # samples, from where the sound begins
OWN_LAG = 24  # samples; an amplifier may answer so late, and a network learns that
LOBE = 16  # samples from the arrival in which its peak lies
CLEAR_PEAK = 8  # times the correlation's root mean square; noise alone reaches about 5
ARRIVAL = 0.4  # of the peak; the first lag that is so strong is the direct sound

logger = logging.getLogger("greycells")


def onset(samples: np.ndarray) -> int:
    """A little before the first loud sample of (time, channels)."""
    level = np.abs(samples).max(axis=1)
    return max(0, int(np.argmax(level >= level.max() / 10)) - MEASURED // 8)


def measured_delay(dry: np.ndarray, wet: np.ndarray) -> int:
    """By how many samples `wet` follows `dry`; 0 where they are aligned, or nothing is clear.

    This is the generalised cross-correlation with phase transform (Knapp and Carter, 1976). Every
    frequency counts alike, so a held note does not give a peak for each of its periods.
    """
    start = onset(dry)
    x, y = (side[start : start + MEASURED].mean(axis=1, dtype=np.float64) for side in (dry, wet))
    cross = _spectrum(y) * _spectrum(x).conj()
    if not cross.any():
        return 0
    lags = np.arange(-(len(x) // 2), len(x) // 2 + 1)
    # Leaving faint frequencies out is robust, and taking them in is exact to the sample.
    robust, exact = (
        np.abs(np.fft.irfft(cross / (np.abs(cross) + faint * np.abs(cross).mean()))[lags])
        for faint in (1e-3, 1e-7)
    )
    plain = np.abs(np.fft.irfft(cross)[lags])  # the only guide for one steady tone
    is_aligned = 0 <= lags[plain.argmax()] <= OWN_LAG
    if is_aligned or robust.max() < CLEAR_PEAK * np.sqrt(np.mean(robust**2)):
        return 0
    first = _arrival(robust)
    near = slice(first, first + LOBE)
    peak, arrival = lags[near][robust[near].argmax()], _arrival(exact[near])
    # A peak that rises slowly began earlier, and a causal model cannot answer before its cause.
    rise = max(0, int(exact[near].argmax()) - arrival - 1)
    return 0 if 0 <= peak <= OWN_LAG else int(lags[near][arrival] - 2 * rise)


def remaining_delay(predicted: np.ndarray, wet: np.ndarray) -> int:
    """By how many samples `wet` follows a model's version of it, which has the effect's own lag.

    A small delay counts too, if removing it halves the error.
    """

    def error(delay: int) -> float:
        ours, theirs = _shared(predicted, wet, delay)
        return (
            float(np.mean((ours.mean(axis=1) - theirs.mean(axis=1)) ** 2))
            if len(ours) > LOBE
            else np.inf
        )

    measured = measured_delay(predicted, wet)
    best = min(range(measured - OWN_LAG, measured + OWN_LAG + 1), key=error)
    return best if error(best) < error(measured) / 2 else measured


def _spectrum(signal: np.ndarray) -> np.ndarray:
    """With faded ends, since a cut that two signals share would look like a sound without delay."""
    ramp = np.interp(np.linspace(0, 1, len(signal)), (0, 0.05, 0.95, 1), (0, 1, 1, 0))
    faded = (signal - signal.mean()) * np.sin(ramp * np.pi / 2) ** 2
    return np.fft.rfft(faded, 1 << (2 * len(signal) - 1).bit_length())


def _arrival(strength: np.ndarray) -> int:
    return int(np.argmax(strength >= ARRIVAL * strength.max()))


def without_delay(dry: Audio, wet: Audio, delay: int) -> tuple[np.ndarray, np.ndarray]:
    """The samples that the two share, once the output is moved earlier by `delay`."""
    if delay:
        logger.warning(
            f"The output is {abs(delay):,} samples ({1000 * abs(delay) / dry.rate:.1f} ms) "
            f"{'later' if delay > 0 else 'earlier'} than the input. That delay is removed."
        )
    return _shared(dry.samples, wet.samples, delay)


def _shared(dry: np.ndarray, wet: np.ndarray, delay: int) -> tuple[np.ndarray, np.ndarray]:
    inputs, outputs = dry[max(0, -delay) :], wet[max(0, delay) :]
    shared = min(len(inputs), len(outputs))
    return inputs[:shared], outputs[:shared]
