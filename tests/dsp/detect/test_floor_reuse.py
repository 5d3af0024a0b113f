import numpy as np
import pytest

from rfwarden.dsp import detector
from rfwarden.dsp.detect.floor import FloorTracker

RATE_HZ, STRIDE, STRIDES = 56e6, 1 << 21, 6


@pytest.fixture(scope="module")
def noise():
    return np.random.default_rng(0).standard_normal(2 * STRIDE * STRIDES, np.float32).view(np.complex64)


@pytest.fixture
def fits(monkeypatch):
    """For each window, whether its floor was fitted."""
    found, estimate, fitted = [], FloorTracker.estimate, FloorTracker._fitted
    monkeypatch.setattr(FloorTracker, "estimate", lambda *given: found.append(False) or estimate(*given))
    monkeypatch.setattr(FloorTracker, "_fitted", lambda *given: found.__setitem__(-1, True) or fitted(*given))
    return found


def bursts(samples):
    finder = detector.Detector(RATE_HZ)
    return [each.burst for each in (*finder.feed(samples), *finder.finish())]


def test_a_reused_floor_gives_the_bursts_of_a_refitted_one(noise, fits, monkeypatch):
    samples, rng = noise.copy(), np.random.default_rng(1)
    for start in range(STRIDE // 2, len(samples), STRIDE):
        symbols = np.repeat(rng.choice([-0.7, 0.7], 1000), 56)
        samples[start : start + 56_000] += symbols * np.exp(1j * rng.uniform(-2, 2) * np.arange(56_000))
    reused = bursts(samples)
    assert not all(fits)
    fits.clear()
    monkeypatch.setattr(detector, "_FLOOR_LIFE_S", 0)
    refitted = bursts(samples)
    assert all(fits) and len(reused) == len(refitted) == STRIDES
    for one, other in zip(reused, refitted, strict=True):
        assert one.iou(other) > 0.9
        assert one.snr_db == pytest.approx(other.snr_db, abs=0.3)


@pytest.mark.parametrize(("step_db", "at_strides"), [(6, 4.3), (-6, 4.3), (1, 4.97)])
def test_a_gain_step_during_reuse_is_no_burst(noise, fits, step_db, at_strides):
    samples = noise.copy()
    samples[int(at_strides * STRIDE) :] *= 10 ** (step_db / 20)
    assert bursts(samples) == []
    assert not fits[3]
