import numpy as np
import pytest
from broadcasts import HOME, drone_id, legacy, north, packet, undecoded, wifi
from detections import bluetooth, in_order, settled

from rfwarden.identity import Concern, Source
from rfwarden.scan.broadcasters import MOST_BROADCASTERS
from rfwarden.scan.verdicts import ScoredTracker


def scanned(*series):
    tracker = ScoredTracker()
    rows = settled(in_order(*series), tracker)
    assert {row.track for row in rows} == tracker.tracks.keys()
    assert sum(track.bursts for track in tracker.tracks.values()) == len(rows)
    return [each.view() for each in tracker.tracks.values() if each.drone]


def test_one_packet_among_bluetooth_is_a_confirmed_drone_of_its_own():
    [track] = scanned(bluetooth(1), legacy("A", b"a", 0.6, from_s=0.5))
    assert (track.label, track.confirmed, track.bursts) == ("remote-id", True, 1)
    assert (track.identity.serial, track.identity.place) == (None, HOME)


def test_the_messages_and_transports_of_one_drone_are_one_track():
    [track] = scanned(
        legacy("A", b"a", 3, north_m=70), wifi("A", b"b", 3, north_m=70), wifi("A", b"c", 3, 0.7, 70, "nan")
    )
    assert (track.identity.serial, track.identity.place, track.identity.operator_place) == ("A", north(70), HOME)
    assert (track.bursts, track.concern) == (12, None)


def test_senders_that_take_turns_keep_their_own_positions():
    tracks = scanned(legacy("A", b"a", 3), legacy("B", b"b", 3, 0.2, north_m=900))
    assert [(each.identity.serial, each.identity.place) for each in tracks] == [("A", HOME), ("B", north(900))]


def test_a_sender_that_changes_its_address_is_no_copy():
    [track] = scanned(legacy("A", b"a", 4.2), legacy("A", b"b", 9, 4.0))
    assert track.concern is None


def test_two_serials_are_two_tracks_even_on_one_clock():
    tracks = scanned(drone_id("A", 3), drone_id("B", 3, 0.301))
    assert [(each.label, each.identity.serial, each.bursts) for each in tracks] == [("dji-droneid", s, 5) for s in "AB"]


@pytest.mark.parametrize("beacons", [1, 2])
def test_encrypted_beacons_are_drones_and_are_counted_by_their_clocks(beacons):
    tracks = scanned(*[drone_id(None, 8), drone_id(None, 8, 0.5, 0.62)][:beacons])
    assert [(each.confirmed, each.identity.readable) for each in tracks] == [(True, False)] * beacons


def test_bursts_that_were_not_decoded_join_only_the_beacon_whose_clock_they_keep():
    own = drone_id("A", 9)
    tracks = scanned(undecoded(own[:2] + own[6:]), own[2:6], undecoded(drone_id("B", 8.9, 3.6)))
    assert [(each.identity and each.identity.serial, each.bursts) for each in tracks] == [("A", 15), (None, 9)]


@pytest.mark.parametrize(
    ("series", "concern"),
    [
        ([drone_id("A", 9, speed_m_s=60)], None),
        ([drone_id("A", 9, speed_m_s=150)], Concern.TOO_FAST),
        ([drone_id("A", 1), drone_id("A", 1, 0.5, north_m=400)], Concern.TWO_PLACES),
        ([drone_id("A", 3), drone_id("A", 3, 0.5)], Concern.TWO_PLACES),
        ([drone_id("A", 12, period_s=3.6), drone_id("A", 12, 1.7, 3.72)], Concern.TWO_PLACES),
        ([drone_id("A", 3), drone_id("A", 6, 3.1)], None),  # samples were lost
        ([drone_id("A", 9, period_s=0.2)], None),
        ([wifi("A", b"a", 3), wifi("A", b"b", 3, 0.6)], Concern.TWO_PLACES),
        ([wifi("A", b"a", 3), wifi("A", b"a", 3, 0.6, north_m=400)], Concern.TWO_PLACES),
        ([wifi("A", b"a", 2), legacy("A", b"b", 2, north_m=400)], Concern.TWO_PLACES),
    ],
)
def test_claims_that_one_drone_cannot_make(series, concern):
    assert [each.concern for each in scanned(*series)] == [concern]


def test_a_flood_of_invented_senders_takes_bounded_room_and_spares_a_known_drone():
    flood = [
        packet(start_s, Source.REMOTE_ID_WIFI, "wifi", sender=b"%d" % turn, serial=f"X{turn}" if turn % 2 else None)
        for turn, start_s in enumerate(np.arange(1, 900, 0.5))
    ]
    tracks = scanned(wifi("A", b"a", 900), flood)
    assert len(tracks) <= MOST_BROADCASTERS + 1
    assert [each.concern for each in tracks if each.concern] == [Concern.FLOOD]
    assert (tracks[0].identity.serial, tracks[0].bursts) == ("A", 900)
