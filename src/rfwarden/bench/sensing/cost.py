"""The time that one burst takes. Simulated; run it on a quiet machine."""

import time

import numpy as np

from rfwarden.bench.experiment import Result, Setting
from rfwarden.dsp.front_end import BurstFrontEnd
from rfwarden.model.file import open_model
from rfwarden.model.recogniser import Recogniser
from rfwarden.scan.engine import BATCH
from rfwarden.scan.stream import Stream
from rfwarden.simulate.baseband import band_noise, gaussian_noise

_RATE_HZ = 56e6


def burst_cost(setting: Setting) -> Result:
    """Median milliseconds of one core for the cut, views, signature, network and verdict of one 1 ms burst.

    `batched` is its share of a batch of the size that a scan uses, and `alone` is a burst with no others.
    """
    rng = np.random.default_rng(3)
    recogniser = Recogniser(open_model("drones"))
    front_end = recogniser.model.manifest.front_end
    assert isinstance(front_end, BurstFrontEnd)
    costs: Result = {"batched": {}, "alone": {}}
    for width_hz in (0.3e6, 1e6, 2e6, 9e6, 18e6):
        samples, width = gaussian_noise(rng, 1 << 19), width_hz / _RATE_HZ
        samples[200_000:256_000] += band_noise(rng, 56_000, width, 0.2) * (100 * width) ** 0.5
        stream = Stream([samples], _RATE_HZ)
        catch = max((catch for caught in stream.catches() for catch in caught), key=lambda each: each.burst.energy)
        for name, count in (("batched", BATCH), ("alone", 1)):
            times_s = []
            for _ in range(setting.size(2, 60)):
                began = time.thread_time()
                examples = [front_end.example(stream.measure(catch)[1]) for _ in range(count)]
                recogniser.verdicts(recogniser.features(examples))
                times_s.append((time.thread_time() - began) / count)
            costs[name][f"{width_hz / 1e6:g} MHz"] = round(1e3 * float(np.median(times_s)), 2)
    return costs
