from contextlib import suppress

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rfwarden.core.errors import InputError
from rfwarden.recordings import Origins, open_recording


def write(path, channels=2, subtype="PCM_16", format="WAV"):
    soundfile.write(path, np.random.default_rng(0).uniform(-1, 1, (101, channels)), 48000, subtype, format=format)
    return path


@pytest.mark.parametrize("format", ["WAV", "WAVEX"])
@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_samples_agree_with_libsndfile(tmp_path, subtype, channels, format):
    path = write(tmp_path / "a_100k.WAV", channels, subtype, format)
    recording = open_recording(path)
    expected = soundfile.read(path, always_2d=True)[0] @ [1, 1j][:channels]
    assert (recording.is_real, recording.sample_rate_hz) == (channels == 1, 48000)
    assert recording.origins == Origins("header", "header", None, "header")
    # libsndfile centres 8-bit samples on 128.
    tolerance = 0.012 if subtype == "PCM_U8" else 1e-6
    np.testing.assert_allclose(np.concatenate(list(recording.blocks(40))), expected, atol=tolerance, rtol=0)


def test_chunks_around_the_samples_are_not_samples(tmp_path):
    path = write(tmp_path / "a.wav")
    (before,), content = open_recording(path).blocks(), path.read_bytes()
    path.write_bytes(content[:36] + b"auxi\3\0\0\0abc\0" + content[36:] + b"LIST\4\0\0\0INFO")
    np.testing.assert_array_equal(next(open_recording(path).blocks()), before)


@pytest.mark.parametrize(("channels", "center_hz"), [(2, 137.5e6), (1, None)])
def test_only_iq_takes_its_centre_from_the_name(tmp_path, channels, center_hz):
    path = write(tmp_path / "SDRSharp_20190521_170204Z_137500000Hz.wav", channels)
    assert open_recording(path).center_frequency_hz == center_hz


@pytest.mark.parametrize(
    ("options", "message"),
    [({"channels": 3}, "3 channels"), ({"subtype": "ULAW"}, "PCM"), ({"format": "RF64"}, "RF64")],
)
def test_other_kinds_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        open_recording(write(tmp_path / "a.wav", **options))


def test_every_cut_is_an_error(tmp_path):
    path = write(tmp_path / "a.wav")
    content = path.read_bytes()
    for length in range(12, len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="cut off"):
            open_recording(path)


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(changes=st.dictionaries(st.integers(0, 43), st.integers(0, 255), max_size=3))
def test_a_damaged_header_reads_consistently_or_is_refused(tmp_path, changes):
    path = write(tmp_path / "a.wav")
    path.write_bytes(bytes(changes.get(index, byte) for index, byte in enumerate(path.read_bytes())))
    with suppress(InputError):
        recording = open_recording(path)
        assert sum(len(block) for block in recording.blocks()) == recording.samples > 0
