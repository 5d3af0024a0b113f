"""Choosing a parameter at random, and checking one that the caller chose."""

import math
from collections.abc import Collection, Sequence
from typing import TypeVar

import numpy as np

from rfwarden.core.errors import InputError

T = TypeVar("T")


def pick(rng: np.random.Generator, options: Sequence[T]) -> T:
    """Unlike `rng.choice`, keeps the option's Python type."""
    return options[int(rng.integers(len(options)))]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(1 << 62))


def require_choice(name: str, value: str, options: Collection[str]) -> None:
    if value not in options:
        raise InputError(name, f"{value!r} is not known", f"Use one of {', '.join(options)}")


def require_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise InputError(name, f"is {value}", "Give a finite number above zero")


def require_finite(**values: float) -> None:
    for name, value in values.items():
        if not math.isfinite(value):
            raise InputError(name, f"is {value}", "Give a finite number")
