import numpy as np
import pytest

from greycells.errors import InputError
from greycells.readers.audio import is_audio, read_audio, write_wav


def test_samples_come_back_unclipped(tmp_path):
    samples = np.array([[0.1, -2.0], [1.5, 0.0]], np.float32)
    write_wav(path := tmp_path / "take.WAV", [samples[:1], samples[1:]], 8000)
    audio = read_audio(path)
    assert is_audio(path)
    assert (audio.rate, audio.samples.tolist()) == (8000, samples.tolist())


def test_what_is_not_sound_is_refused(tmp_path):
    (path := tmp_path / "take.wav").write_text("words")
    with pytest.raises(InputError, match="as sound"):
        read_audio(path)
