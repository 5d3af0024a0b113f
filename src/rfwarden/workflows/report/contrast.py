"""How an unknown burst differs from its nearest class, with the hand-made features read back in physical units."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from rfwarden.core.arrays import Floats
from rfwarden.core.text import format_seconds
from rfwarden.dsp.features.front_end import BurstFrontEnd
from rfwarden.dsp.features.parts import FRAMING_RANGE, PARTS, REPEAT_LAGS, RUN_RANGE_S
from rfwarden.model.model import Model
from rfwarden.scan.pipeline import Detection
from rfwarden.workflows.report.page import MEGAHERTZ, FrequencyUnit

# Kurtosis is 1 for a constant envelope, 1.2 to 1.6 for shaped PSK and QAM, and 2 for Gaussian noise.
_ENVELOPES = ((1.12, "steady"), (1.7, "varying"), (2.5, "noise-like"), (math.inf, "peaky"))
_LEAST_REPEAT = 0.002  # correlation; the features already leave a margin for noise
_LEAST_LINE = 0.05  # of the power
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
class Reading:
    """One quantity that is read from the features."""

    name: str
    text: str
    value: float | None = None
    """The number behind the text, where a ratio of two readings means something."""
    comparatives: tuple[str, str] = ("shorter", "longer")
    tolerance: float = 1.4
    """The ratio within which two readings count as alike."""


def readings(parts: Mapping[str, Floats], unit: FrequencyUnit = MEGAHERTZ) -> list[Reading]:
    """Return the quantities that these groups of features give, in the same order for a burst and a class's mean."""
    readers: list[_Reader] = [(("size",), partial(_size, unit)), *_READERS]
    return [
        reading
        for needs, read in readers
        if set(needs) <= parts.keys()
        for reading in read(*(parts[name] for name in needs))
    ]


def _size(unit: FrequencyUnit, size: Floats) -> Iterator[Reading]:
    width_hz, duration_s, core = math.exp(2 * size[0]), math.exp(2 * size[3]), math.exp(4 * size[1])
    yield Reading("Width (90% of the power)", unit.width(width_hz), width_hz, ("narrower", "wider"), 1.25)
    yield Reading("Length", format_seconds(duration_s, 2), duration_s)
    yield Reading("Half the power lies in", f"{core:.0%} of the width", core, ("more peaked", "more spread"))


def _envelope(amplitudes: Floats) -> Iterator[Reading]:
    kurtosis = math.exp(amplitudes[-1])
    word = next(word for limit, word in _ENVELOPES if kurtosis < limit)
    yield Reading("Envelope", "keyed on and off" if _is_keyed(amplitudes) else word)


def _keying(pulses: Floats, amplitudes: Floats) -> Iterator[Reading]:
    for name, histogram in zip(("Commonest pulse", "Commonest gap"), np.split(pulses, 2), strict=True):
        # The dips of a noise-like envelope fill these histograms too.
        if _is_keyed(amplitudes) and histogram.any():
            length_s = _peak(histogram, RUN_RANGE_S)
            yield Reading(name, format_seconds(length_s, 2), length_s, tolerance=1.3)
        else:
            yield Reading(name, "none")


def _framing(framing: Floats, amplitudes: Floats) -> Iterator[Reading]:
    if _is_keyed(amplitudes) and framing @ framing > 0.2:
        count = _peak(framing, FRAMING_RANGE)
        yield Reading("Pulses in a packet", f"about {count:.0f}", count, ("fewer", "more"), 1.15)
    else:
        yield Reading("Pulses in a packet", "none")


def _repeats(repeats: Floats) -> Iterator[Reading]:
    name = "Lag of a cyclic prefix or repeat"
    if repeats.max() ** 2 > _LEAST_REPEAT:
        lag_s = _peak(repeats, (REPEAT_LAGS[0], REPEAT_LAGS[-1]))
        yield Reading(name, f"about {format_seconds(lag_s, 2)}", lag_s, tolerance=1.3)
    else:
        yield Reading(name, "none")


def _lines(lines: Floats) -> Iterator[Reading]:
    squared, fourth = lines**2 > _LEAST_LINE
    text = "yes, as in BPSK or a carrier" if squared else "only at the fourth power, as in QPSK" if fourth else "none"
    yield Reading("A tone when squared", text)


def _is_keyed(amplitudes: Floats) -> bool:
    """Return whether the amplitudes have a second peak near zero, as with on-off keying."""
    shares = amplitudes[:-1] ** 2
    return bool(shares[:2].max() > max(0.1, 1.5 * shares[2]))


def _peak(histogram: Floats, span: tuple[float, float]) -> float:
    """Return the centre of the highest bin of a histogram whose bins divide `span` logarithmically."""
    return span[0] * (span[1] / span[0]) ** ((int(histogram.argmax()) + 0.5) / len(histogram))


_Reader = tuple[tuple[str, ...], Callable[..., Iterator[Reading]]]
_READERS: tuple[_Reader, ...] = (
    (("amplitudes",), _envelope),
    (("pulses", "amplitudes"), _keying),
    (("framing", "amplitudes"), _framing),
    (("repeats",), _repeats),
    (("lines",), _lines),
)


@dataclass(frozen=True)
class Comparison:
    """One quantity of a burst beside that of its nearest class."""

    name: str
    measured: str
    typical: str
    difference: str | None
    """None where the two are alike."""


@dataclass(frozen=True)
class Contrast:
    """How a burst differs from its nearest class."""

    comparisons: list[Comparison]
    parts: list[tuple[str, float]]
    """Each part of the features and its share of the difference, largest first."""


def contrast(detection: Detection, model: Model, unit: FrequencyUnit = MEGAHERTZ) -> Contrast | None:
    """Compare a burst with the mean of its nearest prototype. Return None for a model without hand-made features."""
    front_end, features, row = model.manifest.front_end, detection.features, detection.verdict.prototype
    if not isinstance(front_end, BurstFrontEnd) or features is None:
        return None
    space = model.gallery.spaces["signature"]
    edges = itertools.accumulate((PARTS[name].size for name in front_end.parts), initial=0)
    places = {name: slice(*ends) for name, ends in zip(front_end.parts, itertools.pairwise(edges), strict=True)}
    mean = space.means[row]
    measured, typical = (
        readings({name: each[place] for name, place in places.items()}, unit) for each in (features, mean)
    )

    # A part is weighed by how far it alone would move the class's mean, by the distance that the verdict uses.
    moved = np.tile(mean, (len(places), 1))
    for vector, place in zip(moved, places.values(), strict=True):
        vector[place] = features[place]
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
    """Return the difference in words, such as "30% wider", or None if the two are alike."""
    if ours.value is None or theirs.value is None:
        return None if ours.text == theirs.text else "differs"
    ratio = max(ours.value / theirs.value, theirs.value / ours.value)
    if ratio < ours.tolerance:
        return None
    amount = f"{abs(ours.value / theirs.value - 1):.0%}" if ratio < 2 else f"{ratio:,.{int(ratio < 10)}f} times"
    return f"{amount} {ours.comparatives[int(ours.value > theirs.value)]}"
