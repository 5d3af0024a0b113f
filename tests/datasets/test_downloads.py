"""RadioML 2018, DroneDetect, DroneRF and RFUAV, in their archives and unpacked."""

import gzip
import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from producers import write_files, zipped
from research_files import drone_detect, drone_rf, needs_libarchive, noise, radioml, radioml_arrays, rar, rfuav

from rfwarden.core.errors import InputError
from rfwarden.datasets.downloads import IndexedGzip
from rfwarden.datasets.labelled import read_labelled
from rfwarden.recordings import Overrides, open_recording


def read(path, part):
    return {item.labels[0]: item.recording for item in read_labelled(path, Overrides(), part=part)}


def samples(recording):
    return np.concatenate(list(recording.blocks(250)))


def everything(path):
    items = [item for part in ("train", "test") for item in read_labelled(path, Overrides(), part=part)]
    return [item.recording.content_hash() for item in items]


def packed(files):
    return pytest.param(files, marks=needs_libarchive)


@pytest.mark.parametrize(
    "files", [drone_detect(), {"a.zip": zipped(drone_detect())}, drone_detect() | {"a.zip": zipped(drone_detect())}]
)
def test_drone_detect_tests_each_last_repeat(tmp_path, files):
    write_files(tmp_path, files)
    tested = read(tmp_path, "test")
    assert list(tested) == ["dji-air-2s", "dji-mavic-pro-2"]
    for drone, recording in enumerate(tested.values()):
        assert (recording.sample_rate_hz, recording.center_frequency_hz) == (60e6, 2.4375e9)
        np.testing.assert_array_equal(samples(recording), noise(drone, 4))
    assert len(set(hashes := everything(tmp_path))) == len(hashes) == 10


@pytest.mark.parametrize(
    "files", [drone_rf(), packed(drone_rf(packed=True)), packed({"f4c2b4n755-1.zip": zipped(drone_rf(packed=True))})]
)
def test_drone_rf_keeps_the_halves_of_a_segment_together(tmp_path, monkeypatch, files):
    monkeypatch.setattr("rfwarden.datasets.drone_sets._TEXT_BYTES", 1001)
    write_files(tmp_path, files)
    recording = read(tmp_path, "test")["parrot-bebop"]
    assert (recording.sample_rate_hz, recording.is_real, recording.gaps) == (40e6, True, [600])
    np.testing.assert_array_equal(samples(recording), np.concatenate((noise(0, 12), noise(0, 62))).real)
    np.testing.assert_array_equal(samples(recording.part(700, 705)), noise(0, 62)[100:105].real)
    assert len(set(hashes := everything(tmp_path))) == len(hashes) == 10


@pytest.mark.parametrize(
    "files",
    [
        rfuav(),
        {f"RFUAV/{k}": v for k, v in rfuav().items()},
        packed(rfuav(packed=True)),
        packed(rfuav() | rfuav(packed=True)),
    ],
)
def test_rfuav_keeps_the_slices_of_a_pack_together(tmp_path, files):
    write_files(tmp_path, files)
    tested = read(tmp_path, "test")
    assert list(tested) == ["DJI MINI3", "FUTABA T14SG"]
    recording = tested["DJI MINI3"]
    assert (recording.sample_rate_hz, recording.center_frequency_hz, recording.gaps) == (100e6, 2.45e9, [])
    slices = [samples(item.recording) for item in read_labelled(tmp_path, Overrides(), part="test")]
    np.testing.assert_array_equal(np.concatenate(slices[:2]), noise(1, 4))
    assert len(set(hashes := everything(tmp_path))) == len(hashes) == 20


@pytest.mark.parametrize(("files", "suffix"), [(rfuav(), ".iq"), (drone_detect(), ".dat")])
def test_a_file_has_one_hash_in_its_set_and_alone_and_with_flags_all_are_read(tmp_path, files, suffix):
    write_files(tmp_path, files)
    flags = Overrides("cf32", 60e6)
    alone = sorted(open_recording(path, flags).content_hash() for path in tmp_path.rglob(f"*{suffix}"))
    assert sorted(everything(tmp_path)) == alone  # or a privacy ledger would give the samples a second budget
    assert sorted(item.recording.content_hash() for item in read_labelled(tmp_path, flags, part="test")) == alone


def test_a_drone_with_one_recording_is_named_and_not_tested(tmp_path, caplog):
    write_files(tmp_path, {k: v for k, v in rfuav().items() if "DJI" in k or "pack1" in k})
    assert (len(read(tmp_path, "train")), list(read(tmp_path, "test"))) == (2, ["DJI MINI3"])
    assert "second capture: FUTABA T14SG" in caplog.text


def test_a_users_own_split_or_mixture_is_read_whole(tmp_path):
    write_files(tmp_path / "test", rfuav())
    assert len(read_labelled(tmp_path / "test", Overrides(), part="test")) == 20
    write_files(tmp_path / "mixed", rfuav() | {"bell/a_250k.cf32": noise(0, 0).tobytes()})
    assert len(read_labelled(tmp_path / "mixed", Overrides())) == 21


