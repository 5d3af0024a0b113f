"""The settings of a training run, and the recipes that give their defaults.

docs/settings.md is generated from these types and their docstrings, by `python tests/settings_page.py`.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from rfwarden.core.architecture import Depth, Width

Recipe = Literal["default", "windows", "paper"]
Rule = Literal["filtered", "mean", "krum", "multi-krum", "median", "trimmed-mean"]
Attack = Literal[
    "none",
    "sign-flip",
    "boosted-sign-flip",
    "scaling",
    "label-flip",
    "little-is-enough",
    "backdoor",
    "model-replacement",
]
Part = Literal["all", "top", "head"]
Positive = Annotated[float, Field(gt=0, le=1e4)]
Amount = Annotated[float, Field(ge=0, le=100)]
Share = Annotated[float, Field(ge=0, lt=1)]
Minority = Annotated[float, Field(ge=0, lt=0.5)]
Count = Annotated[int, Field(ge=1, le=100_000)]

NEW_NETWORK = {"learning_rate": 2e-3, "optimiser": "muon"}
"""The default recipe's training from random weights, which learn worse under the bundled network's settings."""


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
    """The network that is trained."""

    start: Literal["auto", "scratch", "drones", "modulations"] = "auto"
    """The bundled network, with its front end, that training starts from. `"auto"` is `"drones"`, or `"scratch"` if
    the widths or depths are changed.
    """
    trained: Part = "all"
    """`"top"` trains only the side, embedding and head layers. `"head"` is for private runs."""
    widths: tuple[Width, Width, Width, Width] = (16, 32, 64, 128)
    """The channels of the three stages, and then of the embedding, in multiples of 8."""
    depths: tuple[Depth, Depth, Depth] = (3, 4, 6)
    """The blocks in each stage."""
    drop_path: Share = 0.1
    """The DropPath (stochastic depth) rate."""

    @property
    def is_new(self) -> bool:
        """Whether training starts from random weights."""
        bundled = NetworkSettings()
        resized = (self.widths, self.depths) != (bundled.widths, bundled.depths)
        return self.start == "scratch" or (self.start == "auto" and resized)


class TrainingSettings(_Section):
    """Local training at each sensor."""

    rounds: Count = 20
    """The most rounds of training."""
    patience: Count | None = None
    """Stop once the sensors' median loss has not fallen for this many rounds."""
    tolerance: Share = 0.01
    """The share by which the loss must fall to count."""
    examples: int = Field(default=1000, ge=1)
    """Augmented copies fill the data up to about this many, and about 128 at most for a label in one recording. The
    recipes `windows` and `paper` do not use it.
    """
    local_epochs: Positive = 1.0
    """The passes over a sensor's examples in a round. It may be a fraction."""
    local_steps: Count | None = None
    """A fixed number of steps in a round, in place of `local_epochs`."""
    batch_size: int = Field(default=16, ge=2, le=4096)
    """The examples in a step."""
    optimiser: Literal["adamw", "muon", "adam", "sgd"] = "adamw"
    """The local optimiser, which starts afresh in each round. `"muon"` steps the hidden matrices by Muon, and the rest
    by AdamW.
    """
    learning_rate: Positive = 5e-3
    """The highest learning rate."""
    schedule: Literal["cosine", "constant", "inverse"] = "cosine"
    """`"cosine"` falls to zero over the run, with a short warm-up in each round. `"inverse"` is rate / (1 + decay *
    round).
    """
    decay: Amount = 0.1
    """Beta in eq. 12 of the FDL paper, for the inverse schedule."""
    momentum: Share = 0.9
    """SGD's momentum, or Adam's first beta."""
    weight_decay: Share = 0.02
    """It is decoupled for AdamW, and an L2 term for the others."""
    proximal: Amount = 0.0
    """FedProx's mu."""
    alpha: Positive = 10.0
    """The anchors' distance from the origin (eq. 3 of the LSNet paper)."""
    anchor_weight: Amount = 0.1
    """The weight of the anchor term in the loss (lambda in eq. 9 of the LSNet paper)."""
    balanced: bool = True
    """Whether the loss allows for how common each label is at the sensor."""
    personal_epochs: Amount = 0.0
    """Above zero, each site also gets a model that is fine-tuned for this many passes."""


class AggregationSettings(_Section):
    """How the coordinator combines the sensors' updates."""

    rule: Rule = "filtered"
    """`"filtered"` leaves out Byzantine sensors, clips the other updates and averages them. `"mean"` is plain
    FedAvg.
    """
    weights: Literal["size", "uniform", "performance"] = "size"
    """What an update is weighted by. `"performance"` needs `--validation DIR`."""
    faulty_share: Minority = 0.2
    """The share of Byzantine updates that Krum and the trimmed mean allow for: at least one, unless it is 0."""
    vet_statistics: bool = True
    """Whether each sensor's class statistics and threshold are checked against the others'."""
    momentum: Share = 0.75
    """The Nesterov momentum of the server step. It is not applied to a lone update."""
    shrinkage: Share = 0.0
    """The trained weights shrink by this share in each round (lambda in eq. 13 of the FDL paper)."""
    clusters: int = Field(default=1, ge=1, le=16)
    """Above one, the sensors are split into this many groups, each with a model."""
    cluster_after: Count = 5
    """The rounds in which all sensors train together first."""
    edges: int = Field(default=0, ge=0, le=1000)
    """The number of edge aggregators between the sensors and the cloud."""


