"""Bounds on what a file may ask of us, each well above real use."""
# MERGED recordings.access: Opening a file for reading, with the operating system's refusals as InputError.
# MERGED recordings.compression: Reading compressed bytes as a stream, with a bound on how far they expand.
# MERGED recordings.storage: Where a recording's bytes lie: in a plain file, a compressed one or an archive.
# MERGED recordings.zips: The members of a ZIP archive, even of one that is cut off.
# MERGED recordings.zips: `zipfile` reads the central directory, which comes last and so is the first thing lost. Each member's local header
# MERGED recordings.zips: repeats what is needed (PKWARE's APPNOTE, sections 4.3.7 and 4.5.3).
# MERGED recordings.archives: The recording inside a SigMF archive. Nothing is unpacked to disk, so members' paths are only names.

import io
import os
import stat
import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BufferedReader
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeVar, cast

from rfwarden.core.errors import InputError

METADATA_BYTES = 128 << 20
ANNOTATIONS = 250_000
"""And as many captures. Ours take about 350 bytes each."""
SIDECAR_BYTES = 1 << 20
ARCHIVE_MEMBERS = 1000
WAV_CHUNKS = 1_000_000
"""A KiwiSDR writes two for each 512 samples, so this is about six hours at 12 kS/s."""

# Receiver noise packs about 10 to 1 at best. The free part lets short, noiseless simulations through.
EXPANSION = 200
FREE_EXPANSION_BYTES = 256 << 20


@contextmanager
def explain_os_errors(path: Path) -> Iterator[None]:
    """Turn an OSError in the block into an InputError about `path`."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(path, "does not exist", "Check the path") from error
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})", "Check the path and its permissions") from error


def size_of(path: Path) -> int:
    """The length of a regular file that holds something."""
    with explain_os_errors(path):
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            # A folder that cannot be listed reports that instead.
            next(path.iterdir(), None)
            raise InputError(path, "is a folder", "Name a recording inside it")
    if not stat.S_ISREG(status.st_mode):
        raise InputError(path, "is a pipe or a device, not a file", "Save the samples to a file first")
    if status.st_size == 0:
        raise InputError(path, "is empty", "Record or copy it again")
    return status.st_size


@contextmanager
def open_file(path: Path) -> Iterator[BufferedReader]:
    # Opening a pipe would wait for ever.
    size_of(path)
    with explain_os_errors(path), path.open("rb") as file:
        yield file


_STEP_BYTES = 1 << 20
# The library's incremental decoder has no output limit, and this much input gives at most 32 MB.
_ZSTD_INPUT_BYTES = 1024


def _gzip(file: IO[bytes]) -> Any:
    import gzip

    return gzip.open(file)


def _xz(file: IO[bytes]) -> Any:
    import lzma

    return lzma.open(file)


def _bzip2(file: IO[bytes]) -> Any:
    import bz2

    return bz2.open(file)


class _Zstd:
    """The library's own stream reader takes a cut-off file for a whole one."""

    def __init__(self, file: IO[bytes]) -> None:
        import zstandard

        self._file, self._new_frame = file, zstandard.ZstdDecompressor().decompressobj
        self._frame, self._pending = self._new_frame(), io.BytesIO()

    def read1(self, count: int) -> bytes:
        while not (content := self._pending.read(count)):
            packed = (self._frame.unused_data if self._frame.eof else b"") or self._file.read(_ZSTD_INPUT_BYTES)
            if self._frame.eof:
                if not packed:
                    break
                self._frame = self._new_frame()
            elif not packed:
                raise EOFError("it ends inside a frame")
            self._pending = io.BytesIO(self._frame.decompress(packed))
        return content


Decoder = Callable[[IO[bytes]], Any]
"""From a packed file to something with `read1(count)`, which raises EOFError only after the last whole byte."""
DECODERS: dict[str, Decoder] = {".gz": _gzip, ".xz": _xz, ".bz2": _bzip2, ".zst": _Zstd}


