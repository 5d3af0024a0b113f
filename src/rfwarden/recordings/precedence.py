"""Metadata precedence: which source gives a recording's sample type, rate and centre frequency.

Each source gives a `Description`. For each value, the first source that states it wins:

1. the flags (`Overrides`)
2. the container's header
3. SigMF metadata, which for the centre also wins over a header
4. the recorder's own sidecar
5. the file's name, then its extension
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rfwarden.core.errors import InputError
from rfwarden.core.text import format_hertz
from rfwarden.recordings.raw import describe_extension, describe_name, describe_sidecar
from rfwarden.recordings.recording import (
    MAX_FREQUENCY_HZ,
    MIN_CENTER_HZ,
    RATE_RANGE,
    Conflict,
    Description,
    Flaw,
    Header,
    Origin,
    Segment,
    is_plausible_rate,
)
from rfwarden.recordings.sample_types import NAMED_TYPES, SIGMF_TYPES, TYPE_CHOICES, SampleType, either_domain
from rfwarden.recordings.sigmf import SIGMF_DATA, Metadata, other_half
from rfwarden.recordings.storage import StoredFile, is_archive, suffix_of

_NAME_STEP_HZ = 1e3  # names round the centre to kilohertz
_WRAP_HZ = 2**32
_HIGHEST_TUNING_HZ = 7.25e9  # a HackRF's, and above the 6 GHz Wi-Fi band
_ROUND_HZ = 1e4  # people tune to multiples of this, and 2^32 is not one
_VIDEO_BAND_HZ = (5.645e9, 5.945e9)  # the 5.8 GHz channels of FPV video
_NAME_TOLERANCE = 0.05  # a name may give only the band, as 5.8GHz for 5805 MHz
_Tuned = TypeVar("_Tuned", Segment, Description)


@dataclass(frozen=True)
class Overrides:
    """What the user states with --format, --rate, --center, --channel and --swap-iq. It wins over any file."""

    format: str | None = None
    sample_rate_hz: float | None = None
    center_frequency_hz: float | None = None
    channel: int | None = None
    """Counted from 0. A pair of I and Q is one channel."""
    swap_iq: bool = False

    def __post_init__(self) -> None:
        for name in ("sample_rate_hz", "center_frequency_hz"):
            object.__setattr__(self, name, _as_hertz(name, getattr(self, name)))
        if self.format is not None and self.format.lower() not in NAMED_TYPES:
            if number := either_domain(self.format):
                cause = f"{self.format!r} does not say whether the samples are I and Q"
                raise InputError("--format", cause, f"Use c{number} if they are, or r{number} for a real signal")
            raise InputError("--format", f"{self.format!r} is not a sample type", f"Use {TYPE_CHOICES}")
        rate_hz, center_hz = self.sample_rate_hz, self.center_frequency_hz
        if rate_hz is not None and not is_plausible_rate(rate_hz):
            raise InputError(
                "--rate",
                f"{rate_hz:g} samples per second is not {RATE_RANGE}",
                f"Give the rate with its unit, such as --rate {rate_hz if 0 < rate_hz < 1e3 else 2.4:g}M",
            )
        if center_hz and not MIN_CENTER_HZ <= center_hz <= MAX_FREQUENCY_HZ:
            raise InputError(
                "--center",
                f"{center_hz:g} Hz is not between 1 kHz and 1 THz",
                "Give the frequency with its unit, such as --center 433.92M or --center 2.44G",
            )

    @property
    def sample_type(self) -> SampleType | None:
        return None if self.format is None else NAMED_TYPES[self.format.lower()]

    def describe(self) -> Description:
        return Description("flag", self.sample_type, self.sample_rate_hz, self.center_frequency_hz)

    def channel_of(self, subject: str | Path, channels: int, sample_type: SampleType) -> int:
        """Return the channel to read. Raise InputError if it does not exist, or none of several is chosen."""
        if self.channel is None and channels == 1:
            return 0
        if self.channel is not None and 0 <= self.channel < channels:
            return self.channel
        if channels == 1:
            raise InputError(subject, f"has one channel, so no channel {self.channel}", "Leave out --channel")
        cause = f"has {channels} interleaved channels of {'real samples' if sample_type.is_real else 'I and Q'}"
        raise InputError(subject, cause, f"Choose one with --channel, from 0 to {channels - 1}")

    def oriented(self, subject: str | Path, sample_type: SampleType) -> SampleType:
        """Return the sample type with `swap_iq` applied."""
        if self.swap_iq and sample_type.is_real:
            raise InputError(subject, "holds real samples, with no I and Q to swap", "Leave out --swap-iq")
        return replace(sample_type, swapped=self.swap_iq)


def _as_hertz(name: str, value: ArrayLike | None) -> float | None:
    """Return a float. A float32 would round every frequency, and `scipy.io.loadmat` gives a number as a matrix."""
    try:
        return None if value is None else float(np.asarray(value).item())
    except (TypeError, ValueError) as error:
        raise InputError(name, f"{value!r:.60} is not one number", "Give it in hertz, such as 2.4e6") from error


NO_OVERRIDES = Overrides()


def rank_descriptions(
    stored: StoredFile, overrides: Overrides, header: Header | None, metadata: Metadata | None
) -> list[Description]:
    """Return what each source states, from the highest precedence to the lowest."""
    descriptions = [overrides.describe()]
    if header:
        descriptions.append(header.description)
    if metadata:
        stated = metadata.global_
        sample_type = SIGMF_TYPES[stated.datatype]
        descriptions.append(Description("metadata", sample_type, stated.sample_rate, metadata.frequency_at(0)))
    if header and header.center_frequency_hz:
        descriptions.append(Description("header", center_frequency_hz=header.center_frequency_hz))
    return [*descriptions, describe_sidecar(stored.name), describe_name(stored.name), describe_extension(stored.name)]


def choose_type(data_path: Path, name: Path, descriptions: Sequence[Description]) -> tuple[SampleType, Origin]:
    """Return the first sample type that is stated, and its source. A type is never guessed."""
    for description in descriptions:
        if description.sample_type:
            return description.sample_type, description.origin
    if is_archive(data_path):
        raise InputError(data_path, "is cut off before its metadata", "Copy it again, or give --format and --rate")
    if suffix_of(name) == SIGMF_DATA:
        raise InputError(
            data_path,
            f"has no metadata: {other_half(name).name} is missing or describes another file",
            "Put its metadata in the same folder, or give --format and --rate",
        )
    if number := either_domain(name.suffix[1:]):
        cause = f"its extension, {name.suffix}, means I and Q to some programs and a real signal to others"
        raise InputError(
            data_path, cause, f"Give --format c{number} for the first, or --format r{number} for the second"
        )
    has_rate = any(description.sample_rate_hz for description in descriptions)
    raise InputError(
        data_path,
        "its extension does not say what type its samples are",
        "Give the type with --format, such as cu8 (rtl_sdr), ci8 (HackRF), ci16 (UHD) or cf32 (GNU Radio)"
        + ("" if has_rate else ", and the sample rate with --rate"),
    )


def certain_type(path: Path, header: Header, chosen: SampleType) -> SampleType:
    """Return the header's type, as real or complex as `chosen`. Refuse a --format that contradicts it otherwise."""
    stated = header.description.sample_type
    if not header.type_is_certain or stated is None:
        return chosen
    settled = replace(stated, is_real=stated.is_real and chosen.is_real)
    if settled.name != chosen.name:
        remedy = f"Give --format {stated.name} or c{stated.name[1:]}" if stated.is_real else "Leave out --format"
        raise InputError(path, f"its header states that its samples are {stated.name}, and not {chosen.name}", remedy)
    return settled


