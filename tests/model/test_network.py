import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch

from rfwarden.core.architecture import Architecture
from rfwarden.learn.lsnet import LSNet, export_weights, load_weights
from rfwarden.model.network import Network, build_graph, weight_shapes

DEFAULT = Architecture(input_channels=3, image_size=64, norm="group")
ARCHITECTURES = {
    "paper": Architecture(),
    "default": DEFAULT,
    "paper 32-32": Architecture(widths=(32, 32, 64, 128)),
    "paper 32-64": Architecture(widths=(32, 64, 128, 256)),
    "paper 64-64": Architecture(widths=(64, 64, 128, 256)),
    "windows": Architecture(input_channels=4, image_size=512, image_columns=8, norm="group"),
    "uneven": Architecture(input_channels=1, widths=(24, 8, 40, 16), depths=(1, 2, 1), norm="group"),
}


def random_weights(architecture, classes=5):
    """Unlike a new network's, these have no zero bias or unit scale that could hide a missing term."""
    rng = np.random.default_rng(0)
    weights = {}
    for name, shape in weight_shapes(architecture, classes).items():
        if len(shape) > 1:
            array = rng.normal(0, 0.7 / np.sqrt(np.prod(shape[1:])), shape)
        elif name.endswith(("weight", "running_var")):
            array = rng.uniform(0.5, 1.5, shape)
        else:
            array = rng.normal(0, 0.3, shape)
        weights[name] = array.astype(np.float32)
    return weights


def random_images(architecture, count):
    return np.random.default_rng(1).standard_normal((count, *architecture.image_shape), np.float32)


@pytest.fixture(scope="module")
def network():
    return Network(DEFAULT, random_weights(DEFAULT))


@pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_matches_torch(architecture):
    weights, images = random_weights(architecture), random_images(architecture, 3)
    images[1, :, 10:30, 5:] += 4
    images[2] = 0
    net = LSNet(architecture, 5).eval()
    load_weights(net, weights)

    logits, embeddings = Network(architecture, weights).run(images)

    with torch.no_grad():
        np.testing.assert_allclose(logits, net(torch.from_numpy(images)), atol=1e-4, rtol=0)
        np.testing.assert_allclose(embeddings, net.embed(torch.from_numpy(images)), atol=1e-4, rtol=0)
    assert np.abs(embeddings[0] - embeddings[1]).max() > 1e-2, "the comparison does not reach the input"


@pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_weight_shapes_are_those_that_torch_exports(architecture):
    exported = export_weights(LSNet(architecture, 4))
    assert weight_shapes(architecture, 4) == {name: array.shape for name, array in exported.items()}


@pytest.mark.parametrize("name", ["paper", "default"])
def test_graph_is_valid_and_uses_only_standard_operators(name):
    model = onnx.load_from_string(build_graph(ARCHITECTURES[name], random_weights(ARCHITECTURES[name])))
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}


def test_the_image_logits_are_those_of_a_network_with_no_weight_on_the_features():
    architecture = DEFAULT.model_copy(update={"side_inputs": 6, "direct_inputs": 4})
    weights, images = random_weights(architecture), random_images(architecture, 3)
    side = np.random.default_rng(2).standard_normal((3, 6), np.float32)
    ablated = {name: array * (not name.startswith("side.")) for name, array in weights.items()}
    ablated["head.weight"][:, -4:] = 0

    logits, _, image_logits = Network(architecture, weights).outputs(images, side)

    np.testing.assert_allclose(image_logits, Network(architecture, ablated).run(images, side)[0], atol=1e-5)
    assert np.abs(logits - image_logits).max() > 0.1


@pytest.mark.parametrize("count", [0, 1, 37])
def test_an_example_does_not_depend_on_its_batch(network, count):
    images = random_images(DEFAULT, count)
    logits, embeddings = network.run(images)
    assert (logits.shape, embeddings.shape) == ((count, 5), (count, 128))
    assert logits.dtype == embeddings.dtype == np.float32
    for image, row, embedding in zip(images, logits, embeddings, strict=True):
        np.testing.assert_allclose(np.hstack(network.run(image[None]))[0], np.hstack([row, embedding]), atol=1e-5)


