import struct
import zlib
from dataclasses import astuple

import pytest
from hypothesis import given
from hypothesis import strategies as st
from remote_id_vectors import BEACON, LONG_RANGE, NAN

from rfwarden.identity import Identity, Source
from rfwarden.identity.remote_id.frames import BLUETOOTH_CRC, read_advertisement, read_messages, read_wifi_frame

BLUETOOTH, WIFI = Identity(Source.REMOTE_ID_BLUETOOTH), Identity(Source.REMOTE_ID_WIFI)
ADDRESS = bytes.fromhex("020000000001")


def with_fcs(frame):
    return frame + struct.pack("<I", zlib.crc32(frame))


def pdu(kind, payload):
    return BLUETOOTH_CRC.appended(bytes([kind, len(payload)]) + payload)


def basic_id(id_type, text):
    return bytes([0x02, id_type << 4 | 2]) + text.ljust(23, b"\0")


def pack(*messages):
    return bytes([0xF2, 25, len(messages)]) + b"".join(messages)


def test_the_real_frames_give_what_the_dissector_shows():
    long_range, beacon, nan = read_advertisement(LONG_RANGE), read_wifi_frame(BEACON), read_wifi_frame(NAN)
    assert long_range == Identity(BLUETOOTH.source, "SSEVTFG93700070", height_m=-0.5)
    assert beacon == Identity(
        WIFI.source, "MFG1A0123456789", None, 45.5457468, -122.9681496, 100.0, 45.5443876, -122.9726866
    )
    assert nan == WIFI
    assert (long_range.sender, beacon.sender, nan.sender) == (ADDRESS[::-1], ADDRESS, ADDRESS)
    assert (beacon.transport, nan.transport) == ("beacon", "nan")
    assert not any(
        word in repr(astuple(each)) for each in (long_range, beacon, nan) for word in ("TEST", "demo", "Rec")
    )


@pytest.mark.parametrize(
    ("read", "frame"), [(read_advertisement, LONG_RANGE), (read_wifi_frame, BEACON), (read_wifi_frame, NAN)]
)
def test_a_frame_with_any_byte_changed_gives_nothing(read, frame):
    assert not any(read(frame[:at] + bytes([frame[at] ^ 4]) + frame[at + 1 :]) for at in range(len(frame)))


def test_a_legacy_advertisement_holds_one_message():
    identity = read_advertisement(pdu(0x42, ADDRESS + bytes.fromhex("1e16faff0d07") + basic_id(1, b"1581F01")))
    assert (identity.serial, identity.sender, identity.transport) == ("1581F01", ADDRESS, "legacy")


def test_other_traffic_gives_nothing_even_if_it_quotes_remote_id():
    element = bytes.fromhex("1e16faff0d07") + basic_id(1, b"1581F01")
    assert not read_advertisement(pdu(2, ADDRESS + b"\x21\xff" + element + b"\0"))  # inside a maker's own data
    assert not read_advertisement(pdu(5, ADDRESS + element))  # a connection request
    assert not read_wifi_frame(with_fcs(b"\x08" + BEACON[1:-4]))  # a data frame
    assert not read_wifi_frame(with_fcs(BEACON[:-4].replace(b"\xdd\x85", b"\x00\x85")))  # an SSID


def test_only_a_serial_number_is_kept_of_the_kinds_of_id():
    serials = [read_messages(basic_id(id_type, b"ABC"), WIFI).serial for id_type in range(6)]
    assert serials == ["ABC", "ABC", None, None, None, None]
    both = (basic_id(1, b"SERIAL"), basic_id(0, b"UNTYPED"), basic_id(2, b"REGISTRATION"))
    assert {read_messages(pack(*order), WIFI).serial for order in (both, both[::-1])} == {"SERIAL"}


def test_a_pack_may_be_empty_or_padded_but_not_short():
    assert read_messages(pack(), WIFI) == WIFI
    assert read_messages(pack(basic_id(1, b"A")) + basic_id(1, b"B"), WIFI).serial == "A"
    assert read_messages(pack(basic_id(1, b"A"))[:-1], WIFI) is None


def test_a_place_off_the_globe_and_an_unknown_height_are_null():
    assert read_messages(struct.pack("<5B2i12x", 0x12, 0, 0, 0, 0, 900_000_001, 70_000_000), WIFI) == WIFI


MESSAGES = st.builds(
    lambda kind, body: bytes([kind << 4]) + body, st.integers(0, 6), st.binary(min_size=24, max_size=24)
)
PAYLOADS = st.binary(max_size=80) | MESSAGES | st.lists(MESSAGES, max_size=4).map(lambda messages: pack(*messages))


@given(st.integers(0, 255), st.binary(max_size=12), PAYLOADS)
def test_any_bytes_give_a_sound_identity_or_nothing(first, junk, payload):
    element, vendor = bytes.fromhex("16faff0d00") + payload, bytes.fromhex("fa0bbc0d00") + payload
    descriptor = NAN[33:44] + payload
    identities = [
        *(read(junk + payload) for read in (read_advertisement, read_wifi_frame)),
        read_advertisement(pdu(first, junk + payload)),
        *(read_advertisement(pdu(kind, junk + bytes([len(element)]) + element)) for kind in (first, 7)),
        read_advertisement(pdu(2, ADDRESS + bytes([len(element)]) + element + junk)),
        read_wifi_frame(with_fcs(bytes([first]) + BEACON[1:36] + junk + payload)),
        read_wifi_frame(with_fcs(BEACON[:36] + bytes([221, len(vendor)]) + vendor + junk)),
        read_wifi_frame(with_fcs(NAN[:31] + struct.pack("<H", len(descriptor)) + descriptor + junk)),
    ]
    for each in filter(None, identities):
        assert each.serial is None or (each.serial.isascii() and each.serial.isprintable() and each.serial)
        for latitude, longitude in ((each.latitude, each.longitude), (each.operator_latitude, each.operator_longitude)):
            assert (latitude, longitude) == (None, None) or (abs(latitude) <= 90 and abs(longitude) <= 180)
