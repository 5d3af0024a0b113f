"""Choosing among what the flags, header, metadata, sidecar and name say, and naming where they disagree."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.recordings.description import MIN_CENTER_HZ, RATE_RANGE, Description, Origin, is_plausible_rate
from rfwarden.recordings.extensions import SIGMF_DATA, suffix_of
from rfwarden.recordings.pairing import other_half
from rfwarden.recordings.recording import Conflict, Segment
from rfwarden.recordings.sample_types import SampleType

_NAME_STEP_HZ = 1e3  # names round the centre to kilohertz


def choose_type(data_path: Path, name: Path, descriptions: Sequence[Description]) -> tuple[SampleType, Origin]:
    for description in descriptions:
        if description.sample_type:
            return description.sample_type, description.origin
    if suffix_of(name) == SIGMF_DATA:
        raise InputError(
            data_path,
            f"has no metadata: {other_half(name).name} is missing or describes another file",
            "Put its metadata in the same folder, or give --format and --rate",
        )
    has_rate = any(description.sample_rate_hz for description in descriptions)
    raise InputError(
        data_path,
        "its extension does not say what type its samples are",
        "Give the type with --format, such as cu8 (rtl_sdr), ci8 (HackRF), ci16 (UHD) or cf32 (GNU Radio)"
        + ("" if has_rate else ", and the sample rate with --rate"),
    )


def choose_rate(path: Path, descriptions: Sequence[Description]) -> tuple[float, Origin]:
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
    raise InputError(
        path,
        "its name does not state one clear sample rate",
        "Give the rate with --rate, such as --rate 2.4M, or name the file like g001_433.92M_250k.cu8",
    )


def tune(
    path: Path, segments: tuple[Segment, ...], descriptions: Sequence[Description]
) -> tuple[tuple[Segment, ...], Origin | None]:
    """Give every segment the best source's centre. Only metadata can state one for each segment."""
    for description in descriptions:
        if description.origin == "metadata" and any(each.center_frequency_hz is not None for each in segments):
            for center_hz in (each.center_frequency_hz or 0 for each in segments):
                if 0 < center_hz < MIN_CENTER_HZ:
                    cause = f"its core:frequency, {center_hz:g}, is neither 0 nor between 1 kHz and 1 THz"
                    raise InputError(path, cause, "Write it in hertz, such as 433.92e6, or give --center")
            return segments, "metadata"
        if (stated_hz := description.center_frequency_hz) is not None:
            return tuple(replace(each, center_frequency_hz=stated_hz) for each in segments), description.origin
    return segments, None


def unwrapped(header_hz: float, name_hz: float) -> float:
    """The centre that overflowed the header's 32 bits, if the name gives about that, as 5.8GHz does for 5805 MHz."""
    whole_hz = header_hz + 2**32 * max(round((name_hz - header_hz) / 2**32), 0)
    return whole_hz if abs(whole_hz - name_hz) < 0.05 * name_hz else header_hz


def conflicts(descriptions: Sequence[Description]) -> Iterator[Conflict]:
    """Each value that lost to another, from `descriptions` in order of rank."""
    types = [(each.origin, each.sample_type.name) for each in descriptions if each.sample_type]
    yield from (Conflict("format", origin, name) for origin, name in types if name != types[0][1])
    for field, tolerance_hz in (("sample_rate_hz", 1.0), ("center_frequency_hz", _NAME_STEP_HZ)):
        stated = [(each.origin, hz) for each in descriptions if (hz := getattr(each, field)) is not None]
        yield from (Conflict(field, origin, hz) for origin, hz in stated if abs(hz - stated[0][1]) >= tolerance_hz)
