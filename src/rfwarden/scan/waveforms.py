"""What can be said of an emitter beside its label: an unknown one's modulation and symbol rate, and video's channel.

The first two are measured once, on the emitter's best few bursts, and stated only where most of those agree. On-off
keying, chirps and a plain carrier show in the measurements. The bundled `modulations` model names the rest, and its
answer counts only if the burst has that modulation's mark: a symbol clock, a constant envelope or a cyclic prefix.
"""

import math
from collections import Counter, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import median

from rfwarden.core.video_channels import ANALOGUE_VIDEO, video_channels
from rfwarden.dsp import symbol_rate
from rfwarden.dsp.features.downconversion import Subband, to_baseband
from rfwarden.dsp.features.traces import Traces
from rfwarden.model.recogniser import bundled_recogniser
from rfwarden.scan.detection import Detection, Reception
from rfwarden.scan.fields import TrackView
from rfwarden.scan.inference import member_features
from rfwarden.scan.verdicts import is_clear

_BURSTS_KEPT = 5
_AGREEING = 3  # of those, a majority
_SAME_RATE = 0.05
_AMPLE_DB = 15.0  # above this SNR, a longer burst says more than a stronger one
_FAINTEST_FM_DB = 7.0  # below it, noise makes analogue FM look like FSK or OFDM
_TONE_DB, _TONE_END, _TONES_KEPT = 6.0, 0.05, 8  # two tones of one signal have about one level, and end together
_VIDEO_REACH_HZ = 2.5e6  # video that is measured this near the band's edge may have its carrier beyond it
_MOST_SAMPLES = 1 << 22  # of all tracks' bursts: 32 MB


@dataclass(frozen=True)
class Waveform:
    """A modulation and a symbol rate. Each is None where it cannot be said."""

    modulation: str | None = None
    symbol_rate_hz: float | None = None


def burst_waveform(subband: Subband) -> Waveform:
    """Return what one burst shows."""
    if symbol_rate.is_carrier(subband):
        return Waveform("carrier")
    if pulse_s := symbol_rate.shortest_pulse_s(subband):
        return Waveform("ook", 1 / pulse_s)
    traces = Traces(to_baseband(subband))
    if slope := symbol_rate.sweep_rate(traces):
        return Waveform("chirp", symbol_rate.lora_rate_hz(traces, slope))
    recogniser = bundled_recogniser("modulations")
    [verdict] = recogniser.joint_verdicts(member_features([traces.baseband], recogniser))
    if verdict.nearest not in ("fsk", "ofdm") and (rate_hz := symbol_rate.linear_rate_hz(traces)):
        return Waveform(verdict.label, rate_hz)  # 8-PSK has a rate, and no name
    is_steady = symbol_rate.has_constant_envelope(traces)
    if traces.baseband.snr_db < _FAINTEST_FM_DB or (is_steady and symbol_rate.is_tonal(traces)):
        return Waveform()
    if is_steady:
        return Waveform("fsk" if verdict.label == "fsk" else None, symbol_rate.fsk_rate_hz(traces))
    if verdict.label == "ofdm" and symbol_rate.fft_length(traces):
        return Waveform("ofdm", symbol_rate.ofdm_rate_hz(traces))
    return Waveform()


def agreed(waveforms: Sequence[Waveform]) -> Waveform:
    """Return the modulation of more than half of these, and a rate on which two thirds of those that have one agree."""
    counts = Counter(each.modulation for each in waveforms)
    modulation = next((name for name, count in counts.items() if 2 * count > len(waveforms)), None)
    rates_hz = [each.symbol_rate_hz for each in waveforms if each.symbol_rate_hz]
    alike = ([hz for hz in rates_hz if math.isclose(hz, each, rel_tol=_SAME_RATE)] for each in rates_hz)
    most = max(alike, key=len, default=[])
    is_agreed = 3 * len(most) >= 2 * len(rates_hz) and 3 * len(most) > len(waveforms)
    is_agreed &= modulation is not None or len(most) > 1  # one line in a waveform that has no name may be anything
    return Waveform(modulation, float(f"{median(most):.4g}") if is_agreed else None)


