"""WAV and RF64: the sample type, rate and centre frequency, and where the samples lie.

The chunks are parsed here because audio libraries shorten a cut-off file in silence, and hide the byte offsets that a
SigMF sidecar needs.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from io import BufferedReader
from pathlib import Path
from typing import Literal

from rfwarden.core.errors import InputError
from rfwarden.core.text import format_seconds
from rfwarden.recordings.raw import is_audio
from rfwarden.recordings.recording import MAX_FREQUENCY_HZ, Description, Flaw, Header
from rfwarden.recordings.sample_types import SampleType
from rfwarden.recordings.storage import StoredFile, open_decompressed

MAX_WAV_CHUNKS = 1_000_000
"""A KiwiSDR writes two for each 512 samples, so this is about six hours at 12 kS/s."""

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_KINDS: dict[tuple[int, int], Literal["f", "i", "u"]] = {
    (_PCM, 8): "u",
    (_PCM, 16): "i",
    (_PCM, 24): "i",
    (_PCM, 32): "i",
    (_FLOAT, 32): "f",
    (_FLOAT, 64): "f",
}
_CHUNK = struct.Struct("<4sI")
_FORMAT = struct.Struct("<HHIIHH")
# In an extensible format chunk, the real encoding opens the GUID.
_GUID_START = 24
_UNCOUNTED = (0, 2**32 - 1)
_READ_BYTES = 1 << 16  # of any chunk but the samples; SDR Console's XML has about 2,000
_AUXI_CENTER = slice(32, 36)
_XML_CENTER = re.compile(rb"RadioCenterFreq\s*=\s*[\"'](\d{1,13}(?:\.\d+)?)[\"']")
_AUXI_TIMES = struct.Struct("<8H8H")
_AUXI_SLACK_S = 2.0  # some recorders state whole seconds, and open the file before the first sample comes
# As kiwiclient's kiwirecorder.py writes it before each data chunk: the age of the GPS fix, then the time of the week.
_KIWI_STAMP = struct.Struct("<2xII")
_KIWI_UNSETTLED = 2  # stamps at the start, which kiwiclient's own reader does not use
_KIWI_SLACK_S = 0.02  # half a chunk
_WEEK_S = 7 * 24 * 3600
_CLOCK_ERROR = 0.002  # a Kiwi's true rate is not a whole number, and a sound card's is off by less than this
_USUAL_CHUNKS = (b"data", b"kiwi", b"auxi", b"LIST", b"id3 ", b"JUNK", b"RIFF")
_AGAIN = "Record or copy it again"
_CONVERT = "Convert it to 16-bit or float WAV, or to SigMF"


@dataclass
class _Contents:
    """What a walk through the chunks has found."""

    headers: dict[bytes, bytes] = field(default_factory=dict)
    data: list[tuple[int, int]] = field(default_factory=list)
    data_bytes: int = 0
    stamps: list[tuple[int, float]] = field(default_factory=list)
    """A KiwiSDR's time stamps: the bytes of samples so far, and the time of the week in seconds."""
    flaws: list[Flaw] = field(default_factory=list)


def read_wav_header(stored: StoredFile, type_is_stated: bool) -> Header:
    """Read every chunk's header. A WAV file always states its type, so `type_is_stated` is not used."""
    path = stored.path
    with open_decompressed(path) as file:
        _check_signature(path, file.read(12))
        found = _walk(stored, file)
    if not found.data:
        raise InputError(path, "is cut off or damaged: no samples follow its WAV header", _AGAIN)
    description, lanes, frame_bytes = _parse_format(path, found.headers[b"fmt "], is_audio(stored.name))
    flaws = (*found.flaws, *_missing_samples(found, frame_bytes * (description.sample_rate_hz or 1)))
    return Header(description, found.data, lanes, _auxi_center(found.headers.get(b"auxi", b"")), flaws)


