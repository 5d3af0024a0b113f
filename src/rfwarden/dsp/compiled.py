"""Compiling kernels with Numba: without the GIL, and cached in the user's cache folder.

Numba's own cache does not notice when a kernel that is called from another file changes, so the folder is named by a
hash of all the modules beside the kernel. That also serves an install that cannot be written to.
"""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import event

_Function = TypeVar("_Function", bound=Callable[..., Any])
# Sums may be reordered, so that they vectorise. Infinities keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_log = logging.getLogger(__name__)


def kernel(function: _Function) -> _Function:
    """Compile `function` on its first call. Like NumPy, it gives infinity or NaN where Python would raise."""
    compiled = numba.njit(function, nogil=True, fastmath=_FAST_MATH, error_model="numpy")
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _cache_folder(Path(function.__code__.co_filename).parent)
    with suppress(RuntimeError):  # no folder at all can be written to, so each run compiles
        compiled.enable_caching()
    numba.config.CACHE_DIR = usual
    return cast(_Function, compiled)


@cache
def _cache_folder(package: Path) -> str:
    sources = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(package.glob("*.py"))))
    return str(Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("rfwarden"), sources.hexdigest()[:16]))


class _FirstRun(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, started: event.Event) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("rfwarden."):
            self.said = True
            _log.warning("Compiling the signal processing for this machine. Each part is done once, in up to a minute.")

    def on_end(self, _: event.Event) -> None:
        """Nothing is said at the end."""


event.register("numba:compile", _FirstRun())
