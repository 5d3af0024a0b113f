"""A simulated radio: it hears the simulator's emitters at whatever frequency it is tuned to.

Only packets that reach into the tuned band are made. The floor and the DC offset differ from one tuning to the next,
as a real receiver's do. The simulator is slow to import, so that waits until one is opened.
"""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from threading import Event
from typing import TYPE_CHECKING

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.core.video_channels import ANALOGUE_VIDEO
from rfwarden.live.bands import BANDS
from rfwarden.live.sources.radio import Radio, Receiver, Tuned
from rfwarden.recordings import Overrides

if TYPE_CHECKING:
    from rfwarden.simulate import Packet, Source
    from rfwarden.simulate.resample import ChunkReader

_DEFAULT_RATE_HZ, _DEFAULT_CENTER_HZ = 4e6, 2437e6
_SEED = 0
# The noise has unit power. This leaves 45 dB for bursts of up to 30 dB, their peaks and their collisions.
_SCALE = 1 / 256
_FLOOR_SPREAD_DB, _LARGEST_DC = 3.0, 0.5  # to each side; and over the noise's amplitude
_ENDLESS_S = 1e9
# Time lost to a slow stretch is made up only this far, so that the stream never rushes.
_CATCH_UP_S = 0.1
_REGION_HZ = 200e6  # outside the named bands, each stretch of this width has emitters of its own


class _Transmissions:
    """One emitter's packets, as time passes."""

    def __init__(self, source: "Source") -> None:
        self.source, self._packets = source, source.emitter.packets()
        self._next = next(self._packets, None)
        self._on: list[Packet] = []
        self.heard: dict[int, tuple[int, ChunkReader]] = {}
        """For each packet that is being received, by its seed: the sample at which its samples begin, and those."""

    def during(self, start_s: float, end_s: float) -> "list[Packet]":
        while self._next and self._next.start_s < end_s:
            self._on.append(self._next)
            self._next = next(self._packets, None)
        self._on = [each for each in self._on if each.end_s > start_s]
        self.heard = {each.seed: self.heard[each.seed] for each in self._on if each.seed in self.heard}
        return self._on


class _SimulatedReceiver(Receiver):
    def __init__(self, radio: "Simulated", stop: Event) -> None:
        self._radio, self._rate_hz, self._stop = radio, radio.sample_rate_hz, stop
        self._rng, self._due = np.random.default_rng(radio.seed), radio.clock()
        self._emitters = [_Transmissions(each) for each in radio.sources if not (radio.schedule and radio.populate)]
        self._regions: set[float] = set()
        self._sample = self._stale = 0
        self._centre_hz, self._gain, self._dc = 0.0, 1.0, 0j

    def tune(self, center_frequency_hz: float, backoff_db: float) -> Tuned:
        radio, self._centre_hz = self._radio, center_frequency_hz
        if radio.schedule and radio.populate and (region_hz := _region_hz(center_frequency_hz)) not in self._regions:
            self._regions.add(region_hz)
            self._emitters += map(_Transmissions, radio.populate(region_hz))
        level, real, imaginary = np.random.default_rng(abs(round(center_frequency_hz))).uniform(-1, 1, 3).tolist()
        self._gain = _SCALE * 10 ** ((level * _FLOOR_SPREAD_DB - backoff_db) / 20)
        self._dc = _LARGEST_DC * complex(real, imaginary)
        for each in self._emitters:
            each.heard.clear()
        self._stale = round(radio.settling_s * self._rate_hz) if self._sample else 0
        return Tuned(center_frequency_hz, self._stale)

    def receive(self, space: memoryview) -> int:
        samples = np.frombuffer(space, np.complex64)
        if self._stale:
            samples = samples[: self._stale]
            samples[:], self._stale = 0, self._stale - len(samples)
        else:
            np.multiply(self._air(len(samples)), self._gain, out=samples)
        self._sample += len(samples)
        if self._radio.pace == "real time":
            now = self._radio.clock()
            self._due = max(self._due + len(samples) / self._rate_hz, now - _CATCH_UP_S)
            if self._due > now:
                self._stop.wait(self._due - now)
        return samples.nbytes

    def close(self) -> None:
        self._emitters.clear()

    def _air(self, count: int) -> Samples:
        from rfwarden.simulate.baseband import pooled_noise
        from rfwarden.simulate.resample import ChunkReader

        first, rate_hz, air = self._sample, self._rate_hz, pooled_noise(self._rng, count)
        for emitter in self._emitters:
            for packet in emitter.during(first / rate_hz, (first + count) / rate_hz):
                offset_hz = packet.frequency_hz - self._centre_hz
                if not packet.reaches(rate_hz, offset_hz):
                    continue
                if packet.seed not in emitter.heard:
                    # What was sent before the radio came is not made: the rest stands for a packet of its own.
                    begins = max(round(packet.start_s * rate_hz), first)
                    left_s = min(packet.end_s - begins / rate_hz, _ENDLESS_S)
                    rest = replace(packet, duration_s=left_s, seed=packet.seed + begins)
                    emitter.heard[packet.seed] = begins, ChunkReader(rest.chunks(rate_hz, offset_hz))
                begins, reader = emitter.heard[packet.seed]
                low, high = max(begins, first), math.ceil(min(packet.end_s * rate_hz, first + count))
                part = reader.read(low - begins, max(high, low) - begins)
                part *= math.sqrt(10 ** (emitter.source.snr_db / 10) * packet.bandwidth_hz / rate_hz)
                air[low - first : low - first + len(part)] += part
        air += self._dc
        return air


