"""Choosing, among the bursts of labelled regions, the ones that the labels mean.

A region also holds clicks and neighbours' bursts. The labelled emitter is the kind of burst that recurs in the
label's other regions and not under other labels; among several such kinds, it is the one with the most energy.
"""
# MERGED datasets.extraction: From labelled recordings to examples.

# MERGED datasets.spill: Regions' candidates, with their signatures in a scratch file.

import os

# MERGED datasets.window_examples: Examples from the windows of a research set, in one pass.
# MERGED datasets.window_examples: A window's label names its drone, but not which burst is the drone's. Where the set's SNR is highest, it is the
# MERGED datasets.window_examples: strongest. Windows of noise show what else is on the air; without any, the weaker bursts of the clear windows do.
# MERGED datasets.window_examples: A burst is kept if it is more like the first than the second. The bursts in windows of noise are a class too.
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import numpy as np

from rfwarden.core.arrays import Flags, Floats
from rfwarden.core.progress import Progress
from rfwarden.datasets.labelled import BoxIndex, Labelled
from rfwarden.datasets.noisy_drone import NOISE, Window
from rfwarden.dsp.bursts import Burst, BurstSegment
from rfwarden.dsp.features.augment import augment
from rfwarden.dsp.features.downconversion import Baseband, down_convert, to_baseband
from rfwarden.dsp.features.front_end import WINDOW_SAMPLES, BurstFrontEnd, Example, WindowFrontEnd, windows
from rfwarden.recordings import Recording
from rfwarden.scan.pipeline import Stream, checked_stream, checking_levels

_ALIKE = 1.5  # distance between signatures: above most pairs from one emitter, below most from two
_FAINTEST = 1e-3  # of the region's strongest burst; clutter that weak recurs everywhere
_AS_USUAL = 0.1  # of the label's usual strongest burst; that much is not clutter, however loud a neighbour is
_EVERYWHERE = 0.5  # of the label's own regions and of the others
_LEAD = 0.35  # in share of regions
_SMALLEST_SHARE = 0.2  # of the energy of the region's main kind
_REFERENCE_REGIONS = 12
_REFERENCE_BURSTS = 24


@dataclass(frozen=True)
class _Candidates:
    """The bursts of one region."""

    label: str
    features: Floats
    """(n, features)"""
    energies: Floats
    """(n,)"""


