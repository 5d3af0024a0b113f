"""Remote ID messages, and the Bluetooth and Wi-Fi frames that carry them. Any bytes give an identity or None.

The layouts follow opendroneid-core-c. Of the messages, only Basic ID, Location and System are read, and of those only
the serial number, the positions and the height. Registrations, UUIDs, session IDs and free text are dropped.
"""

import struct
from collections.abc import Iterator
from dataclasses import replace

from rfwarden.identity import Identity, Source, air_text, position
from rfwarden.identity.decoder import Crc

MESSAGE_BYTES = 25
BASIC_ID, LOCATION, SYSTEM, OPERATOR_ID, PACK = 0, 1, 4, 5, 15
UNITS_PER_DEGREE = 1e7
_MOST_MESSAGES = 9
_UNTYPED_ID, _SERIAL_ID = 0, 1

BLUETOOTH_CRC = Crc(24, 0x00065B, 0xAAAAAA, reflected=True)
SERVICE_DATA = bytes.fromhex("16 faff 0d")
"""How Remote ID's AD element starts: service data, ASTM's UUID, and the application code."""
_LEGACY_PDUS = (0, 2, 4, 6)  # ADV_IND, ADV_NONCONN_IND, SCAN_RSP and ADV_SCAN_IND: an address, then AD elements
EXTENDED_PDU = 7

WIFI_CRC = Crc(32, 0x04C11DB7, 0xFFFFFFFF, reflected=True, final_xor=0xFFFFFFFF)
BEACON, ACTION = 0x80, 0xD0
"""The first byte of the two kinds of Wi-Fi frame that carry Remote ID."""
VENDOR_TAG, ASTM_VENDOR = 221, bytes.fromhex("fa0bbc 0d")
_PARROT_VENDOR = bytes.fromhex("903ae6 0d")
NAN_ACTION, NAN_DESCRIPTOR, NAN_SERVICE = bytes.fromhex("04 09 506f9a 13"), 3, bytes.fromhex("8869199d9209")
SHORTEST_WIFI_BYTES = 51
"""A NAN frame with an empty pack."""


def read_messages(payload: bytes, identity: Identity) -> Identity | None:
    """Return `identity` with what one message, or a pack of them, says. Bytes after those are padding.

    >>> read_messages(b"\\x02\\x12" + b"1581F0123".ljust(23, b"\\0"), Identity(Source.REMOTE_ID_WIFI)).serial
    '1581F0123'
    """
    if len(payload) >= 3 and payload[0] >> 4 == PACK:
        size, count, body = payload[1], payload[2], payload[3:]
        if size != MESSAGE_BYTES or count > _MOST_MESSAGES or len(body) < size * count:
            return None
        messages = [body[size * number : size * (number + 1)] for number in range(count)]
    elif len(payload) >= MESSAGE_BYTES and payload[0] >> 4 <= OPERATOR_ID:
        messages = [payload[:MESSAGE_BYTES]]
    else:
        return None
    for message in messages:
        identity = _with_message(identity, message)
    return identity


def _with_message(identity: Identity, message: bytes) -> Identity:
    kind = message[0] >> 4
    if kind == BASIC_ID:
        id_type = message[1] >> 4
        # Some senders give their serial number no type.
        if id_type == _SERIAL_ID or (id_type == _UNTYPED_ID and identity.serial is None):
            return replace(identity, serial=air_text(message[2:22]) or identity.serial)
    elif kind == LOCATION:
        latitude, longitude = _position(message, 5)
        height = int.from_bytes(message[17:19], "little")
        return replace(identity, latitude=latitude, longitude=longitude, height_m=height / 2 - 1000 if height else None)
    elif kind == SYSTEM:
        latitude, longitude = _position(message, 2)
        return replace(identity, operator_latitude=latitude, operator_longitude=longitude)
    return identity


def _position(message: bytes, at: int) -> tuple[float, float] | tuple[None, None]:
    latitude, longitude = struct.unpack_from("<ii", message, at)
    return position(latitude / UNITS_PER_DEGREE, longitude / UNITS_PER_DEGREE)


def read_advertisement(pdu: bytes) -> Identity | None:
    """Return the identity in a legacy or extended advertising PDU, which is dewhitened and ends with its CRC."""
    if len(pdu) < 7 or len(pdu) != pdu[1] + 5 or not BLUETOOTH_CRC.passes(pdu):
        return None
    kind, payload = pdu[0] & 0x0F, pdu[2:-3]
    sender: bytes | None
    if kind in _LEGACY_PDUS:
        transport, sender, elements = "legacy", payload[:6], payload[6:]
    elif kind == EXTENDED_PDU:
        header_bytes = payload[0] & 0x3F
        has_address = header_bytes >= 7 and payload[1] & 1
        transport, sender, elements = "extended", payload[2:8] if has_address else None, payload[1 + header_bytes :]
    else:
        return None
    while elements:
        element, elements = elements[1 : 1 + elements[0]], elements[1 + elements[0] :]
        if element.startswith(SERVICE_DATA):
            blank = Identity(Source.REMOTE_ID_BLUETOOTH, sender=sender, transport=transport)
            return read_messages(element[len(SERVICE_DATA) + 1 :], blank)
    return None


def read_wifi_frame(frame: bytes) -> Identity | None:
    """Return the identity in a beacon or a NAN service discovery frame, which ends with its FCS."""
    if len(frame) < SHORTEST_WIFI_BYTES:
        return None
    has_ht_control = frame[1] >> 7
    for counted in _wifi_payloads(frame[0], frame[24 + 4 * has_ht_control : -4]):
        blank = Identity(
            Source.REMOTE_ID_WIFI, sender=frame[10:16], transport="beacon" if frame[0] == BEACON else "nan"
        )
        if identity := read_messages(counted[1:], blank):
            return identity if WIFI_CRC.passes(frame) else None  # checked last, as most beacons hold no Remote ID
    return None


def _wifi_payloads(kind: int, body: bytes) -> Iterator[bytes]:
    """Yield each part of a frame's body that holds a counter and then messages."""
    if kind == BEACON:
        for tag, value in _tagged(body[12:], 1):
            if tag == VENDOR_TAG and value.startswith((ASTM_VENDOR, _PARROT_VENDOR)):
                yield value[len(ASTM_VENDOR) :]
    elif kind == ACTION and body.startswith(NAN_ACTION):
        for tag, value in _tagged(body[len(NAN_ACTION) :], 2):
            if tag == NAN_DESCRIPTOR and value.startswith(NAN_SERVICE):
                yield value[len(NAN_SERVICE) + 4 :]  # after the instance, requester, control and length


def _tagged(data: bytes, length_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Yield the tag and value of each type-length-value element."""
    at = 0
    while at < len(data):
        first = at + 1 + length_bytes
        end = first + int.from_bytes(data[at + 1 : first], "little")
        yield data[at], data[first:end]
        at = end
