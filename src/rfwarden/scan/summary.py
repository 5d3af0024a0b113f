"""A scan's detections, gathered by emitter in constant memory."""

import math
from dataclasses import dataclass

from rfwarden.scan.pipeline import Detection


@dataclass
class EmitterSummary:
    label: str | None
    strongest: Detection
    """The burst with the most energy."""
    bursts: int = 0
    energy: float = 0.0
    first_s: float = math.inf
    last_s: float = 0.0
    low_hz: float = math.inf
    """The range of the bursts' centres: absolute where the recording's centre is known, and offsets otherwise."""
    high_hz: float = -math.inf


class Summary:
    def __init__(self) -> None:
        self._emitters: dict[object, EmitterSummary] = {}

    def add(self, detection: Detection) -> None:
        burst, label = detection.burst, detection.verdict.label
        # Unknown bursts of about the same width count as one emitter.
        key = label or round(math.log(burst.bandwidth_hz, 4))
        emitter = self._emitters.setdefault(key, EmitterSummary(label, detection))
        if burst.energy > emitter.strongest.burst.energy:
            emitter.strongest = detection
        centre_hz = burst.offset_hz if detection.frequency_hz is None else detection.frequency_hz
        emitter.bursts += 1
        emitter.energy += burst.energy
        emitter.first_s, emitter.last_s = min(emitter.first_s, burst.start_s), max(emitter.last_s, burst.end_s)
        emitter.low_hz, emitter.high_hz = min(emitter.low_hz, centre_hz), max(emitter.high_hz, centre_hz)

    @property
    def emitters(self) -> list[EmitterSummary]:
        """The one with the most energy first."""
        return sorted(self._emitters.values(), key=lambda emitter: -emitter.energy)
