import numpy as np
import pytest

from rfwarden.core.errors import InputError
from rfwarden.simulate import Receiver, Scene, Source, Spur
from rfwarden.simulate.baseband import gaussian_noise, mean_power, tone
from rfwarden.simulate.emitter import Continuous
from rfwarden.simulate.waveforms.fm import ToneFm

COUNT = 100_000


def digitized(receiver, samples):
    chunks = np.array_split(samples.copy(), 3)
    return np.concatenate(list(receiver.digitize(chunks, len(samples), 1e6, np.random.default_rng(0))))


def level_db(samples, cycles):
    return 20 * np.log10(abs(np.vdot(tone(cycles, len(samples)), samples)) / len(samples))


def test_the_default_changes_nothing():
    np.testing.assert_array_equal(digitized(Receiver(), tone(0.1, COUNT)), tone(0.1, COUNT))


def test_frequency_and_clock_offsets_move_a_carrier():
    carrier = Continuous("carrier", "carrier", ToneFm(0.0, (1e3,)), 300e3, seed=0)
    receiver = Receiver(frequency_offset_hz=1e3, clock_offset_ppm=100)
    scene = Scene(1e6, 0, 0.1, (Source(carrier, 40),), receiver)
    expected_hz = 301e3 / 1.0001
    assert np.argmax(np.abs(np.fft.fft(scene.samples()))) * 10 == pytest.approx(expected_hz, abs=5)
    assert scene.truth()[0].offset_hz == pytest.approx(expected_hz)


def test_phase_noise_is_a_wiener_process():
    samples = digitized(Receiver(linewidth_hz=100), tone(0, COUNT))
    assert np.var(np.angle(samples[64:] * samples[:-64].conj())) == pytest.approx(2 * np.pi * 100 * 64e-6, rel=0.1)


def test_imbalance_makes_the_textbook_image():
    samples = digitized(Receiver(gain_imbalance_db=0.5, phase_imbalance_deg=3), tone(0.1, COUNT))
    skew = 10 ** (0.5 / 20) * np.exp(1j * np.radians(3))
    expected_db = 20 * np.log10(abs((1 - skew) / (1 + skew)))
    assert level_db(samples, -0.1) - level_db(samples, 0.1) == pytest.approx(expected_db, abs=0.1)


def test_dc_and_spurs_have_their_levels():
    samples = digitized(Receiver(dc_db=-6, spurs=(Spur(0.2371, -20),)), np.zeros(COUNT, np.complex64))
    assert (level_db(samples, 0), level_db(samples, 0.2371)) == pytest.approx((-6, -20), abs=0.05)


@pytest.mark.parametrize(
    ("receiver", "cycles", "expected_db"),
    [
        (Receiver(passband_share=0.8, edge_loss_db=12), 0.35, 0),
        (Receiver(passband_share=0.8, edge_loss_db=12), -0.499, -12),
        (Receiver(droop_db=8), 0.25, -2),
    ],
)
def test_filter_shape(receiver, cycles, expected_db):
    assert level_db(digitized(receiver, tone(cycles, COUNT)), cycles) == pytest.approx(expected_db, abs=0.1)


def test_quantisation_noise_is_a_twelfth_of_a_step_squared():
    sent = 0.2 * gaussian_noise(np.random.default_rng(0), COUNT)
    error = digitized(Receiver(full_scale_db=0, bits=8), sent) - sent
    assert mean_power(error) == pytest.approx(2 / 128**2 / 12, rel=0.05)


def test_clipping():
    assert np.abs(digitized(Receiver(full_scale_db=0), 3 * tone(0.1, COUNT)).view(np.float32)).max() == 1


def test_bits_need_a_full_scale():
    with pytest.raises(InputError, match="full_scale_db"):
        Receiver(bits=8)
