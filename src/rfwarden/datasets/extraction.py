"""Making training examples from labelled recordings.

Labels are weak: a labelled region also holds clicks and neighbours' bursts. So extraction first selects the bursts that
the label means, by comparing their feature vectors, and then makes examples and augmented copies of those.

- In a user's recordings, the labelled emitter is the kind of burst that recurs in the label's other regions and not
  under other labels. Among several such kinds, it is the one with the most energy (`_select`).
- In a research set, which states each window's SNR, a nearest-neighbour rule compares each burst with the drone's
  clearest bursts and with the background (`_WindowSelector`).
"""

import math
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain, islice
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np

from rfwarden.core.arrays import Flags, Floats, Integers
from rfwarden.core.progress import Progress
from rfwarden.datasets.clustering import JUDGE, kinds_by_energy, to_points
from rfwarden.datasets.labelled import BoxIndex, Labelled
from rfwarden.datasets.noisy_drone import NOISE, Window
from rfwarden.datasets.radioml import Frame
from rfwarden.dsp.bursts import Burst, BurstSegment
from rfwarden.dsp.features.augment import augment
from rfwarden.dsp.features.downconversion import Subband, down_convert, to_baseband
from rfwarden.dsp.features.front_end import WINDOW_SAMPLES, BurstFrontEnd, Example, WindowFrontEnd, windows
from rfwarden.dsp.features.parts import PARTS
from rfwarden.dsp.interference import Interferer, whitened
from rfwarden.model.mahalanobis import squared_distances
from rfwarden.scan.pipeline import Stream, checked_stream, checking_levels

# Selection in a user's recordings.
_MOST_BURSTS = 2000  # of one recording
_ALIKE = 1.5  # distance between feature vectors: above most pairs from one emitter, below most from two
_SAME_SIZE = 0.025  # in the features of size, which are half logarithms: 5% in width and in length
_FAINTEST = 1e-3  # of the energy of the region's strongest burst; clutter that weak recurs everywhere
_AS_USUAL = 0.1  # of the label's usual strongest burst; that much is not clutter, however loud a neighbour is
_EVERYWHERE = 0.5  # of the label's own regions and of the others
_LEAD = 0.35  # by which a burst's specificity may trail the best
_SMALLEST_SHARE = 0.2  # of the energy of the region's main kind
_REFERENCE_REGIONS = 12  # of each label
_REFERENCE_BURSTS = 24  # of each such region
_SUMMARY_BURSTS = 64  # of a label in a recording, to find its main kind

# Selection in a research set.
_REFERENCE_WINDOWS = 128  # of each label
_BACKGROUND_BURSTS = 512
_CLEAR_DB = 10  # the drone then has ten times the power of all else together
_MOST_EACH = 4  # examples of one window, before augmented copies; version 2 would otherwise fill a disk

_Item = TypeVar("_Item")


class Fate(IntEnum):
    """What selection does with a burst. Of several reasons to drop one, the first counts."""

    KEPT = 0
    UNMARKED = 1
    SURPLUS = 2
    FAINT = 3
    EVERYWHERE = 4
    UNTYPICAL = 5
    MINOR = 6


@dataclass(frozen=True)
class Selected:
    """What selection did with the bursts of one label in one recording."""

    recording: int
    """An index into the recordings that were given."""
    label: str | None
    """None for the bursts outside all of its annotations."""
    counts: list[int]
    """The number of bursts with each `Fate`."""
    burst: Burst | None = None
    """The strongest burst of the main kind that was kept."""
    point: Floats | None = None
    """That kind's mean, as `clustering.to_points` gives."""


OnSelected = Callable[[Selected], object]


def extract(
    items: Sequence[Labelled],
    front_end: BurstFrontEnd | WindowFrontEnd,
    examples_each: int,
    rng: np.random.Generator,
    progress: Progress,
    on_selected: OnSelected | None = None,
    interferers: Sequence[Interferer] = (),
) -> Iterator[tuple[Labelled, str, Example]]:
    """Yield the examples of each recording's labelled bursts, each with its recording and its label.

    Augmented copies bring each label of a recording up to about `examples_each`. Windows are not augmented.
    `on_selected` is told what became of the bursts, and `interferers` are whitened, except in a research set.
    """
    if items and isinstance(items[0].recording, Window):
        yield from window_examples(items, front_end, examples_each, rng, progress)
        return
    for done, (item, choices) in enumerate(zip(items, _choose(items, rng, progress, on_selected), strict=True)):
        stream = checked_stream(item.recording, front_end)
        if isinstance(front_end, WindowFrontEnd):
            labelled = _windows_with(stream, front_end, list(choices.values()))
            yield from ((item, label, example) for label, example in labelled)
        else:
            counts = Counter(choice.label for choice in choices.values())
            for index, segment in enumerate(_segments(stream)):
                if choice := choices.get(index):
                    wanted = examples_each / counts[choice.label]
                    middle_hz = (stream.tuning_at(segment.burst.start_s) or 0.0) + stream.offset_hz
                    subband = whitened(down_convert(segment), middle_hz + segment.burst.offset_hz, interferers)
                    examples = _burst_examples(subband, front_end, wanted, item.held_out, rng)
                    yield from ((item, choice.label, example) for example in examples)
        progress("Making examples", done + 1, len(items))


