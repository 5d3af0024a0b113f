"""Reading compressed bytes as a stream, with a bound on how far they expand."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from rfwarden.core.errors import InputError
from rfwarden.recordings import limits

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
def unpacking(path: Path) -> Iterator[None]:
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
        with unpacking(self._path):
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
        with unpacking(self._path):
            try:
                content = self._stream.read1(min(count, _STEP_BYTES))
            except EOFError:
                content, self.is_cut_off = b"", True
        self._position += len(content)
        if self._position > limits.FREE_EXPANSION_BYTES + limits.EXPANSION * (self._file.tell() - self._packed_start):
            cause = f"expands more than {limits.EXPANSION} times, which is the limit"
            raise InputError(self._path, cause, "If you trust it, unpack it yourself")
        return content
