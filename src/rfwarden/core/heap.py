"""Keeping freed memory for use again."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def keep_heap() -> None:
    """Each stride frees and asks for tens of megabytes. Paging them in anew takes a quarter of a quiet scan."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_MMAP_THRESHOLD, 32 << 20)
        library.mallopt(_TRIM_THRESHOLD, 96 << 20)
