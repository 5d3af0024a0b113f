import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from rfwarden.core.messages import Task
from rfwarden.dsp.front_end import Example
from rfwarden.model import space
from rfwarden.model.gallery import Evidence
from rfwarden.model.recogniser import Recogniser
from rfwarden.rounds import closing
from rfwarden.updates.payload import Payload

LABELS = np.repeat([0, 1, 2], 200)
# Unequal, and none holds every label.
SENSORS = np.split(np.arange(600), [130, 310, 480])


@pytest.fixture(scope="module")
def features(model):
    front_end, rng = model.manifest.front_end, np.random.default_rng(0)
    means = rng.normal(size=(3, front_end.signature_size))
    directions = rng.normal(size=(8, front_end.signature_size))  # few, so that novelties spread widely
    examples = [
        Example(
            rng.normal(label, size=front_end.image_shape).astype(np.float32),
            (means[label] + rng.normal(size=8) @ directions / 10).astype(np.float32),
            snr_db=20.0,
        )
        for label in LABELS
    ]
    return Recogniser(model).features(examples)


def gather(measure, features, sensors, *extra):
    return [
        Payload(np.bincount(LABELS[rows], minlength=3), measure(features.take(rows), LABELS[rows], *extra))
        for rows in sensors
    ]


def gallery_of(features, sensors, blueprint):
    gallery = closing.pooled_gallery(gather(closing.local_statistics, features, sensors, blueprint), blueprint, 10.0)
    return closing.with_pooled_spreads(gallery, gather(closing.local_spreads, features, sensors, gallery))


def test_the_pooled_gallery_is_the_centralised_one(model, features):
    pooled = gallery_of(features, SENSORS, model.manifest).to_tensors()
    central = gallery_of(features, [np.arange(600)], model.manifest).to_tensors()
    for name, value in central.items():
        assert_allclose(pooled[name], value, rtol=1e-3, atol=1e-5 * np.abs(value).max(), err_msg=name)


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


def test_a_covariance_that_is_not_one_still_gives_distances(model, features):
    payloads = gather(closing.local_statistics, features, SENSORS, model.manifest)
    payloads[0].tensors["signature.covariance"] *= -100
    gallery = closing.pooled_gallery(payloads, model.manifest, 10.0)
    assert np.isfinite(gallery.compare(features, Evidence.BOTH)[1]).all()


@pytest.mark.parametrize("share", [0.02, 0.1])
def test_the_threshold_rejects_the_stated_share(model, features, share):
    gallery = gallery_of(features, SENSORS, model.manifest)
    scores = gather(closing.local_scores, features, SENSORS, gallery)
    threshold, stated = closing.pooled_threshold(scores, Evidence.SIGNATURE, share)
    rejected = np.mean(gallery.compare(features, Evidence.SIGNATURE)[1] > threshold)
    assert rejected == pytest.approx(stated, abs=1e-3)
    assert 0.7 * share <= rejected <= share


@pytest.mark.parametrize(("bin_index", "rejected"), [(0, 0.0), (-1, 1.0)])
def test_no_sensor_can_reject_everything_or_nothing(model, bin_index, rejected):
    histogram = np.zeros(closing.answer_shapes(Task.SCORES, model.manifest, [Evidence.BOTH])["both"])
    histogram[bin_index] = 1
    threshold, stated = closing.pooled_threshold([Payload(np.ones(3, int), {"both": histogram})], Evidence.BOTH, 0.02)
    assert 1 < threshold < 10
    assert stated == rejected


def test_with_nothing_held_out_no_share_is_stated():
    threshold, stated = closing.pooled_threshold([], Evidence.BOTH, 0.02)
    assert threshold > 1
    assert stated is None
