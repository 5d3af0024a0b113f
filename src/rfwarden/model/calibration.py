"""What a model knows of one site."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Amount = Annotated[float, Field(gt=0)]
MOST_RESIDENTS = 256
DRONE_EVIDENCE = 3.1
"""What a track needs for an alert, in recent bursts."""


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Resident(_Part):
    """An unknown emitter that belongs to the site. It names no features, so it holds under any model."""

    bandwidth_hz: Amount
    duration_s: Amount
    channels_hz: tuple[float, ...] = Field(min_length=1, max_length=256)
    period_s: Amount | None


class Calibration(_Part):
    drone_evidence: dict[str, Amount] = {}
    """For the labels that need more than `DRONE_EVIDENCE` here."""
    unknown_evidence: Amount = 12.0
    residents: tuple[Resident, ...] = Field(default=(), max_length=MOST_RESIDENTS)
    background_s: float = Field(default=0, ge=0)
    false_alerts_per_hour: Amount | None = None


class Enrolled(_Part):
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    """Names its examples in the home of the site that enrolled it."""
    label: str
    drone: bool
