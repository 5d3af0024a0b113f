from copy import copy

import numpy as np
import pytest
from broadcasts import drone_id, legacy, north, ocusync, undecoded, wifi
from detections import in_order, link, received

from rfwarden.bench.sensing.serials import draw_drone
from rfwarden.identity import Concern
from rfwarden.live.alerts import Alerter
from rfwarden.live.drones import GRACE_S
from rfwarden.live.events import Alert, parse_report, report_json
from rfwarden.live.policy import Policy
from rfwarden.live.updates import Updates

OURS = ["OURS"]
DJI = "1581FOURS"


def watched(*series, serials=OURS, position=None, **policy):
    """Each change with its time, until a minute after the last burst."""
    alerter, found = Alerter(Policy(allowed_serials=serials, **policy), None, position=position), []
    for each in in_order(*series):
        now_s = each.burst.start_s
        found += [(now_s, change) for change in (*alerter.advance(now_s), *alerter.add(each)[1])]
    found += [(now_s + 60, change) for change in (*alerter.advance(now_s + 60), *alerter.advance(now_s + 120))]
    assert not alerter.tracker.tracks
    return found


def alerts(*series, **settings):
    """The label, serial and concern of each alert, as it was last told."""
    changes = [change for _, change in watched(*series, **settings) if not change.allowed]
    last = [each.track for each in changes if each.event == "left"]
    assert len(last) == sum(each.event == "appeared" for each in changes)
    return [(each.label, each.identity and each.identity.serial, each.concern) for each in last]


def links(until_s=9, from_s=0.0, stretch=1.0):
    return in_order(ocusync(False, until_s, from_s, 0.05 * stretch), ocusync(True, until_s, from_s, 0.037 * stretch))


def other_links(until_s=9, from_s=1.011):
    return links(until_s, from_s, 1.13)


def test_an_allowed_drone_is_only_recorded_although_its_links_come_first():
    changes = [change for _, change in watched(links(), drone_id("ours", 9, from_s=3.0))]
    assert all(each.allowed for each in changes)
    assert (
        sorted(each.track.label for each in changes if each.event == "appeared")
        == ["dji-droneid"] + ["dji-ocusync"] * 2
    )


def test_an_allowed_drone_is_silent_although_its_position_comes_before_its_serial():
    assert alerts(legacy("OURS", b"a", 9), wifi("OURS", b"b", 9), legacy("OURS", b"c", 18, 9.1)) == []


@pytest.mark.parametrize("serials", [[], OURS])
def test_a_remote_id_alone_is_one_alert(serials):
    assert alerts(legacy("X", b"a", 9), wifi("X", b"b", 9), serials=serials) == [("remote-id", "X", None)]


def test_a_sender_that_never_gives_a_serial_alerts_when_the_grace_ends():
    [(time_s, first), *_] = watched(legacy(None, b"a", 9))
    assert (first.event, first.allowed, time_s) == ("appeared", False, pytest.approx(0.1 + GRACE_S, abs=0.6))


def test_without_serials_a_link_alerts_at_once_and_is_identified_later():
    (time_s, first), (_, second), (_, last) = watched(links(), drone_id("X", 9, from_s=2.0), serials=[])
    assert (time_s < 1, first.track.identity, first.track.concern) == (True, None, Concern.NO_IDENTITY)
    assert (second.event, second.reason, second.track.id) == ("updated", "identified", first.track.id)
    assert (second.track.identity.serial, second.track.concern, last.event) == ("X", None, "left")


def test_a_link_of_another_make_alerts_at_once():
    [(time_s, first), _] = [
        each for each in watched(drone_id("OURS", 9), link("frsky", 0.05, 2, 1)) if not each[1].allowed
    ]
    assert (time_s < 1.5, first.track.label, first.track.concern) == (True, "frsky", Concern.NO_IDENTITY)


