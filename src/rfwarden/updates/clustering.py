"""Grouping sensors whose updates point the same way (section 3.3 of the FDL paper)."""

from collections.abc import Mapping

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from rfwarden.core.arrays import Floats
from rfwarden.updates.sketch import cosines


def cluster(directions: Mapping[str, Floats], count: int) -> dict[str, int]:
    """Each sensor's cluster, by average linkage on the cosines of what sets each apart from the mean."""
    names = sorted(directions)
    if len(names) <= count:
        return {name: index for index, name in enumerate(names)}
    vectors = np.stack([directions[name] for name in names])
    distances = np.maximum(1 - cosines(vectors - vectors.mean(axis=0)), 0)
    tree = hierarchy.linkage(squareform(distances, checks=False), "average")
    return dict(zip(names, hierarchy.cut_tree(tree, count)[:, 0].tolist(), strict=True))
