from itertools import islice

import numpy as np
import pytest
from detections import CENTER_HZ, heard, in_order, link

from rfwarden import simulate as sim
from rfwarden.scan.files import Summary
from rfwarden.scan.tracking import Tracker
from rfwarden.simulate.emitter import Hopper

HOPPERS = [name for name, kind in sim.LINKS.items() if isinstance(kind.draw(np.random.default_rng(0)), Hopper)]


def tracks(detections):
    tracker = Tracker()
    for each in detections:
        tracker.add(each)
    return list(tracker.tracks.values())


def schedule(name, seed, share=1.0, snr_db=20.0):
    """A device, and 150 of its bursts in the lowest `share` of its channels."""
    hopper, rng = sim.LINKS[name].draw(np.random.default_rng(seed)), np.random.default_rng(seed)
    highest_hz = np.quantile(hopper.channels_hz, share)
    packets = islice((each for each in hopper.packets() if each.frequency_hz <= highest_hz), 150)
    return hopper, [
        heard(p.start_s + rng.normal(0, 5e-6), name, p.frequency_hz - CENTER_HZ, p.duration_s, p.bandwidth_hz, snr_db)
        for p in packets
    ]


@pytest.mark.parametrize("share", [1, 0.25])
@pytest.mark.parametrize("name", HOPPERS)
def test_a_hopper_is_one_track_with_its_period(name, share):
    hopper, detections = schedule(name, 0, share)
    (track,) = tracks(detections)
    assert (track.label, track.bursts) == (name, 150)
    assert (track.first_s, track.last_s) == (detections[0].burst.start_s, detections[-1].burst.end_s)
    turns = track.period_s / hopper.period_s
    # On so few channels, the hop cycle explains as much as the period.
    assert turns == pytest.approx(round(turns) if len(track.channels_hz) <= 4 else 1, rel=1e-3)


@pytest.mark.parametrize("turns", [(3, 20), (3, 20, 31), (3, 11, 20, 31)])
def test_a_hopper_heard_on_a_few_channels_is_one_track(turns):
    (track,) = tracks(heard((47 * cycle + turn) * 9e-3, "frsky", turn * 1e6) for cycle in range(40) for turn in turns)
    assert len(track.channels_hz) == len(turns)


@pytest.mark.parametrize(
    "other",
    [
        {"period_s": 7e-3},
        {"period_s": 9e-3, "channels_hz": (5e6, 6e6)},
        {"period_s": 9e-3, "channels_hz": (2e6, 0.0, 1e6), "snr_db": 12.0},
    ],
    ids=["period", "channels", "level"],
)
def test_two_devices_of_a_kind_are_two_tracks(other):
    first, second = link("frsky", 9e-3, 1, 0, (0.0, 1e6, 2e6, 3e6)), link("frsky", until_s=1, from_s=3.1e-3, **other)
    found = tracks(in_order(first, second))
    assert sorted(each.period_s for each in found) == pytest.approx(sorted((9e-3, other["period_s"])), rel=1e-3)
    assert sorted(each.bursts for each in found) == pytest.approx(sorted(map(len, (first, second))), rel=0.15)
    assert sum(each.bursts for each in found) == len(first) + len(second)


def test_a_reply_on_the_same_channel_is_the_same_link():
    channels_hz = (0.0, 1e6, 2e6, 3e6)
    replies = link("frsky", 9e-3, 1, 3e-3, channels_hz, snr_db=8.0)
    (track,) = tracks(in_order(link("frsky", 9e-3, 1, 0, channels_hz), replies))
    assert track.channels_hz == pytest.approx([CENTER_HZ + each for each in channels_hz])


@pytest.mark.parametrize(("named_every", "label"), [(2, "frsky"), (5, None)])
def test_the_verdict_pools_the_bursts(named_every, label):
    labels = ["frsky" if turn < 8 or turn % named_every == 0 else None for turn in range(90)]
    (track,) = tracks(heard(turn * 0.01, each) for turn, each in enumerate(labels))
    assert (track.label, track.drone, track.bursts) == (label, bool(label), 90)


def test_unknown_emitters_of_other_sizes_get_rows_of_their_own():
    summary = Summary()
    for each in in_order(link(None, 0.01, 0.5), link(None, 0.013, 0.5, 0, (4e6,), bandwidth_hz=2e6)):
        summary.add(each)
    assert [(each.bursts, each.place) for each in summary.emitters] == [(39, "2.444 GHz"), (50, "2.44 GHz")]
    assert [each.period_s for each in summary.emitters] == pytest.approx([0.013, 0.01])


def test_memory_is_bounded_whatever_comes():
    rng = np.random.default_rng(0)
    odd = [heard(turn, None, 0, 1e-5 * 2.1 ** (turn % 18), 1e3 * 1.6 ** (turn // 18)) for turn in range(324)]
    wandering = [heard(400 + turn * 0.01, "frsky", rng.uniform(-2e7, 2e7), 2e-6, 1e3) for turn in range(600)]
    found = tracks(odd + wandering)
    assert len(found) == 257 and sum(each.bursts for each in found) == 924
    assert len(found[-1].recent) == 128 and len(found[-1].channels_hz) <= 160
