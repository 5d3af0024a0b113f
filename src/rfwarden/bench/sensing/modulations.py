"""The bundled modulation model on the FDL paper's task. Simulated, from seeds that its training never used."""

from collections import Counter
from itertools import product

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.experiment import Result, Setting
from rfwarden.model.file import open_model
from rfwarden.model.recogniser import Recogniser
from rfwarden.scan.pipeline import scan_stream
from rfwarden.scan.stream import Stream

_SNRS_DB = range(-10, 21, 5)


def modulations(setting: Setting) -> Result:
    """A window takes the label with the most energy among its named bursts, or else noise."""
    recogniser = Recogniser(open_model("modulations"))
    trials = setting.size(1, 60)
    result: Result = {"windows_each": trials}
    for channel, fading in (("awgn", False), ("rayleigh", True)):
        right = np.zeros((len(_SNRS_DB), len(sim.FDL_CLASSES)))
        for done, ((row, snr_db), (column, label)) in enumerate(
            product(enumerate(_SNRS_DB), enumerate(sim.FDL_CLASSES))
        ):
            rng = np.random.default_rng([6, fading, row, column])
            for _ in range(trials):
                energy: Counter[str] = Counter(noise=0)
                stream = Stream([sim.fdl_window(label, snr_db, rng, fading)], sim.FDL_RATE_HZ)
                for detection in scan_stream(stream, recogniser):
                    if detection.verdict.label:
                        energy[detection.verdict.label] += round(detection.burst.energy)
                right[row, column] += (energy.most_common(1)[0][0] == label) / trials
            setting.progress(channel, done + 1, right.size)
        result[channel] = {
            "accuracy": right.mean().round(4),
            "by_snr_db": dict(zip(_SNRS_DB, right.mean(axis=1).round(3), strict=True)),
            "by_class": dict(zip(sim.FDL_CLASSES, right.mean(axis=0).round(3), strict=True)),
        }
    return result
