"""The settings of a training run."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from rfwarden.core.architecture import Depth, Width

Recipe = Literal["default", "paper"]
Rule = Literal["filtered", "mean", "krum", "multi-krum", "median", "trimmed-mean"]
Attack = Literal["none", "sign-flip", "scaling", "label-flip", "little-is-enough", "backdoor"]
Part = Literal["all", "top", "head"]
Positive = Annotated[float, Field(gt=0, le=1e4)]
Amount = Annotated[float, Field(ge=0, le=100)]
Share = Annotated[float, Field(ge=0, lt=1)]
Minority = Annotated[float, Field(ge=0, lt=0.5)]
Count = Annotated[int, Field(ge=1, le=100_000)]

NEW_NETWORK_RATE = 2e-3
"""The default recipe's learning rate from random weights, which learn worse at the bundled network's."""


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
    start: Literal["auto", "scratch", "drones", "modulations"] = "auto"
    """`auto` is the bundled drone network, unless the widths or depths differ from its own."""
    trained: Part = "all"
    widths: tuple[Width, Width, Width, Width] = (16, 32, 64, 128)
    depths: tuple[Depth, Depth, Depth] = (3, 4, 6)
    drop_path: Share = 0.1

    @property
    def is_new(self) -> bool:
        """Whether training starts from random weights."""
        bundled = NetworkSettings()
        resized = (self.widths, self.depths) != (bundled.widths, bundled.depths)
        return self.start == "scratch" or (self.start == "auto" and resized)


class TrainingSettings(_Section):
    rounds: Count = 20
    patience: Count | None = None
    """Stop once the sensors' median loss has not fallen for this many rounds."""
    tolerance: Share = 0.01
    """The share by which the loss must fall to count."""
    examples: int = Field(default=3600, ge=1)
    """Augmented copies bring a small data set up to about this many."""
    local_epochs: Positive = 1.0
    local_steps: Count | None = None
    """Takes the place of `local_epochs`."""
    batch_size: int = Field(default=16, ge=2, le=4096)
    optimiser: Literal["adamw", "adam", "sgd"] = "adamw"
    learning_rate: Positive = 5e-3
    schedule: Literal["cosine", "constant", "inverse"] = "cosine"
    decay: Amount = 0.1
    """Beta in eq. 12 of the FDL paper, for the inverse schedule."""
    momentum: Share = 0.9
    weight_decay: Share = 0.02
    proximal: Amount = 0.0
    """FedProx's mu."""
    alpha: Positive = 10.0
    """The anchors' distance from the origin (eq. 3 of the LSNet paper)."""
    anchor_weight: Amount = 0.1
    """Lambda in eq. 9."""
    balanced: bool = True
    """Whether the loss allows for how common each label is at the sensor."""
    personal_epochs: Amount = 0.0
    """Above zero, each site fine-tunes a model of its own."""


class AggregationSettings(_Section):
    rule: Rule = "filtered"
    weights: Literal["size", "uniform", "performance"] = "size"
    faulty_share: Minority = 0.2
    """What Krum and the trimmed mean allow for."""
    vet_statistics: bool = True
    momentum: Share = 0.75
    shrinkage: Share = 0.0
    """Lambda in eq. 13 of the FDL paper."""
    clusters: int = Field(default=1, ge=1, le=16)
    cluster_after: Count = 5
    edges: int = Field(default=0, ge=0, le=1000)


class CompressionSettings(_Section):
    top_k: float = Field(default=1.0, gt=0, le=1)
    """The share of a change's values that is sent."""
    bits: Literal[8, 32] = 32


class FederationSettings(_Section):
    sensors_per_round: Count | None = None
    """None asks every sensor."""
    choice: Literal["resources", "random"] = "resources"
    buffer: Count | None = None
    """A round ends at this many updates, and slower ones count in a later round. None waits for all."""
    most_stale: int = Field(default=16, ge=0, le=100_000)
    staleness_exponent: Amount = 0.5
    most_examples: int = Field(default=10_000_000, ge=1)
    """An update that claims more is refused."""
    plan_lifetime_s: float = Field(default=86_400, gt=0, allow_inf_nan=False)


class VerdictSettings(_Section):
    held_out: float = Field(default=0.25, ge=0, le=0.5)
    """The share of each label's recordings that sets the threshold."""
    wrong_rejections: float = Field(default=0.05, gt=0, le=0.5)


class PrivacySettings(_Section):
    unit_s: float | None = Field(default=None, gt=0, le=1e6)
    """Each stretch of this length is protected as a unit. None protects each recording whole.

    An emitter in several units is protected less: epsilon 1 becomes 14 over ten (`core.privacy.group_epsilon`).
    """
    step_size: Positive = 1.0
    """A factor on the length of DP-SGD's steps, which follows from the noise and the amount of data."""


class FleetSettings(_Section):
    absent_after_s: float = Field(default=60, ge=10, le=86_400)
    """Rounds do not wait for a sensor that has been silent this long."""
    credential_days: Positive = 30
    largest_update_mb: float = Field(default=16, gt=0, le=1000)
    requests_per_s: Positive = 30
    most_strikes: Count = 5
    """Refused updates in a row, after which a sensor is quarantined."""


class SimulationSettings(_Section):
    """What is made wrong on purpose, among sensors in one process."""

    label_skew: Positive | None = None
    """The Dirichlet concentration with which each label's recordings are dealt. None deals them evenly."""
    attack: Attack = "none"
    faulty_share: Share = 0.2
    slow_share: Share = 0.0
    slowdown: float = Field(default=10.0, ge=1, le=1e4)


class Settings(_Section):
    network: NetworkSettings = NetworkSettings()
    training: TrainingSettings = TrainingSettings()
    aggregation: AggregationSettings = AggregationSettings()
    compression: CompressionSettings = CompressionSettings()
    federation: FederationSettings = FederationSettings()
    verdict: VerdictSettings = VerdictSettings()
    privacy: PrivacySettings = PrivacySettings()
    fleet: FleetSettings = FleetSettings()
    simulation: SimulationSettings = SimulationSettings()

    def changed(self, **sections: dict[str, object]) -> "Settings":
        """A copy with other values, such as `changed(training={"rounds": 3})`."""
        values = self.model_dump()
        return Settings.model_validate(values | {name: values[name] | given for name, given in sections.items()})


def recipe_settings(recipe: Recipe, federated: bool, private: bool = False) -> Settings:
    if recipe == "default" and private:
        return Settings(network=NetworkSettings(trained="head"), aggregation=AggregationSettings(momentum=0))
    if recipe == "default":
        # Averaging loses steps, so a federation takes more and smaller ones.
        return Settings() if federated else Settings(training=TrainingSettings(batch_size=32))
    # Sections V-B and V-F of the LSNet paper, which names no momentum or weight decay.
    return Settings(
        network=NetworkSettings(start="scratch"),
        training=TrainingSettings(
            rounds=200 if federated else 50,
            batch_size=64,
            optimiser="sgd",
            learning_rate=0.05 if federated else 0.01,
            schedule="constant",
            momentum=0,
            weight_decay=0,
            alpha=0.1,
            balanced=False,
        ),
        aggregation=AggregationSettings(rule="mean", vet_statistics=False, momentum=0),
        federation=FederationSettings(choice="random"),
    )
