import json
from contextlib import suppress

import numpy as np
import pytest
import sigmf
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rfwarden.core.errors import InputError
from rfwarden.recordings import Annotation, Origins, Overrides, annotate, open_recording
from rfwarden.recordings.sigmf import _intended_key

WIDE_TYPES = [kind + order for kind in ("f32", "f64", "i16", "i32", "u16", "u32") for order in ("_le", "_be")]


def read(path, block_samples=1 << 18):
    return np.concatenate(list(open_recording(path).blocks(block_samples)))


@pytest.mark.parametrize("domain", "cr")
@pytest.mark.parametrize("kind", ["i8", "u8", *WIDE_TYPES])
def test_every_type_agrees_with_the_sigmf_library(pair, domain, kind):
    bits = int(kind.split("_")[0][1:])
    dtype = np.dtype(f"{'>' if kind.endswith('_be') else '<'}{kind[0]}{bits // 8}")
    rng = np.random.default_rng(0)
    data = rng.uniform(-1, 1, 200).astype(dtype).tobytes() if kind[0] == "f" else rng.bytes(200 * dtype.itemsize)
    path = pair(data, datatype=domain + kind)
    samples = read(path, 33)
    assert open_recording(path).format == domain + kind
    assert samples.dtype == (np.complex64 if domain == "c" else np.float32)
    # The library centres unsigned samples half a step above the midpoint.
    tolerance = 1e-6 + (3 / 2**bits if kind[0] == "u" else 0)
    np.testing.assert_allclose(samples, sigmf.fromfile(path).read_samples(), atol=tolerance, rtol=0)


def test_unsigned_samples_are_centred_on_the_midpoint(pair):
    np.testing.assert_allclose(read(pair(bytes([0, 255, 127, 128]), datatype="cu8")), [-1 + 1j, (-1 + 1j) / 255])


@pytest.mark.parametrize("name", ["a", "a.sigmf-meta", "a.sigmf-data"])
def test_either_file_or_the_stem_opens_the_pair(pair, name):
    path = pair(datatype="ci16", captures=[{"core:sample_start": 0, "core:frequency": 1e9}]).with_name(name)
    recording = open_recording(path)
    assert (recording.path, recording.data_path.name) == (path, "a.sigmf-data")
    assert (recording.format, recording.samples, recording.center_frequency_hz) == ("ci16_le", 100, 1e9)
    assert recording.origins == Origins("metadata", "metadata", "metadata", "size")


@pytest.mark.parametrize("block_samples", [1, 3, 4, 100])
def test_headers_between_captures_and_a_trailer_are_skipped(pair, block_samples):
    captures = [
        {"core:sample_start": 1000, "core:header_bytes": 3, "core:frequency": 1e9},
        {"core:sample_start": 1004, "core:header_bytes": 5, "core:frequency": 2e9},
    ]
    data = b"xxx" + bytes(range(4)) + b"yyyyy" + bytes(range(4, 10)) + b"zz"
    path = pair(data, captures, datatype="ri8", offset=1000, trailing_bytes=2)
    recording = open_recording(path)
    assert (read(path, block_samples) * 128).tolist() == list(range(10))
    assert {len(block) for block in list(recording.blocks(block_samples))[:-1]} <= {block_samples}
    assert [recording.center_at(sample) for sample in (0, 3, 4, 9)] == [1e9, 1e9, 2e9, 2e9]


def test_annotations_count_from_the_first_sample_and_their_own_centre(pair):
    captures = [{"core:sample_start": 500, "core:frequency": 1e9}, {"core:sample_start": 560, "core:frequency": 2e9}]

    def entry(start, count, low_hz, high_hz):
        keys = {"sample_start": start, "sample_count": count, "freq_lower_edge": low_hz, "freq_upper_edge": high_hz}
        return {f"core:{key}": value for key, value in keys.items() if value is not None}

    entries = [
        entry(100, 50, None, None),
        entry(510, None, 1e9 - 10, 1e9 + 20),
        entry(570, 900, 2e9 + 30, 2e9 + 40),
        entry(580, 5, -50, 60),
    ]
    path = pair(captures=captures, annotations=entries, offset=500)
    expected = (Annotation(10, 50, -10, 20), Annotation(70, 30, 30, 40), Annotation(80, 5, -50, 60))
    assert open_recording(path).annotations == expected
    assert open_recording(path, Overrides(center_frequency_hz=5e9)).annotations == expected


