"""MATLAB's level 5 MAT-file, which `save` writes by default, after MathWorks' "MAT-File Format".

It is parsed here because `scipy.io.loadmat` reads a variable whole. Each variable is one element, perhaps deflated,
with its flags, shape and name, then all its real parts, then all its imaginary parts. Arrays are in column order.
"""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.errors import InputError
from rfwarden.recordings.arrays import MAX_ARRAYS, Array, Columns, array_header, is_setting
from rfwarden.recordings.recording import Header
from rfwarden.recordings.storage import StoredFile, check_expansion, decoding, open_decompressed

SIGNATURE = rb"(?s)MATLAB 5\.0 MAT-file|[ -~]{4}[ -~\0]{112}.{8}(\x00\x01IM|\x01\x00MI)"

_HEADER_BYTES = 128
_ORDERS = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}
_MATRIX, _COMPRESSED = 14, 15
# MATLAB stores numbers in the narrowest type that holds them, whatever their class.
_STORED = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_CLASSES = {6: "f8", 7: "f4", 8: "i1", 9: "u1", 10: "i2", 11: "u2", 12: "i4", 13: "u4", 14: "i8", 15: "u8"}
_CELL, _STRUCT = 1, 2
_IS_COMPLEX, _IS_LOGICAL = 0x800, 0x200
_LONGEST_FIELD_BYTES = 4096  # of a name or a shape
_SMALL_STRUCT_BYTES = 1 << 16  # a struct or cell array up to this size holds settings
_INPUT_BYTES = 1 << 16


@dataclass(frozen=True)
class _Element:
    """Where a variable lies in the file."""

    path: Path
    order: str
    start_byte: int
    """Of its tag."""
    size: int
    is_compressed: bool

    def content(self, file: io.BufferedReader) -> io.BufferedReader:
        """Return a file that is positioned at the variable's matrix tag."""
        if self.is_compressed:
            return decoding(self.path, file, partial(_Inflater, size=self.size), self.start_byte + 8)
        file.seek(self.start_byte)
        return file


class _Inflater:
    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._left, self._stream = file, size, zlib.decompressobj()

    def read1(self, count: int) -> bytes:
        while not self._stream.eof:
            if not (packed := self._stream.unconsumed_tail):
                packed = self._file.read(min(self._left, _INPUT_BYTES))
                self._left -= len(packed)
            if content := self._stream.decompress(packed, count):
                return content
            if not packed:
                raise ValueError("a variable ends early")
        return b""


@contextmanager
def _explain_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, ValueError, struct.error) as error:
        raise InputError(path, "is a MATLAB file that is cut off or damaged", "Save or copy it again") from error


def _tag(file: io.BufferedReader, order: str) -> tuple[int, int, int]:
    """Read a tag, and return its type, the length of its content, and where the next tag is."""
    (word,) = struct.unpack(f"{order}I", file.read(4))
    if word >> 16:  # up to four bytes of content share the tag's eight
        return word & 0xFFFF, word >> 16, file.tell() + 4
    (size,) = struct.unpack(f"{order}I", file.read(4))
    return word, size, file.tell() + size + -size % 8


def _field(file: io.BufferedReader, order: str) -> bytes:
    _, size, following = _tag(file, order)
    if size > _LONGEST_FIELD_BYTES or following < file.tell() + size:
        raise ValueError("a field is too long")
    return file.read(following - file.tell())[:size]


def read_matlab_header(stored: StoredFile, type_is_stated: bool) -> Header:
    """List the variables, and choose the samples among them. A real vector is refused unless `type_is_stated`."""
    path, arrays, settings = stored.path, list[Array](), dict[str, float]()
    with open_decompressed(path) as file, _explain_damage(path):
        if (order := _ORDERS.get(file.read(_HEADER_BYTES)[-4:])) is None:
            raise InputError(path, "is not a MATLAB file of version 5 to 7.3", "Save it again with save -v7 or -v7.3")
        elements = list(_elements(stored, file, order))
        for element in elements:
            if array := _variable(element, content := element.content(file)):
                arrays.append(array)
                if is_setting(array.name) and not array.sizes and not array.is_complex:
                    settings[array.name] = float(_Plane(element, content, 1, 0).read(0, 1)[0])
    return array_header(path, "MATLAB", arrays, settings, type_is_stated)


