from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from rfwarden import simulate as sim
from rfwarden.core.errors import InputError
from rfwarden.dsp.bursts import Burst, BurstSegment, Context
from rfwarden.dsp.detector import Detector
from rfwarden.dsp.features.downconversion import down_convert, refined, to_baseband
from rfwarden.learn.pretrain.quick_look import rebuild_quick_look
from rfwarden.scan.quick_look import WEIGHTS, QuickLook, extract_features
from rfwarden.simulate import DRONE_LINKS
from rfwarden.simulate.baseband import gaussian_noise

LOOK = QuickLook()
PREFIX = 10  # the feature that is the correlation at 3.2 us


def detected(label, mode, rate_hz, seed, snr_db=20, offset_hz=None):
    """Return the detector's segment of one packet, after a random channel and receiver."""
    rng = np.random.default_rng(seed)
    emitter, channel, receiver = (
        sim.KINDS[label].draw(rng, mode),
        sim.draw_channel(rng),
        sim.draw_receiver(rng, rate_hz),
    )
    samples, truth = sim.single_burst(
        emitter, rng, rate_hz, snr_db, channel, receiver, 3e-3, offset_hz=offset_hz, margin_s=40_000 / rate_hz
    )
    detector = Detector(rate_hz)
    return max(detector.feed(samples) + detector.finish(), key=lambda each: each.burst.iou(truth))


def boxed(label, mode, rate_hz, seed, longest_s=3e-3, offset_hz=None, snr_db=25):
    """Return a packet's segment with its true box."""
    rng = np.random.default_rng(seed)
    emitter = sim.KINDS[label].draw(rng, mode)
    samples, truth = sim.single_burst(
        emitter, rng, rate_hz, snr_db, longest_s=longest_s, offset_hz=offset_hz, margin_s=0
    )
    return BurstSegment(truth, samples, rate_hz, 1.0)


def labels(segments):
    return [each and each.label for each in LOOK.settle(segments)]


@pytest.mark.parametrize(
    ("label", "mode", "rate_hz", "offset_hz", "least"),
    [
        ("wifi", "ofdm", 20e6, None, 9),
        ("wifi", "ofdm", 61.44e6, None, 9),
        ("wifi", "ofdm", 56e6, 25e6, 9),  # runs off the band
        ("wifi", "ofdm", 4e6, 3e6, 7),  # a slice
        ("wifi", "dsss", 100e6, None, 9),
        ("wifi", "cck", 25e6, None, 9),
        ("bluetooth", "br", 2.4e6, None, 7),
        ("bluetooth", "edr", 56e6, None, 7),
        ("bluetooth", "le-1m", 20e6, None, 5),
        ("bluetooth", "le-2m", 10e6, None, 7),
    ],
)
def test_wifi_and_bluetooth_are_settled_with_the_full_paths_measurements(label, mode, rate_hz, offset_hz, least):
    segments = [detected(label, mode, rate_hz, seed, offset_hz=offset_hz) for seed in range(10)]
    settled = [(segment, each) for segment, each in zip(segments, LOOK.settle(segments), strict=True) if each]
    assert len(settled) >= least
    differing = 0
    for segment, each in settled:
        full = refined(segment.burst, to_baseband(down_convert(segment)), rate_hz)
        assert each.label == label
        assert 0 <= each.novelty < 1
        assert (each.burst.start_s, each.burst.duration_s) == (full.start_s, full.duration_s)
        # The tracker's gates are a width in frequency, and a factor of 1.5 in width.
        assert abs(each.burst.offset_hz - full.offset_hz) < 0.25 * full.bandwidth_hz
        same_width = 1 / 1.4 < each.burst.bandwidth_hz / full.bandwidth_hz < 1.4
        differing += not (same_width and abs(each.burst.snr_db - full.snr_db) < 3)
    # On an uneven channel the box may hold only part of a wide frame, and the two paths then measure it differently.
    assert differing <= (mode == "ofdm")


@pytest.mark.parametrize("label", [*DRONE_LINKS, "zigbee", "lte", "noise-source", "chirp-radar"])
def test_no_other_emitter_is_settled(label):
    cases = [(mode, rate_hz) for mode in sim.KINDS[label].modes for rate_hz in (4e6, 10e6, 20e6)]
    cases = [cases[seed % len(cases)] for seed in range(15)]
    segments = [boxed(label, *case, seed, snr_db=5 + 2 * seed) for seed, case in enumerate(cases)]
    assert not any(labels(segments))


