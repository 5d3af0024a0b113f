"""Read the bytes of a plain file, a compressed file or a member of an archive.

Everything is streamed, with a limit on expansion. Nothing is unpacked to disk, so a member's path is only a name. A
file that is cut off is read as far as it goes.
"""

import io
import os
import stat
import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeVar, cast

from rfwarden.core.errors import InputError

ZIP = ".zip"
SIGMF_ARCHIVE = ".sigmf"
SNIFFED_BYTES = 4096
UNPACK_REMEDY = "Unpack it, and name a recording inside or their folder"

# Each limit is well above real use.
MAX_ARCHIVE_MEMBERS = 1000
_MAX_TAR_HEADER_BYTES = 1 << 20

# Receiver noise compresses about 10 to 1 at best. The free bytes let short, noiseless simulations through.
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 256 << 20


_STEP_BYTES = 1 << 20
# The library's incremental decoder has no output limit, and this much input gives at most 32 MB.
_ZSTD_INPUT_BYTES = 1024
_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_ZIP_SIGNATURE = b"PK\3\4"
_ENCRYPTED, _SIZES_FOLLOW, _UTF_8 = 0x1, 0x8, 0x800
_ZIP64 = 2**32 - 1
_Entry = TypeVar("_Entry")


def suffix_of(path: Path) -> str:
    return path.suffix.lower()


def unpacked_name(path: Path) -> Path:
    """Return the path without its compression extension: a.cu8 for a.cu8.gz."""
    return path.with_name(path.stem) if suffix_of(path) in DECODERS and path.stem.strip(".") else path


def is_archive(path: Path) -> bool:
    return suffix_of(path) in (ZIP, ".tgz") or suffix_of(unpacked_name(path)) in (SIGMF_ARCHIVE, ".tar")


def in_either_case(path: Path) -> Path | None:
    """Return the existing file of this name, with its extension as given, in lower case or in upper case."""
    candidates = (path.with_suffix(suffix) for suffix in (path.suffix, path.suffix.lower(), path.suffix.upper()))
    return next((candidate for candidate in candidates if os.path.lexists(candidate)), None)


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
    """Return a file's length in bytes. Raise InputError unless it is a regular file and not empty."""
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
def open_file(path: Path) -> Iterator[io.BufferedReader]:
    """Open a regular, non-empty file for binary reading. Any failure is an InputError."""
    size_of(path)  # refuses a pipe, which would block for ever
    with explain_os_errors(path), path.open("rb") as file:
        yield file


class _Zstd:
    """A Zstandard decoder that raises EOFError on a cut-off file, which the library's stream reader does not."""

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
"""Wraps a compressed file in an object whose `read1(count)` raises EOFError only after the last decodable byte."""


def _stdlib(module: str) -> Decoder:
    """Return a decoder that imports its module on first use, as Python may be built without it."""
    return lambda file: import_module(module).open(file)


DECODERS: dict[str, Decoder] = {".gz": _stdlib("gzip"), ".xz": _stdlib("lzma"), ".bz2": _stdlib("bz2"), ".zst": _Zstd}


