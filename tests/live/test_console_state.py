from collections import Counter

from console.fake_state import DRONE, STRANGER, FakeState, alert, burst

from rfwarden.core.labels import Kind


def test_a_busy_harmless_track_gets_a_box_in_each_row_and_others_get_every_box():
    state = FakeState()
    for number in range(1000):
        for track, kind in enumerate((Kind.HARMLESS, Kind.DRONE, None), 1):
            state.show_burst(burst(track, number / 1000 + 1e-4), None, kind)
    assert Counter(box.track for box in state.snapshot().boxes) == {1: 50, 2: 1000, 3: 1000}


def test_a_level_is_the_mean_of_a_second_and_fragments_count_only_for_want_of_whole_bursts():
    state = FakeState()
    whole, fragments = [(0.2, -40), (0.6, -44), (2.5, -38)], [(0.1, -70), (0.4, -70), (1.5, -70), (9, -60), (10, -61)]
    for start_s, power_dbfs in sorted(whole + fragments):
        state.show_burst(burst(1, start_s, power_dbfs=power_dbfs, partial=power_dbfs < -50), None, None)
    assert state.snapshot().levels == ((1, 0, -42), (1, 2, -38), (1, 9, -60))


def test_only_a_drone_that_left_unseen_waits_to_be_acknowledged():
    state = FakeState()
    stays = {"missed": (DRONE, False), "seen": (DRONE, False), "allowed": (DRONE, True), "unknown": (STRANGER, False)}
    for name, (track, allowed) in stays.items():
        state.show_alert(alert(track, id=name, allowed=allowed))
        state.acknowledge({"seen"}, 1.8e9)
        state.show_alert(alert(track, "left", id=name, allowed=allowed, reason="silent"))
    assert [each.alert.id for each in state.snapshot().alerts] == ["missed"]
