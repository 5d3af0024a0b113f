"""Emitters that are defined only by their modulation."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rfwarden.simulate.choices import draw_seed, log_uniform, pick, require_choice, require_positive
from rfwarden.simulate.emitter import Emitter, Waveform
from rfwarden.simulate.schedules import Continuous, Sporadic, draw_ism_frequency_hz
from rfwarden.simulate.transmitter import Transmitter
from rfwarden.simulate.waveforms.fsk import Fsk
from rfwarden.simulate.waveforms.linear import Linear
from rfwarden.simulate.waveforms.ofdm import Ofdm
from rfwarden.simulate.waveforms.pulses import Shape

_ORDERS = {"bpsk": 2, "qpsk": 4, "16-qam": 16, "64-qam": 64}


@dataclass(frozen=True)
class Modulation:
    label: str
    modes: tuple[str, ...]
    build: Callable[[np.random.Generator, str, float, bool], Waveform]
    """Takes a generator, a mode, the symbol rate and whether the signal is continuous."""

    def draw(
        self,
        rng: np.random.Generator,
        mode: str | None = None,
        *,
        symbol_rate_hz: float | None = None,
        continuous: bool | None = None,
    ) -> Emitter:
        """What is left as None is drawn. OFDM's symbol rate is its carriers times their spacing."""
        mode = pick(rng, self.modes) if mode is None else mode
        rate_hz = log_uniform(rng, 50e3, 5e6) if symbol_rate_hz is None else symbol_rate_hz
        continuous = rng.random() < 0.4 if continuous is None else continuous
        require_choice("mode", mode, self.modes)
        require_positive(symbol_rate_hz=rate_hz)
        waveform = self.build(rng, mode, rate_hz, continuous)
        frequency_hz = draw_ism_frequency_hz(rng)
        # Small transmitters drive PSK close to saturation. QAM and OFDM would not survive that.
        backoff_db = pick(rng, (None, rng.uniform(1 if self.label in ("bpsk", "qpsk") else 8, 15)))
        transmitter = Transmitter(backoff_db=backoff_db)
        if continuous:
            return Continuous(self.label, mode, waveform, frequency_hz, draw_seed(rng), transmitter)
        fewest = 4 * waveform.carriers if isinstance(waveform, Ofdm) else 200
        duration_s = log_uniform(rng, fewest, max(6000, 3 * fewest)) / rate_hz
        transmitter = replace(transmitter, ramp_s=rng.uniform(0.5, 4) / rate_hz)
        durations_s, gap_s = (duration_s, 1.5 * duration_s), duration_s * rng.uniform(1, 8)
        return Sporadic(self.label, mode, waveform, frequency_hz, durations_s, gap_s, draw_seed(rng), transmitter)


def _linear(rng: np.random.Generator, mode: str, symbol_rate_hz: float, continuous: bool) -> Waveform:
    pulses: list[tuple[Shape, float]] = [
        ("root-raised-cosine", rng.uniform(0.2, 0.5)),
        ("root-raised-cosine", rng.uniform(0.2, 0.5)),
        ("root-raised-cosine", rng.uniform(0.5, 1.0)),
        ("raised-cosine", rng.uniform(0.2, 1.0)),
        ("rectangular", log_uniform(rng, 0.55, 2.0)),
    ]
    shape, parameter = pick(rng, pulses)
    preamble = 0 if continuous else pick(rng, (0, 16, 32, 64))
    return Linear(symbol_rate_hz, _ORDERS[mode], shape, round(parameter, 2), preamble)


def _fsk(rng: np.random.Generator, mode: str, symbol_rate_hz: float, continuous: bool) -> Waveform:
    levels = 2 if mode == "2-fsk" else 4
    # Most real links keep to an index near 0.5.
    index = pick(rng, (0.5, log_uniform(rng, 0.3, 1), log_uniform(rng, 0.3, 4), log_uniform(rng, 1, 4)))
    preamble = () if continuous else (levels - 1, 1 - levels) * pick(rng, (0, 4, 16, 32))
    gaussian_bt = pick(rng, (None, None, 0.3, 0.5, 0.5, 1.0))
    return Fsk(symbol_rate_hz, index, gaussian_bt, levels, preamble, whitened=rng.random() < 0.8)


def _ofdm(rng: np.random.Generator, mode: str, symbol_rate_hz: float, continuous: bool) -> Waveform:
    fft_size = 64 << int(rng.integers(6))
    carriers = int(fft_size * rng.uniform(0.55, 0.9)) | 1
    prefix = fft_size // pick(rng, (4, 4, 8, 14, 16, 32))
    return Ofdm(
        symbol_rate_hz / carriers,
        fft_size,
        carriers,
        prefix,
        order=pick(rng, (2, 4, 4, 16, 64)),
        pilot_step=pick(rng, (0, 6, 8, 12, 14)),
        pilot_stagger=pick(rng, (0, 3)),
        pilot_gain=pick(rng, (1.0, 4 / 3)),
        null_dc=rng.random() < 0.75,
        training_symbols=0 if continuous else pick(rng, (0, 1, 2)),
        taper=pick(rng, (0, prefix // 8, prefix // 4)),
    )


MODULATIONS = {
    modulation.label: modulation
    for modulation in (
        Modulation("bpsk", ("bpsk",), _linear),
        Modulation("qpsk", ("qpsk",), _linear),
        Modulation("qam", ("16-qam", "64-qam"), _linear),
        Modulation("ofdm", ("ofdm",), _ofdm),
        Modulation("fsk", ("2-fsk", "4-fsk"), _fsk),
    )
}
