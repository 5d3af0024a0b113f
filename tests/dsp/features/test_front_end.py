import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal
from waves import add_burst, carrier, noise, pulse_train, segments

from rfwarden import simulate as sim
from rfwarden.dsp.bursts import Burst, BurstSegment
from rfwarden.dsp.features.augment import augment
from rfwarden.dsp.features.downconversion import down_convert, to_baseband
from rfwarden.dsp.features.front_end import BurstFrontEnd, window_example
from rfwarden.dsp.features.parts import PARTS
from rfwarden.dsp.features.traces import Traces
from rfwarden.dsp.features.views import VIEWS
from rfwarden.scan.pipeline import Stream
from rfwarden.simulate.waveforms.ofdm import Ofdm

EVERYTHING = BurstFrontEnd(views=tuple(VIEWS), parts=tuple(PARTS))


def strongest(samples, rate_hz):
    return max(segments(samples, rate_hz), key=lambda segment: segment.burst.energy)


def traces(samples, rate_hz):
    return Traces(to_baseband(down_convert(strongest(samples, rate_hz))))


def remote(gaps=(500, 1000)):
    samples, sent = noise(100_000), carrier(4 * pulse_train(125, gaps), 0.2)
    samples[20_000:][: len(sent)] += sent
    return samples


def test_centre_occupied_band_and_snr_are_measured():
    samples = add_burst(noise(400_000), 100_000, 80_000, 0.123, 0.05, 15)
    burst, _ = Stream([], 2e6).measure(strongest(samples, 2e6))
    assert burst.offset_hz == pytest.approx(246e3, abs=1.5e3)
    assert burst.bandwidth_hz == pytest.approx(0.99 * 100e3, rel=0.03)
    assert burst.snr_db == pytest.approx(15, abs=0.5)


@pytest.mark.parametrize(
    ("change", "factor"),
    [
        (lambda x: x * 10**-1.5, 1),
        (lambda x: carrier(x, 0.299), 1),  # onto the band's edge
        (lambda x: signal.resample_poly(x, 8, 1), 8),
        (lambda x: signal.resample_poly(x, 4, 5), 0.8),
    ],
)
def test_gain_tuning_and_rate_move_the_features_far_less_than_another_emitter_does(change, factor):
    def features(samples, rate_hz):
        return BurstFrontEnd().example(traces(samples, rate_hz).baseband).features

    plain = features(remote(), 250e3)
    moved = np.linalg.norm(features(change(remote()), 250e3 * factor) - plain)
    assert moved < 0.25 * np.linalg.norm(features(remote((375, 750)), 250e3) - plain)


def test_pulses_and_gaps_are_timed():
    pulses_s, gaps_s = traces(remote(), 250e3).keying
    assert np.median(pulses_s) == pytest.approx(500e-6, rel=0.1)
    assert (gaps_s.min(), gaps_s.max()) == pytest.approx((2e-3, 4e-3), rel=0.04)


def test_a_cyclic_prefix_shows_at_the_symbols_length_and_with_its_share():
    rng = np.random.default_rng(0)
    samples = noise(200_000)
    samples[50_000:90_000] += 8 * next(Ofdm(20e6 / 512, 512, 201, 128, 4).chunks(rng, 40_000))[:40_000]
    seen = traces(samples, 20e6)
    lag = 30 + seen.repetition[30:].argmax()
    assert lag / seen.sample_rate_hz == pytest.approx(512 / 20e6, rel=0.005)
    assert seen.coherence[lag] == pytest.approx(128 / 640, abs=0.04)


@pytest.mark.parametrize(("label", "mode", "kurtosis"), [("bpsk", None, 1), ("qpsk", None, 1), ("qam", "16-qam", 1.32)])
def test_recovered_symbols_have_their_constellations_kurtosis(label, mode, kurtosis):
    found = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        emitter = sim.MODULATIONS[label].draw(rng, mode, symbol_rate_hz=1e6, continuous=True)
        seen = traces(sim.single_burst(emitter, rng, 8e6, 25, longest_s=3e-3)[0], 8e6)
        found.append((seen.symbols.rate * seen.sample_rate_hz / 1e6, np.mean(np.abs(seen.symbols.plain) ** 4)))
    assert np.median(found, axis=0) == pytest.approx((1, kurtosis), abs=0.09)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    count=st.sampled_from([16, 17, 100, 1000, 70_000]),
    width=st.floats(0.002, 1),
    offset=st.floats(-0.5, 0.5),
    content=st.sampled_from(["noise", "zeros", "tone", "impulse"]),
    scale=st.sampled_from([1e-10, 1, 1e10]),
    noise_power=st.sampled_from([1e-8, 1, 100]),
)
def test_every_view_and_part_is_finite_and_of_its_size(count, width, offset, content, scale, noise_power):
    samples = {
        "noise": noise(count),
        "zeros": np.zeros(count, np.complex64),
        "tone": carrier(np.ones(count), offset),
        "impulse": np.eye(1, count, count // 2, np.complex64)[0],
    }[content] * np.float32(scale)
    subband = down_convert(
        BurstSegment(Burst(0, count / 1e6, offset * 1e6, width * 1e6, 0), samples, 1e6, noise_power * scale**2)
    )
    for each in (subband, augment(subband, np.random.default_rng(count))):
        example = EVERYTHING.example(to_baseband(each))
        assert example.image.shape == EVERYTHING.image_shape
        assert example.features.shape == (EVERYTHING.feature_count,)
        assert np.abs(example.image).max() < 100
        assert np.abs(example.features).max() < 100
        assert np.isfinite(example.snr_db)


def test_the_papers_image_is_scipys_stft():
    window = noise(16384)
    _, _, expected = signal.spectrogram(
        window, nperseg=128, noverlap=0, detrend=False, mode="complex", return_onesided=False
    )
    image = window_example(window).image
    np.testing.assert_allclose(image[0] + 1j * image[1], expected / np.sqrt(np.mean(np.abs(expected) ** 2)), atol=1e-4)