def test_takes_any_float_type_and_layout(network):
    images = random_images(DEFAULT, 2)
    np.testing.assert_equal(network.run(np.asfortranarray(images, np.float64)), network.run(images))


def test_threads_can_share_a_network(network):
    batches = np.split(random_images(DEFAULT, 48), 16)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(network.run, batches)), [network.run(batch) for batch in batches])


def test_two_threads_give_the_same_answer_quietly(network, capfd):
    images = random_images(DEFAULT, 4)
    outputs = Network(DEFAULT, random_weights(DEFAULT), threads=2).run(images)
    np.testing.assert_allclose(np.hstack(outputs), np.hstack(network.run(images)), atol=1e-5)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("shape", [(3, 64, 64), (1, 2, 64, 64), (0, 3, 128, 128)])
def test_refuses_images_of_another_shape(network, shape):
    with pytest.raises(ValueError, match=r"needs \(n, 3, 64, 64\)"):
        network.run(np.zeros(shape, np.float32))


@pytest.mark.parametrize("change", [{"head.bias": None}, {"embedding.bias": np.zeros(1)}, {"extra": np.zeros(1)}])
def test_refuses_weights_of_another_network(change):
    weights = {name: array for name, array in (random_weights(DEFAULT) | change).items() if array is not None}
    with pytest.raises(ValueError, match=next(iter(change))):
        Network(DEFAULT, weights)


def test_shapes_need_no_onnx_and_running_needs_no_torch():
    script = """
import sys
import numpy as np
from rfwarden.core.architecture import Architecture
from rfwarden.model.network import Network, weight_shapes

def loaded():
    print(sorted({"onnx", "onnxruntime", "torch"} & sys.modules.keys()))

shapes = weight_shapes(Architecture(), 2)
loaded()
Network(Architecture(), {name: np.zeros(shape) for name, shape in shapes.items()}).run(np.zeros((1, 2, 128, 128)))
loaded()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines() == ["[]", "['onnx', 'onnxruntime']"]


def test_side_inputs_match_torch_and_further_columns_are_ignored():
    architecture = DEFAULT.model_copy(update={"side_inputs": 7})
    weights, images = random_weights(architecture), random_images(architecture, 1).repeat(20, axis=0)
    side = np.random.default_rng(2).standard_normal((20, 9), np.float32)
    net = LSNet(architecture, 5).eval()
    load_weights(net, weights)

    logits, _ = Network(architecture, weights).run(images, side)

    with torch.no_grad():
        np.testing.assert_allclose(logits, net(torch.from_numpy(images), torch.from_numpy(side[:, :7])), atol=1e-4)
    assert np.abs(logits[0] - logits[19]).max() > 1e-2


@pytest.mark.parametrize("direct_inputs", [2, 9])
def test_direct_inputs_match_torch(direct_inputs):
    architecture = ARCHITECTURES["uneven"].model_copy(update={"side_inputs": 4, "direct_inputs": direct_inputs})
    weights, images = random_weights(architecture), random_images(architecture, 3)
    side = np.random.default_rng(2).standard_normal((3, 12), np.float32)
    net = LSNet(architecture, 5).eval()
    load_weights(net, weights)
    with torch.no_grad():
        expected = net(*map(torch.from_numpy, (images, side[:, :4], side[:, :direct_inputs])))
    logits, embeddings = Network(architecture, weights).run(images, side)
    np.testing.assert_allclose(logits, expected, atol=1e-4, rtol=0)
    inputs = np.hstack((embeddings, side[:, :direct_inputs]))
    np.testing.assert_allclose(logits, inputs @ weights["head.weight"].T + weights["head.bias"], atol=1e-4, rtol=0)
