"""A radio's band plan as tunings and dwell times, and the links that it leaves unheard.

Neighbouring tunings overlap, within the filter's passband, by the widest packet of a hopper in that band. A tuning
that holds a share s of a hop set hears a hop every T / s, and about 1 / s tunings hold a part. So a dwell of 2 T on
each hears two hops in a pass, whatever the sample rate, where T is the time between the slowest link's hops.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.core.text import format_hertz
from rfwarden.live.bands import Band
from rfwarden.live.sources.radio import Dwell, Radio, describe_ranges
from rfwarden.model.profiles import Mode, Range
from rfwarden.model.recogniser import KnownClass
from rfwarden.scan.evidence import is_beacon
from rfwarden.scan.link_traits import link_traits

Classes = Mapping[str, KnownClass]

SHORTEST_DWELL_S = 0.04
"""Two fields of PAL video, and enough frames for a noise floor."""
MOST_TUNINGS = 256
"""Of one radio. Each keeps two detectors, and so many take a pass of over ten seconds."""
WIDEST_SHARE = 0.92
"""Of the sample rate: the widest signal that the detector takes for whole."""
_LONGEST_DWELL_S, _LONGEST_BEACON_S = 0.5, 1.5
_HOPS_IN_A_PASS = 2
_DITHER = 1 / 80  # of the rate, to each side: the two centres of a tuning lie a dozen of the detector's bins apart
_LEAST_OVERLAP, _MOST_OVERLAP = 0.1, 1 / 3  # of the passband


@dataclass(frozen=True)
class Tuning:
    """One stop of a sweep."""

    band: Band
    center_frequency_hz: float
    dwell_s: float
    beacon_s: float = 0.0
    """The period of a beacon that may send here, or zero. Such tunings take turns at a dwell of this length."""


@dataclass(frozen=True)
class SweepPlan:
    """A radio's tunings, in the order of their visits. With one tuning, the radio is not swept."""

    radio: Radio
    bands: tuple[Band, ...]
    tunings: tuple[Tuning, ...]

    @property
    def is_swept(self) -> bool:
        return len(self.tunings) > 1

    @property
    def dither_hz(self) -> float:
        """Passes lie this far below and above each centre by turns, so that no frequency stays on the DC spike."""
        return _dither_hz(self.radio) * self.is_swept

    @property
    def pass_s(self) -> float:
        """The time of a pass over all tunings, with one beacon's dwell and no follow-up visit."""
        beacon_s = max(max(each.beacon_s - each.dwell_s, 0) for each in self.tunings)
        return sum(each.dwell_s + self.radio.settling_s for each in self.tunings) + beacon_s

    @property
    def passbands_hz(self) -> list[Range]:
        half_hz = self.radio.usable_share * self.radio.sample_rate_hz / 2
        return [(each.center_frequency_hz - half_hz, each.center_frequency_hz + half_hz) for each in self.tunings]

    def survey(self) -> Iterator[Dwell]:
        """Yield the dwells of pass after pass. Its `__next__` is a schedule for a radio that follows no emitter."""
        beacons = [each for each in self.tunings if each.beacon_s]
        for number in count():
            shift_hz = self.dither_hz * (1 if number % 2 else -1)
            for each in self.tunings:
                has_turn = bool(beacons) and each is beacons[number % len(beacons)]
                yield Dwell(each.center_frequency_hz + shift_hz, max(each.dwell_s, each.beacon_s * has_turn))