@contextmanager
def explain_any_error(path: Path, cause: str, remedy: str) -> Iterator[None]:
    """Turn any error in the block into an InputError. `cause` is a format string, which is given the error's text."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(path, cause.format(str(error)), remedy) from error


def _explain_decoder_errors(path: Path) -> AbstractContextManager[None]:
    """Explain any error in the block, as the decoders and archive readers share no error class."""
    cause = "is cut off, damaged or not the archive that its name says ({:.100})"
    return explain_any_error(path, cause, "Copy it again, or correct its extension")


class _DecompressedStream(io.RawIOBase):
    """A seekable view of decompressed bytes, which ends early without an error if the file is cut off.

    A forward seek decodes everything on the way, and a backward seek starts again.
    """

    def __init__(self, path: Path, file: IO[bytes], decoder: Decoder, start_byte: int = 0) -> None:
        self._path, self._file, self._decoder, self._start_byte = path, file, decoder, start_byte
        self.is_cut_off = False
        """Known once the end has been reached."""
        self._restart()

    def _restart(self) -> None:
        self._file.seek(self._start_byte)
        self._position = 0
        with _explain_decoder_errors(self._path):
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
        with _explain_decoder_errors(self._path):
            try:
                content = self._stream.read1(min(count, _STEP_BYTES))
            except EOFError:
                content, self.is_cut_off = b"", True
        self._position += len(content)
        check_expansion(self._path, self._position, self._file.tell() - self._packed_start)
        return content


def check_expansion(path: Path, size: int, packed_size: int) -> None:
    if size > FREE_EXPANSION_BYTES + MAX_EXPANSION * packed_size:
        cause = f"expands more than {MAX_EXPANSION} times, which is the limit"
        raise InputError(path, cause, "If you trust it, unpack it yourself")


def decoding(path: Path, file: IO[bytes], decoder: Decoder, start_byte: int = 0) -> io.BufferedReader:
    """Return what `decoder` makes of `file` from `start_byte` on. `path` is for messages."""
    return io.BufferedReader(_DecompressedStream(path, file, decoder, start_byte))


class RandomAccess(io.RawIOBase):
    """A file of `size` bytes. `read(position, count)` gives up to `count` of them, and at least one."""

    def __init__(self, size: int, read: Callable[[int, int], bytes | memoryview]) -> None:
        self._size, self._read, self._position = size, read, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (count := min(len(buffer), self._size - self._position)) <= 0:
            return 0
        content = self._read(self._position, count)
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


@contextmanager
def open_decompressed(path: Path, zip_member: str | None = None) -> Iterator[io.BufferedReader]:
    """Open a file's bytes, decompressed if its extension says so, or those of one member of a ZIP archive."""
    decoder = partial(open_zip_member, name=zip_member) if zip_member else DECODERS.get(suffix_of(path))
    with open_file(path) as file:
        yield decoding(path, file, decoder) if decoder else file


def _measure(file: io.BufferedReader) -> tuple[int, bool]:
    """Return the length of what `open_decompressed` gave, and whether it is a compressed stream that ends early.

    A compressed file is read through, which also checks it.
    """
    return file.seek(0, io.SEEK_END), isinstance(file.raw, _DecompressedStream) and file.raw.is_cut_off


@dataclass(frozen=True)
class StoredFile:
    """Where a file's content lies: `size` bytes from `start_byte` in what `open_decompressed` gives."""

    path: Path
    name: Path
    """What the file would be called once unpacked."""
    size: int
    start_byte: int = 0
    zip_member: str | None = None
    is_cut_off: bool = False
    """Whether the compressed file or archive that holds it ends early."""

    @classmethod
    def whole(cls, path: Path) -> "StoredFile":
        """Measure a plain or compressed file that is not in an archive."""
        with open_decompressed(path) as file:
            size, is_cut_off = _measure(file)
        if not size:
            raise InputError(path, "is cut off or empty: it unpacks to nothing", "Record or copy it again")
        return cls(path, unpacked_name(path), size, is_cut_off=is_cut_off)

    @property
    def is_packed(self) -> bool:
        """Whether it is compressed or in an archive."""
        return self.path != self.name


def first_bytes(path: Path) -> bytes:
    """Return up to `SNIFFED_BYTES` of the decompressed file, from which to recognise its format."""
    with open_decompressed(path) as file:
        return file.read(SNIFFED_BYTES)


def archive_members(path: Path) -> tuple[list[tuple[str, StoredFile]], bool]:
    """Return the files of a ZIP or tar archive with their names, and whether the archive is cut off."""
    with _explain_decoder_errors(path):
        return _zip_members(path) if suffix_of(path) == ZIP else _tar_members(path)


def member_names(path: Path) -> Iterator[str]:
    """Yield the names of the archive's first files, reading no further than the caller asks."""
    with _explain_decoder_errors(path), open_decompressed(path) as file:
        if suffix_of(path) == ZIP:
            names = (each.filename for each in _zip_entries(file))
        else:
            names = (each.name for each in tar_entries(file))
        yield from islice(names, MAX_ARCHIVE_MEMBERS)


def verify_member(member: StoredFile) -> StoredFile:
    """Read a ZIP member through, which checks its CRC and expansion, and return it with its true size."""
    if not member.zip_member:
        return member
    with open_decompressed(member.path, member.zip_member) as file:
        return replace(member, size=_measure(file)[0])


