import numpy as np
import pytest
from scipy import special, stats

from rfwarden.core.errors import InputError
from rfwarden.simulate import (
    BarrageJamming,
    BurstInterference,
    Channel,
    Dropouts,
    ImpulsiveJamming,
    Scene,
    rayleigh,
    rician,
)
from rfwarden.simulate.baseband import mean_power
from rfwarden.simulate.channel import FadingPath


def gain(channel, count, rate_hz=10e3, seed=0):
    carrier = np.array_split(np.ones(count, np.complex64), 3)
    return np.concatenate(list(FadingPath(channel, np.random.default_rng(seed), rate_hz).carry(carrier)))


@pytest.mark.parametrize("k_factor", [0, 5])
def test_envelope_follows_rayleigh_or_rice(k_factor):
    envelope = np.abs(gain(rician(k_factor, 100), 300_000))[::20]
    expected = stats.rice(np.sqrt(2 * k_factor), scale=np.sqrt(0.5 / (k_factor + 1)))
    assert stats.kstest(envelope, expected.cdf).statistic < 0.02


def test_autocorrelation_is_bessel():
    fading, lags = gain(rayleigh(50), 300_000), np.arange(0, 400, 10)
    measured = [np.mean(fading[lag:] * fading[: len(fading) - lag].conj()).real for lag in lags]
    np.testing.assert_allclose(measured, special.j0(2 * np.pi * 50 * lags / 10e3), atol=0.08)


def test_taps_arrive_with_their_delays_and_powers():
    impulses = np.tile(np.eye(1, 10, dtype=np.complex64)[0], 10_000)
    path = FadingPath(rayleigh(100, (0, 2e-4, 5e-4)), np.random.default_rng(0), 10e3)
    received = np.concatenate(list(path.carry(np.array_split(impulses, 7))))
    profile = np.mean(np.abs(received.reshape(-1, 10)) ** 2, axis=0)
    np.testing.assert_allclose(profile, np.array([4, 0, 2, 0, 0, 1, 0, 0, 0, 0]) / 7, atol=0.03)


def test_drift_swings_by_its_depth():
    level_db = 20 * np.log10(np.abs(gain(Channel(drift_db=6), 10_000)))
    assert (level_db.min(), level_db.max()) == pytest.approx((-6, 6), abs=0.05)


def test_one_dropout_a_period():
    silent = gain(Channel(dropouts=Dropouts(0.1, 0.02)), 10_000) == 0
    assert silent.reshape(10, -1).sum(axis=1).tolist() == [200] * 10


@pytest.mark.parametrize(
    ("interference", "added_power"),
    [
        (BarrageJamming(10), 10),
        (BarrageJamming(10, 100e3, 200e3), 10),
        (ImpulsiveJamming(30, 10e3), 10),
        (BurstInterference(20, 10e-3, 1e-3, 200e3), 10),
    ],
)
def test_interference_adds_its_power_and_no_truth(interference, added_power):
    scene = Scene(1e6, 0, 0.2, interference=(interference,))
    assert mean_power(scene.samples()) == pytest.approx(1 + added_power, rel=0.08)
    assert scene.truth() == []


def test_taps_need_a_power_each():
    with pytest.raises(InputError, match="delays_s"):
        Channel(delays_s=(0, 1e-6))
