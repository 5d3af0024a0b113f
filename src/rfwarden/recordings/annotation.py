"""A labelled box in time and frequency."""

from dataclasses import dataclass

GENERATOR = "rfwarden"
"""The generator of annotations that we wrote and nobody has edited since."""


@dataclass(frozen=True)
class Annotation:
    """Samples count from the file's first; offsets are from the recording's centre at `start_sample`."""

    start_sample: int
    sample_count: int
    low_offset_hz: float | None = None
    high_offset_hz: float | None = None
    label: str | None = None
    generator: str | None = None
    comment: str | None = None
