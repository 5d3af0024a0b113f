"""Recognising containers, and the readers for SDRangel, GNU Radio, MATLAB, HDF5 and arrays in memory."""

import gzip
import io
import json
import pickle
import shutil
import struct
import sys
import tracemalloc
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from producers import encode, flaw_kinds, gnuradio_header, hdf5, mat, mat_7_3, meta, sdriq, write_files

from rfwarden.core.errors import InputError
from rfwarden.recordings import Annotation, Overrides, annotate, array_recording, find_recordings, open_recording
from rfwarden.recordings.containers import recognise
from rfwarden.recordings.storage import StoredFile

NOISE = (np.random.default_rng(0).normal(0, 0.1, (1200, 2)) @ [1, 1j]).astype(np.complex64)
PAIRS = NOISE.view(np.float32).reshape(-1, 2)
RATE = Overrides(sample_rate_hz=1e6)
# Written by GNU Radio 3.10.12 at 1 kS/s, with a header every 30 samples and at each tag.
GNU_RADIO = Path(__file__).with_name("gnuradio_3_10")
RAMP = (np.arange(100) + 1j * np.arange(100, 200)) / 256


def read(recording):
    return np.concatenate(list(recording.blocks(500)))


def vita_49(order=">", words=360, context=b""):
    data = encode(np.tile(NOISE, 60), ">i2")
    return b"".join(
        context + struct.pack(f"{order}IIIQ", 0x10600000 | n % 16 << 16 | words + 5, 1, 0, n) + data[: 4 * words]
        for n in range(14, 20)
    )


def lines(template):
    return "".join(template.format(i, q) for i, q in PAIRS)


NAMED = [
    ("VITA 49", vita_49()),
    ("VITA 49", vita_49("<", 2000)),
    ("VITA 49", vita_49(context=struct.pack(">4I", 0x40000004, 1, 0, 0))),
    ("text", lines("{:.6f},").encode()),
    ("text", ("Zeit in µs\r\nI;Q\r\n" + lines("{:.3e};{:.3e}\r\n").replace(".", ",")).encode("cp1252")),
    ("text", lines("{}\t{}\n").encode("utf-16")),
    ("text", lines("({:.4f}{:+.4f}j) ").encode("utf-8-sig")),
    ("JSON", json.dumps({"fs": 1e6, "iq": PAIRS.tolist()}).encode()),
    *(("pickle", pickle.dumps(NOISE, protocol)) for protocol in (2, 5)),
    ("pcap", struct.pack("<IHH", 0xA1B2C3D4, 2, 4) + bytes(99)),
    ("pcap", struct.pack(">III", 0x0A0D0D0A, 28, 0x1A2B3C4D) + bytes(99)),
    ("MIDAS Blue", b"BLUEEEEIEEEI" + bytes(500)),
    ("TDMS", b"TDSm" + struct.pack("<II", 14, 4713) + bytes(99)),
    ("ZIQ", b"ZIQ_\1\x10" + bytes(99)),
    ("RAR", b"Rar!\x1a\x07\x01\x00" + bytes(99)),
    ("Digital RF", hdf5({"rf_data": NOISE[:, None], "rf_data_index": [[0, 0]]})),
]


@pytest.mark.parametrize(("kind", "content"), NAMED, ids=[kind for kind, _ in NAMED])
def test_a_container_that_is_not_read_is_named_whatever_the_flags(tmp_path, kind, content):
    for files in ({"a.cs16": content}, {"a.bin.gz": gzip.compress(content, 1)}, {"b.sigmf-data": content}):
        with pytest.raises(InputError, match=kind):
            open_recording(write_files(tmp_path, files | {"b.sigmf-meta": meta()}), Overrides("ci16", 1e6))


def test_metadata_that_counts_a_header_locates_the_samples(tmp_path):
    files = {"a.tmp": b"BLUEEEEI".ljust(512) + NOISE.tobytes()}
    files["a.sigmf-meta"] = meta("cf32", [{"core:header_bytes": 512}], dataset="a.tmp")
    np.testing.assert_array_equal(read(open_recording(write_files(tmp_path, files))), NOISE)


