"""The reports that show sets of recordings by a picture of one burst each: `group`'s groups, and `train`'s labels."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from rfwarden.core.errors import InputError
from rfwarden.core.paths import StrPath
from rfwarden.core.text import format_hertz
from rfwarden.datasets.clustering import split_parts
from rfwarden.datasets.review import Review
from rfwarden.dsp.bursts import Burst
from rfwarden.recordings import Recording
from rfwarden.scan.pipeline import Stream
from rfwarden.workflows.grouping import Group, Grouping
from rfwarden.workflows.report.contrast import Reading, readings
from rfwarden.workflows.report.page import write_page
from rfwarden.workflows.report.spectrogram import Spectrogram, View

_PICTURE_SIZE = (250, 96)  # pixels
_PICTURES_EACH = 4  # of a set's usual members; twice as many of its doubtful ones
_MOST_PICTURED = 100  # sets; a picture takes about 8 kB
_CELLS = 16_000  # seconds times hertz in a picture, at which the pulses of a remote still show
_WIDTHS_SHOWN = 3  # of the burst's own
_MARGIN = 0.05  # of the time shown, before and after

_Item = TypeVar("_Item")


def write_group_report(grouping: Grouping, out: StrPath, path: StrPath) -> None:
    """Write a page with each group's pictures, measurements and doubtful members. `out` holds the groups' folders."""
    write_page(Path(path), "groups.html", grouping=grouping, out=out, readings=_readings, **_PICTURING)


def write_review_report(review: Review, folder: StrPath, path: StrPath) -> None:
    """Write a page with each label's kept and dropped bursts, and its suspect recordings. `folder` holds them."""
    write_page(Path(path), "review.html", review=review, folder=folder, **_PICTURING)


def _readings(group: Group) -> list[Reading]:
    """Return what the features of the most typical member show, beyond its size."""
    parts = split_parts(group.members[0].features)
    del parts["size"]
    return [each for each in readings(parts) if each.text != "none"]


def _spread(items: Sequence[_Item]) -> list[_Item]:
    """Return a few of the items, evenly spaced from the first to the last."""
    return [items[round(at)] for at in np.linspace(0, len(items) - 1, min(len(items), _PICTURES_EACH))]


def _picture(recording: Recording, burst: Burst) -> tuple[str, View] | None:
    """Return a spectrogram of the burst, or of its start, as a data URL with its view. None if the file is gone."""
    whole = Stream.of(recording)
    span_hz = min(max(_WIDTHS_SHOWN * burst.bandwidth_hz, whole.sample_rate_hz / 2**10, 150e3), whole.sample_rate_hz)
    length_s = min(burst.duration_s, _CELLS / span_hz)
    span_hz = min(max(span_hz, _CELLS / length_s), whole.sample_rate_hz)
    room_hz = (whole.sample_rate_hz - span_hz) / 2
    middle_hz = float(np.clip(burst.offset_hz, whole.offset_hz - room_hz, whole.offset_hz + room_hz))
    times_s = burst.start_s + length_s * np.array([-_MARGIN, 1 + _MARGIN])
    first, stop = np.clip(np.rint(times_s * recording.sample_rate_hz), 0, recording.samples).astype(int).tolist()
    part = recording.part(first, stop)
    view = View(0, part.duration_s, middle_hz - span_hz / 2, middle_hz + span_hz / 2)
    spectrogram = Spectrogram(view, whole.sample_rate_hz, whole.offset_hz)
    try:
        for block in Stream.of(part).blocks:
            spectrogram.feed(block)
    except InputError:  # a sensor deletes its oldest clips
        return None
    return f"data:image/png;base64,{base64.b64encode(spectrogram.png(_PICTURE_SIZE)).decode()}", view


_PICTURING = {
    "picture": _picture,
    "hertz": format_hertz,
    "spread": _spread,
    "most_doubtful": 2 * _PICTURES_EACH,
    "most_pictured": _MOST_PICTURED,
}