def _burst_examples(
    subband: Subband, front_end: BurstFrontEnd, wanted: float, held_out: bool, rng: np.random.Generator
) -> Iterator[Example]:
    """Yield the burst's own example, then augmented copies until there are at least `wanted`."""
    for copy in range(math.ceil(wanted)):
        yield front_end.example(to_baseband(augment(subband, rng, held_out) if copy else subband))


def _segments(stream: Stream) -> Iterator[BurstSegment]:
    return chain.from_iterable(stream.segments())


def _thinned(items: Sequence[_Item], most: int) -> Sequence[_Item]:
    """Return at most `most` of the items, evenly spaced."""
    return items[:: math.ceil(len(items) / most)]


@dataclass(frozen=True, slots=True)
class _Choice:
    label: str
    burst: Burst


@dataclass(frozen=True)
class _Candidates:
    """The bursts of one region."""

    label: str
    features: Floats
    """(bursts, features)"""
    energies: Floats
    """(bursts,)"""

    @property
    def main_size(self) -> Floats:
        """The features of the strongest burst's widths and duration, which `JUDGE` gives first."""
        return self.features[self.energies.argmax(), : PARTS["size"].size]


class _Spill(Sequence[_Candidates]):
    """A list of regions' candidates whose features wait in a scratch file, so that memory stays flat."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._entries: list[tuple[str, Floats, int, int]] = []

    def append(self, region: _Candidates) -> None:
        start = self._file.seek(0, os.SEEK_END)
        size = self._file.write(region.features.astype(np.float32).tobytes())
        self._entries.append((region.label, region.energies, start, size))

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> Any:
        label, energies, start, size = self._entries[index]
        self._file.seek(start)
        return _Candidates(label, np.frombuffer(self._file.read(size), np.float32).reshape(len(energies), -1), energies)


def _choose(
    items: Sequence[Labelled], rng: np.random.Generator, progress: Progress, on_selected: OnSelected | None = None
) -> list[dict[int, _Choice]]:
    """Return, for each recording, the bursts that its labels mean, by their place in the detector's output."""
    choices: list[dict[int, _Choice]] = []
    with tempfile.TemporaryFile() as scratch:
        regions, recordings = _Spill(scratch), []
        for number, item in enumerate(items):
            by_region, heard = sample_bursts(item, rng)
            members = []
            for region, found in by_region.items():
                indices, bursts, vectors = zip(*found, strict=True)
                label = item.regions[region].label
                members.append((len(regions), label, indices, bursts))
                regions.append(_Candidates(label, np.stack(vectors), np.array([burst.energy for burst in bursts])))
            recordings.append((members, heard))
            progress("Finding bursts", number + 1, len(items))
        fates = _select(regions) if regions else []
        for number, (members, heard) in enumerate(recordings):
            choices.append({})
            judged = defaultdict[str | None, list[tuple[int, Burst, Floats]]](list)
            for row, label, indices, bursts in members:
                choices[-1] |= {indices[i]: _Choice(label, bursts[i]) for i in np.flatnonzero(fates[row] == Fate.KEPT)}
                judged[label] += zip(fates[row], bursts, regions[row].features, strict=True)
            if on_selected:
                for name in dict.fromkeys((*items[number].labels, *heard)):
                    on_selected(_summary(number, name, heard[name], judged[name]))
    return choices


def _summary(number: int, label: str | None, heard: int, judged: Sequence[tuple[int, Burst, Floats]]) -> Selected:
    counts = np.bincount([fate for fate, _, _ in judged], minlength=len(Fate)).tolist()
    counts[Fate.UNMARKED if label is None else Fate.SURPLUS] = heard - len(judged)
    if not (kept := [(burst, features) for fate, burst, features in judged if fate == Fate.KEPT]):
        return Selected(number, label, counts)
    bursts, vectors = zip(*_thinned(kept, _SUMMARY_BURSTS), strict=True)
    energies = np.array([burst.energy for burst in bursts])
    rows, point = kinds_by_energy(to_points(np.stack(vectors)), energies)[0]
    return Selected(number, label, counts, bursts[rows[energies[rows].argmax()]], point)