class CompressionSettings(_Section):
    """How much of an update a sensor sends."""

    top_k: float = Field(default=1.0, gt=0, le=1)
    """The share of a delta's values that is sent. With `"krum"`, `"median"` or `"trimmed-mean"` the default is 1."""
    bits: Literal[8, 32] = 32
    """The bits for each value that is sent."""


class FederationSettings(_Section):
    """Who is asked in a round, and how long it waits."""

    sensors_per_round: Count | None = None
    """The sensors at work in a training round. Unset, all are asked, as they always are for statistics."""
    choice: Literal["resources", "random"] = "resources"
    """How those sensors are chosen."""
    buffer: Count | None = None
    """A round ends at this many updates, and slower ones count in a later round. Unset, it waits for all."""
    most_stale: int = Field(default=16, ge=0, le=100_000)
    """An update to a model that is more rounds old is refused."""
    staleness_exponent: Amount = 0.5
    """An update is scaled by (1 + staleness) to minus this power."""
    most_examples: int = Field(default=10_000_000, ge=1)
    """An update that claims more examples is refused."""
    plan_lifetime_s: float = Field(default=86_400, gt=0, allow_inf_nan=False)
    """How long a plan can be answered. In `train` this is simulated time."""


class VerdictSettings(_Section):
    """How the threshold for unknown emitters is set."""

    held_out: float = Field(default=0.25, ge=0, le=0.5)
    """The share of each label's recordings that sets the threshold."""
    wrong_rejections: float = Field(default=0.05, gt=0, le=0.5)
    """The share of held-out examples that the threshold should reject as unknown."""


class PrivacySettings(_Section):
    """These apply with `--epsilon`."""

    unit_s: float | None = Field(default=None, gt=0, le=1e6)
    """Each stretch of this many seconds is protected as a unit, in place of each whole recording. An emitter that is
    heard in several is protected less: over ten, epsilon 1 becomes 14.
    """
    step_size: Positive = 1.0
    """A factor on the length of DP-SGD's steps, which follows from the noise and the amount of data."""


class FleetSettings(_Section):
    """These apply to a fleet's server. All but `absent_after_s` and `most_strikes` take effect when `serve` starts."""

    absent_after_s: float = Field(default=60, ge=10, le=86_400)
    """Rounds do not wait for a sensor that has been silent this long."""
    credential_days: Positive = 30
    """How long a sensor may stay away."""
    largest_update_mb: float = Field(default=16, gt=0, le=1000)
    """A longer body is refused."""
    requests_per_s: Positive = 30
    """The rate limit for each sensor, with bursts of ten seconds' worth."""
    most_strikes: Count = 5
    """Refused updates in a row, after which a sensor is quarantined."""


class SimulationSettings(_Section):
    """These make things go wrong on purpose in `train`, to audit a choice of settings on your own recordings."""

    label_skew: Positive | None = None
    """With `--sensors`, each label is partitioned in shares drawn from a Dirichlet distribution of this
    concentration. At 0.3, most sensors lack some labels. Unset, the shares are even.
    """
    attack: Attack = "none"
    """What the Byzantine sensors do."""
    faulty_share: Share = 0.2
    """The share of sensors that attack: the last by name."""
    slow_share: Share = 0.0
    """The share of sensors that are slow: the first by name."""
    slowdown: float = Field(default=10.0, ge=1, le=1e4)
    """How many times slower their processors and links are."""


class Settings(_Section):
    """All settings, by their section in a TOML file."""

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
        """Return a validated copy with other values.

        >>> Settings().changed(training={"rounds": 3}).training.rounds
        3
        """
        values = self.model_dump()
        return Settings.model_validate(values | {name: values[name] | given for name, given in sections.items()})


def recipe_settings(recipe: Recipe, federated: bool, private: bool = False) -> Settings:
    """Return a recipe's defaults, for several sensors if `federated`, and otherwise for one."""
    if recipe == "default" and private:
        return Settings(network=NetworkSettings(trained="head"), aggregation=AggregationSettings(momentum=0))
    if recipe == "default":
        # Averaging loses steps, so a federation takes more and smaller ones.
        if federated:
            return Settings(compression=CompressionSettings(top_k=0.08, bits=8))
        return Settings(training=TrainingSettings(batch_size=32))
    if recipe == "windows":
        # At an equal time on a CPU, a shallow and wider LSNet beats one of the paper's size.
        return Settings(
            network=NetworkSettings(start="scratch", widths=(24, 48, 64, 128), depths=(1, 1, 2), drop_path=0),
            training=TrainingSettings(batch_size=16 if federated else 32, optimiser="muon", learning_rate=8e-3),
            compression=CompressionSettings(bits=8 if federated else 32),
        )
    # Sections V-B and V-F of the LSNet paper. It names no weight decay, nor a momentum, so that is the usual 0.9.
    return Settings(
        network=NetworkSettings(start="scratch"),
        training=TrainingSettings(
            rounds=200 if federated else 50,
            batch_size=64,
            optimiser="sgd",
            learning_rate=0.05 if federated else 0.01,
            schedule="constant",
            weight_decay=0,
            alpha=0.1,
            balanced=False,
        ),
        aggregation=AggregationSettings(rule="mean", vet_statistics=False, momentum=0),
        federation=FederationSettings(choice="random"),
    )
