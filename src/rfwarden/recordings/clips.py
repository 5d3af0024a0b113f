"""An alert's clip as a recording: how it is recognised, and the true times and frequencies of its bursts.

A clip joins pieces of a stream, each mixed down to its own burst. It has a SigMF capture for each piece, so it reads
like any recording with gaps and retunes. A clip of release 0.2.0 has one capture, and only the comments of its
annotations say where each burst came from.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from rfwarden.recordings.recording import GENERATOR, Annotation, Recording, Segment

CLIP_VERSION_KEY, CLIP_VERSION = "rfwarden:clip", 2
"""Release 0.2.0 wrote version 1, without the key."""
MARGIN_SAMPLES = 2048
"""The least noise that is cut on each side of a burst, which is otherwise as long as the burst."""
_COMMENT = re.compile(r"at (\d{1,12}\.\d+) s and ([-+]\d{1,12}) Hz in the stream")


class Piece(NamedTuple):
    """A run of a stream's samples around one burst. All four count at the clip's rate from the stream's start."""

    first: int
    burst_start: int
    burst_end: int
    end: int


def burst_comment(start_s: float, offset_hz: float) -> str:
    """Return the comment that marks an annotation as one of a clip's own bursts."""
    return f"at {start_s:.6f} s and {offset_hz:+.0f} Hz in the stream"


def is_clip_burst(generator: object, comment: object) -> bool:
    return generator == GENERATOR and bool(_COMMENT.fullmatch(str(comment)))


def without_overlaps(pieces: Sequence[Piece]) -> list[Piece]:
    """Return pieces, given in the order of time, so that no instant is in two. They part midway between their bursts.

    >>> [(each.first, each.end) for each in without_overlaps([Piece(0, 10, 20, 30), Piece(14, 24, 34, 44)])]
    [(0, 22), (22, 44)]
    """
    parted = list(pieces[:1])
    for piece in pieces[1:]:
        before = parted[-1]
        if piece.first < before.end:
            cut = min(max((before.burst_end + piece.burst_start) // 2, piece.first, before.first), before.end)
            parted[-1], piece = before._replace(end=cut), piece._replace(first=cut, end=max(piece.end, cut))
        parted.append(piece)
    return parted


def as_on_air(recording: Recording) -> Recording:
    """Return a clip of version 1 with its true gaps and tunings, and no annotations. Any other stays as it is."""
    notes = [each for each in recording.annotations if is_clip_burst(each.generator, each.comment)]
    if recording.is_clip or len(notes) < 2 or len(recording.segments) > 1:
        return recording
    # The noise before a burst is nearly always whole, and that after it may be cut short.
    starts = [
        max(note.start_sample - max(note.sample_count, MARGIN_SAMPLES), before.start_sample + before.sample_count)
        for before, note in pairwise(notes)
    ]
    bounds = pairwise((0, *starts, recording.samples))
    placed = sorted(_placed(note, *ends, recording.sample_rate_hz) for note, ends in zip(notes, bounds, strict=True))
    (whole,), pieces = recording.segments, without_overlaps([piece for _, piece, _, _ in placed])
    tuning_hz = whole.center_frequency_hz and whole.center_frequency_hz - _place(notes[0])[1]
    segments, count = list[Segment](), 0
    for piece, (_, _, lead, offset_hz) in zip(pieces, placed, strict=True):
        if piece.end > piece.first:
            start_byte = whole.start_byte + (piece.first - lead) * recording.frame_bytes
            tuning = (tuning_hz + offset_hz, 0.0) if tuning_hz else (None, offset_hz)
            lost = piece.first - pieces[0].first - count
            segments.append(Segment(count, piece.end - piece.first, start_byte, tuning[0], lost, tuning[1]))
            count += piece.end - piece.first
    return replace(recording, segments=tuple(segments), annotations=(), is_clip=True)


def _place(note: Annotation) -> tuple[float, float]:
    match = _COMMENT.fullmatch(note.comment or "")
    assert match
    return float(match[1]), float(match[2])


def _placed(note: Annotation, first: int, end: int, rate_hz: float) -> tuple[int, Piece, int, float]:
    """Return a burst's start in the stream, its piece, how far the stream's count leads the file's, and its offset."""
    start_s, offset_hz = _place(note)
    start = round(start_s * rate_hz)
    lead = start - note.start_sample
    return start, Piece(first + lead, start, start + note.sample_count, end + lead), lead, offset_hz
