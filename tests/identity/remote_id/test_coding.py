"""The constants and bit orders that the transmitters and the receivers share, against the standards' own examples."""

import itertools

import numpy as np
import pytest

from rfwarden.identity.remote_id import bluetooth, dsss, ofdm
from rfwarden.identity.remote_id.coding import SCRAMBLER, to_bits, to_bytes
from rfwarden.identity.remote_id.frames import BLUETOOTH_CRC
from rfwarden.simulate.remote_id import signal_field


def text(bits):
    return "".join(map(str, bits))


def test_the_core_specification_s_sample_packet():
    pdu = BLUETOOTH_CRC.appended(bytes.fromhex("0003424c45"))
    assert pdu[-3:].hex() == "290ace"
    coded = np.append(bluetooth.first_block(8), bluetooth.CODE.encode(np.pad(to_bits(pdu), (0, 3))))
    assert np.packbits(coded).tobytes().hex() == "35d27a5b90bf8a8fbc000035300ef3bf50847f8721fe1f0da053"
    assert to_bytes(bluetooth.CODE.decode(coded[74:].astype(np.float32) - 0.5)[:-3]) == pdu
    assert text(bluetooth.spread(coded[1:3])) == "00111100" == text(bluetooth.CODED_PREAMBLE[:8])


def test_whitening_starts_from_the_channel_s_index():
    first = {index: to_bytes(bluetooth.whitening(index, 32)).hex() for index in (0, 1, 38, 39)}
    assert first == {0: "40b2bcc3", 1: "8940b2bc", 38: "d6c54420", 39: "1f374a5f"}


def test_the_sample_header_of_802_11_dsss():
    sent = "1" * 8 + f"{0xF3A0:016b}"[::-1] + "01010000 00000000 00000011 00000000 01011011 01010111" + "0" * 8
    bits = np.array([int(each) for each in sent.replace(" ", "")], np.uint8)
    assert dsss.read_header(bits) == (72, dsss.ONE_MEGABIT, 192)
    bits[50] ^= 1
    assert dsss.read_header(bits) is None


def test_the_signal_field_of_the_worked_example_in_802_11a():
    bits = signal_field(0b1101, 100)
    assert text(bits) == "101100010011000000000000"  # table G.7
    assert ofdm.read_signal(bits) == (36, 100)
    coded = ofdm.CODE.encode(bits)
    assert np.packbits(coded).tobytes().hex() == "d1a1023e7000"  # G.8
    assert np.packbits(coded[np.argsort(ofdm.DATA_CARRIERS)]).tobytes().hex() == "94d014832494"  # G.9
    assert text(SCRAMBLER[:24]) == "000011101111001011001001"


@pytest.mark.parametrize("code", [bluetooth.CODE, ofdm.CODE])
def test_viterbi_agrees_with_a_search_of_all_code_words(code):
    messages = np.array(list(itertools.product((0, 1), repeat=9)), np.uint8)
    words = 2.0 * np.array([code.encode(each) for each in messages]) - 1
    for soft in np.random.default_rng(0).standard_normal((30, 18), np.float32):
        assert code.decode(soft).tolist() == messages[np.argmax(words @ soft)].tolist()
