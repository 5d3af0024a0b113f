"""Find the recordings in a folder, and tell them from the other files that lie beside them."""

import os
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.core.paths import StrPath
from rfwarden.recordings.containers import container_named
from rfwarden.recordings.gnuradio import detached_header
from rfwarden.recordings.precedence import NO_OVERRIDES, Overrides
from rfwarden.recordings.raw import RAW_SUFFIXES, describe_name, find_sidecar
from rfwarden.recordings.sigmf import SIGMF_DATA, SIGMF_META, complete_stem, data_beside, data_named_by, find_metadata
from rfwarden.recordings.storage import (
    SIGMF_ARCHIVE,
    SNIFFED_BYTES,
    ZIP,
    explain_os_errors,
    first_bytes,
    is_archive,
    member_names,
    open_file,
    suffix_of,
    unpacked_name,
)

_RECORDING_SUFFIXES = {SIGMF_META, SIGMF_DATA, SIGMF_ARCHIVE, *RAW_SUFFIXES}

# What else lies beside recordings. Text under any other extension is known by its content.
_OTHER_KINDS = {
    "notes": ".txt .md .csv .tsv .json .jsonl .xml .html .log .pdf .doc .docx .odt .xls .xlsx .ods .pptx",
    "pictures and films": ".png .jpg .jpeg .gif .bmp .tif .tiff .webp .heic .ico .mp3 .mp4 .mov .mkv .avi .webm",
    "programs": ".pyc .so .dll .exe .lnk .ini .db .sqlite .sqlite-wal .sqlite-shm",
    "models": ".rfw .onnx .safetensors .pt .pth",
}
_OTHER_SUFFIXES = {suffix for suffixes in _OTHER_KINDS.values() for suffix in suffixes.split()}
# PNG, JPEG, GIF, PDF, ELF, SQLite, and the two containers of office documents.
_OTHER_SIGNATURES = re.compile(
    rb"\x89PNG|\xff\xd8\xff.{3}(JFIF|Exif)|GIF8[79]a|%PDF-|\x7fELF|SQLite format|PK\x03\x04|\xd0\xcf\x11\xe0", re.DOTALL
)
_CONTROL_BYTES = re.compile(rb"[\x00-\x06\x0e-\x19\x1c-\x1f\x7f]")


@dataclass(frozen=True)
class Listing:
    """The recordings below a path, each once, and what was left out."""

    recordings: list[Path]
    skipped: int
    """The number of files that are hidden or are not recordings."""
    skipped_files: list[Path] = field(default_factory=list, compare=False)
    """Those of them that are not hidden."""


def find_recordings(path: StrPath, overrides: Overrides = NO_OVERRIDES) -> Listing:
    """List every recording below a folder, once and in sorted order. A file lists only itself.

    Whatever may be a recording is listed even if it will not open, so that it gets an error of its own.
    That is any file that neither its extension nor its first bytes show to be something else.
    """
    path = Path(path)
    with explain_os_errors(path):
        complete_stem(path).stat()
        if not path.is_dir():
            return Listing([path], 0)
        # An unreadable top folder is an error. One further down is listed, to get an error of its own.
        next(path.iterdir(), None)
    unreadable: list[Path] = []
    files = set(walk(path, frozenset(), unreadable))
    visible = {file for file in files if not file.name.startswith(".")}
    recordings = {file for file in visible if _is_recording(file) or (overrides.format and _is_bare(file))}
    companions = set()
    for file in recordings:
        # Opening the recording will report a sidecar that cannot be read.
        with suppress(InputError):
            if sidecar := find_sidecar(unpacked_name(file)):
                companions.add(sidecar)
        if header := detached_header(unpacked_name(file)):
            companions.add(header)
    for metadata_path in [file for file in visible if suffix_of(file) == SIGMF_META]:
        if pair := _pair(metadata_path, visible):
            recordings.add(pair[0])
            companions.add(pair[1])
    skipped = files - recordings - companions
    return Listing(sorted([*(recordings - companions), *unreadable]), len(skipped), sorted(skipped & visible))


def require_recordings(path: StrPath, overrides: Overrides = NO_OVERRIDES) -> Listing:
    """List as `find_recordings` does, and raise InputError if there are none."""
    if not (listing := find_recordings(path, overrides)).recordings:
        raise InputError(path, "holds no recordings", "Check the path, or give --format for files with no known type")
    return listing


def _is_recording(file: Path) -> bool:
    if _is_named_as_recording(file):
        return True
    if suffix_of(unpacked_name(file)) in _OTHER_SUFFIXES or _holds_nothing(file):
        return False
    try:
        if _is_text(file):
            return False
        if is_archive(file):
            return any(_is_named_as_recording(Path(name)) for name in member_names(file))
        return not _OTHER_SIGNATURES.match(first_bytes(file))
    except InputError:  # opening it will say why
        return True


def _holds_nothing(file: Path) -> bool:
    """Whether it is an empty file, a pipe or a socket."""
    with suppress(OSError):
        return not file.stat().st_size
    return False


def _is_named_as_recording(file: Path) -> bool:
    """Whether the name is that of a recording, even one that cannot be read: that gets an error and is not skipped."""
    suffix = suffix_of(Path(file.stem) if suffix_of(file) == ZIP else unpacked_name(file))
    is_read = (container := container_named(suffix)) is not None and container.read_header is not None
    return is_read or suffix in _RECORDING_SUFFIXES or describe_name(unpacked_name(file)).sample_type is not None


def _is_bare(file: Path) -> bool:
    # README and LICENSE have no extension either.
    return not file.suffix and not (file.name.isalpha() and file.name.isupper())


def _pair(metadata_path: Path, files: set[Path]) -> tuple[Path, Path] | None:
    """Return the file that stands for a SigMF recording and its companion, or None if the metadata is alone."""
    try:
        data_path = data_named_by(metadata_path)
        # A recording keeps its name when it gains a sidecar.
        is_half = suffix_of(unpacked_name(data_path)) == SIGMF_DATA
        if data_path in files and not is_half and find_metadata(data_path) == metadata_path:
            return data_path, metadata_path
    except InputError:
        # Opening the metadata will report this, once.
        data_path = data_beside(metadata_path)
    return (metadata_path, data_path) if data_path in files and data_path != metadata_path else None


def walk(folder: Path, ancestors: frozenset[Path], unreadable: list[Path]) -> Iterator[Path]:
    """Yield the files below a folder. Follow links, from which data sets are often assembled, but not round a loop."""
    real = folder.resolve()
    if real in ancestors:
        return
    try:
        children = list(folder.iterdir())
    except OSError:
        unreadable.append(folder)
        return
    for child in children:
        if not os.path.isdir(child):  # noqa: PTH112 (Path.is_dir raises where permission is lacking)
            yield child
        elif not child.name.startswith("."):
            yield from walk(child, ancestors | {real}, unreadable)


def _is_text(path: Path) -> bool:
    """Whether the file is text, as it is or once it is decompressed."""
    with open_file(path) as file:
        return _looks_like_text(file.read(SNIFFED_BYTES)) or _looks_like_text(first_bytes(path))


def _looks_like_text(start: bytes) -> bool:
    """Whether bytes are text. Samples near zero are control characters, and those near 128 hold no spaces."""
    is_utf_16 = start.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    text = start.decode("utf-16", "ignore").encode() if is_utf_16 else start
    return not _CONTROL_BYTES.search(text) and (len(start) < SNIFFED_BYTES or bool(re.search(rb"[\s,]", text)))
