import itertools

import numpy as np
import pytest

from rfwarden.datasets import clustering
from rfwarden.datasets.clustering import THRESHOLD, cluster, fit


def blobs(sizes, distance, spread, seed=0):
    """Points of kinds whose means are all `distance` apart, in a random order, with their kinds."""
    rng = np.random.default_rng(seed)
    kinds = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    points = np.eye(64)[kinds] * distance / np.sqrt(2) + rng.normal(0, spread / 8, (len(kinds), 64))
    return points.astype(np.float32), kinds


def partition(labels):
    return {frozenset(np.flatnonzero(labels == each).tolist()) for each in set(labels)}


def plainly(points):
    """The module's equation, with every cost computed anew for each merge."""

    def cost(pair):
        a, b = (points[list(each)].astype(float) for each in pair)
        scatter = sum(len(each) * each.var(axis=0).sum() for each in (a, b))
        variance = (clustering._PRIOR_COUNT + scatter) / (clustering._PRIOR_COUNT + len(a) + len(b) - 2)
        m, n = np.minimum([len(a), len(b)], clustering._SIZE_CAP)
        weight = 2 * m * n / (m + n) / np.clip(variance, *clustering._VARIANCE_RANGE)
        return max(weight, (THRESHOLD / clustering._FARTHEST) ** 2) * np.sum((a.mean(0) - b.mean(0)) ** 2)

    sets = {frozenset([index]) for index in range(len(points))}
    while len(sets) > 1 and cost(pair := min(itertools.combinations(sets, 2), key=cost)) < THRESHOLD**2:
        sets = sets - {*pair} | {pair[0] | pair[1]}
    return sets


@pytest.mark.parametrize("seed", range(3))
def test_the_clusters_are_those_of_the_equation(seed):
    points = np.random.default_rng(seed).normal(0, 2.2, (20, 3)).astype(np.float32)
    assert partition(cluster(points)) == plainly(points)


@pytest.mark.parametrize("sizes", [[1], [300], [1] * 20, [200, 20, 2, 1], [8] * 40])
def test_the_number_of_kinds_is_found_in_batches_too(sizes, monkeypatch):
    monkeypatch.setattr(clustering, "_BATCH", 128)
    points, kinds = blobs(sizes, 4.5, 1.2)
    assert partition(cluster(points)) == partition(kinds)


def test_near_kinds_stay_apart_only_if_both_are_tight():
    assert [cluster(blobs([12, 12], 2, spread)[0]).max() + 1 for spread in (0.3, 1.2)] == [2, 1]


def test_a_point_between_two_clusters_is_doubtful():
    points, kinds = blobs([10, 10], 5, 0.5)
    points[0] = 0.53 * points[kinds == kinds[0]].mean(0) + 0.47 * points[kinds != kinds[0]].mean(0)
    distances, doubtful = fit(points, kinds)
    assert (np.flatnonzero(doubtful).tolist(), distances.argmax()) == ([0], 0)
