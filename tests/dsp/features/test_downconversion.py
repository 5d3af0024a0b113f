import numpy as np
import pytest
from scipy import signal
from waves import add_burst, carrier, noise, segments

from rfwarden import simulate as sim
from rfwarden.dsp.bursts import Burst, BurstSegment, Notch
from rfwarden.dsp.features.downconversion import RealToComplex, decimated, down_convert, to_baseband
from rfwarden.model.recogniser import bundled_recogniser

BOX = Burst(0, 0.02, 100e3, 200e3, 20)


def flat_burst():
    """Return 20 ms at 1 MS/s of unit noise, and a burst of power 20 that fills `BOX`."""
    return add_burst(noise(20_000), 0, 20_000, 0.1, 0.2, 20)


def subband(samples, *notches):
    return down_convert(BurstSegment(BOX, samples.astype(np.complex64), 1e6, 1.0, notches))


def power(samples):
    return np.mean(np.abs(samples) ** 2)


@pytest.mark.parametrize("factor", [1, 11, 40])
def test_decimation_is_mixing_filtering_and_dropping_samples(factor):
    samples = noise(100 * factor)
    taps = signal.firwin(8 * factor, min(1 / factor, 1 - 1e-9), window=("kaiser", 6))
    # The mixer's phase is zero where the first output's filter begins.
    mixed = samples * np.exp(-2j * np.pi * 0.31 * (np.arange(len(samples)) + 4 * factor))
    expected = np.convolve(mixed, taps)[4 * factor - 1 :: factor][:100]
    np.testing.assert_allclose(decimated(samples + (2 - 1j), 2 - 1j, 0.31, factor), expected, atol=1e-4)


def test_the_power_is_the_bursts_own():
    assert to_baseband(subband(flat_burst())).power == pytest.approx(20, rel=0.05)


@pytest.mark.parametrize("ratio", [0.1, 1, 10])
@pytest.mark.parametrize("offset_hz", [-61_025, 17, 40_000])
def test_a_tone_in_a_notch_is_subtracted_and_the_burst_stays_whole(ratio, offset_hz):
    burst = flat_burst()
    tone = carrier(np.full(len(burst), np.sqrt(20 * ratio)), 0.1 + offset_hz / 1e6)
    cleaned, alone = subband(burst + tone, Notch(offset_hz + 1e3, 10e3, 100 * ratio)), subband(burst)
    assert power(cleaned.samples - alone.samples) < 0.005 * 20  # the notch holds 5% of the burst


@pytest.mark.parametrize("swing_hz", [100, 2000])
def test_a_wandering_carrier_is_attenuated(swing_hz):
    burst, time = flat_burst(), np.arange(20_000)
    wander = np.exp(1j * swing_hz / 100 * np.sin(2 * np.pi * 100 / 1e6 * time))
    cleaned = subband(burst + carrier(np.sqrt(200) * wander, 0.14), Notch(40e3, 10e3, 1000))
    assert power(cleaned.samples - subband(burst).samples) < 0.1 * 20


@pytest.mark.parametrize("ratio", [0.1, 0.5, 2, 10])
def test_a_carrier_inside_a_drones_band_does_not_change_its_name(ratio):
    rng, rate_hz = np.random.default_rng(0), 11.52e6
    samples, truth = sim.single_burst(sim.LINKS["dji-droneid"].draw(rng), rng, rate_hz, 20, offset_hz=0, margin_s=0.01)
    strength = ratio * power(samples[int(truth.start_s * rate_hz) :][: int(truth.duration_s * rate_hz)])
    samples = samples + carrier(np.full(len(samples), np.sqrt(strength)), 1.3e6 / rate_hz)
    segment = max(segments(samples, rate_hz), key=lambda each: each.burst.energy)
    recogniser = bundled_recogniser()
    example = recogniser.model.manifest.front_end.example(to_baseband(down_convert(segment)))
    assert recogniser.verdicts(recogniser.features([example]))[0].label == "dji-droneid"


@pytest.mark.parametrize("block", [7, 1000, 5000])
def test_a_real_stream_becomes_its_analytic_signal_at_half_the_rate(block):
    time = np.arange(4000)
    real = (np.cos(2 * np.pi * 0.1 * time) + np.sin(2 * np.pi * 0.35 * time)).astype(np.float32)
    converter = RealToComplex()
    out = np.concatenate([*(converter.feed(real[i : i + block]) for i in range(0, 4000, block)), converter.finish()])
    expected = (signal.hilbert(real) * (-1j) ** time)[::2]
    np.testing.assert_allclose(out[100:-100], expected[100:-100], atol=2e-3)