@dataclass(eq=False)
class _Kept:
    subband: Subband
    grade: tuple[bool, bool]
    """Whether it is a piece of a continuous signal, and whether it is whole and clear."""
    worth: float
    reception: Reception | None
    has_other_tone: bool = False
    """Whether a burst beside it may be another tone of the same signal."""

    def waveform(self) -> Waveform:
        """Return what it shows. The detector parts the tones of very wide FSK, and each alone is keyed on and off."""
        shown = burst_waveform(self.subband)
        return replace(shown, modulation=None) if self.has_other_tone and shown.modulation == "ook" else shown


class BestBursts:
    """Keeps the samples of each track's best few bursts, from which an unknown emitter's waveform is measured."""

    def __init__(self) -> None:
        self._tracks: dict[int, list[_Kept]] = {}
        self._measured: dict[int, Waveform] = {}
        self._last: deque[tuple[Detection, _Kept]] = deque(maxlen=_TONES_KEPT)
        self._samples = 0

    def add(self, detection: Detection, subband: Subband | None) -> None:
        """Take a burst that has its track's number."""
        if subband is None:
            return
        worth = len(subband.samples) * 10 ** (min(detection.burst.snr_db, _AMPLE_DB) / 10)
        new = _Kept(subband, (detection.continuous, is_clear(detection)), worth, detection.reception)
        for other, earlier in self._last:
            if _are_two_tones(detection, other):
                new.has_other_tone = earlier.has_other_tone = True
        self._last.append((detection, new))
        kept = self._tracks.setdefault(detection.track or 0, [])
        kept.append(new)
        kept.sort(key=lambda each: (each.grade, each.worth), reverse=True)
        self._samples += len(subband.samples)
        if len(kept) > _BURSTS_KEPT:
            self._samples -= len(kept.pop().subband.samples)
        while self._samples > _MOST_SAMPLES:
            self._samples -= len(max(self._tracks.values(), key=_samples_of).pop().subband.samples)

    def keep_only(self, tracks: Collection[int]) -> None:
        """Drop the samples of all other tracks."""
        for track in self._tracks.keys() - tracks:
            self._samples -= _samples_of(self._tracks.pop(track))
            self._measured.pop(track, None)

    def described(self, track: TrackView, measure: bool = True) -> TrackView:
        """Return the track with its waveform or its video channels. A waveform is measured once, if `measure`."""
        if not (kept := self._tracks.get(track.id)):
            return track
        if track.label:
            return replace(track, video_channels=_video_channels(track, kept[0].reception))
        if measure and track.id not in self._measured:
            self._measured[track.id] = self.waveform(track.id)
        shown = self._measured.get(track.id, Waveform())
        return replace(track, modulation=shown.modulation, symbol_rate_hz=shown.symbol_rate_hz)

    def waveform(self, track: int) -> Waveform:
        """Return what the track's best bursts agree on. Fragments and collisions count only for want of any others."""
        kept, shown = self._tracks.get(track, []), list[Waveform]()
        for each in kept:
            is_settled = len(shown) == _AGREEING and len({(w.modulation, not w.symbol_rate_hz) for w in shown}) == 1
            if is_settled or each.grade != kept[0].grade or each.worth < kept[0].worth / 4:
                break
            shown.append(each.waveform())
        return agreed(shown)


def _video_channels(track: TrackView, reception: Reception | None) -> tuple[str, ...]:
    """Return the channels that fit analogue video. An offset, where the centre is not known, fits none."""
    if track.label != ANALOGUE_VIDEO or len(track.channels_hz) != 1 or not reception:
        return ()
    is_inside = reception.low_hz + _VIDEO_REACH_HZ < track.channels_hz[0] < reception.high_hz - _VIDEO_REACH_HZ
    return video_channels(track.channels_hz[0]) if is_inside else ()


def _are_two_tones(one: Detection, other: Detection) -> bool:
    first, second = one.burst, other.burst
    return (
        abs(first.end_s - second.end_s) < _TONE_END * min(first.duration_s, second.duration_s)
        and abs((one.power_dbfs or 0) - (other.power_dbfs or 0)) < _TONE_DB
        and not first.overlap(second)
    )


def _samples_of(kept: Sequence[_Kept]) -> int:
    return sum(len(each.subband.samples) for each in kept)
