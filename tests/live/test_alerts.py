from dataclasses import replace

import numpy as np
import pytest
from detections import bluetooth, heard, in_order, link, picture, pieces

from rfwarden import simulate as sim
from rfwarden.core.labels import Kind
from rfwarden.live.alerts import Alerter, Renaming
from rfwarden.live.policy import Policy
from rfwarden.model.calibration import Calibration
from rfwarden.model.file import open_model
from rfwarden.model.recogniser import KnownClass, Recogniser
from rfwarden.scan.pipeline import Stream, scan_stream


def watched(detections, policy=None, calibration=None):
    """Every change, until a minute after the last burst."""
    alerter, found = Alerter(policy or Policy(), calibration), []
    for each in detections:
        found += [*alerter.advance(each.burst.start_s), *alerter.add(each)[1]]
    found += alerter.advance(detections[-1].burst.end_s + 60)
    assert not alerter.tracker.tracks
    return found


def story(detections, policy=None):
    return [(each.reason or each.event, each.track.label, each.allowed) for each in watched(detections, policy)]


def changes(detections, policy=None):
    """Each alert's event, label and burst count."""
    found = watched(detections, policy)
    return [(each.event, each.track.label, each.track.bursts) for each in found if not each.allowed]


def events(detections, **settings):
    return [each[:2] for each in changes(detections, **settings)]


def test_a_link_raises_one_alert_on_its_fourth_burst_and_one_when_it_leaves():
    assert changes(link("frsky", 0.01, 2)) == [("appeared", "frsky", 4), ("left", "frsky", 200)]


def test_two_drones_of_a_kind_in_bands_that_no_link_moves_between_raise_two_alerts():
    low = [replace(each, frequency_hz=868e6) for each in link("frsky", 9e-3, 1, 4e-3)]
    assert events(in_order(link("frsky", 9e-3, 1), low)).count(("appeared", "frsky")) == 2


def test_a_link_that_returns_is_announced_again():
    visits = link("frsky", 0.01, 1) + link("frsky", 0.01, 5, 4) + link("frsky", 0.01, 12, 11)
    assert [event for event, _ in events(visits)] == ["appeared", "left"] * 2


def test_the_policy_says_who_raises_none():
    everyone = in_order(
        link("frsky", 0.01, 2), link("dji", 0.02, 2, bandwidth_hz=9e6), link(None, 0.03, 2, duration_s=9e-3)
    )
    assert events(everyone, policy=Policy(allowed=("dji",)))[:2] == [("appeared", "frsky"), ("appeared", None)]
    assert events(everyone, policy=Policy(allowed=("dji", "frsky"), alert_on_unknown=False)) == []


def test_blind_time_is_not_absence():
    alerter = Alerter(Policy(), None)
    for each in link("frsky", 0.01, 1):
        alerter.add(each)
    assert [*alerter.advance(2), *alerter.advance(35.9, since_s=32)] == []
    assert [(each.event, each.reason) for each in alerter.advance(36.1)] == [("left", "silent")]


@pytest.mark.parametrize("mistaken_for", ["frsky", None])
def test_stray_mistakes_among_bluetooth_raise_nothing(mistaken_for):
    assert events(bluetooth(15, mistaken_for, 0.03)) == []


def test_the_lobes_of_an_announced_drone_raise_nothing_more_but_a_link_out_of_step_does():
    drone, lobe = link("futaba", 0.006, 3, bandwidth_hz=2e6), {"channels_hz": (5e6, 7e6, 9e6), "duration_s": 3e-3}
    assert [label for _, label in events(in_order(drone, link(None, 0.018, 3, **lobe)))] == ["futaba"] * 2
    assert ("appeared", None) in events(in_order(drone, link(None, 0.018, 3, 0.002, **lobe)))


