from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest
from detections import bluetooth, heard, in_order, link, link_classes, received, settled, without_centre

from rfwarden import simulate as sim
from rfwarden.core.labels import Kind
from rfwarden.live.alerts import Alerter
from rfwarden.live.policy import Policy
from rfwarden.model.calibration import Calibration
from rfwarden.model.profiles import Mode
from rfwarden.scan.verdicts import HOLD_S, ScoredTracker

HOPPERS = [
    (label, mode)
    for label, kind in sim.LINKS.items()
    for mode, spec in kind.specs.items()
    if kind.is_drone and spec.plans and label != "dji-droneid"
]


def device(label, mode=None, seed=0):
    """A device with all its packets, and a centre frequency among its channels."""
    kind = sim.LINKS[label]
    emitter = kind.build(np.random.default_rng(seed), label, mode or kind.modes[0])
    return emitter, float(np.median([each.frequency_hz for each in islice(emitter.packets(), 200)])) + 1e5


def alerts(detections, calibration=None):
    alerter = Alerter(Policy(), calibration)
    return [change.track for each in detections for change in alerter.add(each)[1] if change.event == "appeared"]


def names(detections):
    return [each.label for each in alerts(detections)]


def scanned(detections):
    tracker = ScoredTracker()
    return settled(detections, tracker), [each.view() for each in tracker.tracks.values()]


def retimed(packets, starts_s=None, frequencies_hz=None):
    """The packets at other times, or on other frequencies."""
    for packet, number in zip(packets, count()):
        yield replace(
            packet,
            start_s=starts_s(number) if starts_s else packet.start_s,
            frequency_hz=frequencies_hz(number) if frequencies_hz else packet.frequency_hz,
        )


@pytest.mark.parametrize(("label", "mode"), HOPPERS)
def test_each_hopper_raises_one_alert_with_its_name_within_a_second(label, mode):
    emitter, centre_hz = device(label, mode)
    (track,) = alerts(islice(received(emitter.packets(), label, 1, centre_hz), 100))
    assert (track.label, track.description, track.confirmed) == (label, sim.LINKS[label].description, True)


@pytest.mark.parametrize("label", ["frsky-accst", "tbs-crossfire", "frsky-r9", "futaba-fasstest"])
def test_a_narrow_receiver_confirms_a_hopper_without_knowing_its_centre(label):
    emitter, centre_hz = device(label, seed=1)
    assert names(without_centre(received(emitter.packets(), label, 3, centre_hz, 4e6))) == [label]


@pytest.mark.parametrize("label", ["futaba-fasstest", "futaba-sfhss", "frsky-accst"])
def test_a_hopper_alerts_although_video_hides_the_start_of_every_packet(label):
    (emitter, centre_hz), rng = device(label), np.random.default_rng(0)
    found = []
    for each in received(emitter.packets(), label, 6, centre_hz, lost=0.5):
        hidden_s = rng.uniform(0, 0.7) * each.burst.duration_s
        rest = replace(each.burst, start_s=each.burst.start_s + hidden_s, duration_s=each.burst.duration_s - hidden_s)
        found.append(replace(each, burst=rest, partial=True))
    assert names(found)


def test_strips_of_a_video_link_raise_no_alert_of_their_own():
    emitter = sim.LINKS["dji-ocusync"].draw(np.random.default_rng(0), "downlink-9")
    found = received(emitter.packets(), "dji-ocusync", 6, next(emitter.packets()).frequency_hz)
    strips = [
        replace(each, burst=replace(each.burst, bandwidth_hz=3.9e6), partial=True)
        for each in (found[place] for place in sorted(np.random.default_rng(0).choice(len(found), 30, replace=False)))
    ]
    assert None not in names(strips)


def test_one_channel_is_enough_if_the_link_returns_after_each_hop_cycle():
    emitter, _ = device("frsky-accst")
    found = received(emitter.packets(), "frsky-accst", 3, emitter.channels_hz[0], 1e6)
    assert (len(found) <= 8, names(found)) == (True, ["frsky-accst"])


