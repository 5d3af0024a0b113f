"""What a file says about the samples inside it."""

from dataclasses import dataclass

from rfwarden.recordings.description import Description
from rfwarden.recordings.recording import Flaw


@dataclass(frozen=True)
class Header:
    description: Description
    chunks: list[tuple[int, int]]
    """The start and the length, in bytes, of each run of samples that is in the file."""
    lanes: int = 1
    """Numbers stored for each instant: a WAV file's channels."""
    center_frequency_hz: float | None = None
    """Apart from `description`, as SigMF metadata may correct it."""
    flaws: tuple[Flaw, ...] = ()