def _elements(stored: StoredFile, file: io.BufferedReader, order: str) -> Iterator[_Element]:
    position = _HEADER_BYTES
    for _ in range(MAX_ARRAYS + 1):
        if position >= stored.size:
            return
        file.seek(position)
        kind, size = struct.unpack(f"{order}II", file.read(8))
        if kind not in (_MATRIX, _COMPRESSED) or position + 8 + size > stored.size:
            raise ValueError("not a whole variable")
        yield _Element(stored.path, order, position, size, kind == _COMPRESSED)
        position += 8 + size
    raise InputError(stored.path, f"has over {MAX_ARRAYS:,} variables, which is the limit", "Save the samples alone")


def _variable(element: _Element, file: io.BufferedReader) -> Array | None:
    """Read a variable up to its values. Return None if it cannot hold samples, as text cannot."""
    order = element.order
    _, size, _ = _tag(file, order)
    if not size:
        return None
    check_expansion(element.path, size, element.size)
    (flags,) = struct.unpack_from(f"{order}I", _field(file, order))
    if flags & 0xFF not in (*_CLASSES, _CELL, _STRUCT) or flags & _IS_LOGICAL:
        return None
    shape = tuple(np.frombuffer(_field(file, order), f"{order}u4").tolist())
    name, is_complex = _field(file, order).decode("latin-1"), bool(flags & _IS_COMPLEX)
    if not name:  # MATLAB's own data for objects
        return None
    if flags & 0xFF not in _CLASSES:
        if size <= _SMALL_STRUCT_BYTES:
            return None
        cause = f"is a MATLAB file that holds {name:.60}, a struct or cell array, which may have the samples in it"
        raise InputError(element.path, cause, "Save the samples alone, as one complex vector, or with save -struct")
    if math.prod(shape) * (1 + is_complex) > size:
        raise ValueError("more numbers than bytes")
    return Array(name, shape, np.dtype(_CLASSES[flags & 0xFF]), is_complex, partial(_open_columns, element))


class _Plane:
    """The real or the imaginary parts of an array, in a file that is at the tag of the real ones."""

    def __init__(self, element: _Element, file: io.BufferedReader, count: int, index: int) -> None:
        self._file, self._count, self._path = file, count, element.path
        if index:
            file.seek(_tag(file, element.order)[2])
        kind, size, _ = _tag(file, element.order)
        self._dtype, self._start_byte = np.dtype(element.order + _STORED[kind]), file.tell()
        if size != count * self._dtype.itemsize:
            raise ValueError("a plane has the wrong length")

    def read(self, start: int, stop: int) -> NDArray[Any]:
        self._file.seek(self._start_byte + start * self._dtype.itemsize)
        with _explain_damage(self._path):
            values = np.frombuffer(self._file.read((stop - start) * self._dtype.itemsize), self._dtype, stop - start)
        if stop == self._count:
            self._file.read(16)  # past the padding, to a deflated variable's checksum
        return values


@contextmanager
def _open_columns(element: _Element) -> Iterator[Columns]:
    """Read I and Q through a file each, so that both move forward only."""
    with ExitStack() as stack:

        def plane(index: int) -> tuple[Array, _Plane]:
            file = element.content(stack.enter_context(open_decompressed(element.path)))
            with _explain_damage(element.path):
                if (array := _variable(element, file)) is None:
                    raise ValueError("the variable has changed")
                return array, _Plane(element, file, math.prod(array.shape), index)

        array, first = plane(0)
        count = array.sizes[-1]
        if array.is_complex or (array.is_iq and array.shape.index(count) < array.shape.index(2)):
            second, skipped = plane(array.is_complex)[1], 0 if array.is_complex else count
            yield lambda start, stop: (first.read(start, stop), second.read(skipped + start, skipped + stop))
        else:
            lanes = 1 + array.is_iq
            yield lambda start, stop: (first.read(lanes * start, lanes * stop).reshape(-1, lanes),)
