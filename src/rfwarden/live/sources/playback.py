"""A recording as a source, played in real time."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from threading import Event

from rfwarden.core.arrays import Samples
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.live.sources.source import Chunk, Missing, Reading, Source
from rfwarden.recordings import Overrides, Recording, open_recording
from rfwarden.recordings.clips import as_on_air
from rfwarden.scan.pipeline import Stream


@dataclass(kw_only=True)
class Replay(Source):
    recording: Recording
    clock: Callable[[], float] = time.monotonic

    def read(self, stop: Event) -> Reading:
        """Yield the recording's blocks. A gap in it counts as missing samples, and is not waited for."""
        due, recording, step = self.clock(), self.recording, 2 if self.recording.is_real else 1
        for start, end in pairwise((0, *recording.gaps, recording.samples)):
            if start:
                lost_s = recording.lost_before_s(start) - recording.lost_before_s(start - 1)
                yield Missing(round(lost_s * self.sample_rate_hz))
            run = recording.part(start, end)
            for first, samples in self._blocks(run, step):
                due += len(samples) / self.sample_rate_hz
                if stop.wait(early_s) if (early_s := due - self.clock()) > 0 else stop.is_set():
                    return
                yield Chunk.of(samples, run.center_at(step * first))

    def _blocks(self, run: Recording, step: int) -> Iterator[tuple[int, Samples]]:
        """Yield each block with the number of its first sample. No block spans a change of tuning."""
        segments = run.segments
        retunes = (
            -(-later.start_sample // step)
            for earlier, later in pairwise(segments)
            if later.center_frequency_hz != earlier.center_frequency_hz
        )
        retune = next(retunes, None)
        held = SampleBuffer()
        for block in Stream.of(run).blocks:
            held.append(block)
            while True:
                while retune is not None and retune <= held.first:
                    retune = next(retunes, None)
                count = self.block_samples if retune is None else min(self.block_samples, retune - held.first)
                if len(held) < count:
                    break
                yield held.first, held[:count]
                held.drop(count)
        if len(held):
            yield held.first, held[:]


def open_replay(text: str, overrides: Overrides) -> Replay:
    recording = as_on_air(open_recording(Path(text), overrides))
    stream = Stream.of(recording)
    return Replay(
        name=text,
        sample_rate_hz=stream.sample_rate_hz,
        center_frequency_hz=recording.center_frequency_hz,
        offset_hz=stream.offset_hz,
        pace="real time",
        recording=recording,
    )
