"""Learning a label's bands, periods and grids from its recordings.

A mode that is too strict would cost the label its bursts, so only what every recording shows plainly is learned. The
result is an exact function of the recordings, so it must not leave a sensor that has a privacy budget.
"""

from collections.abc import Sequence
from itertools import groupby, takewhile

import numpy as np

from rfwarden.core.arrays import Floats
from rfwarden.datasets.labelled import Labelled
from rfwarden.dsp.features.front_end import BurstFrontEnd
from rfwarden.model.model import Model
from rfwarden.model.profiles import MOST_RANGES, Mode, Profile, Range, merged
from rfwarden.model.recogniser import Recogniser
from rfwarden.scan.pipeline import Stream, scan_stream
from rfwarden.scan.track import Track
from rfwarden.scan.tracking import Tracker

# One device is sold for several licence-free bands that lie close together, such as 315 and 433 MHz.
_BANDS_HZ = ((280e6, 470e6), (850e6, 960e6), (2390e6, 2500e6), (5150e6, 5950e6))
_OTHER_BAND = 0.1  # of the frequency, on either side
_MOST_RECORDINGS, _LONGEST_S = 8, 5.0  # of a label, and of each
_SHORTEST_S = 0.2  # of a recording
_FEWEST_BURSTS = 24  # on the period
_HELD_S = 1.0  # for which an emitter on one channel must keep its period; a press of a remote is shorter
_FEWEST_HOPS, _FEWEST_FOR_A_GRID = 5, 8  # channels; on fewer, a multiple of the period or the spacing fits as well
_CRYSTAL, _RC_CLOCK = 0.005, 0.05  # by which a hopper's period may differ between devices, and any other's
_ONE_FAMILY = 1.5  # periods within this factor are taken for the ends of a range
_OFF_GRID = 0.1  # of the spacing


def with_learned_profiles(model: Model, items: Sequence[Labelled]) -> Model:
    """Return the model with a profile for each label whose recordings show anything."""
    recogniser = Recogniser(model)
    modes = {label: learned_modes(recogniser, label, items) for label in model.manifest.labels}
    return model.with_profiles({label: Profile(modes=own) for label, own in modes.items() if own})


def learned_modes(recogniser: Recogniser, label: str, items: Sequence[Labelled]) -> tuple[Mode, ...]:
    """Return the modes that the label's recordings show, or none. The recogniser must already name the label."""
    items = [item for item in items if label in item.labels]
    if not items or not isinstance(recogniser.model.manifest.front_end, BurstFrontEnd):
        return ()
    bands_hz, modes = _bands_hz(items), list[Mode]()
    for item in items[:: -(-len(items) // _MOST_RECORDINGS)]:
        if not (shown := _timed_modes(recogniser, label, item)):
            return (Mode(bands_hz=bands_hz),) if bands_hz else ()
        modes += shown
    periods_s = merged([mode.periods_s[0] for mode in modes], _ONE_FAMILY)
    hoppers = [mode for mode in modes if mode.channels > 1] if all(mode.channels > 1 for mode in modes) else []
    spacings_hz = merged([ends for mode in hoppers for ends in mode.spacings_hz], 1 + _CRYSTAL)
    mode = Mode(
        bands_hz=bands_hz,
        periods_s=periods_s,
        packets=max(each.packets for each in modes),
        interval_s=max(each.interval_s or 0 for each in modes),
        channels=max((each.channels for each in hoppers), default=1),
        hop_span_hz=max((each.hop_span_hz for each in hoppers), default=0),
        dwell_s=max((each.dwell_s for each in hoppers), default=0),
        spacings_hz=tuple((sum(ends) / 2,) * 2 for ends in spacings_hz if all(each.spacings_hz for each in hoppers)),
    )
    return (mode,)


def _bands_hz(items: Sequence[Labelled]) -> tuple[Range, ...]:
    """Return the bands of the recordings, or none if any has no stated centre."""
    bands_hz = []
    for recording in (item.recording for item in items):
        for centre_hz in {segment.center_frequency_hz for segment in recording.segments}:
            if not centre_hz or centre_hz < 0:
                return ()
            usual = (centre_hz * (1 - _OTHER_BAND), centre_hz * (1 + _OTHER_BAND))
            bands_hz.append(next((band for band in _BANDS_HZ if band[0] <= centre_hz <= band[1]), usual))
            bands_hz.append(
                (max(centre_hz - recording.sample_rate_hz / 2, 1.0), centre_hz + recording.sample_rate_hz / 2)
            )
    return joined if len(joined := merged(bands_hz)) <= MOST_RANGES else ()


def _timed_modes(recogniser: Recogniser, label: str, item: Labelled) -> list[Mode]:
    """Return a mode for each of the label's emitters in a recording, or none unless each keeps a period."""
    if item.recording.duration_s < _SHORTEST_S:
        return []
    tracker = Tracker()
    found = takewhile(lambda each: each.burst.start_s < _LONGEST_S, scan_stream(Stream.of(item.recording), recogniser))
    for detection in found:
        region = item.region_of(detection.burst) if detection.verdict.label == label else None
        if region is not None and item.regions[region].label == label:
            tracker.add(detection)
    modes = [_timed_mode(track) for track in tracker.tracks.values()]
    return [mode for mode in modes if mode] if all(modes) else []


def _timed_mode(track: Track) -> Mode | None:
    recent = sorted(track.recent, key=lambda each: each.burst.start_s)
    track.slots = track.slots_among(recent)
    if track.continuous or not (period_s := track.period_s) or track.on_slots < max(_FEWEST_BURSTS, 0.8 * len(recent)):
        return None
    channels_hz, starts_s = np.array(track.channels_hz), np.array([each.burst.start_s for each in recent])
    hops = len(channels_hz) >= _FEWEST_HOPS
    if not hops and (len(channels_hz) > 1 or track.last_s - track.first_s < _HELD_S):
        return None
    error = _CRYSTAL if hops else _RC_CLOCK
    mode = Mode(
        periods_s=((period_s * (1 - error), period_s * (1 + error)),),
        packets=len(track.slots),
        interval_s=float(np.quantile(np.diff(starts_s), 0.9)),
    )
    if not hops:
        return mode
    stays = groupby(recent, lambda each: np.abs(channels_hz - each.place_hz).argmin())
    stays_s = [np.ptp([each.burst.start_s for each in stay]) for _, stay in stays]
    spacing_hz = _spacing_hz(channels_hz)
    changes = {
        "channels": len(channels_hz),
        "hop_span_hz": float(np.ptp(channels_hz)),
        "dwell_s": float(np.quantile(stays_s, 0.8)) + period_s,
        "spacings_hz": ((spacing_hz, spacing_hz),) if spacing_hz else (),
    }
    return mode.model_copy(update=changes)


def _spacing_hz(channels_hz: Floats) -> float | None:
    """Return the spacing of the grid on which the sorted channels lie, by least squares, if they show one."""
    if len(channels_hz) < _FEWEST_FOR_A_GRID:
        return None
    gaps_hz = np.diff(channels_hz)
    smallest_hz = np.median(gaps_hz[gaps_hz < 1.4 * gaps_hz.min()])
    numbers = np.concatenate(([0], np.cumsum(np.rint(gaps_hz / smallest_hz))))
    spacing_hz, first_hz = np.polyfit(numbers, channels_hz, 1)
    fits = np.abs(first_hz + spacing_hz * numbers - channels_hz).max() < _OFF_GRID * spacing_hz
    return float(spacing_hz) if fits else None
