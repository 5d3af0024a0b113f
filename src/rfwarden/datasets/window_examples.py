"""Examples from the windows of a research set, in one pass.

A window's label names its drone, but not which burst is the drone's. Where the set's SNR is highest, it is the
strongest. Windows of noise show what else is on the air; without any, the weaker bursts of the clear windows do.
A burst is kept if it is more like the first than the second. The bursts in windows of noise are a class too.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from rfwarden.core.arrays import Floats
from rfwarden.core.burst import Burst
from rfwarden.core.progress import Progress
from rfwarden.datasets.labelled import Labelled
from rfwarden.datasets.window import NOISE, Window
from rfwarden.dsp.augment import augment
from rfwarden.dsp.catch import Catch
from rfwarden.dsp.front_end import BurstFrontEnd, Example, WindowFrontEnd
from rfwarden.dsp.snippet import cut_out, to_baseband
from rfwarden.dsp.windows import WINDOW_SAMPLES, windows
from rfwarden.scan.pipeline import checked_stream
from rfwarden.scan.stream import Stream

_GUIDE_WINDOWS = 128  # of each label
_BACKGROUND_BURSTS = 512
_CLEAR_DB = 10  # the drone then has ten times the power of all else together
_MOST_EACH = 4  # examples of one window, before augmented copies; version 2 would otherwise fill a disk
_JUDGE = BurstFrontEnd()

_Found = tuple[Catch, Burst, Example]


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
        background = list(islice((e.signature for item in quiet for _, _, e in _bursts(item)), _BACKGROUND_BURSTS))
        self._own: dict[str, Floats] = {}
        for label, each in by_label.items():
            least_db = min(_CLEAR_DB, max(map(_snr_db, each)))
            clear = [item for item in each if _snr_db(item) >= least_db]
            spread = clear[:: -(-len(clear) // _GUIDE_WINDOWS)]
            found = [[e.signature for _, _, e in islice(_bursts(item), 1 if quiet else None)] for item in spread]
            self._own[label] = np.array([bursts[0] for bursts in found if bursts])
            background += [signature for bursts in found for signature in bursts[1:]]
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


def _distance(example: Example, signatures: Floats) -> float:
    return float(((signatures - example.signature) ** 2).sum(axis=1).min())


def _bursts(item: Labelled) -> Iterator[_Found]:
    """Strongest first."""
    stream = Stream.of(item.recording)
    for catch in sorted((c for caught in stream.catches() for c in caught), key=lambda c: -c.burst.energy):
        burst, baseband = stream.measure(catch)
        yield catch, burst, _JUDGE.example(baseband)


def _copies(found: list[_Found], front_end: BurstFrontEnd, wanted: int, rng: np.random.Generator) -> Iterator[Example]:
    for catch, _, judged in found:
        yield judged if front_end == _JUDGE else front_end.example(to_baseband(cut_out(catch)))
        for _ in range(-(-wanted // len(found)) - 1):
            yield front_end.example(to_baseband(augment(cut_out(catch), rng)))


def _stretches(stream: Stream, bursts: list[Burst] | None) -> Iterator[Example]:
    """The paper's windows that hold the middle of one of these bursts; without a list, the first few."""
    middles_s = [burst.start_s + burst.duration_s / 2 for burst in bursts or ()]
    held = (
        example
        for window, example in windows(stream.blocks, stream.sample_rate_hz)
        if bursts is None or any(window.start_s <= middle_s < window.end_s for middle_s in middles_s)
    )
    return islice(held, _MOST_EACH)