@pytest.mark.parametrize("label", ["frsky-accst", "frsky-r9", "expresslrs"])
@pytest.mark.parametrize("differs", ["period", "jitter", "multiple", "channel", "grid", "band"])
def test_a_confuser_that_differs_in_one_trait_alerts_as_unknown_and_no_burst_is_a_drones(label, differs):
    (emitter, centre_hz), rng = device(label), np.random.default_rng(0)
    period_s, packets = emitter.period_s, emitter.packets()
    if differs == "band":
        packets, centre_hz = sim.Shifted(emitter, 433e6 - centre_hz).packets(), 433e6
    else:
        changes = {
            "period": {"starts_s": lambda number: 1.37 * number * period_s},
            "jitter": {"starts_s": lambda number: (2 * number + rng.random()) * period_s},
            "multiple": {"starts_s": lambda number: 3 * number * period_s},
            "channel": {"frequencies_hz": lambda _: centre_hz},
            "grid": {"frequencies_hz": lambda _: centre_hz + 1.37e6 * rng.integers(-5, 6)},
        }
        packets = retimed(packets, **changes[differs])
    found = received(packets, label, 3.5 if period_s < 5e-3 else 6, centre_hz, lost=0.5 * (period_s < 5e-3))
    rows, _ = scanned(found)
    assert names(found) == [None] and not any(each.drone for each in rows)


@pytest.mark.parametrize(("label", "confuser"), [("futaba-fasst", "futaba-fasstest"), ("frsky-r9", "expresslrs")])
def test_period_and_grid_settle_what_the_network_mixes_up(label, confuser):
    emitter, centre_hz = device(label)
    doubts = {label: 1.0, confuser: 1.0}
    found = received(
        emitter.packets(), lambda rng: rng.choice([label, confuser, confuser]), 2, centre_hz, evidence=doubts
    )
    rows, _ = scanned(found)
    assert names(found) == [label] and {each.verdict.label for each in rows} == {label}
    assert names(received(emitter.packets(), confuser, 4, centre_hz)) == [None]


@pytest.mark.parametrize(("evidence", "label"), [({"frsky-r9": 0.5}, "frsky-r9"), ({}, None)])
def test_a_hopper_with_loras_chirps_is_not_silenced_as_lora(evidence, label):
    emitter, centre_hz = device("frsky-r9")
    found = received(emitter.packets(), "lora", 2, centre_hz, evidence=evidence)
    assert names(found) == [label] and {each.verdict.label for each in scanned(found)[0]} == {label}


@pytest.mark.parametrize("mistaken_for", ["bluetooth", "zigbee"])
def test_a_hopper_out_of_bluetooths_slots_is_not_silenced(mistaken_for):
    emitter, centre_hz = device("futaba-fasst")
    assert names(received(emitter.packets(), mistaken_for, 2, centre_hz)) == [None]


@pytest.mark.parametrize(
    ("label", "mode"), [(label, mode) for label in ("lora", "bluetooth", "zigbee") for mode in sim.LINKS[label].modes]
)
def test_a_harmless_network_keeps_its_name_though_each_burst_might_be_a_links(label, mode):
    emitter, centre_hz = device(label, mode)
    packets = list(islice(emitter.packets(), 60))
    found = received(packets, label, np.inf, centre_hz, evidence={"expresslrs": 1.0, "frsky-r9": 1.0})
    assert names(found) == [] and {each.verdict.label for each in scanned(found)[0]} == {label}


def test_a_harmless_waveform_outside_its_bands_is_an_unknown_emitter():
    emitter, centre_hz = device("zigbee")
    found = received(sim.Shifted(emitter, 900e6 - centre_hz).packets(), "wifi", 3, 900e6)
    assert set(names(found)) == {None}


@pytest.mark.parametrize(
    ("label", "change", "keeps"),
    [
        ("frsky-accst", lambda found: found, True),
        ("dji-droneid", without_centre, True),
        ("frsky-accst", without_centre, False),
        ("frsky-r9", lambda found: found, False),
        ("sik-telemetry", lambda found: found, False),
        ("frsky-accst", lambda found: [replace(found[0], burst=replace(found[0].burst, snr_db=0.0))], False),
        (
            "frsky-accst",
            lambda found: [replace(found[0], burst=replace(found[0].burst, duration_s=1e-3), cut=True)],
            False,
        ),
    ],
    ids=["in band", "wide", "narrow, no centre", "confuser of LoRa", "confuser of a meter", "faint", "cut"],
)
def test_a_lone_packet_is_possible_only_if_it_is_clear_whole_and_distinctive(label, change, keeps):
    packet = next(device(label)[0].packets())
    (row,), (track,) = scanned(change(received([packet], label, np.inf, packet.frequency_hz, lost=0)))
    assert (row.drone, row.confirmed, track.possible, track.label) == (keeps, False, keeps, label if keeps else None)


@pytest.mark.parametrize("turns", [1, 6])
@pytest.mark.parametrize("change", [list, without_centre])
def test_three_beacons_confirm_droneid_and_two_do_not(turns, change):
    packets = retimed(device("dji-droneid")[0].packets(), lambda number: 0.64 * turns * number, lambda _: 2429.5e6)
    (track,) = alerts(change(received(packets, "dji-droneid", 20, 2430e6, lost=0)))
    assert (track.label, track.bursts) == ("dji-droneid", 3)


