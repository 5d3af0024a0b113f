"""Headerless IQ: the sample type, rate and centre frequency in a file's extension, name or sidecar.

To support another recorder, add its extension to `_SUFFIXES`, its file names to `_CONVENTIONS`, or the text or XML
file that it writes beside the samples to `_SIDECARS`.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.core.text import parse_hertz
from rfwarden.recordings.recording import MAX_FREQUENCY_HZ, Description, is_plausible_rate
from rfwarden.recordings.sample_types import NAMED_TYPES, SIGMF_TYPES
from rfwarden.recordings.storage import explain_os_errors, in_either_case, suffix_of

# Universal Radio Hacker counts the bits of I and Q together, so its .complex16s is 8-bit.
_SUFFIXES = {
    "cu8": (".cu8", ".uc8", ".data", ".complex16u"),
    "ci8": (".ci8", ".cs8", ".sc8", ".c8", ".complex16s"),
    "ci12": (".ci12", ".cs12"),
    "cu16": (".cu16", ".complex32u"),
    "ci16": (".ci16", ".cs16", ".sc16", ".c16", ".complex32s"),
    "cu32": (".cu32",),
    "ci32": (".ci32", ".cs32", ".sc32"),
    "cf32": (".cf32", ".fc32", ".cfile", ".complex"),
    "cf64": (".cf64", ".fc64"),
}
_TYPES = {suffix: NAMED_TYPES[name] for name, suffixes in _SUFFIXES.items() for suffix in suffixes}

# Programs disagree: .dat is int16 from UHD and float32 from GNU Radio.
_AMBIGUOUS = (".dat", ".raw", ".iq", ".bin")
RAW_SUFFIXES = {*_TYPES, *_AMBIGUOUS}


def describe_extension(path: Path) -> Description:
    """Return the sample type that the extension states, if any."""
    return Description("extension", _TYPES.get(suffix_of(path)))


_STAMP = r"\d{8}_\d{6}Z?"
_HERTZ = r"(?P<center>\d+(?:\.\d+)?[kmg]?hz)"
_URH = r"-(?P<center>\d+(?:[_.,]\d+)?[kmg]?hz)-(?P<rate>\d+(?:[_.,]\d+)?[kmg]?sps)"

# Each is searched for in the whole name, and the first that is found wins. Any other name is read as rtl_433's.
_CONVENTIONS = {
    "gqrx": rf"gqrx_{_STAMP}_(?P<center>\d+)_(?P<rate>\d+)_(?:(?P<type>fc)(?=.*\.raw$)|fc)",
    "gamutRF": r"\d{9}_(?P<center>\d+hz).*[^\d.](?P<rate>\d+sps)\.(?P<type>c?[fisu]\d+(?:_[lb]e)?|raw)$",
    "Universal Radio Hacker": rf"-{_STAMP}{_URH}",
    "Universal Radio Hacker, undated": rf"[a-z]\d*{_URH}.*\.complex(?:\d\d[su])?$",
    "SDR# and its like": rf"(?:SDRSharp|HDSDR|SDRuno|SDRconnect_IQ|HackRF)_{_STAMP}_{_HERTZ}.*\.wav$",
    "SatDump": r"\d\d-\d\d(?:-\d{3,4})?_(?P<rate>\d+sps)_(?P<center>\d+hz)(?:\.(?P<type>f32|s16|s8|u8)$|\.\w+$)",
    "SigDigger": rf"sigdigger_(?:{_STAMP}_)?(?P<rate>\d+)_(?P<center>\d+)_(?P<type>float32)_iq",
    "RF Analyzer": r"\d\d_(?P<type>hackrf|rtlsdr)_(?P<center>\d+hz)_(?P<rate>\d+sps)\.iq$",
    "KiwiSDR": r"\d{8}T\d{6}Z_(?P<center>\d+)_(?:.*_)?iq\.wav$",
    "SDR++": rf"baseband_{_HERTZ}_\d\d-\d\d-\d\d_",
}
_TYPE_WORDS = {"fc": "cf32", "raw": "cf32", "float32": "cf32", "hackrf": "ci8", "rtlsdr": "cu8"}
# From SDR# and HDSDR, SDR++ and gqrx. They write two channels, which are not I and Q.
_AUDIO = rf"\dk?hz_AF\b.*\.wav$|audio_{_HERTZ}_\d\d-\d\d-\d\d_|gqrx_{_STAMP}_\d+\.wav$"
_FLAGS = re.IGNORECASE | re.ASCII

# A bare "m" is left out: in names it means metres.
_RATE = re.compile(r"(\d[\d.,]*)(?:k|[kmg]?sps)", re.IGNORECASE | re.ASCII)
_CENTER = re.compile(r"(\d[\d.,]*)(?:(?-i:M)|[kmg]?hz)", re.IGNORECASE | re.ASCII)
_WHOLE_PART = re.compile(r"0|[1-9]\d{0,3}")
_WHOLE_VALUE = re.compile(r"[1-9]\d{2,}k|\d{4,}(?i:hz|sps)")
_DATE_AND_TIME = re.compile(r"(?<!\d)\d{4}-\d\d-\d\d(?:[-_T ]\d\d[-_]\d\d[-_]\d\d)?(?=[-_ ])", re.ASCII)
_OTHER_BEFORE = {"bw", "bandwidth", "dev", "deviation", "offset"}
_OTHER_AFTER = {"samples", "baud", "bps"}


def _rtl_433(stem: str) -> Description:
    """Read a name such as g001_433.92M_250k, in which M or Hz marks the centre, and k or sps the rate."""
    words = re.split(r"[-_\s]+", _DATE_AND_TIME.sub("", stem))
    (rate_hz, rate_doubt), (center_hz, center_doubt) = _only_value(words, _RATE), _only_value(words, _CENTER)
    described = _name_description(None, rate_hz, center_hz, center_may_be_width=True)
    return replace(described, rate_doubt=rate_doubt, center_doubt=center_doubt)


def _name_description(
    type_name: str | None, rate_hz: float | None, center_hz: float | None, center_may_be_width: bool = False
) -> Description:
    return Description(
        "name",
        SIGMF_TYPES.get(type_name or ""),
        rate_hz if rate_hz and is_plausible_rate(rate_hz) else None,
        center_hz if center_hz and center_hz <= MAX_FREQUENCY_HZ else None,
        center_may_be_width,
    )


def _only_value(words: list[str], pattern: re.Pattern[str]) -> tuple[float | None, str | None]:
    """Return the value in Hz of the words that match; or why not, if they disagree or one can be read in two ways."""
    values: dict[float, str] = {}
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        match = pattern.fullmatch(word)
        if match is None or before.lower() in _OTHER_BEFORE or after.lower() in _OTHER_AFTER:
            continue
        # 433_92MHz is 433.92 MHz to Universal Radio Hacker. But 7_250k is a seventh file, not 7.25 kS/s.
        if match[1].isdigit() and _WHOLE_PART.fullmatch(before) and not _WHOLE_VALUE.fullmatch(word):
            return None, f"its name may mean {before}.{word} or {word}"
        try:
            values[parse_hertz(word)] = word
        except ValueError:
            return None, f"{word} in its name is not a number with one decimal point"
    if len(values) > 1:
        return None, f"its name has {' and '.join(values.values())}"
    return next(iter(values), None), None


def _number(word: str | None) -> float | None:
    try:
        return parse_hertz(re.sub("[_,]", ".", word or ""))
    except ValueError:
        return None


def describe_name(path: Path) -> Description:
    """Return what a file's name states, by the first naming convention that matches it.

    >>> described = describe_name(Path("g001_433.92M_250k.cu8"))
    >>> described.center_frequency_hz, described.sample_rate_hz
    (433920000.0, 250000.0)
    """
    for producer, pattern in _CONVENTIONS.items():
        if match := re.search(pattern, path.name, _FLAGS):
            found = match.groupdict()
            word = "" if describe_extension(path).sample_type else (found.get("type") or "").lower()
            # gamutRF's s16, i16 and ci16 are one type.
            type_name = _TYPE_WORDS.get(word, "c" + word.removeprefix("c").replace("s", "i"))
            return _name_description(
                type_name, _number(found.get("rate")), _number(found["center"]), producer.endswith("undated")
            )
    # In a name with no extension, what follows the point of 433.92M is not one.
    return _rtl_433(path.name if path.suffix[1:2].isdigit() else path.stem)


def is_audio(path: Path) -> bool:
    """Whether a receiver gave this name to demodulated audio."""
    return re.search(_AUDIO, path.name, _FLAGS) is not None


MAX_SIDECAR_BYTES = 1 << 20
_SIGNAL_HOUND_TYPES = {"Complex Float": "cf32", "Complex Short": "ci16"}
# RFUAV cuts pack1 into pack1_0-1s.iq, pack1_1-2s.iq and so on.
_SLICE = re.compile(r"_\d+-\d+s$", re.IGNORECASE)


def _hertz(path: Path, values: Mapping[str, str], key: str) -> float | None:
    if key not in values:
        return None
    try:
        if 0 <= (value_hz := parse_hertz(values[key])) <= MAX_FREQUENCY_HZ:
            return value_hz or None
    except ValueError:
        pass
    raise InputError(path, f"has a wrong {key}: {values[key]!r:.60}", "Give a number of hertz, such as 2400000")


def _portapack(path: Path, content: bytes) -> Description:
    if b"\0" in content:
        raise InputError(path, "is not UTF-8 text", "Save it as UTF-8")
    pairs = (line.partition("=") for line in content.decode("utf-8-sig", "replace").splitlines())
    values = {key.strip().lower(): value.strip() for key, equals, value in pairs if equals}
    return Description("sidecar", None, _hertz(path, values, "sample_rate"), _hertz(path, values, "center_frequency"))


def read_signal_hound(path: Path, content: bytes) -> Description:
    """Return what the XML that Signal Hound's programs and RFUAV keep beside their samples states."""
    from defusedxml import ElementTree

    try:
        values = {child.tag: (child.text or "").strip() for child in ElementTree.fromstring(content)}
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(path, f"is not plain, valid XML ({error})", "Correct it, or copy it again") from error
    name = values.get("DataType")
    if name is not None and name not in _SIGNAL_HOUND_TYPES:
        raise InputError(path, f"has a wrong DataType: {name!r:.60}", f"Use {' or '.join(_SIGNAL_HOUND_TYPES)}")
    sample_type = SIGMF_TYPES[_SIGNAL_HOUND_TYPES[name]] if name else None
    return Description(
        "sidecar", sample_type, _hertz(path, values, "SampleRate"), _hertz(path, values, "CenterFrequency")
    )