def _walk(stored: StoredFile, file: BufferedReader) -> _Contents:
    found = _Contents()
    for _ in range(MAX_WAV_CHUNKS):
        chunk, start = file.read(_CHUNK.size), file.tell()
        name, length, room = chunk[:4], int.from_bytes(chunk[4:], "little"), stored.size - start
        if name == b"data" and len(chunk) == _CHUNK.size and b"fmt " in found.headers:
            if length in _UNCOUNTED and b"ds64" in found.headers:
                length = int.from_bytes(found.headers[b"ds64"][8:16], "little")
            length = _data_bytes(file, length, room)
            if length > room:
                source = "last chunk" if found.data else "header"
                cause = f"is cut off: it has {room} of the {length} bytes that its {source} states"
                found.flaws.append(Flaw("cut off", cause))
            if present := min(length, room):
                found.data.append((start, present))
                found.data_bytes += present
        elif name == b"RIFF":  # files joined end to end: the next one's chunks follow the word WAVE
            length = len(b"WAVE")
        elif not _is_chunk(chunk, room):
            if found.data and not found.flaws:
                found.flaws += _check_trailing_bytes(stored.path, chunk + file.read(_READ_BYTES), len(chunk) + room)
            return found
        elif name == b"kiwi" and length == _KIWI_STAMP.size:
            seconds, nanoseconds = _KIWI_STAMP.unpack(file.read(length))
            found.stamps.append((found.data_bytes, seconds + nanoseconds / 1e9))
        elif name in (b"fmt ", b"ds64", b"auxi"):
            content = file.read(min(length, _READ_BYTES))
            if found.data and _fixed_part(name, found.headers.get(name, content)) != _fixed_part(name, content):
                cause = "changes its sample rate, type or centre between data chunks"
                raise InputError(stored.path, cause, "If it is several files joined together, scan them apart")
            found.headers[name] = content
        file.seek(min(start + length + length % 2, stored.size))
    raise InputError(stored.path, f"has over {MAX_WAV_CHUNKS:,} chunks, which is the limit", "Record shorter files")


def _fixed_part(name: bytes, content: bytes) -> object:
    """Return the part of a chunk that must stay the same throughout the file."""
    return {b"fmt ": content[: _FORMAT.size], b"auxi": _auxi_center(content)}.get(name)


def _check_trailing_bytes(path: Path, start: bytes, size: int) -> Iterator[Flaw]:
    """Yield a flaw if the last `size` bytes, which begin with `start` and are not a chunk, may be samples."""
    if not any(start) or start.startswith((b"ID3", b"TAG")):  # padding, or a music player's tag
        return
    if any(name.startswith(start[:4]) for name in _USUAL_CHUNKS):
        yield Flaw("cut off", "is cut off in its last chunk")
        return
    cause = f"has {size} bytes after those that its header counts, which may be more samples"
    if size > _READ_BYTES:
        raise InputError(path, cause, "To read them too, repair it with sox --ignore-length; otherwise cut them off")
    yield Flaw("extra bytes", f"{cause} and are not read")


def _missing_samples(found: _Contents, bytes_per_s: float) -> Iterator[Flaw]:
    """Compare the samples with the time stamps. A stamp is too unsure to place a gap, so times are not corrected."""
    if len(stamps := [each for each in found.stamps[_KIWI_UNSETTLED:] if each[1]]) > 1:
        (first_byte, first_s), (last_byte, last_s) = stamps[0], stamps[-1]
        stamped_s, held_s, slack_s = (last_s - first_s) % _WEEK_S, (last_byte - first_byte) / bytes_per_s, _KIWI_SLACK_S
    else:
        stamped_s = _auxi_length_s(found.headers.get(b"auxi", b""))
        held_s, slack_s = found.data_bytes / bytes_per_s, _AUXI_SLACK_S
    if stamped_s - held_s > slack_s + _CLOCK_ERROR * held_s:
        lost, stamped = format_seconds(stamped_s - held_s, 3), format_seconds(stamped_s, 3)
        yield Flaw("missing samples", f"lacks {lost} of the {stamped} that its time stamps span, so times run early")


