"""Over-the-air captures, in the folder that RFWARDEN_RECORDINGS names."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
import sigmf

from rfwarden.core.text import parse_hertz
from rfwarden.recordings import Overrides, find_recordings, open_recording

FOLDER = Path(os.environ.get("RFWARDEN_RECORDINGS", ""))
pytestmark = pytest.mark.skipif(not os.environ.get("RFWARDEN_RECORDINGS"), reason="RFWARDEN_RECORDINGS is not set")


def test_rtl_433_captures_need_no_flags():
    recordings = [open_recording(path) for path in find_recordings(FOLDER / "ism").recordings]
    assert {(each.format, each.sample_rate_hz) for each in recordings} == {("cu8", 250e3), ("cu8", 2500e3)}


def test_every_wideband_capture_is_listed_and_read():
    rows = list(csv.DictReader((FOLDER / "wideband/truth.csv").read_text().splitlines()))
    assert len(find_recordings(FOLDER / "wideband").recordings) == len(rows)
    for row in rows:
        words = row["flags"].split()
        flags = dict(zip(words[::2], words[1::2], strict=True))
        numbers = [parse_hertz(flags[flag]) if flag in flags else None for flag in ("--rate", "--center")]
        recording = open_recording(FOLDER / "wideband" / row["file"], Overrides(flags.get("--format"), *numbers))
        samples = np.concatenate(list(recording.blocks()))
        assert len(samples) == recording.samples
        assert not recording.flaws, recording.path
        if recording.metadata_path:
            np.testing.assert_array_equal(samples, sigmf.fromfile(recording.metadata_path).read_samples())
