"""Recordings, and the labels that their folders or SigMF annotations give them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.errors import InputError
from rfwarden.core.labels import UNKNOWN, clean_label
from rfwarden.datasets.downloads import Part, ResearchSet, list_download
from rfwarden.datasets.drone_sets import find_drone_set
from rfwarden.datasets.noisy_drone import find_noisy_drone
from rfwarden.datasets.radioml import find_radioml
from rfwarden.dsp.bursts import Burst
from rfwarden.recordings import GENERATOR, Overrides, Recording, open_recordings, require_recordings
from rfwarden.recordings.precedence import NO_OVERRIDES

MARKER = "rfwarden group"
"""The generator of annotations that mark one emitter's bursts. They have no label, and take their folder's."""


@dataclass(frozen=True)
class Region:
    """A part of a recording in which an emitter transmits, perhaps among others."""

    label: str
    box: Burst
    """Its times count the stored samples, as a `Stream`'s do."""


@dataclass(frozen=True)
class Labelled:
    """A recording with its labelled regions."""

    recording: Recording
    regions: tuple[Region, ...]
    held_out: bool = False
    content: str | None = None
    """The hash of its samples, once `splits.identified` has read them."""

    @classmethod
    def whole(cls, recording: Recording, label: str) -> "Labelled":
        """Label the whole of a recording."""
        # Twice the band, as a burst at the band's edge wraps around it.
        return cls(recording, (Region(label, Burst(0, recording.duration_s, 0, 2 * recording.sample_rate_hz, 0)),))

    @classmethod
    def marked(cls, recording: Recording, label: str) -> "Labelled":
        """Label the bursts that `group` marked in a recording, or the whole of one that has no marks."""
        marks = tuple(replace(note, label=label) for note in recording.annotations if note.generator == MARKER)
        if regions := annotated_regions(replace(recording, annotations=marks)):
            return cls(recording, regions, content=recording.content_hash())
        return cls.whole(recording, label)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted({region.label for region in self.regions}))

    @cached_property
    def index(self) -> "BoxIndex":
        """An index of the regions' boxes."""
        return BoxIndex([region.box for region in self.regions])

    def region_of(self, burst: Burst) -> int | None:
        """Return the region with the highest IoU, of those that hold half of the burst or are much like it."""
        indices, shared = self.index.overlapping(burst)
        area = burst.duration_s * burst.bandwidth_hz
        iou = shared / (area + self.index.areas[indices] - shared)
        holds = (shared > 0.5 * area) | (iou > 0.3)
        return int(indices[holds][np.argmax(iou[holds])]) if holds.any() else None


def find_set(path: Path, overrides: Overrides = NO_OVERRIDES) -> ResearchSet | None:
    """Return the research set that was downloaded to `path`, or None if it holds ordinary recordings."""
    if found := find_noisy_drone(path):
        return found
    members = list_download(path)
    return find_radioml(path, members) or find_drone_set(path, members, overrides)


def _read_set(path: Path, found: ResearchSet, overrides: Overrides, part: Part) -> list[Labelled]:
    if overrides != NO_OVERRIDES:
        raise InputError(path, f"is a {found.name} set, whose format and rate are fixed", "Leave out those options")
    if not (recordings := found.read(part)):
        remedy = "Give the whole set, or your own part of it in a folder named train or test"
        raise InputError(path, f"has too few recordings of {found.name} to have a {part} part", remedy)
    # Windows are many and alike, and share their regions.
    alike = {(label, each.samples, each.sample_rate_hz): each for label, each in recordings}
    regions = {key: Labelled.whole(each, key[0]).regions for key, each in alike.items()}
    return [Labelled(each, regions[label, each.samples, each.sample_rate_hz]) for label, each in recordings]


