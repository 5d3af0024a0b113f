import numpy as np
import pytest
from scipy import signal, stats
from waves import noise

from rfwarden.dsp.detect.config import DetectorConfig
from rfwarden.dsp.detect.plateaus import runs
from rfwarden.dsp.detect.spectrogram import Spectrogram, independent_bins, noise_level, pool_frames, surprise


def strides(samples):
    spectrogram = Spectrogram(250e3, DetectorConfig())
    return spectrogram.feed(samples) + spectrogram.finish()


def frames(samples):
    return np.concatenate([each.power[each.spare :] for each in strides(samples)])


def test_the_spectrogram_and_the_envelope_are_those_of_scipy():
    samples = noise(1 << 17) + 3
    (stride,) = strides(samples)
    assert stride.dc == pytest.approx(3, abs=0.05)
    window = np.sin(np.pi / 2 * np.minimum(np.minimum(np.arange(0.5, 256), np.arange(255.5, 0, -1)) / 64, 1)) ** 2
    expected = signal.spectrogram(samples - stride.dc, 1, window, noverlap=0, detrend=False, return_onesided=False)[2]
    np.testing.assert_allclose(stride.power[stride.spare :], np.fft.fftshift(expected.T, axes=1), atol=1e-3)
    power = np.abs(samples - stride.dc) ** 2
    np.testing.assert_allclose(stride.envelope[stride.spare :].ravel(), power.reshape(-1, 16).mean(axis=1), rtol=1e-4)


@pytest.mark.parametrize("cells", [1, 4.5, 100, 5000])
@pytest.mark.parametrize("chance", [1e-3, 1e-12])
def test_the_saddle_point_tail_is_that_of_the_gamma_distribution(cells, chance):
    assert surprise(stats.gamma.isf(chance, cells) / cells, cells) == pytest.approx(-np.log(chance), abs=0.25)


def test_noise_cells_are_exponential_with_the_noise_power_as_mean():
    cells = frames(3 * noise(1 << 18))[:, ::4].ravel()
    assert stats.kstest(cells, "expon", args=(0, 9)).pvalue > 0.01


@pytest.mark.parametrize(("count", "bins"), [(4, 1), (1, 16), (16, 4)])
def test_pooled_noise_crosses_its_threshold_as_often_as_theory_says(count, bins):
    tiles = pool_frames(frames(noise(1 << 22)), count).reshape(-1, bins).mean(axis=1)
    crossed = np.mean(tiles > noise_level(count * independent_bins(bins), 0.01))
    assert crossed == pytest.approx(0.01, rel=0.15)


def test_runs_join_across_short_gaps():
    flags = np.array([1, 1, 0, 1, 0, 0, 1], bool)
    assert runs(flags) == [(0, 2), (3, 4), (6, 7)]
    assert runs(flags, gap=1) == [(0, 4), (6, 7)]
