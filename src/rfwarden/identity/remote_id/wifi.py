"""The receiver for Remote ID in Wi-Fi beacons and NAN frames, at 1 Mb/s DSSS and 6 Mb/s OFDM.

Each step reads only what it needs to refuse a frame: the preamble at the box's start, then the rate, the length and the
first byte. Only beacons and action frames are demodulated whole. A frame's length says where to look for the next one.
"""

import cmath
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.dsp.bursts import Burst
from rfwarden.identity.decoder import Candidate, Packet
from rfwarden.identity.remote_id import dsss, ofdm
from rfwarden.identity.remote_id.baseband import Channel, strongest_channel
from rfwarden.identity.remote_id.coding import Bits, to_bytes
from rfwarden.identity.remote_id.frames import ACTION, BEACON, SHORTEST_WIFI_BYTES, read_wifi_frame

CHANNEL = Channel(20e6, cutoff_hz=10e6, span_s=0.5e-6)
_LONGEST_BYTES = 2200  # 18 ms at 1 Mb/s, and far more than any drone's beacon

# Boxes. The widths are tuned on simulated frames, which an echo's notches can cut into narrow fragments.
_NARROWEST_HZ, _ONE_CHANNEL_HZ, _HALF_CHANNEL_HZ = 1.5e6, 26e6, 9e6
_LOBE_HZ, _SHORTEST_DSSS_S = 0.5e6, 700e-6  # a box may be only one of the lobes of DSSS, which lie 1 MHz apart
_SHORTEST_S = 90e-6  # longer than an acknowledgement, and two thirds of the shortest frame with a message
_MARGIN_S = 40e-6  # by which a faint box may start late
_HEAD_S = 130e-6  # in which a frame must show, after the box's start or another frame's end
_LONGEST_FRAME_S = 5.6e-3  # of OFDM, with a preamble after it. A longer box may be a train of frames
_PAUSE_S = 3e-3  # the longest in a train
_WINDOW_S, _OVERLAP_S = 1e-3, 60e-6  # searched at a time; and what a search needs after a preamble's start


class _Frame(NamedTuple):
    """What is kept of a frame whose preamble was found."""

    start_s: float
    end_s: float | None
    """None if its header could not be read."""
    packet: Packet | None = None


class WifiDecoder:
    """Reads Remote ID from Wi-Fi frames on any frequency."""

    least_rate_hz = 8e6

    def fits(self, box: Burst) -> bool:
        narrowest_hz = _NARROWEST_HZ if box.duration_s < _SHORTEST_DSSS_S else _LOBE_HZ
        return box.bandwidth_hz >= narrowest_hz and box.duration_s >= _SHORTEST_S

    def decode(self, candidate: Candidate) -> list[Packet]:
        candidate = strongest_channel(candidate, ofdm.BANDWIDTH_HZ) if candidate.exhaustive else candidate
        box, packets = candidate.box, list[Packet]()
        is_wide = box.bandwidth_hz > _ONE_CHANNEL_HZ
        offsets_hz = (box.low_hz + _HALF_CHANNEL_HZ, box.high_hz - _HALF_CHANNEL_HZ) if is_wide else (box.offset_hz,)
        for offset_hz in offsets_hz:
            for _, _, packet in _walk(candidate, offset_hz):
                if packet and not any(packet.burst.iou(each.burst) > 0.5 for each in packets):
                    packets.append(packet)
        return packets

    def warm_up(self) -> None:
        """Load or compile this receiver's kernels, and those that it shares."""
        box = Burst(0.0, _SHORTEST_S, 0.0, ofdm.BANDWIDTH_HZ, 0.0)
        silence = Candidate(
            box, CHANNEL.rate_hz, None, 1.0, 0j, lambda first, last: np.zeros(last - first, np.complex64)
        )
        self.decode(silence)
        _read_dsss(silence, 0.0, 0.0, 0.0)
        ofdm.decode(np.zeros(1, np.complex64), 0, 0.0, False, 1)


def _walk(candidate: Candidate, offset_hz: float) -> Iterator[_Frame]:
    """Yield the box's frames on one channel. The search ends where no frame follows the last one."""
    box, limit_hz = candidate.box, max(candidate.sample_rate_hz / 2 - _HALF_CHANNEL_HZ, 0)
    # Beyond the band's edge, the mixer would bring in the other edge.
    tuned_hz = min(max(offset_hz, -limit_hz), limit_hz)
    is_train = box.duration_s > _LONGEST_FRAME_S and box.bandwidth_hz > _NARROWEST_HZ
    # A box of one whole channel holds Wi-Fi, so a frame that cannot be read does not end the search.
    persists = not is_train and box.bandwidth_hz > _HALF_CHANNEL_HZ and abs(offset_hz - tuned_hz) < _NARROWEST_HZ
    start_s = box.start_s - _MARGIN_S
    until_s = box.end_s if candidate.exhaustive else box.start_s + (_LONGEST_FRAME_S if is_train else _HEAD_S)
    while (end_s := min(until_s, box.end_s, start_s + _WINDOW_S)) > start_s + 1.5 * _OVERLAP_S:
        frames, start_s = _search(candidate, tuned_hz, start_s, end_s - start_s), end_s - _OVERLAP_S
        for frame in frames:
            yield frame
            if frame.end_s is not None:
                start_s, until_s = (
                    max(start_s, frame.end_s),
                    max(until_s, frame.end_s + (_PAUSE_S if is_train else _HEAD_S)),
                )
            elif persists:
                until_s = box.end_s


