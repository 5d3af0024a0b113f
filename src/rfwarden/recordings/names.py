"""The sample rate and centre frequency in a file's name."""

import re
from collections.abc import Callable
from pathlib import Path

from rfwarden.core.units import parse_hertz
from rfwarden.recordings.description import MAX_FREQUENCY_HZ, Description, is_plausible_rate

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
    rate_hz, center_hz = _only_value(words, _RATE), _only_value(words, _CENTER)
    return Description(
        "name",
        sample_rate_hz=rate_hz if rate_hz and is_plausible_rate(rate_hz) else None,
        center_frequency_hz=center_hz if center_hz and center_hz <= MAX_FREQUENCY_HZ else None,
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


_CONVENTIONS: tuple[Callable[[str], Description], ...] = (_rtl_433,)
"""The most specific first."""


def describe_name(path: Path) -> Description:
    """What the first convention that recognises the name reads in it."""
    silent = Description("name")
    # In a name with no extension, what follows the point of 433.92M is not one.
    stem = path.name if path.suffix[1:2].isdigit() else path.stem
    return next((found for convention in _CONVENTIONS if (found := convention(stem)) != silent), silent)
