import numpy as np
import pytest

from rfwarden.federated import statistics as pieces
from rfwarden.federated.statistics import local_scores, local_statistics
from rfwarden.model.gallery import Features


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
