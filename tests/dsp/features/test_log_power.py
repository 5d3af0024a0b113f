import numpy as np
import pytest
from scipy import signal

from rfwarden.dsp.features.front_end import WindowFrontEnd
from rfwarden.dsp.features.log_power import log_power_images, power_over_noise, window_power
from rfwarden.simulate.baseband import gaussian_noise

FRONT_END = WindowFrontEnd(sample_rate_hz=14e6, image="log-power")
NOISE = gaussian_noise(np.random.default_rng(0), 16384)
TONE = np.exp(2j * np.pi * 100 / 512 * np.arange(16384)).astype(np.complex64)


def test_a_column_is_scipys_welch_estimate():
    second = NOISE[2048 - 128 : 4096 + 128]
    _, expected = signal.welch(second, window=signal.windows.cosine(512), detrend=False, return_onesided=False)
    np.testing.assert_allclose(window_power(NOISE)[1], expected, rtol=1e-3)


@pytest.mark.parametrize("gain", [1e-6, 1, 1e4])
def test_the_power_over_the_noise_comes_back_at_any_gain(gain):
    power = window_power(NOISE + TONE)
    images = FRONT_END.example(gain * (NOISE + TONE)).image[None].astype(np.float16)
    np.testing.assert_allclose(power_over_noise(images)[0], power, rtol=0.05)


def test_a_packet_that_fills_the_band_does_not_hide_a_faint_tone():
    loud = np.where(np.arange(16384) < 6000, 30, 1)
    spectrum = FRONT_END.example(loud * NOISE + 0.1 * TONE).image[1, :, 0]
    assert spectrum.argmax() == 100
    assert spectrum[100] > np.median(spectrum) + 3 * spectrum.std()


@pytest.mark.parametrize("snr_db", [0, 20])
def test_the_snr_is_over_the_whole_band(snr_db):
    assert FRONT_END.example(NOISE + 10 ** (snr_db / 20) * TONE).snr_db == pytest.approx(snr_db, abs=0.5)


@pytest.mark.parametrize("samples", [0 * NOISE, TONE, np.where(np.arange(16384) < 2000, NOISE, 0)])
def test_a_window_without_noise_gives_an_image_that_float16_holds(samples):
    images = log_power_images(window_power(samples[None].astype(np.complex64)))
    assert images.shape[1:] == FRONT_END.image_shape
    assert np.abs(images).max() < 20
