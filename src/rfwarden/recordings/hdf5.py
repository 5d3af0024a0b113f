"""HDF5, and MATLAB 7.3, which is HDF5 after a header of 512 bytes. h5py reads them.

Only the file itself is read. Soft and external links are not followed, and an array that is virtual or has external
storage is refused.
"""

import io
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.errors import InputError
from rfwarden.recordings.arrays import MAX_ARRAYS, Array, Columns, array_header, is_setting
from rfwarden.recordings.recording import Header
from rfwarden.recordings.storage import StoredFile, check_expansion, explain_any_error, open_decompressed, unpacked_name

SIGNATURE = rb"(?s)MATLAB 7\.3 MAT-file|(|.{512}|.{1024}|.{2048})\x89HDF\r\n\x1a\n"
MAX_CHUNK_BYTES = 64 << 20
"""The library decompresses a chunk whole."""
MAX_COMPRESSED_BYTES = 64 << 20
"""The library seeks to and fro, so a file such as a.h5.gz is unpacked into memory."""

_COMPLEX_FIELDS = [("r", "i"), ("real", "imag"), ("re", "im"), ("i", "q")]
_DIGITAL_RF = ("rf_data_index", "digital_rf_version", "digital_metadata_version")
_MOST_ATTRIBUTES = 256  # of one object, that are searched for the rate and the centre
# The library keeps a few kB for each chunk of one read.
_MOST_CHUNKS = 1024


def explain_hdf5_errors(path: Path) -> AbstractContextManager[None]:
    """Explain any error in the block, as h5py raises a dozen kinds for a damaged file."""
    cause = "is an HDF5 file that is cut off, damaged or needs a plug-in ({:.120})"
    return explain_any_error(path, cause, "Copy it again, or save it without compression or with gzip")


def open_hdf5(path: Path, file: IO[bytes]) -> Any:
    """Return an `h5py.File` that reads from `file`. `path` is for messages."""
    try:
        import h5py
    except ImportError as error:
        cause = "is an HDF5 or MATLAB 7.3 file, which needs h5py"
        raise InputError(path, cause, "Install it with pip install 'rfwarden[hdf5]'") from error
    with explain_hdf5_errors(path):
        return h5py.File(file, "r", rdcc_nbytes=MAX_CHUNK_BYTES)


def own_objects(path: Path, root: Any) -> dict[str, Any]:
    """Return the groups and arrays that hard links lead to, by name. Refuse an array whose values are elsewhere."""
    import h5py

    objects: dict[str, Any] = {}

    def add(name: str, item: Any) -> bool | None:
        objects[name if isinstance(name, str) else repr(name)] = item
        return len(objects) > MAX_ARRAYS or None

    if root.visititems(add):
        raise InputError(path, f"has over {MAX_ARRAYS:,} HDF5 objects, which is the limit", "Save the samples alone")
    for name, item in objects.items():
        # Before anything else, as even the shape of a virtual array may be looked up in its sources.
        if isinstance(item, h5py.Dataset) and (item.is_virtual or item.external):
            cause = f"is an HDF5 file whose {name!r:.60} is stored in other files, which are not read"
            raise InputError(path, cause, "Name one of those, or copy the values in with h5repack -l CONTI")
    return objects


def check_size(path: Path, dataset: Any, file_bytes: int) -> None:
    """Refuse an array that would take far more memory or time than its file's size suggests."""
    if dataset.chunks and math.prod(dataset.chunks) * dataset.dtype.itemsize > MAX_CHUNK_BYTES:
        cause = f"has HDF5 chunks of over {MAX_CHUNK_BYTES >> 20} MB, which is the limit"
        raise InputError(path, cause, "Make them smaller with h5repack -l")
    check_expansion(path, math.prod(dataset.shape) * dataset.dtype.itemsize, file_bytes)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with open_decompressed(path) as file:
        content = file if unpacked_name(path) == path else io.BytesIO(file.read(MAX_COMPRESSED_BYTES))
        with open_hdf5(path, content) as root:
            yield root


