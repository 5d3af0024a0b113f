import numpy as np
import pytest
from producers import encode, write_files

from rfwarden.core.errors import InputError
from rfwarden.recordings import Overrides, open_recording

TYPES = {
    "cu8": "u1",
    "ci8": "i1",
    "cu16_le": "<u2",
    "ci16_le": "<i2",
    "ci16_be": ">i2",
    "cf32_le": "<f4",
    "cf64_le": "<f8",
}
NOISE = np.random.default_rng(0).normal(size=(4096, 2)) @ [1, 1j]
TURNS = np.arange(4096)


def clipped(samples):
    top = 0.996092  # rounds to the highest count of 8 bits, signed or not
    return np.clip(samples.real, -1, top) + 1j * np.clip(samples.imag, -1, top)


SIGNALS = {
    "faint noise": 0.004 * NOISE,
    "clipped noise": clipped(6 * NOISE),
    "noise on a DC offset": 0.02 * NOISE + 0.4,
    "8-bit counts": np.round(4 * NOISE) / 128,
    "slow tone": 0.5 * np.exp(0.003j * TURNS),
    "full tone": 0.99 * np.exp(0.7j * TURNS),
    "keyed, no Q": 0.4 * (TURNS // 50 % 2),
    "QPSK": 0.5 * (np.sign(NOISE.real) + 1j * np.sign(NOISE.imag)),
    "decaying pulse": 0.9 * np.exp((0.3j - 0.05) * TURNS),
}


@pytest.mark.parametrize("true", TYPES)
def test_a_wrong_type_is_refused_with_the_right_one(tmp_path, true):
    path = write_files(tmp_path, {"a_250k.bin": encode(0.03 * NOISE, TYPES[true])})
    for stated in TYPES.keys() - {true}:
        with pytest.raises(InputError, match=f"cannot be {stated}.*Give --format {true}"):
            open_recording(path, Overrides(stated))


@pytest.mark.parametrize("signal", SIGNALS)
def test_odd_signals_of_the_right_type_are_read(tmp_path, signal):
    for name, dtype in TYPES.items():
        path = write_files(tmp_path, {"a_250k.bin": encode(SIGNALS[signal], dtype)})
        assert open_recording(path, Overrides(name)).samples == 4096


def test_a_flag_that_agrees_with_the_file_is_believed(tmp_path):
    path = write_files(tmp_path, {"a_250k.cu8": encode(0.03 * NOISE, "i1")})
    assert open_recording(path, Overrides("cu8")).format == "cu8"


@pytest.mark.parametrize(
    "signal",
    [
        0.5 * np.sign(NOISE.real[TURNS // 8]) + 0.01 * NOISE,
        0.5 * (NOISE.real[TURNS // 40] > 0) + 0.01 * NOISE,
        0.99 * np.exp(0.0007j * TURNS + 0.8j) + 0.002 * NOISE,
    ],
    ids=["BPSK at the centre", "OOK at the centre", "a carrier just off it"],
)
def test_slow_signals_and_a_quiet_q_are_read(tmp_path, signal):
    for name, dtype in TYPES.items():
        path = write_files(tmp_path, {"a_250k.bin": encode(signal, dtype)})
        assert open_recording(path, Overrides(name)).samples == 4096


def test_8_bit_counts_that_were_scaled_up_and_corrected_are_read(tmp_path):
    signal = np.round(30 * NOISE) / 128 + NOISE[::-1] / 8192
    assert open_recording(write_files(tmp_path, {"a_250k.cs16": encode(signal, "<i2")})).format == "ci16_le"
