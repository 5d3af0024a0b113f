"""The decoding stage: it offers every box of a stride to the decoders, before the quick look can settle one.

A box may be a fragment of a packet, or hold several, so the decoders read the stream's samples around it. Each packet
that they find becomes one burst. Only its identity leaves the stage.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Samples
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.bursts import Burst, BurstSegment, Context
from rfwarden.dsp.detect.plateaus import runs
from rfwarden.identity import Identity
from rfwarden.identity.decoder import Candidate, Decoder, Packet, zero_padded
from rfwarden.identity.droneid.receiver import DroneIdDecoder
from rfwarden.identity.remote_id.bluetooth import BluetoothDecoder
from rfwarden.identity.remote_id.wifi import WifiDecoder
from rfwarden.scan.engine import Found, Pool
from rfwarden.scan.shedding import FairQueue

DECODERS: tuple[Decoder, ...] = (DroneIdDecoder(), BluetoothDecoder(), WifiDecoder())

_BATCH = 32  # boxes in one job of the pool
_DECODING_SHARE = 0.3  # of real time, for a sensor that has just fallen behind; it shrinks as the sample queue fills
_SAME = 0.7  # the intersection over union from which two boxes are of one packet
# A fragment has this share of its area within the packet, and this share of the packet's width or else its length to
# within this tolerance. Any other burst there is another emitter's.
_FRAGMENT_INSIDE, _FRAGMENT_WIDTH, _SAME_LENGTH = 0.6, 0.3, 0.05
# Stretches that are searched exhaustively: from the shortest packet to the longest, with a margin.
_STRETCH_S = (100e-6, 20e-3)
_LONGEST_DWELL_S = 5e-3  # a sweep's dwells are not cut to packets, and no wide packet can fill a longer one
_SILENCE_STEP_S, _SILENCE_PROBES = 10e-6, 32


class Decoding:
    """Decodes one stream's strides in order. `offset_hz` is where the middle of its band lies, from the tuning."""

    def __init__(self, decoders: Sequence[Decoder] = DECODERS, offset_hz: float = 0.0) -> None:
        self._decoders, self._offset_hz, self._queue = decoders, offset_hz, FairQueue()
        self._recent, self._origin_s = list[Packet](), 0.0
        self._centre_hz: float | None = None
        self.shed_boxes = 0

    def identify(self, found: Found, pool: Pool, pressure: float | None = None) -> tuple[Found, dict[int, Identity]]:
        """Return the stride with one segment for each packet, and the packets' identities by their segments' places.

        `pressure` is how full the sample queue is, from 0 to 1, of a sensor that is behind and must shed boxes.
        """
        packets = self._packets(found, pool, pressure)
        # Fragments of one packet may come in two strides, unless times have started again.
        known = self._recent if found.origin_s == self._origin_s else []
        self._recent, self._origin_s = [packet for _, packet in packets], found.origin_s
        self._centre_hz = found.center_frequency_hz
        if not packets:
            return found, {}
        segments: list[tuple[BurstSegment, Identity | None]] = [
            (each, None) for each in found.segments if not any(_is_fragment(each, packet) for _, packet in packets)
        ]
        # Of the copies of a packet, the strongest in a box of the detector's stands.
        for source, packet in sorted(packets, key=lambda each: (_is_stretch(each[0]), -each[1].burst.snr_db)):
            if not any(_is_same(packet, each) for each in known):
                known.append(packet)
                segments.append((_segment_of(packet, source, found.samples), packet.identity))
        segments.sort(key=lambda each: (each[0].burst.start_s, each[0].burst.offset_hz))
        identities = {place: identity for place, (_, identity) in enumerate(segments) if identity}
        return replace(found, segments=[segment for segment, _ in segments]), identities

    def _packets(self, found: Found, pool: Pool, pressure: float | None) -> list[tuple[BurstSegment, Packet]]:
        """Return each packet with the segment in which it was found."""
        if not (decoders := [each for each in self._decoders if found.sample_rate_hz >= each.least_rate_hz]):
            return []
        offers = [(each, [decoder for decoder in decoders if decoder.fits(each.burst)]) for each in found.segments]
        stretches = _short_stretches(found, retuned=self._centre_hz not in (None, found.center_frequency_hz))
        offers = [offer for offer in offers if offer[1]] + [(each, decoders) for each in stretches]
        places, deadline = list(range(len(offers))), math.inf
        if pressure is not None:
            places = self._queue.order({place: offers[place][0].burst for place in places}, found.duration_s)
            deadline = time.monotonic() + _DECODING_SHARE * (1 - pressure) * found.duration_s
        # Some recorders write a centre of zero for none.
        centre_hz = found.center_frequency_hz + self._offset_hz if found.center_frequency_hz else None
        read = partial(zero_padded, found.samples)

        def decode(place: int) -> tuple[BurstSegment, list[Packet]]:
            each, fitting = offers[place]
            candidate = Candidate(
                each.burst, each.sample_rate_hz, centre_hz, each.noise_power, each.dc, read, _is_stretch(each)
            )
            return each, [packet for decoder in fitting for packet in decoder.decode(candidate)]

        def decode_batch(batch: Sequence[int]) -> list[tuple[BurstSegment, list[Packet]]]:
            return [decode(place) for place in batch if place == places[0] or time.monotonic() < deadline]

        batches = [places[first : first + _BATCH] for first in range(0, len(places), _BATCH)]
        decoded = list(chain.from_iterable(pool.map(decode_batch, batches)))
        self.shed_boxes += len(offers) - len(decoded)
        for each, _ in decoded if pressure is not None else ():
            self._queue.served(each.burst)
        return [(each, packet) for each, packets in decoded for packet in packets]


