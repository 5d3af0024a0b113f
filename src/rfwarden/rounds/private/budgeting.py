"""How a run spends a unit's budget, and how much data that takes."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.core.messages import Plan, Task
from rfwarden.core.privacy import budget, group_note
from rfwarden.core.settings import Settings

# Shares of the budget.
_OPENING = {Task.STATISTICS: 0.07, Task.SPREADS: 0.02}
_CLOSING = {Task.STATISTICS: 0.26, Task.SPREADS: 0.06, Task.SCORES: 0.03}
_TRAINING = 1 - sum(_OPENING.values()) - sum(_CLOSING.values())
MOST_SPENT = 1 / 6  # with less left, a unit would drop out for much of the training
_ENOUGH = 80  # derived in `fewest_units`, for the 700 features of the bundled drone network's signature


def step_share(settings: Settings) -> float:
    return _TRAINING / settings.training.rounds / (settings.training.local_steps or 1)


def shares(plan: Plan, settings: Settings) -> tuple[float, float]:
    """The share of the budget that the plan costs, and the share that must be left for the closing rounds."""
    if plan.task is Task.TRAIN:
        return _TRAINING / settings.training.rounds, sum(_CLOSING.values())
    if plan.round == 0 and plan.task in _OPENING:
        return _OPENING[plan.task], sum(_CLOSING.values())
    return _CLOSING[plan.task], 0.0


def fewest_units(epsilon: float, sensors: int) -> int:
    """Return how many units of each label it takes to reject unknown emitters.

    Novelty is a burst's distance from a class's mean, in spreads, so the noise in that mean must be shorter than one
    spread. Every sensor adds noise to each of the signature's d features, so over n units the noise has a length of
    (RADIUS / LENGTHS["signature"]) sqrt(d sensors / share) / (mu n) spreads, for the closing statistics' share.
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
    """Refuse too little data. `units` gives the labels of each, and what it has spent."""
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
        cause += ". Nothing was spent, as with fewer the noise would keep the model from rejecting unknown emitters"
        raise InputError(subject, cause, f"{remedy}. {group_note(epsilon)}")
