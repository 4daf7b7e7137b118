import numpy as np
import pytest
import soundfile

from greycells.errors import InputError
from greycells.readers.audio import is_audio, read_audio, write_wav
from greycells.readers.recordings import Recording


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


def test_a_recording_of_over_an_hour_is_refused_by_its_header(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", np.zeros(360_000), 100)
    assert Recording(path).rate() == 100
    soundfile.write(path, np.zeros(360_001), 100)
    with pytest.raises(InputError, match="lasts more than 60 minutes"):
        Recording(path).rate()
