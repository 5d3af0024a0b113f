import numpy as np
import pytest
from scipy import signal, stats
from waves import noise

from rfwarden.dsp.detect.cells import independent_bins, low_mean, noise_level, pool, power_frames, runs
from rfwarden.dsp.features.downconversion import RealToComplex


def frames(samples, size):
    out = np.empty((len(samples) // size, size), np.float32)
    power_frames(samples, size, out)
    return out


def test_noise_cells_are_exponential_with_the_noise_power_as_mean():
    cells = frames(3 * noise(1 << 18), 256)[:, ::4].ravel()
    assert stats.kstest(cells, "expon", args=(0, 9)).pvalue > 0.01


@pytest.mark.parametrize(("count", "bins"), [(4, 1), (1, 16), (16, 4)])
def test_pooled_noise_crosses_its_threshold_as_often_as_theory_says(count, bins):
    tiles = pool(frames(noise(1 << 22), 256), count, bins)
    crossed = np.mean(tiles > noise_level(count * independent_bins(bins), 0.01))
    assert crossed == pytest.approx(0.01, rel=0.15)


def test_the_low_estimate_is_unbiased_in_noise_and_hardly_moved_by_bursts():
    blocks = pool(frames(noise(1 << 20), 256), 16, 1)
    assert np.median(low_mean(blocks, 0.25, 16, axis=0)) == pytest.approx(1, abs=0.01)
    blocks[:50] *= 1000
    assert np.median(low_mean(blocks, 0.25, 16, axis=0)) == pytest.approx(1, abs=0.07)


def test_runs_join_across_short_gaps():
    flags = np.array([1, 1, 0, 1, 0, 0, 1], bool)
    assert [edges.tolist() for edges in runs(flags)] == [[0, 3, 6], [2, 4, 7]]
    assert [edges.tolist() for edges in runs(flags, gap=1)] == [[0, 6], [4, 7]]


@pytest.mark.parametrize("block", [7, 1000, 5000])
def test_a_real_stream_becomes_its_analytic_signal_at_half_the_rate(block):
    time = np.arange(4000)
    real = (np.cos(2 * np.pi * 0.1 * time) + np.sin(2 * np.pi * 0.35 * time)).astype(np.float32)
    converter = RealToComplex()
    out = np.concatenate([*(converter.feed(real[i : i + block]) for i in range(0, 4000, block)), converter.finish()])
    expected = (signal.hilbert(real) * (-1j) ** time)[::2]
    np.testing.assert_allclose(out[100:-100], expected[100:-100], atol=2e-3)
