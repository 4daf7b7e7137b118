"""The two ways in which greycells fails on purpose."""


class InputError(ValueError):
    """Something that the user gave is wrong. The message names the cause, the place and the fix."""


class TrainingError(RuntimeError):
    """Training could not go on."""
