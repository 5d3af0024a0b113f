"""The time-frequency gates of tracking: which signal a piece continues, and which signal a fragment belongs to.

A fragment is an unknown burst in the footprint of another signal, its host: a peak of FM video, a patch of an LTE cell,
an image or a key click. It goes to the host's track, unless it and its like show a PRI or a channel of their own.
Thresholds are tuned on simulated and real signals, unless they say otherwise.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rfwarden.scan.detection import Detection

CLICK = 64
"""Time x bandwidth. A smaller burst is too small for a packet; emitters make such bursts as they switch on and off."""
LONG_S = 0.02
"""A longer burst may be the first or last part of a continuous signal. Wi-Fi's longest frame has 5.5 ms."""
FAINTEST_DB = 3.0
"""The SNR below which an unknown burst says nothing of an emitter."""
FIELDS_S = (1.001 / 60, 1 / 50)
"""The field periods of NTSC and PAL. The second is also two frames of LTE."""

_PAUSE_S = 2.0  # for which a continuous signal's channel is still its own
_PATCH_PAUSE_S = 5e-3  # derived: half a frame of LTE, in which a TDD cell sends at least once
_SAME_BAND, _SHARED_BAND = 0.6, 0.25  # intersection over union
_SAME_LEVEL_DB = 6.0
_TOUCHING = 0.05  # of a width or a length
_EDGE = 0.25  # of its width, by which a signal's peaks pass its band
_SIDEBANDS = 1.5  # of its width, within which they lie
_WIDEST_SPLATTER = 2.5  # times the signal's width
_PEAK_DB = 10.0  # of a continuous signal's power, which a part of it may exceed
_FAINTER_DB, _FAR_FAINTER_DB = 15.0, 25.0
_FAINT_DB = 10.0  # an SNR; a clearer burst far from a strong one is an emitter, unless it keeps that one's time
_JITTER_S = 1e-4
_NEAR_EDGE = 0.025  # of the receiver's band, in which its filter may have trimmed a box
_MOST_OF_IT = 0.8  # of a signal's width, from which a cut piece can still be named


class Footprint(NamedTuple):
    """A burst's box, in absolute frequencies where they are known."""

    start_s: float
    end_s: float
    centre_hz: float
    width_hz: float
    snr_db: float
    tuning_hz: int
    cut: bool
    """Whether the edge of the receiver's band may have cut it."""
    since_s: float = -math.inf
    """From when the receiver had been listening there."""

    @classmethod
    def of(cls, detection: Detection) -> "Footprint":
        burst, centre_hz = detection.burst, detection.place_hz
        tuning_hz, cut = round(centre_hz - burst.offset_hz), detection.partial or detection.sliced
        since_s = detection.reception.since_s if detection.reception else -math.inf
        return cls(burst.start_s, burst.end_s, centre_hz, burst.bandwidth_hz, burst.snr_db, tuning_hz, cut, since_s)

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s

    @property
    def power_db(self) -> float:
        """Over the noise in one hertz."""
        return self.snr_db + 10 * math.log10(self.width_hz)

    def over(self, low_hz: float, high_hz: float) -> "Footprint":
        """Return it with the same power in another band."""
        snr_db = self.snr_db + 10 * math.log10(self.width_hz / (high_hz - low_hz))
        return self._replace(centre_hz=(low_hz + high_hz) / 2, width_hz=high_hz - low_hz, snr_db=snr_db)

    def shared_hz(self, other: "Footprint") -> float:
        """Return the width that both cover, or the negative of the gap between their bands."""
        reach_hz = (self.width_hz + other.width_hz) / 2 - abs(self.centre_hz - other.centre_hz)
        return min(reach_hz, self.width_hz, other.width_hz)


def side_cut(detection: Detection) -> int:
    """Return 1 if the burst runs off the top of the receiver's band, -1 if off the bottom, and 0 if neither or both."""
    if not (reception := detection.reception):
        return 0
    half_hz = detection.burst.bandwidth_hz / 2 + _NEAR_EDGE * (reception.high_hz - reception.low_hz)
    return (detection.place_hz + half_hz > reception.high_hz) - (detection.place_hz - half_hz < reception.low_hz)


def is_slice(piece: Footprint, side: int, whole: Footprint) -> bool:
    """Return whether a piece that is cut on this side is the edge of a signal that another tuning hears whole."""
    is_towards = side * (whole.centre_hz - piece.centre_hz) > 0
    is_part = piece.width_hz < _MOST_OF_IT * whole.width_hz and piece.shared_hz(whole) > -_EDGE * whole.width_hz
    return is_towards and is_part and piece.snr_db < whole.snr_db + _SAME_LEVEL_DB


def continuity(piece: Footprint, last: Footprint) -> float:
    """Return how well a piece continues the signal whose `last` piece is given, from zero, not at all, to one."""
    shared_hz, narrower_hz = piece.shared_hz(last), min(piece.width_hz, last.width_hz)
    union = shared_hz / (piece.width_hz + last.width_hz - shared_hz)
    pause_s, margin_s = piece.start_s - last.end_s, _TOUCHING * min(piece.duration_s, last.duration_s)
    if union > _SAME_BAND:
        return union
    if shared_hz < -_TOUCHING * narrower_hz:
        return 0.0
    are_slices = piece.tuning_hz != last.tuning_hz and piece.cut and last.cut  # of a wide signal
    if are_slices and abs(piece.snr_db - last.snr_db) < _SAME_LEVEL_DB:
        return max(union, 0.01)
    # Time at other tunings is no pause.
    has_paused = piece.tuning_hz == last.tuning_hz and piece.start_s - max(last.end_s, piece.since_s) >= _PAUSE_S
    if has_paused or pause_s <= -max(margin_s, piece.duration_s / 2):
        return 0.0
    # The width of FM follows its sound, and a sweep moves on, but the power of both stays.
    same_power = abs(piece.power_db - last.power_db) < _SAME_LEVEL_DB
    follows = same_power and (shared_hz > narrower_hz / 2 or pause_s < margin_s)
    return max(union, 0.01) * (follows or (union > _SHARED_BAND and not are_slices))


