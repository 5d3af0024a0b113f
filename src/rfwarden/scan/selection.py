"""A scan's filters: which bursts and emitters are shown. Every burst that is read still counts towards the verdicts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from rfwarden.core.errors import InputError
from rfwarden.core.text import format_hertz, format_hertz_range, format_seconds
from rfwarden.recordings import Recording

if TYPE_CHECKING:  # the command line checks its options before it loads the signal processing
    from rfwarden.scan.detection import Detection

_MARGIN_S = 0.25  # read on each side of a time range, for the noise floor and for bursts that cross its ends


@dataclass(frozen=True)
class Selection:
    """The filters of `rfwarden scan`. A burst is shown if it passes all of them.

    >>> str(Selection(min_snr_db=10, frequency_hz=(868e6, 870e6), from_s=2, drones=True))
    'drones only, SNR of 10 dB or more, 868 MHz to 870 MHz, from 2 s'
    """

    min_snr_db: float | None = None
    frequency_hz: tuple[float, float] | None = None
    """The lowest and highest centre of a burst. They are offsets in a recording whose centre is not known."""
    from_s: float = 0.0
    to_s: float = math.inf
    """A burst must reach into this time, which counts from the first sample."""
    drones: bool = False

    def __post_init__(self) -> None:
        if self.min_snr_db is not None and not math.isfinite(self.min_snr_db):
            raise InputError("--min-snr", f"{self.min_snr_db} is not an SNR", "Give decibels, such as 10")
        if self.frequency_hz and not self.frequency_hz[0] < self.frequency_hz[1]:
            raise InputError("--frequency", "does not rise from LOW to HIGH", "Give a range such as 868M-870M")
        if not 0 <= self.from_s < math.inf:
            raise InputError("--from", "is not a time in the recording", "Count from its first sample, as in 1.5s")
        if not self.from_s < self.to_s:
            raise InputError("--to", "is not later than --from", "Count both from the recording's first sample")

    def __str__(self) -> str:
        return self.words()

    def words(self, hertz: Callable[[float], str] = format_hertz) -> str:
        """Return the filters in words, with frequencies as `hertz` writes them."""
        words = (
            self.drones and "drones only",
            self.min_snr_db is not None and f"SNR of {self.min_snr_db:g} dB or more",
            self.frequency_hz and " to ".join(map(hertz, self.frequency_hz)),
            self.from_s and f"from {format_seconds(self.from_s, 7)}",
            self.to_s < math.inf and f"until {format_seconds(self.to_s, 7)}",
        )
        return ", ".join(each for each in words if isinstance(each, str))

    @property
    def limits_bursts(self) -> bool:
        """Whether it may show only a part of an emitter."""
        return self not in (EVERYTHING, _DRONES)

    def covers(self, place_hz: float) -> bool:
        return not self.frequency_hz or self.frequency_hz[0] <= place_hz <= self.frequency_hz[1]

    def reaches(self, detection: "Detection") -> bool:
        """Return whether a burst passes the filters of SNR, frequency and time."""
        burst = detection.burst
        return (
            (self.min_snr_db is None or burst.snr_db >= self.min_snr_db)
            and self.covers(detection.place_hz)
            and burst.end_s > self.from_s
            and burst.start_s < self.to_s
        )

    def shows(self, detection: "Detection") -> bool:
        return (detection.drone or not self.drones) and (not self.limits_bursts or self.reaches(detection))

    def part_to_read(self, recording: Recording) -> Recording | None:
        """Return the samples around the time range, or None if it has none. What is skipped becomes a first gap."""
        if not self.from_s and self.to_s >= recording.span_s:
            return recording
        if self.from_s >= recording.span_s:
            return None
        start = recording.sample_at(max(self.from_s - _MARGIN_S, 0))
        stop = recording.sample_at(min(self.to_s + _MARGIN_S, recording.span_s))
        if start >= stop:
            return None
        part, skipped = recording.part(start, stop), start + recording.segment_at(start).lost_samples
        segments = (replace(each, lost_samples=each.lost_samples + skipped) for each in part.segments)
        return replace(part, segments=tuple(segments), start_time=recording.start_time)

    def remarks(self, recording: Recording) -> list[str]:
        """Return what the user should know of how the filters meet this recording, lest it pass for a quiet one.

        Raises `InputError` for frequencies that can only be absolute, if the recording's centre is not known.
        """
        remarks, half_hz = [], recording.sample_rate_hz / 2
        if not self.part_to_read(recording):
            remarks.append(f"has no samples in that time; it ends at {format_seconds(recording.span_s)}")
        if not self.frequency_hz:
            return remarks
        (low_hz, high_hz), wanted = self.frequency_hz, format_hertz_range(*self.frequency_hz, 7)
        centres_hz = [each.center_frequency_hz or 0.0 for each in recording.segments]
        below_hz = 0.0 if recording.is_real else half_hz
        is_heard = any(low_hz < each + half_hz and high_hz > each - below_hz for each in centres_hz)
        if recording.center_frequency_hz is None:
            if not is_heard:
                cause = f"states no centre frequency, so --frequency cannot find {wanted} in it"
                raise InputError(recording.path, cause, "Add --center, or give offsets such as --frequency=-50k-50k")
            remarks.append(f"states no centre frequency, so --frequency keeps the offsets from {wanted}")
        elif not is_heard:
            band = format_hertz_range(min(centres_hz) - below_hz, max(centres_hz) + half_hz, 7)
            remarks.append(f"has nothing from {wanted}; it is tuned within {band}")
        return remarks


EVERYTHING, _DRONES = Selection(), Selection(drones=True)
