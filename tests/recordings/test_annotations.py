import json
from dataclasses import replace

import numpy as np
import pytest
import sigmf
import soundfile
from sigmf.validate import validate

from rfwarden.core.errors import InputError
from rfwarden.recordings import GENERATOR, Annotation, Overrides, annotate, find_recordings, open_recording, write_sigmf

# The library only warns of an undeclared extension.
pytestmark = pytest.mark.filterwarnings("error")

FIRST = Annotation(10, 20, -1000.0, 2000.5, "é遥控", GENERATOR, "12 dB")
SECOND = Annotation(60, 5, None, None, None, GENERATOR)


def load_valid(path):
    document = json.loads(path.read_bytes())
    validate(document)
    return document


def read(path):
    return np.concatenate(list(open_recording(path).blocks()))


def test_a_written_pair_reads_back_here_and_in_the_library(tmp_path):
    samples = np.exp(1j * np.arange(100))
    truth = replace(FIRST, start_sample=np.int64(10), low_offset_hz=np.float32(-1000), generator=None)
    path = write_sigmf(tmp_path / "scene_2.4G", samples, 1e6, 2.4e9, [SECOND, truth])
    load_valid(path)
    assert path.name == "scene_2.4G.sigmf-meta"
    assert open_recording(path).annotations == (truth, SECOND)
    np.testing.assert_array_equal(read(path), samples.astype(np.complex64))
    np.testing.assert_array_equal(sigmf.fromfile(path).read_samples(), read(path))


def test_only_our_annotations_are_replaced(pair):
    theirs = {"core:sample_start": 1030, "core:label": "Ünï", "lab_note": {"deep": [1]}}
    captures = [{"core:sample_start": 1000, "core:frequency": 1e9, "gain": 3}]
    path = pair(captures=captures, annotations=[theirs], offset=1000, author="José")
    annotate(open_recording(path), [SECOND, SECOND])
    annotate(open_recording(path), [SECOND, replace(FIRST, generator=None)])
    document = load_valid(path)
    assert [entry["core:sample_start"] for entry in document["annotations"]] == [1010, 1030, 1060]
    assert document["annotations"][0]["core:freq_lower_edge"] == 1e9 - 1000
    assert (document["annotations"][1], document["captures"]) == (theirs, captures)
    assert "José" in path.read_text("utf-8")
    assert open_recording(path).annotations[::2] == (FIRST, SECOND)


@pytest.mark.parametrize("edit", [{"core:label": "mine"}, {"core:sample_count": 21}, {"checked": True}])
def test_an_edit_makes_an_annotation_the_users_even_during_a_scan(pair, edit):
    path = annotate(open_recording(pair()), [FIRST, SECOND])
    scanning = open_recording(path)
    document = load_valid(path)
    document["annotations"][0] |= edit
    path.write_text(json.dumps(document))
    annotate(scanning, [])
    assert load_valid(path)["annotations"] == document["annotations"][:1]
    assert open_recording(path).annotations[0].generator != GENERATOR


def test_saving_with_another_tool_is_not_an_edit(pair):
    path = annotate(open_recording(pair()), [FIRST])
    path.write_text(sigmf.fromfile(path).dumps().replace("-1000.0", "-1000"))
    assert open_recording(path).annotations == (FIRST,)


def test_namesakes_each_get_their_own_sidecar(pair, tmp_path):
    rng = np.random.default_rng(0)
    headerless, wav = tmp_path / "b.cs16", tmp_path / "b.wav"
    headerless.write_bytes(rng.bytes(400))
    soundfile.write(wav, rng.uniform(-1, 1, (100, 2)), 48000, "FLOAT")
    wav.write_bytes(wav.read_bytes() + b"LIST\4\0\0\0INFO")
    flags = Overrides(sample_rate_hz=48000, center_frequency_hz=1e8)
    for path, note, name in [(wav, FIRST, "b.sigmf-meta"), (headerless, SECOND, "b.cs16.sigmf-meta")] * 2:
        samples = next(open_recording(path, flags).blocks())
        sidecar = annotate(open_recording(path, flags), [note])
        assert (sidecar.name, load_valid(sidecar)["global"]["core:dataset"]) == (name, path.name)
        np.testing.assert_array_equal(sigmf.fromfile(sidecar).read_samples(), samples)
        for either in (path, sidecar):
            np.testing.assert_array_equal(read(either), samples)
            assert (open_recording(either).annotations, open_recording(either).center_frequency_hz) == ((note,), 1e8)
    assert find_recordings(tmp_path).recordings == [headerless, wav]


def test_a_sidecar_leaves_a_pair_of_the_same_stem_alone(pair, tmp_path):
    path = pair()
    before = path.read_bytes()
    (tmp_path / "a.cu8").write_bytes(bytes(200))
    assert annotate(open_recording(tmp_path / "a.cu8", Overrides(None, 1e6)), [FIRST]).name == "a.cu8.sigmf-meta"
    assert path.read_bytes() == before


def test_corrected_flags_correct_our_sidecar(tmp_path):
    path = tmp_path / "a.dat"
    path.write_bytes(bytes(400))
    annotate(open_recording(path, Overrides("cu8", 1e6)), [SECOND])
    annotate(open_recording(path, Overrides("cf32", 2e6)), [FIRST])
    recording = open_recording(path)
    assert (recording.format, recording.sample_rate_hz, recording.annotations) == ("cf32_le", 2e6, (FIRST,))


def test_24_bit_wav_cannot_be_described(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros((100, 2)), 48000, "PCM_24")
    with pytest.raises(InputError, match="24-bit"):
        annotate(open_recording(tmp_path / "a.wav"), [FIRST])
    assert [path.name for path in tmp_path.iterdir()] == ["a.wav"]


def test_a_name_that_is_not_utf8_survives(tmp_path):
    path = tmp_path / "caf\udce9_250k.cu8"
    path.write_bytes(bytes(200))
    note = replace(FIRST, label=path.stem)
    annotate(open_recording(path), [note])
    assert open_recording(path).annotations == (note,)


def test_boxes_found_at_another_rate_than_the_users_metadata_states_are_refused(tmp_path):
    path = write_sigmf(tmp_path / "a", np.ones(100, np.complex64), 2e6)
    before = path.read_bytes()
    with pytest.raises(InputError, match="states a rate of 2 MHz"):
        annotate(open_recording(path, Overrides(sample_rate_hz=1e6)), [Annotation(0, 10, -1e3, 1e3, "x", None)])
    assert path.read_bytes() == before