def choose_rate(path: Path, descriptions: Sequence[Description]) -> tuple[float, Origin]:
    """Return the first sample rate that is stated, in Hz, and its source. A rate is never guessed."""
    for description in descriptions:
        rate_hz = description.sample_rate_hz
        if rate_hz is None:
            continue
        if not is_plausible_rate(rate_hz):
            raise InputError(
                path,
                f"the sample rate in its {description.origin}, {rate_hz:g}, is not {RATE_RANGE}",
                "Give the true rate with --rate, such as --rate 2.4M",
            )
        return rate_hz, description.origin
    if any(description.origin == "metadata" for description in descriptions):
        raise InputError(path, "its metadata has no core:sample_rate", "Add that key, or give the rate with --rate")
    doubts = [description.rate_doubt for description in descriptions if description.rate_doubt]
    raise InputError(
        path,
        f"its sample rate is ambiguous: {doubts[0]}" if doubts else "its name does not state one clear sample rate",
        "Give the rate with --rate, such as --rate 2.4M, or name the file like g001_433.92M_250k.cu8",
    )


def reconcile_capture_rates(path: Path, metadata: Metadata, flag_hz: float | None) -> tuple[Metadata, list[Flaw]]:
    """Return the metadata with its captures' rate as the global one. Refuse several, unless --rate is given."""
    rates_hz, global_hz = metadata.capture_rates_hz(), metadata.global_.sample_rate
    if len(rates_hz) > 1:
        cause = f"changes its sample rate between captures ({', '.join(map(format_hertz, rates_hz[:4]))})"
        if flag_hz is None:
            remedy = "Save each rate's captures as a recording of their own, or give --rate to read them all at one"
            raise InputError(path, cause, remedy)
        return metadata, [Flaw("rate", f"{cause}, so results are right only where it is {format_hertz(flag_hz)}")]
    if not rates_hz or flag_hz or abs(rates_hz[0] - (global_hz or 0)) < 1:
        return metadata, []
    settled = metadata.model_copy(update={"global_": metadata.global_.model_copy(update={"sample_rate": rates_hz[0]})})
    cause = f"is read at the sample rate of its captures, {format_hertz(rates_hz[0])}, and not at core:sample_rate"
    return settled, [Flaw("rate", cause)] if global_hz else []


