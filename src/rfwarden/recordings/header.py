"""What a file says about the samples inside it."""

from dataclasses import dataclass

from rfwarden.recordings.description import Description


@dataclass(frozen=True)
class Header:
    description: Description
    start_byte: int
    data_bytes: int
    lanes: int = 1
    """Numbers stored for each instant: a WAV file's channels."""
    center_frequency_hz: float | None = None
    """Apart from `description`, as SigMF metadata may correct it."""
