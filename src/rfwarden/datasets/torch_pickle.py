"""The index of a `.pt` file, read as data. Nothing that it names is imported or called."""

import pickletools
from dataclasses import dataclass
from typing import Any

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
