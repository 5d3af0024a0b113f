"""An IEEE 802.15.4 network on one channel: frames of up to 127 bytes, half of them acknowledged."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rfwarden.simulate.choices import draw_seed, log_uniform, pick
from rfwarden.simulate.emitter import Emitter, EmitterKind, Packet
from rfwarden.simulate.schedules import crystal_error
from rfwarden.simulate.transmitter import Transmitter, draw_keyed_transmitter
from rfwarden.simulate.waveforms.zigbee import BYTE_S, HEADER_BYTES, Zigbee

# The standard's turnaround time, long interframe space and acknowledgement.
_TURNAROUND_S, _FRAME_GAP_S, _ACK_BYTES = 192e-6, 640e-6, 5


@dataclass(frozen=True)
class ZigbeeNetwork:
    label: str
    mode: str
    frequency_hz: float
    mean_idle_s: float
    waveform: Zigbee
    transmitter: Transmitter
    seed: int

    def packets(self) -> Iterator[Packet]:
        rng = np.random.default_rng(self.seed)
        time_s = 0.0
        while True:
            time_s += _FRAME_GAP_S + rng.exponential(self.mean_idle_s)
            for size in (int(rng.integers(10, 128)), _ACK_BYTES)[: pick(rng, (1, 2))]:
                duration_s = self.waveform.lead_s + (HEADER_BYTES + size) * BYTE_S
                yield Packet(
                    time_s, duration_s, self.frequency_hz, self.mode, self.waveform, draw_seed(rng), self.transmitter
                )
                time_s += duration_s + _TURNAROUND_S


def _zigbee(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    frequency_hz = (2405e6 + 5e6 * int(rng.integers(16))) * crystal_error(rng)
    idle_s = log_uniform(rng, 8e-3, 50e-3)
    waveform = Zigbee(lead_s=pick(rng, (0.0, rng.uniform(0, 30e-6))))
    return ZigbeeNetwork(label, mode, frequency_hz, idle_s, waveform, draw_keyed_transmitter(rng), draw_seed(rng))


KINDS = (EmitterKind("zigbee", ("o-qpsk",), _zigbee),)
