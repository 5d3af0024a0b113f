from collections import Counter

from rfwarden.core.labels import Kind
from rfwarden.dsp.bursts import Burst
from rfwarden.live.console_state import ConsoleState
from rfwarden.model.recogniser import Verdict
from rfwarden.scan.pipeline import Detection


def test_a_busy_harmless_track_gets_a_box_in_each_row_and_others_get_every_box():
    state = ConsoleState(None, None)
    for number in range(1000):
        burst = Burst(number / 1000 + 1e-4, 2e-4, 0, 1e6, 20)
        for track, kind in enumerate((Kind.HARMLESS, Kind.DRONE, None), 1):
            state.show_burst(Detection(burst, Verdict(None, "wifi", 1, 0), track=track), None, kind)
    marks = state.snapshot(0, 0)[0].marks
    assert Counter(mark.kind for mark in marks) == {Kind.HARMLESS: 50, Kind.DRONE: 1000, None: 1000}