def test_bare_samples_are_never_taken_for_a_container(tmp_path):
    rng, turns = np.random.default_rng(1), np.arange(5000)
    noises = [rng.normal(mean, spread, 5000) for mean in range(0, 256, 3) for spread in (0, 0.4, 1.5, 6)]
    noises += [np.tile([44, 50], 2500) + rng.normal(0, spread, 5000) for spread in (0, 0.3, 1)]  # a comma and a digit
    others = [turns, turns // 2, np.tile([16, 96, 0, 9], 1250), np.where(turns // 50 % 2, 10, 100)]
    for values in noises + others:
        for dtype in ("u1", ">i2") if len(set(values[:9])) > 1 else ("u1",):
            path = write_files(tmp_path, {"a.bin": np.round(values).astype(int).astype(dtype).tobytes()})
            assert recognise(StoredFile.whole(path)) is None, (values[:8], dtype)


@pytest.mark.parametrize(
    "content", [sdriq(NOISE, 24), gnuradio_header(9600) + NOISE.tobytes(), mat(x=NOISE), mat_7_3(x=NOISE)]
)
def test_a_header_wins_over_the_extension_and_cannot_be_contradicted(tmp_path, content):
    for files in ({"a.cs16": content}, {"a.cs16.gz": gzip.compress(content, 1)}):
        recording = open_recording(path := write_files(tmp_path, files), RATE)
        np.testing.assert_allclose(read(recording), NOISE, atol=1e-6)
    np.testing.assert_array_equal(read(open_recording(path, Overrides(recording.format, 1e6))), read(recording))
    with pytest.raises(InputError, match=r"not ci16_le\. Leave out --format"):
        open_recording(path, Overrides("cs16", 1e6))


@pytest.mark.parametrize("name", ["uhd.dat", "uhd_detached.dat", "uhd_detached.dat.hdr"])
def test_gnu_radios_own_files_with_a_retune_and_an_overflow(tmp_path, name):
    folder = shutil.copytree(GNU_RADIO, tmp_path / "copy")
    for _ in range(3):  # as it is, with our sidecar, and with that written again
        recording = open_recording(folder / name)
        np.testing.assert_array_equal(read(recording), RAMP)
        assert [recording.center_at(n) for n in (0, 39, 40, 99)] == [433.92e6, 433.92e6, 868e6, 868e6]
        assert (recording.sample_rate_hz, recording.gaps, recording.span_s) == (1e3, [80], pytest.approx(1.1))
        annotate(recording, [Annotation(50, 10, -100, 100)])
    assert open_recording(folder / name).annotations[0].high_offset_hz == 100
    assert len(find_recordings(folder).recordings) == 4


def test_gnu_radios_other_tags_and_types():
    recording = open_recording(GNU_RADIO / "extra.dat")
    np.testing.assert_array_equal(read(recording), RAMP)
    assert (recording.center_at(39), recording.center_at(40), recording.flaws) == (None, 2.44e9, ())
    assert read(open_recording(GNU_RADIO / "short.dat"))[1] * 32768 == 2 + 3j


@pytest.mark.parametrize(("length", "samples"), [(171 + 80, 10), (171 + 240 + 100, 30)])
def test_a_cut_off_gnu_radio_file(tmp_path, length, samples):
    recording = open_recording(write_files(tmp_path, {"a.dat": (GNU_RADIO / "uhd.dat").read_bytes()[:length]}))
    assert (recording.samples, flaw_kinds(recording)) == (samples, ["cut off"])


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": NOISE, "taps": NOISE[:64]},
        {"x": NOISE[None].astype("c16")},
        {"x": PAIRS},
        {"x": PAIRS.T},
        {"I": NOISE.real, "Q": NOISE.imag},
    ],
    ids=["complex", "row", "columns", "rows", "planes"],
)
def test_each_shape_in_each_container(tmp_path, arrays):
    for content in (mat(**arrays), mat(True, **arrays), mat_7_3(**arrays), hdf5(arrays, compression="gzip")):
        recording = open_recording(write_files(tmp_path, {"a.bin": content}), RATE)
        np.testing.assert_array_equal(read(recording), NOISE)
        np.testing.assert_array_equal(read(recording.part(700, 703)), NOISE[700:703])


def test_a_big_endian_double_that_matlab_stored_in_narrower_types(tmp_path):
    def element(kind, data):
        return struct.pack(">II", kind, len(data)) + data + bytes(-len(data) % 8)

    real, imaginary = np.arange(301) % 200, -np.arange(301)
    matrix = element(6, struct.pack(">II", 0x806, 0)) + element(5, struct.pack(">ii", 1, 301)) + b"\0\1\0\1x\0\0\0"
    matrix += element(2, real.astype("u1").tobytes()) + element(3, imaginary.astype(">i2").tobytes())
    content = b"MATLAB 5.0 MAT-file".ljust(124) + b"\1\0MI" + element(14, matrix)
    expected = scipy.io.loadmat(io.BytesIO(content))["x"][0]
    np.testing.assert_array_equal(read(open_recording(write_files(tmp_path, {"a.mat": content}), RATE)), expected)