def test_flags_win_over_metadata(pair):
    recording = open_recording(pair(sample_rate=1), Overrides("cu8", 2e6, 1e9))
    assert (recording.format, recording.samples, recording.sample_rate_hz) == ("cu8", 200, 2e6)
    assert recording.origins == Origins("flag", "flag", "flag", "size")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_metadata_saved_on_windows_reads_the_same(pair, encoding):
    path = pair(annotations=[{"core:sample_start": 1, "core:label": "é遥控"}])
    before = open_recording(path)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1, ensure_ascii=False), encoding, newline="\r\n")
    assert open_recording(path) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": b""}, "a.sigmf-data: is empty"),
        ({"trailing_bytes": 400}, "cut off"),
        ({"captures": [{"core:global_index": 9}, {"core:sample_start": 5, "core:global_index": 9}]}, "runs backwards"),
        ({"captures": [{"global_index": 9}]}, "means core:global_index"),
        ({"annotations": [{"core:sample_start": -1}]}, r"annotations\[0\].core:sample_start: -1 should"),
        ({"datatype": None}, "has no global.core:datatype"),
        ({"datatype": "cf16_le"}, "'cf16_le' is not cu8"),
        ({"sample_rate": None}, "no core:sample_rate.*--rate"),
        ({"sample_rate": 2.4}, "2.4, is not between.*--rate"),
        ({"sample_rate": "2 MHz"}, "core:sample_rate: '2 MHz' should be a valid number"),
        ({"sample_rate": float("nan")}, "core:sample_rate"),
        ({"num_channels": 2}, "2 interleaved channels"),
        ({"num_channels": "two"}, "a.sigmf-meta: .*global.core:num_channels.*whole number from 1"),
        ({"captures": [{"core:frequency": "2.4 GHz"}]}, r"captures\[0\].core:frequency.*hertz with no unit"),
        ({"captures": [{"core:frequency": 433.92}]}, "core:frequency, 433.92, .*in hertz"),
        ({"captures": [{"core:frequncy": 1e9}]}, r"captures\[0\].core:frequncy.*means core:frequency"),
        ({"captures": {"core:frequency": 1e9}}, "captures.*a list of objects"),
        ({"annotations": [{"core:sample_start": 0, "label": "x"}]}, "means core:label"),
        ({"trailing_byte": 4}, "means core:trailing_bytes"),
        ({"dataset": "b.dat"}, "b.dat is missing"),
        ({"dataset": "../b.dat"}, "same folder"),
    ],
)
def test_bad_pairs_are_explained(pair, change, message):
    with pytest.raises(InputError, match=message):
        open_recording(pair(**change))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "empty"), (b'{"global": {', "JSON.*line 1"), (b"[]", '"global"'), (b'{"\xe9": 1}', "UTF-8")],
)
def test_damaged_metadata_is_named(pair, content, message):
    path = pair()
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"a.sigmf-meta: .*{message}"):
        open_recording(path.with_suffix(".sigmf-data"))


def test_a_centre_typed_among_the_global_keys_is_used(pair):
    assert open_recording(pair(frequency=1e9)).center_frequency_hz == 1e9
    assert open_recording(pair(captures=[{"core:frequency": 2e9}], frequency=1e9)).center_frequency_hz == 2e9


def test_sigmfs_other_keys_are_not_taken_for_mistakes(pair):
    schema = sigmf.schema.get_schema()["properties"]
    for section, keys in (
        ("global", schema["global"]),
        *((n, schema[n]["items"]) for n in ("captures", "annotations")),
    ):
        keys = keys.get("properties") or keys["anyOf"][0]["properties"]
        assert all(_intended_key(section, key) is None for key in keys)


@pytest.mark.parametrize("block_samples", [1, 4, 100])
def test_a_channel_and_a_part_of_it(pair, block_samples):
    recording = open_recording(pair(bytes(range(30)), datatype="ri8", num_channels=3), Overrides(channel=2))
    assert (np.concatenate(list(recording.blocks(block_samples))) * 128).tolist() == list(range(2, 30, 3))
    assert (next(recording.part(4, 6).blocks()) * 128).tolist() == [14, 17]
    with pytest.raises(InputError, match="from 0 to 2"):
        open_recording(recording.path, Overrides(channel=3))


def test_samples_without_their_metadata_need_flags(pair):
    path = pair()
    path.unlink()
    with pytest.raises(InputError, match=r"a\.sigmf-meta is missing"):
        open_recording(path.with_suffix(""))
    assert open_recording(path.with_suffix(""), Overrides("ci16", 1e6)).samples == 100


VALUES = st.integers(0, 120) | st.sampled_from([None, -1, 1.5, 1e300, 2**70, True, "x", "", [], {}])


def sections(*keys):
    return st.dictionaries(st.sampled_from(keys), VALUES, max_size=2).map(
        lambda section: {"core:sample_start": 0} | {f"core:{key}": value for key, value in section.items()}
    )


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck), max_examples=150)
@given(
    captures=st.lists(sections("sample_start", "header_bytes", "frequency"), max_size=2),
    annotations=st.lists(sections("sample_start", "sample_count", "freq_lower_edge", "label"), max_size=2),
    keys=st.dictionaries(
        st.sampled_from(["offset", "trailing_bytes", "dataset", "extensions", "num_channels", "frequency"]),
        VALUES,
        max_size=1,
    ),
)
def test_odd_metadata_reads_consistently_or_is_refused(pair, captures, annotations, keys):
    path = pair(bytes(100), captures, annotations, datatype="ri8", **keys)
    with suppress(InputError):
        recording = open_recording(path)
        assert len(read(path, 7)) == recording.samples
        assert all(0 <= a.start_sample <= a.start_sample + a.sample_count <= 100 for a in recording.annotations)
        assert open_recording(annotate(recording, [])).annotations == recording.annotations
