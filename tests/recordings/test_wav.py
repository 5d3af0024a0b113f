import os
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from producers import binary_auxi, wav

from rfwarden.core.errors import InputError
from rfwarden.recordings import Conflict, Origins, Overrides, annotate, open_recording


def write(path, channels=2, subtype="PCM_16", format="WAV"):
    soundfile.write(path, np.random.default_rng(0).uniform(-1, 1, (101, channels)), 48000, subtype, format=format)
    return path


@pytest.mark.parametrize("format", ["WAV", "WAVEX", "RF64"])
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
    [({"channels": 3}, "3 interleaved channels.*--channel"), ({"subtype": "ULAW"}, "PCM")],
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
@given(
    changes=st.dictionaries(st.integers(0, 110), st.integers(0, 255), max_size=3),
    format=st.sampled_from(["WAV", "RF64", "auxi"]),
)
def test_a_damaged_header_reads_consistently_or_is_refused(tmp_path, changes, format):
    path = tmp_path / "a.wav"
    path.write_bytes(wav(bytes(400), before=binary_auxi(1e8))) if format == "auxi" else write(path, format=format)
    path.write_bytes(bytes(changes.get(index, byte) for index, byte in enumerate(path.read_bytes())))
    with suppress(InputError):
        recording = open_recording(path)
        assert sum(len(block) for block in recording.blocks()) == recording.samples > 0


@pytest.mark.parametrize(("stated", "after"), [(400, b"LIST\4\0\0\0INFO"), (0, b"x")])
def test_a_length_that_wrapped_at_4_gb(tmp_path, stated, after):
    path = tmp_path / "a.wav"
    path.write_bytes(wav(b"", stated=stated))
    os.truncate(path, 44 + 2**32 + 396)
    with path.open("ab") as file:
        file.write(b"\0\x40\0\xc0" + after)
    recording = open_recording(path)
    assert recording.samples == 2**30 + 100
    assert next(recording.part(2**30 + 98, 2**31).blocks()).tolist() == [0, 0.5 - 0.5j]


@pytest.mark.parametrize(
    ("content", "message"),
    [(wav(b"", after=b"LIST\4\0\0\0INFO"), "no samples"), (wav(b"\1" * 80_000, stated=400), "may be more samples")],
    ids=["empty", "stale"],
)
def test_a_length_is_not_guessed(tmp_path, content, message):
    (tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_recording(tmp_path / "a.wav")


@pytest.mark.parametrize(
    ("name_khz", "header_hz", "center_hz", "conflicts"),
    [
        (5_800_000, 1_505_032_704, 5.8e9, ()),
        (88_110, 88_110_400, 88_110_400, ()),
        (88_110, 99e6, 99e6, (Conflict("center_frequency_hz", "name", 88.11e6),)),
        (7, 0, 7e3, ()),
        (5_800_000, 5_805_000_000 % 2**32, 5.805e9, (Conflict("center_frequency_hz", "name", 5.8e9),)),
    ],
)
def test_auxi_wins_over_the_name_unless_it_wrapped(tmp_path, name_khz, header_hz, center_hz, conflicts):
    path = tmp_path / f"SDRuno_20200907_184033Z_{name_khz}kHz.wav"
    path.write_bytes(wav(bytes(400), before=binary_auxi(header_hz)))
    assert (open_recording(path).center_frequency_hz, open_recording(path).conflicts) == (center_hz, conflicts)
    annotate(open_recording(path, Overrides(center_frequency_hz=1e9)), [])
    assert open_recording(path).center_frequency_hz == 1e9


@pytest.mark.parametrize(
    "name",
    [
        "SDRSharp_20190521_170204Z_137500000Hz_AF.wav",
        "audio_137500000Hz_17-02-04_21-05-2019.wav",
        "gqrx_20190521_170204_137500000.wav",
    ],
)
def test_stereo_audio_is_not_taken_for_iq(tmp_path, name):
    path = write(tmp_path / name)
    with pytest.raises(InputError, match=r"2 interleaved channels of real samples.*--channel"):
        open_recording(path)
    right = open_recording(path, Overrides(channel=1))
    assert right.center_frequency_hz is None
    np.testing.assert_array_equal(next(right.blocks()), soundfile.read(path)[0][:, 1])
