"""The decoding stage: it offers every box of a stride to the decoders, before the quick look or shedding can drop one.

A box may be a fragment of a packet, or hold several, so the decoders read the stream's samples around it. Each packet
that they find becomes one burst. Only its identity leaves the stage.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Samples
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.bursts import Burst, BurstSegment, Context
from rfwarden.identity import Identity
from rfwarden.identity.decoder import Candidate, Decoder, Packet
from rfwarden.identity.droneid.receiver import DroneIdDecoder
from rfwarden.identity.remote_id.bluetooth import BluetoothDecoder
from rfwarden.identity.remote_id.wifi import WifiDecoder
from rfwarden.scan.engine import Found, Pool

DECODERS: tuple[Decoder, ...] = (DroneIdDecoder(), BluetoothDecoder(), WifiDecoder())
# The detector may take a burst that fills much of a short recording for the floor, so that is searched whole too.
_EXHAUSTIVE: tuple[Decoder, ...] = (DroneIdDecoder(exhaustive=True),)
_SHORT_S = 0.012

_BATCH = 32  # boxes in one job of the pool
_SAME = 0.7  # the intersection over union from which two boxes are of one packet
# A fragment has this share of its area within the packet, and this share of the packet's width or else its length to
# within this tolerance. Any other burst there is another emitter's.
_FRAGMENT_INSIDE, _FRAGMENT_WIDTH, _SAME_LENGTH = 0.6, 0.3, 0.05

_Offer = tuple[Decoder, BurstSegment]


class Decoding:
    """Decodes one stream's strides in order. `offset_hz` is where the middle of its band lies, from the tuning."""

    def __init__(self, decoders: Sequence[Decoder] = DECODERS, offset_hz: float = 0.0) -> None:
        self._decoders, self._offset_hz = decoders, offset_hz
        self._recent, self._origin_s = list[Packet](), 0.0

    def identify(self, found: Found, pool: Pool, is_live: bool = False) -> tuple[Found, dict[int, Identity]]:
        """Return the stride with one segment for each packet, and the packets' identities by their segments' places."""
        offers = [(decoder, each) for decoder in self._decoders for each in found.segments]
        if self._decoders and not is_live and 0 < found.samples.end <= _SHORT_S * found.sample_rate_hz:
            offers += [(decoder, _whole(found)) for decoder in _EXHAUSTIVE]
        packets = self._packets(found, offers, pool)
        # Fragments of one packet may come in two strides.
        known, self._recent = self._recent, [packet for _, packet in packets]
        if not packets:
            return found, {}
        segments: list[tuple[BurstSegment, Identity | None]] = [
            (each, None) for each in found.segments if not any(_is_fragment(each, packet) for _, packet in packets)
        ]
        for source, packet in packets:
            if not any(_is_same(packet, each) for each in known):
                known.append(packet)
                segments.append((_segment_of(packet, source, found.samples), packet.identity))
        segments.sort(key=lambda each: (each[0].burst.start_s, each[0].burst.offset_hz))
        identities = {place: identity for place, (_, identity) in enumerate(segments) if identity}
        return replace(found, segments=[segment for segment, _ in segments]), identities

    def _packets(self, found: Found, offers: list[_Offer], pool: Pool) -> list[tuple[BurstSegment, Packet]]:
        """Return each packet with the segment in which it was found."""
        if found.origin_s != self._origin_s:  # times start again
            self._recent.clear()
            self._origin_s = found.origin_s
        # Some recorders write a centre of zero for none.
        centre_hz = found.center_frequency_hz + self._offset_hz if found.center_frequency_hz else None
        read = partial(_read, found.samples)

        def decode(batch: Sequence[_Offer]) -> list[tuple[BurstSegment, Packet]]:
            return [
                (each, packet)
                for decoder, each in batch
                for packet in decoder.decode(
                    Candidate(each.burst, each.sample_rate_hz, centre_hz, each.noise_power, each.dc, read)
                )
            ]

        fitting = [
            (decoder, each) for decoder, each in offers if decoder.fits(each.burst, each.sample_rate_hz, centre_hz)
        ]
        batches = [fitting[first : first + _BATCH] for first in range(0, len(fitting), _BATCH)]
        return list(chain.from_iterable(pool.map(decode, batches)))


def _whole(found: Found) -> BurstSegment:
    """Return all of a short run as one continuous piece, whose noise is not known."""
    samples, rate_hz = found.samples[:], found.sample_rate_hz
    box = Burst(0.0, len(samples) / rate_hz, 0.0, rate_hz, 0.0)
    return BurstSegment(box, samples, rate_hz, 0.0, dc=complex(samples.mean()), context=Context(continuous=True))


def _read(samples: SampleBuffer, first: int, last: int) -> Samples:
    """Return the samples between two indices of the run, with zeros where none are held."""
    held = samples[max(first - samples.first, 0) : max(last - samples.first, 0)]
    if len(held) == last - first:
        return held
    padded, lead = np.zeros(max(last - first, 0), np.complex64), max(samples.first - first, 0)
    padded[lead : lead + len(held)] = held
    return padded


def _is_same(one: Packet, other: Packet) -> bool:
    return one.identity == other.identity and one.burst.iou(other.burst) > 0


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
    if burst.iou(source.burst) > _SAME and not source.context.continuous:
        return source
    sent = round(burst.start_s * rate_hz), round(burst.end_s * rate_hz)
    first, last = max(sent[0], samples.first), min(sent[1], samples.end)
    box = replace(burst, start_s=first / rate_hz, duration_s=(last - first) / rate_hz)
    own, context = _read(samples, first, last), Context(cut_short=(first, last) != sent)
    noise_power = source.noise_power or _noise_power(own, box, rate_hz)
    return BurstSegment(box, own, rate_hz, noise_power, dc=source.dc, context=context)


def _noise_power(samples: Samples, box: Burst, sample_rate_hz: float) -> float:
    """Return the whole band's noise power that the power in a box and its SNR imply."""
    bins = np.arange(*(round(edge_hz / sample_rate_hz * len(samples)) for edge_hz in (box.low_hz, box.high_hz)))
    density = np.mean(np.abs(fft.fft(samples, norm="ortho").take(bins, mode="wrap"), dtype=float) ** 2)
    return float(density) / (1 + 10 ** (box.snr_db / 10))
