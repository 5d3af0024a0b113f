"""The sequential likelihood-ratio test of an emitter against one mode of a link (Wald, Sequential Analysis, 1947).

Each trait (waveform, size, timing, hopping and grid) gives a ratio L of "has the link's trait" against "has not", from
the track's recent bursts. Another emitter shares a trait with probability p, and no number of bursts rules that out:

    ratio = band * product of L / (1 - p + p L)

So each trait saturates at 1 / p. A confuser, which shares every trait but one, is an alternative of its own, and the
link must beat it too (Armitage, J. R. Stat. Soc. B 12, 1950). The ratio has a mean of one for other emitters, so by
Ville's inequality it passes A for at most one in A of them, however long they are watched.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfwarden.core.arrays import Flags, Floats
from rfwarden.dsp.detect.config import DetectorConfig
from rfwarden.model.profiles import Confusers, Mode, Range
from rfwarden.scan.detection import Detection
from rfwarden.scan.footprints import FAINTEST_DB
from rfwarden.scan.pri import are_commensurate, timing_tolerance_s
from rfwarden.scan.waveform_evidence import MATCH

FALSE_ALERTS_PER_HOUR, EMITTERS_PER_HOUR = 0.1, 1000
THRESHOLD = math.log(EMITTERS_PER_HOUR / FALSE_ALERTS_PER_HOUR)
"""The log-likelihood ratio that confirms a link, for that rate among so many emitters that are tested."""
WINDOW = 48
"""How many of the last bursts are tested."""

# The share p of other emitters that have a link's trait. They are assumptions, and kept on the high side.
_SAME_WAVEFORM = {"none": 1e-5, "few": 3e-3, "many": 0.1}
_SAME_BAND, _SAME_SIZE, _SAME_PERIOD, _AS_BUSY, _HOPPING, _SAME_GRID = 0.5, 0.2, 0.02, 0.1, 0.3, 0.03
_SAME_PERIOD_RANGE = 0.3  # further, for each e-fold of a range of periods
# The log ratio by which a trait must speak for the link, against the confuser that lacks only that.
_NEEDED_WAVEFORM, _NEEDED_TIMING, _NEEDED_HOPS, _NEEDED_GRID, _NEEDED_WIDE_GRID = 1.0, 3.5, 1.5, 1.0, 2.5
_NEEDED_SOLE_WAVEFORM = 7.0  # with neither a period nor a grid, any busy network is a confuser
# The share of a link's devices that lack a trait which is only roughly known.
_OTHER_SIZE, _OTHER_FIGURE = 0.05, 0.2

_WIDEST_SUB_GHZ_HZ = 0.7e6  # without a centre, a narrower signal may be in a sub-GHz band
_BEACON_S = 0.1  # a longer period is a beacon's, which keeps neither exact time nor a hop sequence
_BEACON_JITTER = 0.02
_CLOCK_ERROR = 2e-3  # of a period or a spacing, with the rounding of published figures
SLOT_S = 1.25e-3
"""Bluetooth and LTE keep slots of up to this length, so their gaps often are multiples of a short period."""
_OFF_BEAT, _OFF_GRID, _OFF_SIZE = 0.15, 0.25, 0.5  # of a link's bursts: strays in its track, or its other end
_SIZE_BY_CHANCE = 0.1
_WHOLE_LENGTH = 0.94  # derived: a start may be 6% of the length off its slot
_WIDTH_ERROR, _LENGTH_ERROR, _CENTRE_ERROR = 1.45, 1.15, 0.06  # two factors, and a share of the width; tuned
_FAINT_ERRORS = 2.2  # times as large
_OVERDUE_GAPS, _SOONEST_OVERDUE_S = 5, 0.05  # a silence of so many usual gaps is not the link's
_HOP = math.log(0.85 / 0.15)
_MANY_IN_VIEW, _SEVERAL_IN_VIEW, _TWO_IN_VIEW = 6, 4, 2  # channels
_REFERENCE_CHANNELS = 3
_BRIDGED_CYCLES = DetectorConfig().narrow_gap_cycles
_MOST_GUESSES = 96  # of a period or a spacing, in each range
_SMALL_PRIMES = np.array([2, 3, 5, 7, 11, 13])


@dataclass(frozen=True)
class Fit:
    """A mode, and the log-likelihood ratio of a track's being that."""

    mode: Mode
    ratio: float
    timing: float = 0.0
    """The unsaturated log ratio of the timing alone."""
    has_confusers: bool = False
    """Whether harmless emitters with its waveform are common where it was heard."""
    period_s: float | None = None
    """The one of the mode's periods that the bursts keep, if they clearly do."""