def read_hdf5_header(stored: StoredFile, type_is_stated: bool) -> Header:
    """List the arrays, and choose the samples among them. A real vector is refused unless `type_is_stated`."""
    path, arrays, settings = stored.path, list[Array](), dict[str, float]()
    if stored.is_packed and stored.size > MAX_COMPRESSED_BYTES:
        cause = f"is a compressed HDF5 file of over {MAX_COMPRESSED_BYTES >> 20} MB, which is the limit"
        raise InputError(path, cause, "Unpack it")
    with explain_hdf5_errors(path), _opened(path) as root:
        objects = {"": root} | own_objects(path, root)
        if any(name in objects or name in root.attrs for name in _DIGITAL_RF):
            remedy = "Read its channel with digital_rf's DigitalRFReader.read_vector, and save that with numpy.save"
            raise InputError(path, "is a piece of a Digital RF recording, in HDF5, which cannot be read", remedy)
        for name, item in objects.items():
            settings |= {f"{name}/{key}": value for key, value in _attributes(item)}
            if getattr(item, "shape", None) is None or name.startswith("#subsystem#") or _is_matlab_text(item):
                continue
            if number := _number_type(item.dtype):
                arrays.append(Array(name, item.shape, *number, partial(_open_columns, path, name)))
                check_size(path, item, stored.size)
                if is_setting(name) and math.prod(item.shape) == 1 and not number[1]:
                    settings[name] = float(np.ravel(item[()])[0])
        kind = "MATLAB 7.3 (HDF5)" if any("MATLAB_class" in each.attrs for each in objects.values()) else "plain HDF5"
    return array_header(path, kind, arrays, settings, type_is_stated)


def _attributes(item: Any) -> Iterator[tuple[str, float]]:
    """Yield the attributes that are one number, and are named as a rate or a centre."""
    for _, key in zip(range(_MOST_ATTRIBUTES), item.attrs, strict=False):
        if isinstance(key, str) and is_setting(key):
            attribute = item.attrs.get_id(key)
            if attribute.dtype.kind in "fiu" and attribute.shape is not None and math.prod(attribute.shape) == 1:
                yield key, float(np.ravel(item.attrs[key])[0])


def _is_matlab_text(item: Any) -> bool:
    """Whether it is an array of characters or of truth values, which MATLAB stores as integers."""
    return "MATLAB_int_decode" in item.attrs


def _number_type(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], bool] | None:
    """Return the type of one real number and whether the values are complex, or None if they are not numbers."""
    if dtype.kind == "c":
        return np.dtype(f"f{dtype.itemsize // 2}"), True
    if dtype.names and tuple(name.lower() for name in dtype.names) in _COMPLEX_FIELDS:
        return (dtype[0], True) if dtype[0] == dtype[1] and dtype[0].kind in "fiu" else None
    return (dtype, False) if dtype.kind in "fiu" else None


@contextmanager
def _open_columns(path: Path, name: str) -> Iterator[Columns]:
    with _opened(path) as root:
        with explain_hdf5_errors(path):
            dataset = own_objects(path, root)[name]
            axis = int(np.argmax(dataset.shape))
            step = dataset.chunks[axis] * _MOST_CHUNKS if dataset.chunks else dataset.shape[axis]

        def read(start: int, stop: int) -> list[NDArray[Any]]:
            spans = (slice(first, min(first + step, stop)) for first in range(start, stop, step))
            with explain_hdf5_errors(path):
                pieces = [np.moveaxis(dataset[(slice(None),) * axis + (span,)], axis, 0) for span in spans]
            values = (pieces[0] if len(pieces) == 1 else np.concatenate(pieces)).reshape(stop - start, -1)
            if values.dtype.names:
                return [values[field][:, 0] for field in values.dtype.names]
            return [np.ascontiguousarray(values).view(values.real.dtype)]

        yield read
