"""The time that this process has spent compiling, which a run's clock leaves out."""

durations: list[float] = []  # in seconds, one for each compilation on any backend


def seconds_compiling() -> float:
    return sum(durations)