def _zip_is_cut_off(file: IO[bytes]) -> bool:
    """Whether the file starts as a ZIP archive, and lacks its end."""
    file.seek(0)
    return file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE and not zipfile.is_zipfile(file)


def _zip_entries(file: IO[bytes]) -> Iterator[zipfile.ZipInfo]:
    """Iterate over the members. In a cut-off archive, the last one's `file_size` is only an upper bound."""
    return _local_headers(file) if _zip_is_cut_off(file) else iter(zipfile.ZipFile(file).infolist())


def open_zip_member(file: IO[bytes], name: str) -> IO[bytes] | zipfile.ZipExtFile:
    if not _zip_is_cut_off(file):
        return zipfile.ZipFile(file).open(name)
    return zipfile.ZipExtFile(file, "r", next(each for each in _local_headers(file) if each.filename == name))


def _local_headers(file: IO[bytes]) -> Iterator[zipfile.ZipInfo]:
    """Yield each member of a cut-off ZIP archive, with `file` positioned at its content.

    `zipfile` needs the central directory, which comes last and so is lost first. Each member's local header repeats
    what is needed (PKWARE's APPNOTE, sections 4.3.7 and 4.5.3).
    """
    end = file.seek(0, io.SEEK_END)
    file.seek(0)
    while len(header := file.read(_LOCAL_HEADER.size)) == _LOCAL_HEADER.size:
        signature, flags, method, crc, packed, size, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(header)
        name, extra = file.read(name_bytes), file.read(extra_bytes)
        if signature != _ZIP_SIGNATURE or flags & _ENCRYPTED or (start := file.tell()) == end:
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


def _member_path(path: Path, name: str) -> Path:
    return path / (PurePosixPath(name).name or "unnamed")


def _list_within_limit(path: Path, entries: Iterator[_Entry]) -> list[_Entry]:
    if len(listed := list(islice(entries, MAX_ARCHIVE_MEMBERS + 1))) > MAX_ARCHIVE_MEMBERS:
        raise InputError(path, f"is an archive of over {MAX_ARCHIVE_MEMBERS} files, the limit", UNPACK_REMEDY)
    return listed


def _zip_members(path: Path) -> tuple[list[tuple[str, StoredFile]], bool]:
    with open_file(path) as file:
        entries, is_cut_off = _list_within_limit(path, _zip_entries(file)), _zip_is_cut_off(file)
    found = []
    for each in entries:
        if not each.is_dir():
            name, is_whole = each.filename, hasattr(each, "CRC")
            found.append((name, StoredFile(path, _member_path(path, name), each.file_size, 0, name, not is_whole)))
    return found, is_cut_off


def _tar_members(path: Path) -> tuple[list[tuple[str, StoredFile]], bool]:
    with open_decompressed(path) as file:
        entries = _list_within_limit(path, tar_entries(file))
        end, is_cut_off = _measure(file)  # a compressed stream's checksum comes last
    found = []
    for each in entries:
        if each.isfile() and not each.issparse():
            size = min(each.size, end - each.offset_data)
            member = StoredFile(path, _member_path(path, each.name), size, each.offset_data, None, size < each.size)
            found.append((each.name, member))
    return found, is_cut_off or end % tarfile.BLOCKSIZE != 0 or any(each.is_cut_off for _, each in found)


def tar_entries(file: io.BufferedReader) -> Iterator[tarfile.TarInfo]:
    """Yield the members of a tar archive, reading no further than the caller asks."""
    with tarfile.open(fileobj=cast(IO[bytes], _SmallReads(file)), mode="r:") as archive:
        try:
            yield from archive
        except tarfile.ReadError:
            if file.read(1):  # damaged, and not merely cut off
                raise


class _SmallReads:
    """A file that refuses long reads, as tarfile reads an extended header whole, whatever length it claims."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell

    def read(self, count: int) -> bytes:
        if not 0 <= count <= _MAX_TAR_HEADER_BYTES:
            raise tarfile.ReadError("a member's header is too long")
        return self._file.read(count)