def on_one_clock(detections: Sequence[Detection]) -> list[Detection]:
    """Return the bursts that the last one's radio heard. Two radios' times agree to milliseconds only."""
    last = detections[-1].reception
    return [each for each in detections if not (last and each.reception) or each.reception.radio == last.radio]


class Pulses(NamedTuple):
    """The pulse descriptor words of some bursts, as an array (bursts,) for each field."""

    starts_s: Floats
    lengths_s: Floats
    centres_hz: Floats
    widths_hz: Floats
    snrs_db: Floats
    since_s: Floats
    """From when the receiver had been listening."""
    partial: Floats
    cut: Floats
    """These two are the detections' flags, as zero or one."""

    def only(self, which: Flags | slice) -> "Pulses":
        return Pulses(*(each[which] for each in self))


class PulseTrain:
    """A track's last bursts as arrays, in the order of time. They are made only if a mode needs them."""

    def __init__(self, detections: Sequence[Detection], continuous: bool = False) -> None:
        self.detections, self.continuous = detections, continuous
        last = detections[-1]
        self.frequency_hz, self.reception, self.frame_s = last.absolute_hz, last.reception, last.frame_s

    @cached_property
    def pulses(self) -> Pulses:
        rows = [
            (
                *(each.burst.start_s, each.burst.duration_s, each.place_hz, each.burst.bandwidth_hz),
                *(each.burst.snr_db, each.reception.since_s if each.reception else 0.0, each.partial, each.cut),
            )
            for each in on_one_clock(self.detections)
        ]
        return Pulses(*np.array(sorted(rows)[-WINDOW:]).T)

    def share_in_view(self, mode: Mode) -> float:
        """Return the share of the mode's hop set that the receiver hears, erring low."""
        if not self.reception or not mode.hop_span_hz:
            return 1.0 if mode.channels == 1 else 1 / mode.channels
        low_hz, high_hz = self.reception.low_hz, self.reception.high_hz
        shared_hz = max((min(high_hz, high) - max(low_hz, low) for low, high in mode.bands_hz), default=0)
        view_hz = shared_hz if shared_hz > 0 else (high_hz - low_hz) / 2
        width_hz = mode.bandwidth_hz[1] if mode.bandwidth_hz else 0
        return min(max((view_hz - width_hz) / mode.hop_span_hz, 1 / mode.channels), 1)


def saturated(log_ratio: float, shared: float, lacking: float = 0.0) -> float:
    """Return a trait's log ratio if a share of other emitters have the trait, and a share of the link's lack it.

    >>> round(saturated(50, shared=0.1), 3), round(saturated(-50, shared=0.1, lacking=0.09), 3)
    (2.303, -2.313)
    """
    ratio = lacking + (1 - lacking) * math.exp(min(max(log_ratio, -200), 200))
    return math.log(ratio / (1 - shared + shared * ratio))


