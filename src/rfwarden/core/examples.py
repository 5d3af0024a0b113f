"""The labelled examples that one sensor holds."""

from dataclasses import dataclass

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

    def take(self, rows: Integers) -> "ExampleSet":
        return ExampleSet(self.images[rows], self.signatures[rows], self.labels[rows], self.held_out[rows])
