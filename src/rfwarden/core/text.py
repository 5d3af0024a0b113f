"""Values as people type and read them: frequencies, durations, addresses, TOML files and text for a terminal."""

import math
import re
import tomllib
from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rfwarden.core.errors import InputError

_MOST_CHARACTERS = 100_000  # a TOML file with every setting has about 2,000
_EXPONENTS = {"": 0, "k": 3, "m": 6, "g": 9}
_LEAST_BARE_HZ = 1e4  # a smaller number in a range, with no unit, is more often megahertz than hertz
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_HERTZ = re.compile(
    r"(?P<digits>[-+]?(?:\d+\.?\d*|\.\d+))(?:e(?P<exponent>[-+]?\d{1,4}))?\s*(?P<prefix>[kmg]?)(?:hz|sps|sa?/s)?",
    re.IGNORECASE,
)


def parse_hertz(text: str) -> float:
    """Read a frequency or a sample rate such as `20e6`, `20M`, `2.4 GHz` or `250ksps`.

    Case is ignored, so `mhz` means megahertz: no radio is tuned in millihertz.

    >>> parse_hertz("433.92M")
    433920000.0
    """
    if "," in text:
        raise ValueError(
            f"{text!r} has a comma, which could mark decimals or thousands. Use a point for decimals, as in 433.92M"
        )
    match = _HERTZ.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"{text!r} is not a frequency. Write it like 20e6, 20M or 20MHz")
    # Shifting the exponent keeps 433.92M exact, where multiplying would round twice.
    exponent = int(match["exponent"] or 0) + _EXPONENTS[match["prefix"].casefold()]
    value = float(f"{match['digits']}e{exponent}")
    if not math.isfinite(value):
        raise ValueError(f"{text!r} is too large for a frequency. Write it like 20e6, 20M or 20MHz")
    return value


def parse_hertz_range(text: str) -> tuple[float, float]:
    """Read LOW-HIGH. An end that could be meant in the other's unit, or in megahertz, is refused.

    >>> parse_hertz_range("868M-870M"), parse_hertz_range("-50k--10k")
    ((868000000.0, 870000000.0), (-50000.0, -10000.0))
    """
    ends = re.fullmatch(r"(.*?[^e\s])\s*[-\N{EN DASH}]\s*(.+)", text.strip(), re.IGNORECASE)
    if ends is None:
        raise ValueError(f"{text!r} is not a range. Write it as LOW-HIGH, like 868M-870M")
    for end in ends.groups():
        if end[-1].isdigit() and 0 < abs(parse_hertz(end)) < _LEAST_BARE_HZ:
            raise ValueError(f"{end} in {text!r} has no unit. Give each end one, as in 868M-870M or 300Hz-3kHz")
    return parse_hertz(ends[1]), parse_hertz(ends[2])


def parse_seconds(text: str, bare: bool = True) -> float:
    """Read a length of time such as `1.5s`, `200ms` or `2min`. With `bare`, a plain number is seconds.

    >>> parse_seconds("1.5"), parse_seconds("200 ms"), parse_seconds("2min")
    (1.5, 0.2, 120.0)
    """
    match = re.fullmatch(rf"((?:\d+\.?\d*|\.\d+)(?:e-?\d\d?)?) ?({'|'.join(_SECONDS)})?", text.strip())
    if match is None or not (bare or match[2]):
        raise ValueError(f"{text!r} is not a length of time. Write it like 1.5, 90s, 200ms or 2min")
    return float(match[1]) * _SECONDS[match[2] or "s"]


def format_baud(rate_hz: float) -> str:
    """Return a symbol rate as text such as `38.4 kBd`."""
    return _with_unit(rate_hz, 3, {"MBd": 1e6, "kBd": 1e3, "Bd": 1.0}, "Bd")