def best_fit(modes: Sequence[Mode], waveform: float | None, train: PulseTrain) -> Fit | None:
    """Return the likeliest of a label's modes, or None if none can be there.

    `waveform` is the waveform's log ratio, or None to leave that trait out.
    """
    modes = [mode for mode in modes if _can_be(mode, train)]
    sizes = [_size(mode, train) for mode in modes]
    # A mode of another size is tried only if none has the size, and the network has named the bursts.
    least = -math.inf if (waveform or 0) >= MATCH and all(size < 0 for size, _ in sizes) else 0
    fits = [_fit(mode, waveform, train, *size) for mode, size in zip(modes, sizes, strict=True) if size[0] >= least]
    if len(fits) < 2:
        return fits[0] if fits else None
    best = max(fit.ratio for fit in fits)  # the ratios saturate, so size decides among the modes that are about as good
    closest = min((fit for fit in fits if fit.ratio > best - 1), key=lambda fit: (_misfit(fit.mode, train), -fit.ratio))
    return replace(closest, ratio=best)


def _misfit(mode: Mode, train: PulseTrain) -> float:
    """Return how far the usual burst lies outside the mode's lengths and widths, as a sum of logarithms."""
    if train.continuous or not (mode.duration_s and mode.bandwidth_hz):
        return 0.0
    usual_sizes = np.median((train.pulses.lengths_s, train.pulses.widths_hz), axis=1)
    pairs = zip(usual_sizes, (mode.duration_s, mode.bandwidth_hz), (1, 0.25), strict=True)
    return sum(weight * max(math.log(low / usual), math.log(usual / high), 0) for usual, (low, high), weight in pairs)


def is_known_by_period(mode: Mode, period_s: float) -> bool:
    """Return whether the mode has this period, and its period and grid tell it from others without its waveform."""
    if (
        mode.confusers == "none"
        or not mode.spacings_hz
        or (mode.confusers == "few" and are_commensurate(period_s, SLOT_S, 0.01))
    ):
        return False
    return any(low * (1 - _CLOCK_ERROR) < period_s < high * (1 + _CLOCK_ERROR) for low, high in mode.periods_s)


def _can_be(mode: Mode, train: PulseTrain) -> bool:
    in_band = train.frequency_hz is None or mode.covers(train.frequency_hz)
    return in_band and not (train.continuous and mode.channels > 1)


def _confusers_as_heard(mode: Mode, train: PulseTrain) -> Confusers:
    """Return how many other emitters could have sent these bursts, which is more where reception hides a difference."""
    if mode.confusers == "few":  # without a centre, it may be any sub-GHz transceiver
        is_hidden = train.frequency_hz is None and train.detections[-1].burst.bandwidth_hz < _WIDEST_SUB_GHZ_HZ
    else:  # in noise, any scrap of Wi-Fi looks like a beacon, which has no hop set to tell it by
        is_hidden = is_beacon(mode) and bool(np.median(train.pulses.snrs_db) < FAINTEST_DB)
    return "many" if is_hidden else mode.confusers


def _fit(mode: Mode, waveform: float | None, train: PulseTrain, size: float, own: Flags | slice) -> Fit:
    confusers = _confusers_as_heard(mode, train)
    total = saturated(waveform or 0, _SAME_WAVEFORM[confusers])
    total -= math.log(_SAME_BAND) * (bool(mode.bands_hz) and train.frequency_hz is not None)
    if train.continuous or not (mode.duration_s or mode.periods_s or mode.channels > 1):
        return Fit(mode, total, has_confusers=confusers == "many")

    total += saturated(size, _SAME_SIZE, _OTHER_SIZE)
    pulses, in_view = train.pulses.only(own), train.share_in_view(mode)
    error = _FAINT_ERRORS if pulses.snrs_db.mean() < FAINTEST_DB else 1.0
    channels_hz = _channels_hz(mode, pulses)
    timing, period_s = _timing(mode, pulses, in_view, error, train.frame_s, len(channels_hz))
    needed = _NEEDED_WAVEFORM if mode.periods_s or mode.spacings_hz else _NEEDED_SOLE_WAVEFORM
    margins = [math.inf if waveform is None else waveform - needed]
    if is_beacon(mode):
        starts_s = train.pulses.starts_s
        is_too_often = len(starts_s) > 4 and np.median(starts_s[4:] - starts_s[:-4]) < mode.periods_s[0][0]
        total += saturated(timing, _same_period(mode), 0.0 if is_too_often else _OTHER_FIGURE)
    elif mode.periods_s or mode.interval_s:
        total += saturated(timing, _same_period(mode))
        margins.append(timing - _NEEDED_TIMING)
    if mode.channels > 1 and not is_beacon(mode) and min(margins) > -THRESHOLD:  # or else nothing can save it
        hops = _hops(mode, pulses, in_view * mode.channels)
        total += saturated(hops, _HOPPING)
        margins.append(hops - _NEEDED_HOPS)
        whole = pulses.only(pulses.cut == 0)  # the band's edge moves a burst's centre
        if mode.spacings_hz and whole.starts_s.size and len(channels_hz := _channels_hz(mode, whole)) > 1:
            grid = _grid(mode, channels_hz, error * _CENTRE_ERROR * float(np.median(pulses.widths_hz)))
            is_exact = all(low == high for low, high in mode.spacings_hz)
            total += saturated(grid, _SAME_GRID, 0.0 if is_exact else _OTHER_FIGURE)
            if is_exact or not mode.periods_s:
                margins.append(grid - (_NEEDED_WIDE_GRID if in_view * mode.channels >= _MANY_IN_VIEW else _NEEDED_GRID))
    kept_s = period_s if timing > _NEEDED_TIMING and not is_beacon(mode) else None
    return Fit(mode, min(total, THRESHOLD + min(margins)), timing, confusers == "many", kept_s)


