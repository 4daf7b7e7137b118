"""Transcription: from a recording to its text, by connectionist temporal classification."""
