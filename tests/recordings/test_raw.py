import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rfwarden.core.errors import InputError
from rfwarden.recordings import Origins, Overrides, open_recording
from rfwarden.recordings.raw import describe_name


def write(path, data=bytes(64)):
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("suffix", "format"),
    [
        (".cu8", "cu8"),
        (".CS8", "ci8"),
        (".complex16s", "ci8"),
        (".complex32u", "cu16_le"),
        (".C16", "ci16_le"),
        (".sc32", "ci32_le"),
        (".cfile", "cf32_le"),
        (".fc64", "cf64_le"),
    ],
)
def test_the_extension_gives_the_type(tmp_path, suffix, format):
    recording = open_recording(write(tmp_path / f"g002_868M_1000k{suffix}"))
    assert (recording.format, recording.sample_rate_hz, recording.center_frequency_hz) == (format, 1e6, 868e6)
    assert recording.origins == Origins("extension", "name", "name", "size")


@pytest.mark.parametrize(
    ("stem", "rate_hz", "center_hz"),
    [
        ("g001_433.92M_250k", 250e3, 433.92e6),
        ("g022_250k", 250e3, None),
        ("7_250k", 250e3, None),
        ("001_868M_2.4Msps", 2.4e6, 868e6),
        ("door 2 433.92mhz 250K (1)", 250e3, 433.92e6),
        ("drone_10m_2.44GHz_20MSps", 20e6, 2.44e9),
        ("lora_868M_bw_125k", None, 868e6),
        ("noise_100k_samples", None, None),
        ("a_250k_1000k", None, None),
        ("a_433M_868M_250k", 250e3, None),
        ("a_433,92M_250k", 250e3, None),
        ("a_62_5k", None, None),
        ("HackRF-20200101_120000-433_92MHz-2MSps", 2e6, 433.92e6),
        ("HackRF-433_92MHz-2MSps", 2e6, None),
        ("HackRF-20200101_120000-433_92MHz-2_5MSps-2MHz", 2.5e6, 433.92e6),
        ("sigdigger_2000000_433920000_float32_iq", 2e6, 433.92e6),
        ("roof_2026-03-04_10-20-30_433MHz_2Msps", 2e6, 433e6),
        ("14-36-41_433920000Hz", None, 433.92e6),
        ("gqrx_20200101_120000_433920000_2000000_fc", 2e6, 433.92e6),
    ],
)
def test_names_give_the_right_value_or_none(stem, rate_hz, center_hz):
    found = describe_name(Path(f"{stem}.cu8"))
    assert (found.sample_rate_hz, found.center_frequency_hz) == (rate_hz, center_hz)


@settings(derandomize=True, database=None)
@given(
    st.sampled_from(["a", "gqrx_20200101_120000_", "x-20200101_120000-", "HDSDR_20200101_120000Z_", "x1700000000_"]),
    st.lists(st.sampled_from([*"0129._-, kMG²é\n", "Hz", "sps", "433", "250k", "9" * 400, "_fc", "Hz_"])).map("".join),
    st.sampled_from([".cu8", ".raw", ".wav", ".complex", "sps.s16", "sps.f7", ""]),
)
def test_any_name_gives_usable_values_or_none(start, middle, suffix):
    found = describe_name(Path(start + middle + suffix))
    assert found.sample_rate_hz is None or 1e3 <= found.sample_rate_hz <= 1e10
    assert found.center_frequency_hz is None or 0 < found.center_frequency_hz <= 1e12


@pytest.mark.parametrize(
    ("stem", "doubt"),
    [
        ("wifi_20MHz", "may be a bandwidth"),
        ("a_433_92MHz", "may mean 433.92MHz or 92MHz"),
        ("a_433M_868M", "has 433M and 868M"),
        ("a_433,92M", "433,92M in its name"),
    ],
)
def test_an_ambiguous_centre_is_left_unknown_and_explained(tmp_path, stem, doubt):
    recording = open_recording(path := write(tmp_path / f"{stem}.cs16"), Overrides(None, 20e6))
    assert recording.center_frequency_hz is None and doubt in recording.flaws[0].message
    assert not open_recording(path, Overrides(None, 20e6, 1e9)).flaws


