import numpy as np
import pytest
from scipy import special

from rfwarden.simulate import LINKS, Packet
from rfwarden.simulate.baseband import gaussian_noise, unit_power
from rfwarden.simulate.links.wifi import WifiDsss, WifiOfdm
from rfwarden.simulate.links.zigbee import Zigbee, chip_table
from rfwarden.simulate.waveforms.fm import Fsk, Lora
from rfwarden.simulate.waveforms.linear import Linear, pulse
from rfwarden.simulate.waveforms.ofdm import LteDownlink


def native(waveform, count):
    chunks, parts = waveform.chunks(np.random.default_rng(0), count), []
    while sum(map(len, parts)) < count:
        parts.append(next(chunks))
    return np.concatenate(parts)[:count]


def likeness(one, other):
    return abs(np.vdot(one, other)) / np.linalg.norm(one) / np.linalg.norm(other)


def frequency(samples):
    return np.angle(samples[1:] * samples[:-1].conj()) / (2 * np.pi)


@pytest.mark.parametrize("order", [2, 4])
@pytest.mark.parametrize("eb_n0_db", [2, 6])
def test_bit_error_rate(order, eb_n0_db):
    bits_per_symbol, eb_n0 = order // 2, 10 ** (eb_n0_db / 10)
    sent = unit_power(native(Linear(1.0, order), 800_000))
    noise = gaussian_noise(np.random.default_rng(1), len(sent)) * np.sqrt(4 / (eb_n0 * bits_per_symbol))
    taps = pulse("root-raised-cosine", 0.35, 4)

    def bits(samples):
        symbols = np.convolve(samples, taps)[len(taps) - 1 : -len(taps) : 4]
        return np.stack([symbols.real, symbols.imag])[:bits_per_symbol] > 0

    assert np.mean(bits(sent) != bits(sent + noise)) == pytest.approx(special.erfc(np.sqrt(eb_n0)) / 2, rel=0.12)


@pytest.mark.parametrize(("mode", "duration_us", "first"), [("9-symbol", 643, 3), ("8-symbol", 571, 2)])
def test_drone_id_correlates_with_its_zadoff_chu_symbols(mode, duration_us, first):
    packet = next(LINKS["dji-droneid"].draw(np.random.default_rng(0), mode).packets())
    samples = packet.samples(30.72e6)
    assert packet.duration_s * 1e6 == pytest.approx(duration_us, abs=1)
    for symbol, root in ((first, 600), (first + 2, 147)):
        n = np.arange(601)
        spectrum = np.zeros(2048, complex)
        spectrum[n - 300] = np.exp(-1j * np.pi * root * n * (n + 1) / 601)
        spectrum[0] = 0
        start = 2 * (80 + symbol * 1096)
        assert likeness(samples[start : start + 2048], np.fft.ifft(spectrum)) > 0.99


def test_wifi_preamble_matches_the_standards_example():
    samples = native(WifiOfdm(taper=0), 1600)[::2] / np.sqrt(32)
    # IEEE 802.11a, annex G: samples 1 to 3 of the short training field, and 0 and 1 of a long training symbol.
    np.testing.assert_allclose(samples[1:4], [-0.132 + 0.002j, -0.013 - 0.079j, 0.143 - 0.013j], atol=1e-3)
    np.testing.assert_allclose(samples[192:194], [0.156, -0.005 - 0.120j], atol=1e-3)
    np.testing.assert_allclose(samples[:144], samples[16:160], atol=1e-6)
    np.testing.assert_allclose(samples[160:256], samples[224:320], atol=1e-6)


