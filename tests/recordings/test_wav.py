import os
import struct
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from producers import binary_auxi, chunk, encode, flaw_kinds, wav, write_files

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


def test_every_cut_gives_the_whole_samples_and_a_warning(tmp_path):
    path = write(tmp_path / "a.wav")
    content, (whole,) = path.read_bytes(), open_recording(path).blocks()
    for length in range(12, len(content)):
        path.write_bytes(content[:length])
        if length < 48:
            with pytest.raises(InputError, match="cut off"):
                open_recording(path)
        else:
            recording = open_recording(path)
            assert flaw_kinds(recording) == ["cut off"]
            np.testing.assert_array_equal(next(recording.blocks()), whole[: (length - 44) // 4])


def kiwi(data, period_s=512 / 250e3, start_s=7 * 86400 - 0.5):
    """As kiwirecorder.py --kiwi-wav writes it. The GPS week ends during the recording."""
    content = wav(b"")[:-8]
    for index, start in enumerate(range(0, len(data), 2048)):
        seconds, fraction = divmod((start_s + index * period_s) % (7 * 86400) if index else 0, 1)
        content += chunk(b"kiwi", struct.pack("<BBII", 0, 0, int(seconds), int(fraction * 1e9)))
        content += chunk(b"data", data[start : start + 2048])
    return content


COUNTS = np.random.default_rng(0).normal(0, 300, 2 * 512 * 600).astype("<i2")


def test_every_data_chunk_is_read_and_can_be_annotated(tmp_path):
    path = write_files(tmp_path, {"a.wav": kiwi(COUNTS.tobytes())})
    recording = open_recording(path)
    np.testing.assert_array_equal(np.concatenate(list(recording.blocks(700))).view("f4") * 32768, COUNTS)
    assert not recording.flaws
    for _ in range(2):
        metadata_path = annotate(open_recording(path), [])
    assert open_recording(path).segments == recording.segments
    # The sidecar alone must lead to the samples.
    write_files(tmp_path, {"a.raw": path.read_bytes()})
    metadata_path.write_text(metadata_path.read_text().replace("a.wav", "a.raw"))
    assert open_recording(metadata_path).content_hash() == recording.content_hash()


def test_every_cut_among_chunks(tmp_path):
    content = kiwi(COUNTS[: 3 * 1024].tobytes())
    last_stamp = len(content) - 2048 - 26
    for length in {*range(last_stamp + 1, last_stamp + 40)} - {last_stamp + 18}:
        recording = open_recording(write_files(tmp_path, {"a.wav": content[:length]}))
        assert (recording.samples, flaw_kinds(recording)) == (1024 + max(length - last_stamp - 26, 0) // 4, ["cut off"])


def test_too_many_chunks_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("rfwarden.recordings.wav.MAX_WAV_CHUNKS", 100)
    with pytest.raises(InputError, match="over 100 chunks"):
        open_recording(write_files(tmp_path, {"a.wav": kiwi(COUNTS.tobytes())}))


def test_files_joined_end_to_end(tmp_path):
    one = wav(COUNTS[:200].tobytes())
    assert open_recording(write_files(tmp_path, {"a.wav": one + one})).samples == 200
    with pytest.raises(InputError, match="changes its sample rate, type or centre"):
        open_recording(write_files(tmp_path, {"a.wav": one + wav(bytes(400), 32)}))


def stamped_auxi(seconds):
    times = [(2020, 9, 1, 7, 18, 40, second, 0) for second in (0, seconds)]
    return chunk(b"auxi", struct.pack("<16HI128x", *times[0], *times[1], 100_000_000))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (kiwi(COUNTS.tobytes(), 1.1 * 512 / 250e3), ["missing samples"]),
        (wav(COUNTS.tobytes(), before=stamped_auxi(10)), ["missing samples"]),
        (wav(COUNTS.tobytes(), before=stamped_auxi(2)), []),
        (wav(COUNTS[:9000].tobytes(), stated=400), ["extra bytes"]),
        (wav(COUNTS[:9000].tobytes(), after=bytes(100)), []),
    ],
    ids=["kiwi", "auxi", "auxi in time", "stale length", "padding"],
)
def test_samples_that_are_missing_or_uncounted(tmp_path, content, expected):
    assert flaw_kinds(open_recording(write_files(tmp_path, {"a.wav": content}))) == expected


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("counts", [0.6, 3, 25])
def test_signed_8_bit_samples_are_not_read_as_unsigned(tmp_path, channels, counts):
    samples = np.random.default_rng(0).normal(0, counts / 128, (20_000, 2)) @ [1, 1j]
    open_recording(write_files(tmp_path, {"a.wav": wav(encode(samples, "u1"), 8, channels=channels)}))
    path = write_files(tmp_path, {"a.wav": wav(encode(samples, "i1"), 8, channels=channels)})
    signed = f"{'rc'[channels - 1]}i8"
    with pytest.raises(InputError, match=f"Give --format {signed}"):
        open_recording(path)
    read = next(open_recording(path, Overrides(signed)).blocks())
    np.testing.assert_allclose(read.view("f4"), samples.view("f8"), atol=0.004)


@pytest.mark.parametrize(
    ("true_hz", "center_hz", "expected"),
    [
        (5_800_000_000, 5.8e9, ["centre"]),
        (5_180_000_000, 5.18e9, ["centre"]),
        (5_800_000_123, 1_505_032_827, ["centre"]),
        (1_575_420_000, 1_575_420_000, []),
        (868_312_345, 868_312_345, []),
    ],
)
def test_a_wrapped_centre_with_no_help_from_the_name(tmp_path, true_hz, center_hz, expected):
    path = write_files(tmp_path, {"a.wav": wav(bytes(400), before=binary_auxi(true_hz % 2**32))})
    assert (open_recording(path).center_frequency_hz, flaw_kinds(open_recording(path))) == (center_hz, expected)
    chosen = open_recording(path, Overrides(center_frequency_hz=true_hz % 2**32))
    assert (chosen.center_frequency_hz, chosen.flaws) == (true_hz % 2**32, ())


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
