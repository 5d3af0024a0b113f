"""From labelled recordings to examples."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Floats
from rfwarden.core.burst import Burst
from rfwarden.core.progress import Progress
from rfwarden.datasets.box_index import BoxIndex
from rfwarden.datasets.labelled import Labelled
from rfwarden.datasets.selection import Candidates, select
from rfwarden.datasets.spill import Spill
from rfwarden.datasets.window import Window
from rfwarden.datasets.window_examples import window_examples
from rfwarden.dsp.augment import augment
from rfwarden.dsp.catch import Catch
from rfwarden.dsp.front_end import BurstFrontEnd, Example, WindowFrontEnd
from rfwarden.dsp.snippet import Baseband, cut_out, to_baseband
from rfwarden.recordings import Recording
from rfwarden.scan.pipeline import checked_stream
from rfwarden.scan.stream import Stream, checking_levels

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
            for index, catch in enumerate(_catches(stream)):
                if choice := choices.get(index):
                    snippet = cut_out(catch)
                    for copy in range(copies[choice.label]):
                        yield (
                            item,
                            choice.label,
                            front_end.example(to_baseband(augment(snippet, rng) if copy else snippet)),
                        )
        progress("Making examples", done + 1, len(items))


def _catches(stream: Stream) -> Iterator[Catch]:
    return (catch for caught in stream.catches() for catch in caught)


def _measured(recording: Recording) -> Iterator[tuple[Burst, Baseband]]:
    with checking_levels(recording) as meter:
        stream = Stream.of(recording, meter.add)
        yield from map(stream.measure, _catches(stream))


def _choose(items: Sequence[Labelled], rng: np.random.Generator, progress: Progress) -> list[dict[int, _Choice]]:
    """For each recording, the bursts that its labels mean, by their place in the detector's output."""
    with tempfile.TemporaryFile() as scratch:
        return _choose_among(items, Spill(scratch), rng, progress)


def _choose_among(
    items: Sequence[Labelled], regions: Spill, rng: np.random.Generator, progress: Progress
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
                    sample[slot : slot + 1] = [(region, index, burst, judge.example(baseband).signature)]
        by_region = defaultdict(list)
        for region, index, burst, signature in sample:
            by_region[region].append((index, burst, signature))
        for region, found in by_region.items():
            indices, bursts, signatures = zip(*found, strict=True)
            regions.append(
                Candidates(item.regions[region].label, np.stack(signatures), np.array([b.energy for b in bursts]))
            )
            members.append((number, indices, bursts))
        progress("Finding bursts", number + 1, len(items))
    choices: list[dict[int, _Choice]] = [{} for _ in items]
    for candidates, (number, indices, bursts), keep in zip(
        regions, members, select(regions) if regions else [], strict=True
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