def format_hertz(value_hz: float, digits: int = 7) -> str:
    """Return text such as `433.92 MHz`. Seven significant digits resolve a kilohertz at 5.8 GHz."""
    return _with_unit(value_hz, digits, {"GHz": 1e9, "MHz": 1e6, "kHz": 1e3, "Hz": 1.0}, "Hz")


def format_hertz_range(low_hz: float, high_hz: float, digits: int) -> str:
    """Return `LOW to HIGH`, or one frequency if both ends read alike."""
    return " to ".join(dict.fromkeys(format_hertz(end_hz, digits) for end_hz in (low_hz, high_hz)))


def format_seconds(value_s: float, digits: int = 4) -> str:
    """Return text such as `643.6 us`, in ASCII so that any terminal can print it."""
    return _with_unit(value_s, digits, {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}, "s")


def format_utc(unix_time: float) -> str:
    """Return a time in ISO 8601 to the microsecond, as SigMF's core:datetime takes it.

    >>> format_utc(1_800_000_000.25)
    '2027-01-15T08:00:00.250000Z'
    """
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def format_local(unix_time: float) -> str:
    """Return a time in this machine's zone, to the second."""
    return f"{datetime.fromtimestamp(unix_time):%Y-%m-%d %H:%M:%S}"


def format_zone(unix_time: float) -> str:
    """Return this machine's zone at a time, such as `UTC+01:00`."""
    return str(timezone(datetime.fromtimestamp(unix_time).astimezone().utcoffset() or timedelta()))


def format_span(seconds: float) -> str:
    """Return a length of time in at most two units.

    >>> format_span(4), format_span(125), format_span(7200), format_span(100_000)
    ('4.0 s', '2 min 5 s', '2 h', '1 d 3 h')
    """
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    units = [("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)]
    (large, large_s), (small, small_s) = next(pair for pair in pairwise(units) if round(seconds) >= pair[0][1])
    count, rest = divmod(round(seconds), large_s)
    return f"{count} {large}" + f" {rest // small_s} {small}" * (rest >= small_s)


def counted(count: int, noun: str) -> str:
    """Return text such as `1 burst` or `1,200 bursts`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_number(value: float) -> str:
    """Return three significant digits, or a large number in full, such as `2,435`."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _with_unit(value: float, digits: int, units: dict[str, float], base: str) -> str:
    # Rounding comes first, so that 999.99999 kHz reads 1 MHz.
    rounded = float(f"{value:.{digits}g}") + 0.0
    unit = next((unit for unit, size in units.items() if abs(rounded) >= size), base)
    return f"{rounded / units[unit]:.12g} {unit}"


def host_and_port(text: str, default_port: int | None = None, lowest_port: int = 1) -> tuple[str, int]:
    """Parse HOST:PORT. The host comes back in lower case, without IPv6's brackets.

    The ValueError does not quote the text, which may hold a password, so callers word their own.
    """
    parts = urlsplit(f"//{text}")
    host, port = parts.hostname or "", default_port if parts.port is None else parts.port
    is_host = re.fullmatch(rb"[\w.:%-]+", host.encode("idna")) and re.fullmatch(r"(\[.+\]|[^@\[\]]+)(:\d*)?", text)
    if not is_host or parts.netloc != text or "@" in text or port is None or port < lowest_port:
        raise ValueError("not HOST:PORT")
    return host, port


def read_toml(path: Path) -> dict[str, Any]:
    """Return the content of a user's TOML file, or raise `InputError`."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
        if len(text) > _MOST_CHARACTERS:
            raise InputError(path, f"has over {_MOST_CHARACTERS:,} characters, too many for settings", "Check the path")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})", "Check the path") from error
    except UnicodeDecodeError as error:
        raise InputError(path, "is not UTF-8 text", "Save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(path, f"is not valid TOML ({error})", "Correct that line") from error
    except (RecursionError, ValueError) as error:
        raise InputError(path, "has brackets too deep or a number too long to read", "Correct that value") from error


def printable(value: object) -> str:
    """Return the value as text, with its control characters spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(value))
