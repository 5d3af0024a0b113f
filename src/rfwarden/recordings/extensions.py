"""What a file's extension says about its contents."""

from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.recordings.description import Description
from rfwarden.recordings.sample_types import SIGMF_TYPES

SIGMF_META = ".sigmf-meta"
SIGMF_DATA = ".sigmf-data"
WAV = ".wav"

# Universal Radio Hacker counts the bits of I and Q together, so its .complex16s is 8-bit.
_SUFFIXES = {
    "cu8": (".cu8", ".uc8", ".data", ".complex16u"),
    "ci8": (".ci8", ".cs8", ".sc8", ".c8", ".complex16s"),
    "cu16": (".cu16", ".complex32u"),
    "ci16": (".ci16", ".cs16", ".sc16", ".c16", ".complex32s"),
    "ci32": (".ci32", ".cs32", ".sc32"),
    "cf32": (".cf32", ".fc32", ".cfile", ".complex"),
    "cf64": (".cf64", ".fc64"),
}
_TYPES = {suffix: SIGMF_TYPES[name] for name, suffixes in _SUFFIXES.items() for suffix in suffixes}

# Programs disagree: .dat is int16 from UHD and float32 from GNU Radio.
_AMBIGUOUS = (".dat", ".raw", ".iq", ".bin")

_COMPRESSED = (".gz", ".xz", ".zip", ".zst", ".bz2")
# Reading these as bare samples would give wrong ones and no error.
_REFUSED = {
    ".sigmf": ("is a SigMF archive", "Unpack it with tar -xf, and name the .sigmf-meta file inside"),
    ".sigmf-collection": ("is a SigMF collection", "Name one of its recordings, or their folder"),
    ".npy": ("is a NumPy array, not bare samples", "Save it with array.astype('complex64').tofile('name.cf32')"),
    **dict.fromkeys(_COMPRESSED, ("is compressed or an archive", "Unpack it, and name the recording inside")),
}
_RECORDINGS = {SIGMF_META, SIGMF_DATA, WAV, *_TYPES, *_AMBIGUOUS, ".sigmf", ".npy"}


def suffix_of(path: Path) -> str:
    return path.suffix.lower()


def describe_extension(path: Path) -> Description:
    return Description("extension", _TYPES.get(suffix_of(path)))


def looks_like_recording(path: Path) -> bool:
    """True also for recordings that we cannot read, so that they get an error and not silence."""
    return suffix_of(Path(path.stem) if suffix_of(path) in _COMPRESSED else path) in _RECORDINGS


def refuse_container(path: Path) -> None:
    if refusal := _REFUSED.get(suffix_of(path)):
        raise InputError(path, *refusal)
