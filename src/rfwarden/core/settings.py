"""The settings of a training run, and the file that changes them."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from rfwarden.core.architecture import Depth, Width
from rfwarden.core.errors import InputError

Recipe = Literal["default", "paper"]
Positive = Annotated[float, Field(gt=0, le=1e4)]
Share = Annotated[float, Field(ge=0, lt=1)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @field_validator("*", mode="before")
    @classmethod
    def _no_flag_for_a_number(cls, value: object, info: ValidationInfo) -> object:
        # Pydantic would read true as 1.
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("Give it a value other than true or false")
        return value


class NetworkSettings(_Section):
    widths: tuple[Width, Width, Width, Width] = (16, 32, 64, 128)
    depths: tuple[Depth, Depth, Depth] = (3, 4, 6)
    drop_path: Share = 0.1


class TrainingSettings(_Section):
    rounds: int = Field(default=12, ge=1, le=100_000)
    examples: int = Field(default=6000, ge=1)
    """Augmented copies bring a small data set up to about this many."""
    local_epochs: Positive = 1.0
    batch_size: int = Field(default=32, ge=2, le=4096)
    optimiser: Literal["adamw", "sgd"] = "adamw"
    learning_rate: Positive = 2e-3
    schedule: Literal["cosine", "constant"] = "cosine"
    momentum: Share = 0.9
    weight_decay: Share = 0.02
    alpha: Positive = 10.0
    """The anchors' distance from the origin (eq. 3 of the LSNet paper)."""
    anchor_weight: float = Field(default=0.1, ge=0, le=100)
    """Lambda in eq. 9."""


class FederationSettings(_Section):
    sensors_per_round: int | None = Field(default=None, ge=1)
    """None asks every sensor."""
    most_examples: int = Field(default=10_000_000, ge=1)
    """An update that claims more is refused."""
    plan_lifetime_s: float = Field(default=86_400, gt=0)


class VerdictSettings(_Section):
    held_out: float = Field(default=0.25, ge=0, le=0.5)
    """The share of each label's recordings that sets the threshold."""
    wrong_rejections: float = Field(default=0.05, gt=0, le=0.5)


class Settings(_Section):
    network: NetworkSettings = NetworkSettings()
    training: TrainingSettings = TrainingSettings()
    federation: FederationSettings = FederationSettings()
    verdict: VerdictSettings = VerdictSettings()


def recipe_settings(recipe: Recipe, federated: bool) -> Settings:
    if recipe == "default":
        return Settings()
    # Sections V-B and V-F of the LSNet paper, which names no momentum or weight decay.
    return Settings(
        training=TrainingSettings(
            rounds=200 if federated else 50,
            batch_size=64,
            optimiser="sgd",
            learning_rate=0.05 if federated else 0.01,
            schedule="constant",
            momentum=0,
            weight_decay=0,
            alpha=0.1,
        )
    )


def read_settings(path: Path, defaults: Settings) -> Settings:
    """`defaults`, with the values that a TOML file gives."""
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})", "Check the path") from error
    except UnicodeDecodeError as error:
        raise InputError(path, "is not UTF-8 text", "Save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(path, f"is not valid TOML ({error})", "Correct that line") from error
    merged: dict[str, Any] = defaults.model_dump()
    for name, section in given.items():
        merged[name] = merged.get(name, {}) | section if isinstance(section, dict) else section
    try:
        return Settings.model_validate(merged)
    except ValidationError as error:
        raise InputError(path, *_explain(error, defaults.model_dump())) from error


def _explain(error: ValidationError, defaults: dict[str, dict[str, Any]]) -> tuple[str, str]:
    """The cause and the remedy of the first problem."""
    problem = error.errors()[0]
    section, *rest = map(str, problem["loc"][:2])
    key = ".".join((section, *rest))
    if problem["type"] == "extra_forbidden":
        if home := next((name for name, keys in defaults.items() if problem["loc"][-1] in keys), None):
            return f"{key} is in the wrong place", f"Put it under [{home}]"
        return f"{key} is not a setting", f"Use one of {', '.join(defaults[section] if rest else defaults)}"
    if not rest:
        return f"{key} is a section, not a value", f"Write [{key}], and its settings on the lines below"
    cause, default = f"{key} cannot be {problem['input']!r}", defaults[section][rest[0]]
    if isinstance(default, tuple) and problem["type"] in ("missing", "too_long", "tuple_type"):
        return cause, f"Give {len(default)} values, such as {list(default)}"
    return cause, problem["msg"].removeprefix("Value error, ")
