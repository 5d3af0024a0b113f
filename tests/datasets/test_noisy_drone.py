import os
from collections import Counter

import numpy as np
import pytest
import torch
from noisy_drone_files import NUMBERS, planes, write_v1, write_v2

from rfwarden.core.errors import InputError
from rfwarden.datasets.noisy_drone import find_noisy_drone
from rfwarden.recordings import Overrides, open_recording, write_sigmf

SAMPLES = (np.random.default_rng(0).normal(size=(70, 40, 2)) @ [1, 1j]).astype(np.complex64)
WINDOWS = [(list(NUMBERS)[n % 7], (-20, 30)[n % 2], samples) for n, samples in enumerate(SAMPLES)]
TESTED = [11, 12, 21, 22, 23, 27, 28, 30, 31, 32, 47, 48, 52, 57]  # published figures depend on this staying as it is


def everything(path):
    both = [*find_noisy_drone(path).read("train"), *find_noisy_drone(path).read("test")]
    return sorted(both, key=lambda each: each[1].number)


def interleaved(folder, windows):
    """A view into a larger storage, as slicing and moving an axis leave it."""
    padded = torch.view_as_real(torch.tensor(np.concatenate((SAMPLES[:3], SAMPLES))))
    return write_v1(folder, windows, x_iq=padded[3:].moveaxis(2, 1))


@pytest.mark.parametrize("write", [write_v1, write_v2, interleaved])
def test_each_window_has_its_samples_label_and_snr(tmp_path, write):
    write(tmp_path / "archive/drone_RF_data", WINDOWS)
    for (label, window), (truth, snr_db, samples) in zip(everything(tmp_path), WINDOWS, strict=True):
        assert (label, window.snr_db, window.sample_rate_hz) == (truth, snr_db, 14e6)
        np.testing.assert_array_equal(np.concatenate(list(window.blocks(16))), samples)
    np.testing.assert_array_equal(next(window.part(5, 30).part(2, 9).blocks()), samples[7:14])
    copy = open_recording(write_sigmf(tmp_path / "copy", samples, 14e6), Overrides())
    assert window.content_hash() == copy.content_hash()


def test_a_fifth_of_each_class_and_snr_is_tested_in_either_layout(tmp_path):
    v1, v2 = (find_noisy_drone(w(tmp_path / w.__name__, WINDOWS)).read("test") for w in (write_v1, write_v2))
    assert list(Counter((label, window.snr_db) for label, window in v1).values()) == [1] * 14
    assert [window.number for _, window in v1] == [window.number for _, window in v2] == TESTED


def test_the_sets_own_table_numbers_the_classes(tmp_path):
    table = write_v1(tmp_path, WINDOWS) / "class_stats.csv"
    table.write_text("\ufeff" + table.read_text().replace("DJI,0", "DJI,4").replace("Noise,4", "Noise,0"), "utf-8")
    assert everything(tmp_path)[0][0] == "noise"
    table.write_text(",class\n0,Parrot")
    with pytest.raises(InputError, match="may hold DJI, FutabaT14"):
        everything(tmp_path)


@pytest.mark.parametrize("protocol", [2, 4])
def test_code_in_a_file_is_refused_and_not_run(tmp_path, protocol):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"x_iq": planes(SAMPLES), "y": Trap()}, tmp_path / "dataset.pt", pickle_protocol=protocol)
    with pytest.raises(InputError, match=r"a reference to \w+\.mkdir.*Nothing in it was run"):
        everything(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"x_iq": torch.zeros(70, 40, 2)}, "no tensor x_iq of floats"),
        ({"y": torch.zeros(69)}, "no tensor y"),
        ({"y": torch.full((70,), 7)}, "window 0 has class 7"),
        ({"snr": torch.full((70,), np.nan)}, "at nan dB"),
        ({"x_iq": torch.full((70, 2, 40), np.nan)}, "window 0 has a sample that is NaN"),
        ({"x_iq": torch.zeros(1).expand(70, 2, 1 << 30)}, "over 256 MiB"),
        ({"x_iq": torch.zeros(1).expand(1 << 30, 2, 1)}, "over 2,000,000 windows"),
        ({"note": "x" * (1 << 20)}, "index is over 1 MiB"),
    ],
)
def test_another_layout_is_refused(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        everything(write_v1(tmp_path, WINDOWS, **changes))[0][1].content_hash()


def test_a_stray_file_does_not_hide_folders_of_labels(tmp_path):
    (tmp_path / "bell").mkdir()
    (tmp_path / "dataset.pt").touch()
    assert find_noisy_drone(tmp_path) is None


def test_half_a_download_is_refused(tmp_path):
    os.truncate(write_v1(tmp_path, WINDOWS) / "dataset.pt", 9000)
    with pytest.raises(InputError, match="is incomplete"):
        everything(tmp_path)


def test_a_name_that_its_file_contradicts_is_refused(tmp_path):
    write_v2(tmp_path, WINDOWS[:1])
    next(tmp_path.iterdir()).rename(tmp_path / "IQdata_sample0_target3_snr-20.pt")
    with pytest.raises(InputError, match="another y than its name"):
        everything(tmp_path)[0][1].content_hash()
