"""What one source, such as a flag, a header or a file name, says about a recording."""

from dataclasses import dataclass
from typing import Literal

from rfwarden.recordings.sample_types import SampleType

Origin = Literal["flag", "header", "metadata", "sidecar", "name", "extension", "size"]

RATE_RANGE = "between 1 kS/s and 10 GS/s"
MIN_CENTER_HZ = 1e3
"""Anything lower, except 0 for baseband, is megahertz or gigahertz typed without the unit."""
MAX_FREQUENCY_HZ = 1e12
"""The limit in SigMF's schema."""


@dataclass(frozen=True)
class Description:
    """None means that this source does not say."""

    origin: Origin
    sample_type: SampleType | None = None
    sample_rate_hz: float | None = None
    center_frequency_hz: float | None = None
    center_may_be_width: bool = False


def is_plausible_rate(sample_rate_hz: float) -> bool:
    """False for NaN too."""
    return 1e3 <= sample_rate_hz <= 1e10
