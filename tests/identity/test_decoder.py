import binascii
import zlib

import numpy as np
import pytest

from rfwarden.identity import Identity, Source, air_text, identity_fields
from rfwarden.identity.decoder import Crc

DATA = np.random.default_rng(0).bytes(300)


@pytest.mark.parametrize(
    ("crc", "expected"),
    [
        (Crc(32, 0x04C11DB7, 0xFFFFFFFF, reflected=True, final_xor=0xFFFFFFFF), zlib.crc32(DATA)),
        (Crc(16, 0x1021, 0xFFFF), binascii.crc_hqx(DATA, 0xFFFF)),
    ],
)
def test_a_crc_matches_the_standard_library_and_finds_a_wrong_bit(crc, expected):
    sent = crc.appended(DATA)
    assert crc(DATA) == expected
    assert crc.passes(sent)
    assert not crc.passes(bytes([sent[0] ^ 1]) + sent[1:])
    assert not crc.passes(b"")


def test_every_byte_from_the_air_becomes_printable_ascii():
    text = air_text(bytes(range(1, 256)))
    assert text.isascii() and text.isprintable()


def test_the_sender_is_never_output():
    identity = Identity(Source.REMOTE_ID_WIFI, "A1", sender=b"address")
    assert "address" not in f"{identity} {identity_fields(identity)}"
