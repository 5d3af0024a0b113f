import pytest

from rfwarden.core.errors import InputError
from rfwarden.dsp.features.front_end import WindowFrontEnd
from rfwarden.federated.run_config import choose_start
from rfwarden.federated.settings import NetworkSettings
from rfwarden.model.file import open_model

SMALL = {"widths": (8, 8, 8, 8)}
WINDOWS = WindowFrontEnd(sample_rate_hz=1e6)


@pytest.mark.parametrize(("start", "name"), [("auto", "drones"), ("modulations", "modulations")])
def test_a_bundled_network_brings_its_front_end_and_gets_an_empty_head(start, name):
    chosen, bundled = choose_start(NetworkSettings(start=start), "ab"), open_model(name)
    weights = chosen.weights()
    assert chosen.spec.front_end == bundled.manifest.front_end
    assert (weights["embedding.weight"] == bundled.weights["embedding.weight"]).all()
    assert weights["head.weight"].shape == (2, 128) and not weights["head.weight"].any()


@pytest.mark.parametrize(("network", "windows"), [({"start": "scratch"}, None), (SMALL, None), ({}, WINDOWS)])
def test_another_shape_or_recipe_starts_from_scratch(network, windows):
    assert choose_start(NetworkSettings(**network), "ab", windows).weights() is None


@pytest.mark.parametrize(
    ("network", "windows", "subject"),
    [
        ({"start": "scratch", "trained": "top"}, None, "network.trained"),
        (SMALL | {"trained": "head"}, None, "network.trained"),
        (SMALL | {"start": "drones"}, None, "network.start"),
        ({"start": "drones"}, WINDOWS, "network.start"),
    ],
)
def test_a_start_that_cannot_work_is_refused(network, windows, subject):
    with pytest.raises(InputError) as caught:
        choose_start(NetworkSettings(**network), "ab", windows)
    assert caught.value.subject == subject


def test_a_private_head_also_takes_the_features():
    assert choose_start(NetworkSettings(), "ab", private=True).weights()["head.weight"].shape == (2, 829 - 1)


@pytest.mark.parametrize(("network", "windows"), [({"start": "scratch"}, None), (SMALL, None), ({}, WINDOWS)])
def test_a_private_run_cannot_start_from_scratch(network, windows):
    with pytest.raises(InputError, match="--epsilon: needs a bundled network"):
        choose_start(NetworkSettings(**network), "ab", windows, private=True)
