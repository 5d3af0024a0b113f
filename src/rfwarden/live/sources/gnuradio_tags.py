"""The header that GNU Radio's ZeroMQ sinks add with pass_tags, after its tag_headers.cc and pmt_serialize.cc."""

import struct

_MAGIC = b"\xf0\x5f\x01"
_HEADER = struct.Struct("<3sQQ")
_SYMBOL, _PAIR, _VECTOR, _DICT, _UNIFORM_VECTOR, _TUPLE = 2, 7, 8, 9, 10, 12
# True, false, int32, double, complex, null, uint64 and int64.
_FIXED_BYTES = {0: 0, 1: 0, 3: 4, 4: 8, 5: 16, 6: 0, 11: 8, 13: 8}
# By element type. Single-precision floats are sent as they are stored.
_ELEMENT_BYTES = (1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16)


def split_message(message: memoryview, sample_bytes: int) -> tuple[int | None, memoryview]:
    """The number of the first sample, if there is a header, and the samples. ValueError if they are not whole."""
    if message[: len(_MAGIC)] == _MAGIC:
        # Samples can start with the same three bytes, but the rest then fails to parse.
        try:
            _, first, tags = _HEADER.unpack_from(message)
            position = _HEADER.size
            for _ in range(tags):
                position = _skip_values(message, position + 8, 3)  # an offset, then key, value and origin
        except (struct.error, LookupError):
            pass
        else:
            if position <= len(message) and (len(message) - position) % sample_bytes == 0:
                return first, message[position:]
    if len(message) % sample_bytes:
        raise ValueError(f"a message of {len(message)} bytes does not hold whole samples")
    return None, message


def _skip_values(message: memoryview, position: int, count: int) -> int:
    while count:
        kind = message[position]
        position, count = position + 1, count - 1
        if kind == _SYMBOL:
            position += 2 + struct.unpack_from(">H", message, position)[0]
        elif kind in (_PAIR, _DICT):
            count += 2
        elif kind in (_VECTOR, _TUPLE):
            count += struct.unpack_from(">I", message, position)[0]
            position += 4
        elif kind == _UNIFORM_VECTOR:
            element, length, padding = struct.unpack_from(">BIB", message, position)
            position += 6 + padding + length * _ELEMENT_BYTES[element & 0x7F]
        else:
            position += _FIXED_BYTES[kind]
    return position