def sample_bursts(
    item: Labelled, rng: np.random.Generator
) -> tuple[dict[int, list[tuple[int, Burst, Floats]]], Counter[str | None]]:
    """Return a uniform sample of the bursts in the regions, and how many bursts each label has in all.

    The sample is by region, and holds each burst with its place in the detector's output and its features. Bursts
    outside the regions are counted under None.
    """
    reservoir: list[tuple[int, int, Burst, Floats]] = []
    seen, heard = 0, Counter[str | None]()
    with checking_levels(item.recording) as meter:
        stream = Stream.of(item.recording, meter.add)
        for index, (burst, baseband) in enumerate(map(stream.measure, _segments(stream))):
            region = item.region_of(burst)
            heard[None if region is None else item.regions[region].label] += 1
            if region is not None:
                seen += 1
                slot = seen - 1 if seen <= _MOST_BURSTS else int(rng.integers(seen))  # reservoir sampling
                if slot < _MOST_BURSTS:
                    reservoir[slot : slot + 1] = [(region, index, burst, JUDGE.features(baseband))]
    by_region = defaultdict(list)
    for region, index, burst, features in reservoir:
        by_region[region].append((index, burst, features))
    return by_region, heard


def _select(regions: Sequence[_Candidates]) -> list[Integers]:
    """Return, for each region, the `Fate` of each of its bursts. At least half of a label's regions keep some.

    A burst's specificity is own - other: the share of the label's other regions that hold a burst like it, less that
    share under other labels. A burst is kept if it is not faint, its specificity is near the region's best, and the
    bursts like it hold a fair share of the energy. A neighbour that is heard under most labels is left out, even where
    the emitter is silent, unless it is the most specific burst in half of the label's regions.
    """
    by_label = defaultdict(list)
    for index, region in enumerate(regions):
        by_label[region.label].append(index)
    usual = {label: np.median([regions[i].energies.max() for i in each]) for label, each in by_label.items()}
    plausible = [r.energies >= min(_FAINTEST * r.energies.max(), _AS_USUAL * usual[r.label]) for r in regions]
    references = np.array([i for each in by_label.values() for i in _thinned(each, _REFERENCE_REGIONS)])
    samples = [regions[i].features[plausible[i]] for i in references]
    samples = [_thinned(list(sample), _REFERENCE_BURSTS) for sample in samples]
    pooled, starts = np.concatenate(samples), np.cumsum([0, *map(len, samples[:-1])])
    labels = np.array([regions[i].label for i in references])
    main_sizes = np.stack([regions[i].main_size for i in references])
    specificity, everywhere = [], []
    for index, region in enumerate(regions):
        found_in = np.logical_or.reduceat(_alike(region.features, pooled), starts, axis=1)
        # Other payloads can make one emitter's packets unlike, and a faint spur that recurs would then win.
        same_size = np.abs(main_sizes - region.main_size).max(axis=1) < _SAME_SIZE
        found_in[region.energies.argmax()] |= same_size & (labels == region.label)
        own = _share(found_in[:, (labels == region.label) & (references != index)])
        other = _share(found_in[:, labels != region.label])
        specificity.append(np.where(plausible[index], own - other, -np.inf))
        everywhere.append(np.minimum(own, other) >= _EVERYWHERE)
    has_own_kind = {
        label: np.mean([not everywhere[i][specificity[i].argmax()] for i in each]) > 0.5
        for label, each in by_label.items()
    }
    fates = []
    for index, region in enumerate(regions):
        reasons = {
            Fate.FAINT: ~plausible[index],
            Fate.EVERYWHERE: everywhere[index] & has_own_kind[region.label],
            Fate.UNTYPICAL: specificity[index] < specificity[index].max() - _LEAD,
        }
        typical = ~np.any(list(reasons.values()), axis=0)
        energy_of_kind = _alike(region.features, region.features) @ (region.energies * typical)
        reasons[Fate.MINOR] = energy_of_kind < _SMALLEST_SHARE * energy_of_kind[typical].max(initial=0)
        fates.append(np.select(list(reasons.values()), list(reasons), Fate.KEPT))
    return fates


def _share(found_in: Flags) -> Floats:
    return found_in.sum(axis=1) / max(found_in.shape[1], 1)


def _alike(a: Floats, b: Floats) -> Flags:
    """Return which pairs of feature vectors are within `_ALIKE` of each other, (len(a), len(b))."""
    return squared_distances(a, b) < _ALIKE**2


