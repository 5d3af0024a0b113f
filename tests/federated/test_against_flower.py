import numpy as np
import pytest
from numpy.testing import assert_allclose

from rfwarden.federated.payload import Layout
from rfwarden.federated.settings import Settings
from rfwarden.federated.strategies import Contribution, aggregate

# After rfwarden, which switches Flower's telemetry off.
flower = pytest.importorskip("flwr.server.strategy.aggregate")

SHAPES = {"body": (7, 9), "head.bias": (3,), "head.weight": (3, 4)}
REFERENCES = {
    "mean": lambda results, faulty: flower.aggregate(results),
    "krum": lambda results, faulty: flower.aggregate_krum(results, faulty, 0),
    "multi-krum": lambda results, faulty: flower.aggregate_krum(results, faulty, len(results) - faulty),
    "median": lambda results, faulty: flower.aggregate_median(results),
    "trimmed-mean": lambda results, faulty: flower.aggregate_trimmed_avg(results, 0.2),
}


@pytest.mark.parametrize("rule", REFERENCES)
@pytest.mark.parametrize(("sensors", "faulty"), [(5, 1), (10, 2), (16, 3)])
@pytest.mark.parametrize("wildness", [1, 1000])
def test_a_rule_gives_flowers_result(rule, sensors, faulty, wildness):
    rng = np.random.default_rng([sensors, wildness])
    for _ in range(5):
        scales = rng.permutation([wildness] * faulty + [1] * (sensors - faulty))
        changes = [{name: rng.normal(0, s, shape).astype(np.float32) for name, shape in SHAPES.items()} for s in scales]
        counts, layout = rng.integers(10, 40, sensors).tolist(), Layout(changes[0], "all")
        pairs = list(zip(changes, counts, strict=True))
        ours = aggregate(
            [Contribution(np.full(3, count), layout.flatten(change)) for change, count in pairs],
            layout,
            Settings().changed(aggregation={"rule": rule}),
        )
        theirs = REFERENCES[rule]([(list(change.values()), 3 * count) for change, count in pairs], faulty)
        assert_allclose(ours, np.concatenate([each.ravel() for each in theirs]), atol=1e-6 * np.abs(ours).max())
