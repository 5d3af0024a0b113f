"""A memory map that does not stay resident."""

import mmap
from typing import Any

import numpy as np


class Paged(np.memmap[Any, np.dtype[Any]]):
    """Each indexing hands the pages read so far back to the system's cache. Open it read-only."""

    def __getitem__(self, key: Any) -> Any:
        result = super().__getitem__(key)
        if (mapping := getattr(self, "_mmap", None)) is not None and hasattr(mmap, "MADV_DONTNEED"):
            mapping.madvise(mmap.MADV_DONTNEED)
        is_copy = isinstance(result, Paged) and getattr(result, "_mmap", None) is None
        return result.view(np.ndarray) if is_copy else result

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        plain = array.view(np.ndarray)
        return plain[()] if return_scalar else plain
