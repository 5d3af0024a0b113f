import numpy as np
import pytest
import torch

from rfwarden.dsp.features.log_power import log_power_images, power_over_noise, window_power
from rfwarden.learn.lsnet import anchor_distances
from rfwarden.learn.window_augment import OUTLIER_SHARE, augmented, buried
from rfwarden.simulate.baseband import gaussian_noise


def noises(seed, count):
    return gaussian_noise(np.random.default_rng(seed), count * 16384).reshape(count, -1)


def test_burying_a_power_gives_the_mean_and_deviation_of_adding_noise_to_the_samples():
    gain, rng = 0.05, np.random.default_rng(0)
    loud = noises(1, 200) + 0.5 * np.exp(2j * np.pi * 100 / 512 * np.arange(16384))
    exact = window_power(np.sqrt(gain) * loud + np.sqrt(1 - gain) * noises(2, 200))
    made = np.stack([buried(power, gain, rng) for power in window_power(loud)])
    for cells in (np.s_[:, 1:-1, 100], np.s_[:, 1:-1, 300]):
        assert made[cells].mean() == pytest.approx(exact[cells].mean(), rel=0.03)
        assert made[cells].std() == pytest.approx(exact[cells].std(), rel=0.15)  # overlapping frames share a cross term


def test_only_the_windows_that_gain_an_emitter_become_outliers():
    images = log_power_images(window_power(noises(3, 300)))
    made, labels = augmented(images, np.zeros(300, int), 7, np.random.default_rng(0))
    peaks = power_over_noise(made).mean(axis=1).max(axis=1)
    assert np.mean(labels == 7) == pytest.approx(OUTLIER_SHARE, abs=0.05)
    assert peaks[labels == 0].max() < 2 < np.quantile(peaks[labels == 7], 0.3)  # the faintest are lost in the noise


def test_the_outliers_anchor_is_further_from_each_class_than_any_doubt_between_classes():
    anchor = torch.full((1, 4), -5.0)
    assert anchor_distances(anchor, 10, outliers=True)[0].tolist() == pytest.approx([300**0.5] * 4 + [0])
