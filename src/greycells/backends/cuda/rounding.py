"""Round sizes up. Triton's `cdiv` and `next_power_of_2` would take microseconds at each launch."""


def tiles_in(size: int, tile: int) -> int:
    return -(-size // tile)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
