"""Privacy accounting for Gaussian noise.

A sum to which each unit adds at most 1 in length, with noise of deviation sigma, has a **cost** of 1 / sigma^2. Costs
add, and a total of mu^2 is exactly mu-GDP (Dong, Roth and Su 2022). That also holds where each release is chosen in the
light of the earlier ones, as long as no unit passes a limit that was fixed first (Smith and Thakurta 2022).
"""

import math
from dataclasses import dataclass

from scipy import optimize, special

from rfwarden.core.errors import InputError

DELTA = 1e-5
_EPSILONS = (0.01, 100.0)


@dataclass(frozen=True)
class Unit:
    """What is protected as one: a recording, or a stretch of it."""

    recording: str
    """A hash of its samples."""
    start: int
    stop: int


def budget(epsilon: float) -> float:
    """The total cost that gives (epsilon, DELTA)-differential privacy."""
    if not _EPSILONS[0] <= epsilon <= _EPSILONS[1]:
        raise InputError("--epsilon", f"cannot be {epsilon:g}", "Give {:g} to {:g}; 1 to 3 is usual".format(*_EPSILONS))
    return optimize.brentq(lambda mu: _delta(epsilon, mu) - DELTA, 1e-4, 50, xtol=1e-15) ** 2


def epsilon_of(cost: float) -> float:
    mu = math.sqrt(cost)
    if not mu or _delta(0, mu) <= DELTA:
        return 0.0
    return optimize.brentq(lambda epsilon: _delta(epsilon, mu) - DELTA, 0, cost + 10 * mu, xtol=1e-12)


def group_epsilon(epsilon: float, units: int) -> float:
    """Return the epsilon, at DELTA, that protects `units` units together when each is protected at `epsilon`.

    A group of k units is (k mu)-GDP (Dong, Roth and Su 2022, theorem 2.14), so epsilon grows faster than k.

    >>> round(group_epsilon(1, 10), 1)
    14.4
    """
    return epsilon_of(units**2 * budget(epsilon))


def group_note(epsilon: float, unit_s: float | None = None) -> str:
    """Return the sentence that tells users what cutting recordings into units of `unit_s` seconds leaves protected."""
    ten, hundred = (f"{group_epsilon(epsilon, units):,.1f}" for units in (10, 100))
    return (
        f"Epsilon {epsilon:g} then holds for each {f'{unit_s:g} s' if unit_s else 'unit'} alone: "
        f"an emitter that is heard in 10 units has epsilon {ten}, and in 100 units {hundred}"
    )


def _delta(epsilon: float, mu: float) -> float:
    return special.ndtr(mu / 2 - epsilon / mu) - math.exp(epsilon + special.log_ndtr(-mu / 2 - epsilon / mu))
