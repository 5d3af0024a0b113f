"""The sample type, rate and centre frequency in a file's name."""

import re
from pathlib import Path

from rfwarden.core.units import parse_hertz
from rfwarden.recordings.description import MAX_FREQUENCY_HZ, Description, is_plausible_rate
from rfwarden.recordings.extensions import describe_extension
from rfwarden.recordings.sample_types import SIGMF_TYPES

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
    "SDR++": rf"baseband_{_HERTZ}_\d\d-\d\d-\d\d_",
}
_TYPE_WORDS = {"fc": "cf32", "raw": "cf32"}
# From SDR# and HDSDR, SDR++ and gqrx. They write two channels, which are not I and Q.
_AUDIO = rf"\dk?hz_AF\b.*\.wav$|audio_{_HERTZ}_\d\d-\d\d-\d\d_|gqrx_{_STAMP}_\d+\.wav$"
_FLAGS = re.IGNORECASE | re.ASCII

# A bare "m" is left out: in names it means metres.
_RATE = re.compile(r"(\d[\d.,]*)(?:k|[kmg]?sps)", re.IGNORECASE | re.ASCII)
_CENTER = re.compile(r"(\d[\d.,]*)(?:(?-i:M)|[kmg]?hz)", re.IGNORECASE | re.ASCII)
_WHOLE_PART = re.compile(r"0|[1-9]\d{0,3}")
_WHOLE_KILOSAMPLES = re.compile(r"[1-9]\d{2,}k")
_OTHER_BEFORE = {"bw", "bandwidth", "dev", "deviation", "offset"}
_OTHER_AFTER = {"samples", "baud", "bps"}


def _rtl_433(stem: str) -> Description:
    """As in g001_433.92M_250k: M or Hz marks the centre, and k or sps the rate."""
    words = re.split(r"[-_\s]+", stem)
    return _described(None, _only_value(words, _RATE), _only_value(words, _CENTER), center_may_be_width=True)


def _described(
    type_name: str | None, rate_hz: float | None, center_hz: float | None, center_may_be_width: bool = False
) -> Description:
    return Description(
        "name",
        SIGMF_TYPES.get(type_name or ""),
        rate_hz if rate_hz and is_plausible_rate(rate_hz) else None,
        center_hz if center_hz and center_hz <= MAX_FREQUENCY_HZ else None,
        center_may_be_width,
    )


def _only_value(words: list[str], pattern: re.Pattern[str]) -> float | None:
    """The value of the words that match, unless they disagree or one of them can be read in two ways."""
    values = set()
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        match = pattern.fullmatch(word)
        if match is None or before.lower() in _OTHER_BEFORE or after.lower() in _OTHER_AFTER:
            continue
        # 433_92MHz is 433.92 MHz to Universal Radio Hacker. But 7_250k is a seventh file, not 7.25 kS/s.
        if match[1].isdigit() and _WHOLE_PART.fullmatch(before) and not _WHOLE_KILOSAMPLES.fullmatch(word):
            return None
        try:
            values.add(parse_hertz(word))
        except ValueError:
            return None
    return values.pop() if len(values) == 1 else None


def _number(word: str | None) -> float | None:
    try:
        return parse_hertz(re.sub("[_,]", ".", word or ""))
    except ValueError:
        return None


def describe_name(path: Path) -> Description:
    """What the first convention that recognises the name reads in it."""
    for producer, pattern in _CONVENTIONS.items():
        if match := re.search(pattern, path.name, _FLAGS):
            found = match.groupdict()
            word = "" if describe_extension(path).sample_type else (found.get("type") or "").lower()
            # gamutRF's s16, i16 and ci16 are one type.
            type_name = _TYPE_WORDS.get(word, "c" + word.removeprefix("c").replace("s", "i"))
            return _described(
                type_name, _number(found.get("rate")), _number(found["center"]), producer.endswith("undated")
            )
    # In a name with no extension, what follows the point of 433.92M is not one.
    return _rtl_433(path.name if path.suffix[1:2].isdigit() else path.stem)


def is_audio(path: Path) -> bool:
    """Whether a receiver gave this name to demodulated audio."""
    return re.search(_AUDIO, path.name, _FLAGS) is not None
