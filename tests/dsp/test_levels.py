import numpy as np
import pytest

from rfwarden.dsp.levels import Fault, LevelMeter, find_fault


def noise(rms, count=4096):
    return (rms * np.random.default_rng(0).standard_normal(2 * count)).astype(np.float32).view(np.complex64)


def converted(samples, bits, scale=1.0, midpoint=0.0):
    """Samples in steps, through a converter of `bits`, and then times `scale`."""
    counts = np.clip(np.round(samples.view(np.float32) - midpoint), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return ((counts + midpoint) * scale).astype(np.float32).view(np.complex64)


def tone(amplitude):
    return (amplitude * np.exp(0.123j * np.arange(4096))).astype(np.complex64)


@pytest.mark.parametrize(
    ("samples", "fault"),
    [
        (noise(0), Fault.DEAD),
        (noise(0) + (1 + 1j), Fault.DEAD),
        (noise(1e-8), Fault.DEAD),
        (converted(noise(0.25), 8, 1 / 128), Fault.STARVED),
        (converted(noise(0.25), 8, 1 / 128, midpoint=0.5), Fault.STARVED),
        (converted(noise(0.25), 12, 2**-15), Fault.STARVED),
        (converted(noise(60), 8, 1 / 128), Fault.CLIPPING),
        (converted(noise(900), 12, 2**-15), Fault.CLIPPING),
        (converted(noise(900), 12), Fault.CLIPPING),
        (converted(noise(20_000), 12, 2**-15), Fault.CLIPPING),
        (converted(tone(9000) + noise(9), 14, 0.37), Fault.CLIPPING),
        (converted(noise(900), 12, 2**-15).real, Fault.CLIPPING),
        (converted(tone(100) + noise(0.1), 8, 1 / 128), None),
        (converted(noise(500), 12, 2**-15), None),
        *[(converted(noise(steps), 8, 1 / 128, midpoint), None) for steps in (0.5, 2, 8, 30) for midpoint in (0, 0.5)],
        *[(noise(rms), None) for rms in (3e-5, 0.01, 0.2, 500)],
    ],
)
def test_faults_are_found_at_any_scale(samples, fault):
    assert find_fault(samples) is fault


@pytest.mark.parametrize("block", [1000, 70_001, 10**6])
def test_a_fault_is_timed_whatever_the_blocks(block):
    samples = noise(0.01, 400_000)
    samples[100_000:250_000] = 0
    meter = LevelMeter(100e3)
    for start in range(0, len(samples), block):
        meter.add(samples[start : start + block])
    assert meter.faults() == {Fault.DEAD: 1.5}


def test_a_recording_shorter_than_a_window_is_judged():
    meter = LevelMeter(20e6)
    meter.add(noise(0, 200_000))
    assert meter.faults() == {Fault.DEAD: 0.01}


@pytest.mark.parametrize("count", [1, 64, 1000, 2000, 3000, 10_000])
def test_a_snippet_of_noise_has_no_fault(count):
    meter = LevelMeter(20e6)
    meter.add(noise(0.01, count))
    assert meter.warnings() == {}


def with_bursts(rms, share, period, count, midpoint=0.0):
    keyed = np.arange(count) % period
    bursts = 40 * np.exp(0.123j * np.arange(count)) * ((keyed >= 50) & (keyed < 50 + share * period))
    return converted((noise(rms, count) + bursts).astype(np.complex64), 8, 1 / 128, midpoint)


@pytest.mark.parametrize("share", [0.05, 0.2, 0.6])
@pytest.mark.parametrize(
    ("rms", "midpoint", "fault"),
    [(0.2, 0, Fault.STARVED), (0.2, 0.5, Fault.STARVED), (0.6, 0, None), (0.6, 0.5, None), (3, 0, None)],
)
def test_bursts_neither_hide_nor_feign_a_starved_input(share, rms, midpoint, fault):
    assert find_fault(with_bursts(rms, share, 500, 4096, midpoint)) is fault


def test_zeros_between_bursts_are_starved_and_not_dead():
    meter = LevelMeter(100e3)
    meter.add(np.roll(with_bursts(0.05, 0.02, 100_000, 400_000), 10_000))
    assert meter.faults() == {Fault.STARVED: 4}


def test_an_input_that_dies_within_a_window_is_only_dead():
    samples = noise(0.01, 400_000)
    samples[102_000:273_000] = 0
    meter = LevelMeter(100e3)
    meter.add(samples)
    assert meter.faults() == {Fault.DEAD: 1.25}


@pytest.mark.parametrize("amplitude", [20, 20.4, 40, 40.4, 60.4])
def test_a_clean_carrier_in_few_bits_does_not_clip(amplitude):
    assert find_fault(converted(tone(amplitude) + noise(0.1), 8, 1 / 128)) is None
