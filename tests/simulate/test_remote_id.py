import itertools

import numpy as np
import pytest
from remote_id_vectors import BEACON

from rfwarden import simulate as sim
from rfwarden.core.errors import InputError
from rfwarden.model.recogniser import bundled_recogniser
from rfwarden.recordings import Overrides, open_recording
from rfwarden.scan.pipeline import scan_recording
from rfwarden.simulate.broadcasts import parse_broadcast
from rfwarden.simulate.remote_id import messages
from rfwarden.workflows.simulation import SceneChoices, build_scene, simulate_recording


def test_the_messages_are_laid_out_as_those_of_a_real_beacon():
    north, east = 20.5 * np.cos(np.radians(92)), 20.5 * np.sin(np.radians(92))
    flight = sim.Flight("MFG1A0123456789", 45.5457468, -122.9681496, 100, 45.5443876, -122.9726866, north, east)
    basic_id, location, system = messages(flight)
    real = [BEACON[65 + 25 * number :][:25] for number in range(5)]
    assert basic_id[2:22] == real[0][2:22]
    assert (location[2:4], location[5:13], location[17:19]) == (real[1][2:4], real[1][5:13], real[1][17:19])
    assert system[2:12] == real[3][2:12]


def test_a_scan_follows_a_simulated_flight_among_other_traffic(tmp_path):
    flight = "bluetooth-s2,serial=1581F0123,latitude=-33.9,longitude=151.2,height_m=80,north_m_s=111.195"
    choices = SceneChoices(["bluetooth"], 0, 0.25, 4e6, 2440e6, (20, 20), datatype="ci16", broadcasts=[flight])
    path, _ = simulate_recording(choices, tmp_path / "flight")
    heard = [each for each in scan_recording(open_recording(path, Overrides()), bundled_recogniser()) if each.identity]
    assert [(each.identity.serial, each.identity.height_m) for each in heard] == [("1581F0123", 80)] * 2
    for each in heard:
        assert each.identity.latitude == pytest.approx(-33.9 + 1e-3 * each.burst.start_s, abs=2e-7)


def test_a_flight_crosses_the_date_line():
    assert sim.Flight(latitude=60, longitude=179.99, east_m_s=111.195).at(10).longitude == pytest.approx(-179.99)


def test_packets_do_not_overlap_however_short_the_period():
    emitter = sim.broadcast("bluetooth-s8", sim.Flight(), np.random.default_rng(0), 2440e6, period_s=1e-3)
    first, second = itertools.islice(emitter.packets(), 2)
    assert 0 <= second.start_s - first.end_s < 1e-3


def test_a_broadcast_leaves_the_other_emitters_of_a_seed_alone():
    alone, both = (
        build_scene(SceneChoices(["wifi"], duration_s=0.03, broadcasts=each)).truth() for each in ((), ["nan-dsss"])
    )
    assert [each for each in both if each.label != "nan-dsss"] == alone != both


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("beacon", "'beacon' is not known"),
        ("nan-dsss,lat=1", "'lat' is not known"),
        ("nan-dsss,latitude=47,5", "'5', which is not FIELD=VALUE"),
        ("nan-dsss,latitude=north", "latitude is 'north'"),
        ("nan-dsss,latitude=nan", "latitude: is nan"),
        ("nan-dsss,latitude=1,latitude=2", "gives latitude twice"),
        ("nan-dsss,serial=" + "1" * 21, "at most 20"),
    ],
)
def test_a_mistake_in_a_broadcast_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_broadcast(text)


def test_a_broadcast_outside_the_band_says_where_to_tune():
    with pytest.raises(InputError, match="--center 2426M"):
        build_scene(SceneChoices(broadcasts=["bluetooth-legacy"]))
