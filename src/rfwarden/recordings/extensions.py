"""What a file's extension says about its contents."""

import os
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.recordings.compression import DECODERS
from rfwarden.recordings.description import Description
from rfwarden.recordings.sample_types import SIGMF_TYPES

SIGMF_META = ".sigmf-meta"
SIGMF_DATA = ".sigmf-data"
WAV = ".wav"
NPY = ".npy"
ZIP = ".zip"
_ARCHIVE = ".sigmf"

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

_RECORDINGS = {SIGMF_META, SIGMF_DATA, WAV, NPY, _ARCHIVE, *_TYPES, *_AMBIGUOUS}

# What else lies beside recordings. Text under any other extension is known by its content.
_OTHER_KINDS = {
    "notes": ".txt .md .csv .tsv .json .jsonl .xml .html .log .pdf .doc .docx .odt .xls .xlsx .ods .pptx",
    "pictures and films": ".png .jpg .jpeg .gif .bmp .tif .tiff .webp .heic .ico .mp3 .mp4 .mov .mkv .avi .webm",
    "programs": ".pyc .so .dll .exe .lnk .ini .db .sqlite .sqlite-wal .sqlite-shm",
    "models": ".rfw .onnx .safetensors .pt .pth",
}
_OTHERS = {suffix for suffixes in _OTHER_KINDS.values() for suffix in suffixes.split()}


def suffix_of(path: Path) -> str:
    return path.suffix.lower()


def describe_extension(path: Path) -> Description:
    return Description("extension", _TYPES.get(suffix_of(path)))


def unpacked_name(path: Path) -> Path:
    return path.with_name(path.stem) if suffix_of(path) in DECODERS and path.stem.strip(".") else path


def is_archive(path: Path) -> bool:
    return suffix_of(path) in (ZIP, ".tgz") or suffix_of(unpacked_name(path)) in (_ARCHIVE, ".tar")


def looks_like_recording(path: Path) -> bool:
    """True also for recordings that we cannot read, so that they get an error and not silence."""
    return suffix_of(Path(path.stem) if suffix_of(path) == ZIP else unpacked_name(path)) in _RECORDINGS


def is_other_kind(path: Path) -> bool:
    """Whether its extension says that it is not a recording."""
    return suffix_of(unpacked_name(path)) in _OTHERS


def in_either_case(path: Path) -> Path | None:
    """The file of this name, with its extension as it is, in small letters or in capitals."""
    candidates = (path.with_suffix(suffix) for suffix in (path.suffix, path.suffix.lower(), path.suffix.upper()))
    return next((candidate for candidate in candidates if os.path.lexists(candidate)), None)


def refuse_collection(path: Path) -> None:
    if suffix_of(path) == ".sigmf-collection":
        raise InputError(path, "is a SigMF collection", "Name one of its recordings, or their folder")
