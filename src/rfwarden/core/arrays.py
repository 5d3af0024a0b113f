"""Names for the array types in signatures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.complexfloating[Any, Any]]
Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Tensors = dict[str, NDArray[Any]]
"""Named arrays, such as a network's weights."""
