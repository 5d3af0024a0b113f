"""The state of an unfinished training run."""

from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from rfwarden.core.arrays import Integers, Tensors
from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.messages import digest

_FORMAT_VERSION = 3
_CHECKSUM = "sha256"


class Checkpoint:
    def __init__(self, folder: Path, run: str) -> None:
        self._path = folder / f"{run}.v{_FORMAT_VERSION}.safetensors"

    def save(self, state: Tensors) -> None:
        tensors = {name: np.ascontiguousarray(value) for name, value in state.items()}
        with replacing(self._path) as file:
            file.write(safetensors.numpy.save({**tensors, _CHECKSUM: _checksum(tensors)}))

    def load(self) -> Tensors | None:
        """What was last saved; None for a new run."""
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
