"""Whole numbers of tiles. Triton's own versions take microseconds, at every launch."""


def tiles_in(size: int, tile: int) -> int:
    return -(-size // tile)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
