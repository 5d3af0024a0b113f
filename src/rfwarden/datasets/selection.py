"""Choosing, among the bursts of labelled regions, the ones that the labels mean.

A region also holds clicks and neighbours' bursts. The labelled emitter is the kind of burst that recurs in the
label's other regions and not under other labels; among several such kinds, it is the one with the most energy.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Flags, Floats

_ALIKE = 1.5  # distance between signatures: above most pairs from one emitter, below most from two
_FAINTEST = 1e-3  # of the region's strongest burst; clutter that weak recurs everywhere
_LEAD = 0.35  # in share of regions
_SMALLEST_SHARE = 0.2  # of the energy of the region's main kind
_REFERENCE_REGIONS = 12
_REFERENCE_BURSTS = 24


@dataclass(frozen=True)
class Candidates:
    """The bursts of one region."""

    label: str
    signatures: Floats
    """(n, features)"""
    energies: Floats
    """(n,)"""

    @property
    def plausible(self) -> Flags:
        return self.energies >= _FAINTEST * self.energies.max()


def select(regions: Sequence[Candidates]) -> list[Flags]:
    """For each region, which of its bursts belong to its label. Every region keeps at least one."""
    by_label = defaultdict(list)
    for index, region in enumerate(regions):
        by_label[region.label].append(index)
    references = np.array([i for each in by_label.values() for i in each[:: -(-len(each) // _REFERENCE_REGIONS)]])
    samples = [regions[i].signatures[regions[i].plausible] for i in references]
    samples = [sample[:: -(-len(sample) // _REFERENCE_BURSTS)] for sample in samples]
    pooled, starts = np.concatenate(samples), np.cumsum([0, *map(len, samples[:-1])])
    labels = np.array([regions[i].label for i in references])
    chosen = []
    for index, region in enumerate(regions):
        found_in = np.logical_or.reduceat(_alike(region.signatures, pooled), starts, axis=1)
        own, other = (labels == region.label) & (references != index), labels != region.label
        score = found_in[:, own].sum(axis=1) / max(own.sum(), 1) - found_in[:, other].sum(axis=1) / max(other.sum(), 1)
        typical = region.plausible & (score >= score[region.plausible].max() - _LEAD)
        energy_of_kind = _alike(region.signatures, region.signatures) @ (region.energies * typical)
        chosen.append(typical & (energy_of_kind >= _SMALLEST_SHARE * energy_of_kind[typical].max()))
    return chosen


def _alike(a: Floats, b: Floats) -> Flags:
    return (a**2).sum(axis=1)[:, None] - 2 * a @ b.T + (b**2).sum(axis=1) < _ALIKE**2
