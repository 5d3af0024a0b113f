import numpy as np
import pytest

from rfwarden.simulate.baseband import mean_power, tone
from rfwarden.simulate.resample import ChunkReader, resample


def resampled_tone(tone_hz, from_hz, to_hz, shift_hz, count):
    source = tone(tone_hz / from_hz, int(count * from_hz / to_hz) + 1)
    return np.concatenate(list(resample(np.array_split(source, 7), count, from_hz, to_hz, shift_hz)))


@pytest.mark.parametrize(
    ("from_hz", "to_hz", "count"),
    [
        (15.36e6, 20e6, 10**5),
        (40e6, 14e6, 10**5),
        (616123.4, 20e6, 10**5),
        (20e6, 20.0004e6, 10**5),
        (10e3, 20e6, 10**6),
        (40e6, 48e3, 1000),
    ],
)
def test_a_tone_keeps_its_frequency_and_phase(from_hz, to_hz, count):
    tone_hz, shift_hz = 0.21 * min(from_hz, to_hz), -0.13 * to_hz
    expected = np.exp(2j * np.pi * (tone_hz + shift_hz) / to_hz * np.arange(count))
    error = resampled_tone(tone_hz, from_hz, to_hz, shift_hz, count) - expected
    assert mean_power(error[count // 5 : -count // 5]) < 2e-4


@pytest.mark.parametrize(("tone_hz", "shift_hz"), [(6e6, 0), (2e6, 3.5e6), (0, -30e6)])
def test_what_is_outside_the_band_is_not_aliased(tone_hz, shift_hz):
    assert mean_power(resampled_tone(tone_hz, 40e6, 10e6, shift_hz, 20_000)[500:-500]) < 1e-6


def test_reads_may_overlap_skip_and_reach_past_both_ends():
    stream = np.arange(1, 21).astype(np.complex64)
    reader, padded = ChunkReader(np.array_split(stream, 6)), np.pad(stream, 10)
    for start, stop in ((-8, -2), (-3, 5), (2, 4), (2, 9), (15, 23), (25, 30)):
        samples = reader.read(start, stop)
        np.testing.assert_array_equal(samples, padded[10 + start : 10 + stop])
        samples[:] = -1  # the caller may change what it gets
