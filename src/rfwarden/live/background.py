"""Calibration from a live source, which is swept and searched as `watch` does it. No sample is stored."""

from collections.abc import Iterator

from rfwarden.core.errors import InputError
from rfwarden.live.events import Notice
from rfwarden.live.inputs import Input, Watched, heard_bursts
from rfwarden.live.recorder import Session
from rfwarden.model.model import Model
from rfwarden.model.recogniser import live_recogniser
from rfwarden.scan.detection import Detection
from rfwarden.scan.warm_up import warm_up
from rfwarden.workflows.calibration import MOST_DEAD_SHARE, Background, Calibrated, calibrate_from, require_length


def calibrate_live(model: Model, watched: Watched, session: Session, false_alerts_per_hour: float = 0.1) -> Calibrated:
    """Listen to the site's usual traffic, which must hold no drone, and learn it. Blind time does not count."""
    model.manifest.require_bursts("--model")
    require_length("--duration", session.duration_s)
    source, recogniser = watched.source, live_recogniser(model)
    one = Input(watched, recogniser)
    for line in one.scheduler.describe() if one.scheduler else ():
        session.on_notice(line)
    warm_up(recogniser)
    is_over = session.timer("Listening", source, lambda: one.stream_s)

    def heard_s() -> float:
        return one.stream_s - one.lost_s - one.masked_s

    def detections() -> Iterator[Detection]:
        for found in heard_bursts(one, is_over):
            if isinstance(found, Notice):
                session.tell(found)
            else:
                yield found
        if one.masked_s > MOST_DEAD_SHARE * one.stream_s:
            cause = f"was dead or jammed for {one.masked_s:.1f} s of {one.stream_s:.1f} s"
            raise InputError(source.name, cause, "Check the radio and its gain, and calibrate again")
        require_length(source.name, heard_s())

    background = Background(
        [(source.name, detections())],
        heard_s,
        one.hearing.passbands_hz or (),
        one.sweep.longest_revisit_s if one.sweep else 0.0,
    )
    return calibrate_from(model, background, false_alerts_per_hour)