def plan_sweep(radio: Radio, bands: Sequence[Band], classes: Classes) -> SweepPlan:
    """Return the tunings that cover what the radio reaches of these bands, for a model with these classes."""
    bands, dither_hz = tuple(dict.fromkeys(bands)), _dither_hz(radio)
    half_hz = radio.usable_share * radio.sample_rate_hz / 2
    low_hz, high_hz = min(each.low_hz for each in bands), max(each.high_hz for each in bands)
    if (spare_hz := half_hz - (high_hz - low_hz) / 2) >= 0:
        # The DC spike goes as far towards the band's edge, or past it, as the passband allows.
        centre_hz = round(min((low_hz + high_hz) / 2 + spare_hz, high_hz + dither_hz), -3)
        if radio.reaches(centre_hz) and not radio.check_tunings([centre_hz]):
            return SweepPlan(radio, bands, (Tuning(bands[0], centre_hz, _LONGEST_DWELL_S),))
    tunings: list[Tuning] = []
    for band in bands:
        for tuning in _tunings(radio, band, classes):
            tunings.append(tuning)
            if len(tunings) > MOST_TUNINGS:
                cause = f"needs over {MOST_TUNINGS} tunings at {format_hertz(radio.sample_rate_hz)}, with {band.name}"
                raise InputError(radio.name, cause, "Give narrower bands or a higher --rate, or add a radio")
    visited_hz = {each: {each.center_frequency_hz + side * dither_hz for side in (-1, 1)} for each in tunings}
    refused = radio.check_tunings([centre_hz for own in visited_hz.values() for centre_hz in sorted(own)])
    by_band = [
        [each for each in tunings if each.band == band and visited_hz[each].isdisjoint(refused)] for band in bands
    ]
    if not any(by_band):
        cause = f"cannot be tuned to {' or '.join(band.name for band in bands)}"
        raise InputError(radio.name, cause, f"Give a band within {describe_ranges(radio.ranges_hz)}")
    # Each band's tunings are spread over the pass, as any one of them may hear a hopper.
    turns = {each: (place + 0.5) / len(own) for own in by_band for place, each in enumerate(own)}
    return SweepPlan(radio, bands, tuple(sorted(turns, key=turns.__getitem__)))


def _dither_hz(radio: Radio) -> float:
    return round(_DITHER * radio.sample_rate_hz, -3)


def _tunings(radio: Radio, band: Band, classes: Classes) -> Iterator[Tuning]:
    dither_hz = _dither_hz(radio)
    half_hz = radio.usable_share * radio.sample_rate_hz / 2 - dither_hz
    modes = [
        (label, mode)
        for label, mode in _modes(classes)
        if _is_within(mode, [(band.low_hz, band.high_hz)])
        and _width_hz(label, mode) <= WIDEST_SHARE * radio.sample_rate_hz
    ]
    intervals_s = [mode.hop_interval_s for _, mode in modes if not is_beacon(mode)]
    dwell_s = min(_HOPS_IN_A_PASS * max(intervals_s, default=0), _LONGEST_DWELL_S)
    dwell_s = max(dwell_s, SHORTEST_DWELL_S, radio.settling_s)  # so that the radio listens for half of its time
    narrow_hz = [width for each in modes if (width := _width_hz(*each)) <= _MOST_OVERLAP * 2 * half_hz]
    overlap_hz = max([_LEAST_OVERLAP * 2 * half_hz, *narrow_hz])
    reaches_hz = {
        channel_hz: max(half_hz - _width_hz(label, mode) / 2, 0)
        for label, mode in modes
        for channel_hz in link_traits(label).channels_hz
        if band.low_hz <= channel_hz <= band.high_hz
    }
    for lowest_hz, highest_hz in radio.ranges_hz:
        low_hz, high_hz = (
            max(band.low_hz, lowest_hz + dither_hz - half_hz),
            min(band.high_hz, highest_hz - dither_hz + half_hz),
        )
        for centre_hz in _centres_hz(low_hz, high_hz, half_hz, overlap_hz, reaches_hz):
            centre_hz = min(max(centre_hz, lowest_hz + dither_hz), highest_hz - dither_hz)
            here = [each for each, reach_hz in reaches_hz.items() if abs(each - centre_hz) <= reach_hz + 1]
            periods_s = [
                mode.hop_interval_s + (mode.duration_s[1] if mode.duration_s else 0)
                for label, mode in modes
                if is_beacon(mode) and mode.covers(centre_hz)
                if _may_send_on(label, here)
            ]
            yield Tuning(band, round(centre_hz, -3), dwell_s, min(max(periods_s, default=0), _LONGEST_BEACON_S))


