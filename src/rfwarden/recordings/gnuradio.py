"""GNU Radio's File Meta Sink, and the serialised polymorphic types (PMTs) in which GNU Radio writes its headers.

Each run of samples has a header: one dictionary of 149 bytes, and another of stream tags such as `rx_freq`. The sink
starts a run at each tag and after a million items. Headers precede their runs or, if detached, follow one another in
NAME.hdr. The layout is that of file_meta_sink_impl.cc and pmt_serialize.cc.
"""

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.core.text import format_hertz
from rfwarden.recordings.recording import MAX_FREQUENCY_HZ, MIN_CENTER_HZ, Description, Flaw, Header, Tuning
from rfwarden.recordings.sample_types import SIGMF_TYPES, SampleType
from rfwarden.recordings.storage import StoredFile, open_decompressed

DETACHED = ".hdr"
# A dictionary's link is tagged 9, or 7 before version 3.9. Its keys are in the order of their last change.
SIGNATURE = rb"[\x07\x09]\x07\x02\x00(\x04(strt|cplx|type|size)|\x05bytes|\x07(rx_rate|rx_time|version))"
MAX_HEADERS = 100_000
"""At the sink's default of a million samples each, this is 83 minutes at 20 MS/s."""
MAX_HEADER_BYTES = 1 << 16

_TRUE, _FALSE, _SYMBOL, _INT32, _DOUBLE, _COMPLEX, _NULL, _PAIR, _VECTOR, _DICT, _UNIFORM_VECTOR = range(11)
_UINT64, _TUPLE, _INT64 = 11, 12, 13
_NUMBERS = {_INT32: ">i", _DOUBLE: ">d", _UINT64: ">Q", _INT64: ">q"}
_FIXED_BYTES = {_TRUE: 0, _FALSE: 0, _NULL: 0, _COMPLEX: 16} | {tag: struct.calcsize(n) for tag, n in _NUMBERS.items()}
# By element type. Single-precision floats are sent as they are stored.
_ELEMENT_BYTES = (1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16)

_FIXED_HEADER_BYTES = 149
_STAMP = struct.Struct(">6xQxd")  # a tuple of whole seconds and their fraction
_TYPES = {0: "i8", 1: "i16", 2: "i32", 5: "f32", 6: "f64"}  # by gr_file_types
# The radio's own clock makes the stamps, so they are exact but for rounding.
_SLACK_SAMPLES, _RATE_ROUNDING = 2, 1e-7
_LONGEST_GAP_S = 86_400  # a longer step is the clock being set


def skip_values(content: bytes | memoryview, position: int, count: int) -> int:
    """Return the position after `count` serialised PMT values. Raise LookupError or struct.error if they are not."""
    while count:
        kind = content[position]
        position, count = position + 1, count - 1
        if kind == _SYMBOL:
            position += 2 + struct.unpack_from(">H", content, position)[0]
        elif kind in (_PAIR, _DICT):
            count += 2
        elif kind in (_VECTOR, _TUPLE):
            count += struct.unpack_from(">I", content, position)[0]
            position += 4
        elif kind == _UNIFORM_VECTOR:
            element, length, padding = struct.unpack_from(">BIB", content, position)
            position += 6 + padding + length * _ELEMENT_BYTES[element & 0x7F]
        else:
            position += _FIXED_BYTES[kind]
    return position


def _dictionary(content: bytes) -> dict[bytes, bytes]:
    """Return the serialised value of each key of a serialised dictionary."""
    entries, position = {}, 0
    while content[position] != _NULL:
        if content[position] not in (_PAIR, _DICT) or content[position + 1] != _PAIR:
            raise ValueError("not a dictionary")
        value = skip_values(content, position + 2, 1)
        end = skip_values(content, value, 1)
        entries[content[position + 5 : value]], position = content[value:end], end
    return entries


def _number(value: bytes) -> float:
    return struct.unpack(_NUMBERS[value[0]], value[1:])[0]


@dataclass(frozen=True, slots=True)
class _Run:
    """What one header states."""

    data_bytes: int
    layout: tuple[float, bool, float]
    """The type's number, whether it is complex, and the bytes of an item."""
    rate_hz: float
    stamp: tuple[int, float]
    center_hz: float | None


def _read_run(file: BufferedReader) -> _Run:
    """Parse one header, and leave `file` after it."""
    fixed = _dictionary(file.read(_FIXED_HEADER_BYTES))
    header_bytes, data_bytes, rate_hz = (_number(fixed[key]) for key in (b"strt", b"bytes", b"rx_rate"))
    stamp = _STAMP.unpack(fixed[b"rx_time"])
    if not (_FIXED_HEADER_BYTES <= header_bytes <= MAX_HEADER_BYTES and data_bytes >= 0 and math.isfinite(stamp[1])):
        raise ValueError("impossible lengths")
    extra_bytes = int(header_bytes) - _FIXED_HEADER_BYTES
    tuned = _dictionary(file.read(extra_bytes)).get(b"rx_freq") if extra_bytes else None
    center_hz = float(_number(tuned)) if tuned and tuned[0] in _NUMBERS else 0.0
    layout = _number(fixed[b"type"]), fixed[b"cplx"][0] == _TRUE, _number(fixed[b"size"])
    return _Run(
        int(data_bytes), layout, rate_hz, stamp, center_hz if MIN_CENTER_HZ <= center_hz <= MAX_FREQUENCY_HZ else None
    )