def _windows_with(
    stream: Stream, front_end: WindowFrontEnd, choices: Sequence[_Choice]
) -> Iterator[tuple[str, Example]]:
    """Yield the label and example of each window that holds a good part of a burst, of just one label."""
    index = BoxIndex([choice.burst for choice in choices])
    for window, example in stream.windows(front_end):
        labels = {
            choice.label
            for choice in map(choices.__getitem__, index.candidates(window))
            if min(choice.burst.end_s, window.end_s) - max(choice.burst.start_s, window.start_s)
            >= 0.25 * min(choice.burst.duration_s, window.duration_s)
        }
        if len(labels) == 1:
            yield labels.pop(), example


class _Found(NamedTuple):
    segment: BurstSegment
    burst: Burst
    features: Floats


def window_examples(
    items: Sequence[Labelled],
    front_end: BurstFrontEnd | WindowFrontEnd,
    examples_each: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Iterator[tuple[Labelled, str, Example]]:
    """Do what `extract` does for the windows of a research set, in one pass. Noise is a class of its own."""
    whole = isinstance(front_end, WindowFrontEnd) and items[0].recording.samples == WINDOW_SAMPLES
    selector = _WindowSelector([] if whole else items)
    for done, item in enumerate(items):
        for label in item.labels:
            if isinstance(front_end, WindowFrontEnd):
                bursts = None if whole or label == NOISE else [each.burst for each in selector.chosen(item)]
                examples = _stretches(checked_stream(item.recording, front_end), front_end, bursts)
            else:
                found = selector.chosen(item)
                examples = chain.from_iterable(
                    _burst_examples(
                        down_convert(each.segment), front_end, examples_each / len(found), item.held_out, rng
                    )
                    for each in found
                )
            yield from ((item, label, example) for example in examples)
        progress("Making examples", done + 1, len(items))


class _WindowSelector:
    """Tells a drone's bursts from the Wi-Fi and Bluetooth in its windows, by their nearest neighbour.

    Where the set's SNR is highest, the strongest burst is the drone's. Windows of noise show the background; without
    any, the weaker bursts of the clear windows do.
    """

    def __init__(self, items: Sequence[Labelled]) -> None:
        by_label = defaultdict(list)
        for item in items:
            by_label[item.labels[0]].append(item)
        quiet = by_label.pop(NOISE, [])[:_BACKGROUND_BURSTS]
        background = list(islice((f.features for item in quiet for f in _strongest_first(item)), _BACKGROUND_BURSTS))
        self._own: dict[str, Floats] = {}
        for label, each in by_label.items():
            least_db = min(_CLEAR_DB, max(map(_snr_db, each)))
            clear = [item for item in each if _snr_db(item) >= least_db]
            references = _thinned(clear, _REFERENCE_WINDOWS)
            found = [[f.features for f in islice(_strongest_first(i), 1 if quiet else None)] for i in references]
            self._own[label] = np.array([bursts[0] for bursts in found if bursts])
            background += [features for bursts in found for features in bursts[1:]]
        self._background = np.array(background)

    def chosen(self, item: Labelled) -> list[_Found]:
        """Return the label's strongest bursts. With nothing to compare with, return only the very strongest."""
        bursts = _strongest_first(item)
        if NOISE in item.labels:
            return list(islice(bursts, _MOST_EACH))
        own = self._own[item.labels[0]]
        if not len(own) or not len(self._background):
            return list(islice(bursts, 1))
        alike = (each for each in bursts if _nearest(each, own) < _nearest(each, self._background))
        return list(islice(alike, _MOST_EACH if item.recording.samples > WINDOW_SAMPLES else 1))


def _snr_db(item: Labelled) -> float:
    assert isinstance(item.recording, Window)
    return item.recording.snr_db


def _nearest(found: _Found, references: Floats) -> float:
    """Return the squared distance to the nearest of the reference feature vectors."""
    return float(((references - found.features) ** 2).sum(axis=1).min())


def _strongest_first(item: Labelled) -> Iterator[_Found]:
    stream = Stream.of(item.recording)
    segments = [item.recording.as_burst()] if isinstance(item.recording, Frame) else _segments(stream)
    for segment in sorted(segments, key=lambda each: -each.burst.energy):
        burst, baseband = stream.measure(segment)
        yield _Found(segment, burst, JUDGE.features(baseband))


def _stretches(stream: Stream, front_end: WindowFrontEnd, bursts: list[Burst] | None) -> Iterator[Example]:
    """Yield the windows that hold the middle of one of these bursts; without a list, the first few."""
    middles_s = [burst.start_s + burst.duration_s / 2 for burst in bursts or ()]
    held = (
        example
        for window, example in windows(stream.blocks, front_end)
        if bursts is None or any(window.start_s <= middle_s < window.end_s for middle_s in middles_s)
    )
    return islice(held, _MOST_EACH)
