"""The weights that a run trains, as one vector."""

from functools import cached_property

import numpy as np

from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.core.settings import Part

_LAYERS: dict[Part, tuple[str, ...]] = {"all": ("",), "top": ("side.", "embedding.", "head."), "head": ("head.",)}
_CONSTANTS = "input."


def is_trained(name: str, part: Part) -> bool:
    return name.startswith(_LAYERS[part]) and not name.startswith(_CONSTANTS)


class Layout:
    def __init__(self, weights: Tensors, part: Part) -> None:
        self._shapes = {name: weights[name].shape for name in sorted(weights) if is_trained(name, part)}
        self._ends = np.cumsum([weights[name].size for name in self._shapes])
        self.size = int(self._ends[-1])

    def flatten(self, weights: Tensors) -> Floats:
        return np.concatenate([weights[name].ravel() for name in self._shapes], dtype=np.float32)

    def restore(self, weights: Tensors, vector: Floats) -> Tensors:
        """`weights`, with the trained ones taken from `vector`."""
        restored = dict(weights)
        pieces = np.split(vector.astype(np.float32), self._ends[:-1])
        for (name, shape), piece in zip(self._shapes.items(), pieces, strict=True):
            # Momentum, rounding or a faulty sensor could take a variance below zero.
            restored[name] = (np.maximum(piece, 0) if name.endswith(".running_var") else piece).reshape(shape)
        return restored

    @cached_property
    def head_rows(self) -> list[Integers]:
        """For each label, where its row of the head lies in the vector."""
        places = dict(zip(self._shapes, np.split(np.arange(self.size), self._ends[:-1]), strict=True))
        biases = places["head.bias"]
        return list(np.column_stack((places["head.weight"].reshape(len(biases), -1), biases)))
