"""The files of a downloaded data set, loose or still in their archives. Nothing is unpacked to disk."""

import io
import os
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal, Protocol

from rfwarden.core.errors import InputError
from rfwarden.datasets.rar import RarReader, open_rar_member
from rfwarden.recordings import Recording
from rfwarden.recordings.listing import walk
from rfwarden.recordings.storage import (
    MAX_ARCHIVE_MEMBERS,
    SIGMF_ARCHIVE,
    ZIP,
    StoredFile,
    archive_members,
    check_expansion,
    decoding,
    open_file,
    open_zip_member,
    suffix_of,
)

Part = Literal["train", "test"]
TESTED_EVERY = 5  # the LSNet paper's 80/20
RAR = ".rar"
DOWNLOAD_AGAIN = "Download and unpack the set again"


class ResearchSet(Protocol):
    """A published data set that has been found, and not yet read."""

    @property
    def name(self) -> str: ...

    def read(self, part: Part) -> Sequence[tuple[str, Recording]]:
        """Return the labels and recordings of one part."""


@dataclass(frozen=True)
class Member:
    """A file on disk, or in an archive, or in an archive in an archive."""

    path: Path
    """The file on disk."""
    inside: tuple[str, ...] = ()
    """Its name in each archive, from the outermost."""
    packed_size: int = 0
    """Its length, if it is in an archive."""

    @property
    def name(self) -> Path:
        """A path that runs through the archives as if they were folders."""
        return self.path.joinpath(*(part for name in self.inside for part in PurePosixPath(name).parts if part != "/"))

    @property
    def size(self) -> int:
        if self.inside:
            return self.packed_size
        with self.open() as file:
            return file.seek(0, io.SEEK_END)

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        with open_file(self.path) as file:
            for archive, name in zip((self.path.name, *self.inside), self.inside, strict=False):
                open_member = partial(open_rar_member, self.path) if archive.lower().endswith(RAR) else open_zip_member
                file = decoding(self.path, file, partial(open_member, name=name))
            yield file


def list_download(path: Path) -> list[Member]:
    """Return the visible files at or below `path`, with those in ZIP and RAR archives, and in a RAR in a ZIP."""
    files = sorted(walk(path, frozenset(), [])) if os.path.isdir(path) else [path]  # noqa: PTH112 (Path.is_dir raises)
    members = (each for file in files if not file.name.startswith(".") for each in _expanded(Member(file)))
    return [each for each in members if not each.name.name.startswith(".")]


def _expanded(member: Member) -> list[Member]:
    path, name = member.path, member.name
    if suffix_of(name) == RAR and not name.name.startswith("."):
        with member.open() as file:
            entries = list(islice(RarReader(path, file).entries(), MAX_ARCHIVE_MEMBERS + 1))
        if len(entries) > MAX_ARCHIVE_MEMBERS:
            raise InputError(name, f"is an archive of over {MAX_ARCHIVE_MEMBERS} files, the limit", "Unpack it")
        return [Member(path, (*member.inside, inner), size) for inner, size in entries]
    if suffix_of(name) != ZIP or member.inside or suffix_of(Path(name.stem)) == SIGMF_ARCHIVE:
        return [member]
    found, is_cut_off = list[tuple[str, StoredFile]](), False
    with suppress(InputError):  # then it is no set's, and the reader of ordinary recordings judges it
        found, is_cut_off = archive_members(path)
    if is_cut_off and any(inner.lower().endswith((RAR, ".dat", ".iq")) for inner, _ in found):
        raise InputError(path, "is cut off", "Finish downloading it")
    return [each for inner, stored in found for each in _expanded(Member(path, (inner,), stored.size))] or [member]


class IndexedGzip:
    """Random access into a gzip file, by keeping the decoder's state at intervals, as zlib's example zran.c does.

    The first read of a place decodes all before it. A later one decodes at most `STEP_BYTES` more than it returns.
    """

    STEP_BYTES = 32 << 20  # a state takes about 50 kB, so RadioML's 21 GB need 33 MB
    _INPUT_BYTES, _OUTPUT_BYTES = 1 << 14, 1 << 20

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._path, self._file = path, file
        self._states: list[tuple[int, int, Any]] = [(0, 0, zlib.decompressobj(wbits=31))]
        """The place in the output, the place in the file, and the decoder."""
        self._resume(0)

    def _resume(self, index: int) -> None:
        self._position, self._packed, decoder = self._states[index]
        self._decoder = decoder.copy()

    def read(self, position: int, count: int) -> bytes:
        """Return from one to `count` bytes, or raise InputError if the stream ends first."""
        index = bisect_right(self._states, position, key=lambda state: state[0]) - 1
        if not self._states[index][0] <= self._position <= position:
            self._resume(index)
        while self._position < position and self._next(position - self._position):
            pass
        if not (content := self._next(count)):
            raise InputError(self._path, "ends before the data set does", "Download it again")
        return content

    def verify(self) -> None:
        """Decode the rest, and so check the file's CRC."""
        self._resume(len(self._states) - 1)
        while self._next(self._OUTPUT_BYTES):
            pass

    def _next(self, count: int) -> bytes:
        content = b""
        while not content and not self._decoder.eof:
            if not (packed := self._decoder.unconsumed_tail):
                self._file.seek(self._packed)
                packed = self._file.read(self._INPUT_BYTES)
                self._packed += len(packed)
            try:
                content = self._decoder.decompress(packed, min(count, self._OUTPUT_BYTES))
            except zlib.error as error:
                raise InputError(self._path, f"is damaged ({error})", "Download it again") from error
            if not content and not packed:
                raise InputError(self._path, "is cut off", "Finish downloading it")
        self._position += len(content)
        check_expansion(self._path, self._position, self._packed)
        if self._position >= self._states[-1][0] + self.STEP_BYTES:
            self._states.append((self._position, self._packed, self._decoder.copy()))
        return content
