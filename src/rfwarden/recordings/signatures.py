"""What a file's first bytes say about its contents, where its extension says nothing or is wrong."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.recordings.access import reading
from rfwarden.recordings.extensions import NPY, WAV
from rfwarden.recordings.storage import expanded

_SNIFFED_BYTES = 4096
_CONTROL_BYTES = re.compile(rb"[\x00-\x06\x0e-\x19\x1c-\x1f\x7f]")
_CONTAINERS = {WAV: rb"(?s)(RIFF|RIFX|RF64|BW64).{4}WAVE", NPY: rb"\x93NUMPY"}
_CONVERT = "Convert it to SigMF, WAV or .npy"
# Read as bare samples, these would pass for noise, or have I and Q in the wrong places.
_NOT_BARE = {
    rb"\x1f\x8b\x08[\x00\x08]": ("gzip", "Add .gz to its name"),
    rb"\xfd7zXZ\x00": ("xz", "Add .xz to its name"),
    rb"BZh[1-9]1AY&SY": ("bzip2", "Add .bz2 to its name"),
    rb"\x28\xb5\x2f\xfd": ("Zstandard", "Add .zst to its name"),
    rb"PK\x03\x04": ("ZIP", "Unpack it"),
    rb"fLaC": ("FLAC", _CONVERT),
    rb"OggS\x00": ("Ogg", _CONVERT),
    rb"\x89HDF\r\n": ("HDF5", _CONVERT),
    rb"MATLAB \d": ("MATLAB", _CONVERT),
}
# PNG, JPEG, GIF, PDF, ELF, SQLite, and the two containers of office documents.
_OTHER_KINDS = re.compile(
    rb"\x89PNG|\xff\xd8\xff.{3}(JFIF|Exif)|GIF8[79]a|%PDF-|\x7fELF|SQLite format|PK\x03\x04|\xd0\xcf\x11\xe0", re.DOTALL
)


def container_of(path: Path) -> str | None:
    """Return the usual extension of the file's container, or None for bare samples. Other containers are refused."""
    start = _start(path)
    for signature, (kind, remedy) in _NOT_BARE.items():
        if re.match(signature, start):
            raise InputError(path, f"is in {kind} format, and not bare samples", remedy)
    return next((suffix for suffix, signature in _CONTAINERS.items() if re.match(signature, start)), None)


def is_document(path: Path) -> bool:
    """Whether the file is a picture, a program or the like."""
    return _OTHER_KINDS.match(_start(path)) is not None


def is_text(path: Path) -> bool:
    """Whether the file is text, as it is or once it is decompressed."""
    with reading(path) as file:
        return _is_text(file.read(_SNIFFED_BYTES)) or _is_text(_start(path))


def _is_text(start: bytes) -> bool:
    """Samples near zero are control characters, and unsigned ones near their midpoint have no spaces."""
    is_utf_16 = start.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    text = start.decode("utf-16", "ignore").encode() if is_utf_16 else start
    return not _CONTROL_BYTES.search(text) and (len(start) < _SNIFFED_BYTES or bool(re.search(rb"[\s,]", text)))


def _start(path: Path) -> bytes:
    with expanded(path) as file:
        return file.read(_SNIFFED_BYTES)
