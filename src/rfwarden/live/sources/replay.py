"""A recording, played at its real rate."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from threading import Event

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.live.sources.source import Chunk, Reading, Source
from rfwarden.recordings import Overrides, Recording, open_recording
from rfwarden.scan.stream import Stream


@dataclass(kw_only=True)
class Replay(Source):
    recording: Recording
    clock: Callable[[], float] = time.monotonic

    def read(self, stop: Event) -> Reading:
        started, step = self.clock(), 2 if self.recording.is_real else 1
        for first, samples in self._blocks(step):
            early_s = started + (first + len(samples)) / self.sample_rate_hz - self.clock()
            if stop.wait(early_s) if early_s > 0 else stop.is_set():
                return
            yield Chunk.of(samples, self.recording.center_at(step * first))

    def _blocks(self, step: int) -> Iterator[tuple[int, Samples]]:
        """With their first samples. None spans a change of tuning."""
        segments = self.recording.segments
        retunes = (
            -(-later.start_sample // step)
            for earlier, later in pairwise(segments)
            if later.center_frequency_hz != earlier.center_frequency_hz
        )
        retune = next(retunes, None)
        first, held = 0, np.empty(0, np.complex64)
        for block in Stream.of(self.recording).blocks:
            held = np.concatenate((held, block)) if len(held) else block
            while True:
                while retune is not None and retune <= first:
                    retune = next(retunes, None)
                count = self.block_samples if retune is None else min(self.block_samples, retune - first)
                if len(held) < count:
                    break
                yield first, held[:count]
                first, held = first + count, held[count:]
        if len(held):
            yield first, held


def open_replay(text: str, overrides: Overrides) -> Replay:
    recording = open_recording(Path(text), overrides)
    stream = Stream.of(recording)
    return Replay(
        name=text,
        sample_rate_hz=stream.sample_rate_hz,
        center_frequency_hz=recording.center_frequency_hz,
        offset_hz=stream.offset_hz,
        pace="real time",
        recording=recording,
    )
