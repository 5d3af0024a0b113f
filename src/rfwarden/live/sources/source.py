"""What every source gives to the intake."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass
from threading import Event
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.arrays import Samples
from rfwarden.recordings.sample_types import SIGMF_TYPES, SampleType

CF32 = SIGMF_TYPES["cf32"]
POLL_S = 0.1
"""How long a source waits before it looks whether it should stop."""
SILENCE_S = 2.0
"""Well above the longest pause of a working radio: an RTL-SDR at its lowest rate sends every 0.6 s."""


@dataclass(frozen=True)
class Chunk:
    """Whole samples of the source's type."""

    raw: NDArray[np.uint8]
    center_frequency_hz: float | None
    leftover: bool = False
    """It arrived earlier, and waited in vain for the rest of its block."""

    @classmethod
    def of(cls, samples: Samples, center_frequency_hz: float | None) -> "Chunk":
        return cls(samples.view(np.uint8), center_frequency_hz)


@dataclass(frozen=True)
class Missing:
    """Samples that the sender is known to have skipped."""

    samples: int


@dataclass(frozen=True)
class Outage:
    """Nothing arrives until the next chunk. It may be said again and again."""

    cause: str
    certain: bool = True
    """False for a pause, which loses nothing unless the sender is live."""


@dataclass(frozen=True)
class Backlog:
    """The next `kept_bytes` arrived while the program loaded, as the last of `sent_bytes` that took `waited_s`."""

    kept_bytes: int
    sent_bytes: int
    waited_s: float


Item = Chunk | Missing | Outage | Backlog
Reading = Generator[Item, None, None]


@dataclass(kw_only=True)
class Source(ABC):
    name: str
    sample_rate_hz: float
    center_frequency_hz: float | None
    sample_type: SampleType = CF32
    offset_hz: float = 0.0
    """Where the middle of the stream's band lies, from the centre."""
    pace: Literal["sender", "real time", "reader"] = "sender"
    """What sets the speed. A sender may be a radio or a file, and only its timing tells which."""

    @property
    def block_samples(self) -> int:
        """The power of two nearest to 5 ms."""
        return 1 << min(max(round(math.log2(0.005 * self.sample_rate_hz)), 12), 18)

    @abstractmethod
    def read(self, stop: Event) -> Reading:
        """Ends with the stream, or soon after `stop` is set."""
