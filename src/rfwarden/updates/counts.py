"""What claimed example counts are worth. They cannot be checked."""

import numpy as np

from rfwarden.core.arrays import Floats, Integers

_CAP = 4  # times the median claim
FEWEST_FOR_A_MAJORITY = 3


def capped(counts: Integers | Floats, cap: float = _CAP) -> Floats:
    """Counts (sensors,) or (sensors, labels), each cut to `cap` times the median among those who claim any."""
    result = counts.astype(np.float64)
    for column in result.reshape(len(result), -1).T:
        held = np.sort(column[column > 0])
        if len(held):
            np.minimum(column, cap * held[(len(held) - 1) // 2], out=column)
    return result


def sizes(counts: Integers | Floats, cap: float = _CAP) -> Floats:
    """(sensors,) capped totals of (sensors, labels). A label that nobody else holds does not get round the cap."""
    return capped(capped(counts).sum(axis=1), cap)