def test_an_alert_that_still_waits_is_raised_when_the_sensor_stops():
    alerter = Alerter(Policy(allowed_serials=OURS), None)
    assert not [change for each in links(1) for change in alerter.add(each)[1]]
    assert set(alerter.announced) == alerter.tracker.tracks.keys()  # so a sweep listens for the serial
    assert [each.event for each in alerter.close("sensor stopped")] == ["appeared", "left"]


@pytest.mark.parametrize(
    ("intruder", "alert"),
    [
        ([other_links(), drone_id("X", 9, 1.4)], ("dji-droneid", "X", None)),
        ([other_links()], ("dji-ocusync", None, Concern.FURTHER_LINK)),
        ([other_links(), drone_id(None, 9, 1.4)], ("dji-droneid", None, Concern.FURTHER_LINK)),
        ([other_links(), drone_id("OURS", 9, 1.4, north_m=900)], ("dji-droneid", "OURS", Concern.TWO_PLACES)),
        ([other_links(), drone_id("OURS", 9, 1.4)], ("dji-droneid", "OURS", Concern.TWO_PLACES)),
        ([undecoded(drone_id("X", 9, 1.4))], ("dji-droneid", None, Concern.FURTHER_LINK)),
    ],
    ids=["its own serial", "no beacon", "encrypted", "a copy", "a copy at the same place", "too faint to decode"],
)
def test_a_second_drone_of_the_make_is_one_alert(intruder, alert):
    assert alerts(links(), drone_id("OURS", 9), *intruder) == [alert]


def test_two_unlisted_drones_are_two_alerts():
    assert len(alerts(links(), drone_id("X", 9), other_links(), serials=[])) == 2
    assert len(alerts(links(), drone_id("X", 9), other_links(), drone_id("Y", 9, 1.4))) == 2


def test_a_link_that_comes_long_after_a_beacon_is_not_taken_for_its_drone():
    assert len(alerts(drone_id("X", 30), links(30, 25))) == 2


def test_links_are_covered_only_while_the_serial_is_heard():
    found = watched(links(14), drone_id("OURS", 2))
    assert "serial not heard" in [each.reason for _, each in found]
    [(time_s, first)] = [each for each in found if not each[1].allowed and each[1].event == "appeared"]
    assert (time_s, first.track.concern) == (pytest.approx(1.5 + 5 + GRACE_S, abs=0.2), Concern.NO_IDENTITY)


def test_time_spent_on_other_channels_is_not_silence():
    alerter = Alerter(Policy(allowed_serials=OURS), None)
    for each in in_order(links(2), drone_id("OURS", 2)):
        alerter.add(each)
    assert not list(alerter.advance(60, 2, (5.7e9, 5.8e9)))
    assert not [change for each in links(66, 60) for change in alerter.add(each)[1] if not change.allowed]


def test_an_alert_stays_open_while_any_part_of_its_drone_is_heard():
    assert alerts(drone_id("X", 3, 0.0), links(40, 0.5), drone_id("X", 33, 30), serials=[]) == [
        ("dji-droneid", "X", None)
    ]


def test_an_alert_ends_with_its_drone_although_the_allowed_link_was_taken_for_that_drones():
    intruder = ocusync(False, 6, period_s=0.0565), drone_id("X", 6, 0.0)
    found = watched(*intruder, drone_id("OURS", 30, 0.1), ocusync(False, 30, 1.01))
    assert [time_s < 15 for time_s, each in found if each.event == "left" and not each.allowed] == [True]


@pytest.mark.parametrize(
    ("beacon", "position", "concern"),
    [
        (drone_id("OURS", 9, speed_m_s=300), None, Concern.TOO_FAST),
        (drone_id("OURS", 9), north(60e3), Concern.TOO_FAR),
    ],
)
def test_an_impossible_position_ends_the_allowance(beacon, position, concern):
    assert alerts(links(), beacon, position=position) == [("dji-droneid", "OURS", concern)]