def test_a_real_vector_is_read_as_the_format_says(tmp_path):
    path = write_files(tmp_path, {"a.mat": mat(x=PAIRS.ravel())})
    np.testing.assert_array_equal(read(open_recording(path, Overrides("cf32", 1e6))), NOISE)
    np.testing.assert_array_equal(read(open_recording(path, Overrides("rf32", 1e6))), PAIRS.ravel())


def test_a_centre_in_megahertz_is_left_unknown(tmp_path):
    recording = open_recording(write_files(tmp_path, {"a.mat": mat(x=NOISE, fs=20e6, fc=2437)}))
    assert (recording.center_frequency_hz, flaw_kinds(recording)) == (None, ["centre"])


REFUSED = [
    ("a.sdriq", b"\1" + sdriq(NOISE, 16)[1:], "rescuesdriq"),
    ("a.dat", gnuradio_header(8) + bytes(8) + gnuradio_header(8, rate_hz=1e6) + bytes(8), "changes its sample rate"),
    ("a.dat", gnuradio_header(8) + NOISE.tobytes(), "header at byte 179 that is damaged"),
    ("a.dat", gnuradio_header(64, size=64) + bytes(64), "vectors of 16 numbers"),
    ("a.mat", mat(rx=NOISE, tx=NOISE), r"one clear run of samples: it holds rx \(1, 1200\), tx"),
    ("a.mat", mat(x=NOISE.reshape(4, -1)), "one clear run"),
    ("a.mat", mat(h=NOISE[:300], x=NOISE.real), "one clear run"),
    ("a.mat", mat(h=NOISE, capture={"iq": np.tile(NOISE, 9)}), "capture, a struct"),
    ("a.mat", mat(x=NOISE.real), "--format rf32 for the first"),
    ("a.mat", mat(fs=1e6), "no array of over 256"),
    ("a.mat", mat(x=NOISE, fs=1e6, sample_rate=2e6), r"rate is ambiguous: it states 1e\+06 and 2e\+06"),
    ("a.mat", mat(x=NOISE, fs=20), "20, is not between"),
    ("a.mat", mat(True, x=NOISE)[:-9], "cut off"),
    ("a.mat", mat(True, x=NOISE, fs=1e6).replace(mat(True, x=NOISE)[-4:], b"oops"), "damaged"),
    ("a.mat", NOISE.tobytes(), "version 5 to 7.3"),
    ("a.h5", hdf5({"x": NOISE})[:-9], "cut off"),
    ("a.h5", hdf5({"x": np.arange(999)}), "holds int64, which is not a sample type"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[each[2] for each in REFUSED])
def test_refusals(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(open_recording(write_files(tmp_path, {name: content})))


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_hdf5_reads_no_other_file(tmp_path, way):
    other = str(write_files(tmp_path, {"other": NOISE.tobytes() if way == "storage" else hdf5({"x": NOISE})}))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if way == "link":
            file["x"], file["y"] = h5py.ExternalLink(other, "x"), h5py.SoftLink("/x")
        elif way == "storage":
            file.create_dataset("x", NOISE.shape, "c8", external=other)
        else:
            layout = h5py.VirtualLayout(NOISE.shape, "c8")
            layout[:] = h5py.VirtualSource(other, "x", NOISE.shape)
            file.create_virtual_dataset("x", layout)
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(file["x"], NOISE)
    with pytest.raises(InputError, match="no array" if way == "link" else "stored in other files"):
        open_recording(tmp_path / "a.h5", RATE)


def test_without_h5py_the_extra_is_named(tmp_path, monkeypatch):
    path = write_files(tmp_path, {"a.h5": hdf5({"x": NOISE})})
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"pip install 'rfwarden\[hdf5\]'"):
        open_recording(path, RATE)


LIMITS = [
    ("gnuradio.MAX_HEADERS", "a.dat", (gnuradio_header(8) + bytes(8)) * 4, "over 2 GNU Radio headers"),
    ("matlab.MAX_ARRAYS", "a.mat", mat(a=1, b=2, c=3, x=NOISE), "over 2 variables"),
    ("hdf5.MAX_ARRAYS", "a.h5", hdf5({"a": 1, "b": 2, "x": NOISE}), "over 2 HDF5 objects"),
    ("hdf5.MAX_CHUNK_BYTES", "a.h5", hdf5({"x": NOISE}, chunks=True), "chunks of over"),
    ("hdf5.MAX_COMPRESSED_BYTES", "a.h5.gz", gzip.compress(hdf5({"x": NOISE})), "Unpack it"),
    ("storage.FREE_EXPANSION_BYTES", "a.mat", mat(True, x=np.zeros(1 << 16, "c8")), "expands more than"),
]


@pytest.mark.parametrize(("limit", "name", "content", "message"), LIMITS, ids=[each[0] for each in LIMITS])
def test_limits(tmp_path, monkeypatch, limit, name, content, message):
    monkeypatch.setattr(f"rfwarden.recordings.{limit}", 2)
    with pytest.raises(InputError, match=message):
        open_recording(write_files(tmp_path, {name: content}), RATE)


def test_an_hdf5_array_that_was_never_written_is_refused_at_once(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (1 << 40,), "c8", chunks=(1024,))
    with pytest.raises(InputError, match="expands more than"):
        open_recording(tmp_path / "a.h5", RATE)


@pytest.mark.parametrize("write", [lambda x: mat(True, x=x), lambda x: hdf5({"x": x})], ids=["MATLAB", "HDF5"])
def test_an_array_is_read_in_the_memory_of_a_few_blocks(tmp_path, write):
    path = write_files(tmp_path, {"a.bin": write(np.tile(NOISE, 1000))})
    tracemalloc.start()
    samples = sum(len(block) for block in open_recording(path, RATE).blocks(1 << 14))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples == 1_200_000 and peak_bytes < 8 * samples / 3


SEEDS = [
    sdriq(NOISE[:99], 24),
    (GNU_RADIO / "extra.dat").read_bytes(),
    mat(fs=1e6, x=NOISE[:300]),
    mat(True, fs=1e6, x=PAIRS[:300]),
    mat_7_3(x=NOISE[:300], fs=1e6),
    hdf5({"a/x": NOISE[:300]}, {"fs": 1e6}),
]


@pytest.mark.filterwarnings("error")
@settings(suppress_health_check=list(HealthCheck), max_examples=250, derandomize=True, database=None, deadline=None)
@given(
    seed=st.integers(0, len(SEEDS) - 1),
    changes=st.dictionaries(st.integers(0, 3000), st.binary(min_size=1, max_size=4), max_size=3),
    cut=st.none() | st.integers(1, 3000),
)
def test_any_bytes_give_a_recording_or_a_clear_error(tmp_path, seed, changes, cut):
    content = bytearray(SEEDS[seed][:cut])
    for place, new in changes.items():
        content[place % len(content) : place % len(content) + len(new)] = new
    with suppress(InputError):
        recording = open_recording(write_files(tmp_path, {"a.bin": content}))
        assert len(read(recording)) == recording.samples


@pytest.mark.parametrize(
    "array",
    [NOISE.copy(), NOISE.astype(">c16")[None], np.repeat(NOISE, 2)[::2], np.asfortranarray(PAIRS), NOISE.tolist()],
)
def test_an_array_in_memory_is_read_and_left_alone(array):
    recording = array_recording(array, RATE)
    next(recording.blocks())[:] = 0
    np.testing.assert_array_equal(read(recording), NOISE)
    np.testing.assert_array_equal(read(recording.part(5, 9)), NOISE[5:9])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("array", [PAIRS, PAIRS.T, PAIRS.T[None].astype(">f8")], ids=["columns", "rows", "big-endian"])
def test_i_and_q_may_be_rows_or_columns_in_memory_and_in_a_npy_file(tmp_path, array, order):
    np.save(tmp_path / "a.npy", array := np.array(array, order=order))
    for recording in (array_recording(array, RATE), open_recording(tmp_path / "a.npy", RATE)):
        np.testing.assert_array_equal(read(recording), NOISE)
        np.testing.assert_array_equal(read(recording.part(700, 703)), NOISE[700:703])


def test_a_flat_array_in_memory_needs_its_format():
    np.testing.assert_array_equal(read(array_recording(PAIRS.ravel(), Overrides("cf32", 1e6))), NOISE)
    for array, overrides, message in [
        (PAIRS.ravel(), RATE, "format='rf32'"),
        (NOISE, Overrides("ci16", 1e6), "Leave out format="),
        (NOISE, Overrides(), "sample_rate_hz="),
        (NOISE[:0], RATE, "no samples"),
        (NOISE.reshape(4, -1), RATE, "not one run"),
    ]:
        with pytest.raises(InputError, match=message):
            array_recording(array, overrides)
