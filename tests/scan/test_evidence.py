"""The test's false-alert bound against theory. A likelihood ratio has a mean of one under its null hypothesis."""

import math

import numpy as np
import pytest
from detections import heard

from rfwarden.model.profiles import Mode
from rfwarden.scan.evidence import EMITTERS_PER_HOUR, FALSE_ALERTS_PER_HOUR, THRESHOLD, PulseTrain, best_fit, saturated

TIMED = Mode(periods_s=((4e-3, 4e-3),), hop_span_hz=1, channels=1)


def test_the_threshold_follows_from_the_stated_rate():
    assert EMITTERS_PER_HOUR * math.exp(-THRESHOLD) == pytest.approx(FALSE_ALERTS_PER_HOUR)


@pytest.mark.parametrize("shared", [0.3, 0.02])
def test_a_saturated_ratio_has_a_mean_of_one_though_some_emitters_share_the_trait(shared):
    """Exactly, over the outcomes of 12 trials that a link passes 9 times in 10 and others 2."""
    hits = np.arange(13)
    own, other = (np.array([math.comb(12, k) * p**k * (1 - p) ** (12 - k) for k in hits]) for p in (0.9, 0.2))
    ratios = np.exp([saturated(each, shared) for each in np.log(own / other)])
    assert ((1 - shared) * other + shared * own) @ ratios == pytest.approx(1)
    assert ratios.max() == pytest.approx(1 / shared, rel=1e-3)


@pytest.mark.parametrize("slot_s", [1e-6, 1.25e-3, 1e-3], ids=["Poisson", "Bluetooth's slots", "LTE's subframes"])
def test_random_traffic_passes_a_timing_level_no_more_often_than_villes_inequality_allows(slot_s):
    rng, peaks = np.random.default_rng(0), []
    for _ in range(150):
        bursts = [heard(each) for each in np.cumsum(np.ceil(rng.exponential(8e-3, 8) / slot_s)) * slot_s]
        peaks.append(max(best_fit([TIMED], 20.0, PulseTrain(bursts[:count])).timing for count in range(2, 9)))
    assert all(np.mean(np.array(peaks) >= math.log(level)) <= 1 / level for level in (2, 5, 20))
    assert max(peaks) > 0


def test_each_gap_on_the_period_adds_the_log_of_its_odds():
    """A gap is a multiple of 4 ms by chance 1.25 times in 4, and with one of the last two bursts twice as often."""
    one, two = (0.15 + 0.85 / (lags * 1.25 / 4) for lags in (1, 2))
    fit = best_fit([TIMED], 20.0, PulseTrain([heard(turn * 4e-3) for turn in (0, 1, 3, 4, 7, 8, 9)]))
    assert fit.timing == pytest.approx(math.log((one**6 + two**6) / 2), abs=0.01)


def test_no_waveform_evidence_confirms_a_link_without_its_timing():
    starts_s = np.cumsum(np.random.default_rng(0).uniform(5e-3, 9e-3, 48))
    assert all(
        best_fit([TIMED], 1e3, PulseTrain([heard(each) for each in starts_s[:n]])).ratio < THRESHOLD
        for n in range(1, 49)
    )


def test_bursts_whose_start_a_collision_hid_do_not_speak_against_the_period():
    mode, rng = TIMED.model_copy(update={"duration_s": (1e-3, 3e-3)}), np.random.default_rng(0)
    lost_s = rng.uniform(0.5e-3, 1.5e-3, 48) * (rng.random(48) < 0.45)
    period_s = mode.periods_s[0][0]
    bursts = [heard(turn * period_s + each, None, 0, 3e-3 - each, partial=True) for turn, each in enumerate(lost_s)]
    whole = [each for each, hidden_s in zip(bursts, lost_s, strict=True) if not hidden_s]
    assert best_fit([mode], 1e3, PulseTrain(bursts)).timing == best_fit([mode], 1e3, PulseTrain(whole)).timing > 10
