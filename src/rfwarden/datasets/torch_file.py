"""Reading tensors from a file that `torch.save` wrote, without torch and without loading the whole file.

The file is an uncompressed zip. Its member `data.pkl` is a pickle, the index, which describes each tensor as a view of
a storage; each storage is a member of raw bytes. A restricted unpickler reads the index, and a tensor, or one row of
it, is then read at its offset in the file.
"""

import io
import math
import pickle
import pickletools
import struct
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from io import BufferedReader
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.errors import InputError
from rfwarden.datasets.downloads import DOWNLOAD_AGAIN

_LARGEST_INDEX_BYTES = 1 << 20  # those of Noisy Drone RF need under 1 kB
_LARGEST_READ_BYTES = 256 << 20  # its longest window has 8 MiB
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # of a zip member: the magic, and the lengths of its name and extra field
_TYPES = {"Float": "f4", "Double": "f8", "Half": "f2", "Long": "i8", "Int": "i4", "Short": "i2", "Char": "i1"}
_STORAGES = {f"torch.{name}Storage": code for name, code in (_TYPES | {"Byte": "u1", "Bool": "b1"}).items()}
# What a dictionary of tensors, numbers and text needs. Nothing here builds an object or sets an attribute.
_OPCODES = {
    *("PROTO", "FRAME", "STOP", "MARK", "BINPUT", "LONG_BINPUT", "MEMOIZE", "BINGET", "LONG_BINGET"),
    *("NONE", "NEWTRUE", "NEWFALSE", "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "EMPTY_TUPLE", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"),
    *("EMPTY_DICT", "SETITEM", "SETITEMS", "GLOBAL", "STACK_GLOBAL", "BINPERSID", "REDUCE"),
}


@dataclass(frozen=True)
class Tensor:
    """The place of a tensor in its file."""

    path: Path
    dtype: np.dtype[Any]
    start_byte: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes."""

    @property
    def span_bytes(self) -> int:
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return last + self.dtype.itemsize if all(self.shape) else 0

    def row(self, index: int) -> "Tensor":
        start_byte = self.start_byte + index * self.strides[0]
        return replace(self, start_byte=start_byte, shape=self.shape[1:], strides=self.strides[1:])

    def read(self, file: BufferedReader) -> NDArray[Any]:
        if max(self.span_bytes, math.prod(self.shape) * self.dtype.itemsize) > _LARGEST_READ_BYTES:
            cause = f"has a window or a list of over {_LARGEST_READ_BYTES >> 20} MiB"
            raise InputError(self.path, cause, DOWNLOAD_AGAIN)
        file.seek(self.start_byte)
        if len(content := file.read(self.span_bytes)) < self.span_bytes:
            raise InputError(self.path, "ends too early", DOWNLOAD_AGAIN)
        return np.ndarray(self.shape, self.dtype, content, strides=self.strides)


def find_tensors(file: BufferedReader, path: Path) -> dict[str, Tensor]:
    """Return the place of each tensor of the saved dictionary. `path` names the file in errors."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
        index = read_index(_read_member(file, members["data.pkl"]))
        order = ">" if "byteorder" in members and _read_member(file, members["byteorder"]) == b"big" else "<"
        views = {name: view for name, view in index.items() if isinstance(view, _View)}
        return {name: _locate(file, path, v, members[f"data/{v.storage}"], order) for name, v in views.items()}
    except _ForeignError as error:
        cause = f"holds {error}, and only tensors, numbers and text are read. Nothing in it was run"
        raise InputError(path, cause, "Get the set from its authors") from error
    except (zipfile.BadZipFile, KeyError, struct.error, NotImplementedError, OverflowError) as error:
        raise InputError(path, "is incomplete, or is not a file of torch 1.6 or later", DOWNLOAD_AGAIN) from error
    except ValueError as error:
        raise InputError(path, f"cannot be used ({error})", DOWNLOAD_AGAIN) from error


