"""All that a coordinator must keep to go on after an interruption."""

from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel

from rfwarden.core.arrays import Floats, Tensors
from rfwarden.core.settings import Settings
from rfwarden.model.file import unpack
from rfwarden.updates.layout import Layout


class Progression(BaseModel):
    """The part that is not arrays."""

    opened: bool = False
    rounds_finished: int = 0
    losses: list[float] = []
    waited: dict[str, int] = {}
    """The rounds since each sensor was last asked."""
    agreement: dict[str, float] = {}
    """For each sensor, a fading sum of its changes' cosines with the others'."""
    lengths: dict[str, float] = {}
    """Of each sensor's latest change."""
    mislabelling: list[str] = []
    clusters: dict[str, int] = {}
    """Empty until the sensors are clustered."""


@dataclass
class Lineage:
    """One model in training."""

    weights: Tensors
    velocity: Floats
    """A fading sum of the changes, for the coordinator's momentum."""


@dataclass
class RunState:
    shared: Lineage
    clusters: list[Lineage] = field(default_factory=list)
    directions: dict[str, Floats] = field(default_factory=dict)
    """For each sensor, a running mean of the sketches of its changes."""
    progression: Progression = field(default_factory=Progression)

    @classmethod
    def new(cls, weights: Tensors, settings: Settings) -> "RunState":
        return cls(Lineage(weights, np.zeros(Layout(weights, settings.network.trained).size, np.float32)))

    def to_tensors(self) -> Tensors:
        tensors: Tensors = {"progression": np.frombuffer(self.progression.model_dump_json().encode(), np.uint8)}
        for index, lineage in enumerate((self.shared, *self.clusters)):
            tensors |= {f"weights-{index}/{name}": value for name, value in lineage.weights.items()}
            tensors[f"velocity/{index}"] = lineage.velocity
        return tensors | {f"direction/{sensor}": value for sensor, value in self.directions.items()}

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "RunState":
        shared, *clusters = (
            Lineage(unpack(tensors, f"weights-{index}"), tensors[f"velocity/{index}"])
            for index in range(len(unpack(tensors, "velocity")))
        )
        progression = Progression.model_validate_json(tensors["progression"].tobytes())
        return cls(shared, clusters, unpack(tensors, "direction"), progression)
