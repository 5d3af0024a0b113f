"""A recording as a stream of IQ, and the bursts in it."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from numpy.typing import NDArray

from rfwarden.core.arrays import Samples
from rfwarden.core.burst import Burst
from rfwarden.core.text import printable
from rfwarden.dsp.analytic import RealToComplex
from rfwarden.dsp.catch import Catch
from rfwarden.dsp.detector import Detector
from rfwarden.dsp.front_end import Example
from rfwarden.dsp.levels import LevelMeter
from rfwarden.dsp.snippet import Baseband, cut_out, to_baseband
from rfwarden.dsp.windows import windows
from rfwarden.recordings import Recording

_log = logging.getLogger("rfwarden.recordings")

OnBlock = Callable[[NDArray[Any]], object]
"""Called with each block of a recording as it is read: complex64, or float32 if its samples are real."""


@dataclass(frozen=True)
class Stream:
    """Its times count the stored samples, and so leave out any gaps."""

    blocks: Iterable[Samples]
    sample_rate_hz: float
    offset_hz: float = 0.0
    """Where the middle of the stream's band lies, from the recording's centre."""
    gaps: Sequence[int] = ()
    """The first sample after each gap, in order."""

    @classmethod
    def of(cls, recording: Recording, on_block: OnBlock | None = None) -> "Stream":
        blocks, rate_hz = _blocks(recording, on_block), recording.sample_rate_hz
        if not recording.is_real:
            return cls(blocks, rate_hz, gaps=recording.gaps)
        return cls(_as_complex(blocks), rate_hz / 2, rate_hz / 4, [-(-gap // 2) for gap in recording.gaps])

    def runs(self) -> Iterator[tuple[float, Iterator[Samples]]]:
        """Yield the start time and the blocks of each run of samples between gaps. Read each run before the next."""
        for first, pieces in groupby(self._split_at_gaps(), key=lambda piece: piece[0]):
            yield first / self.sample_rate_hz, (block for _, block in pieces)

    def _split_at_gaps(self) -> Iterator[tuple[int, Samples]]:
        """Yield the samples in pieces, each with the first sample of its run."""
        position = 0
        for block in self.blocks:
            while len(block):
                passed = bisect_right(self.gaps, position)
                count = min(len(block), self.gaps[passed] - position) if passed < len(self.gaps) else len(block)
                yield self.gaps[passed - 1] if passed else 0, block[:count]
                block, position = block[count:], position + count

    def catches(self) -> Iterator[list[Catch]]:
        """The bursts of each stretch of the stream, as soon as they are complete. None spans a gap."""
        for start_s, blocks in self.runs():
            for caught in _detected(blocks, Detector(self.sample_rate_hz)):
                yield [replace(catch, burst=_delayed(catch.burst, start_s)) for catch in caught]

    def windows(self) -> Iterator[tuple[Burst, Example]]:
        """Each whole window of the paper's front end. None spans a gap."""
        for start_s, blocks in self.runs():
            for window, example in windows(blocks, self.sample_rate_hz):
                yield _delayed(window, start_s), example

    def measure(self, catch: Catch) -> tuple[Burst, Baseband]:
        baseband = to_baseband(cut_out(catch))
        burst = refined(catch.burst, baseband, self.sample_rate_hz)
        return replace(burst, offset_hz=burst.offset_hz + self.offset_hz), baseband


@contextmanager
def checking_levels(recording: Recording) -> Iterator[LevelMeter]:
    """Give a meter for the recording's blocks, and then log a warning for each fault that it found."""
    meter = LevelMeter(recording.sample_rate_hz)
    yield meter
    for fault, message in meter.warnings().items():
        _log.warning("%s", printable(f"{recording.path}: {message}"), extra={"fault": fault, "path": recording.path})


def refined(box: Burst, baseband: Baseband, sample_rate_hz: float) -> Burst:
    """The burst with its own centre, width and SNR in place of the detector's coarse ones."""
    if baseband.snr_db < min(box.snr_db - 6, -8):  # nothing was left to measure, so the box stands
        return box
    offset_hz = (box.offset_hz + baseband.centre_hz + sample_rate_hz / 2) % sample_rate_hz - sample_rate_hz / 2
    return replace(box, offset_hz=offset_hz, bandwidth_hz=baseband.occupied_hz, snr_db=baseband.snr_db)


def _detected(blocks: Iterable[Samples], detector: Detector) -> Iterator[list[Catch]]:
    for block in blocks:
        if caught := detector.feed(block):
            yield caught
    yield detector.finish()


def _delayed(burst: Burst, delay_s: float) -> Burst:
    return replace(burst, start_s=burst.start_s + delay_s)


def _blocks(recording: Recording, on_block: OnBlock | None) -> Iterator[NDArray[Any]]:
    for block in recording.blocks():
        if on_block:
            on_block(block)
        yield block


def _as_complex(blocks: Iterable[NDArray[Any]]) -> Iterator[Samples]:
    converter = RealToComplex()
    for block in blocks:
        yield converter.feed(block)
    yield converter.finish()
