"""Names for the array types in signatures."""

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
    """SHA-256 over names, types, shapes and values."""
    hashed = hashlib.sha256()
    for name in sorted(tensors):
        array = tensors[name]
        hashed.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        hashed.update(np.ascontiguousarray(array).tobytes())
    return hashed.hexdigest()