@contextmanager
def explain_decoder_errors(path: Path) -> Iterator[None]:
    """The decoders and archive readers share no error class, and zipfile alone raises six."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = f"is cut off, damaged or not the archive that its name says ({error!s:.100})"
        raise InputError(path, cause, "Copy it again, or correct its extension") from error


class Expanding(io.RawIOBase):
    """A seek decodes everything on the way, and a seek backwards starts again. A cut-off stream just ends."""

    def __init__(self, path: Path, file: IO[bytes], decoder: Decoder) -> None:
        self._path, self._file, self._decoder = path, file, decoder
        self.is_cut_off = False
        """Known once the end has been reached."""
        self._restart()

    def _restart(self) -> None:
        self._file.seek(0)
        self._position = 0
        with explain_decoder_errors(self._path):
            self._stream = self._decoder(self._file)
        self._packed_start = self._file.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        content = self._next(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            while self._next(_STEP_BYTES):
                pass
        target = offset if whence == io.SEEK_SET else self._position + offset
        if target < self._position:
            self._restart()
        while self._position < target and self._next(target - self._position):
            pass
        return self._position

    def _next(self, count: int) -> bytes:
        with explain_decoder_errors(self._path):
            try:
                content = self._stream.read1(min(count, _STEP_BYTES))
            except EOFError:
                content, self.is_cut_off = b"", True
        self._position += len(content)
        if self._position > FREE_EXPANSION_BYTES + EXPANSION * (self._file.tell() - self._packed_start):
            cause = f"expands more than {EXPANSION} times, which is the limit"
            raise InputError(self._path, cause, "If you trust it, unpack it yourself")
        return content


@contextmanager
def open_decompressed(path: Path, zip_member: str | None = None) -> Iterator[io.BufferedReader]:
    """The file's bytes, decompressed if its extension says so."""

    def member(file: IO[bytes]) -> Any:
        return open_member(file, zip_member or "")

    decoder = member if zip_member else DECODERS.get(path.suffix.lower())
    with open_file(path) as file:
        yield io.BufferedReader(Expanding(path, file, decoder)) if decoder else file


def measure(file: io.BufferedReader) -> tuple[int, bool]:
    """Return the length of what `open_decompressed` gave, and whether it is a compressed stream that ends early.

    A compressed file is read through, which also checks it.
    """
    return file.seek(0, io.SEEK_END), isinstance(file.raw, Expanding) and file.raw.is_cut_off


@dataclass(frozen=True)
class StoredFile:
    """A run of bytes in what `open_decompressed` gives."""

    path: Path
    name: Path
    """What the file would be called once unpacked."""
    size: int
    start_byte: int = 0
    zip_member: str | None = None
    is_cut_off: bool = False
    """Whether the compressed file or archive that holds it ends early."""

    @classmethod
    def whole(cls, path: Path, name: Path) -> "StoredFile":
        with open_decompressed(path) as file:
            size, is_cut_off = measure(file)
        if not size:
            raise InputError(path, "is cut off or empty: it unpacks to nothing", "Record or copy it again")
        return cls(path, name, size, is_cut_off=is_cut_off)

    @property
    def is_packed(self) -> bool:
        return self.path != self.name


def suffix_of(path: Path) -> str:
    return path.suffix.lower()


ZIP = ".zip"


_ARCHIVE = ".sigmf"


def unpacked_name(path: Path) -> Path:
    return path.with_name(path.stem) if suffix_of(path) in DECODERS and path.stem.strip(".") else path


def is_archive(path: Path) -> bool:
    return suffix_of(path) in (ZIP, ".tgz") or suffix_of(unpacked_name(path)) in (_ARCHIVE, ".tar")


def in_either_case(path: Path) -> Path | None:
    """The file of this name, with its extension as it is, in small letters or in capitals."""
    candidates = (path.with_suffix(suffix) for suffix in (path.suffix, path.suffix.lower(), path.suffix.upper()))
    return next((candidate for candidate in candidates if os.path.lexists(candidate)), None)


_SNIFFED_BYTES = 4096


def _start(path: Path) -> bytes:
    with open_decompressed(path) as file:
        return file.read(_SNIFFED_BYTES)


_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_SIGNATURE = b"PK\3\4"
_ENCRYPTED, _SIZES_FOLLOW, _UTF_8 = 0x1, 0x8, 0x800
_ZIP64 = 2**32 - 1


def zip_is_cut_off(file: IO[bytes]) -> bool:
    """Whether the file starts as a ZIP archive, and lacks its end."""
    file.seek(0)
    return file.read(len(_SIGNATURE)) == _SIGNATURE and not zipfile.is_zipfile(file)