def detached_header(name: Path) -> Path | None:
    """Return the File Meta Sink's detached header for a file of samples, if there is one."""
    path = Path(f"{name}{DETACHED}")
    try:
        with open_decompressed(path) as file:
            return path if _is_at_header(file) else None
    except InputError:
        return None


def _is_at_header(file: BufferedReader) -> bool:
    start = file.read(16)
    file.seek(-len(start), 1)
    return re.match(SIGNATURE, start) is not None


def _walk(stored: StoredFile, detached: Path | None) -> Iterator[tuple[int, _Run | None]]:
    """Yield the first byte of each run's samples with its header, and at last None if a header is cut off."""
    path, start = detached or stored.path, 0
    with open_decompressed(path) as file:
        for _ in range(MAX_HEADERS + 1):
            if not file.peek(1):
                return
            position = file.tell()
            try:
                run = _read_run(file)
            except (LookupError, ValueError, OverflowError, struct.error) as error:
                if position and not file.peek(1):
                    yield start, None
                    return
                cause = (
                    f"has a GNU Radio header at byte {position} that is damaged, or over {MAX_HEADER_BYTES >> 10} kB"
                )
                raise InputError(path, cause, "Record or copy it again") from error
            start = start if detached else file.tell()
            yield start, run
            start += run.data_bytes
            if start > stored.size:
                return
            if not detached:
                if not run.data_bytes and not _is_at_header(file):
                    return
                file.seek(start)
    remedy = "Record with a larger maximum segment size, or in shorter files"
    raise InputError(path, f"has over {MAX_HEADERS:,} GNU Radio headers, which is the limit", remedy)


def read_gnuradio_header(stored: StoredFile, type_is_stated: bool) -> Header:
    """Read every header. They always state the type, so `type_is_stated` is not used."""
    with open_decompressed(stored.path) as file:
        detached = None if _is_at_header(file) else detached_header(stored.name)
    walked = list(_walk(stored, detached))
    flaws = [Flaw("cut off", "is cut off inside a GNU Radio header")] if walked[-1][1] is None else []
    chunks = [(start, run.data_bytes) for start, run in walked if run]
    runs = [run for _, run in walked if run]
    start, stated = chunks[-1]
    room = stored.size - start
    if stated > room:
        flaws.append(Flaw("cut off", f"is cut off: it has {room} of the {stated} bytes that its last header states"))
    # The sink counts a run when it ends, so after a crash the last one has no count.
    if stated > room or not stated or detached:
        chunks[-1] = start, room
    held = [(chunk, run) for chunk, run in zip(chunks, runs, strict=True) if chunk[1]] or [(chunks[-1], runs[-1])]
    first = held[0][1]
    sample_type = _sample_type(stored.path, first)
    for _, run in held[1:]:
        if run.layout != first.layout or not math.isclose(run.rate_hz, first.rate_hz, rel_tol=_RATE_ROUNDING):
            change = f"rate, from {format_hertz(first.rate_hz)}" if run.layout == first.layout else "type"
            raise InputError(
                stored.path, f"changes its sample {change}, between GNU Radio headers", "Record them apart"
            )
    chunks, tunings = [], list[Tuning]()
    for (start, length), tuning in _tunings(held, sample_type.sample_bytes):
        if tunings and tunings[-1] == tuning and sum(chunks[-1]) == start:
            chunks[-1] = chunks[-1][0], chunks[-1][1] + length
        else:
            chunks.append((start, length))
            tunings.append(tuning)
    return Header(
        Description("header", sample_type, float(first.rate_hz)),
        chunks,
        center_frequency_hz=next((each.center_frequency_hz for each in tunings if each.center_frequency_hz), None),
        flaws=tuple(flaws),
        tunings=tunings,
        type_is_certain=True,
    )


def _sample_type(path: Path, run: _Run) -> SampleType:
    number, is_complex, item_bytes = run.layout
    if (name := _TYPES.get(number)) is None:  # type: ignore[call-overload]
        raise InputError(path, f"holds GNU Radio's type {number}, which is not a sample type", "Record complex floats")
    values = item_bytes / SIGMF_TYPES[f"r{name}"].sample_bytes
    if values not in (1, 2):
        cause = f"holds GNU Radio vectors of {values:g} numbers, which may be channels, spectra or samples in turn"
        raise InputError(path, cause, "Record one channel, after a Vector to Stream block")
    return SIGMF_TYPES[f"{'c' if is_complex or values == 2 else 'r'}{name}"]


def _tunings(runs: list[tuple[tuple[int, int], _Run]], sample_bytes: int) -> Iterator[tuple[tuple[int, int], Tuning]]:
    """Yield each chunk with its centre, and with the samples that the time stamps show to be lost before it.

    A tag other than rx_time leaves the stamps behind, until the radio sends the next. So only a late stamp counts, and
    it is compared with the last one that did.
    """
    anchor, since, lost = runs[0][1].stamp, 0.0, 0
    for chunk, run in runs:
        elapsed_s = run.stamp[0] - anchor[0] + run.stamp[1] - anchor[1]
        late = elapsed_s * run.rate_hz - since
        if _SLACK_SAMPLES + _RATE_ROUNDING * since < late < math.inf:
            lost += round(late) if late < min(_LONGEST_GAP_S * run.rate_hz, 2.0**53) else 0
            anchor, since = run.stamp, 0.0
        since += chunk[1] / sample_bytes
        yield chunk, Tuning(run.center_hz, lost)
