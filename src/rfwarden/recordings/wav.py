"""Where a WAV file keeps its samples, and of what type.

Audio libraries shorten a cut-off file in silence and hide the position of the samples, which a SigMF sidecar needs.
"""

import re
import struct
from io import BufferedReader
from pathlib import Path
from typing import Literal

from rfwarden.core.errors import InputError
from rfwarden.recordings import limits
from rfwarden.recordings.description import MAX_FREQUENCY_HZ, Description
from rfwarden.recordings.header import Header
from rfwarden.recordings.sample_types import SampleType
from rfwarden.recordings.storage import Stored, expanded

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
_AGAIN = "Record or copy it again"
_CONVERT = "Convert it to 16-bit or float WAV, or to SigMF"


def read_wav_header(stored: Stored, is_audio: bool) -> Header:
    path = stored.path
    chunks: dict[bytes, bytes] = {}
    found = None
    with expanded(path) as file:
        _check_signature(path, file.read(12))
        for _ in range(limits.WAV_CHUNKS):
            # A nameless chunk is a run of zeros, which would otherwise be walked eight bytes at a time.
            if len(chunk := file.read(_CHUNK.size)) < _CHUNK.size or not chunk[0]:
                break
            name, length = _CHUNK.unpack(chunk)
            start = file.tell()
            if name == b"data" and b"fmt " in chunks and not found:
                description, lanes, frame_bytes = _describe(path, chunks[b"fmt "], is_audio)
                if length in _UNCOUNTED and b"ds64" in chunks:
                    length = int.from_bytes(chunks[b"ds64"][8:16], "little")
                length = _data_bytes(stored, file, length, frame_bytes)
                found = description, start, length, lanes
            elif name in (b"fmt ", b"ds64", b"auxi"):
                chunks[name] = file.read(min(length, _READ_BYTES))
            file.seek(min(start + length + length % 2, stored.size))
    if found is None:
        raise InputError(path, "is cut off or damaged: no samples follow its WAV header", _AGAIN)
    return Header(*found, _auxi_center(chunks.get(b"auxi", b"")))


def _check_signature(path: Path, signature: bytes) -> None:
    if signature[:4] == b"RIFX":
        raise InputError(path, "is RIFX, a variant of WAV that cannot be read", _CONVERT)
    if signature[:4] not in (b"RIFF", b"RF64", b"BW64") or signature[8:] != b"WAVE":
        raise InputError(
            path, "has no WAV header", "If it holds bare samples, rename it to .iq and give --format and --rate"
        )


def _data_bytes(stored: Stored, file: BufferedReader, stated: int, frame_bytes: int) -> int:
    """The true length of the samples, at whose start `file` stands."""
    start = file.tell()
    present = stored.size - start
    if stated in _UNCOUNTED:
        # The recorder never closed the file, unless another chunk follows and there really are no samples.
        following = file.read(_CHUNK.size)
        is_empty = following[:4] in (b"LIST", b"id3 ", b"auxi") and _is_chunk(following, present)
        return 0 if is_empty else present - present % frame_bytes
    if stated > present:
        cause = f"is cut off: it has {present} of the {stated} bytes that its header states"
        raise InputError(stored.path, cause, _AGAIN)
    # The count wraps at 4 GB.
    length = stated + ((present - stated) >> 32 << 32)
    if (spare := present - length - length % 2) > _READ_BYTES:
        file.seek(stored.size - spare)
        following = file.read(_CHUNK.size)
        if any(following) and not following.startswith(b"ID3") and not _is_chunk(following, spare):
            raise InputError(
                stored.path,
                f"has {spare} bytes after the {length} that its header counts, which may be more samples",
                "To read them too, repair it with sox --ignore-length; otherwise cut them off",
            )
    return length


def _is_chunk(start: bytes, room: int) -> bool:
    return bool(re.fullmatch(rb"[ -~]{4}", start[:4])) and int.from_bytes(start[4:], "little") <= room - _CHUNK.size


def _auxi_center(chunk: bytes) -> float | None:
    text = chunk.replace(b"\0", b"")  # SDR Console's XML is UTF-16, and others' is UTF-8
    if re.match(rb"[\x80-\xff]{0,3}<(\?xml|SDR)", text):
        center_hz = float(match[1]) if (match := _XML_CENTER.search(text)) else 0
    else:
        center_hz = int.from_bytes(chunk[_AUXI_CENTER], "little") if len(chunk) >= _AUXI_CENTER.stop else 0
    return float(center_hz) if 0 < center_hz <= MAX_FREQUENCY_HZ else None


def _describe(path: Path, chunk: bytes, is_audio: bool) -> tuple[Description, int, int]:
    """With the number of channels, and the bytes of one sample of them all."""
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
    sample_type = SampleType(is_audio or channels % 2 == 1, kind, stored_bits)
    return Description("header", sample_type, float(rate_hz)), channels, frame_bytes
