"""DroneID's block and the frame in it: scrambling, the two CRCs, and the fields that are kept.

A block has 176 bytes and ends with a CRC-24. Its first byte is a length L, and a CRC-16 follows byte L. The user ID,
the owner's text and the home position are never read.
"""

import struct
from functools import cache

import numpy as np

from rfwarden.core.arrays import Floats, Integers
from rfwarden.identity import Identity, Source, air_text, position
from rfwarden.identity.decoder import Crc
from rfwarden.identity.droneid import turbo

BLOCK_CRC = Crc(24, 0x864CFB)
FRAME_CRC = Crc(16, 0x1021, start=0x3692, reflected=True)
_BLOCK_BYTES = turbo.BLOCK_BITS // 8

POSITION_TYPE, _SERIAL_TYPE = 0x10, 0x11
POSITION_FRAME = struct.Struct("<BBBHH16sii2xh16xii8xB21x")
"""Length, type, version, sequence, state, serial, longitude, latitude, height, the pilot's latitude and longitude,
and the model. The bytes that are skipped hold the altitude, speeds, yaw, time, home position and user ID."""
_SERIAL_FRAME = struct.Struct("<2x16s")
STEPS_PER_DEGREE = 174533
STEPS_PER_METRE = 10  # inferred from the climb in the real capture; others read the height as feet

# Only 58 is confirmed by a capture.
_MODELS = {
    16: "Mavic Pro",
    41: "Mavic 2",
    53: "Mavic Mini",
    58: "Mavic Air 2",
    60: "M300 RTK",
    61: "FPV",
    63: "Mini 2",
    66: "Air 2S",
    68: "Mavic 3",
    70: "Mini SE",
}


@cache
def scrambling() -> Integers:
    """Return the Gold sequence (3GPP TS 36.211, 7.2) that is added to the bits that are sent.

    >>> np.packbits(scrambling()[:64]).tobytes().hex()
    'd2e1de794fef0b70'
    """
    first, second, bits = 1, 0x12345678, []
    for _ in range(1600 + turbo.SENT_BITS):
        bits.append((first ^ second) & 1)
        first = first >> 1 | ((first & 0b1001).bit_count() & 1) << 30
        second = second >> 1 | ((second & 0b1111).bit_count() & 1) << 30
    return np.array(bits[1600:], np.uint8)


def encode(content: bytes) -> Integers:
    """Return the scrambled bits of the block that begins with these bytes."""
    block = BLOCK_CRC.appended(content.ljust(_BLOCK_BYTES - BLOCK_CRC.bits // 8, b"\0"))
    return turbo.encode(np.unpackbits(np.frombuffer(block, np.uint8))) ^ scrambling()


def decode(soft: Floats) -> Identity | None:
    """Return the identity in a burst's soft bits, which are positive for a zero, or None if the CRC-24 fails."""
    for bits in turbo.decode(np.where(scrambling(), -soft, soft)):
        block = np.packbits(bits).tobytes()
        if any(block) and BLOCK_CRC.passes(block):  # silence decodes to zeros, whose CRC is zero
            return parse(block)
    return None


def parse(block: bytes) -> Identity:
    """Return what a block says. One that is encrypted, or of an unknown type or length, is not readable."""
    size = block[0] + 1 if block else 0
    if _SERIAL_FRAME.size <= size <= len(block) - 2 and FRAME_CRC.passes(block[: size + 2]):
        if block[1] == _SERIAL_TYPE:
            serial = air_text(*_SERIAL_FRAME.unpack_from(block))
            return Identity(Source.DRONEID, serial, sender=_sender(serial))
        if block[1] == POSITION_TYPE and size == POSITION_FRAME.size:
            return _with_position(*POSITION_FRAME.unpack_from(block)[5:])
    return Identity(Source.DRONEID, readable=False)


def _with_position(
    padded: bytes, east: int, north: int, height: int, pilot_north: int, pilot_east: int, model: int
) -> Identity:
    serial = air_text(padded)
    return Identity(
        Source.DRONEID,
        serial,
        _MODELS.get(model),
        *position(north / STEPS_PER_DEGREE, east / STEPS_PER_DEGREE),
        height / STEPS_PER_METRE,
        *position(pilot_north / STEPS_PER_DEGREE, pilot_east / STEPS_PER_DEGREE),
        sender=_sender(serial),
    )


def _sender(serial: str | None) -> bytes | None:
    return serial.encode() if serial else None
