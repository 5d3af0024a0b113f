"""What a model knows of one site."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Amount = Annotated[float, Field(gt=0)]
MOST_RESIDENTS = 256


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Resident(_Part):
    """An unknown emitter that belongs to the site. It names no features, so it holds under any model."""

    bandwidth_hz: Amount
    duration_s: Amount
    low_hz: float
    high_hz: float
    period_s: Amount | None


class Calibration(_Part):
    drone_evidence: Amount = 3.5
    unknown_evidence: Amount = 12.0
    """What a track needs for an alert: about this many recent bursts. The defaults hold without calibration."""
    residents: tuple[Resident, ...] = Field(default=(), max_length=MOST_RESIDENTS)
    background_s: float = Field(default=0, ge=0)
    false_alerts_per_hour: Amount | None = None


class Enrolled(_Part):
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    """Names its examples in the home of the site that enrolled it."""
    label: str
    drone: bool