def without_false_center(description: Description, sample_type: SampleType, rate_hz: float) -> Description:
    """Drop a centre that is really a bandwidth, as in wifi_20MHz, or the tuning at which audio was demodulated."""
    if sample_type.is_real and description.origin in ("name", "header"):
        return replace(description, center_frequency_hz=None, center_doubt=None)
    if description.center_may_be_width and 0 < (center_hz := description.center_frequency_hz or 0) <= rate_hz:
        doubt = f"{format_hertz(center_hz)} in its name is no more than the sample rate, and may be a bandwidth"
        return replace(description, center_frequency_hz=None, center_doubt=doubt)
    return description


def choose_centers(
    path: Path, segments: tuple[Segment, ...], descriptions: Sequence[Description]
) -> tuple[tuple[Segment, ...], Origin | None, list[Flaw]]:
    """Return the segments with their centre frequencies, the source of those, and flaws if they are in doubt."""
    segments, origin = _tune(path, segments, descriptions)
    if origin == "flag":
        return segments, origin, []
    if origin is None:
        doubts = [description.center_doubt for description in descriptions if description.center_doubt]
        return segments, None, [Flaw("centre", f"its centre is ambiguous: {each}. Give --center") for each in doubts]
    name_hz, flaws = _center_in_name(descriptions), list[Flaw]()
    for stated_hz in dict.fromkeys(each.center_frequency_hz or 0 for each in segments):
        flaws += _wrap_flaws(stated_hz, name_hz, origin)
    return tuple(_unwrapped(each, name_hz) for each in segments), origin, flaws


def _center_in_name(descriptions: Sequence[Description]) -> float | None:
    return next(each.center_frequency_hz for each in descriptions if each.origin == "name")


