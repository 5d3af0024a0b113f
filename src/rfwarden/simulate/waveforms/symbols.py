"""Payloads and constellations."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.arrays import Samples


@cache
def constellation(order: int) -> Samples:
    """Unit-power BPSK (2), QPSK (4), 8-PSK (8) or square QAM (16, 64, 256)."""
    if order in (2, 8):
        return np.exp(2j * np.pi * np.arange(order) / order).astype(np.complex64)
    side = math.isqrt(order)
    levels = 2 * np.arange(side) - (side - 1)
    return (np.add.outer(levels, 1j * levels).ravel() / math.sqrt(2 * (order - 1) / 3)).astype(np.complex64)


def random_symbols(rng: np.random.Generator, order: int, shape: int | tuple[int, ...]) -> Samples:
    return constellation(order).take(rng.integers(order, size=shape, dtype=np.uint8))


def zadoff_chu(root: int, length: int) -> Samples:
    """exp(-j pi root n (n + 1) / length), for an odd length."""
    n = np.arange(length)
    return np.exp(-1j * np.pi * (root * n * (n + 1) % (2 * length)) / length).astype(np.complex64)


def plain_bytes(rng: np.random.Generator, count: int) -> NDArray[np.uint8]:
    """A payload that nothing has whitened: encrypted, text, a counter, or fields of which many are empty."""
    noise = rng.integers(256, size=count)
    styles = (
        noise,
        noise,
        97 + noise % 26,
        (noise[0] + np.arange(count)) % 256,
        noise * (rng.random(count) > rng.uniform(0.1, 0.5)),
    )
    return styles[rng.integers(len(styles))].astype(np.uint8)


def bipolar(word: int, bits: int) -> tuple[int, ...]:
    """The word as +1 and -1, least significant bit first."""
    return tuple(2 * (word >> bit & 1) - 1 for bit in range(bits))


def random_chips(rng: np.random.Generator, count: int) -> tuple[int, ...]:
    """A sync word or spreading code with as many ones as zeros, or one more."""
    return tuple(rng.permutation(np.resize([1, -1], count)).tolist())
