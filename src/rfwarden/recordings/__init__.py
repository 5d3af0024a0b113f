"""Finding, reading and annotating recordings: SigMF, headerless IQ, WAV and .npy."""

from rfwarden.recordings.annotation import GENERATOR, Annotation
from rfwarden.recordings.listing import Listing, find_recordings, require_recordings
from rfwarden.recordings.opening import open_recording, open_recordings
from rfwarden.recordings.overrides import Overrides
from rfwarden.recordings.recording import Conflict, Flaw, Origins, Recording
from rfwarden.recordings.writing import annotate, write_sigmf

__all__ = [
    "GENERATOR",
    "Annotation",
    "Conflict",
    "Flaw",
    "Listing",
    "Origins",
    "Overrides",
    "Recording",
    "annotate",
    "find_recordings",
    "open_recording",
    "open_recordings",
    "require_recordings",
    "write_sigmf",
]
