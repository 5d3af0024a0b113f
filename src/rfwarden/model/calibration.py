"""What a model knows of one site."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rfwarden.core.labels import Kind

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
    """A digest of its examples."""
    label: str
    kind: Kind
    """The label's kind when it was enrolled. `Blueprint.kind` gives the one in force."""

    @property
    def drone(self) -> bool:
        return self.kind is Kind.DRONE

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, fields: Any) -> Any:
        """Version 1 has a flag `drone`, and an enrolled label without it was silent."""
        if isinstance(fields, dict) and "drone" in fields:
            fields = dict(fields)
            fields["kind"] = Kind.DRONE if fields.pop("drone") else Kind.HARMLESS
        return fields
