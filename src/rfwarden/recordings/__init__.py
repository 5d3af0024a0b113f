"""Finding, reading and annotating recordings: SigMF, headerless IQ, WAV and .npy."""

from rfwarden.recordings.annotations import annotate, write_sigmf
from rfwarden.recordings.listing import Listing, find_recordings, require_recordings
from rfwarden.recordings.opening import open_recording, open_recordings
from rfwarden.recordings.precedence import Overrides
from rfwarden.recordings.recording import GENERATOR, Annotation, Conflict, Flaw, Origins, Recording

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
