"""A scan's detections, gathered by emitter in constant memory."""

import math
from dataclasses import dataclass

from rfwarden.core.units import format_hertz
from rfwarden.scan.pipeline import Detection

EmitterKey = str | int


def emitter_key(detection: Detection) -> EmitterKey:
    """The label. Unknown bursts of about the same width count as one emitter."""
    return detection.verdict.label or round(math.log(detection.burst.bandwidth_hz, 4))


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

    @property
    def drone(self) -> bool:
        return self.strongest.drone

    @property
    def place(self) -> str:
        """The range of the bursts' centres in words, or one frequency if the emitter stays on its channel."""
        digits = 3 if self.strongest.frequency_hz is None else 6
        ends_hz = (self.low_hz, self.high_hz)
        if self.high_hz - self.low_hz < self.strongest.burst.bandwidth_hz / 2:
            ends_hz = ((self.low_hz + self.high_hz) / 2,) * 2
        return " to ".join(dict.fromkeys(format_hertz(end_hz, digits) for end_hz in ends_hz))


class Summary:
    def __init__(self) -> None:
        self._emitters: dict[EmitterKey, EmitterSummary] = {}

    def add(self, detection: Detection) -> None:
        burst, label = detection.burst, detection.verdict.label
        emitter = self._emitters.setdefault(emitter_key(detection), EmitterSummary(label, detection))
        if burst.energy > emitter.strongest.burst.energy:
            emitter.strongest = detection
        centre_hz = burst.offset_hz if detection.frequency_hz is None else detection.frequency_hz
        emitter.bursts += 1
        emitter.energy += burst.energy
        emitter.first_s, emitter.last_s = min(emitter.first_s, burst.start_s), max(emitter.last_s, burst.end_s)
        emitter.low_hz, emitter.high_hz = min(emitter.low_hz, centre_hz), max(emitter.high_hz, centre_hz)

    @property
    def bursts(self) -> int:
        return sum(emitter.bursts for emitter in self._emitters.values())

    @property
    def emitters(self) -> list[EmitterSummary]:
        """The one with the most energy first."""
        return sorted(self._emitters.values(), key=lambda emitter: -emitter.energy)
