import numpy as np

from rfwarden.bench.runner import run_experiment
from rfwarden.bench.sensing.piles import Remote


def test_small_piles_of_random_kinds_are_sorted(tmp_path):
    piles = run_experiment("grouping", "smoke", None, tmp_path)["runs"].values()
    assert np.mean([each["purity"] for each in piles]) >= 0.9
    assert np.mean([each["groups_per_kind"] for each in piles]) <= 1.5


def test_a_simulated_remote_lasts_as_its_protocol_says():
    remote = Remote(("100", "110"), 400e-6, "10" * 8, 24, 3, 10e-3, 0.0, False, 1, (10, 20), 0)
    sent = remote.transmission(np.random.default_rng(0), 250e3)
    assert abs(len(sent) / 250e3 / (3 * ((16 + 3 * 24) * 400e-6 + 10e-3)) - 1) < 0.06
