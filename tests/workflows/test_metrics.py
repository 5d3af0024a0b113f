import numpy as np
import pytest
from sklearn import metrics

from rfwarden.workflows.metrics import Answer, SnrBand, auroc, figures, openness, roc

LABELS = ["a", "b", "c"]


@pytest.mark.parametrize("seed", range(3))
def test_figures_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth = rng.choice([*LABELS, "stranger"], 200, p=[0.5, 0.2, 0.1, 0.2])
    known = truth != "stranger"
    nearest = np.where(known & (rng.random(200) < 0.6), truth, rng.choice(LABELS, 200))
    novelty = rng.normal(1.3 - 0.6 * known, 0.4).round(1)  # rounded, to make ties
    named = np.where(novelty <= 1, nearest, "stranger")
    found = figures(
        [
            Answer(t, k, n if value <= 1 else None, n, value, 10.0)
            for t, k, n, value in zip(truth.tolist(), known.tolist(), nearest.tolist(), novelty.tolist(), strict=True)
        ]
    )
    assert found.accuracy == pytest.approx(metrics.accuracy_score(truth[known], nearest[known]))
    assert found.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(truth[known], nearest[known]))
    assert found.known_named == pytest.approx(metrics.accuracy_score(truth[known], named[known]))
    assert found.unknown_rejected == pytest.approx(metrics.recall_score(~known, named == "stranger"))
    assert found.auroc == pytest.approx(metrics.roc_auc_score(~known, novelty))
    confusion = [[found.confusion[row].get(column, 0) for column in LABELS] for row in LABELS]
    assert confusion == metrics.confusion_matrix(truth[known], nearest[known]).tolist()


def test_a_recording_with_no_burst_counts_against_every_figure():
    found = figures([Answer("a", True, None, None, None, None), Answer("x", False, None, None, None, None)])
    assert (found.accuracy, found.known_named, found.unknown_rejected, found.auroc) == (0, 0, 0, 0)


def test_with_no_unknowns_there_is_no_auroc():
    found = figures([Answer("a", True, "a", "a", 0.5, 10.0)])
    assert (found.accuracy, found.unknown_rejected, found.auroc) == (1, None, None)


def test_openness():
    assert openness(7, 7) == 0
    assert openness(2, 14) == 0.5


def test_area_under_the_roc_is_the_auroc_with_ties_and_misses():
    known, unknown = [0.2, 0.5, 0.5, 1.5, np.inf], [-np.inf, 0.5, 1.5, 3.0]
    across, up = roc(known, unknown)
    assert (across[0], up[0], across[-1], up[-1]) == (0, 0, 1, 1)
    assert np.trapezoid(up, across) == pytest.approx(auroc(known, unknown))


def test_bands_hold_only_known_recordings_with_a_burst():
    result = figures(
        [
            Answer("a", True, "a", "a", 0.5, 5.0),
            Answer("a", True, None, "a", 1.5, 9.9),
            Answer("a", True, "b", "b", 0.5, -0.1),
            Answer("a", True, None, None, None, None),
            Answer("z", False, None, "a", 2.0, 20.0),
        ]
    )
    assert result.accuracy_by_snr == [SnrBand(-5, 0, 1, 0, 0, 0), SnrBand(5, 10, 2, 1, 0.5, 1)]
    assert result.missed == 1