def test_other_programs_names_for_a_type():
    names = {"CS16": "ci16_le", "sc16_be": "ci16_be", "cs8": "ci8", "fc32": "cf32_le", "complex64": "cf32_le"}
    assert {name: Overrides(name).sample_type.name for name in names} == names


def test_flags_win_over_names(tmp_path):
    recording = open_recording(write(tmp_path / "g_868M_250k.cu8"), Overrides("CI16", 2e6, 1e9))
    assert (recording.format, recording.sample_rate_hz, recording.center_frequency_hz) == ("ci16_le", 2e6, 1e9)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"format": "int16"}, "--format.*ci16"),
        ({"sample_rate_hz": 2.4}, "--rate 2.4M"),
        ({"sample_rate_hz": float("nan")}, "--rate"),
        ({"sample_rate_hz": 2e10}, "--rate"),
        ({"center_frequency_hz": 433.92}, "--center 433.92M"),
        ({"center_frequency_hz": float("nan")}, "--center"),
    ],
)
def test_implausible_flags_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        Overrides(**flags)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("a_250k_1000k.cu8", 8, "ambiguous: its name has 250k and 1000k"),
        ("a_250k.s16", 8, "ci16 for the first"),
        ("a.cu8", 8, "--rate"),
        ("a_250k.dat", 8, "--format"),
        ("a_250k.cu8", 0, "empty"),
        ("a_250k.cu8", 1, "cut off"),
    ],
)
def test_bad_files_are_explained(tmp_path, name, size, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        open_recording(write(tmp_path / name, bytes(size)))


@pytest.mark.parametrize("name", ["a.sigmf", "a.sigmf.gz", "a.cu8.zst", "a.npy"])
def test_damaged_containers_are_not_read_as_samples(tmp_path, name):
    with pytest.raises(InputError, match=r"archive|NumPy"):
        open_recording(write(tmp_path / name), Overrides("cu8", 1e6))


@pytest.mark.parametrize(
    ("create", "message"), [(lambda path: None, "does not exist"), (Path.mkdir, "folder"), (os.mkfifo, "pipe")]
)
def test_what_is_not_a_file_is_refused(tmp_path, create, message):
    create(tmp_path / "a_250k.cu8")
    with pytest.raises(InputError, match=f"cu8: .*{message}"):
        open_recording(tmp_path / "a_250k.cu8")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("format", "value", "word"),
    [("cf32", np.nan, "NaN"), ("cf32", -np.inf, "infinite"), ("cf32", 1e20, "large"), ("cf64", 1e300, "large")],
)
def test_impossible_samples_are_located(tmp_path, format, value, word):
    values = np.zeros(200, f"<f{int(format[2:]) // 8}")
    values[2 * 77 + 1] = value
    with pytest.raises(InputError, match=f"sample 77 .*{word}"):
        list(open_recording(write(tmp_path / f"a_250k.{format}", values.tobytes())).blocks(32))


def test_a_file_that_shrinks_is_an_error(tmp_path):
    recording = open_recording(write(tmp_path / "a_250k.cu8"))
    write(recording.path, bytes(8))
    with pytest.raises(InputError, match="shorter"):
        list(recording.blocks())


def test_memory_is_that_of_a_few_blocks(tmp_path):
    path = write(tmp_path / "a_250k.cs16")
    os.truncate(path, 1 << 26)
    tracemalloc.start()
    samples = sum(len(block) for block in open_recording(path).blocks())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples == 1 << 24
    assert peak_bytes < 1 << 23


def test_a_sidecar_that_was_saved_as_utf_16_is_named_and_not_passed_over(tmp_path):
    (tmp_path / "BBD_0001.C16").write_bytes(bytes(400))
    (tmp_path / "BBD_0001.TXT").write_text("sample_rate=500000\ncenter_frequency=433920000\n", "utf-16")
    with pytest.raises(InputError, match=r"BBD_0001\.TXT: is not UTF-8"):
        open_recording(tmp_path / "BBD_0001.C16", Overrides())
