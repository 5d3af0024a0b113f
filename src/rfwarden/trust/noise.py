"""Privacy noise, from the system's entropy. No seed can reproduce it."""

import math
import os

import numpy as np
from scipy import special

from rfwarden.core.arrays import Floats

# The sum of this many hides the gaps between floating-point values (Holohan and Braghin 2021), as in Opacus.
_DRAWS = 4


def uniform(count: int) -> Floats:
    """Strictly between zero and one."""
    return ((np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(12)) + 0.5) / 2**52


def gaussian(deviation: float, shape: tuple[int, ...]) -> Floats:
    draws = special.ndtri(uniform(_DRAWS * math.prod(shape))).reshape(_DRAWS, *shape)
    return deviation * draws.sum(axis=0) / math.sqrt(_DRAWS)