@dataclass(kw_only=True)
class Simulated(Radio):
    """A radio that hears `sources`, without their fading. With the pace `reader` it runs as fast as it is read."""

    sources: "Sequence[Source]"
    populate: "Callable[[float], Iterable[Source]] | None" = None
    """Draws the emitters of the band around a frequency. A sweep hears those in place of `sources`."""
    seed: int = _SEED
    clock: Callable[[], float] = time.monotonic
    ranges_hz: tuple[tuple[float, float], ...] = ((0.0, math.inf),)
    usable_share: float = 0.8
    settling_s: float = 0.01

    def connect(self, stop: Event) -> Receiver:
        return _SimulatedReceiver(self, stop)


def _region_hz(frequency_hz: float) -> float:
    """Return the middle of the nearest named band or, far from those, of the frequency's own stretch."""
    band = min(BANDS, key=lambda each: max(each.low_hz - frequency_hz, frequency_hz - each.high_hz))
    if band.low_hz - _REGION_HZ / 10 < frequency_hz < band.high_hz + _REGION_HZ / 10:
        return (band.low_hz + band.high_hz) / 2
    return (frequency_hz // _REGION_HZ + 0.5) * _REGION_HZ


def open_simulated(text: str, overrides: Overrides) -> Simulated:
    from rfwarden.simulate import LINKS, busy_scene

    labels = [label.strip() for label in text.partition(":")[2].split(",") if label.strip()]
    rate_hz = overrides.sample_rate_hz or _DEFAULT_RATE_HZ
    center_hz = _DEFAULT_CENTER_HZ if overrides.center_frequency_hz is None else overrides.center_frequency_hz

    def populate(middle_hz: float) -> "Sequence[Source]":
        if not labels and middle_hz < 5e9:
            return busy_scene(_SEED, rate_hz, middle_hz).sources
        wanted = labels or [ANALOGUE_VIDEO, "wifi"]
        here = [each for each in wanted if each not in LINKS or LINKS[each].distance_hz(middle_hz) < rate_hz / 2]
        return busy_scene(_SEED, rate_hz, middle_hz, labels=here).sources

    sources = busy_scene(_SEED, rate_hz, center_hz, labels=labels or None).sources
    return Simulated(
        name=text,
        sample_rate_hz=rate_hz,
        center_frequency_hz=center_hz,
        pace="real time",
        sources=sources,
        populate=populate,
    )
