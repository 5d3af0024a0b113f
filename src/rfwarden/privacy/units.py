"""Privacy units: cutting recordings into them, and making examples so that no unit affects those of another.

Each bound on sensitivity assumes that adding or removing a unit changes only that unit's own examples.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rfwarden.core.errors import InputError
from rfwarden.core.progress import Progress, silent
from rfwarden.datasets.cache import Cache, code_digest, kept_examples, write_examples
from rfwarden.datasets.extraction import extract
from rfwarden.datasets.labelled import Labelled
from rfwarden.datasets.splits import sensor_names
from rfwarden.dsp.bursts import Burst
from rfwarden.dsp.features.front_end import Example, ExampleSet
from rfwarden.model.model import ModelSpec
from rfwarden.privacy.accountant import Unit

Pieces = list[tuple[Unit, Labelled]]
_FEWEST_SAMPLES = 1024  # in a declared unit


def pieces_of(items: Sequence[Labelled], unit_s: float | None) -> Pieces:
    """Return each recording, or each `unit_s` of it, with its unit. Copies of one recording are one unit."""
    pieces: Pieces = []
    for item in items:
        recording, name = item.recording, item.content or item.recording.content_hash()
        length = round(unit_s * recording.sample_rate_hz) if unit_s else recording.samples
        if unit_s and length < _FEWEST_SAMPLES:
            cause = f"is {length} samples of {recording.path}, too few to find a burst in"
            raise InputError("privacy.unit_s", cause, f"Give at least {_FEWEST_SAMPLES / recording.sample_rate_hz:.2g}")
        for start in range(0, recording.samples, length):
            stop, start_s = min(start + length, recording.samples), start / recording.sample_rate_hz
            near = item.index.candidates(Burst(start_s, (stop - start) / recording.sample_rate_hz, 0, 0, 0))
            regions = tuple(
                replace(region, box=replace(region.box, start_s=region.box.start_s - start_s))
                for region in (item.regions[index] for index in near)
                if region.box.start_s < stop / recording.sample_rate_hz and region.box.end_s > start_s
            )
            if regions:
                pieces.append((Unit(name, start, stop), Labelled(recording.part(start, stop), regions)))
    _refuse_unlike_copies(pieces)
    return pieces


def labels_by_unit(pieces: Iterable[tuple[Unit, Labelled]]) -> dict[Unit, set[str]]:
    labels: dict[Unit, set[str]] = {}
    for unit, item in pieces:
        labels.setdefault(unit, set()).update(item.labels)
    return labels


def partition_pieces(pieces: Pieces, count: int) -> dict[str, Pieces]:
    """Partition the pieces among `count` sensors by each unit's hash, so that no unit's place depends on the others."""
    names = sensor_names(count)
    hands: dict[str, Pieces] = {name: [] for name in names}
    for unit, item in pieces:
        hands[names[_seed(unit) % count]].append((unit, item))
    return hands


def private_examples(
    pieces: Pieces, spec: ModelSpec, store: Cache, progress: Progress
) -> tuple[ExampleSet, list[Unit]]:
    """Return the examples, and the distinct units that their `units` array indexes."""
    units = {unit: index for index, unit in enumerate(dict.fromkeys(unit for unit, _ in pieces))}
    facts = [
        (unit, item.recording.sample_rate_hz, item.recording.is_real, item.recording.gaps, item.regions)
        for unit, item in pieces
    ]
    key = hashlib.sha256(json.dumps([code_digest(), spec.model_dump(), repr(facts)]).encode()).hexdigest()

    def made(owners: list[int]) -> Iterator[tuple[Example, int, bool]]:
        for done, (unit, item) in enumerate(pieces):
            for _, label, example in extract([item], spec.front_end, 1, np.random.default_rng(_seed(unit)), silent):
                if label in spec.labels:
                    owners.append(units[unit])
                    yield example, spec.labels.index(label), False
            progress("Making examples", done + 1, len(pieces))

    def fill(folder: Path) -> None:
        owners: list[int] = []
        write_examples(folder, made(owners))
        np.save(folder / "units.npy", np.array(owners, np.int64))

    return kept_examples(store, key, fill, spec, with_units=True), list(units)


def _seed(unit: Unit) -> int:
    return int.from_bytes(hashlib.sha256(f"{unit.recording} {unit.start}".encode()).digest()[:8])


def _refuse_unlike_copies(pieces: Pieces) -> None:
    """Refuse copies with different rates, which would be cut differently, so that a sample counted in two units."""
    rates: dict[str, float] = {}
    for unit, item in pieces:
        if not math.isclose(
            rates.setdefault(unit.recording, item.recording.sample_rate_hz), item.recording.sample_rate_hz
        ):
            raise InputError(item.recording.path, "is a copy of another recording, with another rate", "Remove one")