def is_beacon(mode: Mode) -> bool:
    """Return whether the mode sends so seldom that it is timed as a beacon."""
    return bool(mode.periods_s) and mode.periods_s[0][0] > _BEACON_S


def _same_period(mode: Mode) -> float:
    if not mode.periods_s:
        return _AS_BUSY
    return min(_SAME_PERIOD + _SAME_PERIOD_RANGE * sum(math.log(high / low) for low, high in mode.periods_s), 0.5)


def _trials(hits: Flags, chance: Floats | float, strays: float) -> Floats:
    """Return the log ratio, summed over the last axis, of trials that others hit by chance and a link nearly always."""
    return np.log(strays + (1 - strays) * hits / chance).sum(axis=-1)


def has_size(mode: Mode, lengths_s: Floats, widths_hz: Floats, snrs_db: Floats, frame_s: float) -> Flags:
    """Return whether each burst has the length and the width of the mode's packets."""
    errors, fits = np.where(snrs_db < FAINTEST_DB, _FAINT_ERRORS, 1.0), np.ones(len(snrs_db), bool)
    if mode.duration_s:
        factors, (shortest_s, longest_s) = _LENGTH_ERROR**errors, mode.duration_s
        merged = np.where(errors > 1, mode.packets, 1.0)  # noise may hide the gap before a reply
        bridged_s = max(2 * frame_s, _BRIDGED_CYCLES / mode.bandwidth_hz[0] if mode.bandwidth_hz else 0)
        if mode.periods_s and max(mode.periods_s)[1] - longest_s < bridged_s:  # the detector joins a hop's packets
            merged = np.maximum(merged, mode.dwell_s / longest_s)
        fits &= (lengths_s > shortest_s / factors - frame_s) & (lengths_s < merged * longest_s * factors + frame_s)
    if mode.bandwidth_hz:  # noise hides a spectrum's skirts, and adds none
        narrowest_hz, widest_hz = mode.bandwidth_hz
        fits &= (widths_hz > narrowest_hz / _WIDTH_ERROR**errors) & (widths_hz < widest_hz * _WIDTH_ERROR)
    return fits


def _size(mode: Mode, train: PulseTrain) -> tuple[float, Flags | slice]:
    """Return the log ratio of the bursts' sizes, and which bursts to time: those of the mode's size, if it has any."""
    if train.continuous or not mode.duration_s:
        return 0.0, slice(None)
    pulses = train.pulses
    fits = has_size(mode, pulses.lengths_s, pulses.widths_hz, pulses.snrs_db, train.frame_s)
    ratio = float(_trials(fits[fits | (pulses.partial + pulses.cut == 0)], _SIZE_BY_CHANCE, _OFF_SIZE))
    if ratio <= 0:
        return ratio, slice(None)
    if mode.periods_s:  # a collision may have hidden the start of a burst that is shorter than the rest
        fits &= (pulses.partial == 0) | (pulses.lengths_s >= _WHOLE_LENGTH * np.median(pulses.lengths_s[fits]))
    return ratio, fits