def _check_signature(path: Path, signature: bytes) -> None:
    if signature[:4] == b"RIFX":
        raise InputError(path, "is RIFX, a variant of WAV that cannot be read", _CONVERT)
    if signature[:4] not in (b"RIFF", b"RF64", b"BW64") or signature[8:] != b"WAVE":
        raise InputError(
            path, "has no WAV header", "If it holds bare samples, rename it to .iq and give --format and --rate"
        )


def _data_bytes(file: BufferedReader, stated: int, room: int) -> int:
    """Return the true length of a data chunk. `file` is at its content, with `room` bytes left."""
    if stated in _UNCOUNTED:
        # The recorder never closed the file, unless another chunk follows and there really are no samples.
        return 0 if _usual_chunk_follows(file, room) else room
    # The count wraps at 4 GB.
    if (wrapped := max(room - stated, 0) >> 32 << 32) == 0:
        return stated
    file.seek(file.tell() + stated)
    return stated if _usual_chunk_follows(file, room - stated) else stated + wrapped


def _usual_chunk_follows(file: BufferedReader, room: int) -> bool:
    chunk = file.read(_CHUNK.size)
    return chunk[:4] in _USUAL_CHUNKS and _is_chunk(chunk, room - _CHUNK.size)


def _is_chunk(header: bytes, room: int) -> bool:
    """Whether `header` names a chunk whose content fits in `room` bytes."""
    is_named = len(header) == _CHUNK.size and re.fullmatch(rb"[ -~]{4}", header[:4])
    return bool(is_named) and int.from_bytes(header[4:], "little") <= room


def _auxi_length_s(chunk: bytes) -> float:
    """Return the seconds between the two Windows SYSTEMTIMEs, start and stop, of a binary auxi chunk; else 0."""
    try:
        words = _AUXI_TIMES.unpack_from(chunk)
        start, stop = (
            datetime(year, month, day, hour, minute, second, 1000 * milliseconds, UTC)
            for year, month, _, day, hour, minute, second, milliseconds in (words[:8], words[8:])
        )
    except (struct.error, ValueError):
        return 0.0
    return (stop - start).total_seconds()


def _auxi_center(chunk: bytes) -> float | None:
    """Return the centre frequency in Hz that a binary or XML auxi chunk states, if any."""
    text = chunk.replace(b"\0", b"")  # SDR Console's XML is UTF-16, and others' is UTF-8
    if re.match(rb"[\x80-\xff]{0,3}<(\?xml|SDR)", text):
        center_hz = float(match[1]) if (match := _XML_CENTER.search(text)) else 0
    else:
        center_hz = int.from_bytes(chunk[_AUXI_CENTER], "little") if len(chunk) >= _AUXI_CENTER.stop else 0
    return float(center_hz) if 0 < center_hz <= MAX_FREQUENCY_HZ else None


def _parse_format(path: Path, chunk: bytes, is_real: bool) -> tuple[Description, int, int]:
    """Return what a format chunk states, its number of channels, and the bytes of one sample of every channel."""
    if len(chunk) < _FORMAT.size:
        raise InputError(path, "is cut off or damaged inside its WAV header", _AGAIN)
    encoding, channels, rate_hz, _, frame_bytes, bits = _FORMAT.unpack_from(chunk)
    if encoding == _EXTENSIBLE:
        encoding = int.from_bytes(chunk[_GUID_START : _GUID_START + 2], "little")
    if channels == 0:
        raise InputError(path, "is damaged: its WAV header counts no channels", _AGAIN)
    # 12-bit samples sit at the top of 16 bits.
    stored_bits = -(-bits // 8) * 8
    kind = _KINDS.get((encoding, stored_bits))
    if kind is None or frame_bytes * 8 != channels * stored_bits:
        raise InputError(path, f"holds neither plain PCM nor floats (WAV encoding {encoding}, {bits} bits)", _CONVERT)
    sample_type = SampleType(is_real or channels % 2 == 1, kind, stored_bits)
    return Description("header", sample_type, float(rate_hz)), channels, frame_bytes
