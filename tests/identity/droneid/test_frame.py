import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rfwarden.identity import Identity, Source, identity_fields
from rfwarden.identity.droneid import frame, turbo

# A Mavic Air 2's frame, with its user ID replaced by zeros in ASCII and the CRC-16 computed again.
REAL = bytes.fromhex(
    "5810024f02f71f31574e4248333930303230314e310000915a13008b0289008d002a00feff02001a0011cc129ef84b8001000075028900"
    "7d5a1300a95a13007e0289003a1330303030303030303030303030303030303030008f6a"
)
UNREADABLE = Identity(Source.DRONEID, readable=False)


def test_a_real_frame_gives_its_serial_and_positions_and_no_user_id():
    assert identity_fields(frame.parse(REAL)) == pytest.approx(
        {"source": "droneid", "serial": "1WNBH3900201N1", "model": "Mavic Air 2", "height_m": 4.2, "readable": True}
        | {
            "latitude": 51.446334,
            "longitude": 7.267216,
            "operator_latitude": 51.446208,
            "operator_longitude": 7.267101,
        },
        abs=1e-6,
    )


def test_a_frame_of_the_owners_text_gives_only_the_serial_and_the_same_sender():
    identity = frame.parse(frame.FRAME_CRC.appended(b"\x8d\x11" + REAL[7:23] + b"call me".ljust(124, b"\0")))
    assert (identity, identity.sender) == (Identity(Source.DRONEID, "1WNBH3900201N1"), frame.parse(REAL).sender)


@pytest.mark.parametrize(
    "content",
    [
        bytes.fromhex("8010494e4650") + np.random.default_rng(0).bytes(160),  # as an encrypted frame begins
        REAL[:-1] + b"\0",
        frame.FRAME_CRC.appended(b"\x58\x12" + REAL[2:-2]),
        frame.FRAME_CRC.appended(b"\x59" + REAL[1:-2] + b"\0"),
    ],
    ids=["encrypted", "wrong CRC-16", "unknown type", "unknown length"],
)
def test_a_good_block_with_an_unknown_frame_is_not_readable(content):
    assert frame.decode(1 - 2.0 * frame.encode(content)) == UNREADABLE


def test_silence_a_block_of_zeros_and_noise_give_nothing():
    for soft in (np.zeros(7200), 1 - 2.0 * frame.scrambling(), np.random.default_rng(0).standard_normal(7200)):
        assert frame.decode(soft) is None


def checked(kind, body):
    return frame.FRAME_CRC.appended(bytes([len(body) + 1, kind]) + body)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.binary(max_size=176)
    | st.builds(checked, st.sampled_from([0x10, 0x11]), st.binary(max_size=170) | st.binary(min_size=87, max_size=87))
)
def test_any_bytes_give_plain_text_and_places_on_the_globe(block):
    identity = frame.parse(block)
    assert identity.readable or identity == UNREADABLE
    assert identity.serial is None or (identity.serial.isascii() and identity.serial.isprintable())
    for north, east in (
        (identity.latitude, identity.longitude),
        (identity.operator_latitude, identity.operator_longitude),
    ):
        assert north is east is None or (abs(north) <= 90 and abs(east) <= 180)


def test_the_systematic_bits_lie_where_a_real_burst_has_them():
    block = np.random.default_rng(0).integers(2, size=1408)
    sent = turbo.encode(block)
    assert np.array_equal(sent[4148 : 4148 + 44], block[4::32])
    assert np.array_equal(sent[:1324], sent[4148 + 88 : 5560])


def test_the_turbo_code_works_within_2_db_of_capacity():
    # At a rate of 0.196, capacity is at an Eb/N0 of -1 dB. Without the iterations, 1 dB leaves errors in every block.
    rng = np.random.default_rng(1)
    deviation = (2 * 1408 / 7200 * 10**0.1) ** -0.5
    for block in rng.integers(2, size=(10, 1408)):
        first, *_, last = turbo.decode(1 - 2.0 * turbo.encode(block) + rng.normal(0, deviation, 7200))
        assert np.array_equal(last, block) and not np.array_equal(first, block)
