import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from rfwarden.federated.robust import Sketcher, cosines


def test_cosines_of_sketches_are_as_accurate_as_theory_says():
    # The offset would add up in every bucket, but for the random signs.
    vectors = np.random.default_rng(0).normal(0.3, size=(20, 300_000)).astype(np.float32)
    sketches = np.stack(list(map(Sketcher(300_000, 0), vectors)))
    assert sketches.shape == (20, 16_384)
    errors = (cosines(sketches) - np.corrcoef(np.hstack((vectors, -vectors))))[np.triu_indices(20, 1)]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(16_384**-0.5, rel=0.2)
    assert_allclose(np.linalg.norm(sketches, axis=1), np.linalg.norm(vectors, axis=1), rtol=0.02)


def test_a_short_vector_keeps_its_angles_exactly():
    vectors = np.random.default_rng(0).normal(size=(4, 100))
    assert_allclose(cosines(np.stack(list(map(Sketcher(100, 0), vectors)))), 1 - cdist(vectors, vectors, "cosine"))


def test_a_vector_of_no_length_is_like_nothing():
    assert cosines(np.array([[0.0, 0], [3, 0]])).tolist() == [[0, 0], [0, 1]]