def zip_entries(file: IO[bytes]) -> Iterator[zipfile.ZipInfo]:
    """In a cut-off archive, the last one's `file_size` is only an upper bound."""
    return _local_headers(file) if zip_is_cut_off(file) else iter(zipfile.ZipFile(file).infolist())


def open_member(file: IO[bytes], name: str) -> IO[bytes] | zipfile.ZipExtFile:
    if not zip_is_cut_off(file):
        return zipfile.ZipFile(file).open(name)
    return zipfile.ZipExtFile(file, "r", next(each for each in _local_headers(file) if each.filename == name))


def _local_headers(file: IO[bytes]) -> Iterator[zipfile.ZipInfo]:
    """Yield each member while `file` stands at its content."""
    end = file.seek(0, io.SEEK_END)
    file.seek(0)
    while len(header := file.read(_LOCAL_HEADER.size)) == _LOCAL_HEADER.size:
        signature, flags, method, crc, packed, size, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(header)
        name, extra = file.read(name_bytes), file.read(extra_bytes)
        if signature != _SIGNATURE or flags & _ENCRYPTED or (start := file.tell()) == end:
            return
        member = zipfile.ZipInfo(name.decode("utf-8" if flags & _UTF_8 else "cp437"))
        if packed == _ZIP64:
            size, packed = struct.unpack_from("<4xQQ", extra)
        if flags & _SIZES_FOLLOW and not member.is_dir():
            if method == zipfile.ZIP_STORED:  # nothing marks its end
                return
            size, packed = 2**63, end
        member.compress_type, member.compress_size, member.file_size = method, min(packed, end - start), size
        if start + packed <= end:
            member.CRC = crc
        yield member
        file.seek(start + packed)


_UNPACK = "Unpack it, and name a recording inside or their folder"
_Entry = TypeVar("_Entry")


def member_names(path: Path) -> Iterator[str]:
    """The names of the archive's first files, read one by one."""
    with explain_decoder_errors(path), open_decompressed(path) as file:
        if suffix_of(path) == ZIP:
            names = (each.filename for each in zip_entries(file))
        else:
            names = (each.name for each in _tar_entries(file))
        yield from islice(names, ARCHIVE_MEMBERS)


def _measured(member: StoredFile) -> StoredFile:
    """A member of a ZIP archive is read through, which checks its CRC and its expansion before any result is given."""
    if not member.zip_member:
        return member
    with open_decompressed(member.path, member.zip_member) as file:
        return replace(member, size=measure(file)[0])


def _inner(path: Path, name: str) -> Path:
    return path / (PurePosixPath(name).name or "unnamed")


def _limited(path: Path, entries: Iterator[_Entry]) -> list[_Entry]:
    if len(listed := list(islice(entries, ARCHIVE_MEMBERS + 1))) > ARCHIVE_MEMBERS:
        raise InputError(path, f"is an archive of over {ARCHIVE_MEMBERS} files, the limit", _UNPACK)
    return listed


def _zip_members(path: Path) -> tuple[list[tuple[str, StoredFile]], bool]:
    """Return the files by name, and whether the archive is cut off."""
    with open_file(path) as file:
        entries, is_cut_off = _limited(path, zip_entries(file)), zip_is_cut_off(file)
    found = []
    for each in entries:
        if not each.is_dir():
            name, is_whole = each.filename, hasattr(each, "CRC")
            found.append((name, StoredFile(path, _inner(path, name), each.file_size, 0, name, not is_whole)))
    return found, is_cut_off


def _tar_members(path: Path) -> tuple[list[tuple[str, StoredFile]], bool]:
    """Return the files by name, and whether the archive is cut off."""
    with open_decompressed(path) as file:
        entries = _limited(path, _tar_entries(file))
        end, is_cut_off = measure(file)  # a compressed stream's checksum comes last
    found = []
    for each in entries:
        if each.isfile() and not each.issparse():
            size = min(each.size, end - each.offset_data)
            found.append(
                (each.name, StoredFile(path, _inner(path, each.name), size, each.offset_data, None, size < each.size))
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
        if not 0 <= count <= SIDECAR_BYTES:
            raise tarfile.ReadError("a member's header is too long")
        return self._file.read(count)
