"""Choosing the sensors of a round by their resources (section 4.1 of the FDL paper)."""

from collections.abc import Mapping

import numpy as np

from rfwarden.core.messages import Condition

LEAST_FITNESS = 0.2
"""The fittest sensor is asked at most five times as often as any other, whatever either claims."""
_ENOUGH_MEMORY_BYTES = 1e9
_ENOUGH_BATTERY = 0.5


def choose(
    conditions: Mapping[str, Condition], waited: Mapping[str, int], count: int, rng: np.random.Generator
) -> list[str]:
    """The `count` sensors with the highest product of fitness and the rounds since they were last asked."""
    names = [sorted(conditions)[index] for index in rng.permutation(len(conditions))]  # ties fall at random
    usual_link = float(np.median(np.nan_to_num([each.link_bytes_per_s for each in conditions.values()] or [1])))
    priority = {name: _fitness(conditions[name], usual_link) * (waited.get(name, 0) + 1) for name in names}
    return sorted(sorted(names, key=priority.__getitem__, reverse=True)[:count])


def _fitness(condition: Condition, usual_link: float) -> float:
    """The scarcest resource decides."""
    resources = (
        1 - condition.cpu_load,
        condition.free_memory_bytes / _ENOUGH_MEMORY_BYTES,
        condition.battery / _ENOUGH_BATTERY,
        condition.link_bytes_per_s / max(usual_link, 1),
    )
    return float(np.clip(np.nan_to_num(resources).min(), LEAST_FITNESS, 1))
