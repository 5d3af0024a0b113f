"""DroneID's block and the frame in it: scrambling, the two CRCs, and the fields that are kept.

A block has 176 bytes and ends with a CRC-24. Its first byte is a length L, and a CRC-16 follows byte L. The user ID,
the owner's text and the home position are never read.
"""

import struct
from functools import cache

import numpy as np

from rfwarden.core.arrays import Floats, Integers
from rfwarden.identity import Identity, Position, Source, air_text, position
from rfwarden.identity.decoder import Crc
from rfwarden.identity.droneid import turbo

BLOCK_CRC = Crc(24, 0x864CFB)
FRAME_CRC = Crc(16, 0x1021, start=0x3692, reflected=True)
_BLOCK_BYTES = turbo.BLOCK_BITS // 8

_POSITION_TYPE, _SERIAL_TYPE = 0x10, 0x11
# Length, type, version, sequence, state, serial, longitude, latitude, height, the pilot's latitude and longitude, and
# the model. The bytes that are skipped hold the altitude, speeds, yaw, time, home position and user ID.
_POSITION_FRAME = struct.Struct("<BBBHH16sii2xh16xii8xB21x")
_SERIAL_FRAME = struct.Struct("<2x16s")
_VERSION, _IN_FLIGHT, _MAVIC_AIR_2 = 2, 0x1FF7, 58  # as in the real capture
_STEPS_PER_DEGREE = 174533
_STEPS_PER_METRE = 10  # inferred from the climb in the real capture; others read the height as feet
LONGEST_SERIAL, HIGHEST_M = 16, 3276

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


def position_frame(sequence: int, serial: str, drone: Position, height_m: float, pilot: Position) -> bytes:
    """Return a frame with its CRC-16, for the simulator. The fields that `parse` skips are zero.

    >>> identity = parse(position_frame(0, "1WNB01", (51.4, 7.2), 12.5, (0, 0)))
    >>> identity.serial, identity.model, round(identity.longitude, 5), identity.height_m, identity.operator_latitude
    ('1WNB01', 'Mavic Air 2', 7.2, 12.5, None)
    """
    north, east, *pilot_steps = (round(degrees * _STEPS_PER_DEGREE) for degrees in (*drone, *pilot))
    header = _POSITION_FRAME.size - 1, _POSITION_TYPE, _VERSION, sequence % (1 << 16), _IN_FLIGHT
    fields = serial.encode(), east, north, round(height_m * _STEPS_PER_METRE), *pilot_steps, _MAVIC_AIR_2
    return FRAME_CRC.appended(_POSITION_FRAME.pack(*header, *fields))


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
        if block[1] == _POSITION_TYPE and size == _POSITION_FRAME.size:
            return _with_position(*_POSITION_FRAME.unpack_from(block)[5:])
    return Identity(Source.DRONEID, readable=False)


def _with_position(
    padded: bytes, east: int, north: int, height: int, pilot_north: int, pilot_east: int, model: int
) -> Identity:
    serial, height_m = air_text(padded), height / _STEPS_PER_METRE
    drone = position(north / _STEPS_PER_DEGREE, east / _STEPS_PER_DEGREE)
    pilot = position(pilot_north / _STEPS_PER_DEGREE, pilot_east / _STEPS_PER_DEGREE)
    return Identity(
        Source.DRONEID,
        serial,
        _MODELS.get(model),
        drone[0],
        drone[1],
        height_m,
        pilot[0],
        pilot[1],
        sender=_sender(serial),
    )


def _sender(serial: str | None) -> bytes | None:
    return serial.encode() if serial else None