@pytest.mark.parametrize("is_packed", [False, True])
def test_radioml_trains_on_each_cells_first_frames_and_tests_its_last(tmp_path, is_packed):
    write_files(tmp_path, radioml(is_packed))
    tested, x = read_labelled(tmp_path, Overrides(), part="test"), radioml_arrays()["X"]
    found = [(*item.labels, item.recording.snr_db, item.recording.number) for item in tested]
    assert found == [("bpsk", 20, 4), ("bpsk", 30, 9), ("fm", 20, 14), ("fm", 30, 19)]
    np.testing.assert_array_equal(samples(tested[2].recording), x[14] @ [1, 1j])
    assert len(set(hashes := everything(tmp_path))) == len(hashes) == 20


def test_a_frame_is_one_burst_even_if_it_is_nearly_a_carrier(tmp_path):
    write_files(tmp_path, radioml())
    for item in read_labelled(tmp_path, Overrides())[8:]:
        segment = item.recording.as_burst()
        assert segment.noise_power == pytest.approx(1, rel=0.5) and item.region_of(segment.burst) == 0
        assert segment.burst.snr_db == pytest.approx(item.recording.snr_db + 6, abs=2)


def test_a_large_radioml_is_thinned_and_says_so(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("rfwarden.datasets.radioml.MOST_EACH", 5)
    path = tmp_path / "renamed.h5"
    write_files(tmp_path, {path.name: list(radioml(Z=np.zeros((20, 1))).values())[1]})
    parts = [read_labelled(path, Overrides(), part=part) for part in ("train", "test")]
    assert [[item.recording.number for item in part] for part in parts] == [[0, 1, 2, 3, 10, 11, 12, 13], [9, 19]]
    assert "using 5 frames" in caplog.text


def test_a_gzip_file_is_read_anywhere_from_a_state_nearby(tmp_path, monkeypatch):
    monkeypatch.setattr(IndexedGzip, "STEP_BYTES", 30_000)
    content = np.random.default_rng(0).bytes(600_000)
    indexed = IndexedGzip(tmp_path, file := io.BytesIO(gzip.compress(content, 1)))
    indexed.verify()
    file.getbuffer()[:100_000] = bytes(100_000)
    for position in (599_990, 300_000, 299_999, 450_001):
        assert indexed.read(position, 1) == content[position : position + 1]


def changed(files, change):
    name = max(files)
    return files | {name: change(files[name])}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.zip": zipped(drone_detect())[:9000]}, "cut off. Finish"),
        (changed(drone_detect(), lambda old: old[:-3]), "MAV_1010_04.dat: is cut off"),
        (drone_detect() | {"a.cu8": b"xx"}, "other recordings, such as a.cu8"),
        (drone_detect() | drone_rf(), "holds DroneDetect and DroneRF"),
        (changed(drone_rf(), lambda old: old.replace(b",", b";")), "not one row of numbers"),
        (changed(drone_rf(), lambda old: old.replace(b",", b",,", 1)), "not one row of numbers"),
        (changed(drone_rf(), lambda old: old + old), "not one row of numbers"),
        (radioml(Y=np.zeros((20, 24))), "does not mark one class"),
        (radioml(Y=np.zeros((20, 11))), "no arrays X"),
        (radioml(Z=np.full((20, 1), np.nan)), "SNR in Z"),
        (changed(radioml(True), lambda old: old[:-99]), "cut off"),
        (changed(radioml(True), lambda old: old[:-8] + bytes(8)), "damaged"),
        pytest.param(
            changed(rfuav(packed=True), lambda old: old[:-999]), "RAR archive that is cut", marks=needs_libarchive
        ),
        pytest.param({"a.rar": rar({str(n): b"x" for n in range(1001)})}, "over 1000 files", marks=needs_libarchive),
    ],
)
def test_refusals(tmp_path, files, message):
    write_files(tmp_path, files)
    with pytest.raises(InputError, match=message):
        everything(tmp_path)


def test_without_libarchive_the_remedy_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("rfwarden.datasets.rar._library", lambda: None)
    write_files(tmp_path, rfuav(packed=True))
    with pytest.raises(InputError, match="apt install libarchive13, or unpack"):
        everything(tmp_path)


def last(files, count):
    return dict(list(files.items())[-count:])


SEEDS = [
    {"a.zip": zipped(last(drone_detect(), 2))},
    last(drone_rf(), 2),
    last(drone_rf(packed=True), 1),
    last(rfuav(packed=True), 1),
    radioml(),
    radioml(True),
]


@settings(suppress_health_check=list(HealthCheck), max_examples=80, derandomize=True, database=None, deadline=None)
@given(
    seed=st.integers(0, len(SEEDS) - 1),
    changes=st.dictionaries(st.integers(-300, 1500), st.integers(0, 255), min_size=1, max_size=3),
)
def test_any_damaged_download_is_read_or_refused(tmp_path, seed, changes):
    name, content = list(SEEDS[seed].items())[-1]
    damaged = bytearray(content)
    for place, byte in changes.items():
        damaged[place] = byte
    write_files(tmp_path / str(seed), SEEDS[seed] | {name: damaged})
    with suppress(InputError):
        for recording in read(tmp_path / str(seed), "train").values():
            assert len(samples(recording)) == recording.samples