def _short_stretches(found: Found, retuned: bool) -> list[BurstSegment]:
    """Return the short stretches that end in this stride, between the run's ends or samples that are exactly zero.

    The detector may take a packet that fills such a stretch for the floor. Each is one segment, whose noise is unknown.
    """
    samples, rate_hz = found.samples, found.sample_rate_hz
    step, edges = math.ceil(_SILENCE_STEP_S * rate_hz), [(0, len(samples))]
    probed = range(0, len(samples), len(samples) // _SILENCE_PROBES + 1)
    if 4 * sum(not samples[at : at + 1][0] for at in probed) > len(probed):
        heard = runs(samples[:][::step] != 0)
        edges = [(max((first - 1) * step, 0), min(last * step, len(samples))) for first, last in heard]
    stretches, stride_from = [], len(samples) - found.duration_s * rate_hz - step
    for first, last in edges:
        is_whole = (first > 0 or samples.first == 0) and (last < len(samples) or found.settled_s >= found.end_s)
        longest_s = _LONGEST_DWELL_S if retuned and last - first == len(samples) else _STRETCH_S[1]
        if is_whole and last >= stride_from and _STRETCH_S[0] <= (last - first) / rate_hz <= longest_s:
            box, own = (
                Burst((samples.first + first) / rate_hz, (last - first) / rate_hz, 0, rate_hz, 0),
                samples[first:last],
            )
            stretches.append(BurstSegment(box, own, rate_hz, 0.0, dc=complex(own.mean())))
    return stretches


def _is_stretch(segment: BurstSegment) -> bool:
    return not segment.noise_power


def _is_same(one: Packet, other: Packet) -> bool:
    """Return whether they say the same at the same time. A side lobe or a receiver's image decodes as well."""
    is_at_once = abs(one.burst.start_s - other.burst.start_s) < one.burst.duration_s / 2
    return is_at_once and one.identity == other.identity and one.identity.sender == other.identity.sender


def _is_fragment(segment: BurstSegment, packet: Packet) -> bool:
    """Return whether the segment is the packet, or a part of it."""
    box, whole = segment.burst, packet.burst
    if segment.context.continuous or box.overlap(whole) <= _FRAGMENT_INSIDE * box.duration_s * box.bandwidth_hz:
        return False
    is_strip = math.isclose(box.duration_s, whole.duration_s, rel_tol=_SAME_LENGTH)
    return is_strip or box.bandwidth_hz > _FRAGMENT_WIDTH * whole.bandwidth_hz


def _segment_of(packet: Packet, source: BurstSegment, samples: SampleBuffer) -> BurstSegment:
    """Return the segment in which the packet was found if that fits it, and otherwise one that is cut to the packet."""
    burst, rate_hz = packet.burst, source.sample_rate_hz
    if burst.iou(source.burst) > _SAME and not (source.context.continuous or _is_stretch(source)):
        return source
    sent = round(burst.start_s * rate_hz), round(burst.end_s * rate_hz)
    first, last = max(sent[0], samples.first), min(sent[1], samples.end)
    box = replace(burst, start_s=first / rate_hz, duration_s=(last - first) / rate_hz)
    own, context = zero_padded(samples, first, last), Context(cut_short=(first, last) != sent)
    noise_power = source.noise_power or _noise_power(own, box, rate_hz)
    return BurstSegment(box, own, rate_hz, noise_power, dc=source.dc, context=context)


def _noise_power(samples: Samples, box: Burst, sample_rate_hz: float) -> float:
    """Return the whole band's noise power that the power in a box and its SNR imply."""
    bins = np.arange(*(round(edge_hz / sample_rate_hz * len(samples)) for edge_hz in (box.low_hz, box.high_hz)))
    density = np.mean(np.abs(fft.fft(samples, norm="ortho").take(bins, mode="wrap"), dtype=float) ** 2)
    return float(density) / (1 + 10 ** (box.snr_db / 10))
