"""Which emitters raise an alert."""

from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictStr, ValidationError

from rfwarden.core.errors import InputError
from rfwarden.core.labels import clean_label
from rfwarden.core.settings_file import read_toml


class Policy(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    allowed: tuple[StrictStr, ...] = Field(default=(), description='a list of labels, such as ["dji-ocusync"]')
    alert_on_unknown: StrictBool = Field(default=True, description="true or false")
    leave_after_s: StrictFloat = Field(default=5.0, ge=0.5, le=3600, description="0.5 to 3600 seconds")


def read_policy(path: Path, labels: Collection[str]) -> Policy:
    """`labels` are the model's. A mistyped one would otherwise allow nothing, in silence."""
    try:
        policy = Policy.model_validate(read_toml(path))
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        if key not in Policy.model_fields:
            raise InputError(path, f"{key} is not a setting", f"Use one of {', '.join(Policy.model_fields)}") from error
        cause = f"{key} cannot be {error.errors()[0]['input']!r}"
        raise InputError(path, cause, f"Give {Policy.model_fields[key].description}") from error
    allowed = tuple(clean_label(label, path) for label in policy.allowed)
    for label in set(allowed) - set(labels):
        raise InputError(
            path, f"allowed has {label!r}, which the model does not know", f"Use any of {', '.join(labels)}"
        )
    return policy.model_copy(update={"allowed": allowed})
