import os
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from remote_id_vectors import BEACON, LONG_RANGE, NAN
from scipy import signal

from rfwarden import simulate as sim
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.bursts import Burst
from rfwarden.identity.decoder import Candidate, Crc, zero_padded
from rfwarden.identity.remote_id import bluetooth, ofdm, wifi
from rfwarden.identity.remote_id.coding import to_bits, to_bytes
from rfwarden.identity.remote_id.frames import BLUETOOTH_CRC, WIFI_CRC, read_advertisement, read_wifi_frame
from rfwarden.simulate.baseband import gaussian_noise, unit_power
from rfwarden.simulate.remote_id import beacon_frame, bluetooth_waveform, dsss_waveform, legacy_pdu, ofdm_waveform
from rfwarden.simulate.resample import resample

BLUETOOTH, WIFI = bluetooth.BluetoothDecoder(), wifi.WifiDecoder()
LEGACY = legacy_pdu(sim.Flight("1581F01"), 0, bytes(6))
MARGIN_S = 300e-6


def candidate_of(samples, rate_hz, box):
    return Candidate(box, rate_hz, None, 1.0, 0j, partial(zero_padded, SampleBuffer(samples.astype(np.complex64))))


def receive(decoder, waveforms, rate_hz, snr_db=15, offset_hz=0.0, ppm=40, echo_s=250e-9, mirror=False, **box):
    """Return what the decoder finds in one box of waveforms 16 us apart, each with an echo of -6 dB."""
    rng, own_hz, width_hz = np.random.default_rng(0), waveforms[0].rate_hz, waveforms[0].bandwidth_hz
    sent = np.concatenate([np.pad(unit_power(each.samples), (0, round(16e-6 * own_hz))) for each in waveforms])
    sent = np.pad((sent + 0.5j * np.roll(sent, round(echo_s * own_hz))) / 1.25**0.5, round(MARGIN_S * own_hz))
    count, carrier_hz = round(len(sent) / own_hz * rate_hz), offset_hz + ppm * 2440
    heard = np.concatenate(list(resample([sent], count, own_hz * (1 + ppm * 1e-6), rate_hz, carrier_hz)))
    heard = heard * np.sqrt(10 ** (snr_db / 10) * width_hz / rate_hz) + gaussian_noise(rng, count)
    whole = {"start_s": MARGIN_S, "duration_s": count / rate_hz - 2 * MARGIN_S, "bandwidth_hz": width_hz}
    burst = Burst(**whole | box, offset_hz=-offset_hz if mirror else offset_hz, snr_db=snr_db)
    assert decoder.fits(burst)
    return decoder.decode(candidate_of(heard.conj() if mirror else heard, rate_hz, burst))


def identities(packets):
    return [each.identity for each in packets]


@pytest.mark.parametrize(("pdu", "spreading", "snr_db"), [(LEGACY, 1, 12), (LONG_RANGE, 2, 9), (LONG_RANGE, 8, 3)])
@pytest.mark.parametrize(
    ("channel", "index", "rate_hz", "offset_hz", "ppm", "mirror"),
    [(37, 0.45, 2e6, 0.1e6, 80, False), (0, 0.55, 2.4e6, -0.4e6, -80, True), (23, 0.5, 12.5e6, 4e6, 40, True)],
)
def test_bluetooth_on_any_channel_rate_and_order_of_i_and_q(
    pdu, spreading, snr_db, channel, index, rate_hz, offset_hz, ppm, mirror
):
    waveform = bluetooth_waveform(pdu, channel, spreading, index)
    (packet,) = receive(BLUETOOTH, [waveform], rate_hz, snr_db, offset_hz, ppm, mirror=mirror)
    assert packet.identity == read_advertisement(pdu)
    assert packet.identity.transport == ("legacy" if spreading == 1 else "long range")
    assert packet.burst.duration_s == pytest.approx({1: 376e-6, 2: 4366e-6, 8: 16336e-6}[spreading])
    assert abs(packet.burst.offset_hz) == pytest.approx(abs(offset_hz + ppm * 2440), abs=15e3)


