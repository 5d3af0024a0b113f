"""The share of DroneID bursts that a whole scan decodes, against their SNR. The data is simulated."""

from itertools import product

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context, Result
from rfwarden.model.recogniser import bundled_recogniser
from rfwarden.scan.decoding import DECODERS
from rfwarden.scan.pipeline import Stream, scan_stream
from rfwarden.simulate.channel import AWGN, rician

_CENTRE_HZ, _PERIOD_S = 2431e6, 5e-3
_SNRS_DB = (-4, -3, -2, -1, 0, 3, 10)
_CASES = {
    "15.36 MS/s": ("droneid", 15.36e6, AWGN),
    "40 MS/s": ("droneid", 40e6, AWGN),
    "20 MS/s, eight symbols": ("droneid-8-symbol", 20e6, AWGN),
    "20 MS/s, fading with echoes": ("droneid", 20e6, rician(3, 100, (0, 0.3e-6, 1e-6))),
}


def decode_rate(context: Context) -> Result:
    """Measure the share of bursts whose serial number comes out, and count those that give any other identity."""
    rng, flight, devices, bursts = np.random.default_rng(4), sim.Flight(), context.size(1, 5), context.size(2, 20)
    cases = list(product(_CASES, _SNRS_DB if context.scale != "smoke" else _SNRS_DB[-1:]))
    decoded: Result = {name: {} for name in _CASES}
    wrong = 0
    for done, (name, snr_db) in enumerate(cases):
        (kind, rate_hz, channel), serials = _CASES[name], list[str | None]()
        for _ in range(devices):
            emitter = sim.broadcast(kind, flight, rng, _CENTRE_HZ, _PERIOD_S)
            duration_s, source = emitter.first_s + (bursts - 0.5) * _PERIOD_S, sim.Source(emitter, snr_db, channel)
            scene = sim.Scene(rate_hz, _CENTRE_HZ, duration_s, (source,), seed=emitter.seed)
            found = scan_stream(Stream(scene.blocks(), rate_hz), bundled_recogniser(), DECODERS)
            serials += [each.identity.serial for each in found if each.identity]
        decoded[name][str(snr_db)] = serials.count(flight.serial) / (devices * bursts)
        wrong += len(serials) - serials.count(flight.serial)
        context.progress("Levels", done + 1, len(cases))
    return {"bursts_each": devices * bursts, "decoded": decoded, "wrong_identities": wrong}
