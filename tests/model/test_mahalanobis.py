import numpy as np
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from rfwarden.model import mahalanobis as space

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
    assert_allclose(space.MahalanobisModel(means, covariance, np.ones(3), 2).distances(vectors), expected, rtol=1e-4)


def three_classes(rng):
    vectors = rng.normal(size=(600, 40)) + 3 * np.eye(40)[LABELS]
    return space.unmeasured_model(*space.class_statistics(vectors, LABELS, 3), 2).with_spreads(np.full(3, 8.0))


def test_adding_and_removing_rows_changes_no_other_distance():
    rng = np.random.default_rng(0)
    grown = trained = three_classes(rng)
    probes = rng.normal(size=(20, 40))
    for _ in range(5):
        grown = grown.with_prototype(rng.normal(rng.normal(0, 3, 40), 4, (50, 40)))
    assert_allclose(grown.distances(probes)[:, :3], trained.distances(probes), rtol=1e-5)
    kept = np.array([0, 2, 4, 7])
    assert_allclose(grown.take(kept).distances(probes), grown.distances(probes)[:, kept], rtol=1e-5)


def test_an_enrolled_row_has_the_mahalanobis_distance_of_its_own_covariance():
    rng = np.random.default_rng(0)
    trained, probes = three_classes(rng), rng.normal(size=(20, 40))
    own = 5 + rng.normal(size=(100, 4)) @ rng.normal(size=(4, 40))  # of rank 4, so no component is left out
    whitened = own @ trained.whitener
    covariance = np.eye(whitened.shape[1]) + space._OWN_WEIGHT / 8**2 * np.cov(whitened.T, bias=True)
    expected = cdist(probes @ trained.whitener, [whitened.mean(axis=0)], "mahalanobis", VI=np.linalg.inv(covariance))
    assert_allclose(trained.with_prototype(own).distances(probes)[:, 3:], expected, rtol=1e-3)
