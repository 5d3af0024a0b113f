"""Compressed files, archives, arrays and sidecars: what is refused, and the limits."""

import bz2
import gzip
import lzma
import os
import re
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
import sigmf
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from producers import encode, forms_that_need_no_flags, meta, npy, tar, wav, write_files, zipped

from rfwarden.core.errors import InputError
from rfwarden.recordings import Annotation, Overrides, annotate, containers, open_recording, write_sigmf
from rfwarden.recordings.precedence import NO_OVERRIDES
from rfwarden.recordings.recording import Description, Header
from rfwarden.recordings.sample_types import SIGMF_TYPES
from rfwarden.recordings.sigmf import MAX_METADATA_BYTES

NOISE = (np.random.default_rng(0).normal(0, 0.1, (1200, 2)) @ [1, 1j]).astype(np.complex64)
PAIR = {"a/a.sigmf-meta": meta("cf32_le"), "a/a.sigmf-data": NOISE.tobytes()}
PACKERS = {"gz": gzip.compress, "xz": lzma.compress, "bz2": bz2.compress, "zst": zstandard.compress}
FORMS = forms_that_need_no_flags(NOISE)


def read(recording):
    return np.concatenate(list(recording.blocks(500)))


@pytest.mark.parametrize("files", FORMS, ids=lambda files: next(iter(files)))
def test_every_form_gives_the_samples_and_is_annotated_or_left_alone(tmp_path, files):
    recording = open_recording(write_files(tmp_path, files))
    np.testing.assert_allclose(read(recording), NOISE, atol=0.006)
    np.testing.assert_array_equal(read(recording.part(990, 1010)), read(recording)[990:1010])
    try:
        annotate(recording, [Annotation(5, 10, -1e3, 1e3, "x")])
    except InputError as error:
        assert re.search("compressed or an archive|where an array lies|12-bit", error.cause)
        assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files
    else:
        again = open_recording(recording.path)
        assert (again.content_hash(), again.segments) == (recording.content_hash(), recording.segments)
        assert again.annotations == (Annotation(5, 10, -1e3, 1e3, "x", "rfwarden"),)


@pytest.mark.parametrize(("channels", "flags"), [(2, {"channel": 0}), (1, {"swap_iq": True})])
def test_what_sigmf_cannot_state_is_not_annotated(pair, channels, flags):
    before = (path := pair(num_channels=channels)).read_bytes()
    with pytest.raises(InputError, match="cannot be annotated"):
        annotate(open_recording(path, Overrides(**flags)), [])
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["b.sigmf", "b.sigmf.gz", "b.sigmf.xz", "b.sigmf.zip"])
def test_the_sigmf_librarys_archives(tmp_path, name):
    path = write_sigmf(tmp_path / "a", NOISE, 1e6, 1e9, [Annotation(5, 10, label="é")])
    sigmf.fromfile(path).tofile(tmp_path / name)
    ours, theirs = open_recording(path), open_recording(tmp_path / name)
    assert (theirs.content_hash(), theirs.annotations) == (ours.content_hash(), ours.annotations)


