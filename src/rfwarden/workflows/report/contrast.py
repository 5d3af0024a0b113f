"""How a burst differs from the class that it is nearest to."""

import itertools
from dataclasses import dataclass

import numpy as np

from rfwarden.dsp.front_end import BurstFrontEnd
from rfwarden.dsp.signature import PARTS
from rfwarden.model.model import Model
from rfwarden.scan.pipeline import Detection
from rfwarden.workflows.report.readings import Reading, readings

_PART_TITLES = {
    "size": "Width and length",
    "shape": "Shape of the spectrum",
    "amplitudes": "Spread of amplitudes",
    "lines": "Tones when squared",
    "envelope": "Rhythm of the envelope",
    "frequency": "Rhythm of the frequency",
    "repeats": "Cyclic prefix and repeats",
    "pulses": "Pulse and gap lengths",
    "framing": "Pulses in a packet",
    "strength": "Signal strength",
    "context": "Bursts around it",
    "tones": "Instantaneous frequency",
    "clocks": "Symbol clock",
    "prefix": "Strongest repeat",
    "symbols": "Constellation",
}


@dataclass(frozen=True)
class Comparison:
    name: str
    measured: str
    typical: str
    difference: str | None
    """None where the two are alike."""


@dataclass(frozen=True)
class Contrast:
    comparisons: list[Comparison]
    parts: list[tuple[str, float]]
    """Each part of the signature and its share of the difference, largest first."""


def contrast(detection: Detection, model: Model) -> Contrast | None:
    """Against the mean of the nearest row of the gallery. None for a model that has no signature."""
    front_end, signature, row = model.manifest.front_end, detection.signature, detection.verdict.row
    if not isinstance(front_end, BurstFrontEnd) or signature is None:
        return None
    space = model.gallery.spaces["signature"]
    edges = itertools.accumulate((PARTS[name].size for name in front_end.signature), initial=0)
    places = {name: slice(*ends) for name, ends in zip(front_end.signature, itertools.pairwise(edges), strict=True)}
    mean = space.means[row]
    measured, typical = (readings({name: each[place] for name, place in places.items()}) for each in (signature, mean))

    # A part is weighed by how far it alone would move the class's mean, by the distance that the verdict uses.
    moved = np.tile(mean, (len(places), 1))
    for vector, place in zip(moved, places.values(), strict=True):
        vector[place] = signature[place]
    squares = space.distances(moved)[:, row] ** 2
    shares = zip((_PART_TITLES.get(name, name) for name in places), (squares / squares.sum()).tolist(), strict=True)
    return Contrast(
        [
            Comparison(ours.name, ours.text, theirs.text, _difference(ours, theirs))
            for ours, theirs in zip(measured, typical, strict=True)
            if not ours.text == theirs.text == "none"
        ],
        sorted(shares, key=lambda pair: -pair[1]),
    )


def _difference(ours: Reading, theirs: Reading) -> str | None:
    if ours.value is None or theirs.value is None:
        return None if ours.text == theirs.text else "differs"
    ratio = max(ours.value / theirs.value, theirs.value / ours.value)
    if ratio < ours.tolerance:
        return None
    amount = f"{abs(ours.value / theirs.value - 1):.0%}" if ratio < 2 else f"{ratio:,.{int(ratio < 10)}f} times"
    return f"{amount} {ours.comparatives[int(ours.value > theirs.value)]}"
