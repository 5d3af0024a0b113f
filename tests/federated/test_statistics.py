import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from stub_fleet import SPEC, Fleet, examples_of, features_of, sites

from rfwarden.federated import statistics
from rfwarden.federated import statistics as pieces
from rfwarden.federated.payload import Payload
from rfwarden.federated.statistics import BINS, local_scores, local_statistics, pooled_threshold
from rfwarden.model.gallery import Evidence, Features
from rfwarden.model.mahalanobis import class_statistics, unmeasured_model

EXAMPLES = examples_of(np.repeat([0, 1, 2], 200))
EXAMPLES.features[:, 1:] += 0.5 * EXAMPLES.features[:, :-1]  # so that there are correlations to pool
# Unequal, and none holds every label.
SENSORS = np.split(np.arange(600), [130, 310, 480])


def fleet_of(sensors=SENSORS, **sections):
    examples = {f"s{number}": EXAMPLES.take(rows) for number, rows in enumerate(sensors)}
    for own in examples.values():
        own.held_out[:] = False
    return Fleet(examples=examples, aggregation={"vet_statistics": False}, **sections)


def test_the_pooled_gallery_and_head_are_the_centralised_ones():
    pooled, central = fleet_of().finalise(), fleet_of([np.arange(600)]).finalise()
    found = pooled.gallery.to_tensors() | pooled.weights
    for name, value in (central.gallery.to_tensors() | central.weights).items():
        assert_allclose(found[name], value, rtol=1e-3, atol=1e-5 * np.abs(value).max(), err_msg=name)


def test_the_pooled_gallery_is_what_numpy_finds():
    for name, space in fleet_of().finalise().gallery.spaces.items():
        classes = features_of(EXAMPLES).vectors(name).reshape(3, 200, -1)
        assert_allclose(space.means, classes.mean(axis=1), atol=1e-4)
        assert_allclose(space.covariance, np.mean([np.cov(each.T, bias=True) for each in classes], axis=0), atol=1e-4)
        logs = [np.log(space.distances(each)[:, label]).mean() for label, each in enumerate(classes)]
        assert_allclose(np.log(space.spreads), logs, atol=1e-4)


def test_eight_bits_round_the_correlations_and_top_k_leaves_them_alone():
    exact, sparse, rounded = (
        fleet_of(compression=each).finalise().gallery.spaces["signature"] for each in ({}, {"top_k": 0.01}, {"bits": 8})
    )
    assert_allclose(sparse.covariance, exact.covariance)
    assert_allclose(rounded.means, exact.means)
    assert 0 < np.abs(rounded.covariance - exact.covariance).max() < exact.covariance.max() / 254


def test_a_covariance_that_is_not_one_still_gives_distances():
    fleet = fleet_of()
    fleet.lie(["s0"], lambda _, sent: sent.delta.fill(-100) or sent)
    gallery = fleet.finalise().gallery
    assert np.linalg.eigvalsh(gallery.spaces["signature"].covariance).min() > -1e-5
    assert np.isfinite(gallery.compare(features_of(EXAMPLES), Evidence.BOTH)[1]).all()


@pytest.mark.parametrize("alpha", [0.1, 10])
def test_the_fitted_head_is_ridge_regression_onto_the_anchors(alpha):
    rng, size = np.random.default_rng(0), SPEC.space_sizes["embedding"]
    vectors = EXAMPLES.images @ rng.normal(size=(size, size)) + 5
    means, covariance = class_statistics(vectors, EXAMPLES.labels, 3)
    head = statistics.fitted_head(unmeasured_model(means, covariance, 0), alpha)
    penalty = statistics._HEAD_RIDGE * np.trace(covariance) / size * len(vectors)
    reference = Ridge(penalty).fit(vectors, alpha * np.eye(3)[EXAMPLES.labels])
    assert_allclose(head["head.weight"], reference.coef_, atol=2e-5 * alpha)
    assert_allclose(head["head.bias"], reference.intercept_, atol=1e-3 * alpha)