def _search(candidate: Candidate, offset_hz: float, start_s: float, duration_s: float) -> list[_Frame]:
    samples = CHANNEL.read(candidate, offset_hz, start_s, duration_s)
    frames = [
        _read_ofdm(candidate, offset_hz, start_s, samples, round(at), radians, bool(mirrored))
        for at, radians, mirrored in ofdm.find_preambles(samples).tolist()
    ]
    for at, radians in dsss.find_syncs(samples).tolist():
        sync_s = start_s + at / CHANNEL.rate_hz
        if not any(each.end_s and each.start_s - _MARGIN_S < sync_s < each.end_s - _MARGIN_S for each in frames):
            frames += _read_dsss(candidate, offset_hz, sync_s, radians)
    return frames


def _is_wanted(frame_bytes: int, first_byte: bytes) -> bool:
    return SHORTEST_WIFI_BYTES <= frame_bytes <= _LONGEST_BYTES and first_byte[0] in (BEACON, ACTION)


def _read_ofdm(
    candidate: Candidate, offset_hz: float, origin_s: float, samples: Samples, at: int, radians: float, mirrored: bool
) -> _Frame:
    head, start_s = ofdm.decode(samples, at, radians, mirrored, ofdm.HEAD_SYMBOLS), origin_s + at / CHANNEL.rate_hz
    if not (signal := ofdm.read_signal(head)):
        return _Frame(start_s, None)
    megabits_per_s, size = signal
    symbols = 1 + ofdm.data_symbols(size, megabits_per_s)
    duration_s = ofdm.TRAINING_S + symbols * ofdm.SYMBOL_S
    if megabits_per_s != 6 or not _is_wanted(size, ofdm.descrambled(head, 1)):
        return _Frame(start_s, start_s + duration_s)
    offset_hz += radians / (2 * math.pi) * CHANNEL.rate_hz
    whole = CHANNEL.read(candidate, offset_hz, start_s, duration_s)
    identity = read_wifi_frame(ofdm.descrambled(ofdm.decode(whole, 0, 0.0, mirrored, symbols), size))
    burst = Burst(start_s, duration_s, offset_hz, ofdm.BANDWIDTH_HZ, candidate.box.snr_db)
    return _Frame(start_s, burst.end_s, Packet(identity, burst) if identity else None)


def _read_dsss(candidate: Candidate, offset_hz: float, sync_s: float, radians: float) -> list[_Frame]:
    """Return the frame, or nothing if no header follows: a carrier can look like a sync field."""

    def read(count: int) -> tuple[Bits, Samples]:
        # A sample before, and two symbols after, leave room for the timing to move.
        samples = CHANNEL.read(candidate, offset_hz, sync_s - 1 / CHANNEL.rate_hz, (count + 2) * dsss.SYMBOL_S)
        return dsss.despread(samples, 1, radians, count), samples

    head, _ = read(dsss.HEAD_SYMBOLS)
    if not (header := dsss.read_header(head)):
        return []
    first, rate, length_us = header
    start_s = sync_s + (first - dsss.PREAMBLE_BITS - dsss.HEADER_BITS) * dsss.SYMBOL_S
    end_s, size = sync_s + (first + length_us) * dsss.SYMBOL_S, length_us // 8
    if rate != dsss.ONE_MEGABIT or not _is_wanted(size, to_bytes(head[first : first + 8])):
        return [_Frame(start_s, end_s)]
    bits, samples = read(first + 8 * size)
    if not (identity := read_wifi_frame(to_bytes(bits[first:]))):
        return [_Frame(start_s, end_s)]
    centroid_hz = offset_hz + cmath.phase(np.vdot(samples[:-1], samples[1:])) / (2 * math.pi) * CHANNEL.rate_hz
    width_hz = min(dsss.BANDWIDTH_HZ, candidate.sample_rate_hz)
    burst = Burst(start_s, end_s - start_s, centroid_hz, width_hz, candidate.box.snr_db)
    return [_Frame(start_s, end_s, Packet(identity, burst))]