def _timing(
    mode: Mode, pulses: Pulses, in_view: float, error: float, frame_s: float, channels: int
) -> tuple[float, float | None]:
    """Return the log ratio of the gaps between the bursts, and the period that fits them best.

    A gap must be a multiple of the period, since packets are lost or out of view, and must not be overdue.
    """
    starts_s = pulses.starts_s
    usual_s = mode.hop_interval_s / in_view
    overdue_s = max(_OVERDUE_GAPS * error * usual_s, _SOONEST_OVERDUE_S)
    in_time = starts_s[1:] - np.maximum(starts_s[:-1], pulses.since_s[1:]) < overdue_s
    if not mode.periods_s or len(starts_s) < 2:
        return float(_trials(in_time, 0.5, _OFF_BEAT)), None
    # With a reply or a second device, a burst keeps time with the last burst but one.
    lags = 1 if is_beacon(mode) else min(mode.packets + 1, 3)
    gaps_s = np.zeros((lags, len(starts_s) - 1))
    for lag in range(1, min(lags + 1, len(starts_s))):
        gaps_s[lag - 1, lag - 1 :] = starts_s[lag:] - starts_s[:-lag]
    tolerance_s = timing_tolerance_s(error * float(np.median(pulses.lengths_s)), frame_s)
    # On one or two channels a link is heard once in its hop cycle, and merged packets come once in each hop.
    shows_its_period = channels >= 3 and not is_beacon(mode) and np.median(pulses.lengths_s) < max(mode.periods_s)[1]
    # In a fixed sequence, a few channels may well all lie a multiple of one of its length's factors apart.
    is_chance = channels < _MANY_IN_VIEW and mode.dwell_s < 1.01 * max(mode.periods_s)[1]
    primes = _SMALL_PRIMES[mode.channels % _SMALL_PRIMES > 0] if is_chance else _SMALL_PRIMES
    found = []
    for ends in mode.periods_s:
        jitter_s = _BEACON_JITTER * ends[0] * is_beacon(mode)
        ratio, period_s, turns = _lattice(gaps_s * in_time, ends, tolerance_s + jitter_s, SLOT_S, _OFF_BEAT, overdue_s)
        if shows_its_period and (turns % primes[:, None] == 0).sum(axis=1).max() > 0.9 * len(turns):
            ratio = min(ratio, 0.0)  # a slower emitter
        stays = np.abs(np.diff(pulses.centres_hz)) < pulses.widths_hz[1:] / 4
        halves = stays & (np.abs(gaps_s[0] - period_s / 2) < tolerance_s)
        if mode.packets == 1 and tolerance_s < period_s / 8 and halves.mean() > _OFF_BEAT:
            ratio = min(ratio, 0.0)  # a faster one, as two devices would not share their channels
        found.append((ratio, period_s))
    return _log_mean(np.array([ratio for ratio, _ in found])), max(found)[1]


def _lattice(
    gaps: Floats, ends: Range, tolerance: float, slot: float, strays: float, longest: float = math.inf
) -> tuple[float, float, Floats]:
    """Test whether gaps (lags, n) are multiples of one step within a range. A gap of zero is a miss.

    Return the log ratio, averaged over the steps and over how many lags count, the best step, and its multiples.
    """
    low, high = ends[0] * (1 - _CLOCK_ERROR), ends[1] * (1 + _CLOCK_ERROR)
    count = min(math.ceil((high - low) * min(gaps.max(), longest) / low / tolerance) + 1, _MOST_GUESSES)
    apart = (high - low) / count
    steps = (low + apart * (np.arange(count) + 0.5))[:, None, None]
    turns = np.rint(gaps / steps)
    allowed = tolerance + turns * apart / 2
    hits = (turns > 0) & (np.abs(gaps - turns * steps) < allowed)
    chances = np.maximum(2 * allowed / steps, np.minimum(slot / steps, 0.5))
    ratios = _trials(np.logical_or.accumulate(hits, axis=1), np.minimum(chances.cumsum(axis=1), 1), strays)
    best, lag = np.unravel_index(ratios.argmax(), ratios.shape)
    return _log_mean(ratios), float(steps[best, 0, 0]), turns[best, lag][hits[best, lag]]


