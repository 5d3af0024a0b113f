import numpy as np
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from rfwarden.model import space

LABELS = np.repeat([0, 1, 2], 200)


def test_distances_are_mahalanobis_distances_with_more_weight_on_telling_directions():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(600, 5)) @ rng.normal(size=(5, 5)) + 3 * LABELS[:, None]
    means, covariance = space.class_statistics(vectors, LABELS, 3)
    assert_allclose(means, [vectors[label == LABELS].mean(axis=0) for label in range(3)])
    assert_allclose(covariance, np.cov((vectors - means[LABELS]).T, bias=True))
    shrunk = covariance + space._SHRINKAGE * np.trace(covariance) / 5 * np.eye(5)
    precision = np.linalg.inv(shrunk)
    apart = (means[1:] - means[0]) @ precision  # Fisher's discriminants span these
    precision += space._BETWEEN_WEIGHT * apart.T @ np.linalg.inv(apart @ shrunk @ apart.T) @ apart
    precision[:2, :2] += space._LEADING_WEIGHT * np.linalg.inv(shrunk[:2, :2])
    expected = cdist(vectors, means, "mahalanobis", VI=precision)
    assert_allclose(space.Space(means, covariance, np.ones(3), 2).distances(vectors), expected, rtol=1e-4)