def check_every_cut(tmp_path, name, content, overrides=NO_OVERRIDES):
    """Each cut gives the first samples and a warning, or an error. Returns the number of samples at each length."""
    counts = []
    for length in [*range(600, len(content), 397), len(content) - 1]:
        try:
            recording = open_recording(write_files(tmp_path, {name: content[:length]}), overrides)
        except InputError as error:
            assert "cut off" in error.cause
            counts.append(0)
        else:
            assert [flaw.kind for flaw in recording.flaws] == ["cut off"], length
            np.testing.assert_array_equal(read(recording), NOISE[: recording.samples])
            counts.append(recording.samples)
    assert counts == sorted(counts)
    return counts


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_cut_off_stream_gives_all_that_can_be_decoded(tmp_path, suffix):
    content = b"".join(PACKERS[suffix](part.tobytes()) for part in np.split(NOISE, 4))
    counts = check_every_cut(tmp_path, f"a_250k.cf32.{suffix}", content)
    assert counts[-1] >= 900 and counts[len(counts) // 2] >= 300


def test_a_cut_off_array(tmp_path):
    assert check_every_cut(tmp_path, "a_250k.npy", npy(NOISE))[-1] == len(NOISE) - 1


@pytest.mark.parametrize("order", [1, -1], ids=["metadata first", "samples first"])
@pytest.mark.parametrize(
    ("name", "pack"),
    [("a.sigmf", tar), ("a.sigmf.gz", lambda files: gzip.compress(tar(files))), ("a.sigmf.zip", zipped)],
)
def test_a_cut_off_archive(tmp_path, name, pack, order):
    content = pack(dict(list(PAIR.items())[::order]))
    counts = check_every_cut(tmp_path, name, content, Overrides("cf32", 250e3) if order < 0 else NO_OVERRIDES)
    assert counts[-1] == len(NOISE) and len(set(counts)) > 10


def test_a_damaged_stream_is_not_taken_for_a_cut_off_one(tmp_path):
    content = bytearray(gzip.compress(NOISE.tobytes()))
    content[5000] ^= 1
    with pytest.raises(InputError, match="damaged"):
        open_recording(write_files(tmp_path, {"a_250k.cf32.gz": content}))


def test_a_second_array_is_not_passed_over_in_silence(tmp_path):
    (flaw,) = open_recording(write_files(tmp_path, {"a_250k.npy": npy(NOISE) * 2})).flaws
    assert flaw.kind == "extra bytes"


@pytest.mark.parametrize("content", [npy(NOISE), wav(NOISE.tobytes(), 32, 3)], ids=["npy", "wav"])
def test_a_header_is_found_under_any_extension(tmp_path, content):
    np.testing.assert_array_equal(read(open_recording(write_files(tmp_path, {"a_250k.cf32": content}))), NOISE)


@pytest.mark.parametrize("name", ["a.new", "a.new.gz", "a.cu8"])
def test_a_new_format_needs_only_a_reader_and_a_row_in_the_table(tmp_path, monkeypatch, name):
    def read_header(stored, type_is_stated):
        return Header(Description("header", SIGMF_TYPES["cf32"], 250e3), [(4, stored.size - 4)])

    monkeypatch.setattr(containers, "CONTAINERS", [containers.Container("New", b"NEW!", ".new", read_header)])
    content = b"NEW!" + NOISE.tobytes()
    path = write_files(tmp_path, {name: gzip.compress(content) if name.endswith(".gz") else content})
    np.testing.assert_array_equal(read(open_recording(path)), NOISE)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.sigmf": tar(dict(reversed(PAIR.items())))[:5000]}, "cut off before its metadata.*--format"),
        ({"a.sigmf": tar(PAIR | {"b.sigmf-meta": meta()})}, "2 SigMF recordings.*Unpack"),
        ({"a.sigmf": tar({"a.sigmf-meta": meta()})}, "a.sigmf-data is not in the archive"),
        ({"a.zip": zipped({"a.cu8": b"xx"})}, "0 SigMF recordings.*Unpack"),
        ({"a.sigmf.zip": zipped({str(n): b"" for n in range(1001)})}, "over 1000 files"),
        ({"a_250k.npy": npy(np.array([{}], object))}, "array of object"),
        ({"a_250k.npy": npy(np.zeros((3, 50), np.float32))}, r"shape \(3, 50\)"),
        ({"a_250k.npy": npy(np.zeros((2, 50), np.float32))[:-8]}, "all of I before any of Q"),
        ({"a_250k.npy": npy(NOISE.reshape(-1, 2))}, "not one run"),
        *(({"a_250k.cu8": pack(NOISE.tobytes())}, f"not bare samples. Add .{end}") for end, pack in PACKERS.items()),
        ({"a_250k.cf32": b"\x89HDF\r\n\x1a\n" + NOISE.tobytes()}, "HDF5 file that is cut off"),
        ({"a.C16": bytes(8), "a.TXT": b"sample_rate=2,4"}, "a.TXT: has a wrong sample_rate.*hertz"),
        ({"a.iq": bytes(8), "a.xml": b"<SignalHoundIQFile>"}, "a.xml: is not plain, valid XML"),
        ({"a.iq": bytes(8), "a.xml": b'<!DOCTYPE a [<!ENTITY b "c">]><SignalHoundIQFile/>'}, "not plain"),
        ({"a.iq": bytes(8), "a.xml": b"<SignalHoundIQFile><DataType/></SignalHoundIQFile>"}, "Use Complex Float or"),
    ],
)
def test_refusals(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        open_recording(write_files(tmp_path, files))


@pytest.mark.parametrize("suffix", [*PACKERS, "zip"])
def test_expansion_is_limited(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("rfwarden.recordings.storage.FREE_EXPANSION_BYTES", 1000)
    zeros = bytes(1 << 21)
    content = zipped(PAIR | {"a/a.sigmf-data": zeros}) if suffix == "zip" else PACKERS[suffix](zeros)
    with pytest.raises(InputError, match="expands more than 200 times"):
        open_recording(write_files(tmp_path, {f"a_250k.cf32.{suffix}": content}))


def test_metadata_is_limited_when_read_and_when_written(pair, monkeypatch):
    os.truncate(path := pair(), MAX_METADATA_BYTES + 1)
    with pytest.raises(InputError, match="over 128 MB"):
        open_recording(path)
    for module in ("sigmf", "annotations"):
        monkeypatch.setattr(f"rfwarden.recordings.{module}.MAX_ANNOTATIONS", 3)
    for count, message in ((4, "4 annotations, and the limit is 3"), (30, "more entries than the limit")):
        with pytest.raises(InputError, match=message):
            open_recording(pair(annotations=[{"core:sample_start": 0}] * count))
    before = pair().read_bytes()
    with pytest.raises(InputError, match="cannot take 4 annotations"):
        annotate(open_recording(path), [Annotation(0, 1)] * 4)
    assert path.read_bytes() == before


def test_a_compressed_archive_is_read_in_the_memory_of_a_few_blocks(tmp_path):
    data = encode(NOISE, "<f4") * 3500
    path = write_files(tmp_path, {"a.sigmf.gz": gzip.compress(tar(PAIR | {"a/a.sigmf-data": data}), 1)})
    tracemalloc.start()
    samples = sum(len(block) for block in open_recording(path).blocks())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples == 4_200_000
    assert peak_bytes < len(data) / 3


@settings(suppress_health_check=list(HealthCheck), max_examples=300)
@given(
    form=st.integers(0, len(FORMS) - 1),
    which=st.sampled_from([0, -1]),
    changes=st.dictionaries(st.integers(-120, 160), st.integers(0, 255), min_size=1, max_size=3),
)
def test_any_damaged_form_reads_consistently_or_is_refused(tmp_path, form, which, changes):
    name, content = list(FORMS[form].items())[which]
    damaged = bytearray(content)
    for place, byte in changes.items():
        damaged[place % len(damaged)] = byte
    with suppress(InputError):
        recording = open_recording(write_files(tmp_path / str(form), FORMS[form] | {name: damaged}))
        assert len(read(recording)) == recording.samples