@pytest.mark.parametrize(("modulate", "snr_db"), [(dsss_waveform, 2), (ofdm_waveform, 6)])
@pytest.mark.parametrize(
    ("frame", "rate_hz", "offset_hz", "ppm", "mirror"),
    [(BEACON, 20e6, 0, 95, False), (NAN, 30.72e6, 4e6, -95, True), (BEACON, 56e6, -15e6, 40, True)],
)
def test_wifi_at_any_rate_and_order_of_i_and_q(modulate, snr_db, frame, rate_hz, offset_hz, ppm, mirror):
    waveform = modulate(frame)
    (packet,) = receive(WIFI, [waveform], rate_hz, snr_db, offset_hz, ppm, mirror=mirror)
    assert packet.identity == read_wifi_frame(frame)
    assert (packet.burst.start_s, packet.burst.duration_s) == pytest.approx((MARGIN_S, waveform.duration_s), abs=1e-6)


@pytest.mark.parametrize("modulate", [dsss_waveform, ofdm_waveform])
def test_a_long_beacon_is_followed_through_the_clock_s_drift(modulate):
    frame = WIFI_CRC.appended(BEACON[:36] + (b"\xdd\xff" + bytes(255)) * 4 + BEACON[36:-4])
    assert identities(receive(WIFI, [modulate(frame)], 20e6, 8, ppm=-80)) == [read_wifi_frame(BEACON)]


def test_an_equaliser_undoes_an_echo_of_two_bluetooth_symbols():
    waveforms = [bluetooth_waveform(LEGACY, channel) for channel in range(20)]
    assert len(receive(BLUETOOTH, waveforms, 4e6, echo_s=2e-6)) >= 17


def test_most_legacy_packets_decode_under_an_echo_that_hides_their_sync_word_or_head():
    rng, sent, found = np.random.default_rng(0), bluetooth_waveform(LEGACY, 37), []
    samples = np.pad(unit_power(sent.samples), round(MARGIN_S * sent.rate_hz))
    for turn in np.exp(2j * np.pi * np.arange(24) / 24):
        heard = (samples + 0.7 * turn * np.roll(samples, round(1e-6 * sent.rate_hz))) * (30e6 / sent.rate_hz) ** 0.5
        box = Burst(MARGIN_S, sent.duration_s, 50e3, 1e6, 15)
        found += BLUETOOTH.decode(candidate_of(heard + gaussian_noise(rng, len(heard)), sent.rate_hz, box))
    assert len(found) >= 16  # 8 without the equaliser
    assert all(each.burst.iou(replace(box, offset_hz=0)) > 0.7 for each in found)


@pytest.mark.parametrize("modulate", [dsss_waveform, ofdm_waveform])
def test_a_box_of_several_wifi_frames_gives_those_of_drones(modulate):
    data, plain = WIFI_CRC.appended(b"\x08" + bytes(300)), WIFI_CRC.appended(BEACON[:55])
    packets = receive(WIFI, [modulate(each) for each in (data, BEACON, plain, NAN)], 20e6)
    assert identities(packets) == [read_wifi_frame(BEACON), read_wifi_frame(NAN)]


def test_a_box_of_several_advertisements_gives_those_of_drones():
    plain = BLUETOOTH_CRC.appended(b"\x02\x25" + bytes(6) + b"\x1e\xff" + bytes(29))
    sent = [bluetooth_waveform(pdu, 38, spreading) for pdu, spreading in ((plain, 1), (LEGACY, 1), (LONG_RANGE, 2))]
    assert [each.serial for each in identities(receive(BLUETOOTH, sent, 4e6))] == ["1581F01", "SSEVTFG93700070"]


def test_a_late_and_narrow_fragment_leads_to_the_whole_packet():
    box = {"start_s": MARGIN_S + 30e-6, "duration_s": 500e-6}
    assert len(receive(BLUETOOTH, [bluetooth_waveform(LONG_RANGE, 5, 8)], 4e6, bandwidth_hz=2e4, **box)) == 1
    assert len(receive(WIFI, [dsss_waveform(BEACON)], 20e6, bandwidth_hz=2e6, **box)) == 1
    assert len(receive(WIFI, [dsss_waveform(BEACON)], 20e6, bandwidth_hz=0.7e6)) == 1


def test_a_wrong_crc_gives_nothing():
    assert not receive(BLUETOOTH, [bluetooth_waveform(LEGACY[:-1] + bytes([LEGACY[-1] ^ 1]), 37)], 4e6, 30)
    assert not any(receive(WIFI, [each(BEACON[:-1] + b"\0")], 20e6, 30) for each in (dsss_waveform, ofdm_waveform))


