"""Draw the simulator's parameters at random, and check those that the caller gives.

Every draw takes its generator as an argument. Every check raises an InputError that names the parameter.
"""

import math
from collections.abc import Collection, Sequence
from typing import TypeVar

import numpy as np

from rfwarden.core.errors import InputError

T = TypeVar("T")


def pick(rng: np.random.Generator, options: Sequence[T]) -> T:
    """Return one option, uniformly at random. Unlike `rng.choice`, this keeps the option's Python type."""
    return options[int(rng.integers(len(options)))]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Return a number from `low` to `high` whose logarithm is uniform."""
    return low * (high / low) ** rng.random()


def draw_seed(rng: np.random.Generator) -> int:
    """Return a seed, with which a frozen object can repeat its own random draws."""
    return int(rng.integers(1 << 62))


def require_choice(name: str, value: str, options: Collection[str]) -> None:
    """Refuse a value that is not among the options, and list them."""
    if value not in options:
        raise InputError(name, f"{value!r} is not known", f"Use one of {', '.join(options)}")


def require_positive(**values: float) -> None:
    """Refuse any keyword whose value is not finite and above zero."""
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise InputError(name, f"is {value}", "Give a finite number above zero")


def require_finite(**values: float) -> None:
    """Refuse any keyword whose value is infinite or NaN."""
    for name, value in values.items():
        if not math.isfinite(value):
            raise InputError(name, f"is {value}", "Give a finite number")
