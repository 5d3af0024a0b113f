import os
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from detections import in_order, received

import rfwarden
from rfwarden import simulate as sim
from rfwarden.live.alerts import Alerter
from rfwarden.live.policy import Policy

CENTRE_HZ = 2472e6


def remote(channels_mhz, period_s, repeats=1, until_s=3.0, from_s=0.0):
    """A toy's remote, whose 190 us packets are all called Bluetooth. It sends each several times, 500 us apart."""
    packet = next(sim.LINKS["bluetooth"].build(np.random.default_rng(0), "bluetooth", "le-1m").packets())
    packets = (
        replace(
            packet,
            start_s=from_s + hop * period_s + repeat * 500e-6,
            duration_s=190e-6,
            frequency_hz=channels_mhz[hop % len(channels_mhz)] * 1e6 + 6e4,
        )
        for hop in count()
        for repeat in range(repeats)
    )
    return received(packets, "bluetooth", until_s, CENTRE_HZ, lost=0.02)


def traffic(seconds, devices, centre_hz=CENTRE_HZ, rate_hz=20e6):
    rng = np.random.default_rng(devices)
    emitters = [sim.LINKS["bluetooth"].draw(rng) for _ in range(devices)]
    return in_order(*(received(each.packets(), "bluetooth", seconds, centre_hz, rate_hz) for each in emitters))


def watched(detections):
    alerter = Alerter(Policy(), None)
    changes = [change for each in detections for change in alerter.add(each)[1]]
    return [each.track for each in changes if each.event == "appeared"], list(alerter.tracker.tracks.values())


@pytest.mark.parametrize("devices", [0, 3])
@pytest.mark.parametrize(
    ("channels_mhz", "period_s", "repeats"),
    [((2475,), 10e-3, 10), ((2474,), 12e-3, 10), ((2474,), 8e-3, 1), ((2466, 2471), 4e-3, 1)],
)
def test_a_toys_remote_raises_one_alert_and_leaves_bluetooth_its_name(channels_mhz, period_s, repeats, devices):
    around = traffic(3.6, devices)
    (alert,), tracks = watched(in_order(around, remote(channels_mhz, period_s, repeats, 3.6, 0.5)))
    assert alert.label is None and [round(each / 1e6) for each in alert.channels_hz] == list(channels_mhz)
    assert sum(each.bursts for each in tracks if each.label == "bluetooth") >= 0.8 * len(around)


def test_a_train_whose_packets_touch_and_merge_is_one_emitter_and_alerts():
    found = [replace(each, partial=True) for each in remote((2475,), 12e-3, 10, 1.5)]
    for place in range(30, len(found), 10):
        burst, verdict = replace(found[place].burst, duration_s=2e-3), replace(found[place].verdict, label=None)
        found[place] = replace(found[place], burst=burst, verdict=verdict, kind=None)
    (alert,), (_,) = watched(found)
    assert alert.label is None


def test_a_remote_that_has_stopped_gives_its_channel_back_and_keeps_its_alert_when_it_returns():
    found = in_order(remote((2475,), 12e-3, 10, 1.5), traffic(3.0, 3))
    (_,), tracks = watched(found)
    assert max(each.last_s for each in tracks if each.impostor) < 2.0
    assert len(watched(in_order(found, remote((2475,), 12e-3, 10, 6.0, 3.0)))[0]) == 1


@pytest.mark.parametrize(("centre_hz", "rate_hz"), [(2475e6, 2e6), (2426e6, 4e6), (2440e6, 20e6)])
@pytest.mark.parametrize("devices", [1, 8])
def test_bluetooth_holds_no_channel(centre_hz, rate_hz, devices):
    alerts, tracks = watched(traffic(3.0, devices, centre_hz, rate_hz))
    assert not alerts and all(each.label == "bluetooth" for each in tracks)


def test_paging_is_bluetooth_though_it_returns_to_each_channel_steadily():
    assert watched(remote((2475,), 10e-3))[0] == []


@pytest.mark.skipif(not os.environ.get("RFWARDEN_RECORDINGS"), reason="RFWARDEN_RECORDINGS is not set")
@pytest.mark.parametrize("name", ["back", "forward"])
def test_a_real_toys_remote_is_an_unknown_emitter(name):
    path = Path(os.environ["RFWARDEN_RECORDINGS"], "wideband", f"toy car left {name}.complex16s")
    assert [each.label for each in rfwarden.detect(path, 2e6, 2475e6).tracks] == [None]
