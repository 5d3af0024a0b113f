"""The recording inside a SigMF archive. Nothing is unpacked to disk, so members' paths are only names."""

import io
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, cast

from rfwarden.core.errors import InputError
from rfwarden.recordings import limits
from rfwarden.recordings.access import reading
from rfwarden.recordings.compression import unpacking
from rfwarden.recordings.extensions import SIGMF_DATA, SIGMF_META, ZIP, suffix_of
from rfwarden.recordings.metadata import Document, check_metadata_size, decode_document
from rfwarden.recordings.storage import Stored, expanded

_UNPACK = "Unpack it, and name a recording inside or their folder"


def read_archive(path: Path) -> tuple[Document, Stored]:
    """The metadata and the samples of its one recording."""
    members: dict[str, Stored] = {}
    with unpacking(path):
        for count, (name, member) in enumerate(_zip_members(path) if suffix_of(path) == ZIP else _tar_members(path)):
            if count >= limits.ARCHIVE_MEMBERS:
                raise InputError(path, f"is an archive of over {limits.ARCHIVE_MEMBERS} files, the limit", _UNPACK)
            # macOS adds a hidden twin of each file.
            if member and not member.name.name.startswith("."):
                members[str(PurePosixPath(name)).lower()] = member
    names = [name for name in members if name.endswith(SIGMF_META)]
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
        raise InputError(path, f"has no samples: {dataset or wanted.name} is not in the archive", "Archive it again")
    if data.zip_member:
        with expanded(path, data.zip_member) as file:
            file.seek(0, io.SEEK_END)  # checks the CRC and the expansion before any result is given
    return document, data


def _inner(path: Path, name: str) -> Path:
    return path / (PurePosixPath(name).name or "unnamed")


def _zip_members(path: Path) -> Iterator[tuple[str, Stored | None]]:
    with reading(path) as file, zipfile.ZipFile(file) as archive:
        for each in archive.infolist():
            name = each.filename
            yield name, None if each.is_dir() else Stored(path, _inner(path, name), each.file_size, 0, name)


def _tar_members(path: Path) -> Iterator[tuple[str, Stored | None]]:
    with expanded(path) as file:
        with tarfile.open(fileobj=cast(IO[bytes], _SmallReads(file)), mode="r:") as archive:
            for each in archive:
                stored = Stored(path, _inner(path, each.name), each.size, each.offset_data)
                yield each.name, stored if each.isfile() and not each.issparse() else None
        file.seek(0, io.SEEK_END)  # a compressed stream's checksum comes last


class _SmallReads:
    """tarfile reads an extended header whole, whatever length it claims."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell

    def read(self, count: int) -> bytes:
        if not 0 <= count <= limits.SIDECAR_BYTES:
            raise tarfile.ReadError("a member's header is too long")
        return self._file.read(count)
