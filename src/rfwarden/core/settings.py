"""The settings of a training run, and the file that changes them."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rfwarden.core.architecture import Depth, Width
from rfwarden.core.errors import InputError

Recipe = Literal["default", "paper"]
Positive = Annotated[float, Field(gt=0, le=1e4)]
Share = Annotated[float, Field(ge=0, lt=1)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class NetworkSettings(_Section):
    widths: tuple[Width, Width, Width, Width] = (16, 32, 64, 128)
    depths: tuple[Depth, Depth, Depth] = (3, 4, 6)
    drop_path: Share = 0.1


class TrainingSettings(_Section):
    rounds: int = Field(default=12, ge=1, le=100_000)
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
    wrong_rejections: float = Field(default=0.02, gt=0, le=0.5)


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
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            within = defaults.model_dump()
            allowed = within[problem["loc"][0]] if len(problem["loc"]) > 1 else within
            raise InputError(path, f"{key} is not a setting", f"Use one of {', '.join(allowed)}") from error
        raise InputError(path, f"{key} cannot be {problem['input']!r}", problem["msg"]) from error
