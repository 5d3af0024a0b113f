"""The index of a `.pt` file, read as data. Nothing that it names is imported or called."""
# MERGED datasets.torch_file: Tensors in a file that `torch.save` wrote, read with plain reads and without torch.

import math
import pickletools
import struct
import zipfile
from dataclasses import dataclass, replace
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.errors import InputError

_TYPES = {"Float": "f4", "Double": "f8", "Half": "f2", "Long": "i8", "Int": "i4", "Short": "i2", "Char": "i1"}
_STORAGES = {f"torch {name}Storage": code for name, code in (_TYPES | {"Byte": "u1", "Bool": "b1"}).items()}
_TENSOR, _DICTIONARY = "torch._utils _rebuild_tensor_v2", "collections OrderedDict"
_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


class ForeignError(ValueError):
    """The index holds something other than tensors, numbers and text."""


@dataclass(frozen=True)
class View:
    """A tensor, as a view of one of the file's storages. The offset and the strides count elements."""

    storage: str
    type_code: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class _Name:
    text: str


def read_index(content: bytes) -> dict[str, object]:
    """The dictionary that was saved, with a `View` for each tensor. Raises ValueError for anything else."""
    try:
        index = _follow(content)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError("its index is damaged") from error
    if not isinstance(index, dict):
        raise ValueError("it holds no dictionary")
    return index


def _follow(content: bytes) -> object:
    stack: list[Any] = []
    outer: list[list[Any]] = []
    memo: dict[object, Any] = {}
    for opcode, argument, _ in pickletools.genops(content):
        match name := opcode.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _ if name in _LITERALS:
                stack.append(argument)
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case "EMPTY_DICT":
                stack.append({})
            case "MARK":
                outer.append(stack)
                stack = []
            case "TUPLE":
                items, stack = stack, outer.pop()
                stack.append(tuple(items))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple([stack.pop() for _ in range(int(name[-1]))][::-1]))
            case "SETITEM":
                value, key = stack.pop(), stack.pop()
                stack[-1].update({_text(key): value})
            case "SETITEMS":
                items, stack = stack, outer.pop()
                stack[-1].update(zip(map(_text, items[::2]), items[1::2], strict=True))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "GLOBAL":
                stack.append(_known(_text(argument)))
            case "STACK_GLOBAL":
                member, module = _text(stack.pop()), _text(stack.pop())
                stack.append(_known(f"{module} {member}"))
            case "BINPERSID":
                _, kind, key, _, _ = stack.pop()
                stack.append((_text(key), _STORAGES[kind.text]))
            case "REDUCE":
                arguments, maker = stack.pop(), stack.pop()
                stack.append({} if maker.text == _DICTIONARY else _view(*arguments[:4]))
            case _:
                raise ForeignError(f"the pickle instruction {name}")
    return stack.pop()


def _known(text: str) -> _Name:
    if text not in (_TENSOR, _DICTIONARY, *_STORAGES):
        raise ForeignError(f"a reference to {text[:80].replace(' ', '.')}")
    return _Name(text)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _view(storage: tuple[str, str], offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> View:
    key, type_code = map(_text, storage)
    whole = all(type(number) is int and 0 <= number < 1 << 48 for number in (offset, *shape, *strides))
    if not whole or len(shape) != len(strides) or len(shape) > 8 or type_code not in _STORAGES.values():
        raise TypeError
    return View(key, type_code, offset, tuple(shape), tuple(strides))


_LARGEST_INDEX_BYTES = 1 << 20  # those of Noisy Drone RF need under 1 kB
_LARGEST_READ_BYTES = 256 << 20  # its longest window has 8 MiB
_LOCAL_HEADER = struct.Struct("<4s22xHH")
AGAIN = "Download and unpack the set again"


@dataclass(frozen=True)
class Tensor:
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
            raise InputError(self.path, f"has a window or a list of over {_LARGEST_READ_BYTES >> 20} MiB", AGAIN)
        file.seek(self.start_byte)
        if len(content := file.read(self.span_bytes)) < self.span_bytes:
            raise InputError(self.path, "ends too early", AGAIN)
        return np.ndarray(self.shape, self.dtype, content, strides=self.strides)


def find_tensors(file: BufferedReader, path: Path) -> dict[str, Tensor]:
    """Where each tensor of the saved dictionary lies."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
        index = read_index(_small(file, members["data.pkl"]))
        order = ">" if "byteorder" in members and _small(file, members["byteorder"]) == b"big" else "<"
        views = {name: view for name, view in index.items() if isinstance(view, View)}
        return {name: _placed(file, path, v, members[f"data/{v.storage}"], order) for name, v in views.items()}
    except ForeignError as error:
        cause = f"holds {error}, and only tensors, numbers and text are read. Nothing in it was run"
        raise InputError(path, cause, "Get the set from its authors") from error
    except (zipfile.BadZipFile, KeyError, struct.error, NotImplementedError, OverflowError) as error:
        raise InputError(path, "is incomplete, or is not a file of torch 1.6 or later", AGAIN) from error
    except ValueError as error:
        raise InputError(path, f"cannot be used ({error})", AGAIN) from error


def _placed(file: BufferedReader, path: Path, view: View, member: zipfile.ZipInfo, order: str) -> Tensor:
    dtype = np.dtype(order + view.type_code)
    skipped, strides = view.offset * dtype.itemsize, tuple(stride * dtype.itemsize for stride in view.strides)
    tensor = Tensor(path, dtype, _start(file, member) + skipped, view.shape, strides)
    if skipped + tensor.span_bytes > member.file_size:
        raise ValueError("a tensor is larger than its storage")
    return tensor


def _small(file: BufferedReader, member: zipfile.ZipInfo) -> bytes:
    if member.file_size > _LARGEST_INDEX_BYTES:
        raise ValueError(f"its index is over {_LARGEST_INDEX_BYTES >> 20} MiB")
    file.seek(_start(file, member))
    return file.read(member.file_size)


def _start(file: BufferedReader, member: zipfile.ZipInfo) -> int:
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError("it was compressed after torch wrote it")
    file.seek(member.header_offset)
    magic, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    if magic != b"PK\x03\x04":
        raise zipfile.BadZipFile
    return file.tell() + name_bytes + extra_bytes
