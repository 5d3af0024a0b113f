import numpy as np
import pytest
from scipy import ndimage
from waves import noise

from rfwarden.dsp.features.fourier import moving_mean, paired_powers, rotation, transform


@pytest.mark.parametrize("size", [1, 16, 75, 243, 1001, 1331, 11_520, 50_625, 57_600])
def test_a_band_of_the_transform_is_that_of_numpys_fft(size):
    values = noise(size)
    forward, backward = np.fft.fft(values.astype(complex)), np.fft.ifft(values.astype(complex), norm="forward")
    tolerance = 2e-5 * np.sqrt(size)
    np.testing.assert_allclose(transform(values), forward, atol=tolerance)
    np.testing.assert_allclose(transform(values, inverse=True), backward, atol=tolerance)
    for centre, count in [(size // 2, size // 5 + 1), (-(size // 3), size), (3, size // 2 + 1)]:
        bins = centre + np.fft.ifftshift(np.arange(count) - count // 2)
        np.testing.assert_allclose(transform(values, centre, count), forward[bins % size], atol=tolerance)


@pytest.mark.parametrize("count", [0, 1, 3, 100_001])
def test_a_rotation_does_not_drift(count):
    np.testing.assert_allclose(rotation(-0.3217, count), np.exp(-2j * np.pi * 0.3217 * np.arange(count)), atol=2e-6)


@pytest.mark.parametrize("size", [45, 64])
def test_one_transform_gives_the_powers_of_two_real_series(size):
    pair = noise(size)
    expected = np.abs(np.fft.fft(pair.real)) ** 2 + 1j * np.abs(np.fft.fft(pair.imag)) ** 2
    np.testing.assert_allclose(paired_powers(transform(pair)), expected, rtol=1e-4)


@pytest.mark.parametrize("width", [1, 4, 31, 129])
def test_the_moving_mean_is_scipys_even_if_wider_than_the_series(width):
    values = np.abs(noise(40))
    np.testing.assert_allclose(moving_mean(values, width), ndimage.uniform_filter1d(values, width), rtol=1e-5)
