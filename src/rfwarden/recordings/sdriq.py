"""SDRangel's .sdriq: a 32-byte header with a checksum, then I and Q. The layout is that of its dsp/filerecord.h."""

import struct
import zlib
from dataclasses import replace
from io import BufferedReader

from rfwarden.core.errors import InputError
from rfwarden.recordings.recording import MAX_FREQUENCY_HZ, Description, Header
from rfwarden.recordings.sample_types import SIGMF_TYPES
from rfwarden.recordings.storage import StoredFile, open_decompressed

# The rate, the centre, a time stamp, the bits of a value, filler, and a CRC-32 of all those.
_HEADER = struct.Struct("<IQ8xI4xI")
# A 24-bit build keeps each value in the low bits of an int32.
_TYPES = {16: SIGMF_TYPES["ci16"], 24: replace(SIGMF_TYPES["ci32"], spare_bits=8)}


def is_sdriq(file: BufferedReader) -> bool:
    """Whether the file starts with SDRangel's header. It has no magic number, and is known by its checksum."""
    if len(header := file.read(_HEADER.size)) < _HEADER.size:
        return False
    _, _, bits, checksum = _HEADER.unpack(header)
    return bits in _TYPES and checksum == zlib.crc32(header[:-4])


def read_sdriq_header(stored: StoredFile, type_is_stated: bool) -> Header:
    """Read the header, which always states the type, so `type_is_stated` is not used."""
    with open_decompressed(stored.path) as file:
        if not is_sdriq(file):
            cause = "has no valid SDRangel header: it is damaged, or from before version 4.2.1"
            raise InputError(stored.path, cause, "Repair it with SDRangel's rescuesdriq")
        file.seek(0)
        rate_hz, center_hz, bits, _ = _HEADER.unpack(file.read(_HEADER.size))
    return Header(
        Description("header", _TYPES[bits], float(rate_hz)),
        [(_HEADER.size, stored.size - _HEADER.size)],
        center_frequency_hz=float(center_hz) if 0 < center_hz <= MAX_FREQUENCY_HZ else None,
        type_is_certain=True,
    )
