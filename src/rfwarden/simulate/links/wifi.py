"""A Wi-Fi network on one 20 MHz channel: frames of every length, each followed by its acknowledgement."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rfwarden.simulate.choices import draw_seed, log_uniform, pick
from rfwarden.simulate.emitter import Emitter, EmitterKind, Packet, Waveform
from rfwarden.simulate.schedules import crystal_error
from rfwarden.simulate.transmitter import Transmitter, draw_linear_transmitter
from rfwarden.simulate.waveforms.pulses import Shape
from rfwarden.simulate.waveforms.wifi import WifiDsss, WifiOfdm

# From IEEE 802.11: the gap before an acknowledgement (with the signal extension for OFDM), and its size.
_OFDM_GAP_S, _DSSS_GAP_S, _ACK_BYTES = 16e-6, 10e-6, 14
_SHORTEST_IDLE_S = 50e-6

_Frame = tuple[str, Waveform, float]


@dataclass(frozen=True)
class WifiNetwork:
    label: str
    mode: str
    frequency_hz: float
    mean_idle_s: float
    ofdm: WifiOfdm
    dsss: WifiDsss
    transmitter: Transmitter
    seed: int

    def packets(self) -> Iterator[Packet]:
        rng = np.random.default_rng(self.seed)
        time_s = 0.0
        while True:
            time_s += _SHORTEST_IDLE_S + rng.exponential(self.mean_idle_s)
            exchange = self._ofdm_exchange(rng) if self.mode == "ofdm" else self._dsss_exchange(rng)
            # Broadcasts go unacknowledged.
            for mode, waveform, duration_s in exchange[: pick(rng, (1, 2))]:
                yield Packet(time_s, duration_s, self.frequency_hz, mode, waveform, draw_seed(rng), self.transmitter)
                time_s += duration_s + (_OFDM_GAP_S if self.mode == "ofdm" else _DSSS_GAP_S)

    def _ofdm_exchange(self, rng: np.random.Generator) -> list[_Frame]:
        modern = rng.random() < 0.55
        order = pick(rng, (2, 4, 16, 64, 64, 256) if modern else (2, 4, 16, 64))
        data = replace(self.ofdm, order=order, high_throughput=modern, short_guard=modern and rng.random() < 0.4)
        # Up to 1,500 bytes at 6 Mb/s, or an aggregate of 5 ms.
        symbols = round(log_uniform(rng, 4, 1250 if modern else 510))
        # An acknowledgement at 6, 12 or 24 Mb/s, or a block acknowledgement at 24.
        ack_order, ack_symbols = pick(rng, ((2, 6), (4, 3), (16, 2), (16, 3)))
        ack = replace(self.ofdm, order=ack_order)
        return [("ofdm", data, data.duration_s(symbols)), ("ofdm", ack, ack.duration_s(ack_symbols))]

    def _dsss_exchange(self, rng: np.random.Generator) -> list[_Frame]:
        speed = pick(rng, (1, 1, 2) if self.mode == "dsss" else (5.5, 11))
        data = replace(self.dsss, megabits_per_s=speed, short_preamble=speed > 1 and rng.random() < 0.5)
        size = round(log_uniform(rng, 28, 450) if self.mode == "dsss" else log_uniform(rng, 80, 1536))
        ack = replace(data, megabits_per_s=min(speed, 2))
        return [(self.mode, data, data.duration_s(size)), ("dsss", ack, ack.duration_s(_ACK_BYTES))]


def _wifi(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    channel = pick(rng, (1, 6, 11, int(rng.integers(1, 14))))
    pulses: list[tuple[Shape, float]] = [
        ("gaussian", round(rng.uniform(0.4, 0.7), 2)),
        ("rectangular", round(rng.uniform(0.55, 0.85), 2)),
        ("root-raised-cosine", round(rng.uniform(0.35, 0.9), 2)),
    ]
    shape, parameter = pick(rng, pulses)
    return WifiNetwork(
        label,
        mode,
        frequency_hz=(2407e6 + 5e6 * channel) * crystal_error(rng),
        mean_idle_s=log_uniform(rng, 2e-3, 20e-3),
        ofdm=WifiOfdm(taper=pick(rng, (0, 2, 4, 6))),
        dsss=WifiDsss(shape=shape, shape_parameter=parameter),
        transmitter=draw_linear_transmitter(rng, 0.5e-6 if mode == "ofdm" else 2e-6),
        seed=draw_seed(rng),
    )


KINDS = (EmitterKind("wifi", ("ofdm", "dsss", "cck"), _wifi),)