def test_a_drone_is_not_settled_for_the_stronger_wifi_beside_it():
    segments = []
    for seed in range(8):
        drone = boxed("dji-droneid", None, 56e6, seed, offset_hz=-8e6, snr_db=15)
        wifi = boxed("wifi", "ofdm", 56e6, seed, offset_hz=10e6, snr_db=40)
        segments.append(replace(drone, samples=drone.samples + np.resize(wifi.samples, len(drone.samples))))
    assert not any(labels(segments))


def test_a_box_that_begins_with_wifi_and_goes_on_with_a_drone_is_not_settled():
    segments = []
    for seed in range(8):
        wifi = boxed("wifi", "ofdm", 20e6, seed, offset_hz=0)
        samples = np.concatenate(
            (wifi.samples[:8000], boxed("dji-ocusync", "downlink-18", 20e6, seed, offset_hz=0).samples)
        )
        segments.append(replace(wifi, samples=samples, burst=replace(wifi.burst, duration_s=len(samples) / 20e6)))
    assert not any(labels(segments))


@pytest.mark.parametrize("rate_hz", [2.4e6, 15.36e6, 20e6, 56e6, 100e6])
def test_a_repeat_after_3_2_us_shows_at_any_rate_and_offset(rate_hz):
    def prefix(spacing_hz):
        times_s = np.arange(round(3e-4 * rate_hz)) / rate_hz
        tones = np.exp(2j * np.pi * np.outer(0.21 * rate_hz + spacing_hz * np.array([-0.5, 0.5]), times_s)).sum(axis=0)
        box = Burst(0, 3e-4, 0.2 * rate_hz, 3e6, 30)
        return extract_features([BurstSegment(box, tones + 3j, rate_hz, 1e-3, dc=3j)])[0, PREFIX]

    # Two equal tones f apart have a correlation of |cos(pi f tau)|, less the lag's share of the window.
    assert prefix(312.5e3) == pytest.approx(1 - 16 / 384, abs=0.03)
    assert prefix(312.5e3 / 2) == pytest.approx(0, abs=0.05)


def test_the_answer_does_not_depend_on_gain_batch_array_kind_or_thread():
    segments = [boxed("wifi", "ofdm", (20e6, 25e6, 40e6)[seed % 3], seed, 3e-4) for seed in range(40)]
    expected = [LOOK.settle([each])[0] for each in segments]
    assert sum(map(bool, expected)) >= 38
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(LOOK.settle, [segments] * 8)) == [expected] * 8
    assert all(each.samples.flags.writeable for each in segments)
    features = extract_features(segments)
    for gain in (1e-6, 3e4):
        scaled = [replace(each, samples=each.samples.astype(complex) * gain, noise_power=gain**2) for each in segments]
        np.testing.assert_allclose(extract_features(scaled), features, atol=2e-3)


def test_nothing_is_read_past_a_segments_end():
    noise = gaussian_noise(np.random.default_rng(0), 40_000)
    for rate_hz in (2.4e6, 9e6, 61.44e6, 100e6):
        for duration_s in np.geomspace(14.5e-6, 3e-4, 12):
            samples = noise.copy()
            samples[(count := int(duration_s * rate_hz)) :] = np.nan
            boxes = Burst(0, duration_s, 0, 1e6, 10), Burst(0, duration_s, 0, 9e6, 10)
            assert np.isfinite(
                extract_features([BurstSegment(box, samples[:count], rate_hz, 1) for box in boxes])
            ).all()


def test_what_is_continuous_empty_or_broken_is_not_settled():
    wifi = boxed("wifi", "ofdm", 20e6, 1)
    assert labels([wifi]) == ["wifi"]
    spoilt = [
        replace(wifi, context=Context(continuous=True)),
        replace(wifi, burst=replace(wifi.burst, duration_s=0.02)),
        *(replace(wifi, samples=wifi.samples[:count]) for count in (0, 40)),
        *(replace(wifi, samples=np.full_like(wifi.samples, value)) for value in (0, 1, np.nan, np.inf)),
    ]
    assert labels(spoilt) == [None] * len(spoilt)
    assert LOOK.settle([]) == []


def test_weights_of_another_version_are_refused(tmp_path):
    safetensors.numpy.save_file(safetensors.numpy.load_file(WEIGHTS) | {"version": np.array(0)}, tmp_path / "old")
    with pytest.raises(InputError, match="another version"):
        QuickLook(tmp_path / "old")


def test_the_recipe_learns_from_a_few_scenes(tmp_path):
    pytest.importorskip("torch")
    look = QuickLook(rebuild_quick_look(tmp_path, scenes=60))
    wifi = look.settle([boxed("wifi", "ofdm", 20e6, seed) for seed in range(10)])
    assert [each and each.label for each in wifi].count("wifi") >= 5
    assert not any(look.settle([boxed("futaba-fasst", None, 20e6, seed) for seed in range(10)]))
