import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import sigmf

from rfwarden.core.errors import InputError
from rfwarden.recordings import open_recording
from rfwarden.simulate import (
    DATATYPES,
    LINKS,
    Receiver,
    Scene,
    Source,
    busy_scene,
    draw_channel,
    draw_receiver,
    rayleigh,
    single_burst,
    tuned,
    write_scene,
)
from rfwarden.simulate.baseband import mean_power, pooled_noise


def measured_snr_db(samples, burst, rate_hz):
    part = samples[round(burst.start_s * rate_hz) : round(burst.end_s * rate_hz)]
    offsets_hz = np.fft.fftfreq(len(part), 1 / rate_hz)
    spectrum = np.abs(np.fft.fft(part, norm="ortho")) ** 2
    return 10 * np.log10(spectrum[(offsets_hz > burst.low_hz) & (offsets_hz < burst.high_hz)].mean() - 1)


def drawn(label, mode=None):
    return LINKS[label].draw(np.random.default_rng(0), mode)


@pytest.mark.parametrize("label", LINKS)
def test_a_single_burst_has_its_snr_and_noise_around_it(label):
    rng = np.random.default_rng(1)
    samples, burst = single_burst(drawn(label), rng, 12e6, 18, draw_channel(rng), longest_s=2e-3)
    assert (burst.label, samples.dtype) == (label, np.complex64)
    assert -6e6 < burst.low_hz < burst.high_hz < 6e6
    assert measured_snr_db(samples, burst, 12e6) == pytest.approx(18, abs=0.5)
    assert (mean_power(samples[:256]), mean_power(samples[-256:])) == pytest.approx((1, 1), abs=0.25)


def test_truth_gives_the_snr_after_fading():
    source = Source(tuned(drawn("dji-ocusync", "downlink-9"), 2.4e9 + 1e6), 25, rayleigh(30, (0, 400e-9)))
    scene = Scene(15e6, 2.4e9, 0.05, (source,))
    samples, truth = scene.samples(), scene.truth()
    assert np.ptp([burst.snr_db for burst in truth]) > 3
    for burst in truth:
        assert measured_snr_db(samples, burst, 15e6) == pytest.approx(burst.snr_db, abs=1)


def test_a_burst_over_the_edge_is_cut_and_does_not_wrap():
    scene = Scene(20e6, 0, 0.02, (Source(tuned(drawn("dji-ocusync", "downlink-9"), 9.5e6), 30),))
    samples, burst = scene.samples(), scene.truth()[0]
    assert (burst.high_hz, burst.share) == pytest.approx((9.5e6, 0.5))
    assert measured_snr_db(samples, burst, 20e6) == pytest.approx(30, abs=0.6)
    spectrum = np.abs(np.fft.fft(samples, norm="ortho")) ** 2
    assert spectrum[len(samples) // 2 : len(samples) * 3 // 4].mean() == pytest.approx(1, abs=0.05)


def test_an_emitter_in_another_band_leaves_only_noise():
    scene = Scene(10e6, 915e6, 0.02, (Source(drawn("wifi"), 30),))
    assert scene.truth() == []
    np.testing.assert_array_equal(scene.samples(), replace(scene, sources=()).samples())


def test_samples_depend_on_the_seed_and_not_on_the_block_size():
    def scene(seed):
        receiver = draw_receiver(np.random.default_rng(0))
        return busy_scene(seed, 10e6, duration_s=0.03, strangers=2, fading=True, receiver=receiver)

    whole = scene(3).samples()
    assert len(whole) == 300_000
    np.testing.assert_array_equal(np.concatenate(list(scene(3).blocks(7001))), whole)
    assert scene(3).truth() == scene(3).truth()
    assert not np.array_equal(scene(4).samples(), whole)


def test_memory_does_not_grow_with_duration():
    scene = busy_scene(0, 10e6, duration_s=0.6, labels=["wifi", "expresslrs", "narrowband-fm", "dvb-t"])
    tracemalloc.start()
    count = sum(len(block) for block in scene.blocks(1 << 15))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * count / 2


@pytest.mark.parametrize("center_hz", [2437e6, 915e6])
def test_every_label_of_a_busy_scene_is_heard(center_hz):
    assert {burst.label for burst in busy_scene(5, 20e6, center_hz, 0.05, list(LINKS)).truth()} == set(LINKS)


@pytest.mark.parametrize("datatype", DATATYPES)
def test_a_written_scene_reads_back(tmp_path, datatype):
    scene = busy_scene(1, 10e6, duration_s=0.03, snr_db=(10, 20))
    path = write_scene(scene, tmp_path / "scene.v1", datatype)
    sigmf.fromfile(str(path)).validate()
    recording = open_recording(path)
    read, made = np.concatenate(list(recording.blocks())), scene.samples()
    assert (recording.sample_rate_hz, recording.center_frequency_hz) == (10e6, 2437e6)
    assert abs(np.vdot(read, made)) / np.linalg.norm(read) / np.linalg.norm(made) > 0.995
    assert [each.label for each in recording.annotations] == [burst.label for burst in scene.truth()]
    assert recording.annotations[0].low_offset_hz == pytest.approx(scene.truth()[0].low_hz)


@pytest.mark.parametrize("datatype", ["ci8", "cu8"])
def test_eight_bits_resolve_the_noise_of_a_wider_receiver(tmp_path, datatype):
    scene = Scene(1e6, 0, 0.01, receiver=Receiver(full_scale_db=60, bits=14))
    read = np.concatenate(list(open_recording(write_scene(scene, tmp_path / "scene", datatype)).blocks()))
    assert abs(np.corrcoef(read, scene.samples())[0, 1]) > 0.9


def test_an_interrupted_write_leaves_nothing(tmp_path):
    class Interrupted(Scene):
        def blocks(self):
            yield np.zeros(8, np.complex64)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_scene(Interrupted(1e6, 0, 1), tmp_path / "scene")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "subject"),
    [
        ({"seed": -1}, "seed"),
        ({"sample_rate_hz": 0}, "sample_rate_hz"),
        ({"duration_s": float("inf")}, "duration_s"),
        ({"labels": ["wi-fi"]}, "label"),
        ({"snr_db": (0, float("nan"))}, "snr_db"),
        ({"strangers": -1}, "strangers"),
    ],
)
def test_bad_arguments_are_named(arguments, subject):
    with pytest.raises(InputError) as caught:
        busy_scene(**{"seed": 0, **arguments})
    assert caught.value.subject == subject


def test_pooled_noise_is_white_and_gaussian_and_does_not_repeat():
    samples = Scene(1e6, 868e6, 0.5, noise=pooled_noise).samples()
    power = abs(samples) ** 2
    assert (power.mean(), np.mean(power > 5)) == pytest.approx((1, np.exp(-5)), rel=0.05)
    correlation = abs(np.fft.ifft(abs(np.fft.fft(samples)) ** 2)) / len(samples)
    # Two of its eight frames may share a stretch of one pool, which is half of their power.
    assert correlation[1:].max() < 0.5 / 7
