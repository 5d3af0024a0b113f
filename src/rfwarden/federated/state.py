"""What the coordinator and the sensors keep so that an interrupted run can resume, and the file that holds it."""

from collections import UserDict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel

from rfwarden.core.arrays import Floats, Integers, Tensors, digest
from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.federated.payload import Layout
from rfwarden.federated.settings import Settings
from rfwarden.model.file import unpack

_FORMAT_VERSION = 3
_CHECKSUM = "sha256"


class Progression(BaseModel):
    """The part of a run's state that is stored as JSON. Its field names are part of the format."""

    opened: bool = False
    """Whether head initialisation is done."""
    rounds_finished: int = 0
    losses: list[float] = []
    waited: dict[str, int] = {}
    """The rounds since each sensor was last asked."""
    agreement: dict[str, float] = {}
    """For each sensor, a decaying sum of its deltas' median cosines with the others'."""
    lengths: dict[str, float] = {}
    """The L2 norm of each sensor's latest delta."""
    mislabelling: list[str] = []
    """The sensors whose labels disagreed with the others' at head initialisation."""
    clusters: dict[str, int] = {}
    """Each sensor's cluster. It is empty until the sensors are clustered."""


@dataclass
class GlobalModel:
    """A model that the coordinator trains: the shared one, or a cluster's."""

    weights: Tensors
    velocity: Floats
    """The momentum buffer of the server step."""


@dataclass
class RunState:
    """All that the coordinator needs to resume a run."""

    shared: GlobalModel
    clusters: list[GlobalModel] = field(default_factory=list)
    directions: dict[str, Floats] = field(default_factory=dict)
    """For each sensor, a running mean of its deltas' normalised sketches."""
    progression: Progression = field(default_factory=Progression)

    @classmethod
    def new(cls, weights: Tensors, settings: Settings) -> "RunState":
        return cls(GlobalModel(weights, np.zeros(Layout(weights, settings.network.trained).size, np.float32)))

    def to_tensors(self) -> Tensors:
        tensors: Tensors = {"progression": np.frombuffer(self.progression.model_dump_json().encode(), np.uint8)}
        for index, model in enumerate((self.shared, *self.clusters)):
            tensors |= {f"weights-{index}/{name}": value for name, value in model.weights.items()}
            tensors[f"velocity/{index}"] = model.velocity
        return tensors | {f"direction/{sensor}": value for sensor, value in self.directions.items()}

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "RunState":
        shared, *clusters = (
            GlobalModel(unpack(tensors, f"weights-{index}"), tensors[f"velocity/{index}"])
            for index in range(len(unpack(tensors, "velocity")))
        )
        progression = Progression.model_validate_json(tensors["progression"].tobytes())
        return cls(shared, clusters, unpack(tensors, "direction"), progression)


class Checkpoint:
    """A run's tensors in one checksummed file, which is replaced atomically."""

    def __init__(self, folder: Path, run: str) -> None:
        self._path = folder / f"{run}.v{_FORMAT_VERSION}.safetensors"

    def save(self, state: Tensors) -> None:
        tensors = {name: np.ascontiguousarray(value) for name, value in state.items()}
        with replacing(self._path) as file:
            file.write(safetensors.numpy.save({**tensors, _CHECKSUM: _checksum(tensors)}))

    def load(self) -> Tensors | None:
        """Return what was last saved, or None for a new run."""
        if not self._path.exists():
            return None
        try:
            tensors = safetensors.numpy.load(self._path.read_bytes())
            if not np.array_equal(tensors.pop(_CHECKSUM), _checksum(tensors)):
                raise ValueError("its checksum does not match")
            return tensors
        except (safetensors.SafetensorError, OSError, KeyError, ValueError) as error:
            raise InputError(self._path, "is a damaged checkpoint", "Delete it to start the run again") from error

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)


def _checksum(tensors: Tensors) -> Integers:
    return np.frombuffer(bytes.fromhex(digest(tensors)), np.uint8)


class StoredMemory(UserDict[str, Floats]):
    """A participant's memory, such as its error feedback, saved at each assignment."""

    def __init__(self, folder: Path, run: str) -> None:
        """Drops what other runs left in `folder`."""
        for path in folder.glob("*.safetensors"):
            if not path.name.startswith(f"{run}."):
                path.unlink()
        self._checkpoint = Checkpoint(folder, run)
        self.data = self._checkpoint.load() or {}

    def __setitem__(self, name: str, value: Floats) -> None:
        self.data[name] = value
        self._checkpoint.save(self.data)
