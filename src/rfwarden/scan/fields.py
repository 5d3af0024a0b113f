"""A detection as a JSON object."""

from rfwarden.scan.pipeline import Detection


def json_fields(name: str, detection: Detection) -> dict[str, object]:
    """Return the object that `scan --json` prints. `name` is the recording's path as it was given."""
    burst, verdict = detection.burst, detection.verdict
    return {
        "file": name,
        "start_s": round(burst.start_s, 9),
        "duration_s": round(burst.duration_s, 9),
        "offset_hz": round(burst.offset_hz, 2),
        "frequency_hz": None if detection.frequency_hz is None else round(detection.frequency_hz, 2),
        "bandwidth_hz": round(burst.bandwidth_hz, 2),
        "snr_db": round(burst.snr_db, 2),
        "label": verdict.label,
        "drone": detection.drone,
        "kind": detection.kind,
        "nearest": verdict.nearest,
        "novelty": round(verdict.novelty, 4),
        "track": detection.track,
    }