@pytest.mark.parametrize(("duration_s", "alerts"), [(1e-5, 0), (1e-3, 2)])
def test_a_few_dozen_clicks_on_one_channel_raise_nothing(duration_s, alerts):
    starts_s = np.sort(np.random.default_rng(0).uniform(0, 2, 30))
    assert len(events([heard(each, duration_s=duration_s, bandwidth_hz=2e6) for each in starts_s])) == alerts


@pytest.mark.parametrize(("seed", "rate_hz", "shift_hz"), [(4, 2.4e6, 0), (0, 4e6, 0), (0, 4e6, 7.5e6)])
def test_wifi_that_is_wider_than_the_receiver_raises_nothing(seed, rate_hz, shift_hz):
    scene = sim.busy_scene(seed, rate_hz, 2437e6, 4, ["wifi", "bluetooth"])
    scene = replace(scene, center_frequency_hz=2437e6 + shift_hz)
    found = list(scan_stream(Stream(scene.blocks(), rate_hz), Recogniser(open_model("drones"))))
    assert events(found) == []
    if not shift_hz:  # the model itself names the slices at a channel's edge
        assert ("appeared", None) in events([replace(each, sliced=False) for each in found])


@pytest.mark.parametrize(("period_s", "duration_s"), [(0.01, 1e-3), (1.0, 1.0)])
def test_a_signal_that_fills_the_band_raises_an_alert_if_it_keeps_a_pri_or_lasts(period_s, duration_s):
    slices = [replace(each, sliced=True) for each in link(None, period_s, 20, duration_s=duration_s)]
    assert events(slices) == [("appeared", None), ("left", None)]


def test_one_press_of_a_remote_raises_nothing():
    assert events(link(None, 0.03, 0.6, duration_s=0.02)) == []


def test_a_droneid_burst_every_600_ms_raises_one_alert():
    beacon = link("droneid", 0.6, 20, duration_s=6e-4, bandwidth_hz=9e6)
    assert changes(in_order(beacon, bluetooth(3))) == [("appeared", "droneid", 4), ("left", "droneid", 34)]


def test_a_beacon_that_is_heard_every_three_seconds_raises_one_alert():
    beacon = link("droneid", 3.09, 60, duration_s=6e-4, bandwidth_hz=9e6)
    assert events(beacon) == [("appeared", "droneid"), ("left", "droneid")]


def test_an_unknown_emitter_that_comes_nearer_is_announced_as_a_drone():
    nearing = link(None, 0.01, 2) + [heard(2 + turn * 0.01, "frsky") for turn in range(100)]
    assert events(nearing) == [("appeared", None), ("left", None), ("appeared", "frsky"), ("left", "frsky")]


def test_an_allowed_link_that_fades_raises_nothing():
    faint = poor_specimens("frsky", 7, 2)
    assert events(link("frsky", 0.01, 2) + faint, policy=Policy(allowed=("frsky",))) == []


def test_a_second_unknown_carrier_is_not_hidden_by_the_first():
    first, second = link(None, 0.05, 12, channels_hz=(0,)), link(None, 0.0317, 12, channels_hz=(6e6,))
    found = events(in_order(first, [each for each in second if each.burst.start_s > 4]))
    assert found.count(("appeared", None)) == 2


@pytest.mark.parametrize(("label", "within_s"), [("fpv-analog", 0.2), (None, 2.0)])
@pytest.mark.parametrize("piece_s", [0.035, 0.44, 1.0])
@pytest.mark.parametrize("flag", ["partial", "sliced"])
def test_a_continuous_signal_raises_one_alert_soon_at_any_rate(flag, piece_s, label, within_s):
    appeared, left = watched([replace(each, **{flag: True}) for each in pieces(label, 20, piece_s=piece_s)])
    assert (appeared.track.label, appeared.track.continuous, left.reason) == (label, True, "silent")
    assert piece_s < appeared.track.last_s <= max(within_s, 2 * piece_s)


