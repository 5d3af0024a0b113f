from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from detections import CENTER_HZ, bluetooth, heard, in_order, link, picture, pieces, received, settled

from rfwarden import simulate as sim
from rfwarden.scan.detection import Reception
from rfwarden.scan.files import Summary
from rfwarden.scan.verdicts import ScoredTracker
from rfwarden.simulate.emitter import Hopper

HOPPERS = [name for name, kind in sim.LINKS.items() if isinstance(kind.draw(np.random.default_rng(0)), Hopper)]


def tracks(detections):
    tracker = ScoredTracker()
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
    if len(hopper.slots) > 2:  # they may divide the period evenly
        turns *= round(1 / turns)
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


def test_a_hopper_that_a_sweep_hears_now_and_then_is_not_split_from_its_own_past():
    packets = sim.LINKS["expresslrs"].draw(np.random.default_rng(0), "flrc").packets()
    heard_all = received(packets, "expresslrs", 12, CENTER_HZ)
    visits = [each for each in heard_all if each.burst.start_s < 0.5 or each.burst.start_s % 1.5 < 0.06]
    assert [each.bursts for each in tracks(visits)] == [len(visits)]


@pytest.mark.parametrize("name", ["frsky-accst", "futaba-fasst", "futaba-fasstest", "graupner-hott", "tbs-crossfire"])
def test_a_hopper_that_stays_among_collisions_in_a_narrow_receiver_is_one_track(name):
    rng, hopper = np.random.default_rng(1), sim.LINKS[name].draw(np.random.default_rng(6))
    centre_hz = sorted(hopper.channels_hz)[len(hopper.channels_hz) // 2] + 1e6  # so that two are in view
    own = received(hopper.packets(), name, 20, centre_hz, min(5e6, np.ptp(hopper.channels_hz)), lost=0.2)
    scraps = [
        heard(start_s, None, centre_hz - CENTER_HZ, 10 ** rng.uniform(-4.3, -4), 3e6, partial=True)
        for start_s in rng.uniform(0, 20, 1500)
    ]
    assert sum(each.match == name for each in tracks(in_order(own, scraps))) == 1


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
    summary = summary_of(in_order(link(None, 0.01, 0.5), link(None, 0.013, 0.5, 0, (4e6,), bandwidth_hz=2e6)))
    assert [(each.bursts, each.place) for each in summary.emitters] == [(39, "2.444 GHz"), (50, "2.44 GHz")]
    assert [each.period_s for each in summary.emitters] == pytest.approx([0.013, 0.01])


def test_a_track_takes_no_unnamed_burst_from_another_band():
    bursts = link(None, 0.01, 1.0)
    elsewhere = [replace(each, frequency_hz=868e6) for each in link(None, 0.01, 2.0, from_s=1.0)]
    assert len(tracks(bursts + elsewhere)) == 2


def test_memory_is_bounded_whatever_comes():
    rng = np.random.default_rng(0)
    odd = [heard(turn, None, 0, 1e-5 * 2.1 ** (turn % 18), 1e3 * 1.6 ** (turn // 18)) for turn in range(324)]
    wandering = [heard(400 + turn * 0.01, "frsky", rng.uniform(-2e7, 2e7), 2e-6, 1e3) for turn in range(600)]
    found = tracks(odd + wandering)
    assert len(found) == 257 and sum(each.bursts for each in found) == 924
    assert len(found[-1].recent) == 128 and len(found[-1].channels_hz) <= 160


def piece(start_s, label=None, offset_hz=0.0, bandwidth_hz=3e3, snr_db=40.0, **facts):
    return replace(heard(start_s, label, offset_hz, 1.0, bandwidth_hz, snr_db), continuous=True, **facts)


def retuned(detections, shift_hz):
    """The same signal, as a receiver that is tuned higher sees it."""
    return [replace(each, burst=replace(each.burst, offset_hz=each.burst.offset_hz - shift_hz)) for each in detections]


def video(until_s, from_s=0.0, offset_hz=0.0, bandwidth_hz=3e6, snr_db=18.0):
    return pieces("fpv-analog", until_s, from_s, bandwidth_hz=bandwidth_hz, channels_hz=(offset_hz,), snr_db=snr_db)


SCRAPS = [heard(0.021 * turn**1.1, None, 7.5e6, 8e-3, 2e5, 5) for turn in range(12)]
ONE_EMITTER = {
    "video, and a sideband at the next tuning": [*video(0.2), *retuned(video(1.3, 1, 5e6, 4e5, 4), 12e6)],
    "a sideband of video before its core": [*retuned(video(0.3, 0, 5e6, 4e5, 4), 12e6), *video(1.2, 1)],
    "video, and scraps of its sound at the next tuning": in_order(video(0, -0.2), retuned(SCRAPS, 12e6)),
    "pieces with any label": [piece(0), piece(1, "wifi"), piece(2, "dji"), piece(3)],
    "FM whose width follows its sound": [piece(0), piece(1, bandwidth_hz=200, snr_db=52), piece(2, bandwidth_hz=4e3)],
    "a cell whose load changes": [piece(0), piece(1, offset_hz=900, bandwidth_hz=1.2e3, snr_db=55), piece(2)],
    "a channel that is keyed twice": [piece(0), piece(1), piece(9), piece(10)],
    "a brief second call": [piece(0), heard(1.3, None, 0, 0.1, 6e3, 20)],
    "a start and an end that came as bursts": [
        heard(0.7, "dji", 0, 0.3, 3e3, 40),
        piece(1),
        heard(2, "wifi", 0, 0.2, 3e3, 40),
    ],
    "a key click before it": [heard(0.997, None, 0, 3e-3, 5e3, 30), piece(1)],
    "a sweep": [piece(turn, offset_hz=3e3 * turn) for turn in range(6)],
    "another tuning": [piece(0), *retuned([piece(4)], 1e5), piece(8)],
    "two slices": [piece(0, sliced=True), *retuned([piece(4, offset_hz=3e3, sliced=True)], 3e3)],
    "a box that narrows for a stride": [piece(0), piece(1, None, 0, 300, 50), heard(1.5, None, 1.4e3, 0.01, 300, 40)],
    "named parts beside a narrow box": [
        piece(0, "fpv", 0, 1e6),
        heard(0.2, "fpv", 5e6, 8e-3, 1e6, 40),
        heard(0.4, None, 3e6, 1e-3, 1e6, 30),
    ],
    "regular clicks": [piece(0, bandwidth_hz=3e4), *link(None, 7e-3, 1, 0.01, bandwidth_hz=2e4)],
    "clicks and traces far from a strong carrier": [
        piece(0, snr_db=70),
        heard(0.2, None, 5e4, 3e-3, 1e4),
        heard(0.5, None, -9e4, 0.1, 2e3, -1),
    ],
    "sidebands": [piece(0), heard(0.5, None, 4e3, 0.1, 500, 15)],
    "an image": [heard(0, "dji", 4e6, snr_db=45), heard(0, None, -4e6, 1e-3, 1e5, 20)],
    "a spur in a strong burst's time": [heard(0, None, 4e6, snr_db=45), heard(3e-4, None, -1e6, 2e-4, 1e5, 2)],
    "a side lobe": [heard(0, "dji", snr_db=45), heard(8e-4, None, 2e5, 4e-4, 1e5, 20)],
    "a TDD cell": [
        heard(frame * 5e-3 + start_s, None, *box)
        for frame in range(100)
        for start_s, *box in [(0, 0, 7e-5, 17e6), (3e-4, 0, 4e-4, 17e6), (1e-3, 6e6, 9e-4, 2e6), (3e-3, 0, 1.4e-4, 1e6)]
    ],
}
TWO_EMITTERS = {
    "faint video on the next channel": [*video(0.2), *retuned(video(1.3, 1, 19e6, snr_db=2), 12e6)],
    "video of the same level within the channel": [*video(0.2), *retuned(video(1.3, 1, 8e6), 12e6)],
    "one link at 868 MHz and another at 2.4 GHz": [heard(0, "frsky"), replace(heard(1, "frsky"), frequency_hz=868e6)],
    "adjacent channels": [piece(0, "dji"), piece(0, "dji", 3.2e3), piece(1, "dji"), piece(1, "dji", 3.2e3)],
    "adjacent channels in turn": [piece(0), piece(1.2, offset_hz=3.5e3)],
    "one offset at two tunings": [piece(0), replace(piece(1), frequency_hz=CENTER_HZ + 1e6)],
    "a carrier on a wide signal": [
        each for turn in range(4) for each in (piece(turn, None, -500, 30, 60), piece(turn))
    ],
    "a packet beside a continuous signal": [piece(0, snr_db=70), heard(0.5, None, 4e4, 0.05, 3e3, 12)],
    "a pulse train beside a strong carrier": [
        piece(0, snr_db=70),
        *link(None, 7e-3, 1, 0.01, (1e5,), bandwidth_hz=2e4),
    ],
    "a far wider packet across a carrier": [piece(0), heard(0.5, None, 0, 0.01, 1e5, 20)],
    "a sensor on a voice channel, at video's rate": [
        piece(0, bandwidth_hz=3e4),
        *link(None, 0.02, 1, 0.01, duration_s=8e-3, bandwidth_hz=2e4),
    ],
    "a named packet on a continuous signal": [*pieces(None, 0.05), heard(0.01, "bluetooth")],
    "a far stronger packet on a continuous signal": [piece(0, snr_db=10), heard(0.5, None, 0, 0.01, 3e3, 40)],
    "a clear packet in a strong one's time": [heard(0, None, 4e6, snr_db=60), heard(3e-4, None, -1e6, 3e-4, 3e5, 25)],
    "a packet after Wi-Fi": [heard(0, "wifi", 0, 1e-3, 17e6), heard(1.2e-3)],
    "a strong packet after a faint wide one": [heard(0, None, 0, 1e-3, 17e6, 3), heard(1.2e-3)],
}


@pytest.mark.parametrize("case", ONE_EMITTER)
def test_one_emitter_is_one_track(case):
    (track,) = tracks(ONE_EMITTER[case])
    assert track.bursts == len(ONE_EMITTER[case])


@pytest.mark.parametrize("case", TWO_EMITTERS)
def test_two_emitters_are_two_tracks(case):
    assert len(tracks(TWO_EMITTERS[case])) == 2


@pytest.mark.parametrize(("labels", "verdict"), [("d", "dji"), ("d-", None), ("-d", None), ("-ddd", "dji")])
def test_a_continuous_signals_verdict_needs_more_than_one_piece_in_two(labels, verdict):
    (track,) = tracks(piece(turn, "dji" if each == "d" else None) for turn, each in enumerate(labels))
    assert track.label == verdict


def test_fragments_are_counted_but_do_not_describe_their_host():
    video, fragments = pieces("fpv-analog", 2), picture(2)
    (track,) = tracks(in_order(video, fragments))
    assert (track.label, track.continuous, track.bursts) == ("fpv-analog", True, len(video) + len(fragments))
    assert (track.channels_hz, track.bandwidth_hz, track.snr_db, track.period_s) == ((CENTER_HZ,), 6e6, 20, None)


@pytest.mark.parametrize(
    "stranger",
    [
        link(None, 7e-3, 2, 1e-3, (-2e6, 1e6, 0.0), duration_s=3e-3, partial=True),
        [heard(each, None, 1e6, 3e-3, partial=True) for each in np.random.default_rng(0).uniform(0, 2, 40)],
    ],
    ids=["PRI", "channel"],
)
def test_an_emitter_on_top_of_video_gets_a_track_whose_count_agrees_with_the_bursts(stranger):
    summary = Summary()
    rows = settled(in_order(pieces("fpv-analog", 2), picture(2), stranger), summary.tracker)
    numbers = Counter(each.track for each in rows)
    assert {each.id: each.bursts for each in summary.tracks} == numbers
    assert [(each.continuous, each.confirmed) for each in summary.tracks] == [(True, True), (False, True)]
    assert numbers[2] == pytest.approx(len(stranger) - 12, abs=3)


def test_a_track_is_confirmed_when_it_would_alert_and_has_its_bursts_power():
    everyone = link("frsky", 0.01, 0.1), link("dji", 0.01, 0.02, bandwidth_hz=9e6), link("wifi", 0.01, 2, 1e-3)
    summary = summary_of(replace(each, power_dbfs=-30.0 + turn % 2) for turn, each in enumerate(in_order(*everyone)))
    assert {each.label: each.confirmed for each in summary.tracks} == {"frsky": True, "dji": False, "wifi": False}
    assert summary.tracks[-1].power_dbfs == pytest.approx(-29.5, abs=0.1)


def test_a_collision_on_a_hoppers_slot_does_not_stand_for_the_hopper():
    (track,) = tracks([*link("frsky", 0.01, 0.195), heard(0.2, None, 0, 2e-3, 19e6, 30, partial=True)])
    assert (track.bursts, track.strongest.burst.bandwidth_hz) == (21, 3e5)


def summary_of(detections):
    summary = Summary()
    settled(detections, summary.tracker)
    return summary


def test_bursts_that_the_quick_look_settled_do_not_outvote_an_unknown_track():
    hops = link(None, 0.0173, 2, 4e-4, (1e6, 3e6, -5e6, 6e6), duration_s=4e-4, bandwidth_hz=1e6)
    settled = [each for each in bluetooth(2) if each.burst.start_s > 1]
    found = tracks(in_order([replace(each, features=np.zeros(8)) for each in hops], settled))
    assert [each.label for each in found] == [None, "bluetooth"]
    assert not any(each.verdict.label for each in found[0].recent)


@pytest.mark.parametrize("earlier", [None, "wifi", "dji"])
@pytest.mark.parametrize(("piece_s", "needed"), [(0.05, 4), (1.0, 2)])
@pytest.mark.parametrize("pause_s", [0, 10])
def test_a_link_that_takes_over_a_band_is_confirmed_in_time_and_stays_in_the_summary(earlier, piece_s, needed, pause_s):
    start_s = 60 * piece_s + pause_s
    end_s = start_s + needed * piece_s
    before, video = pieces(earlier, 60 * piece_s, 0, piece_s), pieces("fpv", end_s, start_s, piece_s, snr_db=30.0)
    first, second = summary_of(before + video).tracks
    assert (first.label, first.bursts, first.last_s) == (earlier, 60, before[-1].burst.end_s)
    assert (second.label, second.confirmed, second.bursts, second.first_s) == ("fpv", True, needed, start_s)
    rows = summary_of(before + video + pieces(earlier, end_s + 90 * piece_s, end_s, piece_s)).emitters
    assert {each.label: (each.bursts, each.strongest.burst.snr_db) for each in rows} == {
        earlier: (150, 20),
        "fpv": (needed, 30),
    }


@pytest.mark.parametrize("piece_s", [0.05, 1.0])
def test_a_pausing_cell_with_single_misnamed_pieces_is_one_track_and_no_drone(piece_s):
    labels = [None] * 9 + ["fpv"]
    cell = [
        pieces(label, (start + turn + 1) * piece_s, (start + turn) * piece_s, piece_s)[0]
        for start, own in [(0, labels), (200, labels[1:-1]), (400, labels[::-1])]
        for turn, label in enumerate(own)
    ]
    (track,) = summary_of(cell).tracks
    assert (track.label, track.bursts) == (None, 28)


def test_video_that_fades_for_a_while_is_one_track():
    (track,) = tracks(pieces("fpv", 2) + pieces(None, 2.5, 2) + pieces("fpv", 3, 2.5))
    assert track.label == "fpv"


@pytest.mark.parametrize(("period_s", "from_s"), [(0.013, 1.0), (0.013, 1.004), (0.0071, 1.002), (0.031, 1.003)])
def test_two_unknown_hoppers_under_a_continuous_signal_get_tracks_and_every_count_is_positive(period_s, from_s):
    first = link(None, 0.01, 5, 1, (1e6, 3e6, -5e6, 6e6), partial=True, snr_db=12.0)
    second = link(None, period_s, 5, from_s, (2e6, -3e6), partial=True, snr_db=12.0)
    tracker = ScoredTracker()
    for total, each in enumerate(in_order(pieces(None, 5, bandwidth_hz=18e6), first, second), 1):
        tracker.add(each)
        counts = [track.bursts for track in tracker.tracks.values()]
        assert min(counts) > 0 and sum(counts) == total
    hoppers = [each for each in tracker.tracks.values() if not each.continuous]
    assert sorted(each.period_s for each in hoppers) == pytest.approx(sorted((0.01, period_s)), rel=1e-3)


def visiting(detections, turn, visit_s):
    """The bursts that a sweep hears in every second visit, or that one of two radios hears if `visit_s` is None."""
    if visit_s is None:
        return [replace(each, reception=each.reception._replace(radio=turn)) for each in detections]
    own = (each for each in detections if each.burst.start_s // visit_s % 2 == turn)
    return [
        replace(each, reception=each.reception._replace(since_s=each.burst.start_s // visit_s * visit_s))
        for each in own
    ]


def downlink(seed, centre_hz, until_s):
    emitter = sim.LINKS["dji-ocusync"].build(np.random.default_rng(seed), "dji-ocusync", "downlink-9")
    packets = (replace(each, frequency_hz=centre_hz) for each in emitter.packets() if each.mode == "downlink-9")
    return received(packets, "dji-ocusync", until_s, centre_hz)


@pytest.mark.parametrize("visit_s", [0.08, 0.25, None])
@pytest.mark.parametrize("other_hz", [2470e6, 5780e6])
def test_two_video_links_at_two_tunings_are_two_emitters(other_hz, visit_s):
    both = (visiting(downlink(turn, hz, 3), turn, visit_s) for turn, hz in enumerate((2410e6, other_hz)))
    found = tracks(in_order(*both))
    assert [(each.confirmed, round(each.recent[-1].place_hz, -7)) for each in found] == [
        (True, 2410e6),
        (True, other_hz),
    ]


def test_a_video_link_that_moves_to_another_band_stays_one_emitter():
    later = [each for each in downlink(0, 5780e6, 3) if each.burst.start_s > 1.5]
    assert len(tracks(visiting(downlink(0, 2410e6, 1.5), 0, 0.08) + visiting(later, 1, 0.08))) == 1


@pytest.mark.parametrize(("retuned_hz", "partial"), [(0.0, False), (3e6, True)])
def test_video_whose_picture_narrowed_while_a_sweep_was_away_stays_one_emitter(retuned_hz, partial):
    first = pieces("fpv-analog", 0.5, bandwidth_hz=3.7e6, snr_db=21.0, partial=partial)
    later = pieces("fpv-analog", 4.0, 3.5, bandwidth_hz=0.74e6, snr_db=28.0, partial=partial)
    reception = Reception(CENTER_HZ - 9e6 + retuned_hz, CENTER_HZ + 9e6 + retuned_hz, 3.5)
    later = [replace(each, burst=replace(each.burst, offset_hz=-retuned_hz), reception=reception) for each in later]
    assert len(tracks(first + later)) == 1
