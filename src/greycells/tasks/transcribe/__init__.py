"""Transcription: from a recording to its text, by connectionist temporal classification."""

BEAM_SIZE = 4  # by default; it is here so that the commands can name it without importing NumPy
