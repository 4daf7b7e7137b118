"""Made-up speech, in which each word is a tone."""

import numpy as np
import soundfile

HERTZ = {"one": 300, "two": 700, "three": 1200, "four": 1900, "five": 2800}


def write_tones(path, words, rate=8000, channels=1):
    time = np.arange(rate * 8 // 100) / rate
    tones = (np.sin(2 * np.pi * HERTZ[word] * time) * np.hanning(len(time)) for word in words)
    samples = np.concatenate([np.pad(0.3 * tone, rate // 40) for tone in tones])
    samples += np.random.default_rng(list(path.name.encode())).normal(0, 1e-3, len(samples))
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.tile(samples[:, None], channels), rate)
    return path