def is_fragment_of_continuous(burst: Footprint, last: Footprint, span_hz: tuple[float, float]) -> bool:
    """Return whether a burst belongs to a continuous signal, given that one's last piece and its span."""
    if burst.start_s > last.end_s + _PAUSE_S:
        return False
    piece = last.over(*span_hz)
    is_trace = burst.duration_s * burst.width_hz < CLICK or burst.snr_db < FAINTEST_DB
    if is_trace and burst.start_s < piece.end_s and burst.power_db < piece.power_db - _FAR_FAINTER_DB:
        return True  # a receiver makes these anywhere in its band, from a strong signal
    if burst.width_hz > _WIDEST_SPLATTER * piece.width_hz:
        return False
    outside = abs(burst.centre_hz - piece.centre_hz) / piece.width_hz - 0.5
    if burst.start_s > piece.end_s + LONG_S:  # the same channel is keyed again, for a moment
        return outside < 0 and burst.duration_s > LONG_S and burst.width_hz > piece.width_hz / _WIDEST_SPLATTER
    if outside < _EDGE:
        return burst.power_db < piece.power_db + _PEAK_DB
    return outside < _SIDEBANDS and burst.power_db < piece.power_db - _FAINTER_DB and burst.snr_db < piece.snr_db


def is_sideband(box: Footprint, core: Footprint, reach_hz: float) -> bool:
    """Return whether a box lies beside the core of an FM signal, within this reach, and is far fainter."""
    is_beside = core.width_hz / 2 < abs(box.centre_hz - core.centre_hz) < reach_hz
    return is_beside and box.power_db < core.power_db - _FAINTER_DB


def is_leakage(burst: Footprint, host: Footprint) -> bool:
    """Return whether a burst is a stronger one's image, side lobe or key click."""
    margin_s, weaker_db = max(_TOUCHING * host.duration_s, _JITTER_S), host.snr_db - burst.snr_db
    if burst.start_s > host.end_s + margin_s or burst.end_s < host.start_s - margin_s:
        return False
    if burst.shared_hz(host) > -_EDGE * host.width_hz:
        less_energy_db = host.power_db - burst.power_db + 10 * math.log10(host.duration_s / burst.duration_s)
        if less_energy_db > _FAINTER_DB and (weaker_db > _FAINTER_DB or burst.duration_s * burst.width_hz < CLICK):
            return True
    if burst.start_s < host.start_s - margin_s or burst.end_s > host.end_s + margin_s:
        return False
    return (weaker_db > _FAINTER_DB and keeps_time_with(burst, host)) or (
        weaker_db > _FAR_FAINTER_DB and burst.snr_db < _FAINT_DB
    )


def is_fragment_of_burst(burst: Footprint, host: Footprint, named: bool) -> bool:
    """Return whether a burst is a part of another. Only an unknown host has patches, as a named link sends packets."""
    return is_leakage(burst, host) or (not named and is_patch(burst, host))


def keeps_time_with(burst: Footprint, host: Footprint) -> bool:
    """Return whether a burst starts and stops with another."""
    return max(abs(burst.start_s - host.start_s), abs(burst.end_s - host.end_s)) < _TOUCHING * host.duration_s


def is_patch(burst: Footprint, host: Footprint) -> bool:
    """Return whether a burst lies within another's band and close to it in time, as a cell's patches do."""
    pause_s = max(burst.start_s - host.end_s, host.start_s - burst.end_s)
    return (
        pause_s < max(_PATCH_PAUSE_S, _EDGE * host.duration_s)
        and burst.shared_hz(host) > (1 - _EDGE) * burst.width_hz
        and burst.snr_db < host.snr_db + _SAME_LEVEL_DB
    )


def are_packets_on_a_channel(bursts: Sequence[Detection]) -> bool:
    """Return whether nearly all the bursts have one channel and one length."""
    places_hz, widths_hz, lengths_s = np.array(
        [(each.place_hz, each.burst.bandwidth_hz, each.burst.duration_s) for each in bursts]
    ).T
    on_channel = np.abs(places_hz - np.median(places_hz)) < 0.2 * np.median(widths_hz)
    return bool((on_channel & (np.abs(lengths_s / np.median(lengths_s) - 1) < 0.15)).mean() > 0.8)


def follow_a_picture(bursts: Sequence[Detection]) -> bool:
    """Return whether most bursts come again on their channel one field of video later, as the parts of a picture do."""
    starts_s, places_hz = np.array([(each.burst.start_s, each.place_hz) for each in bursts]).T
    same_channel = np.abs(places_hz[:, None] - places_hz) < bursts[-1].burst.bandwidth_hz
    lags_s = np.abs(starts_s[:, None] - starts_s)
    return any(
        (same_channel & (np.abs(lags_s - field_s) < 3 * _JITTER_S)).any(axis=1).mean() > 0.5 for field_s in FIELDS_S
    )
