"""An endless busy scene."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from threading import Event

from rfwarden.live.sources.source import Chunk, Reading, Source
from rfwarden.recordings import Overrides
from rfwarden.simulate.busy import busy_scene
from rfwarden.simulate.scene import Scene

_DEFAULT_RATE_HZ, _DEFAULT_CENTER_HZ = 4e6, 2437e6
_SEED = 0
_LAP_S = 86_400.0
# A scene's noise has unit power. This leaves 48 dB for bursts of up to 30 dB, their peaks and their collisions.
_SCALE = 1 / 256
# Time lost to a slow stretch is made up only this far, so that the stream never rushes.
_CATCH_UP_S = 0.1


@dataclass(kw_only=True)
class Simulated(Source):
    scene: Scene
    clock: Callable[[], float] = time.monotonic

    def read(self, stop: Event) -> Reading:
        due = self.clock()
        for lap in itertools.count():
            for samples in replace(self.scene, duration_s=_LAP_S, seed=self.scene.seed + lap).blocks(
                self.block_samples
            ):
                now = self.clock()
                due = max(due + len(samples) / self.sample_rate_hz, now - _CATCH_UP_S)
                if stop.wait(due - now) if due > now else stop.is_set():
                    return
                yield Chunk.of(samples * _SCALE, self.center_frequency_hz)


def open_simulated(text: str, overrides: Overrides) -> Simulated:
    labels = [label.strip() for label in text.partition(":")[2].split(",") if label.strip()]
    rate_hz = overrides.sample_rate_hz or _DEFAULT_RATE_HZ
    center_hz = _DEFAULT_CENTER_HZ if overrides.center_frequency_hz is None else overrides.center_frequency_hz
    scene = busy_scene(_SEED, rate_hz, center_hz, labels=labels or None)
    return Simulated(name=text, sample_rate_hz=rate_hz, center_frequency_hz=center_hz, pace="real time", scene=scene)