def test_an_ofdm_beacon_survives_bluetooth_in_its_band():
    frame, rng = beacon_frame(sim.Flight(), 0, bytes(6)), np.random.default_rng(0)
    beacon = np.pad(unit_power(ofdm_waveform(frame).samples), 4000)
    narrow = signal.resample_poly(bluetooth_waveform(LONG_RANGE, 0).samples, 5, 1)[: len(beacon)]
    samples = (
        10 * beacon + 5 * narrow * np.exp(0.15j * np.pi * np.arange(len(beacon))) + gaussian_noise(rng, len(beacon))
    )
    assert len(WIFI.decode(candidate_of(samples, 40e6, Burst(100e-6, 210e-6, 0, 17e6, 20)))) == 1


@pytest.mark.parametrize("level", [0, 1, 1e30])
def test_silence_and_a_carrier_give_nothing(level):
    samples = np.full(40_000, level, np.complex64)
    for decoder, width_hz in ((BLUETOOTH, 1e6), (WIFI, 17e6)):
        assert decoder.decode(candidate_of(samples, 20e6, Burst(0, 2e-3, 0, width_hz, 10))) == []


def whole_recording(name, dtype, rate_hz):
    if not (folder := os.environ.get("RFWARDEN_RECORDINGS")):
        pytest.skip("RFWARDEN_RECORDINGS is not set")
    samples = np.fromfile(Path(folder, "wideband", name), dtype).astype(np.float32).view(np.complex64)
    return candidate_of(unit_power(samples), rate_hz, Burst(0, len(samples) / rate_hz, 0, 1e6, 0))


@pytest.mark.parametrize(("name", "length"), [("ble_124b.dat", 124), ("ble_whitening.dat", 120)])
def test_real_bluetooth_test_packets_have_good_crcs_and_no_identity(name, length):
    candidate = whole_recording(name, np.float32, 10e6)
    word = bluetooth.SyncWord(to_bits(bytes.fromhex("aa7856341200")), 0.6, 0.85)
    (sync,), count = bluetooth.find_syncs(candidate, (word,)), 8 * (length + 5)
    pdu = to_bytes((bluetooth.soft_bits(candidate, sync, sync.end_s, count) > 0) ^ bluetooth.whitening(0, count))
    assert tuple(pdu[:2]) == (0, length)
    assert Crc(24, 0x00065B, 0xFFFF00, reflected=True).passes(pdu)
    assert BLUETOOTH.decode(candidate) == []


def test_a_real_advertisement_has_the_access_address_and_channel_39_s_whitening():
    candidate = whole_recording("ble_ucsd_deva_1.cf32", np.float32, 3.125e6)
    (sync,) = bluetooth.find_syncs(candidate, (bluetooth.UNCODED,))
    assert (
        to_bytes((bluetooth.soft_bits(candidate, sync, sync.end_s, 16) > 0) ^ bluetooth.whitening(39, 16)) == b"\2\44"
    )


def real_frames(name, rate_hz):
    """Yield each SIGNAL field, with the arguments that decode its frame."""
    candidate = whole_recording(name, np.int16, rate_hz)
    samples = wifi.CHANNEL.read(candidate, 0, -40e-6, candidate.box.duration_s + 80e-6)
    for at, radians, mirrored in ofdm.find_preambles(samples).tolist():
        where = (samples, round(at), radians, bool(mirrored))
        if field := ofdm.read_signal(ofdm.decode(*where, 1)):
            yield field, where


def test_the_signal_fields_of_real_802_11a_frames():
    fields = [field for field, _ in real_frames("wifi_conducted_dot11a_24.dat", 20e6)]
    assert sorted(fields) == [(24, 14)] * 9 + [(24, 111)] + [(24, 138)] * 9


def test_a_real_frame_at_6_megabits_has_a_good_fcs():
    ((field, where),) = real_frames("wifi_sora_6mbps.cs16", 40e6)
    frame = ofdm.descrambled(ofdm.decode(*where, 1 + ofdm.data_symbols(1392)), 1392)
    assert field == (6, 1392)
    assert zlib.crc32(frame[:-4]).to_bytes(4, "little") == frame[-4:]
