"""NumPy arrays, in a .npy file or in memory. Of a file only the header is parsed, so nothing is unpickled."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import ArrayLike, NDArray

from rfwarden.core.errors import InputError
from rfwarden.recordings.arrays import Array, Columns, Interleaved, real_or_interleaved
from rfwarden.recordings.precedence import Overrides
from rfwarden.recordings.recording import Description, Flaw, Header, Origins, Recording, Segment
from rfwarden.recordings.sample_types import SIGMF_TYPES
from rfwarden.recordings.storage import StoredFile, open_decompressed

IN_MEMORY = Path("array")
"""The path of a recording that reads an array."""

_HEADER_BYTES = 1 << 14  # NumPy itself refuses a header of over 10,000
_SAVE = "Use one complex value for each sample, as in (i + 1j * q).astype('complex64')"


def read_npy_header(stored: StoredFile, type_is_stated: bool) -> Header:
    """Read the header of a complex array of shape (n,), or a real one of shape (n, 2) or (2, n) that holds I and Q.

    A flat real array is ambiguous, and is refused unless the flags or SigMF metadata state its type.
    """
    path = stored.path
    with open_decompressed(path) as file:
        start = io.BytesIO(file.read(_HEADER_BYTES))
    try:
        with warnings.catch_warnings(action="ignore"):
            is_version_1 = npy_format.read_magic(start) == (1, 0)
            read = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
            shape, fortran, dtype = read(start)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError, MemoryError, IndexError) as error:
        raise InputError(path, "is damaged, or is not a NumPy array", "Copy it again") from error
    number, is_iq = _layout(path, shape, dtype)
    data_bytes, present = math.prod(shape) * dtype.itemsize, stored.size - start.tell()
    chunks = [(start.tell(), min(data_bytes, present))]
    flaws: tuple[Flaw, ...] = ()
    if data_bytes > present:
        flaws = (Flaw("cut off", f"is cut off: it has {present} of the {data_bytes} bytes that its header states"),)
    elif data_bytes < present:  # as when numpy.save is called again on one open file
        flaws = (Flaw("extra bytes", f"has {present - data_bytes} bytes after its array, which are not read"),)
    if is_iq:
        description = Description("header", SIGMF_TYPES[f"c{number}"])
        sizes = [size for size in (shape[::-1] if fortran else shape) if size != 1]
        if dtype.kind == "c" or sizes[1] == 2:
            return Header(description, chunks, flaws=flaws)
        if data_bytes > present:
            raise InputError(path, "is cut off, and holds all of I before any of Q", "Save or copy it again")
        places = start.tell(), start.tell() + data_bytes // 2
        planes = (Array("", (sizes[1],), dtype, False, partial(_plane, path, each, dtype)) for each in places)
        decoded = Interleaved(tuple(planes), dtype, 2)
        return Header(description, [(0, data_bytes)], flaws=flaws, type_is_certain=True, decoded=decoded)
    if not type_is_stated:
        raise real_or_interleaved(path, "is an array of real numbers", number)
    return Header(Description("header"), chunks, flaws=flaws)


@contextmanager
def _plane(path: Path, start_byte: int, dtype: np.dtype[Any]) -> Iterator[Columns]:
    """Read I or Q from a file that holds one after the other."""
    with open_decompressed(path) as file:

        def read(start: int, stop: int) -> list[NDArray[Any]]:
            file.seek(start_byte + start * dtype.itemsize)
            if file.readinto((values := np.empty(stop - start, dtype)).view(np.uint8).data) < values.nbytes:
                raise InputError(path, "became shorter while it was being read", "Wait until it is complete")
            return [values]

        yield read


def _layout(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[str, bool]:
    """Return SigMF's name for the array's numbers, such as f32, and whether its type or shape shows I and Q."""
    is_complex, order = dtype.kind == "c", "_be" if dtype.str[0] == ">" else ""
    number = f"{'f' if is_complex else dtype.kind}{dtype.itemsize * (4 if is_complex else 8)}{order}"
    if f"c{number}" not in SIGMF_TYPES:
        raise InputError(path, f"is an array of {dtype!s:.60}, which is not a sample type", _SAVE)
    sizes = [size for size in shape if size != 1]
    is_pair = not is_complex and len(sizes) == 2 and 2 in sizes
    if len(sizes) != 1 and not is_pair:
        raise InputError(path, f"is an array of shape {shape}, which is not one run of samples", _SAVE)
    return number, is_complex or is_pair


def array_recording(samples: ArrayLike, overrides: Overrides) -> Recording:
    """Return a recording that reads an array a block at a time, by the rules for a .npy file. The array is not copied.

    Messages name the arguments of `rfwarden.detect`.

    >>> recording = array_recording(np.array([[16384, 0], [0, -16384]], np.int16), Overrides(sample_rate_hz=1e6))
    >>> recording.format, next(recording.blocks()).tolist()
    ('ci16_le', [(0.5+0j), -0.5j])
    """
    path = IN_MEMORY
    try:
        array = np.asarray(samples)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(path, f"is not an array of numbers ({error!s:.100})", _SAVE) from error
    number, is_iq = _layout(path, array.shape, array.dtype)
    own, stated = SIGMF_TYPES[f"c{number}"], overrides.sample_type
    if not stated and not is_iq:
        remedy = f"Give format='r{number}' for the first, or format='c{number}' for the second"
        raise InputError(path, "holds real numbers, which may be a real signal or I and Q in turn", remedy)
    if stated and ((stated.kind, stated.bits) != (own.kind, own.bits) or (is_iq and stated.is_real)):
        remedy = "Leave out format=" if is_iq else f"Give format='r{number}' or format='c{number}'"
        raise InputError(path, f"holds {array.dtype}, and not {stated.name}", remedy)
    if overrides.sample_rate_hz is None:
        raise InputError(path, "has no sample rate", "Give it, as in sample_rate_hz=2.4e6")
    sample_type = replace(stated or own, big_endian=False)
    rows, dtype = array.squeeze(), array.real.dtype
    rows = rows if rows.shape[-1] == 2 else rows.T
    stored = Array("", rows.shape, dtype, array.dtype.kind == "c", partial(_columns, rows))
    decoded = Interleaved((stored,), dtype.newbyteorder("<"), 1 + is_iq)
    if not (count := array.nbytes // sample_type.sample_bytes):
        raise InputError(path, "holds no samples", "Give a longer array")
    center_hz = overrides.center_frequency_hz
    return Recording(
        path,
        path,
        overrides.oriented(path, sample_type),
        overrides.sample_rate_hz,
        (Segment(0, count, 0, center_hz),),
        Origins("flag" if stated else "header", "flag", None if center_hz is None else "flag", "header"),
        channel=overrides.channel_of(path, 1, sample_type),
        decoded=decoded,
    )


def _columns(rows: NDArray[Any]) -> AbstractContextManager[Columns]:
    return nullcontext(lambda start, stop: [np.ascontiguousarray(rows[start:stop]).view(rows.real.dtype)])
