"""Random bits from a counter, so that any element's draw can be had again, in any order."""

from typing import Any

import numpy as np

Bits = Any  # anything with the operators of unsigned 32-bit integers


def scramble(bits: Bits) -> Bits:
    """A bijective hash with good avalanche: the finaliser of MurmurHash3 (Appleby, 2011)."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * factor
    return bits ^ (bits >> 16)


def random_bits(seed: Bits, row: Bits, column: Bits) -> Bits:
    """24 random bits, as many as a float32 holds exactly."""
    key = scramble(scramble(seed) + row)
    return scramble(key + column * 0x9E3779B9) >> 8


def new_seed(rng: np.random.Generator) -> int:
    return int(rng.bit_generator.random_raw()) >> 34  # leaves room to count up in an int32
