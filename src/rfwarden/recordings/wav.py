"""Where a WAV file keeps its samples, and of what type.

Audio libraries shorten a cut-off file in silence and hide the position of the samples, which a SigMF sidecar needs.
"""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rfwarden.core.errors import InputError
from rfwarden.recordings.access import reading, size_of
from rfwarden.recordings.description import Description
from rfwarden.recordings.sample_types import SampleType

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
# An extensible format chunk has 40 bytes, and the real encoding opens the GUID at byte 24.
_EXTENSIBLE_BYTES, _GUID_START = 40, 24
_AGAIN = "Record or copy it again"
_CONVERT = "Convert it to 16-bit or float WAV, or to SigMF"


@dataclass(frozen=True)
class WavHeader:
    description: Description
    start_byte: int
    data_bytes: int


def read_wav_header(path: Path) -> WavHeader:
    size = size_of(path)
    description = None
    with reading(path) as file:
        _check_signature(path, file.read(12), size)
        # A nameless chunk is a run of zeros, which would otherwise be walked eight bytes at a time.
        while len(chunk := file.read(_CHUNK.size)) == _CHUNK.size and chunk[0]:
            name, length = _CHUNK.unpack(chunk)
            start = file.tell()
            if name == b"fmt ":
                description = _describe(path, file.read(min(length, _EXTENSIBLE_BYTES)))
            elif name == b"data" and description:
                _check_length(path, length, size - start)
                return WavHeader(description, start, length)
            file.seek(start + length + length % 2)
    raise InputError(path, "is cut off or damaged: no samples follow its WAV header", _AGAIN)


def _check_signature(path: Path, signature: bytes, size: int) -> None:
    if signature[:4] in (b"RF64", b"BW64", b"RIFX"):
        raise InputError(path, f"is {signature[:4].decode()}, a variant of WAV that cannot be read", _CONVERT)
    if signature[:4] != b"RIFF" or signature[8:] != b"WAVE":
        raise InputError(
            path, "has no WAV header", "If it holds bare samples, rename it to .iq and give --format and --rate"
        )
    if size >= 2**32 + _CHUNK.size:
        raise InputError(path, "is longer than the 4 GB that a WAV header can count", "Convert it to SigMF")


def _check_length(path: Path, stated: int, present: int) -> None:
    if stated > present:
        raise InputError(path, f"is cut off: it has {present} of the {stated} bytes that its header states", _AGAIN)
    if stated == 0:
        raise InputError(
            path, "has a WAV header that counts no samples", "Record it again, and let the recorder close the file"
        )


def _describe(path: Path, chunk: bytes) -> Description:
    if len(chunk) < _FORMAT.size:
        raise InputError(path, "is cut off or damaged inside its WAV header", _AGAIN)
    encoding, channels, rate_hz, _, frame_bytes, bits = _FORMAT.unpack_from(chunk)
    if encoding == _EXTENSIBLE:
        encoding = int.from_bytes(chunk[_GUID_START : _GUID_START + 2], "little")
    if channels not in (1, 2):
        raise InputError(path, f"has {channels} channels", "Save two channels for I and Q, or one for a real signal")
    # 12-bit samples sit at the top of 16 bits.
    stored_bits = -(-bits // 8) * 8
    kind = _KINDS.get((encoding, stored_bits))
    if kind is None or frame_bytes * 8 != channels * stored_bits:
        raise InputError(path, f"holds neither plain PCM nor floats (WAV encoding {encoding}, {bits} bits)", _CONVERT)
    return Description("header", SampleType(channels == 1, kind, stored_bits), float(rate_hz))
