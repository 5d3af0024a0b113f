"""The members of a ZIP archive, even of one that is cut off.

`zipfile` reads the central directory, which comes last and so is the first thing lost. Each member's local header
repeats what is needed (PKWARE's APPNOTE, sections 4.3.7 and 4.5.3).
"""

import io
import struct
import zipfile
from collections.abc import Iterator
from typing import IO

_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_SIGNATURE = b"PK\3\4"
_ENCRYPTED, _SIZES_FOLLOW, _UTF_8 = 0x1, 0x8, 0x800
_ZIP64 = 2**32 - 1


def is_cut_off(file: IO[bytes]) -> bool:
    """Whether the file starts as a ZIP archive, and lacks its end."""
    file.seek(0)
    return file.read(len(_SIGNATURE)) == _SIGNATURE and not zipfile.is_zipfile(file)


def members(file: IO[bytes]) -> Iterator[zipfile.ZipInfo]:
    """In a cut-off archive, the last one's `file_size` is only an upper bound."""
    return _local_headers(file) if is_cut_off(file) else iter(zipfile.ZipFile(file).infolist())


def open_member(file: IO[bytes], name: str) -> IO[bytes] | zipfile.ZipExtFile:
    if not is_cut_off(file):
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
