import pytest

from rfwarden.bench.runner import run_experiment

pytestmark = pytest.mark.usefixtures("repeatable_noise")


def test_it_is_the_noise_that_defeats_inversion(tmp_path):
    result = run_experiment("inversion", "smoke", None, tmp_path)["runs"]
    for case in ("not private", "whole network, no noise", "head, no noise"):
        assert result[case]["signature"] > 0.85, result
    for case in ("whole network, epsilon 1", "head, epsilon 1"):
        assert result[case]["signature"] < 0.6, result  # of one victim, so far from the full audit's mean


def test_membership_shows_only_without_privacy(tmp_path):
    result = run_experiment("membership", "smoke", None, tmp_path)["runs"]
    for attack in ("model", "statistics"):
        assert result["not private"][attack] > 0.3
        assert abs(result["epsilon 1"][attack]) < 0.2
