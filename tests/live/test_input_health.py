import numpy as np
import pytest

from rfwarden.live.input_health import InputHealth

RATE_HZ = 409_600.0


def noise(rms):
    return (rms * np.random.default_rng(0).standard_normal(8192)).astype(np.float32).view(np.complex64)


def clipped(samples):
    return np.clip(samples.view(np.float32), -1, 127 / 128).view(np.complex64)


def said(health, block, seconds):
    return [(each.topic, each.trouble) for _ in range(round(100 * seconds)) for each in health.check(block)]


@pytest.mark.parametrize(
    ("block", "topic"),
    [
        (noise(0), "input"),
        (noise(0) + (1 + 1j), "input"),
        (noise(1e-8), "input"),
        (clipped(noise(0.7)), "clipping"),
    ],
)
def test_trouble_is_said_once_when_it_starts_and_once_when_it_ends(block, topic):
    health = InputHealth(RATE_HZ)
    assert said(health, block, 2) == [(topic, True)]
    assert said(health, noise(0.01), 0.5) + said(health, block, 1) == []
    assert said(health, noise(0.01), 8) == [(topic, False)]


@pytest.mark.parametrize("rms", [3e-5, 0.01, 0.2, 500])
def test_working_inputs_raise_nothing(rms):
    assert said(InputHealth(RATE_HZ), noise(rms), 2) == []


def test_empty_blocks_are_harmless():
    assert said(InputHealth(RATE_HZ), noise(1)[:0], 1) == []
