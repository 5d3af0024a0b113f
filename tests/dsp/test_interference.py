import numpy as np
import pytest
from pydantic import ValidationError
from scipy import signal

from rfwarden.dsp.bursts import Context
from rfwarden.dsp.features.downconversion import Subband
from rfwarden.dsp.interference import Interferer, periodograms, steady_interferers, whitened

RATE_HZ, CENTRE_HZ, COUNT = 1e6, 868e6, 1 << 15
NEIGHBOUR = Interferer(low_hz=CENTRE_HZ + 100e3, high_hz=CENTRE_HZ + 160e3, level_db=13)


def noise(rng, low_hz=0, high_hz=0, level_db=0):
    """White noise of unit power, whose density in one band is higher by `level_db`."""
    hertz = np.fft.fftfreq(COUNT, 1 / RATE_HZ)
    gains = np.where((low_hz < hertz) & (hertz < high_hz), 10 ** (level_db / 20), 1)
    return np.fft.ifft(np.fft.fft(rng.normal(size=(COUNT, 2)) @ [1, 1j]) * gains / 2**0.5).astype(np.complex64)


def found_in(*labels):
    rng = np.random.default_rng(0)
    spectra = [np.concatenate([periodograms(make(rng), RATE_HZ) for _ in range(4)]) for make in labels]
    return steady_interferers(spectra, RATE_HZ, CENTRE_HZ)


def beside_neighbour(rng):
    return noise(rng, 100e3, 160e3, 13)


def test_a_band_that_is_there_under_every_label_is_found_with_its_edges_and_level():
    [found] = found_in(beside_neighbour, lambda rng: 1000 * beside_neighbour(rng))
    assert (found.low_hz, found.high_hz) == pytest.approx((NEIGHBOUR.low_hz, NEIGHBOUR.high_hz), abs=3e3)
    assert found.level_db == pytest.approx(13, abs=0.7)


def test_a_labelled_emitter_is_not_interference():
    def bursts(rng):
        return np.where(np.arange(COUNT) < COUNT / 2, noise(rng, -50e3, 50e3, 30), noise(rng))

    assert found_in(bursts, bursts) == []
    assert found_in(beside_neighbour, noise) == []
    assert found_in(beside_neighbour) == []


@pytest.mark.parametrize("samples", [np.zeros(COUNT, np.complex64), np.ones(100, np.complex64), np.ones(0)])
def test_silent_and_short_recordings_show_nothing(samples):
    assert found_in(lambda _: samples, lambda _: samples) == []


def subband_of(box_hz):
    return Subband(beside_neighbour(np.random.default_rng(1)), RATE_HZ, 1.0, box_hz, COUNT / RATE_HZ, Context())


def test_the_filter_leaves_white_noise_of_the_stated_power_even_if_a_band_is_listed_twice():
    samples = whitened(subband_of(300e3), CENTRE_HZ, [NEIGHBOUR, NEIGHBOUR]).samples
    assert (samples.shape, samples.dtype) == ((COUNT,), np.complex64)
    density = signal.welch(samples, nperseg=64, detrend=False, return_onesided=False)[1]
    assert np.abs(10 * np.log10(density)).max() < 1


@pytest.mark.parametrize("centre_hz", [CENTRE_HZ + 130e3, CENTRE_HZ - 1e6], ids=["within the band", "far from it"])
def test_a_burst_that_the_filter_cannot_help_is_left_alone(centre_hz):
    subband = subband_of(40e3)
    assert whitened(subband, centre_hz, [NEIGHBOUR]) is subband


@pytest.mark.parametrize("change", [{"high_hz": 0}, {"level_db": -3}, {"level_db": 1e6}, {"low_hz": float("nan")}])
def test_an_impossible_interferer_is_refused(change):
    with pytest.raises(ValidationError):
        Interferer(**NEIGHBOUR.model_dump() | change)
