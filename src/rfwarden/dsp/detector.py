"""The streaming burst detector."""

import math
from dataclasses import dataclass, replace

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.core.burst import Burst
from rfwarden.dsp.boxes import Box, gap_frames
from rfwarden.dsp.cells import frame_size, power_frames
from rfwarden.dsp.floor import BLOCK_FRAMES, Floor, FloorTracker
from rfwarden.dsp.search import search
from rfwarden.dsp.shadows import Shadow

FALSE_ALARMS_PER_SAMPLE = 1e-9
# The stream is searched a stride at a time, and a signal is split after two strides.
_STRIDE_S = 1.0
_STRIDE_SAMPLES = 1 << 21
_GAIN_STEP_S = 0.05
_FEWEST_SAMPLES = 64


@dataclass(frozen=True)
class Catch:
    """A burst, with the whole band's samples from its start to its end."""

    burst: Burst
    samples: Samples
    sample_rate_hz: float
    noise_power: float
    """Of white noise over the whole band, with the density that the floor has at the burst."""


class Detector:
    """Finds bursts in complex samples. The result does not depend on how the stream is cut into blocks."""

    def __init__(self, sample_rate_hz: float, false_alarms: float = FALSE_ALARMS_PER_SAMPLE) -> None:
        self._rate_hz = sample_rate_hz
        self._false_alarms = false_alarms
        self._stride = min(max(round(_STRIDE_S * sample_rate_hz), 1 << 15), _STRIDE_SAMPLES)
        self._configure(self._stride)
        self._stride -= self._stride % (self._size * BLOCK_FRAMES)
        self._waiting: list[Samples] = []
        self._waiting_samples = 0
        self._samples: Samples = np.empty(0, np.complex64)
        self._first_frame = 0
        self._reported: list[Shadow] = []

    def _configure(self, samples_seen: int) -> None:
        self._size = frame_size(self._rate_hz, samples_seen)
        self._frame_s = self._size / self._rate_hz
        step_frames = min(int(_GAIN_STEP_S / self._frame_s), self._stride // self._size // 2)
        self._tracker = FloorTracker(self._size, step_frames)
        self._power = np.empty((0, self._size), np.float32)

    @property
    def longest_s(self) -> float:
        """A signal that lasts longer is reported in pieces of this length."""
        return 2 * self._stride / self._rate_hz

    def feed(self, block: Samples) -> list[Catch]:
        """Take the next samples, and return the bursts that are now known to be complete."""
        self._waiting.append(block.astype(np.complex64, copy=False))
        self._waiting_samples += len(block)
        catches = []
        # A stride is held until one more sample comes, so that `finish` always has the last one.
        while self._waiting_samples > self._stride:
            catches += self._advance(self._stride, final=False)
        return catches

    def finish(self) -> list[Catch]:
        """End the stream, and return the remaining bursts."""
        if not len(self._samples):
            if self._waiting_samples < _FEWEST_SAMPLES:
                return []
            self._configure(self._waiting_samples)
        return self._advance(self._waiting_samples, final=True)

    def _take(self, count: int) -> None:
        """Move `count` waiting samples into the window."""
        taken = []
        self._waiting_samples -= count
        while count:
            block = self._waiting.pop(0)
            taken.append(block[:count])
            if len(block) > count:
                self._waiting.insert(0, block[count:])
            count -= len(taken[-1])
        self._samples = np.concatenate([self._samples, *taken])
        known = len(self._power)
        power = np.empty((len(self._samples) // self._size, self._size), np.float32)
        power[:known] = self._power
        power_frames(self._samples[known * self._size :], self._size, power[known:])
        self._power = power

    def _advance(self, count: int, final: bool) -> list[Catch]:
        self._take(count)
        frames, stride = len(self._power), self._stride // self._size
        floor = self._tracker.estimate(self._power, self._samples, final)
        cells = floor.normalise(self._power)
        for shadow in self._reported:
            shadow.hide(cells)
        # The window's tail is searched again, as a faint burst there may only have begun.
        keep_from = frames - stride // 4
        catches = []
        for sighting in search(cells, floor, self._samples, self._frame_s, self._false_alarms):
            box = sighting.shadow.box
            complete = final or box.stop + max(gap_frames(box.bins, self._frame_s), stride // 16) < frames
            stop = box.stop if complete else box.stop - box.frames % (2 * stride)
            for start in range(box.start, stop, 2 * stride):
                catches.append(
                    self._catch(replace(box, start=start, stop=min(start + 2 * stride, stop)), sighting.excess, floor)
                )
            if stop > box.start:
                self._reported.append(sighting.shadow.between(0, frames if complete else stop))
            if not complete:
                keep_from = min(keep_from, stop if stop > box.start else stop - stride // 16)
        self._drop(max(keep_from, 0) // BLOCK_FRAMES * BLOCK_FRAMES)
        return sorted(catches, key=lambda catch: (catch.burst.start_s, catch.burst.offset_hz))

    def _drop(self, frames: int) -> None:
        self._tracker.remember(self._power[:frames])
        self._reported = [
            shadow.between(frames, len(self._power))
            for shadow in self._reported
            if shadow.first + len(shadow.envelope) > frames
        ]
        self._samples, self._power = self._samples[frames * self._size :], self._power[frames:]
        self._first_frame += frames

    def _catch(self, box: Box, excess: float, floor: Floor) -> Catch:
        centre = ((box.low + box.high - 1) / 2 % self._size) / self._size - 0.5
        burst = Burst(
            start_s=(self._first_frame + box.start) * self._frame_s,
            duration_s=box.frames * self._frame_s,
            offset_hz=centre * self._rate_hz,
            bandwidth_hz=box.bins / self._frame_s,
            snr_db=10 * math.log10(excess),
        )
        noise = np.median(floor.spectrum[box.columns(self._size)]) * floor.gain[box.start : box.stop].mean()
        return Catch(burst, self._samples[box.start * self._size : box.stop * self._size], self._rate_hz, float(noise))
