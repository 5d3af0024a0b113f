import numpy as np
import pytest
from scipy import stats

from rfwarden.simulate.baseband import band_noise, gaussian_noise, mean_power, occupied_band, tilted, tone


def test_noise_is_white_and_gaussian():
    noise = gaussian_noise(np.random.default_rng(0), 200_000)
    assert stats.kstest(noise.view(np.float32), stats.norm(scale=0.5**0.5).cdf).pvalue > 0.01
    assert abs(np.mean(noise[1:] * noise[:-1].conj())) < 0.01
    assert abs(np.mean(noise**2)) < 0.01


def test_band_noise_fills_its_band_at_unit_power():
    noise = band_noise(np.random.default_rng(0), 50_000, width=0.1, offset=-0.2)
    assert mean_power(noise) == pytest.approx(1, abs=1e-3)
    assert occupied_band(noise) == pytest.approx((-0.25, -0.15), abs=0.002)


@pytest.mark.parametrize("cycles", [-0.4, 0, 0.25])
def test_a_tilt_is_linear_in_decibels(cycles):
    assert 10 * np.log10(mean_power(tilted(tone(cycles, 1000), 6))) == pytest.approx(6 * cycles, abs=0.01)
