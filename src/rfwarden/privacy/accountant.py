"""Privacy accounting by Gaussian differential privacy (GDP), and how a run divides a unit's budget.

A sum to which each unit adds at most 1 in L2 norm, with noise of deviation sigma, has a **cost** of 1 / sigma^2. Costs
add, and a total of mu^2 is exactly mu-GDP (Dong, Roth and Su 2022), which is (epsilon, delta)-DP for

    delta = Phi(mu / 2 - epsilon / mu) - exp(epsilon) Phi(-mu / 2 - epsilon / mu)

That also holds where each release is chosen in the light of the earlier ones, as long as no unit passes a limit that
was fixed first (Smith and Thakurta 2022).
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from scipy import optimize, special

from rfwarden.core.errors import InputError
from rfwarden.federated.messages import Plan, Task
from rfwarden.federated.settings import Settings

DELTA = 1e-5
_EPSILONS = (0.01, 100.0)
# Shares of the budget.
_INITIALISATION = {Task.STATISTICS: 0.07, Task.SPREADS: 0.02}
_FINALISATION = {Task.STATISTICS: 0.26, Task.SPREADS: 0.06, Task.SCORES: 0.03}
_TRAINING = 1 - sum(_INITIALISATION.values()) - sum(_FINALISATION.values())
MOST_SPENT = 1 / 6  # with less left, a unit would drop out for much of the training
_ENOUGH = 80  # derived in `fewest_units`, for the 700 measured features of the bundled drone model


@dataclass(frozen=True)
class Unit:
    """What is protected as one: a recording, or a stretch of it."""

    recording: str
    """A hash of its samples."""
    start: int
    stop: int


def budget(epsilon: float) -> float:
    """Return mu^2, the total cost that gives (epsilon, DELTA)-differential privacy.

    >>> round(math.sqrt(budget(1)), 3), round(epsilon_of(budget(1)), 6)
    (0.268, 1.0)
    """
    if not _EPSILONS[0] <= epsilon <= _EPSILONS[1]:
        raise InputError("--epsilon", f"cannot be {epsilon:g}", "Give {:g} to {:g}; 1 to 3 is usual".format(*_EPSILONS))
    return optimize.brentq(lambda mu: _delta(epsilon, mu) - DELTA, 1e-4, 50, xtol=1e-15) ** 2


def epsilon_of(cost: float) -> float:
    """Return the epsilon, at DELTA, of a total cost."""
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


def step_share(settings: Settings) -> float:
    """Return the share of the budget that one step of DP-SGD costs."""
    return _TRAINING / settings.training.rounds / (settings.training.local_steps or 1)


def shares(plan: Plan, settings: Settings) -> tuple[float, float]:
    """Return the share of the budget that the plan costs, and the share that must be left for finalisation."""
    if plan.task is Task.TRAIN:
        return _TRAINING / settings.training.rounds, sum(_FINALISATION.values())
    if plan.round == 0 and plan.task in _INITIALISATION:
        return _INITIALISATION[plan.task], sum(_FINALISATION.values())
    return _FINALISATION[plan.task], 0.0


def fewest_units(epsilon: float, sensors: int) -> int:
    """Return how many units of each label it takes to reject unknown emitters.

    Novelty is a burst's distance from a class's mean, in spreads, so the noise in that mean must be shorter than one
    spread. Every sensor adds noise to each of the d measured features, so over n units the noise has a length of
    (RADIUS / LENGTHS["signature"]) sqrt(d sensors / share) / (mu n) spreads, with the final statistics' share.
    """
    return math.ceil(_ENOUGH * math.sqrt(sensors / budget(epsilon)))


def require_enough(
    subject: Path,
    labels: Sequence[str],
    units: Iterable[tuple[Iterable[str], float]],
    epsilon: float,
    sensors: int,
    unit_option: str = "privacy.unit_s",
) -> None:
    """Raise `InputError` if a label has too few units with budget left. `units` gives each one's labels and cost."""
    most, fresh, used = MOST_SPENT * budget(epsilon), Counter[str](), Counter[str]()
    for held, spent in units:
        (fresh if spent <= most else used).update(held)
    rarest, needed = min(labels, key=fresh.__getitem__), fewest_units(epsilon, sensors)
    if fresh[rarest] < needed:
        cause = (
            f"epsilon {epsilon:g} with {sensors} sensor{'s' * (sensors > 1)} needs about {needed} recordings of each "
        )
        cause += f"label, and {rarest!r} has {fresh[rarest]}"
        cause += f", beside {used[rarest]} whose budget is spent" * bool(used[rarest])
        remedy = f"Record more, raise epsilon, or declare long captures as several units with {unit_option}"
        cause += ". With fewer, the noise would keep the model from rejecting unknown emitters. Nothing was spent"
        raise InputError(subject, cause, f"{remedy}. {group_note(epsilon)}")