def test_a_link_that_is_wider_than_the_band_raises_an_alert_within_two_seconds():
    rng, rate_hz = np.random.default_rng(0), 1e6
    symbols = np.fft.ifft(np.exp(0.5j * np.pi * rng.integers(4, size=(42_000, 64))), norm="ortho")
    ofdm = np.hstack((symbols[:, -8:], symbols)).ravel()
    samples = rng.standard_normal(2 * (1_000_000 + len(ofdm)), np.float32).view(np.complex64)
    samples[1_000_000:] += 14 * ofdm
    appeared, _ = watched(list(scan_stream(Stream([samples / 256], rate_hz), Recogniser(open_model("drones")))))
    assert appeared.track.continuous and appeared.track.first_s == pytest.approx(1, abs=0.1)
    assert appeared.track.last_s < 3.2


@pytest.mark.parametrize("label", ["fpv-analog", None])
@pytest.mark.parametrize("field_s", [1.001 / 60, 0.02])
def test_video_with_its_fragments_raises_one_alert(label, field_s):
    assert events(in_order(pieces(label, 6), picture(6, field_s))) == [("appeared", label), ("left", label)]


def test_a_part_of_the_picture_that_has_a_track_of_its_own_raises_no_alert():
    peaks = link(None, 0.02, 6, 0, (6e6,), duration_s=5e-3)
    assert events(in_order(pieces("fpv-analog", 6, 0.2), peaks)) == [("appeared", "fpv-analog"), ("left", "fpv-analog")]


def test_a_link_that_sends_packets_is_not_hidden_by_a_continuous_one_with_its_label():
    found = events(in_order(pieces("dji", 3), link("dji", 7e-3, 3, 1, (2e7,), bandwidth_hz=9e6)))
    assert found.count(("appeared", "dji")) == 2


@pytest.mark.parametrize("label", ["fpv-analog", None])
def test_two_continuous_signals_raise_two_alerts(label):
    first, second = pieces(label, 5, channels_hz=(-5e6,)), pieces(label, 5, 2, channels_hz=(5e6,))
    assert events(in_order(first, second)).count(("appeared", label)) == 2


@pytest.mark.parametrize("piece_s", [0.05, 1.0])
@pytest.mark.parametrize("wrong", [0, 1, 5])
def test_one_wrongly_named_piece_makes_no_drone(wrong, piece_s):
    cell = pieces(None, 8, piece_s=piece_s)
    cell[wrong] = pieces("fpv-analog", 8, piece_s=piece_s)[wrong]
    assert events(cell) == [("appeared", None), ("left", None)]


@pytest.mark.parametrize("period_s", [7e-3, 0.01, 0.02, 0.1])
def test_an_unknown_hopper_on_top_of_video_raises_its_own_alert(period_s):
    hopper = link(None, period_s, 5, 1e-3, (-2e6, 1e6, 0.0, 2e6, -1e6), duration_s=3e-3, partial=True)
    found = events(in_order(pieces("fpv-analog", 5), picture(5), hopper))
    assert [label for event, label in found if event == "appeared"] == ["fpv-analog", None]


def test_an_unknown_emitter_that_gets_a_harmless_name_leaves():
    renamed = link(None, 0.01, 2) + [heard(2 + turn * 0.01, "wifi") for turn in range(50)]
    assert events(renamed) == [("appeared", None), ("left", None)]


def test_the_users_names_update_one_alert_until_a_harmless_one_closes_it():
    kinds = {"meter": Kind.UNSTATED, "kite": Kind.DRONE, "wifi": Kind.HARMLESS}
    classes = {label: KnownClass(kind) for label, kind in kinds.items()}
    steps = [
        (None, Renaming(classes, {}, {})),
        ("meter", Renaming(classes, {}, {1: "meter"})),
        ("kite", Renaming(classes, {"meter": "kite"}, {})),
        (None, Renaming({}, {"kite": None}, {})),
        ("kite", Renaming(classes, {}, {})),  # an undo
        ("wifi", Renaming(classes, {"kite": "wifi"}, {})),
    ]
    alerter, found = Alerter(Policy(), None), []
    for turn, (label, renaming) in enumerate(steps):
        found += alerter.rename(renaming)
        for each in link(label, 0.02, 2 * turn + 1.99, 2 * turn):
            found += [*alerter.advance(each.burst.start_s), *alerter.add(each)[1]]
    updates = [("updated", label) for label in ("meter", "kite", None, "kite")]
    assert [(each.event, each.track.label) for each in found] == [("appeared", None), *updates, ("left", "kite")]
    assert [each.reason for each in found[1:]] == ["renamed"] * 5 and list(alerter.tracker.tracks) == [1]


