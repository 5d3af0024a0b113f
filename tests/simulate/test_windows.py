import numpy as np
import pytest

from rfwarden.simulate import FDL_CLASSES, NOISY_DRONE_CLASSES, fdl_window, noisy_drone_window
from rfwarden.simulate.baseband import mean_power


@pytest.mark.parametrize("label", [label for label in NOISY_DRONE_CLASSES if label != "noise"])
def test_a_noisy_drone_burst_has_unit_power_over_a_quarter_or_more(label):
    rng = np.random.default_rng(0)
    for _ in range(8):
        window = noisy_drone_window(label, 100, rng)
        burst = window[np.abs(window) > 1e-3]
        assert (window.shape, window.dtype) == ((16384,), np.complex64)
        assert len(burst) > 0.249 * len(window)
        assert mean_power(burst) == pytest.approx(1, abs=0.01)


def test_noisy_drone_mixing_rule():
    def window(snr_db):
        return noisy_drone_window("frsky-accst", snr_db, np.random.default_rng(1))

    k = 10**0.6
    np.testing.assert_allclose(window(6), (np.sqrt(k) * window(200) + window(-200)) / np.sqrt(k + 1), atol=1e-4)


def test_half_of_the_noise_is_gaussian():
    rng = np.random.default_rng(0)
    windows = np.array([noisy_drone_window("noise", 0, rng) for _ in range(60)])
    np.testing.assert_allclose(np.mean(np.abs(windows) ** 2, axis=1), 1, atol=0.04)
    is_gaussian = np.abs(np.mean(np.abs(np.fft.fft(windows, norm="ortho")) ** 4, axis=1) - 2) < 0.12
    assert 0.35 < is_gaussian.mean() < 0.7


@pytest.mark.parametrize("label", FDL_CLASSES)
def test_fdl_snr_is_over_the_whole_band(label):
    window = fdl_window(label, 5, np.random.default_rng(0))
    assert (window.shape, window.dtype) == ((16384,), np.complex64)
    assert mean_power(window) == pytest.approx(1 if label == "noise" else 1 + 10**0.5, rel=0.03)


def test_fdl_fading_keeps_the_mean_snr_and_spreads_it():
    rng = np.random.default_rng(0)
    powers = [mean_power(fdl_window("qpsk", 20, rng, fading=True)) for _ in range(100)]
    assert np.mean(powers) == pytest.approx(0.95 * 100, rel=0.12)
    assert np.std(powers) > 15