def _select(regions: Sequence[_Candidates]) -> list[Flags]:
    """For each region, which of its bursts belong to its label. At least half of a label's regions keep some."""
    by_label = defaultdict(list)
    for index, region in enumerate(regions):
        by_label[region.label].append(index)
    usual = {label: np.median([regions[i].energies.max() for i in each]) for label, each in by_label.items()}
    plausible = [r.energies >= min(_FAINTEST * r.energies.max(), _AS_USUAL * usual[r.label]) for r in regions]
    references = np.array([i for each in by_label.values() for i in each[:: -(-len(each) // _REFERENCE_REGIONS)]])
    samples = [regions[i].features[plausible[i]] for i in references]
    samples = [sample[:: -(-len(sample) // _REFERENCE_BURSTS)] for sample in samples]
    pooled, starts = np.concatenate(samples), np.cumsum([0, *map(len, samples[:-1])])
    labels = np.array([regions[i].label for i in references])
    chosen, best, everywhere = [], [], []
    for index, region in enumerate(regions):
        found_in = np.logical_or.reduceat(_alike(region.features, pooled), starts, axis=1)
        own = _share(found_in[:, (labels == region.label) & (references != index)])
        other = _share(found_in[:, labels != region.label])
        best.append((own - other)[plausible[index]].max())
        typical = plausible[index] & (own - other >= best[index] - _LEAD)
        energy_of_kind = _alike(region.features, region.features) @ (region.energies * typical)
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


class _Spill(Sequence[_Candidates]):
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


_MOST_BURSTS = 2000  # of one recording


@dataclass(frozen=True, slots=True)
class _Choice:
    label: str
    burst: Burst


def extract(
    items: Sequence[Labelled],
    front_end: BurstFrontEnd | WindowFrontEnd,
    examples_each: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Iterator[tuple[Labelled, str, Example]]:
    """Examples of each recording's labelled bursts, with augmented copies up to about `examples_each` a label."""
    if items and isinstance(items[0].recording, Window):
        yield from window_examples(items, front_end, examples_each, rng, progress)
        return
    for done, (item, choices) in enumerate(zip(items, _choose(items, rng, progress), strict=True)):
        stream = checked_stream(item.recording, front_end)
        if isinstance(front_end, WindowFrontEnd):
            yield from ((item, label, example) for label, example in _windows_with(stream, list(choices.values())))
        else:
            counts = Counter(choice.label for choice in choices.values())
            copies = {label: -(-examples_each // count) for label, count in counts.items()}
            for index, segment in enumerate(_segments(stream)):
                if choice := choices.get(index):
                    subband = down_convert(segment)
                    for copy in range(copies[choice.label]):
                        yield (
                            item,
                            choice.label,
                            front_end.example(to_baseband(augment(subband, rng) if copy else subband)),
                        )
        progress("Making examples", done + 1, len(items))


def _segments(stream: Stream) -> Iterator[BurstSegment]:
    return (segment for detected in stream.segments() for segment in detected)


def _measured(recording: Recording) -> Iterator[tuple[Burst, Baseband]]:
    with checking_levels(recording) as meter:
        stream = Stream.of(recording, meter.add)
        yield from map(stream.measure, _segments(stream))


def _choose(items: Sequence[Labelled], rng: np.random.Generator, progress: Progress) -> list[dict[int, _Choice]]:
    """For each recording, the bursts that its labels mean, by their place in the detector's output."""
    with tempfile.TemporaryFile() as scratch:
        return _choose_among(items, _Spill(scratch), rng, progress)


def _choose_among(
    items: Sequence[Labelled], regions: _Spill, rng: np.random.Generator, progress: Progress
) -> list[dict[int, _Choice]]:
    judge = BurstFrontEnd()
    members = []
    for number, item in enumerate(items):
        sample: list[tuple[int, int, Burst, Floats]] = []
        seen = 0
        for index, (burst, baseband) in enumerate(_measured(item.recording)):
            if (region := item.region_of(burst)) is not None:
                seen += 1
                slot = seen - 1 if seen <= _MOST_BURSTS else int(rng.integers(seen))  # reservoir sampling
                if slot < _MOST_BURSTS:
                    sample[slot : slot + 1] = [(region, index, burst, judge.example(baseband).features)]
        by_region = defaultdict(list)
        for region, index, burst, features in sample:
            by_region[region].append((index, burst, features))
        for region, found in by_region.items():
            indices, bursts, vectors = zip(*found, strict=True)
            regions.append(
                _Candidates(item.regions[region].label, np.stack(vectors), np.array([b.energy for b in bursts]))
            )
            members.append((number, indices, bursts))
        progress("Finding bursts", number + 1, len(items))
    choices: list[dict[int, _Choice]] = [{} for _ in items]
    for candidates, (number, indices, bursts), keep in zip(
        regions, members, _select(regions) if regions else [], strict=True
    ):
        choices[number] |= {i: _Choice(candidates.label, b) for i, b, k in zip(indices, bursts, keep, strict=True) if k}
    return choices


def _windows_with(stream: Stream, choices: Sequence[_Choice]) -> Iterator[tuple[str, Example]]:
    """The windows that hold a good part of a burst of just one label."""
    index = BoxIndex([choice.burst for choice in choices])
    for window, example in stream.windows():
        labels = {
            choice.label
            for choice in map(choices.__getitem__, index.candidates(window))
            if min(choice.burst.end_s, window.end_s) - max(choice.burst.start_s, window.start_s)
            >= 0.25 * min(choice.burst.duration_s, window.duration_s)
        }
        if len(labels) == 1:
            yield labels.pop(), example


_GUIDE_WINDOWS = 128  # of each label
_BACKGROUND_BURSTS = 512
_CLEAR_DB = 10  # the drone then has ten times the power of all else together
_MOST_EACH = 4  # examples of one window, before augmented copies; version 2 would otherwise fill a disk
_JUDGE = BurstFrontEnd()

_Found = tuple[BurstSegment, Burst, Example]


def window_examples(
    items: Sequence[Labelled],
    front_end: BurstFrontEnd | WindowFrontEnd,
    examples_each: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Iterator[tuple[Labelled, str, Example]]:
    whole = isinstance(front_end, WindowFrontEnd) and items[0].recording.samples == WINDOW_SAMPLES
    guide = _Guide([] if whole else items)
    for done, item in enumerate(items):
        for label in item.labels:
            if isinstance(front_end, WindowFrontEnd):
                bursts = None if whole or label == NOISE else [burst for _, burst, _ in guide.chosen(item)]
                examples = _stretches(checked_stream(item.recording, front_end), bursts)
            else:
                examples = _copies(guide.chosen(item), front_end, examples_each, rng)
            yield from ((item, label, example) for example in examples)
        progress("Making examples", done + 1, len(items))


class _Guide:
    def __init__(self, items: Sequence[Labelled]) -> None:
        by_label = defaultdict(list)
        for item in items:
            by_label[item.labels[0]].append(item)
        quiet = by_label.pop(NOISE, [])[:_BACKGROUND_BURSTS]
        background = list(islice((e.features for item in quiet for _, _, e in _bursts(item)), _BACKGROUND_BURSTS))
        self._own: dict[str, Floats] = {}
        for label, each in by_label.items():
            least_db = min(_CLEAR_DB, max(map(_snr_db, each)))
            clear = [item for item in each if _snr_db(item) >= least_db]
            spread = clear[:: -(-len(clear) // _GUIDE_WINDOWS)]
            found = [[e.features for _, _, e in islice(_bursts(item), 1 if quiet else None)] for item in spread]
            self._own[label] = np.array([bursts[0] for bursts in found if bursts])
            background += [features for bursts in found for features in bursts[1:]]
        self._background = np.array(background)

    def chosen(self, item: Labelled) -> list[_Found]:
        """The strongest bursts that are the label's. With no background to compare with, only the very strongest."""
        if NOISE in item.labels:
            return list(islice(_bursts(item), _MOST_EACH))
        own = self._own[item.labels[0]]
        if not len(own) or not len(self._background):
            return list(islice(_bursts(item), 1))
        alike = (each for each in _bursts(item) if _distance(each[2], own) < _distance(each[2], self._background))
        return list(islice(alike, _MOST_EACH if item.recording.samples > WINDOW_SAMPLES else 1))


def _snr_db(item: Labelled) -> float:
    assert isinstance(item.recording, Window)
    return item.recording.snr_db


def _distance(example: Example, features: Floats) -> float:
    return float(((features - example.features) ** 2).sum(axis=1).min())


def _bursts(item: Labelled) -> Iterator[_Found]:
    """Strongest first."""
    stream = Stream.of(item.recording)
    for segment in sorted((c for detected in stream.segments() for c in detected), key=lambda c: -c.burst.energy):
        burst, baseband = stream.measure(segment)
        yield segment, burst, _JUDGE.example(baseband)


def _copies(found: list[_Found], front_end: BurstFrontEnd, wanted: int, rng: np.random.Generator) -> Iterator[Example]:
    for segment, _, judged in found:
        yield judged if front_end == _JUDGE else front_end.example(to_baseband(down_convert(segment)))
        for _ in range(-(-wanted // len(found)) - 1):
            yield front_end.example(to_baseband(augment(down_convert(segment), rng)))


def _stretches(stream: Stream, bursts: list[Burst] | None) -> Iterator[Example]:
    """The paper's windows that hold the middle of one of these bursts; without a list, the first few."""
    middles_s = [burst.start_s + burst.duration_s / 2 for burst in bursts or ()]
    held = (
        example
        for window, example in windows(stream.blocks, stream.sample_rate_hz)
        if bursts is None or any(window.start_s <= middle_s < window.end_s for middle_s in middles_s)
    )
    return islice(held, _MOST_EACH)
