"""Finding the recordings in a folder."""
# MERGED recordings.signatures: What a file's first bytes say about its contents, where its extension says nothing or is wrong.

import os
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.recordings.precedence import NO_OVERRIDES, Overrides
from rfwarden.recordings.raw import describe_name, find_sidecar, is_other_kind, looks_like_recording
from rfwarden.recordings.sigmf import SIGMF_DATA, SIGMF_META, complete_stem, data_beside, data_named_by, find_metadata
from rfwarden.recordings.storage import (
    _SNIFFED_BYTES,
    _start,
    explain_os_errors,
    is_archive,
    member_names,
    open_file,
    suffix_of,
    unpacked_name,
)


@dataclass(frozen=True)
class Listing:
    recordings: list[Path]
    skipped: int
    """Files that are hidden or are not recordings."""
    skipped_files: list[Path] = field(default_factory=list, compare=False)
    """Those of them that are not hidden."""


def find_recordings(path: Path, overrides: Overrides = NO_OVERRIDES) -> Listing:
    """A file gives itself; a folder gives every recording below it, once and in order.

    Whatever may be a recording is listed even if it will not open, so that it gets an error of its own.
    That is any file that neither its extension nor its first bytes show to be something else.
    """
    with explain_os_errors(path):
        complete_stem(path).stat()
        if not path.is_dir():
            return Listing([path], 0)
        # Only below the top is an unreadable folder one bad item among others.
        next(path.iterdir(), None)
    unreadable: list[Path] = []
    files = set(_walk(path, frozenset(), unreadable))
    visible = {file for file in files if not file.name.startswith(".")}
    recordings = {file for file in visible if _is_recording(file) or (overrides.format and _is_bare(file))}
    companions = set()
    for file in recordings:
        # Opening the recording will report a sidecar that cannot be read.
        with suppress(InputError):
            if sidecar := find_sidecar(unpacked_name(file)):
                companions.add(sidecar)
    for metadata_path in [file for file in visible if suffix_of(file) == SIGMF_META]:
        if pair := _pair(metadata_path, visible):
            recordings.add(pair[0])
            companions.add(pair[1])
    skipped = files - recordings - companions
    return Listing(sorted([*(recordings - companions), *unreadable]), len(skipped), sorted(skipped & visible))


def require_recordings(path: Path, overrides: Overrides = NO_OVERRIDES) -> Listing:
    """The same, but finding none is an error."""
    if not (listing := find_recordings(path, overrides)).recordings:
        raise InputError(path, "holds no recordings", "Check the path, or give --format for files with no known type")
    return listing


def _is_recording(file: Path) -> bool:
    if _is_named_as_recording(file):
        return True
    if is_other_kind(file) or _holds_nothing(file):
        return False
    try:
        if is_text(file):
            return False
        if is_archive(file):
            return any(_is_named_as_recording(Path(name)) for name in member_names(file))
        return not is_document(file)
    except InputError:  # opening it will say why
        return True


def _holds_nothing(file: Path) -> bool:
    """Whether it is an empty file, a pipe or a socket."""
    with suppress(OSError):
        return not file.stat().st_size
    return False


def _is_named_as_recording(file: Path) -> bool:
    return looks_like_recording(file) or describe_name(unpacked_name(file)).sample_type is not None


def _is_bare(file: Path) -> bool:
    # README and LICENSE have no extension either.
    return not file.suffix and not (file.name.isalpha() and file.name.isupper())


def _pair(metadata_path: Path, files: set[Path]) -> tuple[Path, Path] | None:
    """The file that stands for this recording, then its companion; None if the metadata stands alone."""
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


def _walk(folder: Path, ancestors: frozenset[Path], unreadable: list[Path]) -> Iterator[Path]:
    """Links are followed, as data sets are often assembled from them, but not round a loop."""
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
            yield from _walk(child, ancestors | {real}, unreadable)


_CONTROL_BYTES = re.compile(rb"[\x00-\x06\x0e-\x19\x1c-\x1f\x7f]")
# PNG, JPEG, GIF, PDF, ELF, SQLite, and the two containers of office documents.
_OTHER_KINDS = re.compile(
    rb"\x89PNG|\xff\xd8\xff.{3}(JFIF|Exif)|GIF8[79]a|%PDF-|\x7fELF|SQLite format|PK\x03\x04|\xd0\xcf\x11\xe0", re.DOTALL
)


def is_document(path: Path) -> bool:
    """Whether the file is a picture, a program or the like."""
    return _OTHER_KINDS.match(_start(path)) is not None


def is_text(path: Path) -> bool:
    """Whether the file is text, as it is or once it is decompressed."""
    with open_file(path) as file:
        return _is_text(file.read(_SNIFFED_BYTES)) or _is_text(_start(path))


def _is_text(start: bytes) -> bool:
    """Samples near zero are control characters, and unsigned ones near their midpoint have no spaces."""
    is_utf_16 = start.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    text = start.decode("utf-16", "ignore").encode() if is_utf_16 else start
    return not _CONTROL_BYTES.search(text) and (len(start) < _SNIFFED_BYTES or bool(re.search(rb"[\s,]", text)))
