"""Detections as SigMF annotations."""

from rfwarden.core.labels import UNKNOWN
from rfwarden.recordings import Annotation, Recording
from rfwarden.scan.pipeline import Detection


def to_annotation(detection: Detection, recording: Recording) -> Annotation:
    burst, verdict = detection.burst, detection.verdict
    start = min(recording.sample_at(burst.start_s), recording.samples - 1)
    return Annotation(
        start_sample=start,
        sample_count=min(round(burst.duration_s * recording.sample_rate_hz), recording.samples - start),
        low_offset_hz=round(burst.low_hz, 1),
        high_offset_hz=round(burst.high_hz, 1),
        label=verdict.label or UNKNOWN,
        comment=f"SNR {burst.snr_db:.1f} dB, nearest {verdict.nearest}, novelty {verdict.novelty:.2f}",
    )