def _centres_hz(
    low_hz: float, high_hz: float, half_hz: float, overlap_hz: float, reaches_hz: Mapping[float, float]
) -> Iterator[float]:
    """Cover a range from below, with each step as long as the overlap and the channels allow (greedy interval cover).

    `reaches_hz` says for each channel how far a centre may lie from it.
    """
    waiting = {each: reach_hz for each, reach_hz in reaches_hz.items() if low_hz <= each <= high_hz}
    covered_hz, centre_hz = low_hz, min(low_hz + half_hz, (low_hz + high_hz) / 2)
    while covered_hz < high_hz - 1 or waiting:
        centre_hz = min([centre_hz, *(each + reach_hz for each, reach_hz in waiting.items())])
        yield centre_hz
        waiting = {each: reach_hz for each, reach_hz in waiting.items() if each - reach_hz > centre_hz + 1}
        covered_hz, last_hz = centre_hz + half_hz, max([high_hz - half_hz, *(a - b for a, b in waiting.items())])
        centre_hz = min(covered_hz + half_hz - overlap_hz, last_hz)


@dataclass(frozen=True)
class Hearing:
    """What one source can hear."""

    sample_rate_hz: float
    passbands_hz: Sequence[Range] | None
    """None if its centre is not known, so that it may be anywhere."""
    ranges_hz: Sequence[Range] | None
    """What it could be tuned to, or None if that is not known."""


def unheard_links(hearings: Sequence[Hearing], classes: Classes) -> list[str]:
    """Return a sentence for each reason that leaves links unheard by all of these sources, with their labels."""
    reasons = "too wide for the sample rate", "outside the watched bands", "out of the radio's range"
    unheard: dict[str, list[str]] = {reason: [] for reason in reasons}
    partly: dict[str, None] = {}
    for label in dict(_modes(classes)):
        modes = classes[label].profile.modes
        tuned = [(mode, each) for mode in modes for each in hearings if _is_within(mode, each.passbands_hz)]
        fitting = {mode for mode, each in tuned if _width_hz(label, mode) <= WIDEST_SHARE * each.sample_rate_hz}
        if not fitting:
            is_in_range = any(_is_within(mode, each.ranges_hz) for mode in modes for each in hearings)
            unheard[reasons[0 if tuned else 1 if is_in_range else 2]].append(label)
        elif any(mode not in fitting for mode, _ in tuned):
            partly[label] = None
    lines = [f"Not watched, as they are {reason}: {', '.join(labels)}." for reason, labels in unheard.items() if labels]
    return lines + [f"Some modes are too wide for the sample rate: {', '.join(partly)}."] * bool(partly)


def _modes(classes: Classes) -> list[tuple[str, Mode]]:
    """Return every mode of the labels that alert."""
    alerting = {label: known for label, known in classes.items() if known.kind is not Kind.HARMLESS}
    return [(label, mode) for label, known in alerting.items() for mode in known.profile.modes]


def _width_hz(label: str, mode: Mode) -> float:
    return mode.bandwidth_hz[1] if mode.bandwidth_hz else link_traits(label).least_width_hz


def _may_send_on(label: str, channels_hz: Iterable[float]) -> bool:
    known_hz = link_traits(label).channels_hz
    return not known_hz or not set(known_hz).isdisjoint(channels_hz)


def _is_within(mode: Mode, ranges_hz: Sequence[Range] | None) -> bool:
    if ranges_hz is None or not mode.bands_hz:
        return True
    return any(low < highest and lowest < high for low, high in mode.bands_hz for lowest, highest in ranges_hz)