@pytest.mark.parametrize(("modern", "first", "guard", "carriers"), [(False, 400, 16, 52), (True, 720, 8, 56)])
def test_wifi_data_carriers_and_pilots(modern, first, guard, carriers):
    samples = native(WifiOfdm(16, modern, modern, taper=0), 4000)[::2]
    symbols = samples[first : first + 8 * (64 + guard)].reshape(8, -1)
    grid = np.fft.fft(symbols[:, guard:])
    np.testing.assert_allclose(symbols[:, :guard], symbols[:, -guard:], atol=1e-6)
    assert np.count_nonzero(np.abs(grid).max(axis=0) > 1e-3) == carriers
    assert np.abs(grid[:, 0]).max() < 1e-3
    assert np.abs(grid[:, [-21, -7, 7, 21]].imag).max() < 1e-3


def test_wifi_b_despreads_with_the_barker_code():
    chips = native(WifiDsss(shape="raised-cosine"), 3300)[1::3].reshape(-1, 11)
    np.testing.assert_allclose(np.abs(chips @ [1, -1, 1, 1, -1, 1, 1, 1, -1, -1, -1]), 11, rtol=0.02)


def test_zigbee_is_msk_with_the_standards_chips():
    samples = native(Zigbee(), 20_000)
    np.testing.assert_allclose(np.abs(samples), 1, atol=1e-5)
    np.testing.assert_allclose(np.abs(frequency(samples)) * Zigbee().rate_hz, 500e3, rtol=1e-3)
    assert "".join(str(int(chip > 0)) for chip in chip_table()[1]) == "11101101100111000011010100100010"
    assert "".join(str(int(chip > 0)) for chip in chip_table()[8]) == "10001100100101100000011101111011"


def test_fsk_has_its_tones_and_no_jump_between_chunks():
    waveform = Fsk(10e3, 1.5, levels=4)
    tones_hz = frequency(native(waveform, 100_000)) * waveform.rate_hz
    assert set(np.rint(tones_hz / 10) * 10) == {-22500, -7500, 7500, 22500}


def test_lora_preamble_dechirps_to_one_bin():
    samples = native(Lora(125e3, 7), 4 * 128 * 13)[::4].reshape(-1, 128)
    assert np.abs(np.fft.fft(samples[:10] * samples[0].conj())).argmax(axis=1).tolist() == [0] * 8 + [8, 16]
    assert likeness(samples[10], samples[0].conj()) > 0.99


@pytest.mark.parametrize(("mode", "line_rate_hz"), [("ntsc", 15734), ("pal", 15625)])
def test_video_repeats_at_its_line_rate(mode, line_rate_hz):
    packet = next(LINKS["fpv-analog"].draw(np.random.default_rng(2), mode).packets())
    spectrum = np.abs(np.fft.rfft(frequency(packet.cut(0.04).samples(20e6)), 800_000))
    assert (400 + np.argmax(spectrum[400:800])) * 25 == pytest.approx(line_rate_hz, abs=25)


def test_an_lte_cell_sends_data_only_in_its_loaded_subframes():
    packet = Packet(0, 10e-3, 0, "loaded", LteDownlink(25, 1.0, subframe_loads=(1.0, 0.0)), seed=0)
    power = np.mean(np.abs(packet.samples(7.68e6).reshape(5, 2, -1)) ** 2, axis=(0, 2))
    assert 8 < power.max() / power.min() < 21  # references alone take one resource element in 21


def test_a_line_code_sends_only_its_words():
    waveform = Fsk(1e3, 1.0, words=("01", "10"))
    samples = next(waveform.chunks(np.random.default_rng(0), 4000))
    chips = "".join("01"[int(step > 0)] for step in frequency(samples)[3 :: waveform.samples_per_symbol])
    assert {"00", "11"} <= {chips[at : at + 2] for at in range(len(chips))}
    assert "000" not in chips and "111" not in chips


def test_an_idle_lte_cell_is_silent_between_its_references():
    packet = Packet(0, 10e-3, 0, "idle", LteDownlink(25, 0.0), seed=0)
    power = np.abs(packet.samples(7.68e6)) ** 2
    assert 0.5 < np.mean(power < 1e-3) < 10 / 14
