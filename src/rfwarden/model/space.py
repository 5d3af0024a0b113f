"""Class statistics in one feature space: a mean and a spread for each row, and one shared covariance."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rfwarden.core.arrays import Floats, Integers

# Hundreds of noisy features would drown the few that tell classes apart, so two kinds of direction count extra.
# The weights were compared on simulated links and on real remotes, with whole classes left out.
_SHRINKAGE = 0.25  # of the mean variance
_LEADING_WEIGHT = 20
_BETWEEN_WEIGHT = 5
_BETWEEN_DIRECTIONS = 16
_SPREAD_RANGE = 2.0  # around the median spread, so that no class claims everything or nothing


@dataclass(frozen=True)
class Space:
    means: Floats
    """(rows, size)"""
    covariance: Floats
    """(size, size) within a class."""
    spreads: Floats
    """(rows,) the typical distance of a row's own examples."""
    leading: int = 0
    """How many of the first features are a burst's widths and duration."""
    basis: Floats | None = None
    """(trained rows, size) the means that fix the metric, once rows have been added or removed. None until then."""

    @cached_property
    def _whitened(self) -> tuple[Floats, Floats, Floats]:
        whitener, basis = self.plain_whitener(), self._basis
        origin = basis.mean(axis=0)
        between = np.linalg.svd((basis - origin) @ whitener, full_matrices=False)[2]
        between = between[: min(len(basis) - 1, _BETWEEN_DIRECTIONS)]
        extra = _LEADING_WEIGHT**0.5 * whitener[:, : self.leading], _BETWEEN_WEIGHT**0.5 * whitener @ between.T
        whitener = np.hstack((whitener, *extra), dtype=np.float32)
        return whitener, origin, ((self.means - origin) @ whitener).astype(np.float64)

    @property
    def _basis(self) -> Floats:
        return self.means if self.basis is None else self.basis

    @property
    def whitener(self) -> Floats:
        """(size, more than size): the distance between two vectors is the length of their difference times this."""
        return self._whitened[0]

    def plain_whitener(self, shrinkage: float = _SHRINKAGE) -> Floats:
        """(size, size), without the extra weights. Triangular, so its first columns whiten the leading features."""
        covariance = self.covariance.astype(np.float64)
        ridge = shrinkage * np.trace(covariance) / len(covariance) + 1e-10
        return np.linalg.inv(np.linalg.cholesky(covariance + ridge * np.eye(len(covariance)))).T

    def distances(self, vectors: Floats) -> Floats:
        """(n, rows) distances of `vectors` (n, size): Mahalanobis, with the extra weights above."""
        whitener, origin, means = self._whitened
        points = ((vectors - origin).astype(np.float32) @ whitener).astype(np.float64)
        squares = (points**2).sum(axis=1)[:, None] - 2 * points @ means.T + (means**2).sum(axis=1)
        return np.sqrt(np.maximum(squares, 1e-6))

    def with_spreads(self, spreads: Floats) -> "Space":
        middle = np.median(spreads)
        return replace(
            self, spreads=np.clip(spreads, middle / _SPREAD_RANGE, middle * _SPREAD_RANGE).astype(np.float32)
        )

    def with_row(self, vectors: Floats) -> "Space":
        """Return a space with one more row, for `vectors` (n, size). Distances to the other rows do not change."""
        means = np.concatenate((self.means, vectors.mean(axis=0, keepdims=True)), dtype=np.float32)
        grown, middle = replace(self, means=means, basis=self._basis), np.median(self.spreads)
        spread = np.exp(np.log(grown.distances(vectors)[:, -1]).mean())
        return replace(
            grown, spreads=np.append(self.spreads, np.clip(spread, middle, middle * _SPREAD_RANGE)).astype(np.float32)
        )

    def draw(self, row: int, count: int, rng: np.random.Generator) -> Floats:
        """Return (count, size) Gaussian vectors around a row's mean, whose typical distance is the row's spread."""
        offsets = rng.standard_normal((count, len(self.covariance))) @ self._root
        typical = np.median(np.linalg.norm(offsets @ self.whitener, axis=1))
        return self.means[row] + offsets * self.spreads[row] / max(typical, 1e-9)

    @cached_property
    def _root(self) -> Floats:
        values, vectors = np.linalg.eigh(self.covariance.astype(np.float64))
        return (vectors * np.sqrt(np.maximum(values, 0))).T

    def take(self, rows: Integers) -> "Space":
        """Return a space with only these rows. Distances to them do not change."""
        return replace(self, means=self.means[rows], spreads=self.spreads[rows], basis=self._basis)


def class_statistics(vectors: Floats, rows: Integers, row_count: int) -> tuple[Floats, Floats]:
    """The mean (rows, size) of each row's vectors, zero where it has none, and the covariance around those means."""
    sums = np.zeros((row_count, vectors.shape[1]))
    pieces = [slice(first, first + 4096) for first in range(0, len(rows), 4096)]  # `vectors` may be memory-mapped
    for piece in pieces:
        np.add.at(sums, rows[piece], vectors[piece])
    means = sums / np.maximum(np.bincount(rows, minlength=row_count), 1)[:, None]
    scatter = np.zeros((vectors.shape[1],) * 2)
    for piece in pieces:
        residuals = vectors[piece] - means[rows[piece]]
        scatter += residuals.T @ residuals
    return means, scatter / max(len(rows), 1)


def new_space(means: Floats, covariance: Floats, leading: int) -> Space:
    """A space whose spreads are still to be measured."""
    return Space(means.astype(np.float32), covariance.astype(np.float32), np.ones(len(means), np.float32), leading)