def read_labelled(
    folder: Path, overrides: Overrides, unlabelled: str | None = None, part: Part = "train"
) -> list[Labelled]:
    """Open the recordings in `folder`. Each takes the labels of its SigMF annotations, or else its subfolder's name.

    `unlabelled` is the label for a recording that has neither; without it, such a recording is an error.
    A research set gives the recordings of one `part`.
    """
    if research_set := find_set(folder, overrides):
        return _read_set(folder, research_set, overrides, part)
    found = []
    for recording in open_recordings(require_recordings(folder, overrides).recordings, overrides):
        path = recording.path
        subfolders = path.relative_to(folder).parts[:-1] if folder.is_dir() else ()
        if regions := annotated_regions(recording):
            found.append(Labelled(recording, regions))
        elif subfolders and not (unlabelled and subfolders[0].casefold() == UNKNOWN):
            found.append(Labelled.marked(recording, clean_label(subfolders[0], folder / subfolders[0])))
        elif unlabelled:
            found.append(Labelled.marked(recording, unlabelled))
        else:
            raise InputError(path, "has no label", "Put it in a subfolder named for its label, or annotate it in SigMF")
    return _joined(found)


def _joined(items: Sequence[Labelled]) -> list[Labelled]:
    """Join the marked copies of a recording, which lie in the folder of each of its emitters."""
    joined: dict[object, Labelled] = {}
    for index, item in enumerate(items):
        first = joined.setdefault(item.content or index, item)
        if first is not item:
            joined[item.content] = replace(first, regions=tuple(dict.fromkeys((*first.regions, *item.regions))))
    return list(joined.values())


def annotated_regions(recording: Recording) -> tuple[Region, ...]:
    """Return the user's labelled annotations. Those that `scan --annotate` wrote are guesses, and are left out."""
    regions = []
    rate_hz = recording.sample_rate_hz
    for note in recording.annotations:
        if note.generator != GENERATOR and note.label and note.label.strip().casefold() not in ("", UNKNOWN):
            low_hz = -rate_hz if note.low_offset_hz is None else note.low_offset_hz
            high_hz = rate_hz if note.high_offset_hz is None else note.high_offset_hz
            box = Burst(
                note.start_sample / rate_hz, note.sample_count / rate_hz, (low_hz + high_hz) / 2, high_hz - low_hz, 0
            )
            if note.sample_count:  # a marker with no length holds no burst, and would hide the folder's label
                regions.append(Region(clean_label(note.label, recording.path), box))
    return tuple(regions)


class BoxIndex:
    """An interval index, which finds the boxes that a burst overlaps without comparing it with them all.

    Boxes are grouped by the power of two of their duration, and sorted by start within a group. A box that overlaps a
    burst starts less than its group's longest duration before it, so two bisections a group find the candidates.

    >>> index = BoxIndex([Burst(start_s, 1, 0, 1e3, 0) for start_s in range(100)])
    >>> index.overlapping(Burst(41.5, 1, 0, 1e3, 0))[0].tolist()
    [41, 42]
    """

    def __init__(self, boxes: Sequence[Burst]) -> None:
        self._edges = np.array([(b.start_s, b.end_s, b.low_hz, b.high_hz) for b in boxes], float).reshape(-1, 4).T
        self.areas = np.array([box.duration_s * box.bandwidth_hz for box in boxes])
        """(boxes,) in seconds times hertz."""
        starts_s, ends_s = self._edges[:2]
        by_start = np.argsort(starts_s)
        octaves = np.frexp(ends_s - starts_s)[1][by_start]
        groups = [(by_start[octaves == octave], 2.0**octave) for octave in np.unique(octaves)]
        self._groups = [(members, starts_s[members], longest_s) for members, longest_s in groups]

    def candidates(self, burst: Burst) -> NDArray[np.intp]:
        """Return, in order, the indices of the boxes that are near enough in time to overlap the burst."""
        near = [
            members[slice(*starts_s.searchsorted((burst.start_s - longest_s, burst.end_s)))]
            for members, starts_s, longest_s in self._groups
        ]
        return np.sort(np.concatenate([np.empty(0, np.intp), *near]))

    def overlapping(self, burst: Burst) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """Return, in order, the indices of the boxes that the burst overlaps, and `burst.overlap` of each."""
        indices = self.candidates(burst)
        starts_s, ends_s, lows_hz, highs_hz = self._edges[:, indices]
        seconds = np.minimum(ends_s, burst.end_s) - np.maximum(starts_s, burst.start_s)
        hertz = np.minimum(highs_hz, burst.high_hz) - np.maximum(lows_hz, burst.low_hz)
        overlaps = (seconds > 0) & (hertz > 0)
        return indices[overlaps], (seconds * hertz)[overlaps]
