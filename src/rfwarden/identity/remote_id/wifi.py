"""The receiver for Remote ID in Wi-Fi beacons and NAN frames, at 1 Mb/s DSSS and 6 Mb/s OFDM.

Each step reads only what it needs to refuse a frame: the preamble, then the rate, the length and the first byte. Only
beacons and action frames are demodulated whole.
"""

import cmath
import math
from functools import partial

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.dsp.bursts import Burst
from rfwarden.identity.decoder import Candidate, Packet
from rfwarden.identity.remote_id import dsss, ofdm
from rfwarden.identity.remote_id.baseband import Channel, search_box
from rfwarden.identity.remote_id.coding import Bits, to_bytes
from rfwarden.identity.remote_id.frames import ACTION, BEACON, SHORTEST_WIFI_BYTES, read_wifi_frame

CHANNEL = Channel(20e6, cutoff_hz=10e6, span_s=0.5e-6)
_LOWEST_RATE_HZ = 8e6
_LONGEST_BYTES = 2200  # 18 ms at 1 Mb/s, and far more than any drone's beacon

# Boxes. The widths are tuned on simulated frames. An echo's notches cut a frame into fragments.
_NARROWEST_HZ, _FRAGMENT_HZ, _ONE_CHANNEL_HZ = 1.5e6, 4e6, 26e6
_HALF_CHANNEL_HZ = 9e6
_SHORTEST_S = 60e-6  # longer than an acknowledgement, and half of the shortest frame with a message
_TRIAL_S = 5.6e-3  # the longest frame of another device, and a preamble after it
_MARGIN_S = 40e-6  # by which a faint box may start late
_OVERLAP_S = 60e-6  # what either search needs after a preamble's start


class WifiDecoder:
    """Reads Remote ID from Wi-Fi frames on any frequency."""

    def fits(self, box: Burst, sample_rate_hz: float, center_frequency_hz: float | None) -> bool:
        return box.bandwidth_hz >= _NARROWEST_HZ and box.duration_s >= _SHORTEST_S and sample_rate_hz >= _LOWEST_RATE_HZ

    def decode(self, candidate: Candidate) -> list[Packet]:
        box, packets = candidate.box, []
        is_wide = box.bandwidth_hz > _ONE_CHANNEL_HZ
        offsets_hz = (box.low_hz + _HALF_CHANNEL_HZ, box.high_hz - _HALF_CHANNEL_HZ) if is_wide else (box.offset_hz,)
        # Beyond the band's edge, the mixer would bring in the other edge.
        limit_hz = max(candidate.sample_rate_hz / 2 - _HALF_CHANNEL_HZ, 0)
        trial_s = _TRIAL_S if box.bandwidth_hz >= _FRAGMENT_HZ else 2 * (_MARGIN_S + _OVERLAP_S)
        for offset_hz in offsets_hz:
            search = partial(_search, candidate, min(max(offset_hz, -limit_hz), limit_hz))
            for packet in search_box(search, box.start_s - _MARGIN_S, box.end_s, trial_s, _OVERLAP_S):
                if packet and not any(packet.burst.iou(each.burst) > 0.5 for each in packets):
                    packets.append(packet)
        return packets


def warm_up() -> None:
    """Load or compile this receiver's kernels, and those that it shares."""
    box = Burst(0.0, _SHORTEST_S, 0.0, ofdm.BANDWIDTH_HZ, 0.0)
    silence = Candidate(box, CHANNEL.rate_hz, None, 1.0, 0j, lambda first, last: np.zeros(last - first, np.complex64))
    WifiDecoder().decode(silence)
    _read_dsss(silence, 0.0, 0.0, 0.0)
    ofdm.decode(np.zeros(1, np.complex64), 0, 0.0, False, 1)


def _search(candidate: Candidate, offset_hz: float, start_s: float, duration_s: float) -> list[Packet | None]:
    """Return an entry for each preamble: its packet, or None if it is other traffic."""
    samples = CHANNEL.read(candidate, offset_hz, start_s, duration_s)
    found = [
        _read_ofdm(candidate, offset_hz, start_s, samples, round(at), radians, bool(mirrored))
        for at, radians, mirrored in ofdm.find_preambles(samples).tolist()
    ]
    busy_until_s = -math.inf
    for at, radians in dsss.find_syncs(samples).tolist():
        if (sync_s := start_s + at / CHANNEL.rate_hz) > busy_until_s:
            packet, busy_until_s = _read_dsss(candidate, offset_hz, sync_s, radians)
            found.append(packet)
    return found


def _is_wanted(frame_bytes: int, first_byte: bytes) -> bool:
    return SHORTEST_WIFI_BYTES <= frame_bytes <= _LONGEST_BYTES and first_byte[0] in (BEACON, ACTION)


def _read_ofdm(
    candidate: Candidate, offset_hz: float, origin_s: float, samples: Samples, at: int, radians: float, mirrored: bool
) -> Packet | None:
    head = ofdm.decode(samples, at, radians, mirrored, ofdm.HEAD_SYMBOLS)
    rate, size = ofdm.read_signal(head) or (0, 0)
    if rate != ofdm.SIX_MEGABITS or not _is_wanted(size, ofdm.descrambled(head, 1)):
        return None
    symbols = 1 + ofdm.data_symbols(size)
    start_s, duration_s = origin_s + at / CHANNEL.rate_hz, ofdm.TRAINING_S + symbols * ofdm.SYMBOL_S
    offset_hz += radians / (2 * math.pi) * CHANNEL.rate_hz
    whole = CHANNEL.read(candidate, offset_hz, start_s, duration_s)
    identity = read_wifi_frame(ofdm.descrambled(ofdm.decode(whole, 0, 0.0, mirrored, symbols), size))
    return identity and Packet(identity, Burst(start_s, duration_s, offset_hz, ofdm.BANDWIDTH_HZ, candidate.box.snr_db))


def _read_dsss(candidate: Candidate, offset_hz: float, sync_s: float, radians: float) -> tuple[Packet | None, float]:
    """Return the packet if it is Remote ID, and the time up to which it has been dealt with."""

    def read(count: int) -> tuple[Bits, Samples]:
        # A sample before, and two symbols after, leave room for the timing to move.
        samples = CHANNEL.read(candidate, offset_hz, sync_s - 1 / CHANNEL.rate_hz, (count + 2) * dsss.SYMBOL_S)
        return dsss.despread(samples, 1, radians, count), samples

    head, _ = read(dsss.HEAD_SYMBOLS)
    if not (header := dsss.read_header(head)):
        return None, sync_s
    first, size = header
    header_end_s = sync_s + first * dsss.SYMBOL_S
    if not _is_wanted(size, to_bytes(head[first : first + 8])):
        return None, header_end_s
    bits, samples = read(first + 8 * size)
    if not (identity := read_wifi_frame(to_bytes(bits[first:]))):
        return None, header_end_s
    start_s = header_end_s - (dsss.PREAMBLE_BITS + dsss.HEADER_BITS) * dsss.SYMBOL_S
    offset_hz += cmath.phase(np.vdot(samples[:-1], samples[1:])) / (2 * math.pi) * CHANNEL.rate_hz  # the centroid
    duration_s, width_hz = (
        header_end_s - start_s + 8 * size * dsss.SYMBOL_S,
        min(dsss.BANDWIDTH_HZ, candidate.sample_rate_hz),
    )
    return Packet(identity, Burst(start_s, duration_s, offset_hz, width_hz, candidate.box.snr_db)), header_end_s