def read_index(content: bytes) -> dict[str, object]:
    """Unpickle a dictionary of tensors, numbers and text. Anything else raises ValueError.

    >>> read_index(pickle.dumps({"snr": -20}))
    {'snr': -20}
    """
    try:
        index = _IndexUnpickler(io.BytesIO(content)).load()
    except (pickle.UnpicklingError, EOFError, struct.error, LookupError, TypeError, AttributeError) as error:
        raise ValueError("its index is damaged") from error
    if not isinstance(index, dict):
        raise ValueError("it holds no dictionary")
    return index


class _ForeignError(ValueError):
    """The index holds something other than tensors, numbers and text."""


@dataclass(frozen=True)
class _View:
    """A tensor, as a view of one of the file's storages. The offset and the strides count elements."""

    storage: str
    type_code: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _rebuild_tensor(
    storage: tuple[str, str], offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *flags: object
) -> _View:
    """Stand in for torch's `_rebuild_tensor_v2`, whose last arguments are requires_grad, hooks and metadata."""
    key, type_code = storage
    whole = all(type(number) is int and 0 <= number < 1 << 48 for number in (offset, *shape, *strides))
    known = isinstance(key, str) and type_code in _STORAGES.values()
    if not (whole and known and len(shape) == len(strides) <= 8 and len(flags) <= 3):
        raise TypeError
    return _View(key, type_code, offset, tuple(shape), tuple(strides))


class _TextKeyed(dict[str, object]):
    """A dictionary that takes only text as keys. Hashing a deeply nested tuple could hang or crash the interpreter."""

    def __setitem__(self, key: str, value: object) -> None:
        if not isinstance(key, str):
            raise TypeError
        super().__setitem__(key, value)


def _restricted(opcode: pickletools.OpcodeInfo) -> Callable[[Any], None]:
    def refuse(_: object) -> NoReturn:
        raise _ForeignError(f"the pickle instruction {opcode.name}")

    if opcode.name == "EMPTY_DICT":
        return lambda unpickler: unpickler.append(_TextKeyed())
    return pickle._Unpickler.dispatch[ord(opcode.code)] if opcode.name in _OPCODES else refuse


class _IndexUnpickler(pickle._Unpickler):
    """An unpickler that imports nothing, and calls only this module's stand-ins.

    It extends the Python implementation of `pickle.Unpickler`. The C one cannot restrict opcodes, and allocates
    gigabytes for a few hostile bytes.
    """

    dispatch: ClassVar = {ord(opcode.code): _restricted(opcode) for opcode in pickletools.opcodes}

    def find_class(self, module: str, name: str) -> object:
        match reference := f"{module}.{name}":
            case "torch._utils._rebuild_tensor_v2":
                return _rebuild_tensor
            case "collections.OrderedDict":
                return lambda: _TextKeyed()  # the class itself would take, and hash, any keys as arguments
            case _ if reference in _STORAGES:
                return _STORAGES[reference]
        raise _ForeignError(f"a reference to {reference[:80]}")

    def persistent_load(self, pid: Any) -> tuple[str, str]:
        _, type_code, key, _, _ = pid
        return key, type_code


def _locate(file: BufferedReader, path: Path, view: _View, member: zipfile.ZipInfo, order: str) -> Tensor:
    dtype = np.dtype(order + view.type_code)
    skipped, strides = view.offset * dtype.itemsize, tuple(stride * dtype.itemsize for stride in view.strides)
    tensor = Tensor(path, dtype, _start_byte(file, member) + skipped, view.shape, strides)
    if skipped + tensor.span_bytes > member.file_size:
        raise ValueError("a tensor is larger than its storage")
    return tensor


def _read_member(file: BufferedReader, member: zipfile.ZipInfo) -> bytes:
    if member.file_size > _LARGEST_INDEX_BYTES:
        raise ValueError(f"its index is over {_LARGEST_INDEX_BYTES >> 20} MiB")
    file.seek(_start_byte(file, member))
    return file.read(member.file_size)


def _start_byte(file: BufferedReader, member: zipfile.ZipInfo) -> int:
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError("it was compressed after torch wrote it")
    file.seek(member.header_offset)
    magic, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    if magic != b"PK\x03\x04":
        raise zipfile.BadZipFile
    return file.tell() + name_bytes + extra_bytes
