import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from rfwarden.core.arrays import digest
from rfwarden.learn.lsnet import LSNet, load_weights
from rfwarden.model.file import open_model
from rfwarden.model.model import for_sensing, for_training, network_only, side_inputs
from rfwarden.model.network import Network


@pytest.fixture(scope="module")
def bundled():
    return open_model("drones")


def test_the_network_in_training_computes_what_the_model_does(bundled):
    architecture, features = bundled.manifest.architecture, bundled.gallery.spaces["signature"].means[:4]
    images = np.random.default_rng(0).normal(size=(4, *bundled.manifest.front_end.image_shape)).astype(np.float32)
    weights, net = for_training(bundled), LSNet(architecture, len(bundled.weights["head.bias"])).eval()
    load_weights(net, network_only(weights))
    logits = net(torch.from_numpy(images), torch.from_numpy(side_inputs(weights, features))).detach()
    assert_allclose(logits, Network(architecture, bundled.weights).run(images, features)[0], atol=1e-3)


def test_the_models_own_classes_are_standardised(bundled):
    space, weights = bundled.gallery.spaces["signature"], for_training(bundled)
    inputs = side_inputs(weights, space.means)
    assert_allclose(inputs.mean(axis=0), 0, atol=1e-4)
    within = (side_inputs(weights, space.means + np.sqrt(np.diag(space.covariance))) - inputs)[0]
    deviations = np.hypot(inputs.std(axis=0), within)
    assert 0.5 < np.median(deviations) < deviations.max() < 1


def test_sensing_takes_the_weights_back(bundled):
    restored = for_sensing(for_training(bundled))
    assert restored.keys() == bundled.weights.keys()
    for name, value in bundled.weights.items():
        assert restored[name].dtype == np.float32
        assert_allclose(restored[name], value, rtol=1e-5, atol=1e-5, err_msg=name)


def test_a_network_without_side_inputs_is_left_as_it_is(model):
    assert digest(for_training(model)) == digest(for_sensing(model.weights)) == digest(model.weights)
    assert side_inputs(model.weights, np.ones((2, 9))).shape == (2, 0)
