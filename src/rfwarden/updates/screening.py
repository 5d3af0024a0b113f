"""The default rule's filter: which sensors' whole updates are left out.

Honest updates are nearly orthogonal, since each is mostly the noise of its own examples. So distance from the rest
says little, and would single out a site with a rare class. Two things do tell: sensors that work toward one hidden aim
are too like each other, and a sensor that undoes the training disagrees with all.
"""

from collections.abc import Mapping

import numpy as np

from rfwarden.core.arrays import Flags, Floats
from rfwarden.updates.counts import FEWEST_FOR_A_MAJORITY
from rfwarden.updates.sketch import cosines

COLLUDING = "its updates are too like another sensor's"
OPPOSING = "its updates oppose the other sensors'"
_DEVIATIONS = 4
_NORMAL_MAD = 0.6745
_LEAST_LIKENESS = 0.15  # above the usual cosine with the most similar sensor
_LEAST_OPPOSITION = 0.06  # below the usual agreement
_FEWEST_FOR_COLLUSION = 5  # so that a pair is a minority


def agreements(sketches: Mapping[str, Floats]) -> dict[str, float]:
    """Each update's median cosine with the others of its round."""
    if len(sketches) < FEWEST_FOR_A_MAJORITY:
        return {}
    table = cosines(np.stack(list(sketches.values())))
    return {name: float(np.median(np.delete(table[index], index))) for index, name in enumerate(sketches)}


def suspects(directions: Mapping[str, Floats], agreement: Mapping[str, float]) -> dict[str, str]:
    """From running means of each sensor's direction and agreement. Either test marks fewer than half."""
    found: dict[str, str] = {}
    if agreement:
        values = np.array(list(agreement.values()))
        opposing = _far_above(-values, _LEAST_OPPOSITION) & (values < -_LEAST_OPPOSITION / 2)
        found |= {name: OPPOSING for name, flag in zip(agreement, opposing, strict=True) if flag}
    if len(directions) >= _FEWEST_FOR_COLLUSION:
        likeness = np.sort(cosines(np.stack(list(directions.values()))), axis=1)[:, -2]
        colluding = _far_above(likeness, _LEAST_LIKENESS)
        found |= {name: COLLUDING for name, flag in zip(directions, colluding, strict=True) if flag}
    return found


def _far_above(values: Floats, least: float) -> Flags:
    """Where sites differ much, so do their figures, and the test widens by itself."""
    excess = values - np.median(values)
    return excess > max(least, _DEVIATIONS * float(np.median(np.abs(excess))) / _NORMAL_MAD)
