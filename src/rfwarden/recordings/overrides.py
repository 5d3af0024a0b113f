"""What the user says about a recording: the --format, --rate and --center flags."""

from dataclasses import dataclass

from rfwarden.core.errors import InputError
from rfwarden.recordings.description import MAX_FREQUENCY_HZ, RATE_RANGE, Description, is_plausible_rate
from rfwarden.recordings.sample_types import SIGMF_TYPES, TYPE_CHOICES

# Anything lower, except 0 for baseband, is megahertz or gigahertz typed without the unit.
_MIN_CENTER_HZ = 1e3


@dataclass(frozen=True)
class Overrides:
    """These win over whatever a file says about itself."""

    format: str | None = None
    sample_rate_hz: float | None = None
    center_frequency_hz: float | None = None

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
        if center_hz and not _MIN_CENTER_HZ <= center_hz <= MAX_FREQUENCY_HZ:
            raise InputError(
                "--center",
                f"{center_hz:g} Hz is not between 1 kHz and 1 THz",
                "Give the frequency with its unit, such as --center 433.92M or --center 2.44G",
            )

    def describe(self) -> Description:
        sample_type = None if self.format is None else SIGMF_TYPES[self.format.lower()]
        return Description("flag", sample_type, self.sample_rate_hz, self.center_frequency_hz)


NO_OVERRIDES = Overrides()