def _log_mean(log_ratios: Floats) -> float:
    top = float(log_ratios.max())
    return top + math.log(np.exp(log_ratios - top).mean())


def _channel_width_hz(mode: Mode, pulses: Pulses) -> float:
    """Return the distance beyond which two bursts are on different channels."""
    return 0.45 * min((float(np.median(pulses.widths_hz)), *(low for low, _ in mode.spacings_hz)))


def _channels_hz(mode: Mode, pulses: Pulses) -> Floats:
    """Return the centre of each channel that was used, the most used first."""
    centres_hz = np.sort(pulses.centres_hz)
    numbers = np.cumsum(np.diff(centres_hz, prepend=centres_hz[0]) > _channel_width_hz(mode, pulses))
    uses = np.bincount(numbers)
    return (np.bincount(numbers, centres_hz) / uses)[np.argsort(-uses, kind="stable")]


def _hops(mode: Mode, pulses: Pulses, channels_in_view: float) -> float:
    """Return the log ratio of hopping against staying on one channel.

    Where only one of its channels may be in view, a link shows its hopping by when it returns: after whole hop
    cycles or, if it shuffles its channels, after long and uneven times. One that dwells for several periods shuffles.
    """
    starts_s, centres_hz = pulses.starts_s.tolist(), pulses.centres_hz.tolist()
    width_hz = _channel_width_hz(mode, pulses)
    is_sparse = bool(mode.spacings_hz) and mode.hop_span_hz > 1.5 * mode.channels * mode.spacings_hz[0][1]
    may_be_alone = channels_in_view < _TWO_IN_VIEW or is_sparse
    cycles_s = [  # a few of them, as visits may be lost
        turns * mode.channels / mode.packets * np.array([low * (1 - _CLOCK_ERROR), high * (1 + _CLOCK_ERROR)])
        for low, high in mode.periods_s
        for turns in range(1, 3 * mode.packets + 1)
        if may_be_alone and mode.dwell_s < 1.01 * max(mode.periods_s)[1]
    ]
    count, came_s, away_s = 0, starts_s[0], None
    for start_s, centre_hz, last_hz in zip(starts_s[1:], centres_hz[1:], centres_hz, strict=False):
        since_s = start_s - came_s
        if abs(centre_hz - last_hz) > width_hz:
            count += 1
        elif since_s < 1.1 * mode.dwell_s:
            continue
        elif any(low < since_s < high for low, high in cycles_s):
            count += 1
        elif channels_in_view >= _SEVERAL_IN_VIEW or since_s < mode.channels * mode.dwell_s / 3:
            count -= 1
        elif may_be_alone:  # a beacon with a lost packet returns after a multiple of its usual time
            count += away_s is not None and not are_commensurate(6 * since_s, away_s, 0.02)
            away_s = since_s
        came_s = start_s
    return _HOP * count


def _grid(mode: Mode, channels_hz: Floats, tolerance_hz: float) -> float:
    """Return the log ratio of the channels' lying on the mode's grid. Differences need no centre."""
    ratios = [
        _lattice(np.abs(np.delete(channels_hz, each) - channels_hz[each])[None], ends, tolerance_hz, 0.0, _OFF_GRID)[0]
        for each in range(min(len(channels_hz) - 1, _REFERENCE_CHANNELS))  # the most used one may be a stray's
        for ends in mode.spacings_hz
    ]
    return _log_mean(np.array(ratios))
