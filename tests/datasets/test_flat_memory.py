import re
import sys
from pathlib import Path

import numpy as np
import pytest

from rfwarden.datasets.cache import Paged
from rfwarden.federated import statistics as pieces
from rfwarden.federated.statistics import local_scores, local_statistics
from rfwarden.model.gallery import Features


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_examples_that_were_read_do_not_stay_resident(tmp_path):
    np.arange(1 << 21, dtype=np.float32).tofile(tmp_path / "examples")
    mapped = Paged(tmp_path / "examples", np.float32, "r", shape=(512, 4096))
    batch = mapped[np.arange(512)]
    assert (type(batch), type(mapped[:2] + 1), batch[511, 1]) == (np.ndarray, np.ndarray, 511 * 4096 + 1)
    assert mapped[np.array([3])][0, 0] == 3 * 4096
    entry = Path("/proc/self/smaps").read_text().split(str(tmp_path / "examples"))[1]
    assert int(re.search(r"Rss: +(\d+)", entry)[1]) == 0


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
