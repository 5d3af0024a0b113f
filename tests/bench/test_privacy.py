import numpy as np
import pytest

from rfwarden.bench import audits, invented
from rfwarden.bench.experiment import Setting
from rfwarden.bench.runner import run_experiment
from rfwarden.core.progress import silent

pytestmark = pytest.mark.usefixtures("repeatable_noise")


def test_the_privacy_benchmark_scores_a_run_at_epsilon_one(tmp_path):
    result = run_experiment("privacy", "smoke", None, tmp_path)["epsilon 1"]
    assert result["accuracies"] == [result["whole"]["accuracy"]]
    assert result["whole"]["accuracy"] > 1 / len(invented.KNOWN)


def test_inversion_recovers_the_signature_only_without_privacy(tmp_path):
    result = run_experiment("inversion", "smoke", None, tmp_path)
    assert result["not private"]["signature"] > 0.85
    assert result["epsilon 1"]["signature"] < 0.6  # of one victim, so far from the full audit's mean


@pytest.mark.xfail(strict=True, reason="a private head starts at zero, so the attacked layers have no gradient")
def test_it_is_the_noise_that_defeats_inversion(tmp_path, monkeypatch):
    for module in ("learn.private_trainer", "rounds.private.worker"):
        monkeypatch.setattr(f"rfwarden.{module}.gaussian", lambda deviation, shape: np.zeros(shape))
    assert audits._invert(Setting("smoke", None, tmp_path, silent), 1.0)["signature"] > 0.85


def test_membership_shows_only_without_privacy(tmp_path):
    result = run_experiment("membership", "smoke", None, tmp_path)
    for attack in ("model", "statistics"):
        assert result["not private"][attack] > 0.3
        assert abs(result["epsilon 1"][attack]) < 0.2