def test_faint_scraps_that_look_like_droneid_are_no_drone():
    packets = retimed(device("dji-droneid")[0].packets(), lambda number: 0.83 * number, lambda _: 2429.5e6)
    assert "dji-droneid" not in names(received(packets, "dji-droneid", 20, 2430e6, snr_db=-2.0, lost=0))


@pytest.mark.parametrize("label", ["frsky-accst", "expresslrs", "tbs-crossfire", "futaba-fasstest"])
def test_bursts_too_faint_to_name_confirm_a_hopper_and_get_no_label(label):
    emitter, centre_hz = device(label)
    found = received(emitter.packets(), None, 1, centre_hz, snr_db=-3.0, lost=0.6, evidence={label: 0.5})
    assert names(found) == [label] and not any(each.drone for each in scanned(found)[0])


@pytest.mark.parametrize(("snr_db", "label"), [(-3.0, "futaba-sfhss"), (15.0, None)])
def test_period_and_grid_alone_name_only_a_hopper_that_is_too_faint_to_judge(snr_db, label):
    emitter, centre_hz = device("futaba-sfhss")
    assert names(received(emitter.packets(), None, 2, centre_hz, snr_db=snr_db, lost=0.5)) == [label]


def test_time_at_another_tuning_is_not_silence():
    emitter, centre_hz = device("frsky-r9")
    found = received(emitter.packets(), "frsky-r9", 20, centre_hz, lost=0)
    visits = [each for each in found if each.burst.start_s % 1.507 < 0.025]
    assert "frsky-r9" not in names(visits)
    resumed = [each.reception._replace(since_s=each.burst.start_s // 1.507 * 1.507) for each in visits]
    assert names(replace(each, reception=own) for each, own in zip(visits, resumed, strict=True)) == ["frsky-r9"]


@pytest.mark.parametrize(
    ("label", "mode"),
    [("frsky-accst", "fcc"), ("expresslrs", "lora-sf5"), ("tbs-crossfire", "uplink"), ("dji-ocusync", "downlink-9")],
)
def test_two_drones_of_a_kind_raise_two_alerts(label, mode):
    (first, centre_hz), (second, other_hz) = device(label, mode), device(label, mode, seed=1)
    second = sim.Shifted(second, (centre_hz - other_hz) + (1e7 if label == "dji-ocusync" else 0))
    both = (received(each.packets(), label, 0.7, centre_hz, 40e6) for each in (first, second))
    assert names(in_order(*both)) == [label, label]


@pytest.mark.parametrize("other", [("expresslrs", "subghz-sf8"), ("frsky-r9", "uplink")])
def test_two_links_whose_periods_are_multiples_raise_two_alerts(other):
    (first, centre_hz), (second, other_hz) = device("expresslrs", "subghz-sf5"), device(*other, seed=1)
    doubts = {"expresslrs": 1.0, "frsky-r9": 1.0}
    centre_hz = (centre_hz + other_hz) / 2
    both = [(first, "expresslrs"), (second, other[0])]
    found = in_order(*(received(each.packets(), label, 0.8, centre_hz, 100e6, evidence=doubts) for each, label in both))
    assert sorted(names(found)) == sorted(["expresslrs", other[0]])


def test_a_link_with_half_the_period_is_not_taken_for_its_confuser():
    emitter, centre_hz = device("frsky-r9")
    packets = retimed(
        emitter.packets(), lambda number: number * 0.01, lambda number: emitter.channels_hz[number // 2 % 29]
    )
    assert "frsky-r9" not in names(received(packets, "frsky-r9", 1, centre_hz, lost=0))


def test_channels_that_the_bands_edge_moves_do_not_spoil_the_grid():
    emitter, centre_hz = device("frsky-r9")
    found = received(emitter.packets(), "frsky-r9", 2, centre_hz, 2.4e6, lost=0)
    edges_hz = [pick(each.frequency_hz for each in found) for pick in (min, max)]
    moved = [
        replace(each, frequency_hz=each.frequency_hz + 7e4 * np.sign(centre_hz - each.frequency_hz), cut=True)
        if min(abs(each.frequency_hz - edge_hz) for edge_hz in edges_hz) < 1e5
        else each
        for each in found
    ]
    assert names(moved) == ["frsky-r9"]


@pytest.mark.parametrize(("period_s", "rate_hz"), [(0.2, 2.4e6), (0.4, 2.4e6), (1.0, 1.2e6)])
def test_a_lora_beacon_with_a_round_period_is_no_link(period_s, rate_hz):
    packets = retimed(
        device("expresslrs", "subghz-sf6")[0].packets(), lambda number: number * period_s, lambda _: 915e6
    )
    assert "expresslrs" not in names(received(packets, "expresslrs", 30 * period_s, 915e6, rate_hz))


def test_a_harmless_emitters_bursts_that_are_taken_for_a_links_are_its_own():
    rng = np.random.default_rng(0)
    mixed = [heard(turn * 0.01, "wifi" if turn < 8 or rng.random() < 0.25 else "frsky") for turn in range(300)]
    rows, (track,) = scanned(mixed)
    assert (track.label, names(mixed), any(each.drone for each in rows)) == ("wifi", [], False)


def test_a_variant_without_a_period_does_not_make_a_links_confusers_that_link():
    profile = link_classes()["tbs-crossfire"].profile
    assert profile.with_variant((Mode(bands_hz=((850e6, 960e6),)),), harmless=False) == profile
    assert profile.with_variant((Mode(periods_s=((0.02, 0.02),)),), harmless=False).confusers == {"many"}
    assert link_classes()["fpv-analog"].profile.with_variant((), harmless=False).covers(900e6)


def test_a_possible_link_that_was_refuted_does_not_replace_a_confirmed_unknown_emitter():
    packets = retimed(
        device("frsky-accst")[0].packets(), lambda number: number and 3.5 + 0.031 * number, lambda _: 2440e6
    )
    _, (track,) = scanned(received(packets, "frsky-accst", 6, 2440e6, lost=0))
    assert (track.label, track.confirmed) == (None, True)


def test_rows_wait_for_the_verdict_but_no_longer_than_stated():
    packet = next(device("frsky-r9")[0].packets())
    (lone,), tracker = received([packet], "frsky-r9", np.inf, packet.frequency_hz, lost=0), ScoredTracker()
    tracker.hold(tracker.add(lone))
    assert [len(list(tracker.release(lone.burst.end_s + each))) for each in (HOLD_S - 0.1, HOLD_S + 0.1)] == [0, 1]


def test_a_track_keeps_the_label_that_its_rows_were_given():
    rows, (track,) = scanned(link("frsky", 0.01, 1) + link(None, 0.01, 3, 1))
    assert (rows[0].drone, rows[-1].drone, track.label, track.confirmed) == (True, False, "frsky", True)


def test_frequent_mistakes_among_bluetooth_do_not_keep_a_links_time():
    found = [replace(each, classes=link_classes()) for each in bluetooth(10, "expresslrs", 0.2)]
    assert "expresslrs" not in names(found) and "expresslrs" in names(bluetooth(10, "expresslrs", 0.2))


def test_a_stored_threshold_asks_for_about_that_many_bursts_unless_the_link_is_steady():
    starts_s = np.cumsum(np.random.default_rng(0).uniform(0.01, 0.03, 40))
    (track,) = alerts([heard(each, "frsky") for each in starts_s], Calibration(drone_evidence={"frsky": 9.6}))
    assert 10 <= track.bursts <= 14
    (track,) = alerts(link("frsky", 0.009, 0.5), Calibration(drone_evidence={"frsky": 1000}))
    assert track.bursts <= 14


@pytest.mark.parametrize(
    "facts",
    [
        {"period_s": 0.01, "until_s": 2},
        {"period_s": 0.6, "until_s": 60},
        {"period_s": 3.0, "until_s": 60},
        {"period_s": 0.02, "until_s": 3, "channels_hz": (0, 2e6, -3e6, 5e6)},
        {"period_s": 0.1, "until_s": 9, "duration_s": 0.1, "partial": True},
    ],
)
def test_an_unstated_label_alerts_as_soon_as_a_drone_or_an_unknown_emitter(facts):
    (track,) = alerts(link("meter", **facts))
    assert (track.label, track.kind, track.drone) == ("meter", Kind.UNSTATED, False)
    assert all(
        track.bursts <= other.bursts for label in ("frsky-accst", None) for other in alerts(link(label, **facts))
    )
    assert alerts(link("wifi", **facts)) == []


def test_an_unstated_label_that_names_few_bursts_does_not_hide_an_unknown_emitter():
    def bursts(label):
        each = [heard(0.7 * n, None if n % 2 else label, duration_s=0.06, partial=True) for n in range(60)]
        return [replace(one, verdict=replace(one.verdict, nearest="meter", novelty=1.1)) for one in each]

    (track,), (unknown,) = alerts(bursts("meter")), alerts(bursts(None))
    assert track.label == "meter" and track.bursts <= unknown.bursts
