import numpy as np
import pytest

from rfwarden.scan.pri import find_slots

PERIOD_S, TOLERANCE_S, SHORTEST_S = 9.1e-3, 60e-6, 1e-3


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("heard_share", "jitter_s"), [(1, 0), (0.25, 0), (1, 15e-6), (0.25, 15e-6)])
def test_the_period_is_found_despite_missing_bursts_and_jitter(heard_share, jitter_s, seed):
    rng = np.random.default_rng(seed)
    turns = np.flatnonzero(rng.random(600) < heard_share)[:96]
    (slot,) = find_slots(3 + turns * PERIOD_S + rng.normal(0, jitter_s, 96), TOLERANCE_S, SHORTEST_S)
    assert slot.period_s == pytest.approx(PERIOD_S, rel=1e-4)
    assert len(slot.members) >= 90
    assert slot.error_s(3 + turns[-1] * PERIOD_S) < TOLERANCE_S


def test_two_slots_share_one_period():
    starts_s = (np.arange(40)[:, None] * PERIOD_S + [0, 3.3e-3]).ravel()
    found = find_slots(starts_s, TOLERANCE_S, SHORTEST_S)
    assert [each.period_s for each in found] == pytest.approx([PERIOD_S] * 2)
    assert sorted(each.members.tolist() for each in found) == [list(range(0, 80, 2)), list(range(1, 80, 2))]


@pytest.mark.parametrize(("count", "most_found"), [(4, 0), (12, 5), (48, 0), (96, 0)])
def test_poisson_times_have_no_period_but_by_rare_chance(count, most_found):
    rng = np.random.default_rng(count)
    found = [find_slots(rng.exponential(10e-3, count).cumsum(), TOLERANCE_S, SHORTEST_S) for _ in range(100)]
    assert sum(map(bool, found)) <= most_found
