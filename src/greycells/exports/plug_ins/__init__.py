"""The formats of audio plug-ins: Neural Amp Modeler's .nam, and RTNeural's .json."""