@dataclass(frozen=True)
class _SidecarFormat:
    suffix: str
    mark: re.Pattern[bytes]
    """A pattern that tells a sidecar from notes of the same name."""
    read: Callable[[Path, bytes], Description]


_PORTAPACK = _SidecarFormat(".txt", re.compile(rb"(sample_rate|center_frequency)\s*=", re.IGNORECASE), _portapack)
_SIDECARS = {
    ".c8": _PORTAPACK,
    ".c16": _PORTAPACK,
    ".iq": _SidecarFormat(".xml", re.compile(b"<SignalHoundIQFile"), read_signal_hound),
}
"""The sidecar's format, by the extension of the file of samples."""


def find_sidecar(name: Path) -> Path | None:
    """Return the recorder's own sidecar for a file of samples, if there is one."""
    if kind := _SIDECARS.get(suffix_of(name)):
        for stem in (name.stem, _SLICE.sub("", name.stem)):
            path = in_either_case(name.parent / f"{stem}{kind.suffix}")
            if path and path.is_file() and kind.mark.search(_read_sidecar(path).replace(b"\0", b"")):
                return path
    return None


def describe_sidecar(name: Path) -> Description:
    """Return what the file's sidecar states. Without a sidecar, every field is None."""
    if (path := find_sidecar(name)) is None:
        return Description("sidecar")
    if len(content := _read_sidecar(path)) > MAX_SIDECAR_BYTES:
        raise InputError(path, f"is over {MAX_SIDECAR_BYTES >> 20} MB, the limit for a sidecar", "Copy it again")
    return _SIDECARS[suffix_of(name)].read(path, content)


def _read_sidecar(path: Path) -> bytes:
    with explain_os_errors(path), path.open("rb") as file:
        return file.read(MAX_SIDECAR_BYTES + 1)