def test_an_alert_is_updated_as_its_drone_moves_and_reads_back_from_its_json():
    alerter, updates, sent = Alerter(Policy(), None, position=north(60e3)), Updates(), []
    for each in drone_id("X", 4, speed_m_s=20):
        updates.follow(Alert("a", change.event, 1.0, "roof", change.track, None) for change in alerter.add(each)[1])
        sent += updates.due(alerter.view, 2.0)
    assert [each.track.identity.place for each in sent] == [
        pytest.approx(north(20 * t), abs=1e-7) for t in (1.5, 2.7, 3.9)
    ]
    assert parse_report(report_json(sent[-1])) == sent[-1]
    assert parse_report(report_json(sent[-1])).track.concern is Concern.TOO_FAR


def test_a_possible_position_does_not():
    assert alerts(links(), drone_id("OURS", 9, speed_m_s=25), position=north(9e3)) == []


def test_a_serial_of_no_known_make_covers_only_the_links_that_are_named():
    heard = wifi("OURS", b"a", 9), link("elrs", 0.05, 9)
    assert alerts(*heard) == [("elrs", None, Concern.NO_IDENTITY)]
    assert alerts(*heard, serials=[{"serial": "OURS", "links": "elrs"}]) == []
    assert len(alerts(heard[0], links())) == 1


def test_a_dji_serial_by_remote_id_covers_one_encrypted_beacon():
    drone = wifi(DJI, b"a", 9), links(), drone_id(None, 9)
    assert alerts(*drone, serials=[DJI]) == []
    assert alerts(*drone, drone_id(None, 9, 0.5), serials=[DJI]) == [("dji-droneid", None, Concern.FURTHER_LINK)]
    assert [serial for _, serial, _ in alerts(*drone, serials=[])] == [DJI]


def test_two_serials_of_one_drone_cover_one_drones_links_and_must_agree():
    drone, both = (links(), drone_id("OURS", 9), wifi(DJI, b"a", 9)), [["OURS", DJI]]
    assert alerts(*drone, serials=both) == []
    assert len(alerts(*drone, other_links(), serials=both)) == 1
    assert alerts(*drone, other_links(), serials=["OURS", DJI]) == []
    assert [each[2] for each in alerts(*drone[:2], wifi(DJI, b"a", 9, north_m=900), serials=both)] == [
        Concern.TWO_PLACES
    ]


@pytest.mark.parametrize(("north_m", "count"), [(10, 1), (900, 2)])
def test_an_unlisted_drones_two_serials_are_joined_by_their_position(north_m, count):
    assert len(alerts(drone_id("X", 9), wifi(DJI, b"a", 9, north_m=north_m))) == count


def test_a_label_can_allow_broadcasts_and_a_covered_link_leaves_its_count_free():
    assert alerts(wifi("X", b"a", 9), allowed=["remote-id"]) == []
    assert (
        alerts(
            links(), drone_id("OURS", 9), ocusync(False, 9, 1.01, 0.0565), allow=[{"label": "dji-ocusync", "count": 1}]
        )
        == []
    )


def test_a_second_video_link_is_found_beside_an_allowed_drones_real_schedules():
    rng = np.random.default_rng(1)
    sources = draw_drone(rng, None, -1, 0.0) + draw_drone(rng, None, 1, 0.6)[1:]
    heard = [received(each.emitter.packets(), "dji-ocusync", 1.5, 2444.5e6, 32e6) for each in sources]
    assert alerts(drone_id("OURS", 9), *heard[:2]) == []
    [(_, first), _] = [each for each in watched(drone_id("OURS", 9), *heard) if not each[1].allowed]
    assert (first.track.concern, first.track.channels_hz[0] > 2444.5e6) == (Concern.FURTHER_LINK, True)


@pytest.mark.parametrize(("split_from", "is_duplicate"), [(91, True), (1, False)])
def test_a_link_that_is_split_off_from_two_tracks_counts_once(split_from, is_duplicate):
    alerter = Alerter(Policy(), None)
    for each in ocusync(False, 2):
        alerter.add(each)
    alerter.tracker.tracks[1].split_from = 90
    again = copy(alerter.tracker.tracks[1])
    again.number, again.split_from = 2, split_from
    assert alerter._is_duplicate(again) == is_duplicate
