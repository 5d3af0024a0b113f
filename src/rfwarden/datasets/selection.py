"""Choosing, among the bursts of labelled regions, the ones that the labels mean.

A region also holds clicks and neighbours' bursts. The labelled emitter is the kind of burst that recurs in the
label's other regions and not under other labels; among several such kinds, it is the one with the most energy.
"""
# MERGED datasets.spill: Regions' candidates, with their signatures in a scratch file.

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from rfwarden.core.arrays import Flags, Floats

_ALIKE = 1.5  # distance between signatures: above most pairs from one emitter, below most from two
_FAINTEST = 1e-3  # of the region's strongest burst; clutter that weak recurs everywhere
_AS_USUAL = 0.1  # of the label's usual strongest burst; that much is not clutter, however loud a neighbour is
_EVERYWHERE = 0.5  # of the label's own regions and of the others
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


def select(regions: Sequence[Candidates]) -> list[Flags]:
    """For each region, which of its bursts belong to its label. At least half of a label's regions keep some."""
    by_label = defaultdict(list)
    for index, region in enumerate(regions):
        by_label[region.label].append(index)
    usual = {label: np.median([regions[i].energies.max() for i in each]) for label, each in by_label.items()}
    plausible = [r.energies >= min(_FAINTEST * r.energies.max(), _AS_USUAL * usual[r.label]) for r in regions]
    references = np.array([i for each in by_label.values() for i in each[:: -(-len(each) // _REFERENCE_REGIONS)]])
    samples = [regions[i].signatures[plausible[i]] for i in references]
    samples = [sample[:: -(-len(sample) // _REFERENCE_BURSTS)] for sample in samples]
    pooled, starts = np.concatenate(samples), np.cumsum([0, *map(len, samples[:-1])])
    labels = np.array([regions[i].label for i in references])
    chosen, best, everywhere = [], [], []
    for index, region in enumerate(regions):
        found_in = np.logical_or.reduceat(_alike(region.signatures, pooled), starts, axis=1)
        own = _share(found_in[:, (labels == region.label) & (references != index)])
        other = _share(found_in[:, labels != region.label])
        best.append((own - other)[plausible[index]].max())
        typical = plausible[index] & (own - other >= best[index] - _LEAD)
        energy_of_kind = _alike(region.signatures, region.signatures) @ (region.energies * typical)
        chosen.append(typical & (energy_of_kind >= _SMALLEST_SHARE * energy_of_kind[typical].max()))
        everywhere.append(np.minimum(own, other) >= _EVERYWHERE)
    for each in by_label.values():
        usual_best = np.median([best[index] for index in each])
        for index in each:
            if best[index] < usual_best - _LEAD:  # the emitter was silent here, and a neighbour must not stand in
                chosen[index] &= ~everywhere[index]
    return chosen


def _share(found_in: Flags) -> Floats:
    return found_in.sum(axis=1) / max(found_in.shape[1], 1)


def _alike(a: Floats, b: Floats) -> Flags:
    return (a**2).sum(axis=1)[:, None] - 2 * a @ b.T + (b**2).sum(axis=1) < _ALIKE**2


class Spill(Sequence[Candidates]):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._entries: list[tuple[str, Floats, int, int]] = []

    def append(self, region: Candidates) -> None:
        start = self._file.seek(0, os.SEEK_END)
        size = self._file.write(region.signatures.astype(np.float32).tobytes())
        self._entries.append((region.label, region.energies, start, size))

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> Any:
        label, energies, start, size = self._entries[index]
        self._file.seek(start)
        return Candidates(label, np.frombuffer(self._file.read(size), np.float32).reshape(len(energies), -1), energies)
