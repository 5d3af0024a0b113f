from pathlib import Path

import numpy as np
import pytest

from rfwarden.core.progress import silent
from rfwarden.datasets.extraction import window_examples
from rfwarden.datasets.labelled import Labelled
from rfwarden.datasets.noisy_drone import window_of
from rfwarden.dsp.features.front_end import BurstFrontEnd
from rfwarden.simulate.baseband import band_noise, gaussian_noise

SAMPLES = 16384


def window(label, snr_db, drone, neighbour, seed):
    """A long narrow burst and a short wide one, of these amplitudes."""
    rng = np.random.default_rng(seed)
    samples = gaussian_noise(rng, SAMPLES)
    samples[1000:9000] += drone * band_noise(rng, 8000, 0.05, -0.2)
    samples[11000:14000] += neighbour * band_noise(rng, 3000, 0.3, 0.2)
    planes = np.stack((samples.real, samples.imag))
    return Labelled.whole(window_of(Path("set"), seed, snr_db, SAMPLES, lambda _: planes), label)


@pytest.mark.parametrize("noise_windows", [0, 4])
def test_a_neighbour_is_not_learned_in_place_of_a_faint_drone(noise_windows):
    clear = [window("drone", 20, 10, 3, seed) for seed in range(4)]
    lost, noise = window("drone", -20, 0, 3, 4), [window("noise", 0, 0, 3, 5 + seed) for seed in range(noise_windows)]
    made = window_examples([*clear, lost, *noise], BurstFrontEnd(), 1, np.random.default_rng(0), silent)
    found = [(item.recording.number, label) for item, label, _ in made]
    assert found == [(n, "drone") for n in range(4)] + [(5 + n, "noise") for n in range(noise_windows)]
