"""Over-the-air captures, in the folder that RFWARDEN_RECORDINGS names."""

import os
from pathlib import Path

import numpy as np
import pytest
import sigmf

from rfwarden.bench.sensing.captures import read_captures
from rfwarden.recordings import find_recordings, open_recording

FOLDER = Path(os.environ.get("RFWARDEN_RECORDINGS", ""))
pytestmark = pytest.mark.skipif(not os.environ.get("RFWARDEN_RECORDINGS"), reason="RFWARDEN_RECORDINGS is not set")


def test_rtl_433_captures_need_no_flags():
    recordings = [open_recording(path) for path in find_recordings(FOLDER / "ism").recordings]
    assert {(each.format, each.sample_rate_hz) for each in recordings} == {("cu8", 250e3), ("cu8", 2500e3)}


def test_every_wideband_capture_is_listed_and_read():
    listed = read_captures(FOLDER / "wideband")
    assert len(find_recordings(FOLDER / "wideband").recordings) == len(listed)
    for recording in (each.recording for each in listed):
        samples = np.concatenate(list(recording.blocks()))
        assert len(samples) == recording.samples
        assert not recording.flaws, recording.path
        if recording.metadata_path:
            np.testing.assert_array_equal(samples, sigmf.fromfile(recording.metadata_path).read_samples())