def _tune(
    path: Path, segments: tuple[Segment, ...], descriptions: Sequence[Description]
) -> tuple[tuple[Segment, ...], Origin | None]:
    """Give every segment the first centre that is stated. Metadata or a header may state one for each segment."""
    for description in descriptions:
        may_retune = description.origin == "metadata" or (
            description.origin == "header" and description.center_frequency_hz is not None
        )
        if may_retune and any(each.center_frequency_hz is not None for each in segments):
            for center_hz in (each.center_frequency_hz or 0 for each in segments):
                if 0 < center_hz < MIN_CENTER_HZ:
                    cause = f"its core:frequency, {center_hz:g}, is neither 0 nor between 1 kHz and 1 THz"
                    raise InputError(path, cause, "Write it in hertz, such as 433.92e6, or give --center")
            return segments, description.origin
        if (stated_hz := description.center_frequency_hz) is not None:
            return tuple(replace(each, center_frequency_hz=stated_hz) for each in segments), description.origin
    return tuple(replace(each, center_frequency_hz=None) for each in segments), None


def _unwrapped(tuned: _Tuned, name_hz: float | None) -> _Tuned:
    stated_hz = tuned.center_frequency_hz
    return replace(tuned, center_frequency_hz=_unwrapped_hz(stated_hz, name_hz)) if stated_hz else tuned


def _unwrapped_hz(stated_hz: float, name_hz: float | None) -> float:
    """Return the centre that overflowed 32 bits on its way into a file, or else `stated_hz`.

    It did if the name gives about the whole value, as 5.8GHz does for 5805 MHz, or if only the whole value is round,
    as 5,800,000,000 is and 1,505,032,704 is not. A signed field turns 2.44 GHz into a negative number.
    """
    if not stated_hz:
        return stated_hz
    if name_hz:
        whole_hz = stated_hz + _WRAP_HZ * max(round((name_hz - stated_hz) / _WRAP_HZ), 0)
        if whole_hz > stated_hz and abs(whole_hz - name_hz) < _NAME_TOLERANCE * name_hz:
            return whole_hz
    whole_hz = stated_hz + _WRAP_HZ
    return whole_hz if _WRAP_HZ / 2 <= whole_hz <= _HIGHEST_TUNING_HZ and whole_hz % _ROUND_HZ == 0 else stated_hz


def _wrap_flaws(stated_hz: float, name_hz: float | None, origin: Origin | None) -> Iterator[Flaw]:
    """Yield a flaw if the centre was unwrapped, or may need to be, and the name does not settle it."""
    center_hz, whole_hz = _unwrapped_hz(stated_hz, name_hz), stated_hz + _WRAP_HZ
    if name_hz and abs(center_hz - name_hz) < _NAME_TOLERANCE * name_hz:
        return
    said = f"its {origin} states a centre of {stated_hz:,.0f} Hz"
    is_in_band = _VIDEO_BAND_HZ[0] <= whole_hz <= _VIDEO_BAND_HZ[1]
    if center_hz != stated_hz:
        yield Flaw("centre", f"{said}, taken for {format_hertz(center_hz)} wrapped at 32 bits. If not, give --center")
    elif stated_hz < -_WRAP_HZ / 4 or (origin == "header" and is_in_band and stated_hz % _NAME_STEP_HZ):
        yield Flaw("centre", f"{said}, which may be {format_hertz(whole_hz)} wrapped at 32 bits. If so, give --center")


def find_conflicts(descriptions: Sequence[Description]) -> Iterator[Conflict]:
    """Yield each stated value that differs from the one that won."""
    flags, *in_files = descriptions
    descriptions = [flags, *(_unwrapped(each, _center_in_name(descriptions)) for each in in_files)]
    types = [(each.origin, each.sample_type.name) for each in descriptions if each.sample_type]
    yield from (Conflict("format", origin, name) for origin, name in types if name != types[0][1])
    for field, tolerance_hz in (("sample_rate_hz", 1.0), ("center_frequency_hz", _NAME_STEP_HZ)):
        stated = [(each.origin, hz) for each in descriptions if (hz := getattr(each, field)) is not None]
        yield from (Conflict(field, origin, hz) for origin, hz in stated if abs(hz - stated[0][1]) >= tolerance_hz)
