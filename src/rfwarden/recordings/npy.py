"""NumPy's .npy: the sample type, and where the samples lie. Only the header is parsed, so nothing is unpickled."""

import io
import math
import warnings
from tokenize import TokenError

from numpy.lib import format as npy_format

from rfwarden.core.errors import InputError
from rfwarden.recordings.recording import Description, Flaw, Header
from rfwarden.recordings.sample_types import SIGMF_TYPES
from rfwarden.recordings.storage import StoredFile, open_decompressed

_HEADER_BYTES = 1 << 14  # NumPy itself refuses a header of over 10,000
_SAVE = "Save one complex value for each sample, as with numpy.save(name, (i + 1j * q).astype('complex64'))"


def read_npy_header(stored: StoredFile, type_is_stated: bool) -> Header:
    """Read the header of a complex array of shape (n,), or a real one of shape (n, 2) that holds I and Q.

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
    is_complex, order = dtype.kind == "c", "_be" if dtype.str[0] == ">" else ""
    number = f"{'f' if is_complex else dtype.kind}{dtype.itemsize * (4 if is_complex else 8)}{order}"
    if f"c{number}" not in SIGMF_TYPES:
        raise InputError(path, f"is an array of {dtype!s:.60}, which is not a sample type", _SAVE)
    sizes = [size for size in shape if size != 1]
    in_columns = not is_complex and not fortran and sizes[1:] == [2]
    if len(sizes) != 1 and not in_columns:
        raise InputError(path, f"is an array of shape {shape}, which is not one run of samples", _SAVE)
    data_bytes, present = math.prod(shape) * dtype.itemsize, stored.size - start.tell()
    chunks = [(start.tell(), min(data_bytes, present))]
    flaws: tuple[Flaw, ...] = ()
    if data_bytes > present:
        flaws = (Flaw("cut off", f"is cut off: it has {present} of the {data_bytes} bytes that its header states"),)
    elif data_bytes < present:  # as when numpy.save is called again on one open file
        flaws = (Flaw("extra bytes", f"has {present - data_bytes} bytes after its array, which are not read"),)
    if is_complex or in_columns:
        return Header(Description("header", SIGMF_TYPES[f"c{number}"]), chunks, flaws=flaws)
    if not type_is_stated:
        raise InputError(
            path,
            "is an array of real numbers, which may be a real signal or I and Q in turn",
            f"Give --format r{number} for the first, or --format c{number} for the second",
        )
    return Header(Description("header"), chunks, flaws=flaws)
