import numpy as np
import pytest
from scipy import signal
from waves import add_burst, bursts, carrier, noise, pulse_train, segments

from rfwarden import simulate as sim


def continuous(label, symbol_rate_hz, rate_hz, seconds, offset_hz, snr_db):
    emitter = sim.MODULATIONS[label].draw(np.random.default_rng(3), symbol_rate_hz=symbol_rate_hz, continuous=True)
    return sim.Scene(rate_hz, 1e9, seconds, (sim.Source(sim.tuned(emitter, 1e9 + offset_hz), snr_db),)).samples()


def assert_one_signal(found, seconds):
    """Its pieces follow one another from the start to the end, and there is nothing else."""
    assert all(each.context.continuous for each in found), [each.burst for each in found]
    starts, ends = [each.burst.start_s for each in found], [each.burst.end_s for each in found]
    assert [*starts, seconds] == pytest.approx([0, *ends], abs=seconds / 100)


@pytest.mark.parametrize(("label", "symbol_rate_hz"), [("qpsk", 20e3), ("fsk", 5e3), ("qpsk", 170e3), ("ofdm", 200e3)])
def test_a_signal_that_is_on_from_the_first_sample_comes_in_one_piece_for_each_stride(label, symbol_rate_hz):
    found = segments(continuous(label, symbol_rate_hz, 250e3, 3.5, 40e3 * (symbol_rate_hz < 50e3), 15), 250e3)
    assert_one_signal(found, 3.5)
    assert len(found) == 4


@pytest.mark.parametrize("snr_db", [15, 30, 40])
@pytest.mark.parametrize("offset_hz", [0, 200e3])
@pytest.mark.parametrize(("label", "symbol_rate_hz"), [("qpsk", 31e3), ("ofdm", 31e3), ("fsk", 60e3)])
def test_a_strong_continuous_signal_is_no_passband_wherever_it_is_tuned(label, symbol_rate_hz, offset_hz, snr_db):
    found = bursts(continuous(label, symbol_rate_hz, 1e6, 0.3, offset_hz, snr_db), 1e6)
    strongest = max(found, key=lambda burst: burst.energy)
    assert strongest.duration_s > 0.29
    assert strongest.offset_hz == pytest.approx(offset_hz, abs=15e3)


@pytest.mark.parametrize("factor", [(6, 5), (3, 2), (2, 1)], ids=str)
@pytest.mark.parametrize("coarse", [False, True], ids=["gaussian", "coarse"])
def test_the_noise_of_a_resampled_recording_is_no_signal(factor, coarse):
    floor = noise(131_072)
    if coarse:  # as a converter gives it at a low gain, with a steadier envelope than Gaussian noise has
        floor = np.floor(0.65 * floor.real) + 1j * np.floor(0.65 * floor.imag) + 0.5 + 0.5j
        floor /= floor.std()
    samples = signal.resample_poly(add_burst(floor, 60_000, 10_000, 0.1, 0.03, 30), *factor)
    [found] = bursts(samples, 250e3 * len(samples) / len(floor))
    assert (found.duration_s, found.snr_db) == pytest.approx((0.04, 29), rel=0.1)


@pytest.mark.parametrize("label", ["qpsk", "ofdm"])
def test_a_very_strong_signal_that_fills_most_of_the_band_is_no_passband(label):
    strongest = max(bursts(continuous(label, 170e3, 250e3, 0.9, 0, 45), 250e3), key=lambda burst: burst.energy)
    assert (strongest.duration_s > 0.85, strongest.bandwidth_hz > 150e3) == (True, True)


@pytest.mark.parametrize("snr_db", [15, 40])
def test_continuous_fsk_whose_tones_are_lines_is_no_pair_of_spurs(snr_db):
    tones = 0.2 + np.repeat(np.random.default_rng(1).choice([-1, 1], 25_000), 8) / 16
    samples = noise(200_000) + np.exp(2j * np.pi * np.cumsum(tones)) * (10 ** (snr_db / 10) / 4) ** 0.5
    strongest = max(bursts(samples, 1e6), key=lambda burst: burst.energy)
    assert strongest.low_hz < 137.5e3 < 262.5e3 < strongest.high_hz


@pytest.mark.parametrize("amplitude", [1, 100])
def test_a_voice_channel_is_one_signal(amplitude):
    tones = 0.4 + 0.005 * np.sin(np.arange(750_000) / 40)
    assert_one_signal(segments(noise(750_000) + amplitude * np.exp(2j * np.pi * np.cumsum(tones)), 250e3), 3)


def test_fm_that_swings_out_of_its_usual_band_is_one_signal():
    times = np.arange(900_000)
    tones = 0.2 + (0.006 + 0.02 * (times // 2000 % 40 == 5)) * np.sin(times / 25)
    assert_one_signal(segments(noise(900_000) + 30 * np.exp(2j * np.pi * np.cumsum(tones)), 2.4e6), 0.375)


@pytest.mark.parametrize("label", ["ofdm", "fsk"])
def test_a_zero_filled_gap_is_no_pause(label):
    samples = continuous(label, 1e6, 10e6, 0.25, 2e6, 22)
    samples.reshape(10, -1)[:, 50_000:66_384] = 0
    assert_one_signal(segments(samples, 10e6), 0.25)


def test_a_sweep_is_one_signal():
    tones = 0.4 * (np.arange(3_000_000) / 5000 % 1 - 0.5)
    assert_one_signal(segments(noise(3_000_000) + 10 * np.exp(2j * np.pi * np.cumsum(tones)), 20e6), 0.15)


def test_a_cell_that_sends_only_its_reference_symbols_is_one_signal():
    # LTE at 7.68 MS/s: symbols 0 and 4 of every seven.
    samples, lit = noise(2_000_000), np.isin(np.arange(2_000_000) // 548 % 7, (0, 4))
    samples += add_burst(np.zeros_like(samples), 0, len(samples), 0.05, 0.3, 18) * lit
    assert_one_signal(segments(samples, 7.68e6), len(samples) / 7.68e6)


def test_a_burst_on_top_of_a_continuous_signal_is_found():
    samples = continuous("ofdm", 4e6, 20e6, 0.15, 2e6, 12)
    plain = len(segments(samples, 20e6))
    found = segments(add_burst(samples, 1_500_000, 40_000, 0.11, 0.03, 28), 20e6)
    (burst,) = [each.burst for each in found if not each.context.continuous]
    assert (burst.start_s, burst.duration_s, burst.offset_hz) == pytest.approx((0.075, 0.002, 2.2e6), rel=0.1)
    assert len(found) == plain + 1


def test_a_strong_pulse_train_on_a_faint_continuous_signal_is_one_burst():
    samples = continuous("qpsk", 20e3, 250e3, 0.9, 50e3, 9)
    sent = carrier(30 * pulse_train(250, [1000, 2000], count=60), 0.21)
    samples[50_000:][: len(sent)] += sent
    found = [each.burst.duration_s for each in segments(samples, 250e3) if not each.context.continuous]
    assert found == pytest.approx([len(sent) / 250e3], rel=0.02)


def test_a_carrier_in_a_burst_is_marked_to_be_taken_out():
    samples = add_burst(noise(600_000), 200_000, 40_000, 0.2, 0.1, 15) + carrier(np.full(600_000, 2), 0.21)
    (found,) = segments(samples, 20e6)
    (notch,) = found.notches
    assert found.burst.offset_hz + notch.offset_hz == pytest.approx(0.21 * 20e6, abs=60e3)
