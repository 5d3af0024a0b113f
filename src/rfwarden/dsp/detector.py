"""The streaming burst detector."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.bursts import Burst, BurstSegment, Context, Notch
from rfwarden.dsp.detect.boxes import Box, gap_cycles, longest_gap_frames
from rfwarden.dsp.detect.brief import is_brief
from rfwarden.dsp.detect.cells import dc_offset, frame_size, power_frames
from rfwarden.dsp.detect.closeup import packets
from rfwarden.dsp.detect.collisions import Clearing, clearings, joined, without_fringes
from rfwarden.dsp.detect.floor import BLOCK_FRAMES, Floor, FloorTracker
from rfwarden.dsp.detect.search import search
from rfwarden.dsp.detect.shadows import Shadow

FALSE_ALARMS_PER_SAMPLE = 1e-9
# The stream is searched a stride at a time, and a signal is split after two strides.
STRIDE_S = 1.0
STRIDE_SAMPLES = 1 << 21
_GAIN_STEP_S = 0.05
_FLOOR_LIFE_S = 0.25  # fitting a floor costs a third of a quiet stride
_FEWEST_SAMPLES = 64


class Detector:
    """Finds bursts in complex samples. The result does not depend on how the stream is cut into blocks."""

    def __init__(self, sample_rate_hz: float, false_alarms: float = FALSE_ALARMS_PER_SAMPLE) -> None:
        self._rate_hz = sample_rate_hz
        self._false_alarms = false_alarms
        self._stride = min(max(round(STRIDE_S * sample_rate_hz), 1 << 15), STRIDE_SAMPLES)
        self._configure(self._stride)
        self._stride -= self._stride % (self._size * BLOCK_FRAMES)
        self._waiting: list[Samples] = []
        self._waiting_samples = 0
        self._samples = SampleBuffer()
        self._first_frame = 0
        self._dc = 0j
        self._reported: list[Shadow] = []

    def _configure(self, samples_seen: int) -> None:
        self._size = frame_size(self._rate_hz, samples_seen)
        self._frame_s = self._size / self._rate_hz
        step_frames = min(int(_GAIN_STEP_S / self._frame_s), self._stride // self._size // 2)
        self._tracker = FloorTracker(self._size, step_frames, int(_FLOOR_LIFE_S * self._rate_hz / self._stride))
        self._power = np.empty((0, self._size), np.float32)

    @property
    def longest_s(self) -> float:
        """A signal that lasts longer is reported in pieces of this length."""
        return 2 * self._stride / self._rate_hz

    @property
    def settled_s(self) -> float:
        """No burst that is still to come starts before this."""
        return self._first_frame * self._frame_s

    def feed(self, block: Samples) -> list[BurstSegment]:
        """Take the next samples, and return the bursts that are now known to be complete."""
        self._waiting.append(np.ascontiguousarray(block, np.complex64))
        self._waiting_samples += len(block)
        catches = []
        # A stride is held until one more sample comes, so that `finish` always has the last one.
        while self._waiting_samples > self._stride:
            catches += self._advance(self._stride, final=False)
        return catches

    def finish(self) -> list[BurstSegment]:
        """End the stream, and return the remaining bursts."""
        if not len(self._samples):
            if self._waiting_samples < _FEWEST_SAMPLES:
                return []
            self._configure(self._waiting_samples)
        return self._advance(self._waiting_samples, final=True)

    def _take(self, count: int) -> None:
        """Move `count` waiting samples into the window."""
        self._waiting_samples -= count
        while count:
            block = self._waiting.pop(0)
            self._samples.append(block[:count])
            if len(block) > count:
                self._waiting.insert(0, block[count:])
            count -= min(count, len(block))
        self._dc = dc_offset(self._samples)
        known = len(self._power)
        power = np.empty((len(self._samples) // self._size, self._size), np.float32)
        power[:known] = self._power
        power_frames(self._samples, self._size, power[known:], self._dc, known * self._size)
        self._power = power

    def _advance(self, count: int, final: bool) -> list[BurstSegment]:
        self._take(count)
        frames, stride = len(self._power), self._stride // self._size
        brief = final and not self._first_frame and is_brief(len(self._samples), self._rate_hz)
        floor = self._tracker.estimate(self._power, self._samples, final, brief)
        cells = floor.normalise(self._power)
        for shadow in self._reported:
            shadow.hide(cells)
        # The window's tail is searched again, as a faint burst there may only have begun.
        keep_from = frames - stride // 4
        sightings = joined(
            without_fringes(list(search(cells, floor, self._samples, self._frame_s, self._false_alarms)))
        )
        # Of a burst that may go on, only whole pieces of the longest length are reported now.
        open_ended = [
            not final and each.box.stop + max(longest_gap_frames(each.box, self._frame_s), stride // 16) >= frames
            for each in sightings
        ]
        deferred = [s.box for s, is_open in zip(sightings, open_ended, strict=True) if is_open]
        catches: list[BurstSegment] = []
        for sighting, clearing, is_open in zip(sightings, clearings(sightings), open_ended, strict=True):
            box = sighting.box
            stop = box.stop - box.frames % (2 * stride) if is_open else box.stop
            if is_open:
                keep_from = min(keep_from, stop if stop > box.start else stop - stride // 16)
            if not sighting.shadows and any(
                host.start <= box.start and host.low <= box.low < host.high for host in deferred
            ):
                continue  # a rider is found again with its host
            for start in range(box.start, stop, 2 * stride):
                piece = replace(box, start=start, stop=min(start + 2 * stride, stop))
                catches += self._catches(piece, sighting.excess, clearing, floor)
            if stop > box.start:
                self._reported += [
                    s.between(0, stop if is_open else frames) for s in sighting.shadows if s.first < stop
                ]
        self._drop(max(keep_from, 0) // BLOCK_FRAMES * BLOCK_FRAMES)
        return sorted(catches, key=lambda catch: (catch.burst.start_s, catch.burst.offset_hz))

    def _drop(self, frames: int) -> None:
        self._tracker.remember(self._power[:frames])
        self._reported = [
            shadow.between(frames, len(self._power))
            for shadow in self._reported
            if shadow.first + len(shadow.envelope) > frames
        ]
        self._samples.drop(frames * self._size)
        self._power = self._power[frames:]
        self._first_frame += frames

    def _catches(self, box: Box, excess: float, clearing: Clearing, floor: Floor) -> Iterator[BurstSegment]:
        size, rate_hz = self._size, self._rate_hz
        gain = float(floor.gain[box.start : box.stop].mean())
        noise = gain * float(np.median(floor.spectrum[box.columns(size)]))
        offset_hz = self._offset_hz(box)
        notches = tuple(
            Notch(
                (self._offset_hz(other) - offset_hz + rate_hz / 2) % rate_hz - rate_hz / 2,
                (other.bins + 1) / self._frame_s,
                power,
            )
            for other, power in clearing.intruders
        )
        gap = gap_cycles(box.bins / self._frame_s) * size / box.bins
        for start, stop in packets(self._samples, box, size, excess, gap, gain * float(floor.spectrum.mean())):
            burst = Burst(
                start_s=(self._first_frame * size + start) / rate_hz,
                duration_s=(stop - start) / rate_hz,
                offset_hz=offset_hz,
                bandwidth_hz=box.bins / self._frame_s,
                snr_db=10 * math.log10(excess),
            )
            first = max(start, clearing.start * size) if clearing.start > box.start else start
            last = min(stop, clearing.stop * size) if clearing.stop < box.stop else stop
            clear = self._samples[first:last] if last - first >= (stop - start) / 5 else self._samples[start:stop]
            at_ends = self._first_frame + box.start <= 1 or box.stop >= len(self._power) - 1
            context = Context(at_ends or box.frames * size == 2 * self._stride, clearing.crowd)
            yield BurstSegment(
                burst, clear, rate_hz, noise * (1 + min(clearing.interference, 2 * excess)), notches, self._dc, context
            )

    def _offset_hz(self, box: Box) -> float:
        return ((box.low + box.high - 1) / 2 % self._size / self._size - 0.5) * self._rate_hz
