"""What the user says about a recording: --format, --rate, --center, --channel and --swap-iq."""

from dataclasses import dataclass, replace
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.recordings.description import MAX_FREQUENCY_HZ, MIN_CENTER_HZ, RATE_RANGE, Description, is_plausible_rate
from rfwarden.recordings.sample_types import SIGMF_TYPES, TYPE_CHOICES, SampleType


@dataclass(frozen=True)
class Overrides:
    """These win over whatever a file says about itself."""

    format: str | None = None
    sample_rate_hz: float | None = None
    center_frequency_hz: float | None = None
    channel: int | None = None
    """Counted from 0. A pair of I and Q is one channel."""
    swap_iq: bool = False

    def __post_init__(self) -> None:
        if self.format is not None and self.format.lower() not in SIGMF_TYPES:
            raise InputError("--format", f"{self.format!r} is not a sample type", f"Use {TYPE_CHOICES}")
        rate_hz, center_hz = self.sample_rate_hz, self.center_frequency_hz
        if rate_hz is not None and not is_plausible_rate(rate_hz):
            raise InputError(
                "--rate",
                f"{rate_hz:g} samples per second is not {RATE_RANGE}",
                f"Give the rate with its unit, such as --rate {rate_hz if 0 < rate_hz < 1e3 else 2.4:g}M",
            )
        if center_hz and not MIN_CENTER_HZ <= center_hz <= MAX_FREQUENCY_HZ:
            raise InputError(
                "--center",
                f"{center_hz:g} Hz is not between 1 kHz and 1 THz",
                "Give the frequency with its unit, such as --center 433.92M or --center 2.44G",
            )

    @property
    def sample_type(self) -> SampleType | None:
        return None if self.format is None else SIGMF_TYPES[self.format.lower()]

    def describe(self) -> Description:
        return Description("flag", self.sample_type, self.sample_rate_hz, self.center_frequency_hz)

    def channel_of(self, subject: str | Path, channels: int, sample_type: SampleType) -> int:
        if self.channel is None and channels == 1:
            return 0
        if self.channel is not None and 0 <= self.channel < channels:
            return self.channel
        if channels == 1:
            raise InputError(subject, f"has one channel, so no channel {self.channel}", "Leave out --channel")
        cause = f"has {channels} interleaved channels of {'real samples' if sample_type.is_real else 'I and Q'}"
        raise InputError(subject, cause, f"Choose one with --channel, from 0 to {channels - 1}")

    def oriented(self, subject: str | Path, sample_type: SampleType) -> SampleType:
        if self.swap_iq and sample_type.is_real:
            raise InputError(subject, "holds real samples, with no I and Q to swap", "Leave out --swap-iq")
        return replace(sample_type, swapped=self.swap_iq)


NO_OVERRIDES = Overrides()
