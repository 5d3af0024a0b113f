"""The array types that annotations use, and a digest of named arrays."""

import hashlib
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.complexfloating[Any, Any]]
Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Tensors = dict[str, NDArray[Any]]
"""Named arrays, such as a network's weights."""


def digest(tensors: Tensors) -> str:
    """Return the SHA-256 of the arrays' names, types, shapes and values."""
    hashed = hashlib.sha256()
    for name in sorted(tensors):
        array = tensors[name]
        hashed.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        hashed.update(np.ascontiguousarray(array).tobytes())
    return hashed.hexdigest()
