"""The labelled examples that one sensor holds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Flags, Floats, Integers


@dataclass(frozen=True)
class ExampleSet:
    """The arrays may be memory-mapped."""

    images: Floats
    """(n, channels, size, size) float16."""
    signatures: Floats
    """(n, features)"""
    labels: Integers
    """(n,) indices into the run's labels."""
    held_out: Flags
    """(n,) whether the example's recording is kept out of training, to set the threshold."""
    units: Integers | None = None
    """(n,) the protected unit that each example came from. None if each has one of its own."""

    @property
    def unit_of_each(self) -> Integers:
        return np.arange(len(self.labels)) if self.units is None else self.units

    def take(self, rows: Integers) -> "ExampleSet":
        units = None if self.units is None else self.units[rows]
        return ExampleSet(self.images[rows], self.signatures[rows], self.labels[rows], self.held_out[rows], units)


def joined(parts: Sequence[ExampleSet]) -> ExampleSet:
    """In memory, and without units."""
    names = ("images", "signatures", "labels", "held_out")
    return ExampleSet(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))
