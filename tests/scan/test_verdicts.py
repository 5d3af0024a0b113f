from dataclasses import replace

import pytest
from detections import heard, link

from rfwarden.core.labels import Kind
from rfwarden.model.calibration import Calibration
from rfwarden.scan.verdicts import ScoredTracker, is_alarming


def first_alarm(detections):
    """The number of bursts that an alert takes, and its track."""
    tracker = ScoredTracker()
    for count, detection in enumerate(detections, 1):
        track = tracker.tracks[tracker.add(detection).track]
        if is_alarming(track, tracker.score(track), Calibration()):
            return count, track
    return float("inf"), None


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
    count, track = first_alarm(link("meter", **facts))
    assert (track.label, track.kind, track.drone) == ("meter", Kind.UNSTATED, False)
    assert count <= min(first_alarm(link(label, **facts))[0] for label in ("frsky-accst", None))
    assert first_alarm(link("wifi", **facts))[1] is None


def test_an_unstated_label_that_names_few_bursts_does_not_hide_an_unknown_emitter():
    def bursts(label):
        each = [heard(0.7 * n, None if n % 2 else label, duration_s=0.06, partial=True) for n in range(60)]
        return [replace(one, verdict=replace(one.verdict, nearest="meter", novelty=1.1)) for one in each]

    count, track = first_alarm(bursts("meter"))
    assert track.label == "meter" and count <= first_alarm(bursts(None))[0] < 60
