"""The recording inside a SigMF archive. Nothing is unpacked to disk, so members' paths are only names."""

import io
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, TypeVar, cast

from rfwarden.core.errors import InputError
from rfwarden.recordings import limits, zips
from rfwarden.recordings.access import reading
from rfwarden.recordings.compression import unpacking
from rfwarden.recordings.extensions import SIGMF_DATA, SIGMF_META, ZIP, suffix_of
from rfwarden.recordings.metadata import Document, check_metadata_size, decode_document
from rfwarden.recordings.storage import Stored, expanded, measure

_UNPACK = "Unpack it, and name a recording inside or their folder"
_Entry = TypeVar("_Entry")


def read_archive(path: Path) -> tuple[Document | None, Stored]:
    """The metadata and the samples of its one recording. An archive that is cut off may have lost the metadata."""
    with unpacking(path):
        found, is_cut_off = _zip_members(path) if suffix_of(path) == ZIP else _tar_members(path)
    # macOS adds a hidden twin of each file.
    members = {str(PurePosixPath(name)).lower(): each for name, each in found if not each.name.name.startswith(".")}
    names = [name for name, each in members.items() if name.endswith(SIGMF_META) and not each.is_cut_off]
    if is_cut_off and not names:
        samples = [each for name, each in members.items() if name.endswith(SIGMF_DATA)]
        if len(samples) != 1:
            raise InputError(path, "is cut off before its samples", "Copy it again")
        return None, replace(_measured(samples[0]), is_cut_off=True)
    if len(names) != 1:
        raise InputError(path, f"is an archive of {len(names)} SigMF recordings, not of one", _UNPACK)
    described = members[names[0]]
    check_metadata_size(path, described.size)
    with expanded(path, described.zip_member) as file:
        file.seek(described.start_byte)
        document = decode_document(path, file.read(described.size))
    dataset = document["global"].get("core:dataset")
    wanted = PurePosixPath(names[0]).with_suffix(SIGMF_DATA)
    # Writers rename the samples as they archive them, and some leave core:dataset as it was.
    data = members.get(str(wanted.parent / str(dataset)).lower() if dataset else "") or members.get(str(wanted))
    if data is None:
        cause = f"{'is cut off' if is_cut_off else 'has no samples'}: {dataset or wanted.name} is not in the archive"
        raise InputError(path, cause, "Archive it again")
    return document, replace(_measured(data), is_cut_off=is_cut_off)


def member_names(path: Path) -> Iterator[str]:
    """The names of the archive's first files, read one by one."""
    with unpacking(path), expanded(path) as file:
        if suffix_of(path) == ZIP:
            names = (each.filename for each in zips.members(file))
        else:
            names = (each.name for each in _tar_entries(file))
        yield from islice(names, limits.ARCHIVE_MEMBERS)


def _measured(member: Stored) -> Stored:
    """A member of a ZIP archive is read through, which checks its CRC and its expansion before any result is given."""
    if not member.zip_member:
        return member
    with expanded(member.path, member.zip_member) as file:
        return replace(member, size=measure(file)[0])


def _inner(path: Path, name: str) -> Path:
    return path / (PurePosixPath(name).name or "unnamed")


def _limited(path: Path, entries: Iterator[_Entry]) -> list[_Entry]:
    if len(listed := list(islice(entries, limits.ARCHIVE_MEMBERS + 1))) > limits.ARCHIVE_MEMBERS:
        raise InputError(path, f"is an archive of over {limits.ARCHIVE_MEMBERS} files, the limit", _UNPACK)
    return listed


def _zip_members(path: Path) -> tuple[list[tuple[str, Stored]], bool]:
    """Return the files by name, and whether the archive is cut off."""
    with reading(path) as file:
        entries, is_cut_off = _limited(path, zips.members(file)), zips.is_cut_off(file)
    found = []
    for each in entries:
        if not each.is_dir():
            name, is_whole = each.filename, hasattr(each, "CRC")
            found.append((name, Stored(path, _inner(path, name), each.file_size, 0, name, not is_whole)))
    return found, is_cut_off


def _tar_members(path: Path) -> tuple[list[tuple[str, Stored]], bool]:
    """Return the files by name, and whether the archive is cut off."""
    with expanded(path) as file:
        entries = _limited(path, _tar_entries(file))
        end, is_cut_off = measure(file)  # a compressed stream's checksum comes last
    found = []
    for each in entries:
        if each.isfile() and not each.issparse():
            size = min(each.size, end - each.offset_data)
            found.append(
                (each.name, Stored(path, _inner(path, each.name), size, each.offset_data, None, size < each.size))
            )
    return found, is_cut_off or end % tarfile.BLOCKSIZE != 0 or any(each.is_cut_off for _, each in found)


def _tar_entries(file: io.BufferedReader) -> Iterator[tarfile.TarInfo]:
    with tarfile.open(fileobj=cast(IO[bytes], _SmallReads(file)), mode="r:") as archive:
        try:
            yield from archive
        except tarfile.ReadError:
            if file.read(1):  # damaged, and not merely cut off
                raise


class _SmallReads:
    """tarfile reads an extended header whole, whatever length it claims."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell

    def read(self, count: int) -> bytes:
        if not 0 <= count <= limits.SIDECAR_BYTES:
            raise tarfile.ReadError("a member's header is too long")
        return self._file.read(count)
