import numpy as np
import pytest
from numpy.testing import assert_allclose
from stub_fleet import LAYOUT, SPEC, Stepper, pictured, sites

from rfwarden.federated.run_config import Start
from rfwarden.federated.settings import Settings
from rfwarden.learn.federation import without_coordinator
from rfwarden.learn.trainer import TorchTrainer

RING = np.array([[1, 1, 0, 1], [1, 1, 1, 0], [0, 1, 1, 1], [1, 0, 1, 1]]) / 3


@pytest.mark.parametrize(("gossip", "mixing", "vectors_sent"), [(False, np.eye(4), 0), (True, RING, 2 * 4 * 2)])
def test_peers_learn_alone_or_average_with_both_neighbours(monkeypatch, gossip, mixing, vectors_sent):
    sensors, steps = {name: pictured(own) for name, own in sites(4).items()}, np.array([0.09, 0, 0, 0.009])
    stepper = Stepper(lambda plan: steps[int(plan.sensor[1])])
    monkeypatch.setattr(TorchTrainer, "train", lambda _, *given: stepper.train(*given))
    peers = without_coordinator(sensors, Start(SPEC, None), Settings().changed(training={"rounds": 2}), gossip)
    biases = [model.weights["embedding.bias"][0] for model in peers.models.values()]
    assert_allclose(biases, mixing @ (mixing @ steps + steps), atol=1e-6)
    assert peers.sent_bytes == vectors_sent * 4 * LAYOUT.size
    for own, model in zip(sensors.values(), peers.models.values(), strict=True):
        assert_allclose(model.gallery.spaces["signature"].means[0], own.features[::3].mean(axis=0), atol=1e-5)