def poor_specimens(label, until_s, from_s):
    faint = link(None, 0.01, until_s, from_s)
    return [replace(each, verdict=replace(each.verdict, nearest=label, novelty=1.2)) for each in faint]


@pytest.mark.parametrize("alert_on_unknown", [True, False])
def test_an_unstated_label_alerts_under_its_name_unless_it_is_allowed(alert_on_unknown):
    meter = link("meter", 0.01, 2)
    appeared, _ = watched(meter, Policy(alert_on_unknown=alert_on_unknown))
    assert (appeared.track.label, appeared.track.kind, appeared.track.drone) == ("meter", Kind.UNSTATED, False)
    assert not appeared.allowed
    allowing = Policy(allowed=("meter",), alert_on_unknown=alert_on_unknown)
    assert story(meter, allowing) == [("appeared", "meter", True), ("silent", "meter", True)]


def test_a_stranger_that_takes_over_the_track_of_an_allowed_drone_alerts():
    turns = link("dji", 0.01, 2) + link(None, 0.01, 6, 2)
    assert story(turns, Policy(allowed=("dji",))) == [
        *[("appeared", "dji", True), ("renamed", "dji", True)],
        *[("appeared", None, False), ("silent", None, False)],
    ]


def test_a_drone_that_fades_leaves_under_its_name():
    assert story(link("frsky", 0.01, 1) + link(None, 0.01, 4, 1)) == [
        ("appeared", "frsky", False),
        ("silent", "frsky", False),
    ]


def test_a_few_mistakes_for_wifi_do_not_end_a_drones_alert():
    mistaken = link("frsky", 0.01, 1) + link(None, 0.01, 2, 1) + link("wifi", 0.01, 2.165, 2)
    assert story(mistaken) == [("appeared", "frsky", False), ("silent", "frsky", False)]
    assert story(mistaken + link("wifi", 0.01, 3, 2.17))[1] == ("renamed", "frsky", False)


def test_an_announced_drone_that_turns_out_to_be_another_is_announced_again():
    turns = link("frsky", 0.01, 1) + link(None, 0.01, 2, 1) + link("dji", 0.01, 3, 2)
    assert [each[:2] for each in story(turns)] == [
        *[("appeared", "frsky"), ("renamed", "frsky")],
        *[("appeared", "dji"), ("silent", "dji")],
    ]


def test_a_drone_that_fades_before_it_is_announced_alerts_as_unknown():
    irregular = [heard(each, "frsky") for each in np.sort(np.random.default_rng(0).uniform(0, 2, 40))]
    faint = [
        replace(each, burst=replace(each.burst, start_s=2 + each.burst.start_s**2 / 5))
        for each in poor_specimens("frsky", 5, 1)
    ]
    found = watched(irregular + faint, calibration=Calibration(drone_evidence={"frsky": 1000}))
    assert [(each.event, each.track.label) for each in found] == [("appeared", None), ("left", None)]


def test_only_listening_on_its_channels_is_an_emitters_silence():
    alerter = Alerter(Policy(), None)
    for each in link("frsky", 0.01, 1):
        alerter.add(each)
    assert [*alerter.advance(100, 1, (9e9, 9.1e9)), *alerter.advance(104.9, 100, (-3e9, 3e9))] == []
    assert list(alerter.advance(104.9, 100, (-3e9, 3e9))) == []  # a second radio, at the same time
    assert [each.reason for each in alerter.advance(105.1, 104.9, (-3e9, 3e9))] == ["silent"]
