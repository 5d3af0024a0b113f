"""A recording as a stream of IQ, and the bursts in it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from rfwarden.core.arrays import Samples
from rfwarden.core.burst import Burst
from rfwarden.dsp.analytic import RealToComplex
from rfwarden.dsp.catch import Catch
from rfwarden.dsp.detector import Detector
from rfwarden.dsp.snippet import Baseband, cut_out, to_baseband
from rfwarden.recordings import Recording


@dataclass(frozen=True)
class Stream:
    blocks: Iterable[Samples]
    sample_rate_hz: float
    offset_hz: float = 0.0
    """Where the middle of the stream's band lies, from the recording's centre."""

    @classmethod
    def of(cls, recording: Recording) -> "Stream":
        if not recording.is_real:
            return cls(recording.blocks(), recording.sample_rate_hz)
        return cls(_as_complex(recording), recording.sample_rate_hz / 2, recording.sample_rate_hz / 4)

    def catches(self) -> Iterator[list[Catch]]:
        """The bursts of each stretch of the stream, as soon as they are complete."""
        detector = Detector(self.sample_rate_hz)
        for block in self.blocks:
            if caught := detector.feed(block):
                yield caught
        yield detector.finish()

    def measure(self, catch: Catch) -> tuple[Burst, Baseband]:
        baseband = to_baseband(cut_out(catch))
        burst = refined(catch.burst, baseband, self.sample_rate_hz)
        return replace(burst, offset_hz=burst.offset_hz + self.offset_hz), baseband


def refined(box: Burst, baseband: Baseband, sample_rate_hz: float) -> Burst:
    """The burst with its own centre, width and SNR in place of the detector's coarse ones."""
    if baseband.snr_db < min(box.snr_db - 6, -8):  # nothing was left to measure, so the box stands
        return box
    offset_hz = (box.offset_hz + baseband.centre_hz + sample_rate_hz / 2) % sample_rate_hz - sample_rate_hz / 2
    return replace(box, offset_hz=offset_hz, bandwidth_hz=baseband.occupied_hz, snr_db=baseband.snr_db)


def _as_complex(recording: Recording) -> Iterator[Samples]:
    converter = RealToComplex()
    for block in recording.blocks():
        yield converter.feed(block)
    yield converter.finish()
