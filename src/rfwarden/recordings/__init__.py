"""Find, read and annotate IQ recordings.

`open_recording` returns a `Recording`, which is read in blocks. The modules:

- `sigmf`, `wav`, `npy`, `sdriq`, `gnuradio`, `matlab`, `hdf5`: one for each container; `raw` is headerless IQ
- `containers`: the table `CONTAINERS`, where a new file format is added; `opening`: `open_recording`
- `arrays`: which of a MATLAB or HDF5 file's arrays holds the samples
- `precedence`: which value wins when flags, header, metadata, sidecar and file name disagree
- `recording`: the data types; `sample_types`: how samples are stored; `storage`: files, compression and archives
- `clips`: what marks an alert's clip, and where its bursts came from
- `annotations`: reading and writing SigMF annotations; `listing`: finding the recordings in a folder
"""

from rfwarden.recordings.annotations import annotate, write_sigmf
from rfwarden.recordings.listing import Listing, find_recordings, require_recordings
from rfwarden.recordings.npy import array_recording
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
    "array_recording",
    "find_recordings",
    "open_recording",
    "open_recordings",
    "require_recordings",
    "write_sigmf",
]
