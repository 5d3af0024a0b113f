"""Streaming the members of a RAR archive with the system's libarchive, through its C API."""

import ctypes
import ctypes.util
import io
import weakref
from collections.abc import Iterator
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_void_p, c_wchar_p
from functools import cache
from pathlib import Path
from typing import IO

from rfwarden.core.errors import InputError

_EOF, _WARN, _FATAL = 1, -20, -30
_REGULAR_FILE = 0o100000
_INPUT_BYTES = 1 << 16
_READ = CFUNCTYPE(c_ssize_t, c_void_p, c_void_p, POINTER(c_void_p))
_SKIP = CFUNCTYPE(c_int64, c_void_p, c_void_p, c_int64)
# By name without its prefix archive_: the result, then the arguments.
_PROTOTYPES: dict[str, tuple[type, ...]] = {
    "read_new": (c_void_p,),
    "read_support_format_rar": (c_int, c_void_p),
    "read_support_format_rar5": (c_int, c_void_p),
    "read_open2": (c_int, c_void_p, c_void_p, c_void_p, _READ, _SKIP, c_void_p),
    "read_next_header": (c_int, c_void_p, POINTER(c_void_p)),
    "read_data": (c_ssize_t, c_void_p, c_void_p, c_size_t),
    "read_free": (c_int, c_void_p),
    "error_string": (c_char_p, c_void_p),
    "entry_pathname_w": (c_wchar_p, c_void_p),
    "entry_size": (c_int64, c_void_p),
    "entry_filetype": (ctypes.c_ushort, c_void_p),
}


@cache
def _library() -> ctypes.CDLL | None:
    """Return libarchive, or None if it is missing or is older than 3.4, which first read RAR 5."""
    try:
        library = ctypes.CDLL(ctypes.util.find_library("archive") or "libarchive.so.13")
        for name, (result, *arguments) in _PROTOTYPES.items():
            function = getattr(library, f"archive_{name}")
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError):
        return None
    return library


class RarReader:
    """Reads an archive from its start, forward only. `path` is for messages."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        if (library := _library()) is None:
            remedy = "Install it, as with apt install libarchive13, or unpack the archive"
            raise InputError(path, "holds a RAR archive, which needs libarchive 3.4 or later", remedy)
        self._path, self._library = path, library
        # An exception cannot pass through C, so a callback leaves it here.
        self._errors = errors = list[BaseException]()
        buffer = ctypes.create_string_buffer(_INPUT_BYTES)

        def read(_archive: int, _user: int, start: "ctypes._Pointer[c_void_p]") -> int:
            try:
                content = file.read(_INPUT_BYTES)
            except BaseException as error:
                errors.append(error)
                return _FATAL
            ctypes.memmove(buffer, content, len(content))
            start[0] = ctypes.addressof(buffer)
            return len(content)

        def skip(_archive: int, _user: int, count: int) -> int:
            try:
                # A seek past the end would succeed, and hide that the file is cut off.
                file.seek(count - 1, io.SEEK_CUR)
                return count if file.read(1) else 0
            except BaseException as error:
                errors.append(error)
                return _FATAL

        self._callbacks = _READ(read), _SKIP(skip)
        self._archive = library.archive_read_new()
        weakref.finalize(self, library.archive_read_free, self._archive)
        library.archive_read_support_format_rar(self._archive)
        library.archive_read_support_format_rar5(self._archive)
        self._checked(library.archive_read_open2(self._archive, None, None, *self._callbacks, None))

    def _checked(self, status: int) -> int:
        if self._errors:
            raise self._errors.pop()
        if status < 0:
            reason = (self._library.archive_error_string(self._archive) or b"no reason given").decode(errors="replace")
            cause = f"holds a RAR archive that is cut off, damaged or of a kind that libarchive lacks ({reason:.100})"
            raise InputError(self._path, cause, "Download it again, or unpack it with unrar")
        return status

    def entries(self) -> Iterator[tuple[str, int]]:
        """Yield each file's name and size. `read1` then reads that file."""
        library, entry = self._library, c_void_p()
        while (status := library.archive_read_next_header(self._archive, ctypes.byref(entry))) != _EOF:
            self._checked(0 if status == _WARN else status)  # the warning is of a name that the locale cannot spell
            if library.archive_entry_filetype(entry) == _REGULAR_FILE:
                yield library.archive_entry_pathname_w(entry) or "", library.archive_entry_size(entry)

    def read1(self, count: int) -> bytes:
        buffer = ctypes.create_string_buffer(count)
        return ctypes.string_at(buffer, self._checked(self._library.archive_read_data(self._archive, buffer, count)))


def open_rar_member(path: Path, file: IO[bytes], name: str) -> RarReader:
    """Return a reader that is at the start of one member."""
    reader = RarReader(path, file)
    if not any(each == name for each, _ in reader.entries()):
        raise InputError(path, f"no longer holds {name}", "Wait until it is complete")
    return reader
