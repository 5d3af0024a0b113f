import numpy as np
import pytest
from stub_fleet import Fleet, examples_of, features_of, sites

from rfwarden.federated.payload import Payload
from rfwarden.federated.statistics import BINS, local_scores, pooled_threshold
from rfwarden.model.gallery import Evidence

BIN_RATIO = 2 ** (16 / BINS)


def scores(histograms, count=100):
    return Payload(np.array([count]), histograms, np.zeros(0))


def at(novelty):
    """A histogram with every example just under this novelty."""
    return {"both": np.eye(BINS)[round(np.log(novelty * 256) / np.log(BIN_RATIO)) - 1]}


@pytest.mark.parametrize("share", [0.02, 0.1])
def test_the_threshold_rejects_the_stated_share(share):
    gallery, examples = Fleet(examples=sites(1, 600)).finalise().gallery, examples_of(np.arange(2000) % 3, 1)
    examples.signatures[:, :2] *= 2  # so that novelties spread past the least threshold
    features, parts = features_of(examples), np.split(np.arange(2000), [400, 1000, 1700])
    sent = [scores(local_scores(features.take(rows), gallery), len(rows)) for rows in parts]
    threshold, stated = pooled_threshold(sent, Evidence.SIGNATURE, share, vetted=False)
    rejected = np.mean(gallery.compare(features, Evidence.SIGNATURE)[1] > threshold)
    assert rejected == pytest.approx(stated, abs=1e-3)
    assert 0.7 * share <= rejected <= share
    assert pooled_threshold(sent, Evidence.SIGNATURE, share, vetted=True) == (threshold, stated)


@pytest.mark.parametrize(("bin_index", "rejected"), [(0, 0.0), (-1, 1.0)])
@pytest.mark.parametrize("vetted", [True, False])
def test_no_sensor_can_reject_everything_or_nothing(bin_index, rejected, vetted):
    threshold, stated = pooled_threshold([scores({"both": np.eye(BINS)[bin_index]})], Evidence.BOTH, 0.02, vetted)
    assert 1 < threshold < 10
    assert stated == rejected


@pytest.mark.parametrize(("claim", "vetted", "expected"), [(256, False, 6), (256, True, 2), (0.01, True, 2)])
def test_a_far_off_minority_does_not_move_a_vetted_threshold(claim, vetted, expected):
    sent = [scores(at(2))] * 3 + [scores({"both": 1e8 * at(claim)["both"]}, 10**6)] * 2
    assert pooled_threshold(sent, Evidence.BOTH, 0.05, vetted)[0] == pytest.approx(expected)


def test_a_nearer_minority_moves_it_by_at_most_ten_percent():
    sent = [scores(at(2))] * 3 + [scores(at(2.5), 10**6)] * 2
    assert pooled_threshold(sent, Evidence.BOTH, 0.05, vetted=True)[0] == pytest.approx(2.2)


@pytest.mark.parametrize(
    "sent", [[], [scores(at(2), 0)], [scores({"both": np.zeros(BINS)})], [scores({"both": -np.ones(BINS)})]]
)
def test_with_nothing_held_out_no_share_is_stated(sent):
    assert pooled_threshold(sent, Evidence.BOTH, 0.02, True) == (3, None)