def test_a_network_that_tells_nothing_apart_gets_a_head_that_favours_no_label():
    head = statistics.fitted_head(unmeasured_model(np.ones((2, 4)), np.zeros((4, 4)), 0), 10)
    assert not head["head.weight"].any()
    assert head["head.bias"].tolist() == [5, 5]


BIN_RATIO = 2 ** (16 / BINS)


def scores(histograms, count=100):
    return Payload(np.array([count]), histograms, np.zeros(0))


def at(novelty):
    """A histogram with every example just under this novelty."""
    return {"both": np.eye(BINS)[round(np.log(novelty * 256) / np.log(BIN_RATIO)) - 1]}


@pytest.mark.parametrize("share", [0.02, 0.1])
def test_the_threshold_rejects_the_stated_share(share):
    gallery, examples = Fleet(examples=sites(1, 600)).finalise().gallery, examples_of(np.arange(2000) % 3, 1)
    examples.features[:, :2] *= 2  # so that novelties spread past the least threshold
    features, parts = features_of(examples), np.split(np.arange(2000), [400, 1000, 1700])
    sent = [scores(local_scores(features.take(rows), gallery), len(rows)) for rows in parts]
    threshold, stated = pooled_threshold(sent, Evidence.FEATURES, share, robust=False)
    rejected = np.mean(gallery.compare(features, Evidence.FEATURES)[1] > threshold)
    assert rejected == pytest.approx(stated, abs=1e-3)
    assert 0.7 * share <= rejected <= share
    assert pooled_threshold(sent, Evidence.FEATURES, share, robust=True) == (threshold, stated)


@pytest.mark.parametrize(("bin_index", "rejected"), [(0, 0.0), (-1, 1.0)])
@pytest.mark.parametrize("robust", [True, False])
def test_no_sensor_can_reject_everything_or_nothing(bin_index, rejected, robust):
    threshold, stated = pooled_threshold([scores({"both": np.eye(BINS)[bin_index]})], Evidence.BOTH, 0.02, robust)
    assert 1 < threshold < 10
    assert stated == rejected


@pytest.mark.parametrize(("claim", "robust", "expected"), [(256, False, 6), (256, True, 2), (0.01, True, 2)])
def test_a_far_off_minority_does_not_move_a_robust_threshold(claim, robust, expected):
    sent = [scores(at(2))] * 3 + [scores({"both": 1e8 * at(claim)["both"]}, 10**6)] * 2
    assert pooled_threshold(sent, Evidence.BOTH, 0.05, robust)[0] == pytest.approx(expected)


def test_a_nearer_minority_moves_it_by_at_most_ten_percent():
    sent = [scores(at(2))] * 3 + [scores(at(2.5), 10**6)] * 2
    assert pooled_threshold(sent, Evidence.BOTH, 0.05, robust=True)[0] == pytest.approx(2.2)


@pytest.mark.parametrize(
    "sent", [[], [scores(at(2), 0)], [scores({"both": np.zeros(BINS)})], [scores({"both": -np.ones(BINS)})]]
)
def test_with_nothing_held_out_no_share_is_stated(sent):
    assert pooled_threshold(sent, Evidence.BOTH, 0.02, True) == (3, None)


@pytest.mark.parametrize("count", [0, 50])
def test_statistics_in_pieces_are_those_of_the_whole(model, monkeypatch, count):
    monkeypatch.setattr(pieces, "_PIECE", 7)
    rng, gallery = np.random.default_rng(0), model.gallery
    features = Features(*(rng.normal(size=(80, size)) for size in (3, *model.manifest.space_sizes.values())))
    rows, labels = rng.permutation(80)[:count], rng.integers(3, size=count)
    whole, picked = features.take(rows), pieces.picked(features, rows)
    for found, expected in (
        (pieces.piecewise_spreads(features, rows, labels, gallery), gallery.log_spreads(whole, labels)),
        (pieces.piecewise_scores(features, rows, gallery), local_scores(whole, gallery)),
        (local_statistics(picked, labels, model.manifest)[0], local_statistics(whole, labels, model.manifest)[0]),
    ):
        for name in expected:
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-5)
